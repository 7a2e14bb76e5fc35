//! Reads which operations take a key from an OpenAPI 3 document.
//!
//! Whatever could hide a required route is an error: a reference that can't be followed, or a value that isn't one of
//! those expected.

use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::template::Template;
use super::trie::Trie;
use super::{Level, WRITES};
use crate::idempotency::headers::{IDEMPOTENCY_KEY, X_IDEMPOTENCY_KEY};
use crate::idempotency::setting::without_bom;

const EXTENSION: &str = "x-dt-idempotent";
const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

/// Bounds the combinations of one server's variables.
const MOST_URLS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) level: Option<Level>,
    pub(super) source: &'static str,
    /// Whether it declares `X-Idempotency-Key`.
    pub(super) alias: bool,
}

#[derive(Default)]
pub(in crate::idempotency) struct Document {
    pub(super) writes: Trie<Operation>,
    pub(super) operations: usize,
}

impl Document {
    /// `prefix` replaces the paths of the document's servers.
    pub(in crate::idempotency) fn parse(text: &[u8], prefix: Option<&str>) -> Result<Self, String> {
        let root = &tree(text)?;
        if !root["openapi"].to_string().trim_start_matches(['"', ' ']).starts_with('3') {
            return Err("it is not an OpenAPI 3 document: it has no `openapi: 3.x` field".into());
        }
        let paths = root["paths"].as_object().ok_or("it has no `paths`")?;
        let mut document = Self::default();
        for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
            // An item's own fields come before those of the item that it refers to.
            let items = follow(root, item).map_err(|cause| format!("{path}: {cause}"))?;
            let field = |name: &str| items.iter().find_map(|item| field(item, name));
            for (name, operation) in METHODS.iter().filter_map(|name| Some((name, field(name)?))) {
                let method = name.to_ascii_uppercase();
                let scopes: Vec<_> = [operation].into_iter().chain(items.iter().copied()).collect();
                let added = document.add(root, &method, path, &scopes, prefix);
                added.map_err(|cause| format!("{method} {path}{}: {cause}", operation_id(operation)))?;
            }
        }
        Ok(document)
    }

    /// `scopes` is the operation, then its path item.
    fn add(
        &mut self,
        root: &Value,
        method: &str,
        path: &str,
        scopes: &[&Value],
        prefix: Option<&str>,
    ) -> Result<(), String> {
        self.operations += 1;
        let scopes = [&follow(root, scopes[0])?, &scopes[1..]].concat();
        let marked = scopes.iter().find_map(|scope| field(scope, EXTENSION)).map(marked_level).transpose()?;
        let Some(method) = WRITES.iter().find(|write| *write == method) else { return Ok(()) };
        let operation = match (marked, declared(root, &scopes)) {
            (None, declared) => declared?,
            (level, declared) => Operation { level, source: EXTENSION, alias: declared.is_ok_and(|it| it.alias) },
        };
        let prefixes = match prefix {
            Some(prefix) => vec![prefix.to_owned()],
            None => prefixes(scopes.iter().copied().chain([root]))?,
        };
        // Some generators tell operations on one path apart by a query or a fragment.
        let path = path.trim().split(['?', '#']).next().unwrap_or_default().trim_start_matches('/');
        for prefix in prefixes {
            let full = match prefix.trim().trim_matches('/') {
                "" => format!("/{path}"),
                prefix => format!("/{prefix}/{path}"),
            };
            self.writes.insert(Method::clone(method), Template::parse(&full).map_err(|error| error.0)?, operation);
        }
        Ok(())
    }
}

fn tree(text: &[u8]) -> Result<Value, String> {
    let text = std::str::from_utf8(without_bom(text)).map_err(|error| format!("it is not UTF-8 text: {error}"))?;
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"));
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_events: 20_000_000,
            max_nodes: 10_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("it is not valid YAML: {error}"))
}

/// A field in any letter case.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn operation_id(operation: &Value) -> String {
    operation["operationId"].as_str().map(|id| format!(" ({id})")).unwrap_or_default()
}

/// `value`, then each value that its `$ref` leads to.
fn follow<'a>(root: &'a Value, mut value: &'a Value) -> Result<Vec<&'a Value>, String> {
    let mut chain = vec![value];
    while let Some(reference) = value["$ref"].as_str() {
        let Some(pointer) = reference.trim().strip_prefix('#') else {
            return Err(format!("$ref `{reference}` is in another file; bundle the document into one"));
        };
        let target = root.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        value = target.ok_or_else(|| format!("$ref `{reference}` points to nothing"))?;
        if chain.iter().any(|seen| std::ptr::eq(*seen, value)) {
            return Err(format!("$ref `{reference}` is part of a cycle"));
        }
        chain.push(value);
    }
    Ok(chain)
}

fn marked_level(value: &Value) -> Result<Level, String> {
    match value.as_str() {
        Some("required") => Ok(Level::Required),
        Some("optional") => Ok(Level::Optional),
        _ => Err(format!("{EXTENSION} is {value}; it must be `required` or `optional`")),
    }
}

/// The items of a field that must be a list if it is there.
fn list<'a>(object: &'a Value, name: &str) -> Result<&'a [Value], String> {
    match field(object, name) {
        None | Some(Value::Null) => Ok(&[]),
        Some(Value::Array(items)) => Ok(items),
        Some(_) => Err(format!("`{name}` is not a list")),
    }
}

/// What the header parameters say. The operation's own replace its path item's of the same name.
fn declared(root: &Value, scopes: &[&Value]) -> Result<Operation, String> {
    let (mut standard, mut alias) = (None, None);
    for scope in scopes {
        for parameter in list(scope, "parameters")? {
            let parameter = follow(root, parameter)?.pop().unwrap_or(parameter);
            let is = |name, text: &str| {
                field(parameter, name).and_then(Value::as_str).is_some_and(|it| it.trim().eq_ignore_ascii_case(text))
            };
            let level = match () {
                () if !is("in", "header") => continue,
                () if is("name", IDEMPOTENCY_KEY.as_str()) => &mut standard,
                () if is("name", X_IDEMPOTENCY_KEY.as_str()) => &mut alias,
                () => continue,
            };
            level.get_or_insert(match field(parameter, "required") {
                Some(Value::Bool(true)) => Level::Required,
                Some(Value::Bool(false)) | None => Level::Optional,
                Some(other) => return Err(format!("the key's `required` is {other}; it must be true or false")),
            });
        }
    }
    let level = standard.max(alias);
    Ok(Operation {
        level,
        source: if level.is_some() { "header parameter" } else { "default" },
        alias: alias.is_some(),
    })
}

/// The paths of the servers of the first scope that has any, for every listed value of their variables.
fn prefixes<'a>(scopes: impl Iterator<Item = &'a Value>) -> Result<Vec<String>, String> {
    let mut lists = scopes.map(|scope| list(scope, "servers"));
    let Some(servers) = lists.find(|list| !list.as_ref().is_ok_and(|list| list.is_empty())) else {
        return Ok(vec![String::new()]);
    };
    let mut prefixes = Vec::new();
    for server in servers? {
        let mut urls = vec![server["url"].as_str().ok_or("a server has no `url`")?.trim().to_owned()];
        for (name, variable) in server["variables"].as_object().into_iter().flatten() {
            let values = list(variable, "enum")?.iter().chain(variable.get("default"));
            let values: Vec<_> = values.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)).collect();
            let name = format!("{{{name}}}");
            urls = urls.iter().flat_map(|url| values.iter().map(|value| url.replace(&name, value))).collect();
            urls.sort();
            urls.dedup();
            if urls.is_empty() || urls.len() > MOST_URLS {
                return Err(format!("the server variable {name} has no value or too many; set openapi-prefix"));
            }
        }
        for url in urls {
            prefixes.push(url_path(&url)?.to_owned());
        }
    }
    prefixes.sort();
    prefixes.dedup();
    Ok(prefixes)
}

fn url_path(url: &str) -> Result<&str, String> {
    let path = match url.split_once("//") {
        Some((_, rest)) => rest.split_once('/').map_or("", |(_, path)| path),
        None if url.starts_with('/') || matches!(url, "" | "." | "./") => url.trim_start_matches('.'),
        None => return Err(format!("the server URL `{url}` has no scheme and no leading /; set openapi-prefix")),
    };
    Ok(path.split(['?', '#']).next().unwrap_or_default().trim_matches('/'))
}
