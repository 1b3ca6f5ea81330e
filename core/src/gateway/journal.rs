//! What is on disk before a change commits, and what that settles when its outcome is lost.

use super::Gateway;
use crate::{Approvals, Fate, Fault, Prepared, Request, Selection, StoreError};
use gaterook_api::State;
use gaterook_api::audit::{Actor, Event};
use gaterook_config::Period;
use jiff::Timestamp;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

const SERVER_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Journal {
    approvals: Arc<dyn Approvals>,
    request: Arc<Mutex<Request>>,
}

impl Journal {
    pub(super) fn new(approvals: Arc<dyn Approvals>, request: Request) -> Self {
        Self { approvals, request: Arc::new(Mutex::new(request)) }
    }

    pub(super) fn request(&self) -> Request {
        self.request.lock().clone()
    }

    pub async fn write(&self, Prepared { image, transaction }: Prepared, undo_window: Period) -> Result<(), Fault> {
        if image.is_none() && transaction.is_none() {
            return Ok(());
        }
        let event = Event::Committing { transaction: transaction.clone(), undo_bytes: image.as_ref().map(Vec::len) };
        let undo_until = image.as_ref().map(|_| Timestamp::now() + undo_window.get());
        let request = Request { transaction, undo_until, ..self.request() };
        self.approvals.prepare(request.clone(), image, event).await.map_err(|error| {
            tracing::error!("request {} is rolled back: {error}", request.id);
            Fault::Rejected("Gaterook could not record it before the commit, so it was rolled back".into())
        })?;
        *self.request.lock() = request;
        Ok(())
    }
}

impl Gateway {
    /// Settles what the last daemon left running. Nothing is ever run again.
    pub async fn recover(&self) -> Result<(), StoreError> {
        for request in self.approvals.find(Selection::InState(State::Running)).await? {
            let (state, why) = match (request.is_traceable, &request.transaction) {
                (true, None) => (State::Failed, "the daemon stopped before it committed"),
                _ => (State::Unknown, "the daemon stopped while it ran"),
            };
            self.end(request, state, Actor::Daemon, Some(why)).await?;
        }
        Ok(())
    }

    /// Asks the servers about the changes whose outcome is unknown, until the gateway closes.
    pub async fn settle_doubts(&self) {
        let mut rest = Duration::from_secs(1);
        loop {
            let moved = self.moved.notified();
            let mut doubts = self.approvals.find(Selection::InState(State::Unknown)).await.unwrap_or_default();
            doubts.retain(Request::is_in_doubt);
            let wait = async {
                match doubts.is_empty() {
                    true => moved.await,
                    false => tokio::time::sleep(rest).await,
                }
            };
            for request in &doubts {
                if let Err(error) = self.settle(request.clone()).await {
                    tracing::warn!("cannot record what became of request {}: {error}", request.id);
                }
            }
            if self.closing.run_until_cancelled(wait).await.is_none() {
                return;
            }
            rest = if doubts.is_empty() { Duration::from_secs(1) } else { (rest * 2).min(Duration::from_secs(60)) };
        }
    }

    /// What its server says, if its connection still leads there.
    async fn fate_of(&self, request: &Request) -> Fate {
        let catalog = self.catalog();
        let upstream = catalog.upstreams.get(&request.connection).filter(|upstream| upstream.target == request.target);
        let Some((upstream, transaction)) = upstream.zip(request.transaction.as_ref()) else { return Fate::Undecided };
        tokio::time::timeout(SERVER_WAIT, upstream.connector.fate(transaction))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or(Fate::Undecided)
    }

    async fn settle(&self, request: Request) -> Result<bool, StoreError> {
        match self.fate_of(&request).await {
            Fate::Committed => {
                self.end(request, State::Completed, Actor::Daemon, Some("the server confirms the commit")).await
            }
            Fate::RolledBack => {
                self.end(request, State::Failed, Actor::Daemon, Some("the server says that it was rolled back")).await
            }
            Fate::Untraceable => {
                let request = Request { transaction: None, ..request };
                self.end(request, State::Unknown, Actor::Daemon, Some("the server can no longer say what became of it"))
                    .await
            }
            Fate::Undecided => Ok(false),
        }
    }
}
