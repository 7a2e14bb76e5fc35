//! What is kept of a response, and how it is played back.

use std::fmt;
use std::io::Read;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CONTENT_LOCATION, CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::coding;
use super::limits::out_of_buffers;
use super::names::{IDEMPOTENCY_BODY_OMITTED, IDEMPOTENCY_REPLAYED, TRUE};
use super::shares::{Share, charged};
use crate::http::headers;
use crate::problem::Problem;
use crate::record::{InvalidResponse, StoredResponse};
use crate::setting;

/// A longer `id` is not one, and stays out of the store with the rest of the body.
const LONGEST_ID: usize = 1024;

/// What a response that waits for its client costs beside its own bytes.
const DELIVERY: usize = 1024;

/// The resource that a request names by itself.
pub(super) fn own_location(request: &Parts) -> Option<String> {
    matches!(request.method, Method::PUT | Method::PATCH).then(|| headers::original_uri(request).path().to_owned())
}

/// The record of a response. Unless `keep_body`, `body` may be only the start, and a pointer takes its place.
pub(super) fn record(
    status: StatusCode,
    mut headers: HeaderMap,
    mut body: Bytes,
    keep_body: bool,
    own_location: Option<&str>,
) -> Result<StoredResponse, InvalidResponse> {
    headers::remove_hop_by_hop(&mut headers);
    headers::remove_where(&mut headers, is_never_stored);
    if !keep_body {
        let id = top_level_id(&headers, body);
        body = point_to_resource(&mut headers, own_location, id.as_deref());
    }
    loop {
        let stored = StoredResponse::new(status.as_u16(), &headers, &body);
        // The run has happened: a replay that lacks an oversized header is better than a second run.
        let size = |name: &&HeaderName| headers.get_all(*name).iter().map(|value| value.len() + 32).sum::<usize>();
        let Some(largest) = stored.is_err().then(|| headers.keys().max_by_key(size).cloned()).flatten() else {
            return stored;
        };
        tracing::warn!(header = %largest, "a response's headers are too large to store; replays will lack this one");
        headers.remove(largest);
    }
}

fn is_never_stored(name: &str) -> bool {
    let is_secret = matches!(name, "set-cookie" | "set-cookie2" | "authentication-info" | "proxy-authentication-info");
    let is_challenge = matches!(name, "www-authenticate" | "proxy-authenticate");
    is_secret || is_challenge || matches!(name, "date" | "content-length" | "trailer" | "idempotency-stored")
}

/// The body that stands in for one that isn't stored, with `headers` changed to describe it.
fn point_to_resource(headers: &mut HeaderMap, own_location: Option<&str>, id: Option<&str>) -> Bytes {
    let named = headers.get(LOCATION).or(headers.get(CONTENT_LOCATION));
    let named = named.map(|location| String::from_utf8_lossy(location.as_bytes()));
    let location = named.as_deref().or(own_location).filter(|text| text.len() <= StoredResponse::MAX_BODY / 8);
    let body = format!(r#"{{"location":{},"id":{}}}"#, serde_json::Value::from(location), id.unwrap_or("null"));
    headers::remove_where(headers, |name| {
        headers::describes_bytes(name) || matches!(name, "content-range" | "content-disposition")
    });
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(IDEMPOTENCY_BODY_OMITTED, TRUE);
    body.into()
}

/// The JSON text of the top-level `id`, if `start` shows the whole of one that is a string or a number.
fn top_level_id(headers: &HeaderMap, start: Bytes) -> Option<String> {
    struct Finder<'a, 'de>(&'a mut Option<&'de RawValue>);

    impl<'de> Visitor<'de> for Finder<'_, 'de> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
            while let Some(name) = object.next_key::<String>()? {
                if name == "id" {
                    *self.0 = Some(object.next_value()?);
                    break;
                }
                object.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    if !headers::is_json(&headers::media_type(headers)) {
        return None;
    }
    // The text is cut short, so both the decoder and the parser are expected to end in an error.
    let (mut text, mut id) = (Vec::new(), None);
    let _ = coding::decoder(headers, start)?.take(StoredResponse::MAX_BODY as u64).read_to_end(&mut text);
    let _ = serde_json::Deserializer::from_slice(setting::without_bom(&text)).deserialize_map(Finder(&mut id));
    let id = id?.get();
    let is_whole = id.starts_with('"') || id.as_bytes().as_ptr_range().end != text.as_ptr_range().end;
    let is_plain = id.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit());
    (is_whole && is_plain && id.len() <= LONGEST_ID).then(|| id.to_owned())
}

/// The answer to a duplicate of the request that `stored` answered. It keeps `share` until it has been sent.
pub(super) fn replay(stored: &StoredResponse, request: &Parts, mut share: Share) -> Result<Response<Body>, Problem> {
    if !share.grow(DELIVERY + stored.as_bytes().len()) {
        return Err(out_of_buffers());
    }
    let mut headers = HeaderMap::with_capacity(8);
    for (name, value) in stored.headers() {
        // The store API takes any bytes, so an operator's settlement may hold what is no header, or stale framing.
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(&name), HeaderValue::from_maybe_shared(value))
            && !matches!(name.as_str(), "content-length" | "transfer-encoding")
        {
            headers.append(name, value);
        }
    }
    let bytes = match stored.is_body_omitted() {
        true => point_to_resource(&mut headers, own_location(request).as_deref(), None),
        false => stored.body(),
    };
    let is_readable = coding::codings(&headers).all(|coding| coding::is_accepted(&request.headers, &coding));
    let decoded = if is_readable { None } else { coding::decode(&headers, bytes.clone(), share.sibling())? };
    if decoded.is_some() {
        headers::remove_where(&mut headers, headers::describes_bytes);
    }
    headers.insert(IDEMPOTENCY_REPLAYED, TRUE);
    let mut response = Response::new(decoded.unwrap_or_else(|| charged(bytes, share).into()));
    *response.status_mut() = StatusCode::from_u16(stored.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    *response.headers_mut() = headers;
    Ok(response)
}
