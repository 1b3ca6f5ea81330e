//! What the gateway needs of the daemon's store.

use crate::Request;
use async_trait::async_trait;
use gaterook_api::audit::{Event, Receipt};
use gaterook_api::{CallId, Failure, FailureKind, State};
use jiff::Timestamp;
use tokio::sync::oneshot;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        FailureKind::Failed.because(error)
    }
}

#[async_trait]
pub trait Audit: Send + Sync {
    /// Returns once the receipt is committed. The sync to disk follows, while a read runs.
    async fn commit(&self, id: CallId, receipt: Receipt) -> Result<Durable, StoreError>;

    /// Adds a record to a later commit, without waiting.
    fn note(&self, id: CallId, event: Event);
}

/// The sync of a committed receipt. No result leaves before it.
#[must_use]
pub struct Durable(pub oneshot::Receiver<Result<(), StoreError>>);

impl Durable {
    pub async fn wait(self) -> Result<(), StoreError> {
        self.0.await.unwrap_or_else(|_| Err(StoreError("the audit has stopped".into())))
    }
}

/// Stored actions. Each change is committed and synced together with its audit records.
#[async_trait]
pub trait Approvals: Send + Sync {
    /// In one step: finds the latest request with the same join key, asks [`Request::repeats`] of it, holds a
    /// client to [`crate::MAX_WAITING`], and otherwise stores this one with its receipt.
    async fn submit(&self, request: Request, receipt: Receipt) -> Result<Submitted, StoreError>;

    /// Replaces the stored request, if that is still in state `from`, and moves the image that it bears on as
    /// [`Request::image_move`] says. An undo whose image is not ready does not start.
    async fn advance(&self, from: State, request: Request, events: Vec<Event>) -> Result<bool, StoreError>;

    /// Replaces a running request, and keeps its image as prepared.
    async fn prepare(&self, request: Request, image: Option<Vec<u8>>, event: Event) -> Result<(), StoreError>;

    async fn image(&self, id: CallId) -> Result<Option<Image>, StoreError>;

    /// Oldest first.
    async fn find(&self, selection: Selection) -> Result<Vec<Request>, StoreError>;

    /// Drops finished requests whose [`Request::keep_until`] has passed, and images whose time has.
    async fn forget(&self, now: Timestamp) -> Result<(), StoreError>;
}

/// What a change kept so that it can be undone. It outlives the stored request.
pub struct Image {
    pub of: Request,
    pub state: ImageState,
    pub bytes: Vec<u8>,
}

gaterook_config::words! {
    ImageState {
        /// Its change is not known to have committed.
        Prepared = "prepared",
        Ready = "ready",
        /// Its change was rolled back.
        Void = "void",
        /// An undo has started, and is not known to have failed.
        Spent = "spent",
    }
}

pub enum Submitted {
    Stored,
    Repeat(Box<Request>),
    TooManyWaiting,
}

#[derive(Debug, Clone, Copy)]
pub enum Selection {
    Id(CallId),
    InState(State),
    /// Still pending, and past their time.
    Overdue(Timestamp),
    Latest(u32),
}
