//! Streamable HTTP at `/mcp/ENDPOINT`. It keeps no sessions, so each request shows its token.

use super::{Handler, InFlight, Session};
use crate::daemon::Daemon;
use crate::setup::Credential;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use gaterook_api::MAX_MESSAGE_BYTES;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::net::TcpListener;

struct Server {
    daemon: Arc<Daemon>,
    in_flight: Arc<InFlight>,
    mcp: StreamableHttpService<Handler, NeverSessionManager>,
}

pub async fn serve(listener: TcpListener, address: SocketAddr, daemon: Arc<Daemon>) {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_allowed_hosts(["localhost".into(), "127.0.0.1".into(), "::1".into(), address.ip().to_string()])
        // No other origin is allowed: nothing here is for a web page.
        .enforce_origin_validation()
        .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
    let in_flight = Arc::<InFlight>::default();
    let shared = in_flight.clone();
    let mcp = StreamableHttpService::new(move || Ok(Handler::Http(shared.clone())), Arc::default(), config);
    let app = Router::new().fallback(handle).with_state(Arc::new(Server { daemon, in_flight, mcp }));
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
        Ok(session) => {
            let (mut head, body) = request.into_parts();
            let Ok(message) = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await else {
                return refusal(StatusCode::PAYLOAD_TOO_LARGE, "a message can be at most 4 MiB");
            };
            let client = session.client;
            head.extensions.insert(session);
            let response = server.mcp.handle(Request::from_parts(head, Body::from(message.clone()))).await;
            if response.status() == StatusCode::ACCEPTED {
                server.in_flight.notice(client, &message);
            }
            return response.map(Body::new);
        }
        Err(refusal) => refusal,
    };
    // A foreign Host or Origin learns only that it is foreign. rmcp checks both, and serves no OPTIONS.
    *request.method_mut() = Method::OPTIONS;
    let checked = server.mcp.handle(request).await;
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

fn authenticate(daemon: &Daemon, request: &Request) -> Result<Session, (StatusCode, String)> {
    let endpoint = request.uri().path().strip_prefix("/mcp/").map(|name| name.trim_end_matches('/'));
    let endpoint = endpoint.ok_or_else(|| (StatusCode::NOT_FOUND, "MCP is served at /mcp/ENDPOINT".into()))?;
    let unlocked = daemon.unlocked().map_err(|locked| (StatusCode::SERVICE_UNAVAILABLE, locked.message))?;
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token =
        header.and_then(|value| value.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let Some((client, view)) = token.and_then(|(_, token)| unlocked.setup.identify(Credential::Token(token.trim())))
    else {
        let why = "the bearer token is missing, unknown, expired or revoked; ask the operator for a new one";
        return Err((StatusCode::UNAUTHORIZED, why.into()));
    };
    if view.endpoint.as_str() != endpoint {
        return Err((StatusCode::FORBIDDEN, format!("this token is only for /mcp/{}", view.endpoint)));
    }
    Ok(Session { gateway: unlocked.gateway.clone(), client })
}
