//! The forms that are part of the stored format. The rule itself is tested through the table.

use bytes::Bytes;

use super::ids::{Caller, CallerTag, Differs, Fingerprint, InvalidKey, Key};
use super::response::{InvalidResponse, StoredResponse};
use crate::wire::codec;

#[test]
fn the_hashes_are_those_that_stored_data_has() {
    let key = Key::new("acc_demo", "demo-order-18").unwrap();
    assert_eq!(key.to_string(), "d37ab32743d90c9632ca88b6e4a149ca");
    assert_eq!(key.caller, CallerTag(966402172));
    assert_eq!(Key::new(Caller::anonymous(), "demo-order-18").unwrap().to_string(), "294f248abbacde02ae6dea9a1fb719dd");

    let request = Fingerprint::of_http([b"POST", b"/pay", b"a=1", b"{}"]);
    assert_eq!(hex::encode(request.0), "053bb2c823d3c70ba2ea57d4470b634b39815a9b813043bf");
    assert_eq!(hex::encode(Fingerprint::of("order").0), "2b65f9701242d8ffdec25141b2a786ed0000000000009893");
    assert_eq!(key.id(&request).to_string(), "d37ab32743d90c9632ca88b6e4a149ca053bb2c823d3c70b");
    assert_eq!(key.id(&request).to_string().to_uppercase().parse(), Ok(key.id(&request)));
}

#[test]
fn a_key_is_1_to_255_printable_characters() {
    let check = |key: &str| Key::new("caller", key).err();
    assert_eq!(check("!~"), None);
    assert_eq!(check(&"k".repeat(255)), None);
    assert_eq!(check(""), Some(InvalidKey::Empty));
    assert_eq!(check(&"k".repeat(256)), Some(InvalidKey::TooLong));
    for key in ["a b", "a\t", "é", "a\u{7f}"] {
        assert_eq!(check(key), Some(InvalidKey::Character), "{key:?}");
    }
}

#[test]
fn no_split_of_one_text_makes_two_callers_share_a_key() {
    assert_ne!(Key::new("ab", "c").unwrap().id, Key::new("a", "bc").unwrap().id);
    assert_ne!(Key::new("", "k").unwrap().id, Key::new(Caller::anonymous(), "k").unwrap().id);
}

#[test]
fn a_mismatch_names_the_parts_that_differ() {
    let first = Fingerprint::of_http([b"POST", b"/a", b"", b"1"]);
    let parts = |other| first.differs(&Fingerprint::of_http(other)).map(Differs::parts);
    assert_eq!(parts([b"POST", b"/a", b"", b"1"]), None);
    assert_eq!(parts([b"PUT", b"/a", b"", b"2"]), Some(vec!["method", "body"]));
    assert_eq!(parts([b"POST", b"/", b"a", b"1"]), Some(vec!["path", "query"]));
}

#[test]
fn a_response_keeps_its_bytes_and_the_order_of_its_headers() {
    let headers = [("link", "b"), ("etag", ""), ("link", "a")];
    let response = StoredResponse::new(201, headers, b"\xff\xfe\x00").unwrap();
    let expected = headers.map(|(name, value)| (Bytes::from(name), Bytes::from(value)));
    assert_eq!(
        (response.status(), response.body(), response.is_body_omitted()),
        (201, b"\xff\xfe\x00"[..].into(), false)
    );
    assert!(response.headers().eq(expected.clone()));

    let head = response.without_body();
    assert_eq!((head.status(), head.body().len(), head.is_body_omitted()), (201, 0, true));
    assert!(head.headers().eq(expected));
}

#[test]
fn a_response_is_refused_just_past_its_limits() {
    let body = |len| StoredResponse::from_body(vec![0; len]).err();
    assert_eq!((body(262_144), body(262_145)), (None, Some(InvalidResponse::BodyTooLarge)));
    let header = |len| StoredResponse::new(200, [("a", "v".repeat(len))], b"").err();
    assert_eq!((header(65_531), header(65_532)), (None, Some(InvalidResponse::HeadersTooLarge)));
    assert_eq!(StoredResponse::new(99, [("a", "b")], b"").err(), Some(InvalidResponse::Status));
}

#[test]
fn a_response_whose_headers_run_past_its_end_does_not_decode() {
    let mut bytes = Vec::new();
    codec::encode(&Bytes::from_static(&[200, 0, 1, 0, 9, 0, 9, 0, b'a']), &mut bytes);
    assert!(codec::decode::<StoredResponse>(&bytes).is_err());
}
