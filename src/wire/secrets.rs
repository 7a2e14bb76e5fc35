//! The API token and the cluster secret.

use std::str::FromStr;

/// One or more secrets. The first is presented and all are accepted, so a secret can be changed without downtime.
///
/// Parsed from text in which white space or commas separate them.
#[derive(Clone, PartialEq, Eq)]
pub struct Secrets(Vec<String>);

/// Why a text is not a list of [`Secrets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSecret {
    /// There is none, or one has under 16 characters.
    #[error("a secret needs at least 16 characters, without spaces or commas; `openssl rand -hex 32` makes one")]
    TooShort,
    /// One has a character that a header can't carry.
    #[error("a secret may hold only printable ASCII characters")]
    Character,
}

impl Secrets {
    /// A new random secret.
    pub fn generate() -> Self {
        Self(vec![hex::encode(rand::random::<[u8; 32]>())])
    }

    /// The one to present.
    pub fn first(&self) -> &str {
        &self.0[0]
    }

    /// Whether this is one of them. The time taken doesn't tell how much of it is right.
    pub fn accepts(&self, offered: &[u8]) -> bool {
        self.iter().any(|secret| aws_lc_rs::constant_time::verify_slices_are_equal(secret.as_bytes(), offered).is_ok())
    }

    /// Whether one of `earlier` is not among these.
    pub(crate) fn retires_any_of(&self, earlier: &Self) -> bool {
        earlier.0.iter().any(|secret| !self.0.contains(secret))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl FromStr for Secrets {
    type Err = InvalidSecret;

    fn from_str(text: &str) -> Result<Self, InvalidSecret> {
        let words = text.split(|c: char| c.is_whitespace() || c == ',' || c == '\u{feff}');
        let secrets: Vec<String> = words.filter(|word| !word.is_empty()).map(String::from).collect();
        if secrets.iter().any(|secret| !secret.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(InvalidSecret::Character);
        }
        if secrets.is_empty() || secrets.iter().any(|secret| secret.len() < 16) {
            return Err(InvalidSecret::TooShort);
        }
        Ok(Self(secrets))
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Secrets({} hidden)", self.0.len())
    }
}
