use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::ignore::Ignore;
use super::request::fingerprint;
use super::{json, uri};
use crate::record::Fingerprint;

fn of(line: &str, content_type: &str, body: &[u8]) -> Fingerprint {
    let (method, target) = line.split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(target).header("content-type", content_type);
    fingerprint(&request.body(()).unwrap().into_parts().0, body, &Ignore::default())
}

fn of_json(text: &str) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    json::canonical(text.as_bytes(), &[], &mut out).map(|()| out)
}

/// A failure here means that keys stored by an earlier version would no longer match their retries.
#[test]
fn fingerprints_never_change() {
    let long = format!(r#"{{"b":[true,false,null,-1.50e3,0],"a":{{"é":"{}"}}}}"#, "x".repeat(300));
    let upload = "--B\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\nhello\r\n--B--\r\n";
    let requests = [
        ("DELETE /a/%7e%2f%zz?b=x+y&a&c=%3b", "", ""),
        ("POST /pay", "application/json", r#"{"amount":150000,"currency":"VND"}"#),
        ("POST /pay", "application/json", &long),
        ("POST /pay", "application/x-www-form-urlencoded", "b=2&a=1"),
        ("POST /pay", "multipart/form-data; boundary=B", upload),
        ("PUT /pay", "text/csv; charset=latin1", "a,b"),
    ];
    let found =
        requests.map(|(line, content_type, body)| hex::encode(&of(line, content_type, body.as_bytes()).0[..16]));
    let golden = [
        "590f4fb3a23a6b7fb0ec76429defb5b0",
        "96b722acc66da1100930c38ffc441bbe",
        "cec9e85d73ea312d166bb2eba3f709e3",
        "1cd125f49f37f4c481e904f0d6c740e0",
        "dfcec8507b399aa46b1f8bf7ce20e257",
        "4df11dcf7af3a520eb515e3070942a66",
    ];
    assert_eq!(found, golden);
}

#[test]
fn the_canonical_spellings_are_as_designed() {
    let json = of_json(r#" {"b": [true, null, -1.50e3, 0.0], "a": "\u00e9"} "#).unwrap();
    assert_eq!(json, b"{\"a\xff\"\xc3\xa9\xff\"b\xff[tn#15-e2;#;]}");
    assert_eq!(&*uri::path(b"/%7e%2f%zz+"), b"/~%2F%%zz+");
    assert_eq!(&*uri::form_text(b"a+%2b%3b%2f%"), b"a +%3B/%%");
}

/// Copying an object's content once for each object around it would make 128 times the work.
#[test]
fn a_large_value_is_not_carried_up_through_the_objects_around_it() {
    let text = format!("{}\"{}\"{}", r#"{"b":1,"a":"#.repeat(128), "x".repeat(1 << 20), "}".repeat(128));
    assert!(of_json(&text).unwrap().len() <= 256);
}

/// A JSON value, of which each has one form.
#[derive(Clone, Debug, PartialEq)]
enum Json {
    Word(&'static str),
    /// A whole number that doesn't end in zero, and its power of ten.
    Number(i32, i32),
    Text(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

/// From few enough choices that two values are often alike.
fn json_value() -> impl Strategy<Value = Json> {
    let text = || "[a1\"\\\\/\n😀é;\\]}]{0,2}|x{300}";
    let leaf = prop_oneof![
        prop::sample::select(&["null", "true", "false"][..]).prop_map(Json::Word),
        (prop::sample::select(&[1, -1, 11, 101][..]), -2..3).prop_map(|(digits, power)| Json::Number(digits, power)),
        text().prop_map(Json::Text),
    ];
    leaf.prop_recursive(4, 16, 3, move |inner| {
        let array = prop::collection::vec(inner.clone(), 0..3).prop_map(Json::Array);
        prop_oneof![array, prop::collection::btree_map(text(), inner, 0..4).prop_map(Json::Object)]
    })
}

fn spell(value: &Json, rng: &mut StdRng) -> String {
    let text = match value {
        Json::Word(word) => word.to_string(),
        Json::Number(digits, power) => match rng.random_range(0..4) {
            0 => format!("{digits}e{power}"),
            1 => format!("{digits}00.0E{:+03}", power - 2),
            2 => format!(
                "{}0.0{}e{}",
                if *digits < 0 { "-" } else { "" },
                digits.abs(),
                power + 2 + digits.abs().ilog10() as i32
            ),
            _ => format!("{digits}e{power}").parse::<f64>().unwrap().to_string(),
        },
        Json::Text(text) if rng.random() => serde_json::to_string(text).unwrap(),
        Json::Text(text) => {
            format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
        }
        Json::Array(items) => format!("[{}]", items.iter().map(|item| spell(item, rng)).collect::<Vec<_>>().join(",")),
        Json::Object(members) => {
            let member = |(name, value): (&String, _)| spell(&Json::Text(name.clone()), rng) + ":" + &spell(value, rng);
            let mut members: Vec<_> = members.iter().map(member).collect();
            members.shuffle(rng);
            format!("{{{}}}", members.join(","))
        }
    };
    let mut space = || *["", "", " ", "\r\n\t"].choose(rng).unwrap();
    format!("{}{text}{}", space(), space())
}

/// A form: each name's values, in order.
fn form() -> impl Strategy<Value = BTreeMap<String, Vec<String>>> {
    prop::collection::btree_map("[ab=]", prop::collection::vec("[a &=+%]{0,2}", 1..3), 0..3)
}

fn spell_form(form: &BTreeMap<String, Vec<String>>, rng: &mut StdRng) -> String {
    let mut names: Vec<_> = form.iter().flat_map(|(name, values)| values.iter().map(move |_| name)).collect();
    names.shuffle(rng);
    let mut escape = |text: &str| -> String {
        let spell = |byte: u8| match (byte, rng.random()) {
            (b' ', true) => "+".into(),
            (b'a' | b'b', true) => char::from(byte).into(),
            (_, true) => format!("%{byte:02x}"),
            _ => format!("%{byte:02X}"),
        };
        text.bytes().map(spell).collect()
    };
    let mut left = form.clone();
    let field = |name: &String| escape(name) + "=" + &escape(&left.get_mut(name).unwrap().remove(0));
    names.into_iter().map(field).collect::<Vec<_>>().join("&")
}

fn upload(parts: &[String], boundary: &str) -> Fingerprint {
    let parts: String = parts.iter().map(|part| format!("--{boundary}\r\n\r\n{part}\r\n")).collect();
    let content_type = format!("multipart/form-data; boundary={boundary}");
    of("POST /", &content_type, format!("{parts}--{boundary}--").as_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn json_texts_are_equal_exactly_when_their_values_are(values in prop::collection::vec(json_value(), 6), seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut respell = || values.iter().map(|value| of_json(&spell(value, rng)).unwrap()).collect::<Vec<_>>();
        let (first, second) = (respell(), respell());
        for (one, first) in values.iter().zip(&first) {
            for (other, second) in values.iter().zip(&second) {
                prop_assert_eq!(first == second, one == other);
            }
        }
    }

    #[test]
    fn queries_are_equal_exactly_when_their_fields_are(one in form(), other in form(), seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut query = |form| of(&format!("POST /?{}", spell_form(form, rng)), "", b"");
        prop_assert_eq!(query(&one), query(&one));
        prop_assert_eq!(query(&one) == query(&other), one == other);
    }

    #[test]
    fn uploads_are_equal_exactly_when_their_parts_are(
        [one, other] in prop::array::uniform2(prop::collection::vec("(a|-|\r\n){0,3}", 1..3)),
        boundary in "[B-Z][B-Z0-9-]{0,20}",
    ) {
        prop_assert_eq!(upload(&one, "A"), upload(&one, &boundary));
        prop_assert_eq!(upload(&one, "A") == upload(&other, &boundary), one == other);
    }

    /// Damages good texts, and holds the parser against serde_json.
    #[test]
    fn the_parser_accepts_exactly_what_is_json(value in json_value(), seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let original = spell(&value, rng);
        for _ in 0..30 {
            let mut text: Vec<char> = original.chars().collect();
            let at = rng.random_range(0..text.len());
            let junk = ['"', '\\', 'u', 'd', '0', '1', '-', '+', '.', 'e', ',', ':', '[', ']', '{', '}', ' ', '\u{1}'];
            text.splice(at..at + rng.random_range(0..2), junk.choose(rng).copied().filter(|_| rng.random()));
            let text: String = text.into_iter().collect();
            match (of_json(&text), serde_json::from_str::<serde_json::Value>(&text)) {
                (Some(_), Err(error)) => prop_assert!(error.to_string().contains("out of range"), "{text}"),
                (None, Ok(_)) => prop_assert!(false, "refused {text}"),
                _ => {}
            }
        }
    }

    #[test]
    fn the_last_byte_of_any_junk_counts(
        content_type in "(application/(json|x-www-form-urlencoded)|multipart/mixed)(;|boundary=|charset=|\"|-|B){0,5}",
        body in "(-|B|\r\n|%|f|&|=|\\[|\\]|\"|\\\\u|é){0,24}",
    ) {
        let ending_in = |last| of("POST /", &content_type, format!("{body}{last}").as_bytes());
        prop_assert_ne!(ending_in('1'), ending_in('2'));
    }
}
