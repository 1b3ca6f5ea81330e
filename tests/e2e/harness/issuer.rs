//! An MCP server that is its own authorization server. It has one tool, `whoami`.

use super::{Answer, Web};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;

pub struct Issuer {
    pub web: Web,
    pub issued: Arc<Mutex<Issued>>,
}

impl Issuer {
    pub fn start() -> Self {
        let issued = Arc::<Mutex<Issued>>::default();
        Self { web: server(issued.clone()), issued }
    }
}

/// The server takes only the token of this number, and each refresh token works once.
#[derive(Default)]
pub struct Issued {
    pub latest: u32,
    pub is_expired: bool,
    pub is_revoked: bool,
}

fn server(issued: Arc<Mutex<Issued>>) -> Web {
    Web::start(move |seen| {
        let (own, mut issued) = (format!("http://{}", seen.header("host")), issued.lock());
        let message: Value = serde_json::from_str(&seen.body).unwrap_or_default();
        let is_good =
            !issued.is_expired && seen.header("authorization") == format!("Bearer access-canary-{}", issued.latest);
        let result = match (seen.path(), message["method"].as_str()) {
            ("/.well-known/oauth-protected-resource/mcp", _) => {
                return Answer::json(200, json!({"resource": format!("{own}/mcp"), "authorization_servers": [own]}));
            }
            ("/.well-known/oauth-authorization-server", _) => {
                let at = |path| format!("{own}/{path}");
                return Answer::json(
                    200,
                    json!({"issuer": own, "authorization_endpoint": at("authorize"), "token_endpoint": at("token"),
                    "registration_endpoint": at("register"), "code_challenge_methods_supported": ["S256"], "response_types_supported": ["code"]}),
                );
            }
            ("/authorize", _) => {
                let given = |name| {
                    seen.line
                        .split(['?', '&'])
                        .find_map(|pair| pair.strip_prefix(name))
                        .unwrap()
                        .replace("%3A", ":")
                        .replace("%2F", "/")
                };
                return Answer::new(302, "")
                    .with("Location", &format!("{}?code=c&state={}", given("redirect_uri="), given("state=")));
            }
            ("/register", _) => {
                return Answer::json(201, json!({"client_id": "rook", "redirect_uris": message["redirect_uris"]}));
            }
            ("/token", _)
                if seen.body.contains("code=c")
                    || !issued.is_revoked && seen.body.contains(&format!("refresh-canary-{}", issued.latest)) =>
            {
                *issued = Issued { latest: issued.latest + 1, ..Issued::default() };
                let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-canary-{}", issued.latest));
                return Answer::json(
                    200,
                    json!({"token_type": "Bearer", "access_token": access, "refresh_token": refresh, "expires_in": 3600}),
                );
            }
            ("/token", _) => return Answer::json(400, json!({"error": "invalid_grant"})),
            ("/mcp", _) if !is_good => return Answer::new(401, "").with("WWW-Authenticate", "Bearer"),
            ("/mcp", Some("initialize")) => json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}),
            ("/mcp", Some("tools/list")) => json!({"tools": [{"name": "whoami", "inputSchema": {}}]}),
            ("/mcp", Some("tools/call")) => {
                json!({"content": [{"type": "text", "text": format!("you sent {}", &seen.header("authorization")[7..])}]})
            }
            _ => return Answer::new(if seen.path() == "/mcp" { 202 } else { 404 }, ""),
        };
        Answer::json(200, json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
    })
}
