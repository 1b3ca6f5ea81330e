//! From a call to a decision: authenticate, scope, rate, parse, resolve, classify, decide.

use super::{Call, Gateway, Refusal, UnknownTool, builtin};
use crate::catalog::{Route, Scope};
use crate::mask::Pass;
use crate::permit::Listener;
use crate::reply::shorten;
use crate::throttle::{Meter, Slot};
use crate::tool::{AGAIN, CONNECTION, NOTE};
use crate::{
    Arguments, Budget, Catalog, Client, ClientId, Decision, Effect, Fault, Freshness, Masker, Plan, Tool, decide,
    markers, random,
};
use futures_util::{FutureExt, TryFutureExt};
use gaterook_api::audit::Receipt;
use gaterook_api::{CallId, Class, Rule, Verdict};
use gaterook_config::{Name, suggest};
use jiff::Timestamp;
use serde_json::Value;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use tokio::time::Instant;

/// A call on its way, with what has been learnt about it for its receipt.
pub(super) struct Attempt<'a> {
    pub id: CallId,
    pub started: Instant,
    pub catalog: &'a Catalog,
    pub call: &'a Call,
    pub client: &'a Client,
    /// As strict as any of the endpoint's, until the call's own route is known.
    pub masker: Masker,
    pub connection: Option<Name>,
    pub class: Option<Class>,
    on_record: Vec<(&'static str, Value)>,
}

/// A call that may run or wait.
pub(super) struct Admitted {
    pub route: Arc<Route>,
    pub arguments: Arguments,
    pub note: Option<String>,
    pub again: bool,
    pub plan: Plan,
    pub decision: Decision,
    pub budget: Budget,
    pub slot: Slot,
}

impl<'a> Attempt<'a> {
    pub fn new(catalog: &'a Catalog, call: &'a Call) -> Result<Self, UnknownTool> {
        let client = catalog.clients.get(&call.client).ok_or_else(|| UnknownTool("this client is unknown".into()))?;
        let id = CallId::new(Timestamp::now(), u64::from_ne_bytes(random()));
        let masker = catalog
            .masker
            .with_personal_data(catalog.scopes.get(&client.endpoint).is_none_or(Scope::masks_personal_data));
        Ok(Self {
            id,
            started: Instant::now(),
            catalog,
            call,
            client,
            masker,
            connection: None,
            class: None,
            on_record: Vec::new(),
        })
    }

    pub fn authenticate(&self) -> Result<&'a Scope, Refusal> {
        self.catalog.scope_of(self.call.client).ok_or_else(Refusal::invalid_client)
    }

    pub fn receipt(&self, decision: Decision, reason: Option<&str>) -> Receipt {
        /// Arguments that were never checked can be huge, and must not be a way to fill the disk.
        const UNCHECKED_BYTES: usize = 2048;
        let masker = &self.masker;
        let mut arguments = Value::Object(self.call.arguments.clone());
        self.on_record.iter().for_each(|(name, value)| arguments[name] = value.clone());
        Pass::new(masker).value(&mut arguments);
        let brief = |text: &str| {
            let mut text = masker.text(text).into_owned();
            shorten(&mut text, UNCHECKED_BYTES);
            text
        };
        if self.class.is_none() && arguments.to_string().len() > UNCHECKED_BYTES {
            arguments = brief(&arguments.to_string()).into();
        }
        Receipt {
            client: self.client.name.clone(),
            endpoint: self.client.endpoint.clone(),
            connection: self.connection.clone(),
            tool: brief(&self.call.tool),
            arguments,
            class: self.class,
            decision: decision.verdict,
            rule: decision.rule,
            reason: reason.map(brief),
            digest: None,
            trace: self.call.trace,
        }
    }

    /// Only another MCP server has progress to tell of.
    pub fn listener(&self, route: &Route) -> Option<Listener> {
        self.call.progress.clone().filter(|_| route.tool.is_foreign())
    }

    pub fn route(&mut self, scope: &'a Scope) -> Result<&'a Arc<Route>, Refusal> {
        let route = self.find_route(scope)?;
        self.connection = Some(route.upstream.name.clone());
        self.masker = route.masker(self.catalog);
        Ok(route)
    }

    fn find_route(&self, scope: &'a Scope) -> Result<&'a Arc<Route>, Refusal> {
        let tool = self.call.tool.as_str();
        let mut offering = scope.routes.iter().filter(|route| route.tool.name == tool);
        let Some(first) = offering.clone().next() else {
            let known = scope.listed().map(|route| route.tool.name).chain(builtin::names());
            return Err(Refusal::unknown_tool(format!("there is no tool `{tool}`{}", suggest(tool, known))));
        };
        let mut listed = scope.listed().filter(|route| route.tool.name == tool);
        let names = |listed: &mut dyn Iterator<Item = &Arc<Route>>| {
            listed.map(|route| route.upstream.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        match self.call.arguments.get(CONNECTION.name).and_then(Value::as_str).filter(|_| !first.tool.is_foreign()) {
            Some(name) => offering.find(|route| route.upstream.name.as_str() == name).ok_or_else(|| {
                let why =
                    format!("there is no connection `{name}` for {tool} here; use one of: {}", names(&mut listed));
                Refusal::new(Rule::OutOfScope, why)
            }),
            None if listed.clone().count() > 1 => {
                Err(Refusal::new(Rule::BadRequest, format!("pass `connection`, one of: {}", names(&mut listed))))
            }
            // With none listed, the first will say why it is barred.
            None => Ok(listed.next().unwrap_or(first)),
        }
    }
}

impl Gateway {
    pub(super) async fn admit(&self, attempt: &mut Attempt<'_>, route: Arc<Route>) -> Result<Admitted, Refusal> {
        if let Some(rule) = route.standing().barred() {
            return Err(Refusal::by_rule(rule, &route, None));
        }

        let mut arguments =
            Arguments::check(route.tool.routed_params(), &attempt.call.arguments).map_err(Refusal::bad)?;
        let added = arguments.take_added(route.tool);
        let (note, again) = (added.text(&NOTE).map(str::to_owned), added.flag(&AGAIN));
        let arguments = self.recall_tags(attempt.call.client, route.tool, arguments).map_err(Refusal::bad)?;
        let breaker = &route.upstream.breaker;
        breaker.admit(attempt.started.into_std()).map_err(|(wait, why)| Refusal::circuit_open(&route, wait, &why))?;

        let budget = Budget {
            id: attempt.id,
            limits: route.limits,
            deadline: attempt.started + route.limits.timeout.get(),
            cancel: attempt.call.cancel.clone(),
            halt: self.halts.lock().reads.clone(),
        };
        let slot =
            self.enter(attempt.call.client, &route, &budget).await.map_err(|fault| Refusal::queued(&route, fault))?;
        let planning = route.upstream.connector.plan(route.tool, &arguments, Freshness::Recent);
        // Even a fault of Gaterook's own must leave a receipt.
        let planning = AssertUnwindSafe(planning).catch_unwind().unwrap_or_else(|_| {
            Err(Fault::Invalid("Gaterook failed while it analysed this, and has run none of it".into()))
        });
        let had_time = budget.remaining() > route.limits.timeout.get() / 2;
        let plan = budget.limit(planning).await.map_err(|fault| match fault {
            Fault::Deadline if had_time => Fault::Outage("its catalogue did not answer in time".into()),
            fault => fault,
        });
        // A plan may come from memory, so only a failure says anything of the server.
        if plan.is_err() {
            breaker.observe(&plan, Instant::now().into_std());
        }
        let plan = plan?;
        (attempt.class, attempt.on_record) = (Some(plan.class), plan.on_record.clone());

        let route = self.still_current(attempt, route)?;
        let decision = decide(&route.standing(), plan.class, plan.probes_masked);
        if decision.verdict == Verdict::Refuse {
            return Err(Refusal::by_rule(decision.rule, &route, Some(&plan)));
        }
        Ok(Admitted { route, arguments, note, again, plan, decision, budget, slot })
    }

    /// A marker anywhere else would be stored as data, or silently match nothing.
    pub(super) fn recall_tags(
        &self,
        client: ClientId,
        tool: &Tool,
        mut arguments: Arguments,
    ) -> Result<Arguments, String> {
        const MAX_TAGS: usize = 100;
        let mut tags = std::collections::BTreeMap::new();
        for param in tool.params.iter().take(if tool.is_foreign() { 1 } else { usize::MAX }) {
            let nested = match tool.is_foreign() {
                true => Some(arguments.all().to_string()),
                false => {
                    arguments.json(param).filter(|value| value.is_object() || value.is_array()).map(Value::to_string)
                }
            };
            for marker in markers(nested.as_deref().or(arguments.text(param)).unwrap_or_default()) {
                if !marker.contains(':') {
                    return Err(format!("{marker} stands for a hidden value and is not the value; leave it out"));
                } else if !param.takes_tags || tool.effect != Effect::Reads {
                    return Err(format!(
                        "{marker} stands for a hidden value, and only a query may compare with it; pick rows by another column, such as their id"
                    ));
                } else if tags.len() == MAX_TAGS {
                    return Err(format!("a call can hand back fewer than {MAX_TAGS} tags"));
                } else if !tags.contains_key(marker) {
                    let forgotten =
                        || format!("{marker} is not a tag that you were recently given; read it again first");
                    tags.insert(marker.to_owned(), self.recall.recall(client, marker).ok_or_else(forgotten)?);
                }
            }
        }
        arguments.tags = tags.into_values().collect();
        Ok(arguments)
    }

    /// A call may have queued for a long while. It is decided by the set-up as it is now.
    fn still_current(&self, attempt: &Attempt<'_>, route: Arc<Route>) -> Result<Arc<Route>, Refusal> {
        let catalog = self.catalog();
        if std::ptr::eq(&*catalog, attempt.catalog) {
            return Ok(route);
        }
        match catalog.route(attempt.call.client, &route.upstream.name, route.tool.name) {
            Some(now) if now.upstream.version == route.upstream.version => Ok(now.clone()),
            _ => Err(Refusal::new(Rule::Unavailable, "the set-up changed while this call waited; send it again")),
        }
    }

    pub(super) fn charge(&self, attempt: &Attempt<'_>, scope: &Scope, more: &[Meter]) -> Result<(), Refusal> {
        let meters = std::iter::once(&scope.rate).chain(more);
        let admitted = self.throttle.admit(attempt.call.client, meters, attempt.started.into_std());
        admitted.map_err(|(meter, wait)| Refusal::rate(meter, wait))
    }

    pub(super) async fn enter(&self, client: ClientId, route: &Route, budget: &Budget) -> Result<Slot, Fault> {
        budget.limit(async { Ok(self.throttle.enter(client, &route.lanes).await) }).await
    }
}
