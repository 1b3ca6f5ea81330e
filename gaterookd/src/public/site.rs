//! All that is served at one public address.

use super::address::Origin;
use super::oauth::{self, Queue, page};
use super::plan::Plan;
use super::rate::Rate;
use super::web::{Form, Refusal, basic_user};
use crate::daemon::Unlocked;
use crate::setup::remote::Bearer;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use gaterook_config::Name;
use gaterook_core::ClientId;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

const MAX_BODY_BYTES: usize = 16 << 10;
const BODY_TIME: Duration = Duration::from_secs(5);
/// Bodies that are read at once before their sender is known. The other connections stay free for calls.
const MAX_BODIES: usize = 32;

pub struct Site {
    pub(super) daemon: Arc<Unlocked>,
    pub(super) endpoint: Name,
    /// Also the issuer of its tokens.
    pub(super) origin: Origin,
    /// The endpoint's URL, and the audience of its tokens.
    pub(super) resource: String,
    pub(super) metadata_origins: Vec<Origin>,
    pub(super) queue: Queue,
    /// For registrations and sign-ins.
    pub(super) newcomers: Rate,
    /// For requests that prove to hold no credential. One that holds one is never counted, so no flood shuts it out.
    pub(super) failures: Rate,
    path: String,
    hosts: Vec<String>,
    bodies: Semaphore,
    mcp: Box<dyn Fn(ClientId, Request) -> BoxFuture<'static, Response> + Send + Sync>,
}

impl Site {
    pub(super) fn new(daemon: Arc<Unlocked>, plan: &Plan, origin: Origin, local: SocketAddr) -> Self {
        // Some proxies put their target's address in the Host.
        let hosts = vec![origin.host().into(), local.ip().to_string(), "localhost".into()];
        let path = format!("/mcp/{}", plan.endpoint);
        Self {
            mcp: Box::new(daemon.mcp_over_http(hosts.clone())),
            resource: format!("{origin}{path}"),
            endpoint: plan.endpoint.clone(),
            metadata_origins: plan.metadata_origins.clone(),
            queue: Queue::default(),
            newcomers: Rate::a_minute(30),
            failures: Rate::a_minute(300),
            bodies: Semaphore::new(MAX_BODIES),
            daemon,
            origin,
            path,
            hosts,
        }
    }

    pub(super) async fn answer(self: Arc<Self>, request: Request) -> Response {
        self.route(request)
            .await
            .unwrap_or_else(|refusal| self.failures.spend().err().unwrap_or(refusal).into_response())
    }

    async fn route(self: &Arc<Self>, request: Request) -> Result<Response, Refusal> {
        let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        if !host.is_some_and(|host| self.hosts.iter().any(|own| own.eq_ignore_ascii_case(host.host()))) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "invalid_request", "the Host is not this server"));
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let query = || Form::parse(uri.query().unwrap_or_default().as_bytes());
        let describes_the_resource =
            |path: &str| path.strip_prefix(oauth::RESOURCE_METADATA).is_some_and(|it| it.is_empty() || it == self.path);
        match (method.as_str(), uri.path()) {
            (_, path) if path.trim_end_matches('/') == self.path => self.call(request).await,
            ("GET", path) if describes_the_resource(path) => Ok(self.resource_metadata()),
            ("GET", oauth::SERVER_METADATA) => Ok(self.server_metadata()),
            ("GET", oauth::AUTHORIZE) => Ok(self.authorize(query()).await.unwrap_or_else(page::refused)),
            ("GET", oauth::WAIT) => Ok(self.wait(query()?.need("ticket")?)),
            ("GET", oauth::POLL) => self.poll(query()?.need("ticket")?),
            ("POST", oauth::REGISTER) => {
                self.newcomers.spend()?;
                oauth::register(&self.body(request).await?)
            }
            ("POST", path @ (oauth::TOKEN | oauth::REVOKE)) => {
                let user = basic_user(request.headers());
                let (site, form, is_token) =
                    (self.clone(), Form::parse(&self.body(request).await?)?.or_client(user), path == oauth::TOKEN);
                // In a task of its own, so that an app which hangs up leaves no change of set-up half made.
                let change = async move { if is_token { site.token(&form).await } else { site.revoke(&form).await } };
                tokio::spawn(change).await.map_err(Refusal::failed)?
            }
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", "there is no such route")),
        }
    }

    async fn call(&self, mut request: Request) -> Result<Response, Refusal> {
        let headers = request.headers_mut();
        if headers.get_all(header::ORIGIN).iter().any(|origin| *origin != self.origin.to_string()) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "invalid_request", "web pages cannot call this server"));
        }
        headers.remove(header::ORIGIN);
        let token = crate::mcp::bearer_token(headers);
        let error = if token.is_some() { r#"error="invalid_token", "# } else { "" };
        match token.map_or(Bearer::Unknown, |token| self.daemon.setup.document().bearer(&self.resource, token)) {
            Bearer::Live(client) => return Ok((self.mcp)(client, request).await),
            Bearer::Expired => {}
            Bearer::Unknown => self.failures.spend()?,
        }
        let challenge =
            format!(r#"Bearer {error}resource_metadata="{}{}{}""#, self.origin, oauth::RESOURCE_METADATA, self.path);
        let why = "the token is missing, expired, revoked or for another address; refresh it or sign in";
        let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "invalid_token", why);
        Ok(([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response())
    }

    async fn body(&self, request: Request) -> Result<Bytes, Refusal> {
        let _place = self.bodies.try_acquire().map_err(|_| Refusal::busy("too many requests are being read"))?;
        let read = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES)).await;
        read.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "invalid_request", "the body came too slowly"))?
            .map_err(|_| {
                Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid_request", "the body is cut off, or over 16 KiB")
            })
    }
}
