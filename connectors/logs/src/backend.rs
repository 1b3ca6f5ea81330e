//! What each place that keeps logs supplies.

pub use crate::files::Marks;
use crate::query::Query;
use crate::record::Record;
use gaterook_core::{Budget, Fault};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;

pub trait Backend: Send + Sync {
    /// For an agent: what `source` picks, and what a native query is written in.
    fn about(&self) -> Value;

    fn sources(&self, work: &mut Work) -> Result<Vec<Value>, Fault>;

    /// Asks nothing of any server.
    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault>;

    /// With `marks`, only for what has come since they were taken.
    fn open(&self, query: &Arc<Query>, marks: Option<&Marks>, work: &mut Work) -> Result<Vec<Box<dyn Feed>>, Fault>;

    fn marks(&self, _query: &Query, _work: &mut Work) -> Result<Marks, Fault> {
        Ok(Marks::default())
    }

    /// For a query with no `from`.
    fn default_start(&self, _query: &Query, _now: Timestamp) -> Option<Timestamp> {
        None
    }

    /// How long to leave it alone while waiting for new entries.
    fn pause(&self) -> Duration;
}

/// Records, newest first. After any fault it can go on from where it was.
pub trait Feed: Send {
    /// Nothing that it has yet to give is newer.
    fn horizon(&self) -> Timestamp;

    /// It gives a record only if it had one at hand, so that feeds can be merged by their horizons.
    fn step(&mut self, work: &mut Work) -> Result<Step, Fault>;

    /// The neighbours of the record that it gave last.
    fn around(&mut self, count: usize, work: &mut Work) -> Result<Around, Fault>;
}

pub enum Step {
    Found(Record),
    Working,
    Done,
}

/// Each has its oldest first.
#[derive(Default)]
pub struct Around {
    pub before: Vec<Record>,
    pub after: Vec<Record>,
}

/// One call's time and scratch space.
pub struct Work {
    pub budget: Budget,
    pub buffer: Vec<u8>,
    /// What could not be searched, and why.
    pub skipped: BTreeSet<String>,
    runtime: Handle,
}

impl Work {
    /// Runs the job on a thread that may block. Its own deadline is early, to leave time to answer with what it has.
    pub async fn run<T: Send + 'static>(
        budget: &Budget,
        job: impl FnOnce(&mut Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let early = Budget { deadline: budget.deadline - budget.remaining() / 6, ..budget.clone() };
        let mut work = Self { budget: early, buffer: Vec::new(), skipped: BTreeSet::new(), runtime: Handle::current() };
        let job = tokio::task::spawn_blocking(move || job(&mut work));
        budget.limit(async { job.await.map_err(|_| Fault::Invalid("Gaterook failed while it searched".into()))? }).await
    }

    pub fn wait<T>(&self, answer: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.runtime.block_on(self.budget.limit(answer))
    }

    pub fn sleep(&self, length: Duration) -> Result<(), Fault> {
        self.wait(async {
            tokio::time::sleep(length).await;
            Ok(())
        })
    }
}
