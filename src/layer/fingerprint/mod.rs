//! Decides what "the same request" is.
//!
//! A fingerprint is a hash of the method, path, query and body. Each part is first given one canonical spelling, so
//! that a retry with its JSON fields in another order still matches. Wherever servers disagree on how to read
//! something, it is compared byte for byte. `request` joins the parts, which `uri`, `content` and `json` spell.
//! `layer::admit` sends the fingerprint with the claim, and the rule in `record` compares it.
//!
//! These spellings are part of the stored format: changing one turns the retries that straddle an upgrade into 422s.

mod content;
mod ignore;
mod json;
mod parts;
mod request;
#[cfg(test)]
mod tests;
mod uri;

pub(crate) use self::ignore::Ignore;
pub(crate) use self::parts::push_part;
pub(crate) use self::request::fingerprint;
