//! Route templates, and the ways that a request's path can be read against them.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::setting::ConfigError;

/// One step of a template. Text is folded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Literal(Vec<u8>),
    /// The text before, between and after a segment's parameters: `{name}.json` is `["", ".json"]`.
    Pattern(Vec<Vec<u8>>),
    /// `{*rest}`: any number of segments.
    Rest,
}

#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub(super) text: Arc<str>,
    pub(super) steps: Vec<Step>,
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let text = text.trim();
        let wrong = |why: &str| ConfigError(format!("the path `{text}` {why}"));
        if !text.starts_with('/') {
            return Err(wrong("must start with /"));
        }
        let mut steps = Vec::new();
        for segment in segments(text) {
            if steps.last() == Some(&Step::Rest) {
                return Err(wrong("goes on after {*rest}, which must come last"));
            }
            steps.push(step(segment).ok_or_else(|| wrong("has a brace without its partner"))?);
        }
        Ok(Self { text: text.into(), steps })
    }

    /// Whether a path that matches also spells the literal segments as this does. Only ASCII has one usual spelling.
    pub(super) fn is_spelt_like(&self, path: &[PathSegment]) -> bool {
        let mut pairs = segments(&self.text).zip(&self.steps).zip(path);
        pairs.all(|((own, step), theirs)| !matches!(step, Step::Literal(_)) || own == theirs.raw || !own.is_ascii())
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

fn step(segment: &str) -> Option<Step> {
    let mut pieces = segment.split('{');
    let mut texts = vec![pieces.next()?];
    for piece in pieces {
        texts.push(piece.split_once('}')?.1);
    }
    match texts[..] {
        _ if texts.iter().any(|text| text.contains('}')) => None,
        [literal] => Some(Step::Literal(fold(literal).into_owned())),
        ["", ""] if segment.starts_with("{*") => Some(Step::Rest),
        _ => Some(Step::Pattern(texts.into_iter().map(|text| fold(text).into_owned()).collect())),
    }
}

/// Whether a folded segment has a pattern's texts in order.
pub(super) fn fits(texts: &[Vec<u8>], segment: &[u8]) -> bool {
    let [first, between @ .., last] = texts else { return false };
    let inner = segment.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
    let after = |rest, text: &Vec<u8>| memchr::memmem::find(rest, text).map(|at| &rest[at + text.len()..]);
    inner.and_then(|inner| between.iter().try_fold(inner, after)).is_some()
}

/// Decodes escapes, and lowers letters.
fn fold(text: &str) -> Cow<'_, [u8]> {
    let mut folded: Cow<[u8]> = percent_decode_str(text).into();
    if folded.iter().any(u8::is_ascii_uppercase) {
        folded.to_mut().make_ascii_lowercase();
    }
    folded
}

/// A segment of a request's path.
pub(super) struct PathSegment<'a> {
    raw: &'a str,
    pub(super) folded: Cow<'a, [u8]>,
}

// The things that some servers do to a path and others don't.
const SPLIT_ESCAPED_SLASHES: u8 = 1;
const SPLIT_BACKSLASHES: u8 = 2;
const CUT_PARAMETERS: u8 = 4;
const RESOLVE_DOTS: u8 = 8;
const KEEP_EMPTY: u8 = 16;

/// Every way to read `path`. Most paths have one.
pub(super) fn readings(path: &str) -> impl Iterator<Item = Vec<PathSegment<'_>>> {
    let has = |text: &str| path.as_bytes().windows(text.len()).any(|part| part.eq_ignore_ascii_case(text.as_bytes()));
    let mut possible = 0;
    if path.contains(['%', '\\', ';', '.']) || path.contains("//") {
        let signs = [
            (SPLIT_ESCAPED_SLASHES, has("%2f")),
            (SPLIT_BACKSLASHES, has("\\") || has("%5c")),
            (CUT_PARAMETERS, has(";")),
            (RESOLVE_DOTS, has(".") || has("%2e")),
            (KEEP_EMPTY, has("//")),
        ];
        possible = signs.iter().filter(|(_, is_seen)| *is_seen).map(|(option, _)| option).sum();
    }
    (0..=possible).filter(move |options| options & !possible == 0).map(move |options| read(path, options))
}

fn read(path: &str, options: u8) -> Vec<PathSegment<'_>> {
    let does = |option| options & option != 0;
    let separator = |rest: &[u8]| match rest {
        [b'/', ..] => Some(1),
        [b'\\', ..] if does(SPLIT_BACKSLASHES) => Some(1),
        [b'%', b'5', b'c' | b'C', ..] if does(SPLIT_BACKSLASHES) => Some(3),
        [b'%', b'2', b'f' | b'F', ..] if does(SPLIT_ESCAPED_SLASHES) => Some(3),
        _ => None,
    };
    let mut segments = Vec::with_capacity(8);
    let mut rest = path.strip_prefix('/').unwrap_or(path);
    while !rest.is_empty() {
        let next = (0..rest.len()).find_map(|at| Some((at, separator(&rest.as_bytes()[at..])?)));
        let (end, width) = next.unwrap_or((rest.len(), 0));
        let mut raw = &rest[..end];
        rest = &rest[end + width..];
        if does(CUT_PARAMETERS) {
            raw = raw.split(';').next().unwrap_or(raw);
        }
        let folded = fold(raw);
        match &*folded {
            b"" if !does(KEEP_EMPTY) => {}
            b"." if does(RESOLVE_DOTS) => {}
            b".." if does(RESOLVE_DOTS) => drop(segments.pop()),
            _ => segments.push(PathSegment { raw, folded }),
        }
    }
    segments
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_path_has_a_bounded_number_of_readings(path in r"(/|\\|%|2|5|[fFec]|\.|;|é|\{|\}|\*){0,24}") {
            prop_assert!((1..=32).contains(&readings(&path).count()));
            let _ = Template::parse(&path);
        }

        #[test]
        fn a_disguised_path_can_be_read_as_itself(
            gaps in prop::array::uniform2(r"/|//|/\./|/x/\.\./|%2F|/x/%2e%2E/|\\"),
            end in r"/{0,2}|/\.",
        ) {
            let path = format!("{}v1{}P%61y;a=b{end}", gaps[0], gaps[1]);
            let is_plain = |read: Vec<PathSegment>| read.iter().map(|segment| &*segment.folded).eq([&b"v1"[..], b"pay"]);
            prop_assert!(readings(&path).any(is_plain), "{path}");
        }
    }
}
