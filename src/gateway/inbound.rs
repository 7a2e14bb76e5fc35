//! Turns a client's request into the one that the upstream will see.
//!
//! This comes before the layer, so that the layer judges exactly what is sent on. Otherwise a client could name its
//! credentials or our `Idempotency-Id` in `Connection`, and have them dropped after they were counted on.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, FORWARDED, HOST, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};
use hyper::upgrade::OnUpgrade;

use crate::http::headers::{self, X_FORWARDED_HOST};
use crate::http::server::ConnectionSlot;
use crate::problem::{Code, Problem};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The client's end of a connection, as header values that are made once.
pub(super) struct ClientAddress {
    address: HeaderValue,
    scheme: HeaderValue,
}

impl ClientAddress {
    pub(super) fn new(address: SocketAddr, is_tls: bool) -> Self {
        let address = address.ip().to_canonical().to_string().try_into().expect("an address is a header value");
        Self { address, scheme: HeaderValue::from_static(if is_tls { "https" } else { "http" }) }
    }
}

/// In the extensions of a request that asks for a WebSocket.
#[derive(Clone)]
pub(super) struct Tunnel {
    pub(super) client: OnUpgrade,
    pub(super) slot: Arc<ConnectionSlot>,
}

fn invalid(detail: &str) -> Problem {
    Problem::new(Code::RequestInvalid, detail)
}

pub(super) fn prepare(
    head: &mut Parts,
    peer: &ClientAddress,
    slot: &Arc<ConnectionSlot>,
    trust_forwarded: bool,
) -> Result<(), Problem> {
    if head.method.as_str().eq_ignore_ascii_case("CONNECT") {
        return Err(invalid("The gateway opens no tunnels: CONNECT is not supported."));
    }
    if head.headers.contains_key(TRANSFER_ENCODING) {
        if !headers::items(&head.headers, TRANSFER_ENCODING).map(str::to_ascii_lowercase).eq(["chunked"]) {
            return Err(invalid("The only Transfer-Encoding that is supported is chunked."));
        }
        head.headers.remove(CONTENT_LENGTH);
    }
    // Any other upgrade, such as h2c, would carry requests that we never see. Without the header it is a plain request.
    let client = head.extensions.remove::<OnUpgrade>().filter(|_| {
        head.method == Method::GET
            && headers::items(&head.headers, UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
    });
    headers::remove_hop_by_hop(&mut head.headers);
    if let Some(client) = client {
        ask_for_websocket(&mut head.headers);
        head.extensions.insert(Tunnel { client, slot: slot.clone() });
    }
    move_host_to_header(head)?;
    if head.version == Version::HTTP_2 {
        join_lines(&mut head.headers, COOKIE, b"; ", None);
    }
    head.version = Version::HTTP_11;

    let headers = &mut head.headers;
    join_lines(headers, X_FORWARDED_FOR, b", ", Some(&peer.address));
    if !trust_forwarded {
        headers::remove_where(headers, |name| {
            name == FORWARDED || name == X_FORWARDED_PROTO || name == X_FORWARDED_HOST
        });
    }
    headers.entry(X_FORWARDED_PROTO).or_insert_with(|| peer.scheme.clone());
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
    Ok(())
}

pub(super) fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Leaves one `Host`, and a URI that is only a path and query. A host in the URI wins (RFC 9112, 3.2.2).
fn move_host_to_header(head: &mut Parts) -> Result<(), Problem> {
    if let Some(authority) = head.uri.authority() {
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        head.headers.insert(HOST, host.parse().map_err(|_| invalid("The request's host is not valid."))?);
        let target = head.uri.path_and_query().ok_or_else(|| invalid("The request has no path."))?;
        head.uri = Uri::from(target.clone());
    } else if head.headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(invalid("The request has two Host headers. Send one."));
    }
    Ok(())
}

/// Puts a header's lines, and then `last`, on one line.
fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &[u8], last: Option<&HeaderValue>) {
    let mut lines = headers.get_all(&name).iter().chain(last).peekable();
    let Some(first) = lines.next() else { return };
    let line = match lines.peek() {
        None => Ok(first.clone()),
        Some(_) => {
            [first].into_iter().chain(lines).map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator).try_into()
        }
    };
    headers.insert(name, line.expect("header values that are joined by punctuation are one"));
}
