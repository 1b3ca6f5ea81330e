//! Clients that signed in through a tunnel. Each has one family of tokens, which begins with a code.

use super::{StoredClient, Token, new_credential};
use crate::setup::{Commitment, Document, Setup};
use gaterook_api::audit::{Event, Happening};
use gaterook_api::remote::SignedIn;
use gaterook_api::{ClientView, Failure, FailureKind, Pausable};
use gaterook_config::{Env, Name};
use gaterook_core::{ClientId, sha256};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

pub const CODE_LIFE: SignedDuration = SignedDuration::from_mins(5);
pub const TOKEN_LIFE: SignedDuration = SignedDuration::from_mins(15);
const IDLE_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Each refresh is a record in the audit, so one more has to wait for the oldest token to expire.
const MAX_LIVE_TOKENS: usize = 30;
/// All of a family's refresh tokens start alike, so a spent one is known for what it is without being kept.
const STEM: usize = "grk_refresh_".len() + 43;

/// Hashes, all of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Family {
    client_id: String,
    redirect_uri: String,
    /// Of the code and its PKCE challenge together, so that the code alone can neither be spent nor revoke anything.
    code: String,
    /// Absent until the code is spent.
    refresh: Option<Refresh>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Refresh {
    stem: String,
    latest: String,
}

/// What an app asked with, and must show again to spend its code.
#[derive(Clone)]
pub struct Binding {
    pub client_id: String,
    pub redirect_uri: String,
    pub challenge: String,
}

/// What an app trades for tokens.
pub enum Voucher<'a> {
    Code { code: &'a str, challenge: &'a str, redirect_uri: Option<&'a str> },
    Refresh(&'a str),
}

pub struct Tokens {
    pub access: String,
    pub refresh: String,
}

pub enum Declined {
    Unknown,
    Replayed,
    Underway,
    TooOften,
    Failed(Failure),
}

pub enum Bearer {
    Live(ClientId),
    Expired,
    Unknown,
}

/// The hashes of the refresh tokens whose requests are not yet answered.
#[derive(Default)]
pub struct Spending(Mutex<HashSet<String>>);

struct Claim<'a>(&'a Spending, String);

impl Spending {
    fn claim(&self, token: &str) -> Option<Claim<'_>> {
        let hash = hash(token);
        let is_first = self.0.lock().insert(hash.clone());
        is_first.then(|| Claim(self, hash))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

fn hash(text: &str) -> String {
    sha256(text.as_bytes())
}

impl Family {
    fn has(&self, voucher: &Voucher<'_>) -> bool {
        match voucher {
            Voucher::Code { code, challenge, redirect_uri } => {
                self.code == hash(&format!("{code} {challenge}"))
                    && redirect_uri.is_none_or(|uri| self.redirect_uri == hash(uri))
            }
            Voucher::Refresh(token) => {
                self.refresh.as_ref().zip(token.get(..STEM)).is_some_and(|(refresh, stem)| refresh.stem == hash(stem))
            }
        }
    }

    /// Spends a voucher that it has, and returns the next refresh token.
    fn rotate(&mut self, voucher: &Voucher<'_>) -> Option<String> {
        let next = match (voucher, &self.refresh) {
            (Voucher::Code { .. }, None) => new_credential(&new_credential("grk_refresh_")),
            (Voucher::Refresh(token), Some(it)) if it.latest == hash(token) => new_credential(token.get(..STEM)?),
            _ => return None,
        };
        self.refresh = Some(Refresh { stem: hash(&next[..STEM]), latest: hash(&next) });
        Some(next)
    }
}

impl StoredClient {
    fn is_at(&self, resource: &str) -> bool {
        self.view.is_valid() && self.view.signed_in.as_ref().is_some_and(|it| it.resource == resource)
    }

    fn renew(&mut self, voucher: &Voucher<'_>) -> Result<Tokens, Declined> {
        let (now, mut family) = (Timestamp::now(), self.family.clone().ok_or(Declined::Unknown)?);
        let refresh = family.rotate(voucher).ok_or(Declined::Replayed)?;
        self.tokens.retain(|token| now < token.expires_at);
        if self.tokens.len() >= MAX_LIVE_TOKENS {
            return Err(Declined::TooOften);
        }
        let access = new_credential("grk_access_");
        self.tokens.push(Token { hash: hash(&access), expires_at: now + TOKEN_LIFE });
        (self.family, self.view.expires_at) = (Some(family), Some(now + IDLE_LIFE));
        Ok(Tokens { access, refresh })
    }
}

impl Document {
    pub fn may_be_public(&self, endpoint: &Name) -> Result<(), Failure> {
        self.must_have(&Pausable::Endpoint(endpoint.clone()))?;
        match self.config.endpoints[endpoint].env {
            Env::Prod => Err(FailureKind::Refused.because(format!("`{endpoint}` is prod, which never has a tunnel"))),
            _ => Ok(()),
        }
    }

    pub fn bearer(&self, resource: &str, token: &str) -> Bearer {
        let hash = hash(token);
        let mut clients = self.clients.iter().filter(|(_, client)| client.is_at(resource));
        match clients.find_map(|(id, client)| Some((*id, client.tokens.iter().find(|token| token.hash == hash)?))) {
            Some((id, token)) if Timestamp::now() < token.expires_at => Bearer::Live(id),
            Some(_) => Bearer::Expired,
            None => Bearer::Unknown,
        }
    }

    pub fn clients_at(&self, resource: &str) -> Vec<Name> {
        self.clients.values().filter(|client| client.is_at(resource)).map(|client| client.view.name.clone()).collect()
    }

    /// For a change that may let an endpoint do more. None if nobody has signed in to it.
    pub(in crate::setup) fn widening_warning(&self, endpoint: &Name) -> Option<String> {
        let views = self.clients.values().map(|client| &client.view);
        let remote = views.filter(|it| it.is_valid() && it.signed_in.is_some() && it.endpoint == *endpoint);
        let names = Vec::from_iter(remote.map(|it| it.name.as_str())).join(", ");
        (!names.is_empty()).then(|| format!("this may widen what remote clients can do on `{endpoint}`: {names}"))
    }

    /// A free name after an app's own. The prefix keeps it from passing for a local client.
    pub fn name_for(&self, app: &str) -> Result<Name, Failure> {
        let words = app.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let stem = format!("remote-{:.24}", Vec::from_iter(words).join("-").to_lowercase());
        let stem = stem.trim_end_matches('-');
        let (mut name, mut number) = (stem.parse()?, 1);
        while self.is_taken(&name) {
            number += 1;
            name = format!("{stem}-{number}").parse()?;
        }
        Ok(name)
    }

    fn holder(&self, resource: &str, holds: impl Fn(&StoredClient, &Family) -> bool) -> Option<ClientId> {
        let holds = |client: &StoredClient| client.family.as_ref().is_some_and(|family| holds(client, family));
        self.clients.iter().find(|(_, client)| client.is_at(resource) && holds(client)).map(|(id, _)| *id)
    }
}

impl Setup {
    /// Adds a client that lapses unless its code is spent in time, and returns the code.
    pub async fn admit(
        &self,
        name: Name,
        endpoint: Name,
        app: SignedIn,
        to: &Binding,
    ) -> Result<(ClientView, String), Failure> {
        let (code, created_at) = (new_credential("grk_code_"), Timestamp::now());
        let family = Some(Family {
            client_id: hash(&to.client_id),
            redirect_uri: hash(&to.redirect_uri),
            code: hash(&format!("{code} {}", to.challenge)),
            refresh: None,
        });
        let expires_at = Some(created_at + CODE_LIFE);
        let view = ClientView { name, endpoint, created_at, expires_at, revoked_at: None, signed_in: Some(app) };
        let client = StoredClient { view: view.clone(), grant: String::new(), uid: None, tokens: Vec::new(), family };
        let add =
            |document: &mut Document| document.may_be_public(&view.endpoint).and_then(|()| document.enrol(client));
        self.edit(Commitment::Recorded, add).await?;
        Ok((view, code))
    }

    /// A voucher that comes a second time has been copied, and nobody can say which holder is the app.
    pub async fn redeem(&self, resource: &str, client_id: &str, voucher: Voucher<'_>) -> Result<Tokens, Declined> {
        // Looked up first, so that a stranger never holds up a change of set-up.
        let client_id = hash(client_id);
        let id = self.document().holder(resource, |_, family| family.client_id == client_id && family.has(&voucher));
        let id = id.ok_or(Declined::Unknown)?;
        // An app whose calls find their token expired together refreshes for each. Only one gets tokens, so the
        // family does not fork, and a copy still shows when the loser comes again.
        let _claim = match voucher {
            Voucher::Refresh(token) => Some(self.spending.claim(token).ok_or(Declined::Underway)?),
            Voucher::Code { .. } => None,
        };
        let renew = |document: &mut Document| {
            let client = document.clients.get_mut(&id).filter(|client| client.is_at(resource));
            Ok(client.ok_or(Declined::Unknown).and_then(|client| client.renew(&voucher)))
        };
        let (renewed, _) = self.edit(Commitment::Recorded, renew).await.map_err(Declined::Failed)?;
        if matches!(renewed, Err(Declined::Replayed)) {
            let what = if matches!(voucher, Voucher::Code { .. }) { "code" } else { "refresh token" };
            for name in self.revoke_where(|it, _| it == id).await.map_err(Declined::Failed)? {
                let detail = Some(format!("a spent {what} came again, so {name} is revoked"));
                self.store.note(None, Event::Daemon { what: Happening::Replayed, detail });
            }
        }
        renewed
    }

    /// An app gives up a token of either kind, and with it the whole family. False if there is no such token.
    pub async fn sign_out(&self, resource: &str, token: &str) -> Result<bool, Failure> {
        let hash = hash(token);
        let holder = self.document().holder(resource, |client, family| {
            family.has(&Voucher::Refresh(token)) || client.tokens.iter().any(|token| token.hash == hash)
        });
        let Some(id) = holder else { return Ok(false) };
        self.revoke_where(|it, _| it == id).await.map(|_| true)
    }

    /// Revokes those that signed in to this endpoint at another address, which may be someone else's by now.
    pub async fn move_to(&self, endpoint: &Name, resource: &str) -> Result<Vec<Name>, Failure> {
        self.revoke_where(|_, client| {
            client.view.endpoint == *endpoint && client.view.signed_in.is_some() && !client.is_at(resource)
        })
        .await
    }

    async fn revoke_where(&self, is_meant: impl Fn(ClientId, &StoredClient) -> bool) -> Result<Vec<Name>, Failure> {
        let revoke = |document: &mut Document| {
            let meant = document.clients.iter_mut().filter(|(id, it)| it.view.is_valid() && is_meant(**id, it));
            let revoke = |(_, client): (_, &mut StoredClient)| {
                client.revoke();
                client.view.name.clone()
            };
            Ok(meant.map(revoke).collect())
        };
        Ok(self.edit(Commitment::Regardless, revoke).await?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_token_ends_with_its_own_time_or_its_clients() {
        let (past, future) = (Timestamp::now() - TOKEN_LIFE, Timestamp::now() + TOKEN_LIFE);
        let bearer = |token_ends: Timestamp, client_ends: Timestamp| {
            let view = json!({"name": "app", "endpoint": "debug", "created_at": past, "expires_at": client_ends,
                              "signed_in": {"app": "App", "resource": "here"}});
            let client =
                json!({"view": view, "grant": "", "tokens": [{"hash": hash("token"), "expires_at": token_ends}]});
            let clients = [(ClientId(1), serde_json::from_value(client).unwrap())].into();
            Document { clients, ..Document::default() }.bearer("here", "token")
        };
        assert!(matches!(bearer(future, future), Bearer::Live(ClientId(1))));
        assert!(matches!(bearer(past, future), Bearer::Expired));
        assert!(matches!(bearer(future, past), Bearer::Unknown));
    }
}
