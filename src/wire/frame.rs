//! A frame is a little-endian 32-bit length, and then one encoded message.

use std::io;

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::codec::{self, MAX_MESSAGE};
use super::io::Io;

/// A buffer that grew past this for one burst is given back.
pub(super) const IDLE_BUFFER: usize = 1 << 20;

pub(crate) fn put_frame(message: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    codec::encode(message, out);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

fn checked(len: u32) -> io::Result<usize> {
    let len = len as usize;
    if len <= MAX_MESSAGE { Ok(len) } else { Err(codec::invalid(format!("a frame of {len} bytes is over the limit"))) }
}

/// Bytes that have been read and not yet decoded.
#[derive(Default)]
pub(super) struct ReadBuffer(BytesMut);

impl ReadBuffer {
    /// The next message, if all of it is here.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(len) = self.0.first_chunk() else { return Ok(None) };
        let end = 4 + checked(u32::from_le_bytes(*len))?;
        let Some(message) = self.0.get(4..end) else { return Ok(None) };
        let message = codec::decode(message)?;
        self.0.advance(end);
        Ok(Some(message))
    }

    /// Reads more. Memory grows with the bytes that come, not with the length that a frame claims. Cancel-safe.
    pub async fn fill(&mut self, io: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        if self.0.is_empty() && self.0.try_reclaim(8 * IDLE_BUFFER) {
            self.0 = BytesMut::new();
        }
        self.0.reserve(64 << 10);
        match io.read_buf(&mut self.0).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            _ => Ok(()),
        }
    }
}

/// Sends one message on a connection that has no link running.
#[cfg(feature = "node")]
pub(crate) async fn write_message(io: &mut impl Io, message: &impl Serialize) -> io::Result<()> {
    use tokio::io::AsyncWriteExt;

    let mut out = Vec::new();
    put_frame(message, &mut out);
    io.write_all(&out).await?;
    io.flush().await
}

/// Reads one message, and not a byte more.
#[cfg(feature = "node")]
pub(crate) async fn read_message<T: DeserializeOwned>(io: &mut impl Io) -> io::Result<T> {
    let len = checked(io.read_u32_le().await?)?;
    let mut message = Vec::new();
    io.take(len as u64).read_to_end(&mut message).await?;
    codec::decode(&message)
}
