//! Merges feeds into pages, and keeps its place between them.

use crate::backend::{Backend, Feed, Step, Work};
use crate::query::Query;
use crate::record::{Reading, Record};
use gaterook_core::{Entry, Fault, Masker, Page};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::time::Instant;

const MAX_MESSAGE_BYTES: usize = 12 << 10;
const MAX_NEIGHBOUR_BYTES: usize = 500;

pub struct Search {
    pub id: u64,
    query: Arc<Query>,
    feeds: Vec<Box<dyn Feed>>,
    /// A match whose neighbours are still to be read, with its feed.
    pending: Option<(usize, Value)>,
    /// From the start of the last page on, since a reply may have room for only part of a page, or be lost.
    kept: VecDeque<Value>,
    first: usize,
    steps: usize,
}

impl Search {
    /// The first page, waited for if the query says so.
    pub fn start(
        backend: &dyn Backend,
        mut query: Query,
        page: &mut Page,
        masker: &Masker,
        work: &mut Work,
    ) -> Result<Self, Fault> {
        let until = Instant::now() + query.wait.min(work.budget.remaining());
        let marks = (!query.wait.is_zero()).then(|| backend.marks(&query, work)).transpose()?;
        let mut since = marks.as_ref().filter(|_| query.from.is_none());
        query.from = query.from.or_else(|| backend.default_start(&query, Timestamp::now()));
        let query = Arc::new(query);
        loop {
            let (id, feeds) = (u64::from_ne_bytes(gaterook_core::random()), backend.open(&query, since, work)?);
            let mut search =
                Self { id, query: query.clone(), feeds, pending: None, kept: VecDeque::new(), first: 0, steps: 0 };
            search.fill(page, masker, work)?;
            let pause = backend.pause().min(until.saturating_duration_since(Instant::now()));
            if !page.is_empty() || page.cursor.is_some() || pause.is_zero() || work.budget.remaining() < pause * 2 {
                return Ok(search);
            }
            work.sleep(pause)?;
            since = marks.as_ref();
        }
    }

    /// False if it has gone past that entry, or never came to it.
    pub fn go_to(&mut self, index: usize) -> bool {
        let passed = index.checked_sub(self.first).filter(|passed| *passed <= self.kept.len());
        passed.map(|passed| (self.kept.drain(..passed), self.first = index)).is_some()
    }

    pub fn fill(&mut self, page: &mut Page, masker: &Masker, work: &mut Work) -> Result<(), Fault> {
        let ends = [("from", self.query.from), ("to", self.query.to)];
        page.about.extend(ends.into_iter().filter_map(|(name, time)| Some((name.into(), json!(time?)))));
        let (steps, has_a_range) = (self.steps, self.query.from.or(self.query.to).is_some());
        for i in 0.. {
            if i == self.kept.len() {
                match self.next(masker, work) {
                    Ok(Some(entry)) => self.kept.push_back(entry),
                    Ok(None) => break,
                    Err(Fault::Deadline) if self.steps > steps || i > 0 => {
                        page.about
                            .insert("note".into(), "time ran out before the search reached the oldest entries".into());
                        page.cursor = Some(self.cursor(i));
                        break;
                    }
                    // As when a quota runs out.
                    Err(Fault::Rejected(why)) if i > 0 => {
                        page.about.insert("note".into(), format!("the search stopped early: {why}").into());
                        page.cursor = Some(self.cursor(i));
                        break;
                    }
                    Err(fault) => return Err(fault),
                }
            }
            let (entry, bytes) = (self.kept[i].clone(), self.kept[i]["message"].as_str().map_or(0, str::len));
            if !page.push(bytes, Entry { cursor: Some(self.cursor(i + 1)), ..entry.into() }) {
                break;
            }
            // Only an entry that is shown may leave a note, or the note would tell what passed the sieve.
            if let (true, Value::Null, Some(source)) =
                (has_a_range, &self.kept[i]["time"], self.kept[i]["source"].as_str())
            {
                work.skipped.insert(format!(
                    "{source}: no time could be read in some entries, so they may be outside the range"
                ));
            }
        }
        Ok(())
    }

    fn cursor(&self, kept: usize) -> String {
        format!("{:x}.{}", self.id, self.first + kept)
    }

    fn next(&mut self, masker: &Masker, work: &mut Work) -> Result<Option<Value>, Fault> {
        while self.pending.is_none() {
            work.budget.check()?;
            // Of feeds that are level, the first goes first.
            let Some(i) = (0..self.feeds.len()).rev().max_by_key(|i| self.feeds[*i].horizon()) else { return Ok(None) };
            match self.feeds[i].step(work)? {
                Step::Found(record) => self.pending = self.entry(&record, masker).map(|entry| (i, entry)),
                Step::Working => {}
                Step::Done => drop(self.feeds.remove(i)),
            }
            self.steps += 1;
        }
        if let Some((feed, entry)) = self.pending.as_mut().filter(|_| self.query.context > 0) {
            let around = self.feeds[*feed].around(self.query.context, work)?;
            for (side, records) in [("before", around.before), ("after", around.after)] {
                entry[side] = records.iter().map(|it| Reading::new(it, masker).shown(0, MAX_NEIGHBOUR_BYTES)).collect();
            }
        }
        Ok(self.pending.take().map(|(_, entry)| entry))
    }

    fn entry(&self, record: &Record, masker: &Masker) -> Option<Value> {
        let reading = self.query.admits(record.time, record.level).then(|| Reading::new(record, masker))?;
        let at = self.query.pattern.as_ref().map_or(Some(0), |pattern| reading.find(pattern))?;
        let message = reading.shown(at, MAX_MESSAGE_BYTES);
        Some(json!({"time": record.time, "level": record.level, "source": *record.source, "message": message}))
    }
}
