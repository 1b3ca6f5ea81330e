//! Audit records as OTLP log records, in the protocol's JSON. docs/audit.md lists the attributes.

use crate::audit::{Entry, Outbox, Tip};
use data_encoding::HEXLOWER;
use jiff::Timestamp;
use serde_json::{Value, json};

/// Log stores refuse or cut long lines, and an agent chooses how long its arguments are. So long records go in parts.
const PART_BYTES: usize = 32 << 10;
/// The keys of a record that are also attributes, to search by.
const FACETS: [&str; 8] = ["id", "client", "endpoint", "connection", "tool", "decision", "rule", "state"];

/// OTLP's severity numbers.
#[derive(Debug, Clone, Copy)]
enum Severity {
    Info = 9,
    Warn = 13,
    Error = 17,
}

/// Some records, and then the signed head.
pub struct Batch {
    /// Each is a log record's JSON.
    pub logs: Vec<String>,
    pub last: Tip,
    /// When the first was written.
    pub since: Option<Timestamp>,
    /// A record was altered or is missing.
    pub is_damaged: bool,
    /// It ends at the head.
    pub is_last: bool,
}

/// What goes round the log records of every request, and says whose they are.
pub struct Envelope(String);

#[derive(Clone)]
struct Log {
    kind: String,
    at: Timestamp,
    severity: Severity,
    trace: Option<String>,
    attributes: Vec<Value>,
}

impl Batch {
    /// `entries` are those that follow record `after`. None if there are none.
    pub fn new(mut after: u64, entries: Vec<Entry>, tip: Tip, head: &str) -> Option<Self> {
        let last = entries.last()?.at;
        let mut batch = Self { logs: Vec::new(), last, since: None, is_damaged: false, is_last: last.seq == tip.seq };
        for entry in &entries {
            if entry.at.seq > after + 1 {
                batch.add_damage("missing", after + 1, entry.at.seq - 1);
            }
            match &entry.json {
                Some(json) => batch.add(entry, json),
                None => batch.add_damage("altered", entry.at.seq, entry.at.seq),
            }
            after = entry.at.seq;
        }
        let attributes = vec![number("gaterook.head.seq", tip.seq)];
        batch.logs.push(Log::now("head", Severity::Info, attributes).saying(head));
        Some(batch)
    }

    fn add(&mut self, entry: &Entry, json: &str) {
        let record: Value = serde_json::from_str(json).unwrap_or_default();
        let field = |key: &str| record[key].as_str().unwrap_or_default();
        let severity = match (field("kind"), field("decision"), field("state"), field("what")) {
            ("damage", ..) => Severity::Error,
            (_, "refuse", ..) | (_, _, "failed" | "unknown", _) | (.., "wrong-passphrase") => Severity::Warn,
            _ => Severity::Info,
        };
        let mut attributes = vec![
            number("gaterook.seq", entry.at.seq),
            text("gaterook.mac", &HEXLOWER.encode(&entry.at.mac)),
            text("gaterook.previous", &HEXLOWER.encode(&entry.previous)),
        ];
        attributes
            .extend(FACETS.iter().filter_map(|key| Some(text(&format!("gaterook.{key}"), record[key].as_str()?))));
        let at = field("at").parse().unwrap_or_else(|_| Timestamp::now());
        let log =
            Log { kind: field("kind").into(), at, severity, trace: entry.trace.map(|it| it.to_string()), attributes };
        self.since.get_or_insert(at);
        let parts = parts(json);
        for (part, body) in (1..).zip(&parts) {
            let mut log = log.clone();
            if parts.len() > 1 {
                log.attributes.extend([number("gaterook.part", part), number("gaterook.parts", parts.len() as u64)]);
            }
            self.logs.push(log.saying(body));
        }
    }

    /// What stands in the store is not sent, since whoever put it there chose it.
    fn add_damage(&mut self, what: &str, first: u64, last: u64) {
        let attributes = vec![number("gaterook.first", first), number("gaterook.last", last)];
        let body = format!("records {first} to {last} were {what} when they were read for export");
        tracing::error!("audit {body}");
        self.logs.push(Log::now(what, Severity::Error, attributes).saying(&body));
        self.is_damaged = true;
    }
}

impl Log {
    fn now(kind: &str, severity: Severity, attributes: Vec<Value>) -> Self {
        Self { kind: kind.into(), at: Timestamp::now(), severity, trace: None, attributes }
    }

    fn saying(mut self, body: &str) -> String {
        let nanos = |at: Timestamp| at.as_nanosecond().max(0).to_string();
        self.attributes.push(text("gaterook.kind", &self.kind));
        let mut log = json!({
            "timeUnixNano": nanos(self.at),
            "observedTimeUnixNano": nanos(Timestamp::now()),
            "severityNumber": self.severity as u8,
            "severityText": format!("{:?}", self.severity).to_uppercase(),
            "body": {"stringValue": body},
            "attributes": self.attributes,
        });
        if let Some(trace) = self.trace {
            // In hex, where Protobuf's own JSON would have Base64.
            log["traceId"] = trace.into();
        }
        log.to_string()
    }
}

impl Envelope {
    pub fn new(outbox: &Outbox) -> Self {
        let resource = json!({"attributes": [
            text("service.name", "gaterook"),
            text("service.version", env!("CARGO_PKG_VERSION")),
            text("service.instance.id", &outbox.home_id()),
            text("host.name", &rustix::system::uname().nodename().to_string_lossy()),
            text("gaterook.home", &outbox.home().path().to_string_lossy()),
        ]});
        Self(resource.to_string())
    }

    /// A request with as many of `logs` as fit in `bytes`, but at least one; and how many that is.
    pub fn wrap(&self, logs: &[String], bytes: usize) -> (usize, String) {
        let totals = logs.iter().scan(self.0.len(), |total, log| {
            *total += log.len() + 1;
            Some(*total)
        });
        let count = totals.take_while(|total| *total <= bytes).count().max(1).min(logs.len());
        let scope = format!(r#"{{"scope":{{"name":"gaterook.audit"}},"logRecords":[{}]}}"#, logs[..count].join(","));
        (count, format!(r#"{{"resourceLogs":[{{"resource":{},"scopeLogs":[{scope}]}}]}}"#, self.0))
    }
}

fn parts(mut rest: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while let Some(end) = (1..=PART_BYTES.min(rest.len())).rfind(|end| rest.is_char_boundary(*end)) {
        let (part, later) = rest.split_at(end);
        parts.push(part);
        rest = later;
    }
    parts
}

fn text(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

fn number(key: &str, value: u64) -> Value {
    json!({"key": key, "value": {"intValue": value.to_string()}})
}
