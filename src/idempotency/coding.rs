//! Decodes a stored body that the upstream compressed although we asked it not to.

use std::io::{self, Read};

use axum::body::Body;
use bytes::{Buf, Bytes};
use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};

use super::headers::items;

const CHUNK: u64 = 64 * 1024;

type Decoder = Box<dyn Read + Send>;

/// The codings of a message's body, in the order that they were applied.
pub(super) fn codings(headers: &HeaderMap) -> impl Iterator<Item = String> {
    items(headers, CONTENT_ENCODING).map(str::to_ascii_lowercase).filter(|coding| coding != "identity")
}

/// Whether the client takes `coding`. One that doesn't say is taken not to, as curl and most scripts can't.
pub(super) fn is_accepted(request: &HeaderMap, coding: &str) -> bool {
    let accepts = |wanted: &str| {
        items(request, ACCEPT_ENCODING).find_map(|item| {
            let (name, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight = weight.split_once('=').and_then(|(_, weight)| weight.trim().parse::<f32>().ok());
            name.trim().eq_ignore_ascii_case(wanted).then(|| weight.is_some_and(|weight| weight > 0.0))
        })
    };
    accepts(coding).or_else(|| accepts("*")).unwrap_or(false)
}

/// Reads `body` with its codings undone, or is `None` if one is unknown.
pub(super) fn decoder(headers: &HeaderMap, body: Bytes) -> Option<Decoder> {
    let codings: Vec<_> = codings(headers).collect();
    codings.iter().rev().try_fold(Box::new(body.reader()) as Decoder, |coded, coding| -> Option<Decoder> {
        Some(match coding.as_str() {
            "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(coded)),
            "deflate" => Box::new(flate2::read::ZlibDecoder::new(coded)),
            "br" => Box::new(brotli_decompressor::Decompressor::new(coded, 4096)),
            "zstd" => Box::new(ruzstd::decoding::StreamingDecoder::new(coded).ok()?),
            _ => return None,
        })
    })
}

/// The decoded body, or `None` if it isn't what its headers say. It is decoded as it is sent, since a small stored
/// body can stand for a huge one.
pub(super) fn decode(headers: &HeaderMap, body: Bytes) -> Option<Body> {
    let mut decoder = decoder(headers, body)?;
    let mut next = move || -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        decoder.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
        Ok(chunk)
    };
    let first = next().ok()?;
    if (first.len() as u64) < CHUNK {
        return Some(first.into());
    }
    let rest = std::iter::repeat_with(next).take_while(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty));
    Some(Body::from_stream(futures_util::stream::iter(std::iter::once(Ok(first)).chain(rest))))
}
