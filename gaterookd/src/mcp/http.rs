//! Streamable HTTP at `/mcp/ENDPOINT`. It keeps no sessions, so each request shows its token.

use super::{Handler, InFlight, Session};
use crate::daemon::{Daemon, Unlocked};
use crate::setup::Credential;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use gaterook_api::MAX_MESSAGE_BYTES;
use gaterook_core::ClientId;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::net::TcpListener;

struct Server {
    daemon: Arc<Daemon>,
    transport: Transport,
}

struct Transport {
    in_flight: Arc<InFlight>,
    mcp: StreamableHttpService<Handler, NeverSessionManager>,
}

impl Transport {
    fn new(hosts: impl IntoIterator<Item = String>) -> Self {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_allowed_hosts(hosts)
            // No other origin is allowed: nothing here is for a web page.
            .enforce_origin_validation()
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
        let in_flight = Arc::<InFlight>::default();
        let shared = in_flight.clone();
        let mcp = StreamableHttpService::new(move || Ok(Handler::Http(shared.clone())), Arc::default(), config);
        Self { in_flight, mcp }
    }

    async fn serve(&self, session: Session, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        let Ok(message) = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await else {
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, "a message can be at most 4 MiB");
        };
        let client = session.client;
        head.extensions.insert(session);
        let response = self.mcp.handle(Request::from_parts(head, Body::from(message.clone()))).await;
        if response.status() == StatusCode::ACCEPTED {
            self.in_flight.notice(client, &message);
        }
        response.map(Body::new)
    }
}

impl Unlocked {
    /// MCP for a listener that answers to other `hosts`, and identifies its clients itself.
    pub fn mcp_over_http(
        &self,
        hosts: Vec<String>,
    ) -> impl Fn(ClientId, Request) -> BoxFuture<'static, Response> + use<> {
        let (transport, gateway) = (Arc::new(Transport::new(hosts)), self.gateway.clone());
        move |client, request| {
            let (transport, session) = (transport.clone(), Session { gateway: gateway.clone(), client });
            Box::pin(async move { transport.serve(session, request).await })
        }
    }
}

pub async fn serve(listener: TcpListener, address: SocketAddr, daemon: Arc<Daemon>) {
    let transport = Transport::new(["localhost".into(), "127.0.0.1".into(), "::1".into(), address.ip().to_string()]);
    let app = Router::new().fallback(handle).with_state(Arc::new(Server { daemon, transport }));
    // Without this, a reply can wait 40 ms for an acknowledgement.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    if let Err(cause) = axum::serve(listener, app).await {
        tracing::error!("MCP over HTTP stopped: {cause}");
    }
}

async fn handle(State(server): State<Arc<Server>>, mut request: Request) -> Response {
    // Some clients name the server itself as their origin. No page is served from there, and the Host is still checked.
    let own = request.headers().get(header::HOST).map(|host| [b"http://", host.as_bytes()].concat());
    if request.headers().get_all(header::ORIGIN).iter().map(HeaderValue::as_bytes).eq(own.as_deref()) {
        request.headers_mut().remove(header::ORIGIN);
    }
    let (status, why) = match authenticate(&server.daemon, &request) {
        Ok(session) => return server.transport.serve(session, request).await,
        Err(refusal) => refusal,
    };
    // A foreign Host or Origin learns only that it is foreign. rmcp checks both, and serves no OPTIONS.
    *request.method_mut() = Method::OPTIONS;
    let checked = server.transport.mcp.handle(request).await;
    if checked.status() != StatusCode::METHOD_NOT_ALLOWED {
        return checked.map(Body::new);
    }
    refusal(status, &why)
}

fn refusal(status: StatusCode, why: &str) -> Response {
    let error = serde_json::json!({"jsonrpc": "2.0", "error": {"code": status.as_u16(), "message": why}});
    let mut response = (status, Json(error)).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn authenticate(daemon: &Daemon, request: &Request) -> Result<Session, (StatusCode, String)> {
    let endpoint = request.uri().path().strip_prefix("/mcp/").map(|name| name.trim_end_matches('/'));
    let endpoint = endpoint.ok_or_else(|| (StatusCode::NOT_FOUND, "MCP is served at /mcp/ENDPOINT".into()))?;
    let unlocked = daemon.unlocked().map_err(|locked| (StatusCode::SERVICE_UNAVAILABLE, locked.message))?;
    let token = bearer_token(request.headers());
    let Some((client, view)) = token.and_then(|token| unlocked.setup.identify(Credential::Token(token))) else {
        let why = "the bearer token is missing, unknown, expired or revoked; ask the operator for a new one";
        return Err((StatusCode::UNAUTHORIZED, why.into()));
    };
    if view.endpoint.as_str() != endpoint {
        return Err((StatusCode::FORBIDDEN, format!("this token is only for /mcp/{}", view.endpoint)));
    }
    Ok(Session { gateway: unlocked.gateway.clone(), client })
}
