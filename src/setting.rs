//! Reads settings as people write them. Each value is checked while it is read, so that an error keeps its line.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

/// The longest duration that a setting may have. It keeps every deadline far from overflowing.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// Why the layer or the gateway can't use its settings. The message names the setting or file, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

impl ConfigError {
    /// Says where the error is.
    pub(crate) fn at(place: impl Display, cause: impl Display) -> Self {
        Self(format!("{place}: {cause}"))
    }
}

pub(crate) fn read_file(setting: &str, path: &Path) -> Result<Vec<u8>, ConfigError> {
    std::fs::read(path).map_err(|error| ConfigError(format!("{setting}: can't read {}: {error}", path.display())))
}

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub(crate) fn header_name(name: &str) -> Result<http::HeaderName, ConfigError> {
    name.trim().parse().map_err(|_| ConfigError(format!("`{name}` is not a header name")))
}

/// Sorted, so that reordering the configuration changes no identity.
pub(crate) fn sorted_header_names(names: &[String]) -> Result<Vec<http::HeaderName>, ConfigError> {
    let mut names = names.iter().map(|name| header_name(name)).collect::<Result<Vec<_>, _>>()?;
    names.sort_by(|one, other| one.as_str().cmp(other.as_str()));
    Ok(names)
}

/// Reads a string, and parses it.
pub(crate) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<T, D::Error> {
    String::deserialize(input)?.parse().map_err(de::Error::custom)
}

/// Reads a list, or one value that stands for a list of one.
pub(crate) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a value or a list of values")
        }

        fn visit_str<E: de::Error>(self, one: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(one.into_deserializer())?])
        }

        fn visit_i64<E: de::Error>(self, one: i64) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(one.into_deserializer())?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, many: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(many))
        }
    }

    input.deserialize_any(List(PhantomData))
}

/// Reads a [`list`] that may be left out, which is not the same as an empty one.
pub(crate) fn given_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<Vec<T>>, D::Error> {
    list(input).map(Some)
}

/// Reads a [`list`] of strings, each of which must pass `check`.
pub(crate) fn checked_list<'de, D: Deserializer<'de>, T>(
    input: D,
    check: impl Fn(&str) -> Result<T, ConfigError>,
) -> Result<Vec<String>, D::Error> {
    let values: Vec<String> = list(input)?;
    values.iter().try_for_each(|value| check(value).map(drop)).map_err(de::Error::custom)?;
    Ok(values)
}

pub(crate) fn header_names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    checked_list(input, header_name)
}

/// Reads a quantity with its unit as text. A bare number goes the same dispatch, so that the parser can say what it
/// lacks.
struct Quantity(&'static str);

impl Visitor<'_> for Quantity {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.trim().to_owned())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// Parses a duration such as `120s`, in any letter case.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    if units.any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m for minutes".into());
    }
    let duration = humantime::parse_duration(&text.trim().to_lowercase());
    duration.map_err(|error| format!("{error}; write a duration like 120s, 10m or 24h"))
}

/// Reads a duration into a `Duration` or an `Option` of one.
pub(crate) fn duration<'de, D: Deserializer<'de>, T: From<Duration>>(input: D) -> Result<T, D::Error> {
    const EXPECTED: &str = "a duration above zero and under ten years, such as \"120s\" or \"24h\"";
    let text = input.deserialize_any(Quantity(EXPECTED))?;
    let duration = parse_duration(&text).map_err(|cause| de::Error::custom(format!("`{text}`: {cause}")))?;
    let duration = Some(duration).filter(|value| !value.is_zero() && *value <= LONGEST);
    duration.map(T::from).ok_or_else(|| de::Error::custom(format!("`{text}` is not {EXPECTED}")))
}

/// Reads a number of bytes into a `u64` or an `Option` of one.
pub(crate) fn size<'de, D: Deserializer<'de>, T: From<u64>>(input: D) -> Result<T, D::Error> {
    const EXPECTED: &str = "a size, such as \"10MiB\"";
    let text = input.deserialize_any(Quantity(EXPECTED))?;
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.0.into()).map_err(|_| de::Error::custom(format!("`{text}` is not {EXPECTED}")))
}
