//! Reads which operations take a key from an OpenAPI 3 document.
//!
//! Whatever could hide a required route is an error: a reference that can't be followed, or a value that isn't one of
//! those expected.

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::route::{Level, READS, WRITES};
use super::template::Template;
use super::tree;
use super::trie::Trie;
use crate::layer::names::{IDEMPOTENCY_KEY, X_IDEMPOTENCY_KEY};

const EXTENSION: &str = "x-dt-idempotent";
const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];
/// Amazon API Gateway's operation for every method that has none of its own.
const ANY_METHOD: &str = "x-amazon-apigateway-any-method";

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
pub(crate) struct Document {
    pub(super) writes: Trie<Operation>,
    pub(super) operations: usize,
}

impl Document {
    /// `prefix` replaces the paths of the document's servers. `url` is where the document came from.
    pub(crate) fn parse(text: &[u8], prefix: Option<&str>, url: Option<&Uri>) -> Result<Self, String> {
        let root = &tree::parse(text)?;
        if !root["openapi"].to_string().trim_start_matches(['"', ' ']).starts_with('3') {
            return Err("it is not an OpenAPI 3 document: it has no `openapi: 3.x` field".into());
        }
        let paths = root["paths"].as_object().ok_or("it has no `paths`")?;
        let mut document = Self::default();
        for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
            // An item's own fields come before those of the item that it refers to.
            let items = follow(root, item).map_err(|cause| format!("{path}: {cause}"))?;
            for (method, operation) in operations(&items) {
                let scopes: Vec<_> = [operation].into_iter().chain(items.iter().copied()).collect();
                let added = document.add(root, &method, path, &scopes, (prefix, url));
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
        (prefix, url): (Option<&str>, Option<&Uri>),
    ) -> Result<(), String> {
        self.operations += 1;
        let scopes = [&follow(root, scopes[0])?, &scopes[1..]].concat();
        let marked = scopes.iter().find_map(|scope| field(scope, EXTENSION)).map(marked_level).transpose()?;
        let method: Method = method.parse().map_err(|_| "it is not a method")?;
        if READS.contains(&method) || matches!(method.as_str(), "TRACE" | "QUERY") {
            return Ok(());
        }
        let operation = match (marked, declared(root, &scopes)) {
            (None, declared) => declared?,
            (level, declared) => Operation { level, source: EXTENSION, alias: declared.is_ok_and(|it| it.alias) },
        };
        let prefixes = match prefix {
            Some(prefix) => vec![prefix.to_owned()],
            None => prefixes(scopes.iter().copied().chain([root]), url)?,
        };
        // Some generators tell operations on one path apart by a query or a fragment.
        let path = path.trim().split(['?', '#']).next().unwrap_or_default().trim_start_matches('/');
        for prefix in prefixes {
            let full = match prefix.trim().trim_matches('/') {
                "" => format!("/{path}"),
                prefix => format!("/{prefix}/{path}"),
            };
            self.writes.insert(
                method.clone(),
                Template::parse(&with_our_wildcard(full)).map_err(|error| error.0)?,
                operation,
            );
        }
        Ok(())
    }
}

/// A path item's operations, by method. `items` is the item, then those that it refers to.
fn operations<'a>(items: &[&'a Value]) -> Vec<(String, &'a Value)> {
    let field = |name: &str| items.iter().find_map(|item| field(item, name));
    let additional = field("additionalOperations").and_then(Value::as_object).into_iter().flatten();
    let mut all: Vec<_> = (METHODS.iter().filter_map(|name| Some((*name, field(name)?))))
        .chain(additional.map(|(name, operation)| (name.trim(), operation)))
        .map(|(name, operation)| (name.to_ascii_uppercase(), operation))
        .collect();
    if let Some(any) = field(ANY_METHOD) {
        let missing: Vec<_> = WRITES.iter().filter(|write| all.iter().all(|(name, _)| **write != **name)).collect();
        all.extend(missing.into_iter().map(|write| (write.to_string(), any)));
    }
    all
}

/// Rewrites a last segment that stands for several, in the notations of API gateways and frameworks, as `{*name}`.
fn with_our_wildcard(path: String) -> String {
    let greedy = path.rsplit_once("/{").and_then(|(start, last)| {
        let name = ["+}", "*}", "=**}", ":path}", ":.*}", ":.+}"].iter().find_map(|end| last.strip_suffix(end))?;
        (!name.contains(['/', '}'])).then(|| format!("{start}/{{*{name}}}"))
    });
    greedy.unwrap_or(path)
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
fn prefixes<'a>(scopes: impl Iterator<Item = &'a Value>, base: Option<&Uri>) -> Result<Vec<String>, String> {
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
            prefixes.extend(url_paths(&url, base)?.iter().map(|path| path.trim_matches('/').to_owned()));
        }
    }
    prefixes.sort();
    prefixes.dedup();
    Ok(prefixes)
}

/// The paths that a server's URL may stand for. A relative one starts from `base`, the document's own URL.
fn url_paths(url: &str, base: Option<&Uri>) -> Result<Vec<String>, String> {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    if let Some((_, rest)) = url.split_once("//") {
        return Ok(vec![rest.split_once('/').map_or("", |(_, path)| path).to_owned()]);
    }
    if url.starts_with('/') {
        return Ok(vec![url.to_owned()]);
    }
    // Documents also say these when they mean the root, wherever they are served from.
    let mut paths = Vec::from_iter(matches!(url, "" | "." | "./").then(String::new));
    // `api.example.com/v1` is relative by the standard, and never meant so.
    let is_host =
        url.split('/').next().is_some_and(|first| first.contains(':') || first.trim_matches('.').contains('.'));
    if let Some(base) = base.filter(|_| !is_host) {
        let mut segments: Vec<_> = base.path().split('/').collect();
        segments.pop();
        for segment in url.split('/').filter(|segment| *segment != ".") {
            match segment {
                ".." => _ = segments.pop(),
                name => segments.push(name),
            }
        }
        paths.push(segments.join("/"));
    }
    if paths.is_empty() {
        return Err(format!("the server URL `{url}` has no scheme and no leading /; set openapi-prefix"));
    }
    Ok(paths)
}
