//! One file's entries that may match, from its end back.

use super::disk::{Disk, Trouble};
use super::entries::{Layout, Written};
use super::listing::Listed;
use super::marks::Marks;
use super::reader::{Reader, SMALL_STRETCH, Stretch};
use super::sieve::Sieve;
use super::timeline::Timeline;
use crate::backend::{Around, Feed, Step, Work};
use crate::level::Level;
use crate::query::Query;
use crate::record::Record;
use crate::stamp::{Clock, DISORDER};
use gaterook_core::Fault;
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
    sieve: Sieve,
    /// With these, only what has come since counts.
    marks: Option<Marks>,
}

impl Shared {
    pub fn new(disk: Arc<dyn Disk>, query: Arc<Query>, zone: TimeZone, marks: Option<Marks>) -> Result<Self, Fault> {
        Ok(Self { sieve: Sieve::new(&query)?, disk, query, zone, marks })
    }
}

struct Found {
    record: Record,
    place: Range<u64>,
    /// Its time, or else the latest that it can have.
    latest: Timestamp,
}

pub struct FileFeed {
    shared: Arc<Shared>,
    file: Listed,
    clock: Clock,
    reader: Option<Reader>,
    /// What is still to be searched, once the reader is ready.
    end: Option<u64>,
    /// Only entries that end after this count.
    floor: u64,
    size: u64,
    horizon: Timestamp,
    /// The newest is last.
    found: Vec<Found>,
    given: Range<u64>,
    given_is_cut: bool,
}

impl FileFeed {
    /// None if it is too old for the query.
    pub fn new(shared: Arc<Shared>, file: Listed) -> Option<Self> {
        let latest = file.stat.modified.saturating_add(ZONES_APART).unwrap_or(Timestamp::MAX);
        // Unpacking takes long, so it waits until nothing newer is left.
        let horizon = if file.name.ends_with(".gz") { file.stat.modified } else { latest };
        let (clock, size) = (Clock { zone: shared.zone.clone(), modified: file.stat.modified }, SMALL_STRETCH / 2);
        let is_wanted = file.stat.length > 0
            && shared.query.from.is_none_or(|from| from <= latest)
            && shared.marks.as_ref().is_none_or(|marks| marks.may_have_grown(&file));
        is_wanted.then_some(Self {
            shared,
            file,
            clock,
            reader: None,
            end: None,
            floor: 0,
            size,
            horizon,
            found: Vec::new(),
            given: 0..0,
            given_is_cut: false,
        })
    }

    /// False once there is no more.
    fn advance(&mut self, work: &mut Work) -> Result<bool, Trouble> {
        let Some(reader) = &mut self.reader else {
            self.reader = Some(Reader::open(&*self.shared.disk, &self.file, work)?);
            return Ok(true);
        };
        let (name, query) = (&self.file.name, &self.shared.query);
        let Some(end) = self.end else {
            if reader.prepare(work)? {
                self.floor = self.shared.marks.as_ref().map_or(Ok(0), |marks| marks.floor(&self.file, reader, work))?;
                let is_settling = Timestamp::now().duration_since(self.file.stat.modified) < SETTLING;
                if is_settling || reader.damage.is_some() {
                    let whole = reader.line_start(reader.length, work)?;
                    let unfinished = (std::mem::replace(&mut reader.length, whole) > whole)
                        .then(|| Trouble::File("its last line is still being written".into()));
                    reader.damage.take().or(unfinished).map_or(Ok(()), |trouble| trouble.note(name, work))?;
                }
                if reader.layout.lacks_dates && query.from.or(query.to).is_some() {
                    Trouble::File("its times have no dates, so days were counted back from its last write".into())
                        .note(name, work)?;
                }
                self.end = Some(
                    query.to.map_or(Ok(reader.length), |to| reader.end_for(to, reader.length, &self.clock, work))?,
                );
            }
            return Ok(true);
        };
        if end <= self.floor {
            return Ok(false);
        }
        let (stretch, layout) = (reader.stretch_before(end, self.size, work)?, reader.layout.clone());
        reader.verify(work)?;
        if stretch.is_cut {
            Trouble::File("only the start of a line of over 1 MiB was searched".into()).note(name, work)?;
        } else if stretch.lacks_its_start {
            Trouble::File("part of an entry of over 1 MiB was not searched".into()).note(name, work)?;
        }
        let text = &work.buffer[stretch.within.clone()];
        self.sift(text, &stretch, &layout)?;
        (self.end, self.size) = (Some(stretch.start), LARGE_STRETCH.min(self.size * 2));
        let time_at = |at: usize| layout.line(&text[at..]).time(&self.clock);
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

    /// Keeps the entries of a stretch that may match.
    fn sift(&mut self, text: &[u8], stretch: &Stretch, layout: &Layout) -> Result<(), Trouble> {
        let (query, ceiling) = (&self.shared.query, self.horizon.min(self.file.stat.modified));
        let mut timeline = layout.lacks_dates.then(|| Timeline::new(text, layout, &mut self.clock));
        for entry in self.shared.sieve.entries(text, layout)? {
            let place = stretch.start + entry.start as u64..stretch.start + entry.end as u64;
            let mut record = self.record(text, entry.clone(), stretch, layout);
            record.time = timeline.as_ref().and_then(|it| it.at(entry.start)).or(record.time);
            if place.end <= self.floor || record.raw.trim_ascii().is_empty() || !query.admits(record.time, record.level)
            {
                continue;
            }
            // An entry with no time was written between those around it.
            let (earliest, latest) = match record.time {
                Some(time) => (Some(time), Some(time)),
                None => {
                    timeline.get_or_insert_with(|| Timeline::new(text, layout, &mut self.clock)).around(entry.start)
                }
            };
            let latest = latest.unwrap_or(ceiling);
            if query.from.is_none_or(|from| from <= latest) && query.to.is_none_or(|to| earliest <= Some(to)) {
                self.found.push(Found { record, place, latest });
            }
        }
        Ok(())
    }

    fn record(&self, text: &[u8], entry: Range<usize>, stretch: &Stretch, layout: &Layout) -> Record {
        let Written { text: raw, received, lacks_its_end } = layout.unwrap(&text[entry.clone()]);
        Record {
            time: received.or_else(|| self.clock.time_of(&raw)),
            level: Level::of(&raw),
            source: self.file.name.clone(),
            raw,
            is_cut: stretch.is_cut || lacks_its_end,
            lacks_its_start: stretch.lacks_its_start && entry.start == 0,
            columns: layout.columns.clone().filter(|_| stretch.start > 0 || entry.start > 0),
            seams: Vec::new(),
        }
    }

    fn neighbours(&self, count: usize, work: &mut Work) -> Result<Around, Trouble> {
        let (Some(reader), mut around) = (&self.reader, Around::default()) else { return Ok(Around::default()) };
        let mut end = self.given.start;
        while end > 0 && around.before.len() < count {
            let stretch = reader.stretch_before(end, SMALL_STRETCH / 4, work)?;
            let text = &work.buffer[stretch.within.clone()];
            let entries = Vec::from_iter(reader.layout.split(text));
            let nearest = entries.into_iter().rev().take(count - around.before.len());
            around.before.extend(nearest.map(|entry| self.record(text, entry, &stretch, &reader.layout)));
            end = stretch.start;
        }
        around.before.reverse();
        // A line that was cut goes on, so what follows it is not at hand.
        let start = self.given.end;
        let is_whole = !self.given_is_cut && start == reader.line_start(start, work)?;
        let text =
            reader.read(start..if is_whole { reader.length.min(start + 8 * SMALL_STRETCH) } else { start }, work)?;
        for entry in reader.layout.split(text).take(count) {
            let is_cut = entry.end == text.len() && start + (text.len() as u64) < reader.length;
            around.after.push(self.record(
                text,
                entry,
                &Stretch { start, is_cut, ..Stretch::default() },
                &reader.layout,
            ));
        }
        reader.verify(work)?;
        Ok(around)
    }
}

impl Feed for FileFeed {
    fn horizon(&self) -> Timestamp {
        self.found.last().map_or(self.horizon, |found| found.latest)
    }

    fn step(&mut self, work: &mut Work) -> Result<Step, Fault> {
        if let Some(Found { record, place, .. }) = self.found.pop() {
            (self.given, self.given_is_cut) = (place, record.is_cut);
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
