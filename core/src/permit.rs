use crate::gateway::{Journal, Recorded};
use crate::{Cell, Fault, Masker, Page, Table, Terms};
use gaterook_api::{CallId, Class};
use gaterook_config::Limits;
use std::ops::Deref;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Leave to execute one action, once. Only the gateway can make one, and only from a recorded receipt.
pub struct Permit {
    class: Class,
    budget: Budget,
    pub terms: Terms,
    /// The one that its result will meet, so that a search can pass over what will be hidden.
    pub masker: Masker,
    journal: Option<Journal>,
    listener: Option<Listener>,
}

/// A caller who asked to be told of progress.
pub(crate) type Listener = mpsc::Sender<Progress>;

/// Its message is masked.
pub struct Progress {
    pub done: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}

/// What must be on disk before a change commits.
pub struct Prepared {
    /// What [`crate::Connector::undo`] will be given.
    pub image: Option<Vec<u8>>,
    /// What [`crate::Connector::fate`] will be given.
    pub transaction: Option<String>,
}

impl Permit {
    pub(crate) fn new(_proof: Recorded, class: Class, budget: Budget, masker: Masker) -> Self {
        Self { class, budget, masker, terms: Terms::default(), journal: None, listener: None }
    }

    pub(crate) fn telling(self, listener: Option<Listener>) -> Self {
        Self { listener, ..self }
    }

    pub fn is_watched(&self) -> bool {
        self.listener.is_some()
    }

    /// A caller who has fallen behind misses it.
    pub fn report(&self, progress: Progress) {
        let Some(sender) = &self.listener else { return };
        let mut message = progress.message.map(|message| self.masker.text(&message).into_owned());
        message.iter_mut().for_each(|message| crate::reply::shorten(message, 300));
        let _ = sender.try_send(Progress { message, ..progress });
    }

    pub(crate) fn for_change(self, terms: Terms, journal: Journal) -> Self {
        Self { terms, journal: Some(journal), ..self }
    }

    /// A change's last step before it commits. If this fails, it must roll back.
    pub async fn prepare(&self, prepared: Prepared) -> Result<(), Fault> {
        let journal = self.journal.as_ref().ok_or_else(|| Fault::Invalid("this action may only read".into()))?;
        journal.write(prepared, self.budget.limits.undo_window).await
    }

    /// If not, the action must run under the server's own read-only enforcement.
    pub fn may_change(&self) -> bool {
        self.class.changes()
    }
}

impl Deref for Permit {
    type Target = Budget;

    fn deref(&self) -> &Budget {
        &self.budget
    }
}

/// How much one call may take, and when it must stop.
#[derive(Debug, Clone)]
pub struct Budget {
    pub id: CallId,
    pub limits: Limits,
    pub deadline: Instant,
    /// The caller's own cancellation.
    pub cancel: CancellationToken,
    /// The gateway's, for every call at once.
    pub halt: CancellationToken,
}

impl Budget {
    /// Resolves when the work must stop, with the reason.
    pub async fn stopped(&self) -> Fault {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Fault::Cancelled,
            () = self.halt.cancelled() => Fault::Halted,
            () = tokio::time::sleep_until(self.deadline) => Fault::Deadline,
        }
    }

    /// The same, for work that blocks a thread and polls.
    pub fn check(&self) -> Result<(), Fault> {
        if self.cancel.is_cancelled() {
            Err(Fault::Cancelled)
        } else if self.halt.is_cancelled() {
            Err(Fault::Halted)
        } else if Instant::now() >= self.deadline {
            Err(Fault::Deadline)
        } else {
            Ok(())
        }
    }

    /// Runs `work`, and drops it if the budget ends first.
    pub async fn limit<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.check()?;
        tokio::select! {
            biased;
            result = work => result,
            fault = self.stopped() => Err(fault),
        }
    }

    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// An empty table that holds the rows asked for, or as many as the limits allow.
    pub fn table(&self, rows_asked: Option<u64>) -> Table {
        let rows = u64::from(self.limits.max_rows).min(rows_asked.unwrap_or(u64::MAX));
        Table::new(rows as usize, self.limits.max_result_bytes as usize)
    }

    /// A table of as many of these as fit.
    pub fn column(&self, name: &str, values: impl IntoIterator<Item = String>) -> Table {
        let mut table = self.table(None);
        table.add_column(name, "text");
        for value in values {
            if !table.start_row() {
                break;
            }
            table.push(Cell::Text(&value));
        }
        table
    }

    /// An empty page whose list has this name.
    pub fn page(&self, name: &'static str, asked: Option<u64>) -> Page {
        let entries = u64::from(self.limits.max_rows).min(asked.unwrap_or(u64::MAX));
        Page::new(name, entries as usize, self.limits.max_result_bytes as usize)
    }
}
