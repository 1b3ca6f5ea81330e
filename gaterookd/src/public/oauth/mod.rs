//! An OAuth 2.1 server for one resource. Every app is a public client, and PKCE is what it proves itself by.

mod app;
mod authorize;
mod consent;
pub mod page;
mod redirect;
mod token;

pub use app::register;
pub use consent::{Queue, not_waiting};

use super::site::Site;
use super::web::{Form, Refusal};
use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use url::Url;

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
pub const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";
pub const REGISTER: &str = "/oauth/register";
pub const AUTHORIZE: &str = "/oauth/authorize";
pub const WAIT: &str = "/oauth/wait";
pub const POLL: &str = "/oauth/poll";
pub const TOKEN: &str = "/oauth/token";
pub const REVOKE: &str = "/oauth/revoke";

const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

impl Site {
    /// RFC 9728.
    pub(super) fn resource_metadata(&self) -> Response {
        let metadata = json!({
            "resource": self.resource,
            "resource_name": "Gaterook",
            "authorization_servers": [self.origin.to_string()],
            "bearer_methods_supported": ["header"],
        });
        Json(metadata).into_response()
    }

    /// RFC 8414.
    pub(super) fn server_metadata(&self) -> Response {
        let at = |path| format!("{}{path}", self.origin);
        let metadata = json!({
            "issuer": at(""),
            "authorization_endpoint": at(AUTHORIZE),
            "token_endpoint": at(TOKEN),
            "registration_endpoint": at(REGISTER),
            "revocation_endpoint": at(REVOKE),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
            "revocation_endpoint_auth_methods_supported": ["none"],
            "authorization_response_iss_parameter_supported": true,
            "client_id_metadata_document_supported": true,
        });
        Json(metadata).into_response()
    }

    /// RFC 8707. An app that names no resource, or only the origin, gets the only one.
    fn check_resource(&self, form: &Form) -> Result<(), Refusal> {
        let origin = self.origin.to_string();
        let own = [self.resource.as_str(), &origin];
        let is_own = |text| Url::parse(text).is_ok_and(|url| own.contains(&url.as_str().trim_end_matches('/')));
        match form.get("resource").is_none_or(is_own) {
            true => Ok(()),
            false => Err(Refusal::bad("invalid_target", format!("the only resource here is {}", self.resource))),
        }
    }
}
