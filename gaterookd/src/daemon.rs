//! The daemon's two states. Locked, it has no key, and can neither read its set-up nor write its audit.

use crate::audit::AuditLog;
use crate::blocking;
use crate::public::Tunnels;
use crate::setup::{Setup, Supplies};
use crate::store::{self, Requests, Store, Writer};
use crate::vault::{Doorman, Keys, Slot, SlotKind};
use gaterook_api::audit::{Event, Finding, Happening, Verification};
use gaterook_api::{Activity, Failure, FailureKind, Home, Protection, State, StatusView};
use gaterook_config::Period;
use gaterook_core::{Gateway, Selection};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;

pub struct Daemon {
    pub home: Home,
    pub mcp_url: String,
    port: u16,
    pub doorman: Doorman,
    pub keyring: Mutex<Option<Slot>>,
    unlocked: OnceCell<Arc<Unlocked>>,
}

pub struct Unlocked {
    pub store: Arc<Store>,
    pub audit: Arc<AuditLog>,
    pub setup: Arc<Setup>,
    pub gateway: Arc<Gateway>,
    pub export: crate::export::Status,
    pub tunnels: Tunnels,
}

impl Daemon {
    pub fn new(home: Home, address: std::net::SocketAddr) -> Result<Arc<Self>, Failure> {
        let sql = store::open(&home)?;
        let (doorman, keyring) = (Doorman::new(&sql)?, Mutex::new(Slot::load(&sql, SlotKind::Keyring)?));
        Ok(Arc::new(Self {
            home,
            mcp_url: format!("http://{address}/mcp"),
            port: address.port(),
            doorman,
            keyring,
            unlocked: OnceCell::new(),
        }))
    }

    pub fn unlocked(&self) -> Result<&Arc<Unlocked>, Failure> {
        self.unlocked.get().ok_or_else(Failure::locked)
    }

    pub async fn unlock(&self, keys: Arc<Keys>) -> Result<&Arc<Unlocked>, Failure> {
        self.open(keys, None).await
    }

    pub async fn unlock_by_keyring(&self) -> Result<(), Failure> {
        let slot = self.keyring.lock().clone().ok_or_else(|| FailureKind::Locked.because("no passphrase was given"))?;
        let keys = blocking(move || slot.open_by_keyring()).await?;
        self.open(Arc::new(keys), Some("by the keyring")).await.map(drop)
    }

    async fn open(&self, keys: Arc<Keys>, by: Option<&str>) -> Result<&Arc<Unlocked>, Failure> {
        let unlocked = self.unlocked.get_or_try_init(|| Unlocked::open(self.home.clone(), self.port, keys, by)).await?;
        self.record_wrong_guesses();
        Ok(unlocked)
    }

    /// Guesses made while locked are recorded once there is a key to sign with.
    pub fn record_wrong_guesses(&self) {
        if let Some(unlocked) = self.unlocked.get()
            && let count @ 1.. = self.doorman.take_wrong_guesses()
        {
            let detail = (count > 1).then(|| format!("{count} times"));
            unlocked.store.note(None, Event::Daemon { what: Happening::WrongPassphrase, detail });
        }
    }

    pub async fn status(&self) -> StatusView {
        let activity = match self.unlocked.get() {
            Some(unlocked) => Some(unlocked.activity().await),
            None => None,
        };
        StatusView {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            home: self.home.path().display().to_string(),
            mcp_url: self.mcp_url.clone(),
            locked: activity.is_none(),
            is_shared: self.home.is_shared(),
            protection: Protection::with_keyring(self.keyring.lock().is_some()),
            activity,
        }
    }

    pub async fn close(&self, patience: impl Future<Output = ()>, farewell: Duration) {
        let Some(unlocked) = self.unlocked.get() else { return };
        unlocked.gateway.close(patience).await;
        tokio::time::sleep(farewell).await;
        unlocked.tunnels.close().await;
        unlocked.store.note(None, Event::Daemon { what: Happening::Stopped, detail: None });
        unlocked.store.close().await;
    }
}

impl Unlocked {
    async fn open(home: Home, port: u16, keys: Arc<Keys>, by: Option<&str>) -> Result<Arc<Self>, Failure> {
        let (place, key) = (home.clone(), keys.clone());
        let unlocking = Event::Daemon { what: Happening::Unlocked, detail: by.map(Into::into) };
        let (writer, document, verification) = blocking(move || Writer::resume(&place, &key, unlocking)).await?;

        let supplies = Supplies::new(home.clone(), keys.clone(), Some(port));
        let (catalog, upstreams) = document.build(&supplies, &Default::default())?;
        crate::logging::mask_with(catalog.masker.clone());
        let (unlocked_at, store) = (writer.last_record(), Store::start(writer)?);
        let audit = Arc::new(AuditLog::new(home, store.clone(), keys.clone()));
        let gateway = Gateway::new(catalog, audit.clone(), Arc::new(Requests::new(audit.clone(), keys)));
        let setup = Setup::new(supplies, store.clone(), gateway.clone(), document, upstreams);
        let unlocked =
            Arc::new(Self { store, audit, setup, gateway, export: Default::default(), tunnels: Tunnels::new(port) });
        unlocked.check_clock(unlocked_at).await?;
        unlocked.act_on(&verification).await?;
        unlocked.gateway.recover().await?;

        let housekeeper = unlocked.clone();
        tokio::spawn(async move {
            tokio::join!(
                housekeeper.gateway.keep_house(),
                housekeeper.gateway.settle_doubts(),
                housekeeper.keep_house(),
                housekeeper.keep_retention(),
                housekeeper.watch_clock(),
                crate::export::keep_exporting(&housekeeper),
                crate::notify::keep_notifying(&housekeeper)
            )
        });
        tracing::info!("unlocked; the audit has {} records", verification.records);
        Ok(unlocked)
    }

    async fn keep_house(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.setup.tidy().await;
        }
    }

    async fn keep_retention(&self) {
        let mut setup = self.gateway.watch_catalog();
        loop {
            let retention = |setup: &Setup| setup.document().config.audit.as_ref()?.retention.map(Period::get);
            let kept = retention(&self.setup);
            if let Some(kept) = kept
                && let Err(failure) = self.prune(gaterook_core::time_at_least() - kept).await
            {
                tracing::warn!("old audit records were not pruned: {failure}");
            }
            let changed = async { while setup.changed().await.is_ok() && retention(&self.setup) == kept {} };
            let _ = tokio::time::timeout(kept.unwrap_or(Duration::MAX).min(Duration::from_secs(3600)), changed).await;
        }
    }

    async fn prune(&self, older_than: Timestamp) -> Result<(), Failure> {
        let Some(keep) = self.audit.prunable(older_than).await? else { return Ok(()) };
        self.verify().await?;
        self.audit.prune(keep).await
    }

    pub async fn verify(&self) -> Result<Verification, Failure> {
        let verification = self.audit.verify().await?;
        self.act_on(&verification).await?;
        Ok(verification)
    }

    /// Accepts exactly the findings that the operator was shown. Any other still blocks.
    pub async fn acknowledge(&self, shown: Vec<Finding>) -> Result<Verification, Failure> {
        let mut findings = self.verify().await?.findings;
        findings.retain(|finding| shown.contains(finding));
        if !findings.is_empty() {
            self.store.transact(|tx| tx.record(None, Event::Acknowledged { findings })).await?;
        }
        self.verify().await
    }

    async fn act_on(&self, verification: &Verification) -> Result<(), Failure> {
        self.audit.distrust(verification.findings.first());
        if let Some(finding) = verification.findings.first() {
            tracing::error!("the audit was altered ({finding}); calls are refused until `gaterook audit acknowledge`");
            self.gateway.invalidate_all("the audit was found altered").await?;
        }
        Ok(())
    }

    async fn activity(&self) -> Activity {
        let (document, catalog) = (self.setup.document(), self.gateway.catalog());
        let pending = self.gateway.requests(Selection::InState(State::Pending)).await;
        Activity {
            connections: document.config.connections.len(),
            endpoints: document.config.endpoints.len(),
            clients: document.clients.keys().filter_map(|id| catalog.valid_client(*id)).count(),
            pending: pending.as_ref().map_or(0, Vec::len) + self.tunnels.sign_ins().len(),
            public: self.tunnels.endpoints(),
            paused: document.overlay.paused.clone(),
            audit_problem: self.audit.trusted().err().or(self.store.problem()).or(pending.err()).map(|error| error.0),
        }
    }
}
