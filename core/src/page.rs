//! Results that are not tables, before masking: a stretch of a list, and a stretch of a long value.

use crate::output::Cut;
use crate::{Budget, Concealment};
use gaterook_api::State;
use serde_json::{Map, Value};

/// Documents, keys or the like, collected up to a limit.
pub struct Page {
    /// Shown before the list.
    pub about: Map<String, Value>,
    /// Where the next page starts, if there is more. It is not masked, so it must hold no data.
    pub cursor: Option<String>,
    pub(crate) name: &'static str,
    pub(crate) entries: Vec<Entry>,
    pub(crate) cut: Option<Cut>,
    max_entries: usize,
    bytes_left: usize,
}

pub struct Entry {
    pub value: Value,
    /// By JSON pointer. None lies inside another.
    pub concealed: Vec<(String, Concealment)>,
    /// Where the next page would start if this were the last entry to fit.
    pub cursor: Option<String>,
}

impl From<Value> for Entry {
    fn from(value: Value) -> Self {
        Self { value, concealed: Vec::new(), cursor: None }
    }
}

impl Page {
    pub(crate) fn new(name: &'static str, max_entries: usize, bytes_left: usize) -> Self {
        Self { about: Map::new(), cursor: None, name, entries: Vec::new(), cut: None, max_entries, bytes_left }
    }

    /// How many more entries it takes.
    pub fn room(&self) -> usize {
        self.max_entries - self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// False means that the page was full: stop fetching. `bytes` need only be rough.
    #[must_use]
    pub fn push(&mut self, bytes: usize, entry: Entry) -> bool {
        if self.room() == 0 || self.bytes_left == 0 {
            self.cut = Some(if self.room() == 0 { Cut::Rows } else { Cut::Bytes });
            self.cursor = self.entries.last().and_then(|last| last.cursor.clone());
            return false;
        }
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.entries.push(entry);
        true
    }
}

/// Part of a value, with enough on either side that a secret which the cut runs through is still found.
pub struct Excerpt {
    pub about: Map<String, Value>,
    pub window: Vec<u8>,
    /// These count bytes of the whole value.
    pub window_start: usize,
    pub start: usize,
    pub length: usize,
    pub concealment: Concealment,
}

/// What a program or a service answered. However long it is, it is cut and never refused, as it may follow a change.
pub struct Report {
    /// Completed, failed or unknown.
    pub state: State,
    pub about: Map<String, Value>,
    /// Such as `stdout`.
    pub parts: Vec<(&'static str, Heard)>,
}

/// The start of a stream of bytes.
pub struct Heard {
    pub(crate) excerpt: Excerpt,
    most: usize,
    /// It is shown as JSON if it parses and fits.
    pub is_json: bool,
    pub(crate) lacks_last_line: bool,
}

impl Heard {
    pub fn new(budget: &Budget) -> Self {
        let excerpt = Excerpt {
            about: Map::new(),
            window: Vec::new(),
            window_start: 0,
            start: 0,
            length: 0,
            concealment: Concealment::None,
        };
        Self {
            excerpt,
            most: budget.limits.max_result_bytes as usize + Excerpt::MARGIN,
            is_json: false,
            lacks_last_line: false,
        }
    }

    /// False once there is more than it keeps.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        let Excerpt { window, length, .. } = &mut self.excerpt;
        window.extend(&bytes[..bytes.len().min(self.most - window.len())]);
        *length += bytes.len();
        *length <= self.most
    }

    /// For one that was ended from outside. Its last line may hold half of a secret, so that is dropped.
    pub fn break_off(&mut self) {
        let Excerpt { window, length, .. } = &mut self.excerpt;
        if window.len() == *length {
            window.truncate(window.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
            self.lacks_last_line = std::mem::replace(length, window.len()) > window.len();
        }
    }

    pub fn seen(&self) -> usize {
        self.excerpt.length
    }
}

impl Excerpt {
    pub const MARGIN: usize = 16 << 10;
}
