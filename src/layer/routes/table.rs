//! The routes in force, for people to read.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use http::{Method, Request};
use serde::Serialize;

use super::lookup::Routes;
use super::policy::{PartialPolicy, Policy};
use super::route::Level;
use super::template::Template;
use crate::layer::caller::Naming;
use crate::layer::fingerprint::Ignore;
use crate::layer::scheme::Scheme;
use crate::record::OnUnknown;

const NOT_IN_A_URI: &percent_encoding::AsciiSet =
    &percent_encoding::CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// Every write route that the configuration or the OpenAPI document names. It prints as a table.
#[derive(Clone, Debug, Serialize)]
pub struct RouteTable {
    routes: Vec<Row>,
    required: usize,
    optional: usize,
    off: usize,
    operations: usize,
    /// What a write gets that matches no route.
    other: Row,
    /// A line leaves out each of these, unless other writes have another value for it.
    #[serde(skip)]
    defaults: [String; 7],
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
    ignore: Vec<String>,
    release_on: Vec<u16>,
    store_body: bool,
    max_request: u64,
    timeout_ms: u64,
    /// `None` for the node's own.
    lease_ms: Option<u64>,
    retention_ms: Option<u64>,
}

impl Row {
    fn level(&self) -> String {
        format!("{:?}", self.level).to_lowercase()
    }

    /// The settings that have no column of their own.
    fn others(&self) -> [String; 7] {
        let span = |millis| humantime::format_duration(Duration::from_millis(millis)).to_string().replace(' ', "");
        let or_nodes = |millis: Option<u64>| millis.map_or_else(|| "node".to_owned(), span);
        let list = |items: Vec<String>| if items.is_empty() { "-".to_owned() } else { items.join(",") };
        [
            format!("timeout={}", span(self.timeout_ms)),
            format!("lease={}", or_nodes(self.lease_ms)),
            format!("retention={}", or_nodes(self.retention_ms)),
            format!("max-request={}", ByteSize(self.max_request).to_string().replace(' ', "")),
            format!("store-body={}", self.store_body),
            format!("release-on={}", list(self.release_on.iter().map(u16::to_string).collect())),
            format!("ignore={}", list(self.ignore.clone())),
        ]
    }
}

impl Routes {
    pub(crate) fn table(&self, scheme: &Scheme) -> RouteTable {
        let declared = self.document.get().iter().flat_map(|document| &document.writes.entries).collect::<Vec<_>>();
        let named = declared.iter().map(|entry| (&entry.method, &entry.template, entry.value.source));
        let named =
            named.chain(self.configured.entries.iter().map(|entry| (&entry.method, &entry.template, "default")));
        let mut seen = HashSet::new();
        let mut routes: Vec<_> = named
            .filter(|(method, template, _)| seen.insert((*method, &template.steps)))
            .map(|(method, template, source)| self.row(method, template, source, scheme))
            .collect();
        routes.sort_by(|one, other| (&one.path, &one.method).cmp(&(&other.path, &other.method)));
        let count = |level| routes.iter().filter(|row| row.level == level && row.source != "default").count();
        let (naming, ignore) = scheme.for_routes(&[]);
        RouteTable {
            defaults: Row::new(Level::Optional, &PartialPolicy::default().into(), (naming, &Arc::default())).others(),
            required: count(Level::Required),
            optional: count(Level::Optional),
            off: count(Level::Off),
            operations: self.document.get().map_or(0, |document| document.operations),
            routes,
            other: Row::new(self.default_level, &self.defaults.clone().into(), (naming, ignore)),
        }
    }

    /// Looks the template up as if it were a request's path, so that the row shows what such a request would get.
    fn row(&self, method: &Method, template: &Template, source: &'static str, scheme: &Scheme) -> Row {
        let found = self.find_path(method.as_str().as_bytes(), &template.text);
        let path = percent_encoding::utf8_percent_encode(&template.text, NOT_IN_A_URI).to_string();
        let (request, ()) = Request::builder().method(method).uri(path).body(()).unwrap_or_default().into_parts();
        Row {
            method: method.to_string(),
            path: template.text.to_string(),
            source: if found.is_configured { "configuration" } else { source },
            ..Row::new(found.level.unwrap_or(self.default_level), &self.policy(&request), scheme.for_request(&request))
        }
    }
}

impl Row {
    fn new(level: Level, policy: &Policy, (naming, ignore): (Naming<'_>, &Arc<Ignore>)) -> Self {
        let millis = |span: Duration| span.as_millis() as u64;
        Self {
            method: "*".to_owned(),
            path: "(other)".to_owned(),
            level,
            source: "default",
            on_unknown: if policy.on_unknown == OnUnknown::Hold { "hold" } else { "rerun" },
            caller: naming.sources.iter().map(|source| source.name.clone()).collect(),
            ignore: ignore.fields.clone(),
            release_on: policy.release_on.to_vec(),
            store_body: policy.store_body,
            max_request: policy.max_request,
            timeout_ms: millis(policy.timeout),
            lease_ms: policy.lease.map(millis),
            retention_ms: policy.retention.map(millis),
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

    pub(crate) fn summary(&self) -> String {
        let Self { required, optional, off, operations, .. } = self;
        let document = if *operations > 0 { format!(" ({operations} operations in the document)") } else { "".into() };
        format!(
            "{required} required, {optional} optional, {off} off{document}; any other write is {}",
            self.other.level()
        )
    }
}

impl fmt::Display for RouteTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let head = ["METHOD", "PATH", "KEY", "FROM", "ON-UNKNOWN", "CALLER", "OTHER SETTINGS"].map(String::from);
        let cells = |row: &Row| {
            let settings = row.others().into_iter().zip(self.other.others()).zip(&self.defaults);
            let is_other = std::ptr::eq(row, &self.other);
            let shown = settings.filter(|((own, other), default)| is_other || own != *default || other != *default);
            let others = shown.map(|((own, _), _)| own).collect::<Vec<_>>().join(" ");
            let (source, on_unknown) = (row.source.to_owned(), row.on_unknown.to_owned());
            [row.method.clone(), row.path.clone(), row.level(), source, on_unknown, row.caller.join(", "), others]
        };
        let lines: Vec<_> = [head].into_iter().chain(self.routes.iter().chain([&self.other]).map(cells)).collect();
        let [paths, callers] = [1, 5].map(|at| lines.iter().map(|line| line[at].chars().count()).fold(0, usize::max));
        for [method, path, level, source, on_unknown, caller, others] in &lines {
            let start = format!("{method:6}  {path:paths$}  {level:8}  {source:16}  {on_unknown:10}");
            writeln!(f, "{}", format!("{start}  {caller:callers$}  {others}").trim_end())?;
        }
        f.write_str(&self.summary())
    }
}
