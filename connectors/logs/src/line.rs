//! One line that a program wrote, and whether it starts an entry.

use crate::json::is_json;
use crate::level::Level;
use crate::noise::without_noise;
use crate::stamp::{Clock, has_time};
use crate::{fixed, key, trace};
use gaterook_core::is_sensitive_name;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use regex::bytes::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

/// What syslog or a plain timestamper puts before each line, those of a trace too. A group says who wrote it.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let iso = r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?";
    let (old, tag) = (r"[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?", r"[\w./@()-]+(?:\[\d+\])?:");
    fixed(&format!(
        r"^(?:(?:<\d+>)?(?:{old} (\S+ {tag})|{iso} ([a-z0-9][\w.-]* {tag}))|<\d+>1 {iso} (\S+ \S+ \S+) \S+ -|\[?{iso}\]?)(?: |$)"
    ))
});
static NAME: LazyLock<Regex> = LazyLock::new(|| fixed(r#"\bname"?: "?([\w.-]+)"?,?\s*$"#));
static VALUE: LazyLock<Regex> = LazyLock::new(|| fixed(r#"(?:^|\s)\s*"?value"?:"#));
/// After a time, one space or a number is the padding of a column.
static PADDING: LazyLock<Regex> = LazyLock::new(|| fixed(r"^(?: \S| +\d)"));

pub struct Line<'a> {
    pub(crate) text: Cow<'a, [u8]>,
    /// When the container runtime took it.
    pub(crate) received: Option<Timestamp>,
    /// Where the program's own words start.
    start: usize,
}

impl<'a> Line<'a> {
    /// It has no line break.
    pub fn new(raw: impl Into<Cow<'a, [u8]>>, received: Option<Timestamp>) -> Self {
        let text = match raw.into() {
            Cow::Borrowed(raw) => without_noise(raw),
            Cow::Owned(raw) => without_noise(&raw).into_owned().into(),
        };
        Self { start: HEADER.find(&text).map_or(0, |header| header.end()), text, received }
    }

    /// Whether it belongs with the line above. None if nothing tells but its lack of a time.
    pub fn continues(&self, above: &Line<'_>) -> Option<bool> {
        let (own, is_stamped) = (self.words(), self.start > 0);
        if key::goes_on(own, above.words()) || self.value_after(above).is_some() {
            return Some(true);
        } else if is_json(own) || is_stamped && PADDING.is_match(own) || !trace::is_indented(own) && has_time(own) {
            return Some(false);
        } else if !is_stamped && Level::comes_below(&above.text) {
            return Some(true);
        }
        let goes_on = trace::goes_on(own, above.words(), || Level::of(&above.text));
        match is_stamped || self.received.is_some() {
            true => Some(goes_on == Some(true) && self.writer() == above.writer() && self.is_just_after(above)),
            false => goes_on,
        }
    }

    /// One entry's lines. Only the first keeps its header, as the masker must see a name next to its value.
    pub fn join(lines: &[Self]) -> Vec<u8> {
        let mut entry = lines.first().map_or_else(Vec::new, |first| first.text.to_vec());
        for (above, line) in lines.iter().zip(lines.iter().skip(1)) {
            entry.push(b'\n');
            entry.extend(&line.words()[line.value_after(above).unwrap_or(0)..]);
        }
        entry
    }

    pub(crate) fn time(&self, clock: &Clock) -> Option<Timestamp> {
        self.received.or_else(|| clock.time_of(&self.text))
    }

    fn words(&self) -> &[u8] {
        &self.text[self.start..]
    }

    fn writer(&self) -> Option<&[u8]> {
        Some(HEADER.captures(&self.text)?.iter().skip(1).flatten().next()?.as_bytes())
    }

    /// A trace is printed at once, though syslog's clock may tick meanwhile.
    fn is_just_after(&self, above: &Line<'_>) -> bool {
        let clock = Clock { zone: TimeZone::UTC, modified: Timestamp::now() };
        self.time(&clock)
            .zip(above.time(&clock))
            .is_none_or(|(own, other)| own.duration_since(other).as_secs().abs() < 2)
    }

    /// Where in its words the value of a credential that the line above names starts, whatever a logger put first.
    fn value_after(&self, above: &Line<'_>) -> Option<usize> {
        let value = VALUE.find(self.words())?.start();
        let is_a_credential = is_sensitive_name(str::from_utf8(NAME.captures(&above.text)?.get(1)?.as_bytes()).ok()?);
        is_a_credential.then_some(value + usize::from(value > 0))
    }
}
