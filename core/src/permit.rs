use crate::gateway::Recorded;
use crate::{Fault, Table};
use gaterook_api::{CallId, Class};
use gaterook_config::Limits;
use std::ops::Deref;
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Leave to execute one action, once. Only the gateway can make one, and only from a recorded receipt.
pub struct Permit {
    class: Class,
    budget: Budget,
}

impl Permit {
    pub(crate) fn new(_proof: Recorded, class: Class, budget: Budget) -> Self {
        Self { class, budget }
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

    /// To be asked before a change commits.
    pub fn check_rows_changed(&self, rows: u64) -> Result<(), Fault> {
        let most = self.limits.max_rows_changed;
        if rows <= most.into() {
            return Ok(());
        }
        Err(Fault::Rejected(format!(
            "it touched {rows} rows, cascades and triggers included, where max_rows_changed is {most}, so it was \
             rolled back; narrow it, or ask the reviewer to allow more"
        )))
    }

    /// An empty table that holds the rows asked for, or as many as the limits allow.
    pub fn table(&self, rows_asked: Option<u64>) -> Table {
        let rows = u64::from(self.limits.max_rows).min(rows_asked.unwrap_or(u64::MAX));
        Table::new(rows as usize, self.limits.max_result_bytes as usize)
    }
}
