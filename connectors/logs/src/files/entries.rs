//! Where one entry ends and the next starts, in a stretch of a file.

use super::stamp::has_time;
use crate::record::without_noise;
use memchr::{memchr, memchr_iter, memrchr};
use regex::bytes::Regex;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

/// Stack traces, and the body of a key.
static CONTINUES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^(?:\s|$|[}\])]|Caused by|Traceback |During handling|[\w.$]+(?:Error|Exception)\b|-----END |[\w+/]{16,}=*\r?$)")
        .expect("a fixed pattern")
});

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// A line with no time belongs to the entry above it.
    Timed,
    Untimed,
}

/// As much of a line as may hold its time.
pub fn heading(text: &[u8]) -> Cow<'_, [u8]> {
    let text = &text[..text.len().min(16 << 10)];
    without_noise(&text[..memchr(b'\n', text).unwrap_or(text.len())])
}

fn line_starts(text: &[u8], from: usize) -> impl Iterator<Item = usize> {
    memchr_iter(b'\n', &text[from..]).map(move |at| from + at + 1).filter(|at| *at < text.len())
}

impl Layout {
    pub fn of(sample: &[u8]) -> Self {
        let is_timed = std::iter::once(0).chain(line_starts(sample, 0)).any(|at| has_time(&heading(&sample[at..])));
        if is_timed { Self::Timed } else { Self::Untimed }
    }

    fn starts_entry(self, text: &[u8]) -> bool {
        let line = heading(text);
        match self {
            Self::Timed => line.starts_with(b"{\"") || has_time(&line),
            Self::Untimed => !CONTINUES.is_match(&line),
        }
    }

    /// The start of the first entry after the line that `at` is in.
    pub fn next_start(self, text: &[u8], at: usize) -> Option<usize> {
        line_starts(text, at).find(|start| self.starts_entry(&text[*start..]))
    }

    /// The entry that `at` is in, in a text that starts with an entry.
    pub fn entry_at(self, text: &[u8], at: usize) -> Range<usize> {
        let line_start = |at| memrchr(b'\n', &text[..at]).map_or(0, |at| at + 1);
        let mut start = line_start(at);
        while start > 0 && !self.starts_entry(&text[start..]) {
            start = line_start(start - 1);
        }
        start..self.next_start(text, at).unwrap_or(text.len())
    }

    /// Each entry from `start` on.
    pub fn split(self, text: &[u8], mut start: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let end = (start < text.len()).then(|| self.next_start(text, start).unwrap_or(text.len()))?;
            Some(std::mem::replace(&mut start, end)..end)
        })
    }
}
