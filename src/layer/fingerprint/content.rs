//! The canonical spelling of a body, with what its headers say about how to read it.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use sha2::{Digest, Sha256};

use super::ignore::Ignore;
use super::parts::push_part;
use super::{json, uri};
use crate::http::headers;
use crate::layer::coding;

/// Character sets that agree with UTF-8 on ASCII text.
const ASCII_ALIKE: [&str; 4] = ["us-ascii", "iso-8859-1", "latin1", "windows-1252"];

/// Sorting takes many times the memory of a short field, so a form with more is compared byte for byte.
const MOST_FIELDS: usize = 100_000;

pub(super) fn canonical(headers: &HeaderMap, body: &[u8], ignore: &Ignore) -> Vec<u8> {
    if body.is_empty() {
        return Vec::new();
    }
    let media_type = headers::media_type(headers);
    let mut types = headers.get_all(CONTENT_TYPE).iter().map(|line| line.as_bytes());
    let mut parameters = parameters(types.next().unwrap_or_default());
    let is_json = headers::is_json(&media_type);
    if is_json {
        let is_harmless = |charset: &str| ASCII_ALIKE.contains(&charset) && body.is_ascii();
        parameters.retain(|(name, value)| name == "charset" && !is_harmless(value));
    }

    // A coding or a second type hides what the bytes mean.
    let mut encodings = Vec::new();
    types.for_each(|line| push_part(&mut encodings, line));
    coding::codings(headers).for_each(|coding| push_part(&mut encodings, coding.as_bytes()));

    let mut out = Vec::with_capacity(128 + body.len().min(4096));
    push_part(&mut out, media_type.as_bytes());
    push_part(&mut out, &encodings);
    let start = out.len();
    out.push(b'=');
    let is_understood = if !encodings.is_empty() {
        false
    } else if is_json {
        parameters.is_empty() && json::canonical(body, &ignore.pointers, &mut out).is_some()
    } else if media_type == "application/x-www-form-urlencoded" && memchr::memchr_iter(b'&', body).count() < MOST_FIELDS
    {
        let mut fields = Vec::new();
        uri::form(body, &ignore.names, &mut fields);
        out.extend(Sha256::digest(fields));
        true
    } else if media_type.starts_with("multipart/")
        && let Some(at) = parameters.iter().position(|(name, _)| name == "boundary")
        && let Some(digest) = multipart(body, &parameters[at].1)
    {
        parameters.remove(at);
        out.extend(digest);
        true
    } else {
        false
    };
    if !is_understood {
        out.truncate(start);
        out.push(b'#');
        out.extend(Sha256::digest(body));
    }
    for (name, value) in parameters {
        push_part(&mut out, name.as_bytes());
        push_part(&mut out, value.as_bytes());
    }
    out
}

/// A content type's parameters by name, without the `charset=utf-8` that is taken for granted.
fn parameters(content_type: &[u8]) -> Vec<(String, String)> {
    let text = |bytes: &[u8]| bytes.trim_ascii().iter().copied().map(char::from).collect::<String>();
    let mut all = Vec::new();
    for parameter in content_type.split(|&byte| byte == b';').skip(1).map(text).filter(|text| !text.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((&parameter, ""));
        let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
        match (name.to_ascii_lowercase(), value.to_ascii_lowercase()) {
            (name, charset) if name == "charset" && matches!(charset.as_str(), "utf-8" | "utf8") => {}
            (name, charset) if name == "charset" => all.push((name, charset)),
            (name, _) => all.push((name, value.to_owned())),
        }
    }
    all.sort_by(|one, other| one.0.cmp(&other.0));
    all
}

/// A digest of every byte but the boundaries. `None` if the boundary shows anywhere but on a delimiter's own line,
/// where parsers would disagree on the parts.
fn multipart(body: &[u8], boundary: &str) -> Option<[u8; 32]> {
    let delimiter = format!("--{boundary}");
    let (mut hash, mut start, mut is_closed) = (Sha256::new(), 0, false);
    for at in memchr::memmem::find_iter(body, &delimiter) {
        let (before, after) = (&body[start..at], &body[at + delimiter.len()..]);
        if is_closed || !(at == 0 || before.ends_with(b"\r\n")) {
            return None;
        }
        is_closed = after.starts_with(b"--");
        if !is_closed && !after.starts_with(b"\r\n") {
            return None;
        }
        hash.update((before.len() as u64).to_le_bytes());
        hash.update(before);
        start = at + delimiter.len();
    }
    (is_closed && matches!(&body[start..], b"--" | b"--\r\n")).then(|| hash.finalize().into())
}
