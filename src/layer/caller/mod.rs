//! Finds the caller: the person or system that a key belongs to.
//!
//! The same key from two callers is two keys. Two people taken for one caller could read each other's responses, and
//! one person taken for two could pay twice. So nothing is guessed, and a credential that is unclear is refused.
//!
//! `source` is the `caller` setting. `identify` reads each source from the request, with `credentials`, `jwt` and
//! `auth_url`. `layer::admit` calls it before it reads the body.

mod auth_url;
mod credentials;
mod identify;
mod jwks;
mod jwt;
mod source;
mod verifiers;

pub use self::auth_url::AuthUrlSettings;
pub(crate) use self::credentials::{Denial, SessionCookie};
pub(crate) use self::identify::{Identifier, Naming};
pub use self::jwt::JwtSettings;
pub(crate) use self::jwt::Subject;
pub use self::source::CallerSource;
pub(crate) use self::source::{CLOSURE, Closure, REFRESHED, Source};
pub(crate) use self::verifiers::Verifiers;
