//! Calls that run nothing, and what the agent is told to do instead.

use super::{Attempt, Gateway, UnknownTool};
use crate::catalog::Route;
use crate::reply::shorten;
use crate::throttle::Meter;
use crate::{Decision, Effect, Fault, Masked, Plan, Reply, StoreError};
use gaterook_api::{Rule, Verdict};
use serde_json::json;
use std::time::Duration;

pub(super) struct Refusal {
    pub rule: Rule,
    pub why: String,
    kind: Kind,
}

enum Kind {
    Plain,
    UnknownTool,
    RetryAfter(u64),
    /// The audit is what failed, so there is no use in asking it to record this.
    Unrecorded,
}

impl Refusal {
    pub fn new(rule: Rule, why: impl Into<String>) -> Self {
        Self { rule, why: why.into(), kind: Kind::Plain }
    }

    pub fn bad(why: String) -> Self {
        Self::new(Rule::BadRequest, why)
    }

    pub fn unknown_tool(why: String) -> Self {
        Self { kind: Kind::UnknownTool, ..Self::new(Rule::OutOfScope, why) }
    }

    pub fn invalid_client() -> Self {
        Self::new(
            Rule::ClientInvalid,
            "this client's access was revoked or has expired; ask the operator for new access",
        )
    }

    pub fn rate(meter: &Meter, wait: Duration) -> Self {
        let seconds = wait.as_secs_f64().ceil() as u64;
        let why = format!("the limit for {} is {} calls a minute; retry in {seconds} s", meter.over, meter.limit);
        Self { kind: Kind::RetryAfter(seconds), ..Self::new(Rule::RateLimit, why) }
    }

    pub fn circuit_open(route: &Route, wait: Duration, why: &str) -> Self {
        let (name, seconds) = (&route.upstream.name, wait.as_secs_f64().ceil() as u64);
        let why = format!("connection `{name}` keeps failing, so it is left alone; retry in {seconds} s. Last: {why}");
        Self { kind: Kind::RetryAfter(seconds), ..Self::new(Rule::CircuitOpen, why) }
    }

    pub fn queued(route: &Route, fault: Fault) -> Self {
        let Fault::Deadline = fault else { return fault.into() };
        let (name, limit) = (&route.upstream.name, route.limits.max_concurrent);
        Self::new(Rule::Unavailable, format!("connection `{name}` stayed busy with {limit} other calls; retry later"))
    }

    pub fn by_rule(rule: Rule, route: &Route, plan: Option<&Plan>) -> Self {
        let (connection, tool) = (&route.upstream.name, route.tool.name);
        let because = plan.map_or(String::new(), |plan| format!(" ({})", plan.reason));
        let why = match rule {
            Rule::Paused => format!("the operator has paused access to `{connection}`; try later, or ask them"),
            Rule::Unreviewed => {
                format!("its server has changed {tool}, so it is withheld until the operator has reviewed that")
            }
            Rule::ModeOff => format!("{tool} is switched off for `{connection}`; see list_connections for what is on"),
            Rule::ProdSeparation => format!("`{connection}` and this endpoint are not both prod"),
            Rule::ReadOnlyEndpoint => {
                format!("this endpoint runs only what is proven to be a read{because}; tell the operator what you need")
            }
            Rule::SchemaDenied => format!(
                "schema changes are not allowed on `{connection}`{because}; give the statement to the operator instead"
            ),
            Rule::ReadingTool => {
                let changing = route.upstream.connector.tools().iter().find(|tool| tool.effect != Effect::Reads);
                let instead = changing.map_or(String::new(), |tool| format!("; send it with {}", tool.name));
                format!("{tool} only reads, and this is a change{because}{instead}")
            }
            _ => plan.map_or("it is not allowed".into(), |plan| plan.reason.to_string()),
        };
        Self::new(rule, why)
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Invalid(why) | Fault::Rejected(why) => Self::bad(why),
            other => Self::new(Rule::Unavailable, other.to_string()),
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::error!("a call was refused: {error}");
        let why = "Gaterook cannot write to its audit, or cannot trust it, so it refuses every call; tell the operator";
        Self { kind: Kind::Unrecorded, ..Self::new(Rule::Unavailable, why) }
    }
}

impl Gateway {
    pub(super) async fn refuse(&self, attempt: &Attempt<'_>, mut refusal: Refusal) -> Result<Reply, UnknownTool> {
        // A refusal can carry a server's words, so it needs its receipt like any result.
        if !matches!(refusal.kind, Kind::Unrecorded) {
            let decision = Decision { verdict: Verdict::Refuse, rule: refusal.rule };
            if let Err(error) = self.record(attempt, decision, Some(&refusal.why)).await {
                refusal = error.into();
            }
        }
        let masker = &attempt.masker;
        let message = format!("Nothing has run: {}", refusal.why);
        let mut notice = json!({"status": "refused", "rule": refusal.rule, "message": message});
        match refusal.kind {
            Kind::RetryAfter(seconds) => notice["retry_after_seconds"] = seconds.into(),
            Kind::UnknownTool => {
                let mut why = masker.text(&refusal.why).into_owned();
                shorten(&mut why, 200);
                return Err(UnknownTool(why));
            }
            Kind::Plain | Kind::Unrecorded => {}
        }
        Ok(Reply { text: Masked::notice(masker, notice), is_error: true, request: None })
    }

    /// Writes a receipt, and waits until it is on disk.
    pub(super) async fn record(
        &self,
        attempt: &Attempt<'_>,
        decision: Decision,
        reason: Option<&str>,
    ) -> Result<(), StoreError> {
        self.audit.commit(attempt.id, attempt.receipt(decision, reason)).await?.wait().await
    }
}
