//! Decides what "the same request" is, by giving each part of a request one canonical spelling.
//!
//! These spellings are part of the stored format: changing one turns the retries that straddle an upgrade into 422s.
//! Wherever servers disagree on how to read something, it is compared byte for byte.

mod content;
mod json;
#[cfg(test)]
mod tests;
mod uri;

use std::borrow::Cow;

use http::request::Parts;

use super::ConfigError;
use super::headers::{METHOD_OVERRIDE, original_uri};
use crate::Fingerprint;

/// The fields that a route leaves out of the comparison.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Ignore {
    /// As the settings have them.
    pub(super) fields: Vec<String>,
    /// JSON pointers, as their unescaped steps.
    pointers: Vec<Vec<String>>,
    /// Query and form names, in their canonical spelling.
    names: Vec<Vec<u8>>,
}

impl Ignore {
    pub(super) fn new(fields: &[impl AsRef<str>]) -> Result<Self, ConfigError> {
        let mut ignore = Self::default();
        for field in fields.iter().map(|field| field.as_ref().trim()) {
            ignore.fields.push(field.to_owned());
            if let Some(pointer) = field.strip_prefix('/') {
                let steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
                ignore.pointers.push(steps.collect());
            } else if field.is_empty() || field.starts_with("$.") {
                let hint = "a JSON pointer such as /metadata/sentAt, nor a query name";
                return Err(ConfigError(format!("ignore: `{field}` is neither {hint}")));
            } else {
                ignore.names.push(uri::form_text(field.as_bytes()).into_owned());
            }
        }
        Ok(ignore)
    }
}

pub(super) fn fingerprint(request: &Parts, body: &[u8], ignore: &Ignore) -> Fingerprint {
    let target = original_uri(request);
    let mut method = Cow::Borrowed(request.method.as_str().as_bytes());
    for other in request.headers.get_all(METHOD_OVERRIDE) {
        push_part(method.to_mut(), other.as_bytes());
    }
    let mut query = Vec::new();
    uri::form(target.query().unwrap_or_default().as_bytes(), &ignore.names, &mut query);
    let body = content::canonical(&request.headers, body, ignore);
    Fingerprint::of_http([&method, &uri::path(target.path().as_bytes()), &query, &body])
}

/// Appends `part` after its length, so that no two lists of parts give the same bytes.
pub(super) fn push_part(out: &mut Vec<u8>, part: &[u8]) {
    out.extend_from_slice(&(part.len() as u64).to_le_bytes());
    out.extend_from_slice(part);
}
