//! One entry of a log, and what a reader will see of it.

use crate::level::Level;
use crate::pattern::Pattern;
use gaterook_core::{MASKED, Masker};
use jiff::Timestamp;
use regex::bytes::Regex;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

/// Colours, NULs and a byte order mark. Between a name and its value, they would hide a password from the masker.
static NOISE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\x1b\[[0-9;]*[A-Za-z]|\x00+|\xef\xbb\xbf").expect("a fixed pattern"));

#[derive(Clone)]
pub struct Record {
    pub time: Option<Timestamp>,
    pub level: Option<Level>,
    pub source: Arc<str>,
    pub raw: Vec<u8>,
    /// It goes on past `raw`, whose end may be half of a secret.
    pub is_cut: bool,
}

pub fn without_noise(raw: &[u8]) -> Cow<'_, [u8]> {
    NOISE.replace_all(raw, &[][..])
}

/// A record's text, with the parts that will be masked.
pub struct Reading<'a> {
    record: &'a Record,
    masker: &'a Masker,
    text: String,
    hidden: Vec<Range<usize>>,
    /// Whether the masker would find all of those by itself.
    is_plain: bool,
    /// After each piece of noise: where that is in the text, and in the raw bytes.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Reading<'a> {
    pub fn new(record: &'a Record, masker: &'a Masker) -> Self {
        let (raw, mut text, mut shifts, mut from) = (record.raw.trim_ascii_end(), String::new(), vec![(0, 0)], 0);
        for noise in NOISE.find_iter(raw).map(|found| found.range()).chain(std::iter::once(raw.len()..raw.len())) {
            for chunk in raw[from..noise.start].utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().map(|_| '?'));
            }
            shifts.push((text.len(), noise.end));
            from = noise.end;
        }
        let mut hidden = masker.hidden_in(&text);
        let unsafe_end = if record.is_cut { Some(text.len().saturating_sub(32 << 10)) } else { line_of_a_key(&text) };
        if let Some(start) = unsafe_end.map(|start| text.floor_char_boundary(start)) {
            let start =
                hidden.extract_if(.., |range| range.end > start).fold(start, |start, range| start.min(range.start));
            hidden.push(start..text.len());
        }
        Self { record, masker, text, hidden, is_plain: unsafe_end.is_none(), shifts }
    }

    /// Where in the text it matches. A tag's own value is open to it, but only where that is shown as the tag.
    pub fn find(&self, pattern: &Pattern) -> Option<usize> {
        let is = |range: &Range<usize>, value: &String| {
            let text = &self.text[range.clone()];
            text == value || percent_encoding::percent_decode_str(text).decode_utf8_lossy() == *value
        };
        pattern.values.iter().all(|value| self.hidden.iter().any(|range| is(range, value))).then_some(())?;
        let in_raw = |at: usize| {
            let (text, raw) = self.shifts[self.shifts.partition_point(|(text, _)| *text <= at) - 1];
            raw + at - text
        };
        let closed = self.hidden.iter().filter(|range| !pattern.values.iter().any(|value| is(range, value)));
        let at = pattern.find(&self.record.raw, &Vec::from_iter(closed.map(|it| in_raw(it.start)..in_raw(it.end))))?;
        let (text, raw) = self.shifts[self.shifts.partition_point(|(_, raw)| *raw <= at) - 1];
        Some((text + at - raw).min(self.text.len()))
    }

    /// About `most` bytes of it, with the place `at` among them. The gateway masks it.
    pub fn shown(self, at: usize, most: usize) -> String {
        if self.is_plain && self.text.len() <= most {
            return self.text;
        }
        let start = self.text.floor_char_boundary(if at < most * 7 / 8 { 0 } else { at - most / 4 });
        let end = self.text.floor_char_boundary(start + most);
        let (mut shown, mut from) = (String::from(if start > 0 { "…" } else { "" }), start);
        // The cut may take away what gave a value away, so only one that the masker knows on its own is left to it.
        for range in self.hidden.iter().filter(|range| range.end > start && range.start < end) {
            let value = &self.text[range.clone()];
            let is_known =
                value.len() < 200 && matches!(&self.masker.hidden_in(value)[..], [all] if all.len() == value.len());
            shown.extend([&self.text[from..range.start.max(from)], if is_known { value } else { MASKED }]);
            from = range.end.min(end);
        }
        shown + &self.text[from..end] + if end < self.text.len() || self.record.is_cut { "…" } else { "" }
    }
}

/// Where each line is its own entry, those of a private key are parted from the heading that gives them away.
fn line_of_a_key(text: &str) -> Option<usize> {
    let start = text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+' || c == '/').len();
    let has = |test: fn(&u8) -> bool| text.as_bytes()[start..].iter().any(test);
    ([64, 70].contains(&(text.len() - start)) && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase))
        .then_some(start)
}
