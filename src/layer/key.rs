//! Reads the client's key, and how long it is willing to wait.

use std::borrow::Cow;
use std::time::Duration;

use http::HeaderMap;

use super::names::{IDEMPOTENCY_KEY, X_IDEMPOTENCY_KEY};
use crate::http::headers::items;
use crate::problem::{Code, Problem};
use crate::record::Key;

/// The one key that the request's key headers hold. `alias` also admits `X-Idempotency-Key`.
pub(super) fn find(headers: &HeaderMap, alias: bool) -> Result<Option<Cow<'_, str>>, Problem> {
    let aliases = alias.then(|| headers.get_all(X_IDEMPOTENCY_KEY));
    let values = headers.get_all(IDEMPOTENCY_KEY).into_iter().chain(aliases.into_iter().flatten());
    let mut keys = values.map(|value| unquote(value.as_bytes()));
    let Some(key) = keys.next() else { return Ok(None) };
    if keys.any(|other| other != key) {
        return Err(Problem::new(Code::KeyInvalid, "The request has two key headers that disagree. Send one."));
    }
    Key::check(&key)?;
    Ok(Some(key))
}

/// The content of an RFC 9651 string, and any other value as it is.
pub(super) fn unquote(value: &[u8]) -> Cow<'_, str> {
    if value.starts_with(b"\"")
        && let Ok(item) = sfv::Parser::new(value).parse::<sfv::Item>()
        && let Some(string) = item.bare_item.as_string().filter(|_| item.params.is_empty())
    {
        return Cow::Owned(string.as_str().to_owned());
    }
    String::from_utf8_lossy(value)
}

/// The `wait` preference of RFC 7240. The store caps it.
pub(super) fn preferred_wait(headers: &HeaderMap) -> Duration {
    let seconds = items(headers, "prefer").find_map(|preference| {
        let (name, value) = preference.split(';').next()?.split_once('=')?;
        let digits = value.trim().trim_matches('"');
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        (name.trim().eq_ignore_ascii_case("wait") && is_number).then(|| digits.parse().unwrap_or(u16::MAX))
    });
    Duration::from_secs(seconds.unwrap_or(0).into())
}

pub(super) fn key_required() -> Problem {
    let detail = "Send an Idempotency-Key header with a new random value, such as a UUID, and keep it for retries.";
    Problem::new(Code::KeyRequired, detail)
}
