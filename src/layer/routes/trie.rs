//! Finds every template that a path matches. A router that stops at the first can't tell the strictest.

use std::sync::Arc;

use foldhash::HashMap;
use http::Method;

use super::template::{self, PathSegment, Step, Template};

pub(super) struct TrieEntry<T> {
    pub(super) method: Method,
    pub(super) template: Template,
    pub(super) value: T,
}

pub(crate) struct Trie<T> {
    /// In the order that they were added. Nodes hold indexes into it.
    pub(super) entries: Vec<TrieEntry<T>>,
    root: TrieNode,
}

#[derive(Default)]
struct TrieNode {
    literals: HashMap<Vec<u8>, TrieNode>,
    /// Those with the most text first.
    patterns: Vec<(Vec<Vec<u8>>, TrieNode)>,
    here: Vec<usize>,
    rest: Vec<usize>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), root: TrieNode::default() }
    }
}

impl<T> Trie<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds an entry, and returns the template of an earlier one that matches the same requests.
    pub(crate) fn insert(&mut self, method: Method, template: Template, value: T) -> Option<Arc<str>> {
        let node = template.steps.iter().fold(&mut self.root, TrieNode::child);
        let list = if template.steps.last() == Some(&Step::Rest) { &mut node.rest } else { &mut node.here };
        let twin = list.iter().map(|&index| &self.entries[index]).find(|entry| entry.method == method);
        let twin = twin.map(|entry| entry.template.text.clone());
        list.push(self.entries.len());
        self.entries.push(TrieEntry { method, template, value });
        twin
    }

    /// Shows `visit` the matching entries, the most specific first, and whether each is spelt as the path is. It stops
    /// after those as specific as the first for which `visit` returns true, and says whether there was one.
    pub(super) fn search<'a>(
        &'a self,
        method: &[u8],
        path: &[PathSegment],
        visit: &mut impl FnMut(&'a TrieEntry<T>, bool) -> bool,
    ) -> bool {
        self.root.search(path, &mut |indexes| {
            let entries = indexes.iter().map(|&index| &self.entries[index]);
            let matching = entries.filter(|entry| entry.method.as_str().as_bytes().eq_ignore_ascii_case(method));
            matching.filter(|entry| visit(entry, entry.template.is_spelt_like(path))).count() > 0
        })
    }

    /// The values of all entries that match, the most specific first.
    pub(super) fn all_matching(&self, method: &[u8], path: &[PathSegment]) -> Vec<&T> {
        let mut values = Vec::new();
        self.search(method, path, &mut |entry, _| {
            values.push(&entry.value);
            false
        });
        values
    }
}

impl TrieNode {
    fn child<'a>(&'a mut self, step: &Step) -> &'a mut Self {
        match step {
            Step::Rest => self,
            Step::Literal(text) => self.literals.entry(text.clone()).or_default(),
            Step::Pattern(texts) => {
                let at = self.patterns.iter().position(|(known, _)| known == texts).unwrap_or_else(|| {
                    let length = texts.concat().len();
                    let at = self.patterns.partition_point(|(known, _)| known.concat().len() >= length);
                    self.patterns.insert(at, (texts.clone(), Self::default()));
                    at
                });
                &mut self.patterns[at].1
            }
        }
    }

    fn search(&self, path: &[PathSegment], visit: &mut impl FnMut(&[usize]) -> bool) -> bool {
        let is_done = match path.split_first() {
            None => visit(&self.here),
            Some((segment, rest)) => {
                let patterns = self.patterns.iter().filter(|(texts, _)| template::fits(texts, &segment.folded));
                let literal = self.literals.get(&*segment.folded);
                literal.into_iter().chain(patterns.map(|(_, node)| node)).any(|node| node.search(rest, visit))
            }
        };
        is_done || visit(&self.rest)
    }
}
