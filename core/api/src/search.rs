//! Finding records in the audit, and summing them up.

use crate::audit::{Event, Record};
use crate::{Rule, State, TraceId, Verdict};
use gaterook_config::Name;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Whatever is set must hold. All but the times are asked of a call's receipt, and its later records come with that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub client: Option<Name>,
    pub endpoint: Option<Name>,
    pub connection: Option<Name>,
    pub tool: Option<String>,
    pub decision: Option<Verdict>,
    pub trace: Option<TraceId>,
    /// Found anywhere in the record, in any ASCII case.
    pub text: Option<String>,
    /// Changes of set-up instead of calls.
    pub setup: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// All that a filter can ask of a record, bar its time and trace. There are few of these, so one index serves
/// every combination of filters. Its JSON is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Facet {
    Call(Name, Name, Option<Name>, Option<String>, Verdict),
    Setup(),
}

impl Facet {
    pub fn of(event: &Event) -> Option<Self> {
        match event {
            Event::Call(call) => {
                // An agent can make up any number of names for tools that do not exist.
                let tool = (call.connection.is_some() || call.rule == Rule::BuiltIn).then(|| call.tool.clone());
                Some(Self::Call(
                    call.client.clone(),
                    call.endpoint.clone(),
                    call.connection.clone(),
                    tool,
                    call.decision,
                ))
            }
            Event::Setup { .. } => Some(Self::Setup()),
            _ => None,
        }
    }
}

impl Filter {
    /// Whether it asks about anything but time.
    pub fn is_selective(&self) -> bool {
        let Self { client, endpoint, connection, tool, decision, trace, text, setup, since: _, until: _ } = self;
        *setup
            || client.is_some()
            || endpoint.is_some()
            || connection.is_some()
            || tool.is_some()
            || decision.is_some()
            || trace.is_some()
            || text.is_some()
    }

    pub fn admits(&self, facet: &Facet) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, found: Option<&T>) -> bool {
            wanted.is_none() || wanted.as_ref() == found
        }
        let Facet::Call(client, endpoint, connection, tool, decision) = facet else { return self.setup };
        !self.setup
            && fits(&self.client, Some(client))
            && fits(&self.endpoint, Some(endpoint))
            && fits(&self.connection, connection.as_ref())
            && fits(&self.tool, tool.as_ref())
            && fits(&self.decision, Some(decision))
    }

    /// Whether this record is one that a selective filter asks for.
    pub fn selects(&self, event: &Event) -> bool {
        let on_trace = self.trace.is_none() || matches!(event, Event::Call(call) if call.trace == self.trace);
        let holds = |text: String| serde_json::json!(event).to_string().to_ascii_lowercase().contains(&text);
        on_trace && Facet::of(event).is_some_and(|facet| self.admits(&facet)) && self.needle().is_none_or(holds)
    }

    /// `text` as it would stand in a record's JSON, in lower case.
    pub fn needle(&self) -> Option<String> {
        let json = serde_json::json!(self.text.as_ref()?.to_ascii_lowercase()).to_string();
        Some(json[1..json.len() - 1].into())
    }
}

/// Where a page starts, and which way it goes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    Latest,
    Before(u64),
    After(u64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page {
    /// Oldest first, whichever way the cursor went.
    pub records: Vec<Record>,
    /// Absent on the last page.
    pub next: Option<Cursor>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Insights {
    pub total: Usage,
    /// The calls in each of 240 equal stretches of time, if the filter has a start.
    pub timeline: Vec<u64>,
    pub clients: BTreeMap<Name, Usage>,
    /// By `CONNECTION.TOOL`.
    pub tools: BTreeMap<String, Usage>,
    pub refusals: BTreeMap<Rule, u64>,
    /// What became of the requests that waited. Those that were approved count as `running`.
    pub reviews: BTreeMap<State, u64>,
    /// From a request to a person's decision.
    pub wait: Option<Spread>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Usage {
    pub calls: u64,
    pub reviewed: u64,
    pub refused: u64,
    pub failed: u64,
    pub rows_changed: u64,
    pub masked: u64,
    pub latency: Option<Spread>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub p50_micros: u64,
    pub p95_micros: u64,
    pub max_micros: u64,
}
