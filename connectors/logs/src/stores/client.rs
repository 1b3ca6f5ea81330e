//! Asks a store over HTTP, and again if it is busy.

use crate::backend::Work;
use gaterook_config::{Connection, Invalid};
use gaterook_core::Fault;
use gaterook_net::outbound::{because, whole_body};
use gaterook_net::{Access, Login};
use reqwest::header::RETRY_AFTER;
use reqwest::{RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;
use url::Url;

const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_TRIES: u32 = 5;

pub struct Client {
    pub login: Arc<Login>,
    pub base: Url,
    pooled: OnceCell<reqwest::Client>,
}

impl Client {
    pub fn new(connection: &Connection, access: Access) -> Result<Self, Invalid> {
        let server = connection.url.server().ok_or_else(|| Invalid::new("a log store has an https:// URL"))?;
        let login = Login::new(server, connection, access)?.taking(&[])?;
        let base = login.base_url()?;
        login.guard(&base, true).check_url(&base).map_err(Invalid)?;
        Ok(Self { login, base, pooled: OnceCell::new() })
    }

    pub fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    /// By Basic if the URL has a user, and otherwise as a token of this scheme.
    pub async fn logged_in(&self, request: RequestBuilder, scheme: &str) -> Result<RequestBuilder, Fault> {
        Ok(match self.login.password().await? {
            None => request,
            Some(token) if self.login.user.is_empty() => {
                request.header("authorization", format!("{scheme} {}", token.expose_secret()))
            }
            Some(password) => request.basic_auth(&self.login.user, Some(password.expose_secret())),
        })
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        work: &Work,
        request: impl AsyncFn(&reqwest::Client) -> Result<RequestBuilder, Fault>,
    ) -> Result<T, Fault> {
        let outage = |cause| Fault::Outage(because(cause));
        work.wait(async {
            let (client, mut tries) =
                (self.pooled.get_or_try_init(|| self.login.http_client(&self.base, true)).await?, 0);
            loop {
                let password = self.login.password().await?;
                let response = request(client).await?.send().await.map_err(outage)?;
                let (status, asked) = (response.status(), response.headers().get(RETRY_AFTER));
                let pause = asked.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).map(Duration::from_secs);
                let pause = pause.unwrap_or(Duration::from_millis(200 << tries));
                let body = whole_body(response, MAX_ANSWER_BYTES).await.map_err(outage)?;
                let body = body
                    .ok_or_else(|| Fault::Rejected("the server's answer is over 32 MiB; narrow the search".into()))?;
                if status.is_success() {
                    // The parser's own message may quote an entry.
                    let foreign = |_| Fault::Outage("its answer is not that of this `kind`; check the URL".into());
                    return serde_json::from_slice(&body).map_err(foreign);
                }
                let why = format!("the server answered {status}: {}", complaint(&body));
                let is_refused = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
                let is_busy = [429, 502, 503].contains(&status.as_u16())
                    || String::from_utf8_lossy(&body).contains("ThrottlingException");
                tries += 1;
                match password {
                    Some(refused) if is_refused && tries == 1 && self.login.has_newer(&refused).await => {}
                    _ if is_busy && tries < MAX_TRIES && pause < work.budget.remaining() => {
                        tokio::time::sleep(pause).await
                    }
                    _ => return Err(Fault::Rejected(why)),
                }
            }
        })
    }
}

fn complaint(body: &[u8]) -> String {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let places =
        ["/error/failed_shards/0/reason/caused_by/reason", "/error/root_cause/0/reason", "/error/message", "/error"];
    let words = places
        .iter()
        .find_map(|place| answer.pointer(place)?.as_str())
        .or(gaterook_net::aws::complaint(&answer).as_str());
    words.unwrap_or(&String::from_utf8_lossy(body)).trim().into()
}
