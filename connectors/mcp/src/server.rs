//! Keeps a session for as long as it is used, and knows whether its server still defines each tool as it was pinned.

use crate::inbox::{Inbox, Trouble};
use crate::local::Launcher;
use crate::remote::Site;
use crate::session::{Link, Session};
use crate::{Keeper, definition};
use futures_util::future::BoxFuture;
use gaterook_config::mcp::Mcp;
use gaterook_config::{Name, Period};
use gaterook_core::{Fault, Freshness};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a list of tools is believed, if the server does not say that it has changed.
const RECENT: Duration = Duration::from_secs(30);
/// `npx` may first have to fetch the server.
const START_WAIT: Duration = Duration::from_secs(120);
/// For a server that has no call to work on.
const LIST_WAIT: Duration = Duration::from_secs(5);
/// A process that ends sooner than this has failed to start.
const STEADY: Duration = Duration::from_secs(10);

pub enum Way {
    Local(Box<Launcher>),
    Remote(Arc<Site>),
}

pub struct Server {
    pub name: Name,
    pub settings: Mcp,
    pub way: Way,
    keeper: Arc<dyn Keeper>,
    current: Mutex<Option<Arc<Ready>>>,
    used: Mutex<Instant>,
    /// Held while a session is opened or checked.
    starts: tokio::sync::Mutex<Starts>,
}

#[derive(Default)]
struct Starts {
    latest: Option<Instant>,
    /// In a row, and why the last one failed.
    failures: u32,
    why: String,
}

pub struct Ready {
    pub session: Arc<Session>,
    pub tools: BTreeMap<String, Value>,
    /// Those that are not as pinned.
    differing: BTreeSet<String>,
    checked: Instant,
    /// Keeps calls back while a list that is stale is being read again.
    is_outdated: AtomicBool,
}

impl Ready {
    pub fn check(&self, tool: &str) -> Result<(), Fault> {
        match self.differing.contains(tool) {
            true => Err(Fault::Rejected(
                "its server has changed or dropped this tool, so it is withheld until the operator has reviewed that"
                    .into(),
            )),
            false => Ok(()),
        }
    }

    fn is_good(&self, since: Option<Instant>) -> bool {
        let inbox = &self.session.inbox;
        inbox.ended().is_none()
            && !inbox.is_stale.load(Relaxed)
            && !self.is_outdated.load(Relaxed)
            && since.map_or(self.checked.elapsed() < RECENT, |since| self.checked >= since)
    }
}

impl Server {
    pub fn new(name: Name, settings: Mcp, way: Way, keeper: Arc<dyn Keeper>) -> Arc<Self> {
        Arc::new(Self {
            name,
            settings,
            way,
            keeper,
            current: Mutex::default(),
            used: Mutex::new(Instant::now()),
            starts: Default::default(),
        })
    }

    pub fn touch(&self) {
        *self.used.lock() = Instant::now();
    }

    pub async fn ready(self: &Arc<Self>, freshness: Freshness) -> Result<Arc<Ready>, Fault> {
        self.touch();
        let since = (freshness == Freshness::Now).then(Instant::now);
        if let Some(ready) = self.current.lock().clone().filter(|ready| ready.is_good(since)) {
            return Ok(ready);
        }
        // In a task, so that a slow start outlives the call that asked for it.
        let renewal = tokio::spawn(self.clone().renew(since)).await;
        renewal.map_err(|panic| panic.to_string()).flatten().map_err(Fault::Outage)
    }

    /// Calls that are running keep it until they end.
    pub fn forget(&self, session: &Arc<Session>) {
        self.current.lock().take_if(|ready| Arc::ptr_eq(&ready.session, session));
    }

    async fn renew(self: Arc<Self>, since: Option<Instant>) -> Result<Arc<Ready>, String> {
        let mut starts = self.starts.lock().await;
        let current = self.current.lock().clone();
        if let Some(ready) = current {
            if ready.is_good(since) {
                return Ok(ready);
            }
            ready.is_outdated.fetch_or(ready.session.inbox.is_stale.load(Relaxed), Relaxed);
            let why = match self.check_again(&ready.session).await {
                Ok(ready) => return Ok(ready),
                Err(trouble) => trouble.to_string(),
            };
            self.forget(&ready.session);
            starts.fail(why);
        }
        let wait = Duration::from_millis(250 << starts.failures.min(7))
            .saturating_sub(starts.latest.map_or(Duration::MAX, |at| at.elapsed()));
        if starts.failures > 1 && !wait.is_zero() && matches!(self.way, Way::Local(_)) {
            return Err(format!(
                "it keeps failing, and can be started again in {} s. Last: {}",
                wait.as_secs() + 1,
                starts.why
            ));
        }
        starts.latest = Some(Instant::now());
        let ready = tokio::time::timeout(START_WAIT, self.start()).await;
        let ready = ready
            .map_err(|_| "it did not answer the opening in 2 minutes".into())
            .and_then(|ready| ready.map_err(|trouble| trouble.to_string()));
        ready.inspect_err(|why| starts.fail(why.clone()))
    }

    async fn start(self: &Arc<Self>) -> Result<Arc<Ready>, Trouble> {
        let inbox = Arc::<Inbox>::default();
        let link = match &self.way {
            Way::Local(launcher) => launcher.start(inbox.clone()).await.map(Link::Local),
            Way::Remote(site) => site.exchange(inbox.clone()).await.map(Link::Remote),
        };
        let session = Arc::new(Session::open(link.map_err(Trouble::Unsent)?, inbox).await?);
        let ready = self.check(session.clone()).await?;
        self.touch();
        tokio::spawn(tend(Arc::downgrade(self), Arc::downgrade(&session)));
        Ok(ready)
    }

    /// A server that does one thing at a time answers only after its calls, each of which has a deadline of its own.
    async fn check_again(&self, session: &Arc<Session>) -> Result<Arc<Ready>, Trouble> {
        let (mut check, mut was_busy) = (std::pin::pin!(self.check(session.clone())), session.inbox.unanswered() > 0);
        loop {
            if let Ok(checked) = tokio::time::timeout(LIST_WAIT, &mut check).await {
                return checked;
            }
            // One is the check's own.
            let is_busy = session.inbox.unanswered() > 1;
            if !std::mem::replace(&mut was_busy, is_busy) && !is_busy {
                return Err(Trouble::Lost("it hangs".into()));
            }
        }
    }

    async fn check(&self, session: Arc<Session>) -> Result<Arc<Ready>, Trouble> {
        let (checked, pins) = (Instant::now(), self.settings.pins());
        session.inbox.is_stale.store(false, Relaxed);
        let listed = match session.list("tools/list", "tools").await {
            Err(Trouble::Refused(_)) if session.about["capabilities"].get("tools").is_none() => Vec::new(),
            listed => listed?,
        };
        let tools = definition::by_name(listed);
        let differs = |name: &&String| pins.get(*name).map(|pin| &pin.definition) != tools.get(*name);
        let differing: BTreeSet<_> = pins.keys().chain(tools.keys()).filter(differs).cloned().collect();
        self.keeper.withhold(self.settings.names(&self.name, &differing).into_values().collect()).await;
        Ok(self
            .current
            .lock()
            .insert(Arc::new(Ready { session, tools, differing, checked, is_outdated: false.into() }))
            .clone())
    }
}

impl Starts {
    fn fail(&mut self, why: String) {
        let was_steady =
            self.latest.is_some_and(|at| at.elapsed() > STEADY + Duration::from_millis(250 << self.failures.min(7)));
        (self.failures, self.why) = (if was_steady { 1 } else { self.failures + 1 }, why);
    }
}

/// Ends a session that is idle, and looks again when its server says that its tools have changed.
fn tend(server: Weak<Server>, session: Weak<Session>) -> BoxFuture<'static, Option<()>> {
    Box::pin(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let (server, session) = (server.upgrade()?, session.upgrade()?);
            if server.used.lock().elapsed() > server.settings.idle.unwrap_or(Period::seconds(600)).get() {
                server.forget(&session);
            } else if session.inbox.is_stale.load(Relaxed) && session.inbox.ended().is_none() {
                server.renew(None).await.ok()?;
            }
        }
    })
}
