//! Signing in to a server, and keeping its token fresh. Discovery, PKCE and the checks on an issuer are rmcp's.

use super::fetch::is_loopback;
use super::{Fetcher, Site};
use crate::inbox::Trouble;
use parking_lot::Mutex;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use url::Url;

/// An access token, and until when it is used.
type Access = (SecretString, Option<SystemTime>);

#[derive(Default)]
pub struct SignIn {
    /// The inner None is for a connection that was never signed in to.
    held: Mutex<Option<Option<Access>>>,
    /// However many calls find the token old, one renews it.
    renewing: tokio::sync::Mutex<()>,
    started: Mutex<Option<(AuthorizationSession, InMemoryCredentialStore, Grant)>>,
}

/// What the vault keeps. Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
struct Grant {
    metadata: AuthorizationMetadata,
    resource: String,
    redirect_uri: String,
    client_secret: Option<String>,
    credentials: Option<StoredCredentials>,
}

fn why(error: AuthError) -> String {
    gaterook_net::outbound::causes(&error)
}

impl SignIn {
    pub fn held(&self) -> Option<SecretString> {
        self.held.lock().clone().flatten().map(|(token, _)| token)
    }
}

impl Grant {
    fn token(&self, kind: &str) -> Option<SecretString> {
        json!(self.credentials.as_ref()?.token_response)[kind].as_str().map(Into::into)
    }

    /// With when nine tenths of its life are over.
    fn access(&self) -> Option<Access> {
        let credentials = self.credentials.as_ref()?;
        let life = json!(credentials.token_response)["expires_in"].as_u64().zip(credentials.token_received_at);
        let until = life.and_then(|(life, from)| {
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(from.saturating_add(life - life / 10)))
        });
        Some((self.token("access_token")?, until))
    }
}

impl Site {
    pub fn must_sign_in(&self) -> Trouble {
        Trouble::Unsent(format!(
            "its server wants a sign-in, or a wider one; the operator can run `gaterook mcp login {}`",
            self.name
        ))
    }

    /// A token to send, other than one that was refused.
    pub async fn token(self: &Arc<Self>, refused: Option<&SecretString>) -> Result<Option<SecretString>, Trouble> {
        let refused = refused.cloned();
        let is_good = move |(token, until): &Access| {
            refused.as_ref().is_none_or(|refused| refused.expose_secret() != token.expose_secret())
                && until.is_none_or(|until| SystemTime::now() < until)
        };
        let held = self.sign_in.held.lock().clone();
        let held = match held {
            Some(held) if held.as_ref().is_none_or(&is_good) => held,
            // In a task: a refresh token that was spent must not be lost because a call was cancelled.
            _ => {
                let (site, is_good) = (self.clone(), is_good.clone());
                tokio::spawn(async move { site.renew(is_good).await })
                    .await
                    .map_err(|panic| Trouble::Unsent(panic.to_string()))??
            }
        };
        match held {
            Some((token, _)) => Ok(Some(token)),
            None if self.settings.client_id.is_some() => Ok(None),
            None => {
                let password = self.login.password().await.map_err(|fault| Trouble::Unsent(fault.to_string()))?;
                Ok(password.filter(|password| is_good(&(password.clone(), None))))
            }
        }
    }

    async fn renew(&self, is_good: impl Fn(&Access) -> bool) -> Result<Option<Access>, Trouble> {
        let _alone = self.sign_in.renewing.lock().await;
        let Some(mut grant) = self.grant() else { return Ok(self.sign_in.held.lock().insert(None).clone()) };
        if !grant.access().is_some_and(|access| is_good(&access)) {
            let refreshed = self.refresh(&grant).await;
            grant.credentials = match refreshed {
                Ok(credentials) => credentials,
                Err(AuthError::AuthorizationRequired) => return Err(self.must_sign_in()),
                // It is not tried again, as a second use may be taken for theft.
                Err(AuthError::TokenRefreshRejected(_)) => None,
                Err(error) => return Err(Trouble::Unsent(why(error))),
            };
            self.keep(&grant).await.map_err(Trouble::Unsent)?;
        }
        self.hold(&grant).map_err(Trouble::Unsent)?.map(Some).ok_or_else(|| self.must_sign_in())
    }

    async fn refresh(&self, grant: &Grant) -> Result<Option<StoredCredentials>, AuthError> {
        let credentials = grant.credentials.clone().ok_or(AuthError::AuthorizationRequired)?;
        let (mut manager, store) = self.manager(&grant.resource).await?;
        let mut client = OAuthClientConfig::new(&credentials.client_id, &grant.redirect_uri);
        client.client_secret.clone_from(&grant.client_secret);
        manager.set_metadata(grant.metadata.clone());
        manager.configure_client(client)?;
        store.save(credentials).await?;
        manager.refresh_token().await?;
        store.load().await
    }

    async fn manager(&self, resource: &str) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
        let fetcher =
            Fetcher { login: self.login.clone(), named: self.settings.issuer.as_deref().map(Url::parse).transpose()? };
        let (mut manager, store) = (
            AuthorizationManager::new_with_oauth_http_client(resource, Arc::new(fetcher)).await?,
            InMemoryCredentialStore::new(),
        );
        self.settings.issuer.iter().try_for_each(|issuer| manager.set_expected_issuer(issuer))?;
        manager.set_credential_store(store.clone());
        Ok((manager, store))
    }

    fn grant(&self) -> Option<Grant> {
        serde_json::from_str(self.keeper.sign_in()?.expose_secret()).ok()
    }

    async fn keep(&self, grant: &Grant) -> Result<(), String> {
        self.keeper.keep_sign_in(json!(grant).to_string().into()).await.map_err(|fault| fault.to_string())
    }

    /// Has its tokens masked, and uses it from now on.
    fn hold(&self, grant: &Grant) -> Result<Option<Access>, String> {
        let secrets =
            [grant.token("access_token"), grant.token("refresh_token"), grant.client_secret.as_deref().map(Into::into)];
        secrets
            .iter()
            .flatten()
            .try_for_each(|secret| self.login.access.secrets.learn(secret))
            .map_err(|fault| fault.to_string())?;
        *self.sign_in.held.lock() = grant.access().map(Some);
        Ok(grant.access())
    }

    pub async fn start_sign_in(&self, redirect_uri: String) -> Result<String, String> {
        let ((mut manager, store), challenge) =
            (self.manager(self.url.as_str()).await.map_err(why)?, self.challenge.lock().clone());
        let metadata = manager.resolve_metadata_from_challenge(challenge.as_deref()).await.map_err(why)?.metadata;
        manager.set_metadata(metadata.clone());
        // A wider sign-in keeps what the last one had.
        let earlier =
            self.grant().filter(|grant| grant.metadata.issuer == metadata.issuer).and_then(|grant| grant.credentials);
        let mut scopes = manager.select_initial_scopes(&[]).await;
        scopes.extend(
            earlier
                .into_iter()
                .flat_map(|it| it.granted_scopes)
                .filter(|scope| !scopes.contains(scope))
                .collect::<Vec<_>>(),
        );

        let mut request = AuthorizationRequest::new(&redirect_uri).with_initial_scope_selection().with_scopes(&scopes);
        let takes_a_document =
            metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
        match (&self.settings.client_id, &self.settings.client_metadata_url) {
            (Some(id), _) => {
                let secret = self.login.password().await.map_err(|fault| fault.to_string())?;
                (request.client_id, request.client_secret) =
                    (Some(id.clone()), secret.map(|secret| secret.expose_secret().into()));
            }
            (None, Some(url)) if takes_a_document => request.client_metadata_url = Some(url.clone()),
            _ => {
                let client = manager
                    .register_client("Gaterook", &redirect_uri, &Vec::from_iter(scopes.iter().map(String::as_str)))
                    .await;
                let client = client
                    .map_err(|error| format!("{}; if a client is registered already, set mcp.client_id", why(error)))?;
                (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
            }
        }
        let client_secret = request.client_secret.clone();
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| why(error))?;
        let page = Url::parse(&session.auth_url)
            .ok()
            .filter(|url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url));
        let page = page.ok_or("its page for signing in is not on HTTPS")?;
        let resource = page
            .query_pairs()
            .find(|(key, _)| key == "resource")
            .map_or(self.url.to_string(), |(_, resource)| resource.into());
        *self.sign_in.started.lock() =
            Some((session, store, Grant { metadata, resource, redirect_uri, client_secret, credentials: None }));
        Ok(page.into())
    }

    pub async fn finish_sign_in(&self, callback: &str) -> Result<(), String> {
        let (session, store, mut grant) = self.sign_in.started.lock().take().ok_or("no sign-in has been started")?;
        if let Some((_, error)) =
            Url::parse(callback).ok().as_ref().and_then(|url| url.query_pairs().find(|(key, _)| key == "error"))
        {
            return Err(format!("the sign-in was refused: {error}"));
        }
        session.handle_callback_url(callback).await.map_err(why)?;
        grant.credentials = store.load().await.map_err(why)?;
        let _alone = self.sign_in.renewing.lock().await;
        self.keep(&grant).await?;
        self.hold(&grant).map(drop)
    }
}
