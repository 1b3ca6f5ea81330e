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
/// A page polls each second. One that has been silent for this long gives way when there is no room.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);
const SHOWN_NAME_CHARS: usize = 60;
const WINDOW: SignedDuration = SignedDuration::from_mins(10);
/// With no I, O, 0 or 1, which pass for each other.
const ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";

/// What a stranger says of itself.
pub struct Asker {
    pub app: String,
    pub publisher: Option<String>,
    pub returns_to: String,
}

pub struct Ask {
    /// For the stranger's own page. Were it masked, the page would tell whether a guess is a secret.
    pub own: Asker,
    /// For the operator and the audit.
    pub masked: Asker,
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
    /// When its page was last heard from.
    seen_at: Timestamp,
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

impl Asker {
    /// The name is cut after `mask` has seen all of it.
    pub fn shown(&self, mask: impl Fn(&str) -> String) -> Self {
        Self {
            app: mask(&self.app).trim().chars().take(SHOWN_NAME_CHARS).collect(),
            publisher: self.publisher.as_deref().map(&mask),
            returns_to: mask(&self.returns_to),
        }
    }
}

/// Finds a browser's entry, and notes that its page is still open.
fn visit(entries: &mut [Entry], ticket: &str) -> Option<usize> {
    let ticket = sha256(ticket.as_bytes());
    let at = entries.iter().position(|entry| entry.ticket == ticket)?;
    entries[at].seen_at = Timestamp::now();
    Some(at)
}

/// Whether one more may wait, if need be in place of the one that has been silent for longest.
fn make_room(entries: &mut Vec<Entry>, now: Timestamp) -> bool {
    let waiting = entries.iter().enumerate().filter(|(_, entry)| entry.stage == Stage::Waiting);
    if waiting.clone().count() < MAX_WAITING {
        return true;
    }
    let silent = waiting.filter(|(_, entry)| entry.seen_at + SILENCE <= now).min_by_key(|(_, entry)| entry.seen_at);
    silent.map(|(at, _)| at).map(|at| entries.remove(at)).is_some()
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
        let mut entries = self.live();
        visit(&mut entries, ticket).map(|at| matches!(entries[at].stage, Stage::Decided(_)))
    }

    /// A decision is handed out once, since an app that got its code twice would be revoked for spending it twice.
    pub(super) fn collect(&self, ticket: &str) -> Option<Progress> {
        let mut entries = self.live();
        let at = visit(&mut entries, ticket)?;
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
        if !make_room(&mut entries, now) {
            return Err(Refusal::busy("too many sign-ins already wait for the operator"));
        }
        let id = CallId::new(now, u64::from_ne_bytes(random()));
        let code = random::<8>().iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect();
        let detail =
            format!("{id} to {} for {}, by {}", self.endpoint, ask.masked.returns_to, remote::app(&ask.masked.app));
        let (ask, stage, expires_at) = (Arc::new(ask), Stage::Waiting, now + WINDOW);
        entries.push(Entry { id, ticket: sha256(ticket.as_bytes()), code, ask, stage, expires_at, seen_at: now });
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
                app: ask.masked.app.clone(),
                publisher: ask.masked.publisher.clone(),
                returns_to: ask.masked.returns_to.clone(),
                client: document.name_for(&ask.masked.app).ok()?,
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
            let name = name.map_or_else(|| self.daemon.setup.document().name_for(&ask.masked.app), Ok)?;
            let signed_in = SignedIn { app: ask.masked.app.clone(), resource: self.resource.clone() };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_silent_page_gives_way_and_only_when_there_is_no_room() {
        let now = Timestamp::now();
        let entry = |ticket: usize| {
            let asker = || Asker { app: String::new(), publisher: None, returns_to: String::new() };
            let binding = Binding { client_id: String::new(), redirect_uri: String::new(), challenge: String::new() };
            let ask = Ask { own: asker(), masked: asker(), back: "https://app.example".parse().unwrap(), binding };
            Entry {
                id: CallId::new(now, 0),
                ticket: sha256(ticket.to_string().as_bytes()),
                code: String::new(),
                ask: Arc::new(ask),
                stage: Stage::Waiting,
                expires_at: now + WINDOW,
                seen_at: now - SILENCE,
            }
        };
        let queue = Queue(Mutex::new((0..MAX_WAITING).map(entry).collect()));
        assert!(!make_room(&mut queue.live(), now - SignedDuration::from_secs(1)));
        assert!(queue.is_decided("0").is_some() && queue.collect("1").is_some());
        assert!((0..2).all(|_| make_room(&mut queue.live(), now)));
        let are_kept = ["0", "1", "2", "3"].map(|ticket| queue.is_decided(ticket).is_some());
        assert_eq!(are_kept, [true, true, false, true]);
    }
}
