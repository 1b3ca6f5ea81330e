//! Clients, their grants and their tokens. Only hashes are kept.

pub mod remote;

use super::{Commitment, Document, Setup};
use data_encoding::BASE64URL_NOPAD;
use gaterook_api::routes::AddClient;
use gaterook_api::{ClientView, Failure, FailureKind, Pausable, TokenView};
use gaterook_config::{Name, Period};
use gaterook_core::{ClientId, PLAYGROUND, random, sha256};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// For each client. One more ends the oldest.
const MAX_TOKENS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredClient {
    pub view: ClientView,
    grant: String,
    /// The only user who may present the grant. Absent, it is the daemon's own.
    pub(super) uid: Option<u32>,
    pub(super) tokens: Vec<Token>,
    /// In place of a grant, for one that signed in through a tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    family: Option<remote::Family>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub hash: String,
    pub expires_at: Timestamp,
}

/// What an agent presents.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// With the uid that presents it.
    Grant(&'a str, u32),
    Token(&'a str),
}

impl StoredClient {
    pub(super) fn revoke(&mut self) {
        self.view.revoked_at.get_or_insert_with(Timestamp::now);
        self.tokens.clear();
    }
}

impl Setup {
    /// Returns the grant.
    pub async fn add_client(&self, AddClient { name, endpoint, ttl }: AddClient, uid: u32) -> Result<String, Failure> {
        let add = |document: &mut Document| {
            document.must_have(&Pausable::Endpoint(endpoint.clone()))?;
            let (grant, now) = (new_credential("grk_grant_"), Timestamp::now());
            let expires_at = ttl.map(|ttl| now + ttl.get());
            let view = ClientView { name, endpoint, created_at: now, expires_at, revoked_at: None, signed_in: None };
            let client = StoredClient {
                view,
                grant: sha256(grant.as_bytes()),
                uid: Some(uid),
                tokens: Vec::new(),
                family: None,
            };
            document.enrol(client).map(|()| grant)
        };
        Ok(self.edit(Commitment::Recorded, add).await?.0)
    }

    pub async fn revoke_client(&self, name: &Name) -> Result<(), Failure> {
        self.edit(Commitment::Regardless, |document| document.client(name).map(StoredClient::revoke)).await.map(drop)
    }

    pub async fn issue_token(&self, name: &Name, ttl: Period, mcp_url: &str) -> Result<TokenView, Failure> {
        if !(Period::seconds(1)..=Period::hours(24)).contains(&ttl) {
            return Err(FailureKind::Invalid.because("a token lasts from 1s to 24h; for longer, use `client headers`"));
        }
        let issue = |document: &mut Document| {
            let client = document.client(name)?;
            if !client.view.is_valid() {
                return Err(FailureKind::Refused.because(format!("client `{name}` was revoked or has expired")));
            } else if client.view.signed_in.is_some() {
                return Err(
                    FailureKind::Refused.because(format!("client `{name}` gets its tokens only through its tunnel"))
                );
            }
            let (token, now) = (new_credential("grk_token_"), Timestamp::now());
            let expires_at = (now + ttl.get()).min(client.view.expires_at.unwrap_or(Timestamp::MAX));
            client.tokens.retain(|token| now < token.expires_at);
            client.tokens.drain(..(client.tokens.len() + 1).saturating_sub(MAX_TOKENS));
            client.tokens.push(Token { hash: sha256(token.as_bytes()), expires_at });
            Ok(TokenView { token, url: format!("{mcp_url}/{}", client.view.endpoint), expires_at })
        };
        Ok(self.edit(Commitment::Recorded, issue).await?.0)
    }

    /// The valid local client that holds this credential.
    pub fn identify(&self, credential: Credential<'_>) -> Option<(ClientId, ClientView)> {
        let (Credential::Grant(text, _) | Credential::Token(text)) = credential;
        let (hash, document) = (sha256(text.as_bytes()), self.document.read());
        let holds = |client: &StoredClient| match credential {
            Credential::Grant(_, uid) => {
                client.grant == hash && client.uid.unwrap_or_else(crate::serve::own_uid) == uid
            }
            Credential::Token(_) => client.tokens.iter().any(|t| t.hash == hash && Timestamp::now() < t.expires_at),
        };
        let mut local = document.clients.iter().filter(|(_, client)| client.view.signed_in.is_none());
        let (id, client) = local.find(|(_, client)| holds(client) && client.view.is_valid())?;
        Some((*id, client.view.clone()))
    }
}

impl Document {
    fn is_taken(&self, name: &Name) -> bool {
        self.clients.values().any(|client| client.view.name == *name && client.view.is_valid())
    }

    fn enrol(&mut self, client: StoredClient) -> Result<(), Failure> {
        let name = &client.view.name;
        if name.as_str() == PLAYGROUND {
            return Err(
                FailureKind::Invalid.because("that name stands for `gaterook call` in the audit; choose another")
            );
        } else if self.is_taken(name) {
            return Err(FailureKind::Conflict.because(format!("there is already a client `{name}`; revoke it first")));
        }
        // The last holder of the name stays, so that a session which it still has open is refused on record.
        let last = self.clients.iter().rfind(|(_, client)| client.view.name == *name).map(|(id, _)| *id);
        self.clients.retain(|id, client| client.view.name != *name || Some(*id) == last);
        self.clients.insert(ClientId(self.generation), client);
        Ok(())
    }

    fn client(&mut self, name: &Name) -> Result<&mut StoredClient, Failure> {
        let missing = Failure::missing("client", name, self.clients.values().map(|client| &client.view.name));
        self.clients.values_mut().rfind(|client| client.view.name == *name).ok_or(missing)
    }
}

/// The prefix lets masking and secret scanners know one.
fn new_credential(prefix: &str) -> String {
    format!("{prefix}{}", BASE64URL_NOPAD.encode(&random::<32>()))
}
