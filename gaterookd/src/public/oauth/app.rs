//! Who an app says it is: by registering (RFC 7591), or by a metadata document at the URL that is its id.
//!
//! Nothing is stored for either. A registration is written into the id that it is answered with. That needs no
//! signature, since anyone may register anything.

use super::GRANT_TYPES;
use super::redirect::Redirect;
use crate::public::address::fetch;
use crate::public::site::Site;
use crate::public::web::Refusal;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64URL_NOPAD;
use serde::Deserialize;
use serde_json::json;
use url::Url;

const REGISTERED: &str = "app.";
const MAX_REDIRECTS: usize = 10;
/// A longer one is refused rather than cut, since part of a secret cannot be masked.
const MAX_NAME_CHARS: usize = 200;

pub struct App {
    pub name: String,
    /// The host of its metadata document.
    pub publisher: Option<String>,
    /// The fingerprint of each.
    pub redirects: Vec<String>,
}

#[derive(Deserialize)]
struct Metadata {
    client_id: Option<String>,
    client_name: Option<String>,
    redirect_uris: Vec<String>,
    token_endpoint_auth_method: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

impl Metadata {
    /// Redirect URIs that cannot be used here are left out, as an app may list some for other servers.
    fn parse(json: &[u8]) -> Result<Self, Refusal> {
        let why = "client metadata is a JSON object with redirect_uris, a list of strings, and perhaps a client_name";
        let mut metadata: Self =
            serde_json::from_slice(json).map_err(|_| Refusal::bad("invalid_client_metadata", why))?;
        if !metadata.client_name.as_deref().is_none_or(fits) {
            let why = format!("a client_name has {MAX_NAME_CHARS} characters at most");
            return Err(Refusal::bad("invalid_client_metadata", why));
        }
        metadata.redirect_uris.retain(|uri| Redirect::parse(uri).is_some());
        match metadata.redirect_uris.len() {
            0 => Err(Refusal::bad("invalid_redirect_uri", Redirect::RULE)),
            1..=MAX_REDIRECTS => Ok(metadata),
            _ => {
                Err(Refusal::bad("invalid_redirect_uri", format!("there can be {MAX_REDIRECTS} redirect URIs at most")))
            }
        }
    }

    fn app(&self, publisher: Option<String>) -> App {
        let redirects = self.redirect_uris.iter().filter_map(|uri| Redirect::parse(uri)).map(|it| it.fingerprint);
        App { name: name(self.client_name.as_deref().unwrap_or_default()), publisher, redirects: redirects.collect() }
    }
}

fn fits(name: &str) -> bool {
    name.chars().count() <= MAX_NAME_CHARS
}

fn name(given: &str) -> String {
    if given.trim().is_empty() { "unnamed app".into() } else { given.into() }
}

pub fn register(json: &[u8]) -> Result<Response, Refusal> {
    let metadata = Metadata::parse(json)?;
    let App { name, redirects, .. } = metadata.app(None);
    let [unique, named] = [&gaterook_core::random::<9>(), name.as_bytes()].map(|part| BASE64URL_NOPAD.encode(part));
    let registered = json!({
        "client_id": format!("{REGISTERED}{unique}.{named}.{}", redirects.join(".")),
        "client_name": name,
        "redirect_uris": metadata.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        // Whatever it asked for: a secret that anyone can have for the asking proves nothing.
        "token_endpoint_auth_method": "none",
    });
    Ok((StatusCode::CREATED, Json(registered)).into_response())
}

fn registered(id: &str) -> Option<App> {
    let mut parts = id.strip_prefix(REGISTERED)?.split('.').skip(1);
    let given = String::from_utf8(BASE64URL_NOPAD.decode(parts.next()?.as_bytes()).ok()?).ok().filter(|it| fits(it))?;
    Some(App { name: name(&given), publisher: None, redirects: parts.take(MAX_REDIRECTS).map(Into::into).collect() })
}

impl Site {
    pub(super) async fn app(&self, id: &str) -> Result<App, Refusal> {
        let invalid = |why| Refusal::bad("invalid_client", why);
        let Ok(url) = Url::parse(id) else {
            return registered(id).ok_or_else(|| invalid("the client_id is unknown; the app must register first"));
        };
        // A URL that parsing leaves as it was has no dot segments.
        let is_plain = url.as_str() == id && url.fragment().is_none() && !url.authority().contains('@');
        if url.scheme() != "https" || url.path() == "/" || !is_plain {
            return Err(invalid(
                "a client_id that is a URL is https with a path, and has no user, fragment or dot segment",
            ));
        }
        let is_named = self.metadata_origins.iter().any(|origin| origin.has(&url));
        let document = fetch(&url, is_named, self.daemon.tunnels.own_port).await.map_err(|why| {
            // A stranger is not told what a name resolves to here, or what answers there.
            let id = self.daemon.gateway.catalog().masker.secrets_only(id);
            tracing::warn!("the metadata document {id:.200} was not fetched: {why}");
            invalid("the app's metadata document cannot be fetched; the gateway's log says why")
        })?;
        let metadata = Metadata::parse(&document)?;
        let Metadata { token_endpoint_auth_method: method, token_endpoint_auth_methods_supported: others, .. } =
            &metadata;
        if metadata.client_id.as_deref() != Some(id) {
            return Err(invalid("the app's metadata document has another client_id than its own URL"));
        } else if method.is_some() && !method.iter().chain(others).any(|method| method == "none") {
            return Err(invalid("the app's metadata document must allow the token_endpoint_auth_method none"));
        }
        Ok(metadata.app(url.host_str().map(Into::into)))
    }
}
