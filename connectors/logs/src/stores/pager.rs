//! Pages back through a store by time, and neither drops nor repeats rows that share one.

use super::{Ask, Next, Row, Store};
use crate::backend::{Around, Feed, Step, Work};
use crate::query::Query;
use gaterook_core::Fault;
use jiff::{SignedDuration, Timestamp};
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

const FIRST_SIZE: usize = 128;
const MAX_SIZE: usize = 1000;
/// Loki gives no more at once.
const MAX_ROWS: usize = 5000;
const MILLISECOND: SignedDuration = SignedDuration::from_millis(1);

pub struct Pager {
    store: Arc<dyn Store>,
    query: Arc<Query>,
    part: String,
    from: Timestamp,
    /// None once nothing is left to ask for.
    to: Option<Timestamp>,
    token: Option<String>,
    size: usize,
    /// The oldest time so far, and the rows that have it. The next question starts there, so they come again.
    edge: (Timestamp, HashSet<String>),
    /// For a store that only ascends: how far back from `to` it is being read, and the rows so far.
    window: (SignedDuration, Vec<Row>),
    ready: VecDeque<Row>,
    given: Option<Row>,
}

fn too_many(time: Timestamp) -> Fault {
    Fault::Rejected(format!("over {MAX_ROWS} entries have the time {time}; narrow the search with `query` or `source`"))
}

impl Pager {
    pub(super) fn new(store: Arc<dyn Store>, query: Arc<Query>, part: String) -> Self {
        // A sender's clock may be a little ahead.
        let to = query.to.unwrap_or_else(|| Timestamp::now() + SignedDuration::from_mins(1));
        Self {
            from: query.from.unwrap_or(Timestamp::UNIX_EPOCH),
            to: Some(to),
            store,
            query,
            part,
            token: None,
            size: FIRST_SIZE,
            edge: (to, HashSet::new()),
            window: (SignedDuration::from_mins(5), Vec::new()),
            ready: VecDeque::new(),
            given: None,
        }
    }

    fn ask(&self, to: Timestamp) -> Ask<'_> {
        let (query, part, from, token) = (&*self.query, &*self.part, self.from, self.token.as_deref());
        Ask { query, part, stream: None, from, to, newest_first: true, size: self.size, token }
    }

    fn descend(&mut self, to: Timestamp, work: &Work) -> Result<(), Fault> {
        let batch = self.ask(to).answer(&*self.store, work)?;
        for row in batch.rows {
            if row.time < self.edge.0 {
                self.edge = (row.time, HashSet::new());
            }
            if self.edge.1.insert(row.id.clone()) {
                self.ready.push_back(row);
            }
        }
        match batch.next {
            Next::Token(token) => self.token = Some(token),
            Next::End => self.to = None,
            Next::Full if self.edge.0 == to && self.size == MAX_ROWS => return Err(too_many(to)),
            Next::Full => {
                let ties = self.edge.1.len();
                (self.to, self.size) = (Some(self.edge.0), MAX_ROWS.min(MAX_SIZE.min(self.size * 2) + 2 * ties));
            }
        }
        Ok(())
    }

    /// Reads a window whole, and turns it round. Windows grow over quiet stretches, and shrink over busy ones.
    fn ascend(&mut self, to: Timestamp, work: &Work) -> Result<(), Fault> {
        let to = Timestamp::from_millisecond(to.as_millisecond()).unwrap_or(to);
        let length = SignedDuration::from_millis(self.window.0.as_millis() as i64);
        let from = to.checked_sub(length).map_or(self.from, |from| from.max(self.from));
        let batch = Ask { from, newest_first: false, size: MAX_ROWS, ..self.ask(to) }.answer(&*self.store, work)?;
        let (window, rows) = &mut self.window;
        rows.extend(batch.rows);
        self.token = None;
        match batch.next {
            Next::Token(_) if rows.len() >= MAX_ROWS && from >= to => return Err(too_many(to)),
            Next::Token(_) if rows.len() >= MAX_ROWS => (*window, *rows) = (to.duration_since(from) / 8, Vec::new()),
            Next::Token(token) => self.token = Some(token),
            Next::Full | Next::End => {
                *window = (*window + MILLISECOND).saturating_mul(if rows.len() < MAX_SIZE { 4 } else { 1 });
                self.ready.extend(rows.drain(..).rev());
                self.to = from.checked_sub(MILLISECOND).ok().filter(|_| from > self.from);
                self.edge.0 = from;
            }
        }
        Ok(())
    }

    /// Some rows of the same stream, from its time on in one direction.
    fn beside(&self, row: &Row, newest_first: bool, size: usize, work: &Work) -> Result<Vec<Row>, Fault> {
        let reach = SignedDuration::from_hours(if newest_first { -1 } else { 1 });
        let far = row.time.checked_add(reach).unwrap_or(row.time);
        let (mut rows, mut token) = (Vec::new(), None);
        loop {
            let (stream, from, to) = (Some(&*row.stream), far.min(row.time), far.max(row.time));
            let ask = Ask { stream, from, newest_first, size, token: token.as_deref(), ..self.ask(to) };
            let batch = ask.answer(&*self.store, work)?;
            rows.extend(batch.rows);
            match batch.next {
                Next::Token(next) if rows.len() < size => token = Some(next),
                _ => return Ok(rows),
            }
        }
    }
}

impl Feed for Pager {
    fn horizon(&self) -> Timestamp {
        self.ready.front().map_or(self.edge.0, |row| row.time)
    }

    fn step(&mut self, work: &mut Work) -> Result<Step, Fault> {
        match (self.ready.pop_front(), self.to) {
            (Some(row), _) => return Ok(Step::Found(self.given.insert(row).record.clone())),
            (None, None) => return Ok(Step::Done),
            (None, Some(to)) if self.store.only_ascends() => self.ascend(to, work)?,
            (None, Some(to)) => self.descend(to, work)?,
        }
        Ok(Step::Working)
    }

    fn around(&mut self, count: usize, work: &mut Work) -> Result<Around, Fault> {
        /// How many rows may share its time before its place among them is lost.
        const TIES: usize = 100;
        let Some(row) = self.given.as_ref().filter(|row| !row.stream.is_empty()) else { return Ok(Around::default()) };
        let (mut older, newer) =
            (self.beside(row, true, count + TIES, work)?, self.beside(row, false, count + TIES, work)?);
        let is_it = |other: &Row| other.time == row.time && other.record.raw == row.record.raw;
        let place = older.iter().position(|other| other.id == row.id).or_else(|| older.iter().position(is_it));
        let tied = Vec::from_iter(older.drain(..place.map_or(0, |place| place + 1)).rev().skip(1));
        older.retain(|other| place.is_some() || other.time < row.time);
        older.truncate(count);
        let after = tied.into_iter().chain(newer.into_iter().filter(|other| other.time > row.time)).take(count);
        Ok(Around {
            before: older.into_iter().rev().map(|it| it.record).collect(),
            after: after.map(|it| it.record).collect(),
        })
    }
}
