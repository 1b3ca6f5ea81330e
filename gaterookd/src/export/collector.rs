//! One OTLP/HTTP request, and what its answer means.

use gaterook_api::Failure;
use gaterook_config::Export;
use gaterook_core::Fault;
use gaterook_net::Login;
use gaterook_net::outbound::{because, whole_body};
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};
use secrecy::ExposeSecret;
use serde_json::Value;
use std::time::Duration;
use tokio::sync::OnceCell;

const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Collector {
    export: Export,
    url: Url,
    login: Login,
    client: OnceCell<Client>,
}

/// Why some records are still to be sent.
#[derive(Default)]
pub struct Setback {
    /// Not yet masked.
    pub why: String,
    pub retry_after: Duration,
    pub is_too_large: bool,
}

impl Collector {
    pub fn new(export: &Export, login: Login) -> Result<Self, Failure> {
        Ok(Self { export: export.clone(), url: export.logs_url()?, login, client: OnceCell::new() })
    }

    /// Succeeds only if the collector took all of it.
    pub async fn post(&self, body: String) -> Result<(), Setback> {
        let client = self.client.get_or_try_init(|| self.login.http_client(&self.url, true)).await?;
        let mut request = client.post(self.url.clone()).timeout(PATIENCE).header(CONTENT_TYPE, "application/json");
        for (name, value) in &self.export.headers {
            request = request.header(name, value);
        }
        let secrets = &self.login.access.secrets;
        for (name, secret) in self.export.secret_headers.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))) {
            let secret = secrets.reveal(secret).await?;
            // Of `Bearer TOKEN`, the token alone must be masked too.
            if let Some((_, token)) = secret.expose_secret().split_once(' ') {
                secrets.learn(&token.into())?;
            }
            let mut value = HeaderValue::from_str(secret.expose_secret())
                .map_err(|_| Setback::from(format!("the value of the header `{name}` is not one line of text")))?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        let unreachable = |error| Setback::from(format!("no answer from {}: {}", self.url, because(error)));
        let response = request.body(body).send().await.map_err(unreachable)?;
        let status = response.status();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|it| delay(it.to_str().ok()?, Timestamp::now()));
        let answer = whole_body(response, MAX_ANSWER_BYTES).await.map_err(unreachable)?;
        judge(status, answer.as_deref()).map_err(|why| Setback {
            why,
            retry_after: retry_after.unwrap_or_default(),
            is_too_large: status == StatusCode::PAYLOAD_TOO_LARGE,
        })
    }
}

/// OTLP has a client drop what is refused for good. An audit cannot, so every refusal is one to try again after.
fn judge(status: StatusCode, body: Option<&[u8]>) -> Result<(), String> {
    let answer: Value = body.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
    let saying = |message: &Value| message.as_str().map(|text| format!(": {text}")).unwrap_or_default();
    if !status.is_success() {
        return Err(format!("the collector answered {status}{}", saying(&answer["message"])));
    }
    match if body.is_some_and(<[u8]>::is_empty) { Some(0) } else { rejected(&answer) } {
        Some(0) => Ok(()),
        Some(count) => {
            let why = saying(&answer["partialSuccess"]["errorMessage"]);
            Err(format!("the collector rejected {count} of a batch's records{why}"))
        }
        None => Err(format!("the answer was {status} but not OTLP's; is that URL a collector's?")),
    }
}

/// None if it has anything that OTLP's answer has not, since a proxy may say 200 and put its error in the body.
fn rejected(answer: &Value) -> Option<u64> {
    let has_only =
        |it: &Value, keys: &[&str]| it.as_object().is_some_and(|it| it.keys().all(|key| keys.contains(&key.as_str())));
    let partial = &answer["partialSuccess"];
    let is_otlp = has_only(answer, &["partialSuccess"])
        && (partial.is_null() || has_only(partial, &["rejectedLogRecords", "errorMessage"]));
    match is_otlp.then(|| &partial["rejectedLogRecords"])? {
        Value::Null => Some(0),
        // A 64-bit number may come as text.
        Value::String(count) => count.parse().ok(),
        count => count.as_u64(),
    }
}

/// `Retry-After` is a number of seconds or a date.
fn delay(header: &str, now: Timestamp) -> Option<Duration> {
    let until = || jiff::fmt::rfc2822::parse(header).ok()?.timestamp().duration_since(now).try_into().ok();
    Some(header.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_RETRY_AFTER))
}

impl From<String> for Setback {
    fn from(why: String) -> Self {
        Self { why, ..Self::default() }
    }
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        fault.to_string().into()
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        failure.message.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_success_counts() {
        let takes = |status, body: &str| judge(StatusCode::from_u16(status).unwrap(), Some(body.as_bytes())).is_ok();
        let partial =
            |rejected| format!(r#"{{"partialSuccess":{{"rejectedLogRecords":{rejected},"errorMessage":"x"}}}}"#);
        assert!(takes(200, "{}") && takes(204, "") && takes(200, r#"{"partialSuccess":{}}"#));
        assert!(takes(200, &partial("\"0\"")) && !takes(200, &partial("\"2\"")) && !takes(200, &partial("2")));
        assert!(!takes(200, "<html>Sign in</html>") && !takes(302, "") && !takes(400, "{}"));
        assert!(!takes(200, r#"{"error":"unauthorized"}"#) && !takes(200, r#"{"partialSuccess":"no"}"#));
        assert!(!takes(200, &partial("\"all\"")) && !takes(200, &partial("-1")) && !takes(200, "[]"));
        assert!(judge(StatusCode::OK, None).is_err());
    }

    #[test]
    fn retry_after_is_read_in_both_forms_and_bounded() {
        let seconds = |header| delay(header, "2027-01-04T10:00:00Z".parse().unwrap()).map(|delay| delay.as_secs());
        let headers = ["7", "Mon, 04 Jan 2027 10:01:30 GMT", "99999999", "Mon, 04 Jan 2027 09:00:00 GMT", "soon"];
        assert_eq!(headers.map(seconds), [Some(7), Some(90), Some(3600), None, None]);
    }
}
