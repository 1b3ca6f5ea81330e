//! Clients, their grants and their tokens. Only hashes are kept.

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
        if name.as_str() == PLAYGROUND {
            return Err(
                FailureKind::Invalid.because("that name stands for `gaterook call` in the audit; choose another")
            );
        }
        let add = |document: &mut Document| {
            document.must_have(&Pausable::Endpoint(endpoint.clone()))?;
            if document.clients.values().any(|client| client.view.name == name && client.view.is_valid()) {
                return Err(
                    FailureKind::Conflict.because(format!("there is already a client `{name}`; revoke it first"))
                );
            }
            let (grant, now) = (new_credential("grk_grant_"), Timestamp::now());
            let expires_at = ttl.map(|ttl| now + ttl.get());
            // The last holder of the name stays, so that a session which it still has open is refused on record.
            let last = document.clients.iter().rfind(|(_, client)| client.view.name == name).map(|(id, _)| *id);
            document.clients.retain(|id, client| client.view.name != name || Some(*id) == last);
            let view = ClientView { name, endpoint, created_at: now, expires_at, revoked_at: None };
            let client = StoredClient { view, grant: sha256(grant.as_bytes()), uid: Some(uid), tokens: Vec::new() };
            document.clients.insert(ClientId(document.generation), client);
            Ok(grant)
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

    /// The valid client that holds this credential.
    pub fn identify(&self, credential: Credential<'_>) -> Option<(ClientId, ClientView)> {
        let (Credential::Grant(text, _) | Credential::Token(text)) = credential;
        let (hash, document) = (sha256(text.as_bytes()), self.document.read());
        let holds = |client: &StoredClient| match credential {
            Credential::Grant(_, uid) => {
                client.grant == hash && client.uid.unwrap_or_else(crate::serve::own_uid) == uid
            }
            Credential::Token(_) => client.tokens.iter().any(|t| t.hash == hash && Timestamp::now() < t.expires_at),
        };
        let (id, client) = document.clients.iter().find(|(_, client)| holds(client) && client.view.is_valid())?;
        Some((*id, client.view.clone()))
    }
}

impl Document {
    fn client(&mut self, name: &Name) -> Result<&mut StoredClient, Failure> {
        let missing = Failure::missing("client", name, self.clients.values().map(|client| &client.view.name));
        self.clients.values_mut().rfind(|client| client.view.name == *name).ok_or(missing)
    }
}

/// The prefix lets masking and secret scanners know one.
fn new_credential(prefix: &str) -> String {
    format!("{prefix}{}", BASE64URL_NOPAD.encode(&random::<32>()))
}
