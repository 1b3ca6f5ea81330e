//! Parameters and errors as OAuth has them.

use axum::Json;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64;
use std::collections::HashMap;

pub struct Refusal {
    pub status: StatusCode,
    error: &'static str,
    /// Our own words, in ASCII and without quotes, as OAuth asks.
    pub why: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: &'static str, why: impl Into<String>) -> Self {
        Self { status, error, why: why.into() }
    }

    pub fn bad(error: &'static str, why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error, why)
    }

    pub fn busy(why: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "temporarily_unavailable", format!("{why}; try again later"))
    }

    pub fn unavailable(why: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable", why)
    }

    /// The cause is for the operator alone.
    pub fn failed(cause: impl std::fmt::Display) -> Self {
        tracing::error!("a request through a tunnel failed: {cause}");
        Self::unavailable("the gateway cannot do that now; its log says why")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = serde_json::json!({"error": self.error, "error_description": self.why});
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("60"));
        }
        response
    }
}

/// The user in HTTP Basic. The password is ignored, as no app has one.
pub fn basic_user(headers: &HeaderMap) -> Option<String> {
    let given = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ');
    let (_, encoded) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64.decode(encoded.trim().as_bytes()).ok()?).ok()?;
    url::form_urlencoded::parse(pair.split_once(':')?.0.as_bytes()).next().map(|(user, _)| user.into())
}

/// A query or a form. A parameter with no value counts as absent.
pub struct Form(HashMap<String, String>);

impl Form {
    pub fn parse(encoded: &[u8]) -> Result<Self, Refusal> {
        let mut form = HashMap::new();
        for (name, value) in url::form_urlencoded::parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()) {
            if form.insert(name, value).is_some() {
                return Err(Refusal::bad("invalid_request", "a parameter is given twice"));
            }
        }
        Ok(Self(form))
    }

    /// Some apps name themselves only in HTTP Basic, even with no secret (RFC 6749, 2.3.1).
    pub fn or_client(mut self, id: Option<String>) -> Self {
        if let Some(id) = id {
            self.0.entry("client_id".into()).or_insert(id);
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn need(&self, name: &str) -> Result<&str, Refusal> {
        self.get(name).ok_or_else(|| Refusal::bad("invalid_request", format!("{name} is missing")))
    }
}
