//! Where one entry ends and the next starts, in a stretch of a file.
//!
//! A few lines above it settle whether a line starts an entry, so a file can be entered anywhere.

use super::envelope::{DOCKER, Envelope};
use crate::fixed;
use crate::json::is_json;
use crate::line::Line;
use crate::stamp::{has_time, lacks_a_date};
use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memrchr};
use regex::bytes::Regex;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

/// How many lines of one stream may come between the pieces of a line of the other.
const INTERLEAVED: usize = 8;
/// Docker splits a line at this length. A shorter one with no end is a program's last.
const DOCKERS_PIECE: usize = 16 << 10;
/// With more lines of plain text than this to each time, times are the exception.
const LINES_A_TIME: usize = 50;

static COLUMNS: LazyLock<Regex> = LazyLock::new(|| fixed(r#"^"?[A-Za-z_][\w" .-]*(?:[,;\t][^,;\t{=:]{0,64})+$"#));

#[derive(Clone, Default)]
pub struct Layout {
    /// A line with no time belongs to the entry above it, unless its words say otherwise.
    pub is_timed: bool,
    /// By a container runtime.
    pub is_wrapped: bool,
    /// Its times have no dates.
    pub lacks_dates: bool,
    /// The first line, if that may name the columns of a table.
    pub columns: Option<Arc<str>>,
}

/// An entry as its program wrote it.
pub struct Written {
    pub text: Vec<u8>,
    pub received: Option<Timestamp>,
    pub lacks_its_end: bool,
}

pub fn line_starts(text: &[u8], from: usize) -> impl Iterator<Item = usize> {
    memchr_iter(b'\n', &text[from..]).map(move |at| from + at + 1).filter(|at| *at < text.len())
}

/// Each with its start.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    std::iter::once(0).chain(line_starts(text, 0)).map(|at| (at, first_line(&text[at..])))
}

fn first_line(text: &[u8]) -> &[u8] {
    &text[..memchr(b'\n', text).unwrap_or(text.len())]
}

fn line_start(text: &[u8], at: usize) -> usize {
    memrchr(b'\n', &text[..at]).map_or(0, |at| at + 1)
}

impl Layout {
    /// By the start and the end of a file.
    pub fn of(head: &[u8], tail: &[u8]) -> Self {
        let is_wrapped = |(_, line): (_, &[u8])| line.starts_with(DOCKER) || Envelope::of(line).is_some();
        let mut layout = Self { is_wrapped: lines(head).chain(lines(tail)).any(is_wrapped), ..Self::default() };
        for sample in [tail, head] {
            let all = Vec::from_iter(lines(sample).take(2 * LINES_A_TIME).map(|(_, line)| layout.line(line)));
            let plain = all.iter().zip(&all[1..]).filter(|(above, line)| line.continues(above).is_none()).count();
            let timed = all.iter().filter(|line| has_time(&line.text)).count();
            layout.lacks_dates |= !layout.is_wrapped && all.iter().any(|line| lacks_a_date(&line.text));
            layout.is_timed = timed * LINES_A_TIME > plain;
            if layout.is_timed {
                break;
            }
        }
        let first = layout.line(head).text;
        let is_a_heading = !is_json(&first) && COLUMNS.is_match(&first);
        Self { columns: is_a_heading.then(|| String::from_utf8_lossy(&first).into()), ..layout }
    }

    pub fn envelope<'a>(&self, line: &'a [u8]) -> Option<Envelope<'a>> {
        self.is_wrapped.then(|| Envelope::of(line))?
    }

    /// The first of a text.
    pub fn line<'a>(&self, text: &'a [u8]) -> Line<'a> {
        let line = first_line(text);
        self.envelope(line).map_or_else(|| Line::new(line, None), |it| Line::new(it.payload(), it.time()))
    }

    /// `at` starts a line, though not the first.
    fn starts_entry(&self, text: &[u8], at: usize) -> bool {
        let mut above = std::iter::successors(Some(at), |at| Some(line_start(text, at.checked_sub(1)?))).skip(1);
        let mut is_partial = [None; 2];
        for at in above.clone().take(if self.is_wrapped { INTERLEAVED } else { 0 }) {
            Envelope::of(first_line(&text[at..])).map(|it| is_partial[it.stream].get_or_insert(it.is_partial));
        }
        let continues = |above: usize| self.line(&text[at..]).continues(&self.line(&text[above..]));
        !is_partial.contains(&Some(true)) && !above.next().and_then(continues).unwrap_or(self.is_timed)
    }

    /// The start of the first entry after the line that `at` is in, in a text that starts with an entry.
    pub fn next_start(&self, text: &[u8], at: usize) -> Option<usize> {
        line_starts(text, at).find(|start| self.starts_entry(text, *start))
    }

    /// The first sure start of an entry, in a text that starts anywhere.
    pub fn first_start(&self, text: &[u8]) -> Option<usize> {
        let unsure = if self.is_wrapped { INTERLEAVED } else { 1 };
        line_starts(text, 0).skip(unsure).find(|start| self.starts_entry(text, *start))
    }

    /// The entry that `at` is in, in a text that starts with an entry.
    pub fn entry_at(&self, text: &[u8], at: usize) -> Range<usize> {
        let mut start = line_start(text, at);
        while start > 0 && !self.starts_entry(text, start) {
            start = line_start(text, start - 1);
        }
        start..self.next_start(text, at).unwrap_or(text.len())
    }

    /// Each entry of a text that starts with one.
    pub fn split(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let end = (start < text.len()).then(|| self.next_start(text, start).unwrap_or(text.len()))?;
            Some(std::mem::replace(&mut start, end)..end)
        })
    }

    pub fn unwrap(&self, entry: &[u8]) -> Written {
        let (mut whole, mut open) = (Vec::<(Cow<'_, [u8]>, Option<Timestamp>)>::new(), [None::<(usize, bool)>; 2]);
        for (_, line) in lines(entry) {
            let Some(envelope) = self.envelope(line) else {
                whole.push((line.into(), None));
                continue;
            };
            let at = open[envelope.stream].map_or(whole.len(), |(at, _)| at);
            match whole.get_mut(at) {
                Some((start, _)) => start.to_mut().extend(&*envelope.payload()),
                None => whole.push((envelope.payload(), envelope.time())),
            }
            open[envelope.stream] =
                envelope.is_partial.then_some((at, !envelope.is_json || line.len() > DOCKERS_PIECE));
        }
        let received = whole.first().and_then(|(_, time)| *time);
        let text = Line::join(&Vec::from_iter(whole.into_iter().map(|(text, time)| Line::new(text, time))));
        Written { text, received, lacks_its_end: open.iter().flatten().any(|(_, goes_on)| *goes_on) }
    }
}
