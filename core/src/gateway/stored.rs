//! The path of an action that is stored first: joining repeats, holding the call, and running it once.

use super::read::Outcome;
use super::{Admitted, Attempt, Gateway, Journal, Recorded, Refusal};
use crate::catalog::Route;
use crate::permit::Listener;
use crate::{
    Budget, Decision, Fault, MAX_WAITING, Masked, Masker, Permit, Plan, Reply, Request, Stage, StoreError, Submitted,
    Terms,
};
use gaterook_api::audit::{Actor, Event, Move};
use gaterook_api::{Allowance, Rule, State, Verdict};
use jiff::Timestamp;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// The longest that any call is held. Several AI apps give up after a minute.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(45);

/// A request in its final state, and the audit records that go with it.
#[derive(Clone)]
pub(super) struct Ending {
    pub request: Request,
    events: Vec<Event>,
}

impl Gateway {
    pub(super) async fn store(self: &Arc<Self>, attempt: &Attempt<'_>, admitted: Admitted) -> Result<Reply, Refusal> {
        let Admitted { route, arguments, note, again, plan, decision, slot, .. } = admitted;
        drop(slot);
        let (client, arguments) = ((attempt.call.client, attempt.client), json!(arguments.values).to_string());
        let state = if decision.verdict == Verdict::Run { State::Running } else { State::Pending };
        let request =
            Request { state, note, again, ..Request::new(attempt.id, client, &route, arguments, &plan, decision.rule) };
        let mut receipt = attempt.receipt(decision, Some(&plan.reason));
        receipt.digest = Some(request.digest.clone());

        let (request, repeat) = match self.approvals.submit(request.clone(), receipt).await? {
            Submitted::Stored => {
                if request.state == State::Running {
                    self.start(
                        Recorded(()),
                        request.clone(),
                        route.clone(),
                        plan,
                        Allowance::default(),
                        attempt.listener(&route),
                    );
                } else {
                    self.preview_soon(request.id);
                    let _ = self.arrivals.send(request.view(&attempt.masker));
                }
                (request, false)
            }
            Submitted::Repeat(earlier) => {
                let decision = Decision { verdict: Verdict::Refuse, rule: Rule::Repeat };
                self.record(attempt, decision, Some(&format!("it repeats {}", earlier.id))).await?;
                (*earlier, true)
            }
            Submitted::TooManyWaiting => {
                let why = format!("{MAX_WAITING} requests already wait; withdraw one with approval_status, or wait");
                return Err(Refusal::new(Rule::TooManyWaiting, why));
            }
        };
        let wait = if attempt.call.is_held { route.limits.approval_wait.get() } else { Duration::ZERO };
        let request = self.hold(request, attempt, wait, LONGEST_HOLD).await;
        Ok(status_reply(&attempt.masker, &request, repeat))
    }

    /// Holds a call until its request is final, or until the call has taken as long as the request's state allows.
    pub(super) async fn hold(
        &self,
        mut request: Request,
        attempt: &Attempt<'_>,
        while_pending: Duration,
        while_running: Duration,
    ) -> Request {
        loop {
            let moved = self.moved.notified();
            // What was last seen is still true, if the store will not answer.
            if let Ok(Some(now)) = self.request(request.id).await {
                request = now;
            }
            let until = match request.state {
                State::Pending => attempt.started + while_pending,
                State::Running => attempt.started + while_running,
                _ => return request,
            };
            tokio::select! {
                () = moved => {}
                () = tokio::time::sleep_until(until) => return request,
                () = attempt.call.cancel.cancelled() => return request,
                () = self.closing.cancelled(), if request.state == State::Pending => return request,
            }
        }
    }

    /// Runs a request that the store holds as running, in a task that outlives its caller.
    pub(super) fn start(
        self: &Arc<Self>,
        proof: Recorded,
        request: Request,
        route: Arc<Route>,
        plan: Plan,
        allow: Allowance,
        listener: Option<Listener>,
    ) -> JoinHandle<Request> {
        let gateway = self.clone();
        self.running.spawn(async move {
            let (started, mut limits) = (Instant::now(), route.limits);
            limits.write_timeout = allow.write_timeout.unwrap_or(limits.write_timeout);
            limits.max_rows_changed = allow.max_rows_changed.unwrap_or(limits.max_rows_changed);
            let timeout = if plan.class.changes() { limits.write_timeout } else { limits.timeout };
            let budget = Budget {
                id: request.id,
                limits,
                deadline: started + timeout.get(),
                cancel: CancellationToken::new(),
                halt: gateway.halts.lock().stored.clone(),
            };
            let (terms, journal) = (
                Terms::new(request.preview.as_ref(), &allow),
                Journal::new(gateway.approvals.clone(), request.clone()),
            );
            let result = async {
                let _slot = gateway.enter(request.client, &route, &budget).await?;
                // The wait for a slot may have been long.
                gateway.recheck(&request).map_err(|obstacle| Fault::Invalid(obstacle.to_string()))?;
                let permit = Permit::new(proof, plan.class, budget, route.masker(&gateway.catalog()));
                plan.action.execute(permit.for_change(terms, journal.clone()).telling(listener)).await
            };
            let result = result.await;
            route.upstream.breaker.observe(&result, Instant::now().into_std());
            let masker = route.masker(&gateway.catalog());
            let mut outcome = Outcome::of(&masker, result, limits, started).await;
            gateway.recall.remember(request.client, std::mem::take(&mut outcome.text.given));
            gateway.finish(journal.request(), outcome).await
        })
    }

    async fn finish(&self, mut request: Request, outcome: Outcome) -> Request {
        request.state = outcome.completion.state;
        request.finished_at = Some(Timestamp::now());
        request.outcome = Some(outcome.text);
        let moved =
            Move { state: request.state, by: Actor::Daemon, digest: Some(request.reviewed_digest()), reason: None };
        let events = vec![Event::Request(moved), Event::Result(outcome.completion)];
        let ending = Ending { request: request.clone(), events };
        if let Err(error) = self.save(&ending).await {
            tracing::error!("request {} is {}, but that cannot be recorded yet: {error}", request.id, request.state);
            self.unsaved.lock().insert(request.id, ending);
        }
        self.moved.notify_waiters();
        request
    }

    async fn save(&self, ending: &Ending) -> Result<bool, StoreError> {
        self.approvals.advance(State::Running, ending.request.clone(), ending.events.clone()).await
    }

    pub(super) async fn save_unsaved(&self) {
        let endings: Vec<_> = self.unsaved.lock().values().cloned().collect();
        for ending in endings {
            if self.save(&ending).await.is_ok() {
                self.unsaved.lock().remove(&ending.request.id);
            }
        }
    }
}

/// A request's state, as its agent is told it. Nothing here says how a request is approved.
pub(super) fn status_reply(masker: &Masker, request: &Request, repeat: bool) -> Reply {
    let mut heading = json!({"status": request.state});
    if repeat {
        heading["repeat"] = true.into();
        heading["repeat_message"] = "This call did NOT run: it is the same as an earlier one, whose state follows. \
            If you mean to run it once more, pass again: true."
            .into();
    }
    heading["handle"] = json!(request.id);
    match request.state {
        State::Pending => {
            heading["expires_at"] = format!("{:.0}", request.expires_at).into();
            heading["message"] = format!(
                "Nothing has run yet: a person must review this, because {}. Poll approval_status with this handle \
                 until it is decided, and do not send it again.",
                if request.rule == Rule::ModeApproval { "this tool needs approval" } else { &request.reason }
            )
            .into();
        }
        State::Running => heading["message"] = "It is running. Poll approval_status with this handle.".into(),
        _ => {}
    }
    let heading = Masked::notice(masker, heading);
    Reply {
        text: request.outcome.iter().fold(heading, Masked::and),
        is_error: !matches!(request.state, State::Pending | State::Running | State::Completed),
        request: Some(Stage { is_repeat: repeat, ..request.stage() }),
    }
}
