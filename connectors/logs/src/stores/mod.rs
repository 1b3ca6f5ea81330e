//! Services that keep logs. Each is asked for a superset of the matches, by one word, and the search decides the rest.

mod client;
mod cloudwatch;
mod fields;
mod google;
mod loki;
mod opensearch;
mod pager;

use crate::backend::{Backend, Feed, Marks, Work};
use crate::level::Level;
use crate::noise::with_seams;
use crate::query::Query;
use crate::record::Record;
use client::Client;
use gaterook_config::{Connection, Invalid, Kind};
use gaterook_core::Fault;
use gaterook_net::Access;
use jiff::{SignedDuration, Timestamp};
use pager::Pager;
use serde_json::{Map, Value};
use std::sync::Arc;
use std::time::Duration;

trait Store: Send + Sync {
    fn about(&self) -> Value;

    fn sources(&self, work: &Work) -> Result<Vec<Value>, Fault>;

    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault>;

    /// The parts of the query's source that must each be asked on their own, each in a form that `fetch` knows.
    fn parts(&self, _query: &Query, _work: &mut Work) -> Result<Vec<String>, Fault> {
        Ok(vec![String::new()])
    }

    fn fetch(&self, ask: &Ask<'_>, work: &Work) -> Result<Batch, Fault>;

    /// It can list many streams only oldest first, and one stream either way.
    fn only_ascends(&self) -> bool {
        false
    }
}

#[derive(Clone)]
struct Ask<'a> {
    query: &'a Query,
    part: &'a str,
    /// In place of the query: all of the one stream that a row came from.
    stream: Option<&'a str>,
    /// Both ends are inside the range.
    from: Timestamp,
    to: Timestamp,
    newest_first: bool,
    size: usize,
    token: Option<&'a str>,
}

struct Batch {
    /// In the order that was asked for.
    rows: Vec<Row>,
    next: Next,
}

enum Next {
    /// The same question with this token has more, however few rows came.
    Token(String),
    /// As many came as were asked for.
    Full,
    End,
}

struct Row {
    id: String,
    stream: String,
    time: Timestamp,
    record: Record,
}

impl Row {
    fn new(id: String, stream: String, time: Timestamp, source: &str, text: String, level: Option<&str>) -> Self {
        let (raw, seams) = with_seams(text.as_bytes());
        let level = level.and_then(Level::named).or_else(|| Level::of(&raw));
        Self {
            id,
            stream,
            time,
            record: Record { time: Some(time), level, source: source.into(), raw, seams, ..Record::default() },
        }
    }
}

impl Ask<'_> {
    fn words(&self) -> &[String] {
        self.query.pattern.as_ref().filter(|_| self.stream.is_none()).map_or(&[], |pattern| &pattern.words)
    }

    fn native(&self) -> Option<&str> {
        self.query.native.as_deref().filter(|_| self.stream.is_none())
    }

    fn answer(&self, store: &dyn Store, work: &Work) -> Result<Batch, Fault> {
        let holds_tags = self.query.pattern.as_ref().is_some_and(|pattern| !pattern.values.is_empty());
        store.fetch(self, work).map_err(|fault| match fault {
            // A server may quote the query, and so part of a tag's value.
            Fault::Rejected(_) if holds_tags => {
                Fault::Rejected("the server refused; search without the tag to see why".into())
            }
            fault => fault,
        })
    }
}

/// For a store that cannot search all that it shows. Given several words, it could find an entry by a guess at a hidden
/// value, and another of them could then match where the store does not look.
fn sole(words: &[String]) -> Option<&String> {
    words.first().filter(|_| words.len() == 1)
}

/// A structured entry as one text: its message, and then its other fields as JSON.
fn with_fields(message: Option<Value>, fields: Map<String, Value>) -> String {
    let message = message.map(|message| message.as_str().map_or_else(|| message.to_string(), Into::into));
    let fields = Some(fields).filter(|fields| !fields.is_empty()).map(|fields| Value::Object(fields).to_string());
    Vec::from_iter(message.into_iter().chain(fields)).join(" ")
}

struct Served(Arc<dyn Store>);

pub fn backend(connection: &Connection, access: Access) -> Result<Arc<dyn Backend>, Invalid> {
    let (client, is_in_a_cloud) =
        (Client::new(connection, access)?, matches!(connection.kind, Some(Kind::CloudWatch | Kind::GcpLogging)));
    if is_in_a_cloud && connection.logs.ambient_credentials == connection.password.is_some() {
        return Err(Invalid::new(
            "it needs one of a `password` (a secret access key, or a service account's JSON) and logs.ambient_credentials",
        ));
    } else if !is_in_a_cloud && connection.logs.ambient_credentials {
        return Err(Invalid::new("only CloudWatch and Google take logs.ambient_credentials"));
    }
    Ok(Arc::new(Served(match connection.kind {
        Some(Kind::Loki) => Arc::new(loki::Loki::new(client, connection)?),
        Some(Kind::CloudWatch) => Arc::new(cloudwatch::CloudWatch::new(client, connection)?),
        Some(Kind::GcpLogging) => Arc::new(google::Google::new(client, connection)?),
        _ => Arc::new(opensearch::OpenSearch::new(client, connection)?),
    })))
}

impl Backend for Served {
    fn about(&self) -> Value {
        self.0.about()
    }

    fn sources(&self, work: &mut Work) -> Result<Vec<Value>, Fault> {
        self.0.sources(work)
    }

    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault> {
        self.0.is_in_scope(query)
    }

    fn open(&self, query: &Arc<Query>, _: Option<&Marks>, work: &mut Work) -> Result<Vec<Box<dyn Feed>>, Fault> {
        let feed = |part| Box::new(Pager::new(self.0.clone(), query.clone(), part)) as Box<dyn Feed>;
        Ok(self.0.parts(query, work)?.into_iter().map(feed).collect())
    }

    fn default_start(&self, query: &Query, now: Timestamp) -> Option<Timestamp> {
        let back = SignedDuration::from_hours(query.wait.is_zero().into());
        query.to.unwrap_or(now).checked_sub(back).ok()
    }

    /// Google allows a project one call a second.
    fn pause(&self) -> Duration {
        Duration::from_millis(1500)
    }
}
