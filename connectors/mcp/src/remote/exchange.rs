//! The POSTs of one session.

use super::Site;
use crate::MAX_MESSAGE_BYTES;
use crate::definition::header_value;
use crate::inbox::{Inbox, Trouble};
use crate::session::{MODERN, describe};
use futures_util::StreamExt;
use gaterook_net::outbound::because;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Body, Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sse_stream::SseStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use url::Url;

const SESSION: &str = "mcp-session-id";
/// For what is sent with nobody waiting on it.
const ASIDE_WAIT: Duration = Duration::from_secs(5);

pub struct Exchange {
    site: Arc<Site>,
    client: Client,
    url: Mutex<Url>,
    headers: HeaderMap,
    session: OnceLock<HeaderValue>,
    inbox: Arc<Inbox>,
}

fn header(response: &Response, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn body(response: Response) -> Limited<Body> {
    Limited::new(response.into(), MAX_MESSAGE_BYTES)
}

impl Exchange {
    pub fn new(site: Arc<Site>, client: Client, url: Url, headers: HeaderMap, inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self { site, client, url: Mutex::new(url), headers, session: OnceLock::new(), inbox })
    }

    fn request(&self, method: Method, token: Option<&SecretString>) -> RequestBuilder {
        let mut headers = self.headers.clone();
        if let Some(id) = self.session.get() {
            headers.insert(SESSION, id.clone());
        }
        if let Some(bearer) =
            token.and_then(|token| HeaderValue::try_from(format!("Bearer {}", token.expose_secret())).ok())
        {
            headers.insert(AUTHORIZATION, bearer);
        }
        self.client.request(method, self.url.lock().clone()).headers(headers)
    }

    pub fn tell(self: &Arc<Self>, message: Value, revision: &'static str) {
        let exchange = self.clone();
        tokio::spawn(tokio::time::timeout(ASIDE_WAIT, async move { exchange.send(&message, revision, &[]).await }));
    }

    /// It is sent again only after a status that says it was not taken.
    async fn send(&self, message: &Value, revision: &str, extra: &[(String, String)]) -> Result<Response, Trouble> {
        let (mut token, mut may_renew, mut may_move) = (self.site.token(None).await?, true, true);
        loop {
            let mut request =
                self.request(Method::POST, token.as_ref()).header(ACCEPT, "application/json, text/event-stream");
            if !revision.is_empty() {
                request = request.header("mcp-protocol-version", revision);
            }
            if revision == MODERN {
                let name = message["params"]["name"].as_str().or(message["params"]["uri"].as_str());
                let named = [("mcp-method", message["method"].as_str()), ("mcp-name", name)]
                    .into_iter()
                    .filter_map(|(key, value)| Some((key, value?)));
                let all = named.chain(extra.iter().map(|(key, value)| (key.as_str(), value.as_str())));
                request = all.fold(request, |request, (key, value)| request.header(key, header_value(value)));
            }
            let failed = |cause: reqwest::Error| {
                if cause.is_connect() || cause.is_builder() {
                    Trouble::Unsent(because(cause))
                } else {
                    Trouble::Lost(because(cause))
                }
            };
            let response = request.json(message).send().await.map_err(failed)?;
            let moved = || {
                response
                    .url()
                    .join(header(&response, LOCATION)?)
                    .ok()
                    .filter(|url| url.origin() == response.url().origin())
            };
            let challenge = header(&response, WWW_AUTHENTICATE).unwrap_or_default();
            match response.status().as_u16() {
                307 | 308 if std::mem::take(&mut may_move) && moved().map(|url| *self.url.lock() = url).is_some() => {}
                401 if std::mem::take(&mut may_renew) && token.is_some() => {
                    *self.site.challenge.lock() = Some(challenge.into());
                    let renewed = self.site.token(token.as_ref()).await?;
                    token = Some(renewed.ok_or_else(|| self.site.must_sign_in())?);
                }
                status @ (401 | 403) if status == 401 || challenge.contains("insufficient_scope") => {
                    *self.site.challenge.lock() = Some(challenge.into());
                    return Err(self.site.must_sign_in());
                }
                _ => return Ok(response),
            }
        }
    }

    /// For a request, it returns once the inbox has the answer.
    pub async fn post(
        self: &Arc<Self>,
        message: &Value,
        revision: &'static str,
        extra: &[(String, String)],
    ) -> Result<(), Trouble> {
        let response = self.send(message, revision, extra).await?;
        let (status, is_a_stream) =
            (response.status(), header(&response, CONTENT_TYPE).is_some_and(|kind| kind.contains("event-stream")));
        if let Some(id) = response.headers().get(SESSION).filter(|_| status.is_success()) {
            self.session.get_or_init(|| id.clone());
        }
        let Some(id) = message["id"].as_u64() else { return Ok(()) };
        let broken =
            |cause: &dyn std::fmt::Display| Trouble::Lost(format!("its answer broke off, or is over 16 MiB ({cause})"));
        if is_a_stream && status.is_success() {
            let mut events = SseStream::new(body(response).map_err(std::io::Error::other));
            while self.inbox.expects(id)
                && let Some(event) = events.next().await
            {
                let data = event.map_err(|cause| broken(&cause))?.data.unwrap_or_default();
                self.inbox
                    .hear(data.as_bytes())
                    .map_err(Trouble::Lost)?
                    .into_iter()
                    .for_each(|reply| self.tell(reply, revision));
            }
            // Read to its end, its connection can be used again.
            tokio::spawn(tokio::time::timeout(ASIDE_WAIT, events.take(16).count()));
        } else {
            let bytes = body(response).collect().await.map_err(|cause| broken(&cause))?.to_bytes();
            if !status.is_success() {
                return Err(self.refusal(status, &bytes));
            }
            self.inbox.hear(&bytes).map_err(Trouble::Lost)?;
        }
        if self.inbox.expects(id) { Err(Trouble::Lost("what it sent holds no MCP answer".into())) } else { Ok(()) }
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Trouble {
        let error = serde_json::from_slice::<Value>(body)
            .map(|mut it| it.get_mut("error").map(Value::take))
            .ok()
            .flatten()
            .filter(Value::is_object);
        let why = format!(
            "it answered HTTP {status}{}",
            error.as_ref().map_or(String::new(), |error| format!(", {}", describe(error)))
        );
        match status.as_u16() {
            404 if self.session.get().is_some() => Trouble::Expired(why),
            // Many servers say this of a session that they have forgotten.
            400 if self.session.get().is_some() && why.to_lowercase().contains("session") => Trouble::Expired(why),
            404 | 405 if error.is_none() => {
                Trouble::Refused(format!("{why}; is that its Streamable HTTP URL? The older HTTP+SSE is not spoken"))
            }
            307 | 308 | 429 => Trouble::Unsent(why),
            400..499 => Trouble::Refused(why),
            // A 303 follows work that was done, and a proxy says 503 of a server that broke off.
            _ => Trouble::Lost(why),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(runtime) = self.session.get().and(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(self.request(Method::DELETE, self.site.sign_in.held().as_ref()).timeout(ASIDE_WAIT).send());
        }
    }
}
