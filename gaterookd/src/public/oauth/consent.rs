//! The sign-ins that wait for the operator. They are few, and in memory only.

use crate::public::nonce;
use crate::public::site::Site;
use crate::public::web::Refusal;
use crate::setup::remote::{Binding, CODE_LIFE};
use gaterook_api::audit::{Actor, Event, Happening};
use gaterook_api::remote::{SignInView, SignedIn};
use gaterook_api::routes::Consent;
use gaterook_api::show::remote;
use gaterook_api::{CallId, ClientView, Failure, FailureKind};
use gaterook_core::{random, sha256};
use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use url::Url;

/// One more is refused, so that no flood pushes out the one whose code the operator is typing.
const MAX_WAITING: usize = 8;
const WINDOW: SignedDuration = SignedDuration::from_mins(10);
/// With no I, O, 0 or 1, which pass for each other.
const ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";

pub struct Ask {
    pub app: String,
    pub publisher: Option<String>,
    pub returns_to: String,
    /// Where the browser goes, once the decision is added.
    pub back: Url,
    pub binding: Binding,
}

pub enum Progress {
    Waiting { id: CallId, code: String, ask: Arc<Ask> },
    Decided(Url),
}

#[derive(Default)]
pub struct Queue(Mutex<Vec<Entry>>);

struct Entry {
    id: CallId,
    /// The hash of what its browser holds.
    ticket: String,
    code: String,
    ask: Arc<Ask>,
    stage: Stage,
    expires_at: Timestamp,
}

#[derive(PartialEq)]
enum Stage {
    Waiting,
    /// Its client is being recorded.
    Admitting,
    Decided(Url),
}

pub fn not_waiting(id: CallId) -> Failure {
    FailureKind::NotFound.because(format!("no sign-in {id} waits; it may have expired"))
}

impl Entry {
    fn decide(&mut self, parameter: &str, value: &str) {
        let mut back = self.ask.back.clone();
        back.query_pairs_mut().append_pair(parameter, value);
        (self.stage, self.expires_at) = (Stage::Decided(back), Timestamp::now() + CODE_LIFE);
    }
}

impl Queue {
    fn live(&self) -> MutexGuard<'_, Vec<Entry>> {
        let mut entries = self.0.lock();
        entries.retain(|entry| Timestamp::now() < entry.expires_at);
        entries
    }

    fn with<T>(&self, id: CallId, stage: Stage, change: impl FnOnce(&mut Entry) -> T) -> Result<T, Failure> {
        self.live().iter_mut().find(|it| it.id == id && it.stage == stage).map(change).ok_or_else(|| not_waiting(id))
    }

    pub(super) fn is_decided(&self, ticket: &str) -> Option<bool> {
        let ticket = sha256(ticket.as_bytes());
        self.live().iter().find(|entry| entry.ticket == ticket).map(|entry| matches!(entry.stage, Stage::Decided(_)))
    }

    /// A decision is handed out once, since an app that got its code twice would be revoked for spending it twice.
    pub(super) fn collect(&self, ticket: &str) -> Option<Progress> {
        let (ticket, mut entries) = (sha256(ticket.as_bytes()), self.live());
        let at = entries.iter().position(|entry| entry.ticket == ticket)?;
        let Entry { id, code, ask, stage, .. } = &entries[at];
        let Stage::Decided(back) = stage else {
            return Some(Progress::Waiting { id: *id, code: code.clone(), ask: ask.clone() });
        };
        let decided = Progress::Decided(back.clone());
        entries.remove(at);
        Some(decided)
    }
}

impl Site {
    /// Returns the browser's ticket.
    pub(super) fn enqueue(&self, ask: Ask) -> Result<String, Refusal> {
        let (mut entries, now, ticket) = (self.queue.live(), Timestamp::now(), nonce());
        if entries.iter().filter(|entry| entry.stage == Stage::Waiting).count() >= MAX_WAITING {
            return Err(Refusal::busy("too many sign-ins already wait for the operator"));
        }
        let id = CallId::new(now, u64::from_ne_bytes(random()));
        let code = random::<8>().iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect();
        let detail = format!("{id} to {} for {}, by {}", self.endpoint, ask.returns_to, remote::app(&ask.app));
        let (ask, stage, expires_at) = (Arc::new(ask), Stage::Waiting, now + WINDOW);
        entries.push(Entry { id, ticket: sha256(ticket.as_bytes()), code, ask, stage, expires_at });
        self.note(Happening::SignInAsked, detail);
        Ok(ticket)
    }

    pub fn sign_ins(&self) -> Vec<SignInView> {
        let document = self.daemon.setup.document();
        let view = |Entry { id, ask, expires_at, .. }: &Entry| {
            let endpoint = document.config.endpoints.get(&self.endpoint)?;
            Some(SignInView {
                id: *id,
                endpoint: self.endpoint.clone(),
                env: endpoint.env,
                connections: endpoint.connections.iter().cloned().collect(),
                app: ask.app.clone(),
                publisher: ask.publisher.clone(),
                returns_to: ask.returns_to.clone(),
                client: document.name_for(&ask.app).ok()?,
                expires_at: *expires_at,
            })
        };
        self.queue.live().iter().filter(|entry| entry.stage == Stage::Waiting).filter_map(view).collect()
    }

    pub async fn consent(&self, Consent { id, code, name }: Consent, by: Actor) -> Result<ClientView, Failure> {
        let typed = code.replace(['-', ' '], "").to_ascii_uppercase();
        let claim = |entry: &mut Entry| {
            (entry.code == typed).then(|| {
                entry.stage = Stage::Admitting;
                entry.ask.clone()
            })
        };
        let wrong = "that is not this sign-in's code; if you typed it right, your page belongs to another sign-in";
        let ask = self.queue.with(id, Stage::Waiting, claim)?.ok_or_else(|| FailureKind::Refused.because(wrong))?;
        let admitted = async {
            let name = name.map_or_else(|| self.daemon.setup.document().name_for(&ask.app), Ok)?;
            let signed_in = SignedIn { app: ask.app.clone(), resource: self.resource.clone() };
            self.daemon.setup.admit(name, self.endpoint.clone(), signed_in, &ask.binding).await
        };
        let admitted = admitted.await;
        self.queue.with(id, Stage::Admitting, |entry| match &admitted {
            Ok((_, code)) => entry.decide("code", code),
            Err(_) => entry.stage = Stage::Waiting,
        })?;
        let (client, _) = admitted?;
        self.note(Happening::SignInApproved, format!("{id} as {}, by {by}", client.name));
        Ok(client)
    }

    pub fn deny(&self, id: CallId, by: Actor) -> Result<(), Failure> {
        self.queue.with(id, Stage::Waiting, |entry| entry.decide("error", "access_denied"))?;
        self.note(Happening::SignInDenied, format!("{id}, by {by}"));
        Ok(())
    }

    fn note(&self, what: Happening, detail: String) {
        self.daemon.store.note(None, Event::Daemon { what, detail: Some(detail) });
    }
}
