//! Google Cloud Logging. The projects are named beside the filter, where no query can change them.

use super::client::Client;
use super::{Ask, Batch, Next, Row, Store, with_fields};
use crate::backend::Work;
use crate::level::Level;
use crate::query::Query;
use gaterook_config::{Connection, Invalid};
use gaterook_core::{Fault, sha256};
use gaterook_net::outbound::causes;
use gcp_auth::{CustomServiceAccount, TokenProvider};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::sync::Arc;
use tokio::sync::Mutex;

pub struct Google {
    client: Client,
    /// Projects, or whole names of folders and log views.
    scope: Vec<String>,
    provider: Mutex<Option<Provider>>,
}

/// With the digest of the key that it was made from.
type Provider = (Option<String>, Arc<dyn TokenProvider>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    #[serde(default)]
    entries: Vec<Entry>,
    #[serde(default)]
    next_page_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    log_name: String,
    timestamp: Timestamp,
    #[serde(default)]
    insert_id: String,
    severity: Option<String>,
    #[serde(default)]
    resource: Resource,
    text_payload: Option<String>,
    json_payload: Option<Map<String, Value>>,
    proto_payload: Option<Map<String, Value>>,
    http_request: Option<Value>,
    trace: Option<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Resource {
    labels: Map<String, Value>,
}

impl Google {
    pub fn new(client: Client, connection: &Connection) -> Result<Self, Invalid> {
        let is_a_name =
            |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
        match !connection.scope.is_empty() && connection.scope.iter().all(is_a_name) {
            true => Ok(Self { client, scope: connection.scope.clone(), provider: Mutex::default() }),
            false => Err(Invalid::new("`scope` must list projects by their ids, or log views by their whole names")),
        }
    }

    async fn token(&self) -> Result<String, Fault> {
        let (key, mut held) = (self.client.login.password().await?, self.provider.lock().await);
        let (failed, digest) =
            (|error| Fault::Outage(causes(&error)), key.as_ref().map(|key| sha256(key.expose_secret().as_bytes())));
        let provider = match (held.take().filter(|(earlier, _)| *earlier == digest), key) {
            (Some((_, provider)), _) => provider,
            (None, None) => gcp_auth::provider().await.map_err(failed)?,
            (None, Some(key)) => Arc::new(
                CustomServiceAccount::from_json(key.expose_secret())
                    .map_err(|_| Fault::Outage("its password is not a service account's key, in JSON".into()))?,
            ),
        };
        let token = held.insert((digest, provider)).1.token(&["https://www.googleapis.com/auth/logging.read"]).await;
        Ok(token.map_err(failed)?.as_str().into())
    }

    fn list(&self, sources: &[String], mut body: Value, work: &Work) -> Result<Answer, Fault> {
        body["resourceNames"] = sources
            .iter()
            .map(|name| if name.contains('/') { name.clone() } else { format!("projects/{name}") })
            .collect();
        let url = self.client.url(&["v2", "entries:list"], &[]);
        self.client.ask(work, async |client| Ok(client.post(url.clone()).bearer_auth(self.token().await?).json(&body)))
    }
}

impl Store for Google {
    fn about(&self) -> Value {
        json!({"source": "one of these", "native": "Logging query language"})
    }

    fn sources(&self, work: &Work) -> Result<Vec<Value>, Fault> {
        // It shows that they can be read.
        self.list(
            &self.scope,
            json!({"filter": format!(r#"timestamp>="{}""#, Timestamp::now()), "pageSize": 1}),
            work,
        )?;
        Ok(self.scope.iter().map(|name| json!({"source": name})).collect())
    }

    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault> {
        Ok(query.source.as_ref().is_none_or(|source| self.scope.contains(source)))
    }

    fn fetch(&self, ask: &Ask<'_>, work: &Work) -> Result<Batch, Fault> {
        let mut filters = vec![format!(r#"timestamp>="{}" AND timestamp<="{}""#, ask.from, ask.to)];
        filters.extend(super::sole(ask.words()).map(|word| format!(r#"("{word}")"#)));
        let least = match ask.query.level.filter(|_| ask.stream.is_none()) {
            Some(Level::Warn) => Some("WARNING"),
            Some(Level::Error) => Some("ERROR"),
            Some(Level::Fatal) => Some("CRITICAL"),
            _ => None,
        };
        // An entry with no severity may say its level in its text.
        filters.extend(least.map(|least| format!("(severity>={least} OR severity=DEFAULT)")));
        filters.extend(ask.stream.map(String::from));
        // The line break ends any comment.
        filters.extend(ask.native().map(|native| format!("({native}\n)")));
        let body = json!({
            "filter": filters.join(" AND "),
            "orderBy": if ask.newest_first { "timestamp desc" } else { "timestamp asc" },
            "pageSize": if ask.stream.is_some() { ask.size } else { 500 },
            "pageToken": ask.token.unwrap_or_default(),
        });
        let answer = self.list(ask.query.source.as_ref().map_or(&self.scope, std::slice::from_ref), body, work)?;
        let next = if answer.next_page_token.is_empty() { Next::End } else { Next::Token(answer.next_page_token) };
        Ok(Batch { rows: answer.entries.into_iter().map(row).collect(), next })
    }
}

fn row(entry: Entry) -> Row {
    let Entry { log_name, resource: Resource { labels }, .. } = entry;
    let mut fields = entry.json_payload.or(entry.proto_payload).unwrap_or_default();
    let message = entry.text_payload.map(Value::from).or_else(|| fields.shift_remove("message"));
    let more = [("httpRequest", entry.http_request), ("trace", entry.trace)];
    fields.extend(more.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    let same = labels.iter().map(|(name, value)| format!(" AND resource.labels.{}={value}", json!(name)));
    let stream = format!("logName={}{}", json!(log_name), String::from_iter(same));
    let place = ["pod_name", "service_name", "function_name", "instance_id"]
        .iter()
        .find_map(|name| labels.get(*name)?.as_str());
    let source = Vec::from_iter([&*log_name].into_iter().chain(place)).join(" ");
    let id = format!("{log_name} {}", entry.insert_id);
    Row::new(id, stream, entry.timestamp, &source, with_fields(message, fields), entry.severity.as_deref())
}
