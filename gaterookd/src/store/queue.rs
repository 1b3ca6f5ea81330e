//! Hands work to the writer's thread. Records that arrive together share one commit and one sync.

use super::{Error, Tx, Writer};
use gaterook_api::CallId;
use gaterook_api::audit::Event;
use gaterook_core::{Durable, StoreError};
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{broadcast, oneshot};

/// How long a record that nobody waits for may wait for a commit to join.
const LINGER: Duration = Duration::from_millis(100);

pub struct Store {
    queue: Mutex<Queue>,
    wake: Condvar,
    /// Why the last records could not be written.
    problem: Mutex<Option<StoreError>>,
    records: broadcast::Sender<Arc<str>>,
    closed: Mutex<Option<oneshot::Receiver<()>>>,
}

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    jobs: Vec<Job>,
    /// Somebody waits for what is here.
    urgent: bool,
    /// The writer has been idle, and will not look again unless woken.
    asleep: bool,
    closing: bool,
}

struct Entry {
    at: Timestamp,
    id: Option<CallId>,
    event: Event,
    committed: Option<Signal>,
    durable: Option<Signal>,
}

type Signal = oneshot::Sender<Result<(), StoreError>>;
type Job = Box<dyn FnOnce(&mut Writer) + Send>;

impl Store {
    pub fn start(mut writer: Writer) -> Result<Arc<Self>, Error> {
        let (done, closed) = oneshot::channel();
        let store = Arc::new(Self {
            queue: Mutex::default(),
            wake: Condvar::new(),
            problem: Mutex::default(),
            records: writer.records.clone(),
            closed: Mutex::new(Some(closed)),
        });
        let shared = store.clone();
        std::thread::Builder::new().name("store".into()).spawn(move || {
            let _stopped = Stopped(&shared);
            shared.write(&mut writer);
            drop(writer);
            let _ = done.send(());
        })?;
        Ok(store)
    }

    /// Returns once the record is committed, with the sync still to come.
    pub async fn commit(&self, id: CallId, event: Event) -> Result<Durable, StoreError> {
        let ((committed, is_committed), (durable, is_durable)) = (oneshot::channel(), oneshot::channel());
        let entry = Entry { committed: Some(committed), durable: Some(durable), ..Entry::new(Some(id), event) };
        self.push(true, |queue| queue.entries.push(entry));
        is_committed.await.map_err(|_| stopped())??;
        Ok(Durable(is_durable))
    }

    /// Adds a record to the next commit, and keeps trying until one succeeds.
    pub fn note(&self, id: Option<CallId>, event: Event) {
        self.push(false, |queue| queue.entries.push(Entry::new(id, event)));
    }

    /// Runs `work` in a transaction of its own, after every record that came before it.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.with_writer(|writer| writer.transact(work)).await
    }

    pub async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, result) = oneshot::channel();
        self.push(true, |queue| queue.jobs.push(Box::new(move |writer| drop(sender.send(work(writer))))));
        Ok(result.await.map_err(|_| stopped())??)
    }

    /// Each record's JSON, once it is on disk.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<str>> {
        self.records.subscribe()
    }

    pub fn problem(&self) -> Option<StoreError> {
        self.problem.lock().clone()
    }

    /// Writes what is queued and closes the file. Later work fails.
    pub async fn close(&self) {
        self.push(true, |queue| queue.closing = true);
        let closed = self.closed.lock().take();
        if let Some(closed) = closed {
            let _ = closed.await;
        }
    }

    fn push(&self, urgent: bool, add: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        if queue.closing {
            return;
        }
        add(&mut queue);
        queue.urgent |= urgent;
        let wake = urgent || queue.asleep;
        drop(queue);
        if wake {
            self.wake.notify_one();
        }
    }

    fn write(&self, writer: &mut Writer) {
        let mut entries = Vec::new();
        loop {
            let mut queue = self.queue.lock();
            if !queue.urgent {
                self.wake.wait_for(&mut queue, LINGER);
            }
            if !queue.urgent && queue.entries.is_empty() && entries.is_empty() {
                queue.asleep = true;
                self.wake.wait(&mut queue);
            }
            (queue.urgent, queue.asleep) = (false, false);
            entries.append(&mut queue.entries);
            let (jobs, closing) = (std::mem::take(&mut queue.jobs), queue.closing);
            drop(queue);

            if !entries.is_empty() {
                let problem = write_entries(writer, &mut entries).err();
                if let (Some(problem), None) = (&problem, std::mem::replace(&mut *self.problem.lock(), problem.clone()))
                {
                    tracing::error!("calls are refused, as the audit cannot be written: {problem}");
                }
            }
            jobs.into_iter().for_each(|job| job(writer));
            if closing {
                return;
            }
        }
    }
}

impl Entry {
    fn new(id: Option<CallId>, event: Event) -> Self {
        Self { at: Timestamp::now(), id, event, committed: None, durable: None }
    }
}

/// Leaves in `entries` the notes that could not be committed.
fn write_entries(writer: &mut Writer, entries: &mut Vec<Entry>) -> Result<(), StoreError> {
    let tell =
        |signal: Option<Signal>, result: &Result<(), StoreError>| signal.map(|signal| signal.send(result.clone()));
    let committed =
        writer.commit(|tx| entries.iter().try_for_each(|entry| tx.record_at(entry.at, entry.id, &entry.event)));
    let committed = committed.map_err(StoreError::from);
    for entry in &mut *entries {
        tell(entry.committed.take(), &committed);
    }
    committed.inspect_err(|_| entries.retain(|entry| entry.durable.is_none()))?;
    let synced = writer.sync().map_err(StoreError::from);
    for entry in entries.drain(..) {
        tell(entry.durable, &synced);
    }
    synced
}

/// However the writer's thread ends, a panic included, callers get an error and do not wait for ever.
struct Stopped<'a>(&'a Store);

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        *self.0.queue.lock() = Queue { closing: true, ..Queue::default() };
    }
}

fn stopped() -> StoreError {
    StoreError("the store is closed".into())
}
