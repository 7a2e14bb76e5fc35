//! Reading and removing headers.

use http::header::{self, AsHeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

pub(crate) const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// The items of a comma-separated header, over all its lines.
pub(crate) fn items(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// Removes every header whose name `unwanted` picks. It allocates only if there is one.
pub(crate) fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Removes the headers that are about one connection (RFC 9110, 7.6.1).
pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if let header::Entry::Occupied(connection) = headers.entry(header::CONNECTION) {
        let lines: Vec<_> = connection.remove_entry_mult().1.filter(|line| line != "keep-alive").collect();
        for name in lines.iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(',')) {
            headers.remove(name.trim());
        }
    }
    remove_where(headers, |name| {
        matches!(name, "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade")
    });
}

/// Whether the header is true only of the body's exact bytes.
pub(crate) fn describes_bytes(name: &str) -> bool {
    matches!(name, "content-length" | "content-encoding" | "content-md5" | "digest" | "content-digest" | "repr-digest")
}

/// The lower-case media type, without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let essence = value.split(|&byte| byte == b';').next().unwrap_or_default();
    String::from_utf8_lossy(essence.trim_ascii()).to_ascii_lowercase()
}

pub(crate) fn is_json(media_type: &str) -> bool {
    media_type == "application/json" || media_type.ends_with("+json")
}

/// The URI that the client sent, before a nested axum router cut its prefix off.
pub(crate) fn original_uri(request: &Parts) -> &Uri {
    request.extensions.get::<axum::extract::OriginalUri>().map_or(&request.uri, |original| &original.0)
}
