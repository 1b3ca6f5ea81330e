//! The set-up: configuration, secrets, clients and pauses. Each change makes a whole new generation of it.

mod apply;
mod clients;
mod document;
mod keeper;
mod resolver;
mod rotation;
mod secret;
mod secrets;
mod tools;

pub use clients::{Credential, remote};
pub use document::{Document, Upstreams};

pub use tools::SetupTools;

use crate::outside::Outside;
use crate::store::Store;
use crate::vault::Keys;
use gaterook_api::audit::Event;
use gaterook_api::routes::{Apply, Bypass};
use gaterook_api::{Change, ChangesView, Failure, FailureKind, Home, Pausable, SetupView};
use gaterook_config::{Env, Export, Mode, Name, Period};
use gaterook_core::{Fault, Gateway, Secrets, StoreError, Upstream};
use gaterook_net::Login;
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use resolver::Resolver;
use secrecy::SecretString;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use tokio::sync::Mutex;

/// What connectors are made with.
pub struct Supplies {
    pub home: Home,
    pub keys: Arc<Keys>,
    own_port: Option<u16>,
    outside: Outside,
    /// For the set-up tools, which change the set-up that holds them.
    setup: OnceLock<Weak<Setup>>,
}

impl Supplies {
    pub fn new(home: Home, keys: Arc<Keys>, own_port: Option<u16>) -> Arc<Self> {
        Arc::new(Self { home, keys, own_port, outside: Outside::default(), setup: OnceLock::new() })
    }
}

pub struct Setup {
    supplies: Arc<Supplies>,
    store: Arc<Store>,
    gateway: Arc<Gateway>,
    document: RwLock<Arc<Document>>,
    /// Held for the length of a change.
    editor: Mutex<Editor>,
    /// Held while a password is changed at its server.
    rotating: Mutex<()>,
    spending: remote::Spending,
}

struct Editor {
    upstreams: Upstreams,
    /// Changes that are in force although the store would not take them.
    unsaved: Vec<Change>,
}

/// What becomes of an edit.
#[derive(Clone, Copy, PartialEq)]
enum Commitment {
    /// It is checked and dropped.
    DryRun,
    /// It takes effect once it is on record.
    Recorded,
    /// It only takes authority away, so it takes effect even if the audit cannot be written.
    Regardless,
}

impl Setup {
    pub fn new(
        supplies: Arc<Supplies>,
        store: Arc<Store>,
        gateway: Arc<Gateway>,
        document: Document,
        upstreams: Upstreams,
    ) -> Arc<Self> {
        let (editor, document) =
            (Mutex::new(Editor { upstreams, unsaved: Vec::new() }), RwLock::new(Arc::new(document)));
        Arc::new_cyclic(|setup| {
            supplies.setup.get_or_init(|| setup.clone());
            Self {
                supplies,
                store,
                gateway,
                document,
                editor,
                rotating: Mutex::default(),
                spending: remote::Spending::default(),
            }
        })
    }

    pub fn document(&self) -> Arc<Document> {
        self.document.read().clone()
    }

    pub fn view(&self) -> SetupView {
        let document = self.document();
        let by_name: BTreeMap<_, _> =
            document.clients.values().map(|client| (&client.view.name, &client.view)).collect();
        SetupView {
            revision: document.revision,
            config: document.config.clone(),
            paused: document.overlay.paused.clone(),
            tools: self.gateway.catalog().tools(),
            clients: by_name.into_values().cloned().collect(),
            health: self.gateway.catalog().health(),
            secrets: document.secret_views(),
            unreviewed: document.overlay.unreviewed.clone(),
            containment: self.gateway.catalog().containment(),
        }
    }

    pub async fn webhook(&self) -> Result<Option<SecretString>, Fault> {
        let document = self.document();
        let Some(url) = document.config.notify.as_ref().and_then(|notify| notify.webhook.as_ref()) else {
            return Ok(None);
        };
        Resolver::new([url], &document, &self.supplies).reveal(url).await.map(Some)
    }

    pub fn collector_login(&self, export: &Export, document: &Document) -> Result<Login, Failure> {
        Ok(document.collector_login(export, &self.supplies)?)
    }

    pub async fn upstream(&self, name: &Name) -> Result<Arc<Upstream>, Failure> {
        let editor = self.editor.lock().await;
        editor.upstreams.get(name).cloned().ok_or_else(|| Failure::missing("connection", name, editor.upstreams.keys()))
    }

    pub async fn apply(&self, request: Apply) -> Result<ChangesView, Failure> {
        let commitment = if request.dry_run { Commitment::DryRun } else { Commitment::Recorded };
        let (mut view, changes) =
            self.edit(commitment, |document| document.apply(request, &self.supplies.keys)).await?;
        view.changes = changes;
        Ok(view)
    }

    pub async fn pause(&self, what: Pausable) -> Result<(), Failure> {
        let pause =
            |document: &mut Document| document.must_have(&what).map(|()| document.overlay.paused.insert(what.clone()));
        // Once before, since saving may be slow, and once after, for what started meanwhile.
        let halt = || (what == Pausable::Everything).then(|| self.gateway.halt());
        halt();
        self.edit(Commitment::Regardless, pause).await?;
        halt();
        Ok(())
    }

    pub async fn bypass(&self, Bypass { endpoint, tool, period }: Bypass) -> Result<ChangesView, Failure> {
        if period.is_some_and(|period| !(Period::seconds(60)..=Period::hours(24)).contains(&period)) {
            return Err(FailureKind::Invalid.because("a temporary bypass lasts from 1m to 24h"));
        }
        let set = |document: &mut Document| {
            document.must_have(&Pausable::Endpoint(endpoint.clone()))?;
            let offer = &document.config.endpoints[&endpoint];
            if period.is_some() && (offer.env == Env::Prod || offer.read_only) {
                return Err(
                    FailureKind::Refused.because("a temporary bypass is only for dev and stage, and not if read-only")
                );
            } else if period.is_some() && offer.modes.get(&tool) == Some(&Mode::Bypass) {
                return Err(FailureKind::Conflict.because("it is in bypass for good; first set the mode to return to"));
            }
            let warnings = Vec::from_iter(period.and_then(|_| document.widening_warning(&endpoint)));
            let tools = document.overlay.bypasses.entry(endpoint).or_default();
            match period {
                Some(period) => tools.insert(tool, Timestamp::now() + period.get()),
                None => tools.remove(&tool),
            };
            Ok((document.revision, warnings))
        };
        let ((revision, warnings), changes) = self.edit(Commitment::Recorded, set).await?;
        Ok(ChangesView { revision, changes, warnings, ..ChangesView::default() })
    }

    pub async fn resume(&self, what: Pausable) -> Result<(), Failure> {
        let resume =
            |document: &mut Document| document.must_have(&what).map(|()| document.overlay.paused.remove(&what));
        self.edit(Commitment::Recorded, resume).await.map(drop)
    }

    /// The one way in which the set-up changes. `edit` gets the next generation, as a copy of this one.
    async fn edit<T>(
        &self,
        commitment: Commitment,
        edit: impl FnOnce(&mut Document) -> Result<T, Failure>,
    ) -> Result<(T, Vec<Change>), Failure> {
        let mut editor = self.editor.lock().await;
        let before = self.document();
        let mut after = Document { generation: before.generation + 1, ..Document::clone(&before) };
        let result = edit(&mut after)?;
        let changes = after.changes_since(&before);
        if changes.is_empty() {
            return Ok((result, changes));
        }
        let (catalog, upstreams) = after.build(&self.supplies, &editor.upstreams)?;
        if commitment == Commitment::DryRun {
            return Ok((result, changes));
        }

        let (after, all) = (Arc::new(after), [editor.unsaved.as_slice(), &changes].concat());
        editor.unsaved = match self.save(after.clone(), all.clone()).await {
            Ok(()) => Vec::new(),
            Err(error) if commitment == Commitment::Regardless => {
                tracing::error!("a change is in force but not yet saved, and a restart would lose it: {error}");
                all
            }
            Err(error) => return Err(error.into()),
        };
        editor.upstreams = upstreams;
        *self.document.write() = after;
        crate::logging::mask_with(catalog.masker.clone());
        self.gateway.replace_catalog(catalog).await;
        Ok((result, changes))
    }

    /// Makes all that lapses do so this much sooner by the clock.
    pub async fn bring_forward(&self, by: SignedDuration) -> Result<(), Failure> {
        let shift = |document: &mut Document| {
            let bypasses = document.overlay.bypasses.values_mut().flat_map(|tools| tools.values_mut());
            let clients = document.clients.values_mut().flat_map(|client| {
                client.tokens.iter_mut().map(|token| &mut token.expires_at).chain(&mut client.view.expires_at)
            });
            bypasses.chain(clients).for_each(|end| *end = end.checked_sub(by).unwrap_or(Timestamp::MIN));
            Ok(())
        };
        self.edit(Commitment::Regardless, shift).await.map(drop)
    }

    /// Puts lapsed bypasses on record, and saves what could not be saved before.
    pub async fn tidy(&self) {
        let now = Timestamp::now();
        if self.document().overlay.bypasses.values().flat_map(|tools| tools.values()).any(|until| *until <= now) {
            let lapse = |document: &mut Document| {
                document.overlay.bypasses.values_mut().for_each(|tools| tools.retain(|_, until| *until > now));
                Ok(())
            };
            let _ = self.edit(Commitment::Regardless, lapse).await;
        }
        let mut editor = self.editor.lock().await;
        if !editor.unsaved.is_empty() && self.save(self.document(), editor.unsaved.clone()).await.is_ok() {
            editor.unsaved.clear();
        }
    }

    async fn save(&self, document: Arc<Document>, changes: Vec<Change>) -> Result<(), StoreError> {
        let keys = self.supplies.keys.clone();
        let save = self.store.transact(move |tx| {
            document.save(tx.sql, &keys)?;
            tx.record(None, Event::Setup { generation: document.generation, changes })
        });
        save.await
    }
}
