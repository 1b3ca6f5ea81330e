//! The tools that every endpoint has.

use super::read::Outcome;
use super::stored::{LONGEST_HOLD, status_reply};
use super::{Attempt, Gateway, Refusal, search};
use crate::catalog::{MAX_LISTED, Route, Scope};
use crate::{Arguments, Decision, Effect, Kind, Listing, Output, Param, Reply, Request, Tool};
use gaterook_api::audit::{Actor, Event};
use gaterook_api::{Rule, State, Verdict};
use serde_json::{Map, Value, json};
use std::sync::Arc;
use std::time::Duration;

const HANDLE: Param = Param::required("handle", Kind::Text { max_bytes: 64 }, "From the \"pending\" answer");
const WAIT_SECONDS: Param = Param::optional("wait_seconds", Kind::Count { least: 0 }, "For a decision; at most 45");
const WITHDRAW: Param = Param::optional("withdraw", Kind::Flag, "Take the request back");

const LIST_CONNECTIONS: &str = "list_connections";
static TOOLS: [Tool; 2] = [
    Tool {
        name: LIST_CONNECTIONS,
        description: "List the systems that you can reach, their limits, and which tools need approval.",
        effect: Effect::Reads,
        params: &[],
    },
    Tool {
        name: "approval_status",
        description: "Wait for the result of a call that answered \"pending\" or \"running\". Gaterook runs it once it is approved.",
        effect: Effect::Reads,
        params: &[HANDLE, WAIT_SECONDS, WITHDRAW],
    },
];

const RUN: Decision = Decision { verdict: Verdict::Run, rule: Rule::BuiltIn };

pub(super) fn find(name: &str) -> Option<&'static Tool> {
    TOOLS.iter().chain([&search::SEARCH, &search::CALL]).find(|tool| tool.name == name)
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.name)
}

pub(super) fn listings() -> Vec<Listing> {
    TOOLS.iter().map(|tool| Listing::new(tool, &[])).collect()
}

impl Gateway {
    pub(super) async fn builtin(&self, attempt: &Attempt<'_>, scope: &Scope, tool: &Tool) -> Result<Reply, Refusal> {
        let arguments = Arguments::check(tool.params.iter(), &attempt.call.arguments).map_err(Refusal::bad);
        // A limit must not keep a change approvable. Each request was paid for, and can be withdrawn only once.
        if !self.withdraws(attempt, arguments.as_ref().ok()).await {
            self.charge(attempt, scope, &[])?;
        }
        let arguments = arguments?;
        let output = match tool.name {
            LIST_CONNECTIONS => Output::Document(Map::from_iter([("connections".into(), connections(scope))])),
            name if name == search::SEARCH.name => {
                Output::Reviewed(Map::from_iter([("tools".into(), search::found(scope, &arguments))]))
            }
            name if name == search::CALL.name => return Err(Refusal::bad("call_tool cannot call itself".into())),
            _ => return self.approval_status(attempt, scope, &arguments).await,
        };
        self.record(attempt, RUN, None).await?;
        let outcome = Outcome::new(&attempt.masker, Ok(output), &scope.levels.limits, attempt.started);
        let is_error = outcome.completion.state != State::Completed;
        self.audit.note(attempt.id, Event::Result(outcome.completion));
        Ok(Reply { text: outcome.text, is_error, request: None })
    }

    /// Another client's handle gets the same answer as one that never was.
    async fn own_request(&self, attempt: &Attempt<'_>, given: &Arguments) -> Result<Option<Request>, Refusal> {
        let Some(id) = given.text(&HANDLE).and_then(|handle| handle.parse().ok()) else { return Ok(None) };
        Ok(self.request(id).await?.filter(|request| request.client == attempt.call.client))
    }

    /// Whether the call takes back a request that still waits.
    async fn withdraws(&self, attempt: &Attempt<'_>, given: Option<&Arguments>) -> bool {
        let Some(given) = given.filter(|given| given.flag(&WITHDRAW)) else { return false };
        matches!(self.own_request(attempt, given).await, Ok(Some(Request { state: State::Pending, .. })))
    }

    async fn approval_status(&self, attempt: &Attempt<'_>, scope: &Scope, given: &Arguments) -> Result<Reply, Refusal> {
        let request = self.own_request(attempt, given).await?.ok_or_else(|| {
            Refusal::new(Rule::OutOfScope, "you have no request with that handle; outcomes are kept for an hour")
        })?;
        self.record(attempt, RUN, None).await?;

        let withdraw = given.flag(&WITHDRAW);
        if !self.expire_if_due(request.clone()).await? && withdraw && request.state == State::Pending {
            self.end(request.clone(), State::Withdrawn, Actor::Agent, None).await?;
        }
        let wait = given.count(&WAIT_SECONDS).map_or(scope.levels.limits.approval_wait.get(), Duration::from_secs);
        let wait = wait.min(LONGEST_HOLD);
        let request = self.hold(request, attempt, wait, wait).await;
        let reply = status_reply(&attempt.masker, &request, false);
        Ok(Reply { is_error: reply.is_error && !(withdraw && request.state == State::Withdrawn), ..reply })
    }
}

fn connections(scope: &Scope) -> Value {
    let routes: Vec<_> = scope.listed().collect();
    let describe = |routes: &[&Arc<Route>]| {
        let (first, upstream) = (routes[0], &routes[0].upstream);
        let mode = |route: &&Arc<Route>| (route.tool.name.to_owned(), json!(route.standing().mode));
        let modes =
            if routes.len() > MAX_LISTED { routes.len().into() } else { Value::from_iter(routes.iter().map(mode)) };
        let mut described = json!({
            "name": upstream.name,
            "kind": upstream.kind,
            "env": upstream.env,
            "paused": first.standing().paused,
            "tools": modes,
            "max_rows": routes.iter().map(|route| route.limits.max_rows).min(),
            "timeout": routes.iter().map(|route| route.limits.timeout).min(),
        });
        upstream.connector.about().into_iter().for_each(|(key, about)| described[key] = about);
        described
    };
    routes.chunk_by(|a, b| a.upstream.name == b.upstream.name).map(describe).collect()
}
