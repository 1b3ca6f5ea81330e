//! Results that are not tables, before masking: a stretch of a list, and a stretch of a long value.

use crate::Concealment;
use crate::output::Cut;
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

impl Excerpt {
    pub const MARGIN: usize = 16 << 10;
}
