//! The binary encoding. This is the only module that names bincode.

use std::io;

use bincode::config::{Config, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message on a link.
pub(crate) const MAX_MESSAGE: usize = 32 << 20;

/// Appends the value to `out`.
pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    struct Append<'a>(&'a mut Vec<u8>);

    impl bincode::enc::write::Writer for Append<'_> {
        #[inline]
        fn write(&mut self, bytes: &[u8]) -> Result<(), bincode::error::EncodeError> {
            self.0.extend_from_slice(bytes);
            Ok(())
        }
    }

    bincode::serde::encode_into_writer(value, Append(out), standard()).expect("our own types encode into memory");
}

/// Reads a value that is exactly these bytes.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    // The limit keeps a bad length from aborting the process. It counts an integer at its full width.
    decode_with(bytes, standard().with_limit::<{ 8 * MAX_MESSAGE }>())
}

/// The same for a part of a snapshot, which has no limit.
pub(crate) fn decode_large<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    if bytes.len() <= MAX_MESSAGE {
        decode(bytes)
    } else {
        decode_with(bytes, standard().with_limit::<{ isize::MAX as usize }>())
    }
}

fn decode_with<T: DeserializeOwned>(bytes: &[u8], config: impl Config) -> io::Result<T> {
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, len)) if len == bytes.len() => Ok(value),
        Ok(_) => Err(invalid("bytes are left over after the message")),
        Err(error) => Err(invalid(format!("the message does not decode: {error}"))),
    }
}

pub(crate) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
