//! Reads a JSON or YAML document into a tree. A value that the tree can't hold, such as a huge number, becomes null
//! or its nearest like: most of a document is schemas and examples, which must not keep its routes from loading.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::setting::without_bom;

const DEEPEST: usize = 128;

pub(super) fn parse(text: &[u8]) -> Result<Value, String> {
    let text = std::str::from_utf8(without_bom(text)).map_err(|error| format!("it is not UTF-8 text: {error}"))?;
    if text.trim_start().starts_with('{') {
        let whole = serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
        return Ok(from_json(whole, 0));
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_events: 20_000_000,
            max_nodes: 10_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let parsed = serde_saphyr::from_str_with_options(text, options);
    parsed.map(|Lenient(tree)| tree).map_err(|error| format!("it is not valid YAML: {error}"))
}

/// Takes a value whole if it can, and else each of its parts.
fn from_json(raw: &RawValue, depth: usize) -> Value {
    let (text, part) = (raw.get(), |raw| from_json(raw, depth + 1));
    if let Ok(whole) = serde_json::from_str(text) {
        whole
    } else if depth >= DEEPEST / 8 {
        Value::Null
    } else if let Ok(object) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        object.into_iter().map(|(name, value)| (name, part(value))).collect()
    } else {
        serde_json::from_str::<Vec<&RawValue>>(text).map_or(Value::Null, |items| items.into_iter().map(part).collect())
    }
}

struct Lenient(Value);

impl<'de> Deserialize<'de> for Lenient {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Lenient(Value::Null)).map(Self)
    }
}

macro_rules! scalars {
    ($($method:ident($kind:ty) $(as $nearest:ty)?,)*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok((value $(as $nearest)?).into())
        }
    )*};
}

impl<'de> Visitor<'de> for Lenient {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_bytes(&[u8]),
        visit_i128(i128) as f64, visit_u128(u128) as f64,
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Lenient(it)| it)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entry =
            |(Lenient(name), Lenient(value))| (name.as_str().map_or_else(|| name.to_string(), str::to_owned), value);
        std::iter::from_fn(|| entries.next_entry().transpose()).map(|found| found.map(entry)).collect()
    }
}
