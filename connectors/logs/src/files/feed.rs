//! One file's entries that may match, from its end back.

use super::disk::{Disk, Trouble};
use super::entries::heading;
use super::listing::Listed;
use super::reader::{DISORDER, Reader, SMALL_STRETCH, Stretch};
use super::stamp::Clock;
use crate::backend::{Around, Feed, Step, Work};
use crate::level::Level;
use crate::query::Query;
use crate::record::Record;
use gaterook_core::Fault;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkMatch};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::ops::Range;
use std::sync::Arc;

/// It fits a core's cache.
const LARGE_STRETCH: u64 = 256 << 10;
/// A file's entries may seem this much newer than the file, if their zone is not the one that was set.
const ZONES_APART: SignedDuration = SignedDuration::from_hours(26);
/// For this long after a write, a last line with no end may be half written, and hold half of a secret.
const SETTLING: SignedDuration = SignedDuration::from_secs(5);

/// What the feeds of one search have in common.
pub struct Shared {
    disk: Arc<dyn Disk>,
    query: Arc<Query>,
    zone: TimeZone,
    /// Finds the lines that are worth a closer look.
    sieve: Option<RegexMatcher>,
}

impl Shared {
    pub fn new(disk: Arc<dyn Disk>, query: Arc<Query>, zone: TimeZone) -> Result<Self, Fault> {
        let expression =
            query.pattern.as_ref().map(|pattern| pattern.expression.clone()).or(query.level.map(Level::clue));
        let sieve = expression
            .map(|it| RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&it))
            .transpose();
        let sieve = sieve.map_err(|_| {
            Fault::Invalid("`query` is looked for within one line, so it cannot hold a line break".into())
        })?;
        Ok(Self { disk, query, zone, sieve })
    }
}

pub struct FileFeed {
    shared: Arc<Shared>,
    file: Listed,
    clock: Clock,
    reader: Option<Reader>,
    /// What is still to be searched, once the reader is ready.
    end: Option<u64>,
    floor: u64,
    size: u64,
    horizon: Timestamp,
    /// The newest is last.
    found: Vec<(Record, Range<u64>)>,
    given: Range<u64>,
}

impl FileFeed {
    /// None if it is too old for the query. Only entries that end after `floor` count.
    pub fn new(shared: Arc<Shared>, file: Listed, floor: u64) -> Option<Self> {
        let latest = file.stat.modified.saturating_add(ZONES_APART).unwrap_or(Timestamp::MAX);
        // Unpacking takes long, so it waits until nothing newer is left.
        let horizon = if file.name.ends_with(".gz") { file.stat.modified } else { latest };
        let (clock, size) = (Clock { zone: shared.zone.clone(), modified: file.stat.modified }, SMALL_STRETCH / 2);
        let is_wanted = file.stat.length > 0 && shared.query.from.is_none_or(|from| from <= latest);
        is_wanted.then_some(Self {
            shared,
            file,
            clock,
            reader: None,
            end: None,
            floor,
            size,
            horizon,
            found: Vec::new(),
            given: 0..0,
        })
    }

    /// False once there is no more.
    fn advance(&mut self, work: &mut Work) -> Result<bool, Trouble> {
        let Some(reader) = &mut self.reader else {
            self.reader = Some(Reader::open(&*self.shared.disk, &self.file, work)?);
            return Ok(true);
        };
        let Some(end) = self.end else {
            if reader.prepare(work)? {
                if Timestamp::now().duration_since(self.file.stat.modified) < SETTLING {
                    let whole = reader.line_start(reader.length, work)?;
                    if std::mem::replace(&mut reader.length, whole) > whole {
                        Trouble::File("its last line is still being written".into()).note(&self.file.name, work)?;
                    }
                }
                let to = self.shared.query.to;
                self.end =
                    Some(to.map_or(Ok(reader.length), |to| reader.end_for(to, reader.length, &self.clock, work))?);
            }
            return Ok(true);
        };
        if end <= self.floor {
            return Ok(false);
        }
        let stretch = reader.stretch_before(end, self.size, work)?;
        if stretch.is_cut {
            Trouble::File("only the start of a line of over 1 MiB was searched".into()).note(&self.file.name, work)?;
        }
        let layout = reader.layout;
        let text = &work.buffer[stretch.within.clone()];
        let entries = match &self.shared.sieve {
            None => layout.split(text, 0).collect(),
            Some(sieve) => {
                let mut entries = Vec::<Range<usize>>::new();
                let each = Lines(|at| {
                    if entries.last().is_none_or(|last| last.end <= at) {
                        entries.push(layout.entry_at(text, at));
                    }
                });
                SearcherBuilder::new()
                    .line_number(false)
                    .bom_sniffing(false)
                    .build()
                    .search_slice(sieve, text, each)?;
                entries
            }
        };
        for entry in entries {
            let (record, place) = self.record(text, entry, &stretch);
            let is_too_old =
                record.time.is_none() && self.shared.query.from.is_some_and(|from| self.file.stat.modified < from);
            if place.end > self.floor
                && !is_too_old
                && !record.raw.trim_ascii().is_empty()
                && self.shared.query.admits(record.time, record.level)
            {
                self.found.push((record, place));
            }
        }
        (self.end, self.size) = (Some(stretch.start), LARGE_STRETCH.min(self.size * 2));
        let time_at = |at: usize| self.clock.time_of(&heading(&text[at..]));
        self.horizon = time_at(0).unwrap_or(self.horizon.min(self.file.stat.modified));
        let is_past = |at| {
            self.shared.query.from.zip(time_at(at)).is_some_and(|(from, time)| from.duration_since(time) > DISORDER)
        };
        // Two entries, so that one line with a wild date does not end the search.
        if is_past(0)
            && stretch.within.len() as u64 > SMALL_STRETCH / 4
            && layout.next_start(text, text.len() / 2).is_some_and(is_past)
        {
            self.end = Some(0);
        }
        Ok(true)
    }

    fn record(&self, text: &[u8], entry: Range<usize>, stretch: &Stretch) -> (Record, Range<u64>) {
        let (place, raw) = (stretch.start + entry.start as u64..stretch.start + entry.end as u64, &text[entry]);
        let (heading, source) = (heading(raw), self.file.name.clone());
        let (time, level) = (self.clock.time_of(&heading), Level::of(&heading));
        (Record { time, level, source, raw: raw.into(), is_cut: stretch.is_cut }, place)
    }

    fn neighbours(&self, count: usize, work: &mut Work) -> Result<Around, Trouble> {
        let (Some(reader), mut around) = (&self.reader, Around::default()) else { return Ok(Around::default()) };
        let mut end = self.given.start;
        while end > 0 && around.before.len() < count {
            let stretch = reader.stretch_before(end, SMALL_STRETCH / 4, work)?;
            let text = &work.buffer[stretch.within.clone()];
            let entries = Vec::from_iter(reader.layout.split(text, 0));
            let nearest = entries.into_iter().rev().take(count - around.before.len());
            around.before.extend(nearest.map(|entry| self.record(text, entry, &stretch).0));
            end = stretch.start;
        }
        around.before.reverse();
        // A line that was cut goes on, so what follows it is not at hand.
        let start = self.given.end;
        let is_whole = start == reader.line_start(start, work)?;
        let text =
            reader.read(start..if is_whole { reader.length.min(start + 8 * SMALL_STRETCH) } else { start }, work)?;
        for entry in reader.layout.split(text, 0).take(count) {
            let is_cut = entry.end == text.len() && start + (text.len() as u64) < reader.length;
            around.after.push(self.record(text, entry, &Stretch { start, within: 0..0, is_cut }).0);
        }
        Ok(around)
    }
}

impl Feed for FileFeed {
    fn horizon(&self) -> Timestamp {
        self.found.last().and_then(|(record, _)| record.time).unwrap_or(self.horizon)
    }

    fn step(&mut self, work: &mut Work) -> Result<Step, Fault> {
        if let Some((record, place)) = self.found.pop() {
            self.given = place;
            return Ok(Step::Found(record));
        }
        match self.advance(work) {
            Ok(true) => Ok(Step::Working),
            Ok(false) => Ok(Step::Done),
            Err(trouble) => trouble.note(&self.file.name, work).map(|()| Step::Done),
        }
    }

    fn around(&mut self, count: usize, work: &mut Work) -> Result<Around, Fault> {
        self.neighbours(count, work).or_else(|trouble| trouble.note(&self.file.name, work).map(|()| Around::default()))
    }
}

/// Is told where each matching line starts.
struct Lines<F>(F);

impl<F: FnMut(usize)> Sink for Lines<F> {
    type Error = std::io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> std::io::Result<bool> {
        self.0(line.absolute_byte_offset() as usize);
        Ok(true)
    }
}
