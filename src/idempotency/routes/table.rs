//! The routes in force, for people to read.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;

use super::template::Template;
use super::{Level, Routes};
use crate::OnUnknown;

/// Every write route that the configuration or the OpenAPI document names. It prints as a table.
#[derive(Clone, Debug, Serialize)]
pub struct RouteTable {
    routes: Vec<Row>,
    required: usize,
    optional: usize,
    off: usize,
    operations: usize,
}

#[derive(Clone, Debug, Serialize)]
struct Row {
    method: String,
    path: String,
    level: Level,
    /// What gave the level.
    source: &'static str,
    on_unknown: &'static str,
    caller: Vec<String>,
}

impl Routes {
    pub(in crate::idempotency) fn table(&self) -> RouteTable {
        let declared = self.document.get().iter().flat_map(|document| &document.writes.entries).collect::<Vec<_>>();
        let named = declared.iter().map(|entry| (&entry.method, &entry.template, entry.value.source));
        let named =
            named.chain(self.configured.entries.iter().map(|entry| (&entry.method, &entry.template, "default")));
        let mut seen = HashSet::new();
        let mut routes: Vec<_> = named
            .filter(|(method, template, _)| seen.insert((*method, &template.steps)))
            .map(|(method, template, source)| self.row(method.as_str(), template, source))
            .collect();
        routes.sort_by(|one, other| (&one.path, &one.method).cmp(&(&other.path, &other.method)));
        let count = |level| routes.iter().filter(|row| row.level == level && row.source != "default").count();
        RouteTable {
            required: count(Level::Required),
            optional: count(Level::Optional),
            off: count(Level::Off),
            operations: self.document.get().map_or(0, |document| document.operations),
            routes,
        }
    }

    /// Looks the template up as if it were a request's path, so that the row shows what such a request would get.
    fn row(&self, method: &str, template: &Template, source: &'static str) -> Row {
        let found = self.find_path(method.as_bytes(), &template.text);
        Row {
            method: method.to_owned(),
            path: template.text.to_string(),
            level: found.level.unwrap_or(Level::Optional),
            source: if found.is_configured { "configuration" } else { source },
            on_unknown: if found.policy.claim.on_unknown == OnUnknown::Hold { "hold" } else { "rerun" },
            caller: found.policy.callers.iter().map(|source| source.name.clone()).collect(),
        }
    }
}

impl RouteTable {
    /// How many routes require a key.
    pub fn required(&self) -> usize {
        self.required
    }

    /// How many routes are declared optional. Writes that nothing declares are optional too, and aren't counted.
    pub fn optional(&self) -> usize {
        self.optional
    }

    /// How many operations the OpenAPI document has, reads included.
    pub fn operations(&self) -> usize {
        self.operations
    }

    pub(in crate::idempotency) fn summary(&self) -> String {
        let Self { required, optional, off, operations, .. } = self;
        let document = if *operations > 0 { format!(" ({operations} operations in the document)") } else { "".into() };
        format!("{required} required, {optional} optional, {off} off{document}; any other write is optional")
    }
}

impl fmt::Display for RouteTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.routes.iter().map(|row| row.path.chars().count()).fold("PATH".len(), usize::max);
        let mut line = |[method, path, level, source, on_unknown, caller]: [&str; 6]| {
            writeln!(f, "{method:6}  {path:width$}  {level:8}  {source:16}  {on_unknown:10}  {caller}")
        };
        if !self.routes.is_empty() {
            line(["METHOD", "PATH", "KEY", "FROM", "ON-UNKNOWN", "CALLER"])?;
        }
        for row in &self.routes {
            let level = format!("{:?}", row.level).to_lowercase();
            line([&row.method, &row.path, &level, row.source, row.on_unknown, &row.caller.join(", ")])?;
        }
        f.write_str(&self.summary())
    }
}
