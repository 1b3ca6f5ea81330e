//! Finds what must not be shown, and replaces it. Every finder takes time linear in its text.

#[cfg(test)]
mod corpus;
mod credentials;
mod delimited;
mod json;
mod names;
mod pairs;
mod pass;
mod pattern;
mod personal;
pub(crate) mod scan;
mod secrets;
mod tags;

pub use names::{is_sensitive_name, sensitive_name_pattern};
pub(crate) use pass::Pass;
pub use secrets::{Learnt, is_weak_secret};
pub(crate) use tags::{Given, Recall};
pub use tags::{Recalled, markers};

use gaterook_config::{Invalid, Name};
use pattern::Pattern;
use secrecy::SecretString;
use secrets::KnownSecrets;
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Stands for a credential.
pub const SECRET: &str = "‹secret›";
/// Stands for a value that may come from a masked field. A tag would let a guess be tested.
pub const MASKED: &str = "‹masked›";

#[derive(Clone)]
pub struct Masker {
    rules: Arc<Rules>,
    learnt: Learnt,
    personal_data: bool,
    /// Names whose values are hidden, for a connection that has no tables for a rule to name.
    fields: Option<Arc<[String]>>,
}

struct Rules {
    secrets: KnownSecrets,
    patterns: Vec<(Name, Pattern)>,
    tag_key: [u8; 16],
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Span {
    range: Range<usize>,
    kind: Kind,
}

/// Where two finds overlap, the earlier kind here names the whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Secret,
    Field,
    Pattern(usize),
    Iban,
    Card,
    Email,
    Phone,
}

impl Masker {
    /// Personal data stays clear until [`Self::with_personal_data`] says otherwise.
    pub fn new(
        secrets: &[SecretString],
        patterns: &BTreeMap<Name, String>,
        tag_key: [u8; 16],
    ) -> Result<Self, Invalid> {
        let compile = |(name, pattern): (&Name, &String)| {
            Pattern::new(pattern)
                .map(|pattern| (name.clone(), pattern))
                .map_err(|e| e.at(format_args!("patterns.{name}")))
        };
        let patterns = patterns.iter().map(compile).collect::<Result<_, _>>()?;
        let secrets = KnownSecrets::new(secrets).map_err(|cause| Invalid(cause.to_string()))?;
        Ok(Self {
            rules: Arc::new(Rules { secrets, patterns, tag_key }),
            learnt: Learnt::default(),
            personal_data: false,
            fields: None,
        })
    }

    pub fn knowing(self, learnt: Learnt) -> Self {
        Self { learnt, ..self }
    }

    pub fn with_personal_data(&self, personal_data: bool) -> Self {
        Self { personal_data, ..self.clone() }
    }

    pub(crate) fn with_fields(self, fields: Option<Arc<[String]>>) -> Self {
        Self { fields, ..self }
    }

    fn is_field(&self, name: &[u8]) -> bool {
        let matches = |field: &String| gaterook_config::Path::part_matches(field, &String::from_utf8_lossy(name));
        self.fields.as_ref().is_some_and(|fields| fields.iter().any(matches))
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Pass::new(self).text(text)
    }

    /// The same for text that may have binary values in it, as `\x` and hex or in Extended JSON.
    pub(crate) fn text_with_binary(&self, text: &str) -> String {
        Pass::new(self).text_with_binary(text)
    }

    /// For a reviewer, who must see the whole action, but to whom no API returns a stored secret.
    pub fn secrets_only(&self, text: &str) -> String {
        let (mut spans, mut shown) = (Vec::new(), String::new());
        self.find_secrets(text.as_bytes(), &mut spans);
        Pass::new(self).replace(text, 0..text.len(), &merged(spans, text), &mut shown);
        shown
    }

    /// The same, at any depth.
    pub fn secrets_only_in(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.secrets_only(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.secrets_only_in(item)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(key, it)| (self.secrets_only(&key), self.secrets_only_in(it))).collect()
            }
            other => other,
        }
    }

    /// The parts of the text that will be replaced, in order.
    pub fn hidden_in(&self, text: &str) -> Vec<Range<usize>> {
        self.find(text).into_iter().map(|span| span.range).collect()
    }

    pub fn holds_a_secret(&self, bytes: &[u8]) -> bool {
        let mut spans = Vec::new();
        self.find_secrets(bytes, &mut spans);
        !spans.is_empty()
    }

    fn find_secrets(&self, text: &[u8], spans: &mut Vec<Span>) {
        self.rules.secrets.find(text, spans);
        self.learnt.find(text, spans);
    }

    /// In order, and with no overlaps.
    fn find(&self, text: &str) -> Vec<Span> {
        let (bytes, mut spans) = (text.as_bytes(), Vec::new());
        self.find_secrets(bytes, &mut spans);
        credentials::find(bytes, &mut spans);
        pairs::find(bytes, self, &mut spans);
        delimited::find(bytes, self, &mut spans);
        if self.personal_data {
            personal::find(bytes, &mut spans);
        }
        for (i, (_, pattern)) in self.rules.patterns.iter().enumerate() {
            spans.extend(pattern.find(bytes).map(|range| Span { range, kind: Kind::Pattern(i) }));
        }
        merged(spans, text)
    }
}

/// Finds that overlap become one, so that no end of either is left showing.
fn merged(mut spans: Vec<Span>, text: &str) -> Vec<Span> {
    spans.retain(|span| !span.range.is_empty());
    for Span { range, .. } in &mut spans {
        *range = text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end);
    }
    // Each finder's spans are in order already, and this sort merges such runs in linear time.
    spans.sort_by_key(|span| span.range.start);
    spans.dedup_by(|next, last| {
        let overlaps = next.range.start < last.range.end;
        if overlaps {
            (last.range.end, last.kind) = (last.range.end.max(next.range.end), last.kind.min(next.kind));
        }
        overlaps
    });
    spans
}

/// The end of the run of bytes, from `start`, that `within` accepts.
fn run_end(text: &[u8], start: usize, within: impl Fn(u8) -> bool) -> usize {
    start + text.get(start..).unwrap_or_default().iter().take_while(|byte| within(**byte)).count()
}

/// The start of the run of bytes, up to `end`, that `within` accepts.
fn run_start(text: &[u8], end: usize, within: impl Fn(u8) -> bool) -> usize {
    end - text[..end].iter().rev().take_while(|byte| within(**byte)).count()
}

/// The byte `back` places before `at`, or NUL.
fn before(text: &[u8], at: usize, back: usize) -> u8 {
    at.checked_sub(back).map_or(0, |i| text[i])
}

/// The byte at `at`, or NUL.
fn byte_at(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

/// Whether a word may start here. An escape such as `\n` or `%20` ends in a letter or digit, yet parts words.
fn starts_word(text: &[u8], at: usize) -> bool {
    !before(text, at, 1).is_ascii_alphanumeric() || before(text, at, 2) == b'\\' || before(text, at, 3) == b'%'
}
