//! Finds what must not be shown, and replaces it.

mod secrets;

use crate::output::{Form, Slot, Table};
use secrecy::SecretString;
use secrets::KnownSecrets;
use serde_json::Value;
use std::borrow::Cow;
use std::ops::Range;

pub use secrets::is_weak_secret;

pub(crate) const SECRET: &str = "‹secret›";

#[derive(Default)]
pub struct Masker {
    secrets: KnownSecrets,
}

impl Masker {
    pub fn new(secrets: &[SecretString]) -> Result<Self, aho_corasick::BuildError> {
        Ok(Self { secrets: KnownSecrets::new(secrets)? })
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets_only(text)
    }

    pub(crate) fn secrets_only<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.secrets.find(text).as_slice() {
            [] => text.into(),
            spans => {
                let mut masked = String::new();
                replace(text, 0..text.len(), spans, &mut masked);
                masked.into()
            }
        }
    }

    /// Masks keys and values at any depth, and counts those that changed.
    pub(crate) fn value(&self, value: &mut Value) -> usize {
        match value {
            Value::Null | Value::Bool(_) => 0,
            Value::Number(number) => match self.text(&number.to_string()) {
                Cow::Borrowed(_) => 0,
                Cow::Owned(masked) => {
                    *value = masked.into();
                    1
                }
            },
            Value::String(text) => self.string(text),
            Value::Array(items) => items.iter_mut().map(|item| self.value(item)).sum(),
            Value::Object(members) => {
                let mut count = 0;
                for (mut key, mut member) in std::mem::take(members) {
                    count += self.string(&mut key) + self.value(&mut member);
                    members.insert(key, member);
                }
                count
            }
        }
    }

    fn string(&self, text: &mut String) -> usize {
        let Cow::Owned(masked) = self.text(text) else { return 0 };
        *text = masked;
        1
    }

    /// Masks a table in one pass over its text, and counts the cells that changed.
    pub(crate) fn table(&self, table: &mut Table) -> usize {
        let mut count = table.columns.iter_mut().chain(&mut table.types).map(|name| self.string(name)).sum();
        let spans = self.secrets.find(&table.text);
        let (mut spans, mut rewritten) = (spans.as_slice(), String::new());
        for slot in &mut table.cells {
            spans = &spans[spans.iter().take_while(|span| span.end <= slot.range.start).count()..];
            let inside = spans.iter().take_while(|span| span.start < slot.range.end).count();
            if inside > 0 {
                // The masked text goes after the rest, so that no other cell moves.
                let start = table.text.len() + rewritten.len();
                replace(&table.text, slot.range.clone(), &spans[..inside], &mut rewritten);
                *slot = Slot { range: start..table.text.len() + rewritten.len(), form: Form::Quoted };
                count += 1;
            }
        }
        table.text.push_str(&rewritten);
        count
    }
}

/// Appends `text[within]` with a marker for each span. The spans are in order and do not overlap.
fn replace(text: &str, within: Range<usize>, spans: &[Range<usize>], out: &mut String) {
    let mut from = within.start;
    for span in spans {
        out.push_str(&text[from..span.start.max(from)]);
        out.push_str(SECRET);
        from = span.end.min(within.end);
    }
    out.push_str(&text[from..within.end]);
}
