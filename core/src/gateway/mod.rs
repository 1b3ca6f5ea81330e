//! The request path:
//!
//! ```text
//! authenticate → scope → rate → parse → resolve → classify → decide → receipt → [preview → review → recheck]
//!              → execute → mask → bound → completion record → reply
//! ```

mod admit;
mod builtin;
mod journal;
mod playground;
mod preview;
mod read;
mod refusal;
mod review;
mod search;
mod stored;
mod undo;

pub(crate) use journal::Journal;

use crate::catalog::Scope;
use crate::mask::Recall;
use crate::throttle::Throttle;
use crate::{Approvals, Audit, Catalog, ClientId, Listing, MAX_WAITING, Progress, Reply, Request, Stage};
use admit::{Admitted, Attempt};
use futures_util::future::BoxFuture;
use gaterook_api::{CallId, RequestView, TraceId, Verdict};
use gaterook_config::Name;
use parking_lot::Mutex;
use refusal::Refusal;
use serde_json::{Map, Value};
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub struct Gateway {
    catalog: watch::Sender<Arc<Catalog>>,
    audit: Arc<dyn Audit>,
    approvals: Arc<dyn Approvals>,
    throttle: Throttle,
    recall: Recall,
    /// Wakes the calls that are held, whenever any request changes state.
    moved: Notify,
    arrivals: broadcast::Sender<RequestView>,
    /// Held while a request's effect is worked out, so that it is done once.
    previewing: Mutex<HashMap<CallId, Weak<tokio::sync::Mutex<()>>>>,
    /// Outcomes that the store would not take. They are reported all the same, and saved when it can.
    unsaved: Mutex<HashMap<CallId, stored::Ending>>,
    /// Stored actions run here, so that a caller who leaves does not take one along.
    running: TaskTracker,
    /// Ends reads and held calls when the daemon stops.
    closing: CancellationToken,
    /// Ends changes too, once the daemon will wait no longer.
    abandoning: CancellationToken,
    /// Ends the work that has started so far.
    halts: Mutex<Halts>,
}

struct Halts {
    reads: CancellationToken,
    stored: CancellationToken,
}

/// One tool call, from a client that a transport has identified.
pub struct Call {
    pub client: ClientId,
    pub tool: String,
    pub arguments: Map<String, Value>,
    pub trace: Option<TraceId>,
    pub cancel: CancellationToken,
    pub progress: Option<mpsc::Sender<Progress>>,
    /// A call that needs a person is held a while for them, unless its caller has a better way to wait.
    pub is_held: bool,
}

impl Call {
    pub fn new(
        client: ClientId,
        tool: impl Into<String>,
        arguments: Map<String, Value>,
        cancel: CancellationToken,
    ) -> Self {
        Self { client, tool: tool.into(), arguments, cancel, trace: None, progress: None, is_held: true }
    }
}

/// MCP wants this as a protocol error rather than a tool's result.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownTool(String);

/// Proof that an action's receipt is in the audit. Only this module can make one.
pub(crate) struct Recorded(());

pub(crate) fn is_built_in(tool: &str) -> bool {
    builtin::find(tool).is_some()
}

impl Gateway {
    pub fn new(catalog: Catalog, audit: Arc<dyn Audit>, approvals: Arc<dyn Approvals>) -> Arc<Self> {
        let (closing, abandoning) = (CancellationToken::new(), CancellationToken::new());
        Arc::new(Self {
            catalog: watch::Sender::new(Arc::new(catalog)),
            audit,
            approvals,
            throttle: Throttle::default(),
            moved: Notify::new(),
            unsaved: Mutex::default(),
            previewing: Mutex::default(),
            arrivals: broadcast::Sender::new(MAX_WAITING),
            running: TaskTracker::new(),
            recall: Recall::default(),
            halts: Mutex::new(Halts { reads: closing.child_token(), stored: abandoning.child_token() }),
            closing,
            abandoning,
        })
    }

    /// Boxed, as each layer of a transport would otherwise copy all of its state.
    pub fn call(self: &Arc<Self>, call: Call) -> BoxFuture<'_, Result<Reply, UnknownTool>> {
        Box::pin(self.answer(call))
    }

    async fn answer(self: &Arc<Self>, call: Call) -> Result<Reply, UnknownTool> {
        let (catalog, call) = (self.catalog(), search::unwrapped(call));
        let mut attempt = Attempt::new(&catalog, &call)?;
        let mut reply = match self.attempt(&mut attempt).await {
            Ok(reply) => reply,
            Err(refusal) => Box::pin(self.refuse(&attempt, refusal)).await?,
        };
        self.recall.remember(call.client, std::mem::take(&mut reply.text.given));
        Ok(reply)
    }

    async fn attempt(self: &Arc<Self>, attempt: &mut Attempt<'_>) -> Result<Reply, Refusal> {
        let scope = attempt.authenticate()?;
        if let Some(tool) = builtin::find(&attempt.call.tool) {
            return Box::pin(self.builtin(attempt, scope, tool)).await;
        }
        let route = attempt.route(scope);
        self.charge(attempt, scope, route.as_ref().map_or(&[], |route| &route.rates))?;
        let admitted = self.admit(attempt, route?.clone()).await?;
        match admitted {
            Admitted { ref plan, decision, .. } if decision.verdict == Verdict::Run && !plan.class.changes() => {
                self.read(attempt, admitted).await
            }
            _ => Box::pin(self.store(attempt, admitted)).await,
        }
    }

    /// What a client may call now. A revoked one has nothing.
    pub fn tools(&self, client: ClientId) -> Vec<Listing> {
        let listings = |scope: &Scope| if scope.is_searched() { search::listings() } else { scope.listings(|_| true) };
        self.catalog().scope_of(client).map_or_else(Vec::new, |scope| [builtin::listings(), listings(scope)].concat())
    }

    /// The connections on which a client may call a tool.
    pub fn offering(&self, client: ClientId, tool: &str) -> Vec<Name> {
        let catalog = self.catalog();
        let routes = catalog.scope_of(client).into_iter().flat_map(Scope::listed);
        routes.filter(|route| route.tool.name == tool).map(|route| route.upstream.name.clone()).collect()
    }

    /// Of one of the client's own requests. It holds no result, so it needs no receipt.
    pub async fn stage(&self, client: ClientId, id: CallId) -> Result<Option<Stage>, crate::StoreError> {
        let is_its_own = |request: &Request| request.client == client && self.catalog().scope_of(client).is_some();
        Ok(self.request(id).await?.filter(is_its_own).as_ref().map(Request::stage))
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// Each call that starts to wait for a person.
    pub fn arrivals(&self) -> broadcast::Receiver<RequestView> {
        self.arrivals.subscribe()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// Takes effect for the next call of every session, and invalidates the waiting requests that it affects.
    pub async fn replace_catalog(&self, catalog: Catalog) {
        self.catalog.send_replace(Arc::new(catalog));
        // If this fails, the recheck before an action runs still catches each of them.
        if let Err(error) = self.invalidate_stale().await {
            tracing::warn!("cannot invalidate waiting requests: {error}");
        }
    }

    /// Cancels all that is running. A change that has not committed is rolled back.
    pub fn halt(&self) {
        let next = Halts { reads: self.closing.child_token(), stored: self.abandoning.child_token() };
        let Halts { reads, stored } = std::mem::replace(&mut *self.halts.lock(), next);
        reads.cancel();
        stored.cancel();
    }

    /// Ends reads and held calls at once, and gives running changes until `patience` resolves.
    pub async fn close(&self, patience: impl Future<Output = ()>) {
        self.closing.cancel();
        self.running.close();
        tokio::select! {
            () = self.running.wait() => {}
            () = patience => {
                self.abandoning.cancel();
                self.running.wait().await;
            }
        }
        self.save_unsaved().await;
    }

    async fn request(&self, id: CallId) -> Result<Option<Request>, crate::StoreError> {
        if let Some(ending) = self.unsaved.lock().get(&id) {
            return Ok(Some(ending.request.clone()));
        }
        Ok(self.approvals.find(crate::Selection::Id(id)).await?.pop())
    }
}
