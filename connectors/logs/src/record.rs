//! One entry of a log, and what a reader will see of it.

use crate::key;
use crate::level::Level;
use crate::pattern::Pattern;
use gaterook_core::{MASKED, Masker};
use jiff::Timestamp;
use std::ops::Range;
use std::sync::Arc;

/// No secret is longer, so this much beside a cut holds any that it runs through.
const BESIDE_A_CUT: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Record {
    pub time: Option<Timestamp>,
    pub level: Option<Level>,
    pub source: Arc<str>,
    /// Unmasked, but unwrapped and without noise.
    pub raw: Vec<u8>,
    /// It goes on past `raw`, whose end may be half of a secret.
    pub is_cut: bool,
    /// The same of its start.
    pub lacks_its_start: bool,
    /// The heading of the table that it is a row of.
    pub columns: Option<Arc<str>>,
    /// Where a store's own copy has noise inside a word. The store cannot find that word, so no match may cross one.
    pub seams: Vec<usize>,
}

/// An entry, less what the gateway's masking would miss in it.
pub fn shown(entry: Vec<u8>, is_cut: bool, masker: &Masker) -> String {
    let (most, spaces) = (entry.len(), String::from_utf8_lossy(&entry[entry.trim_ascii_end().len()..]).into_owned());
    Reading::new(&Record { raw: entry, is_cut, ..Record::default() }, masker).shown(0, most) + &spaces
}

/// A record's text, with the parts that will be masked.
pub struct Reading<'a> {
    record: &'a Record,
    masker: &'a Masker,
    text: String,
    hidden: Vec<Range<usize>>,
    /// Whether the masker would find all of those by itself.
    is_plain: bool,
}

impl<'a> Reading<'a> {
    pub fn new(record: &'a Record, masker: &'a Masker) -> Self {
        // Each byte keeps its place.
        let mut text = String::new();
        for chunk in record.raw.trim_ascii_end().utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '?'));
        }
        let (found, mut more) = (masker.hidden_in(&text), key::parts(text.as_bytes()));
        more.extend(
            record.is_cut.then(|| text.floor_char_boundary(text.len().saturating_sub(BESIDE_A_CUT))..text.len()),
        );
        more.extend(record.lacks_its_start.then(|| 0..text.floor_char_boundary(BESIDE_A_CUT)));
        more.extend(record.columns.iter().flat_map(|columns| cells(columns, &text, masker)));
        let mut hidden = Vec::from_iter(found.iter().cloned().chain(more).filter(|range| !range.is_empty()));
        hidden.sort_by_key(|range| range.start);
        hidden.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
        Self { record, masker, text, is_plain: hidden == found, hidden }
    }

    /// Where in the text it matches. A tag's own value is open to it, but only where that is shown as the tag.
    pub fn find(&self, pattern: &Pattern) -> Option<usize> {
        let is = |range: &Range<usize>, value: &String| {
            let text = &self.text[range.clone()];
            text == value || percent_encoding::percent_decode_str(text).decode_utf8_lossy() == *value
        };
        pattern.values.iter().all(|value| self.hidden.iter().any(|range| is(range, value))).then_some(())?;
        let closed = self.hidden.iter().filter(|range| !pattern.values.iter().any(|value| is(range, value)));
        let seams = self.record.seams.iter().filter(|at| {
            self.hidden.get(self.hidden.partition_point(|range| range.end <= **at)).is_none_or(|it| it.start > **at)
        });
        let mut closed = Vec::from_iter(closed.cloned().chain(seams.map(|at| *at..*at)));
        closed.sort_by_key(|range| range.start);
        pattern.find(&self.record.raw, &closed).map(|at| at.min(self.text.len()))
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

/// What the heading of a table says to hide in some of its rows.
fn cells(columns: &str, rows: &str, masker: &Masker) -> Vec<Range<usize>> {
    let under = |rows: &str| {
        let (hidden, start) = (masker.hidden_in(&format!("{columns}\n{rows}")), columns.len() + 1);
        Vec::from_iter(hidden.into_iter().map(|it| it.start.saturating_sub(start)..it.end.saturating_sub(start)))
    };
    let separator = ['\t', ';', ','].into_iter().find(|it| columns.contains(*it)).unwrap_or(',');
    let count = |text: &str| text.split('"').step_by(2).map(|part| part.matches(separator).count()).sum::<usize>();
    // A cell with a line break parts a row, and then nothing tells which column is which.
    let is_whole = rows.matches('"').count().is_multiple_of(2) && count(rows) == count(columns) * rows.lines().count();
    match is_whole || under(&format!("x{separator}").repeat(count(columns) + 1)).is_empty() {
        true => under(rows),
        false => Vec::from_iter(std::iter::once(0..rows.len())),
    }
}
