//! Decodes a stored body for a retry that does not take the coding which the first request got.

use std::io::{self, Read};
use std::sync::Arc;

use axum::body::Body;
use bytes::{Buf, Bytes};
use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};

use super::limits::out_of_buffers;
use super::shares::{Share, charged};
use crate::http::headers::items;
use crate::problem::Problem;

const CHUNK: u64 = 64 * 1024;
const MOST_CODINGS: usize = 4;

/// The largest window that HTTP allows zstd (RFC 9659).
const ZSTD_WINDOW: u64 = 8 << 20;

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
    if codings.len() > MOST_CODINGS {
        return None;
    }
    codings.iter().rev().try_fold(Box::new(body.reader()) as Decoder, |coded, coding| -> Option<Decoder> {
        Some(match coding.as_str() {
            "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(coded)),
            "deflate" => Box::new(flate2::read::ZlibDecoder::new(coded)),
            "br" => Box::new(brotli_decompressor::Decompressor::new(coded, 4096)),
            "zstd" => Box::new(ruzstd::decoding::StreamingDecoder::new_with_max_window_size(coded, ZSTD_WINDOW).ok()?),
            _ => return None,
        })
    })
}

/// The most memory that a coding's decoder takes.
fn memory(coding: &str) -> usize {
    match coding {
        "br" => 17 << 20,
        "zstd" => 2 * ZSTD_WINDOW as usize,
        _ => 128 << 10,
    }
}

/// The decoded body, or `None` if it isn't what its headers say. It is decoded as it is sent, since a small stored
/// body can stand for a huge one.
pub(super) fn decode(headers: &HeaderMap, body: Bytes, mut share: Share) -> Result<Option<Body>, Problem> {
    let coded_len = body.len();
    let Some(mut decoder) = decoder(headers, body) else { return Ok(None) };
    let mut next = move || -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        decoder.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
        Ok(chunk)
    };
    let Ok(first) = next() else { return Ok(None) };
    let is_whole = (first.len() as u64) < CHUNK;
    let decoders = if is_whole { 0 } else { coded_len + codings(headers).map(|it| memory(&it)).sum::<usize>() };
    if !share.grow(first.len() + decoders) {
        return Err(out_of_buffers());
    }
    if is_whole {
        return Ok(Some(charged(first.into(), share).into()));
    }
    let rest = std::iter::repeat_with(next).take_while(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty));
    let share = Arc::new(share);
    let chunks =
        std::iter::once(Ok(first)).chain(rest).map(move |chunk| chunk.map(|it| charged(it.into(), share.clone())));
    Ok(Some(Body::from_stream(futures_util::stream::iter(chunks))))
}
