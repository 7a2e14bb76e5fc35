//! The fingerprint of a whole request.

use std::borrow::Cow;

use http::request::Parts;

use super::ignore::Ignore;
use super::parts::push_part;
use super::{content, uri};
use crate::http::headers::original_uri;
use crate::layer::names::METHOD_OVERRIDE;
use crate::record::Fingerprint;

pub(crate) fn fingerprint(request: &Parts, body: &[u8], ignore: &Ignore) -> Fingerprint {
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
