//! The reviewer's side of a stored action, and the ways in which one ends without running.

use super::read::unknown_outcome;
use super::{Gateway, Recorded, Refusal};
use crate::catalog::Route;
use crate::reply::shorten;
use crate::{Arguments, Fault, Freshness, Masked, Plan, Request, Selection, StoreError, decide};
use gaterook_api::audit::{Actor, Event, Move};
use gaterook_api::routes::Approve;
use gaterook_api::{Allowance, CallId, Failure, FailureKind, RequestView, Rule, State, Verdict};
use gaterook_config::Overrides;
use jiff::Timestamp;
use serde_json::json;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Why a stored action cannot run.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
    /// It can never run as it was reviewed.
    #[error("{0}")]
    Stale(String),
    /// It may run later.
    #[error("{0}")]
    ForNow(String),
}

impl Gateway {
    pub async fn requests(&self, selection: Selection) -> Result<Vec<RequestView>, StoreError> {
        let masker = &self.catalog().masker;
        Ok(self.approvals.find(selection).await?.iter().map(|request| request.view(masker)).collect())
    }

    pub async fn show(&self, id: CallId, refresh: bool) -> Result<RequestView, Failure> {
        Ok(self.previewed(id, refresh).await?.view(&self.catalog().masker))
    }

    /// Makes every check again, then runs the stored action and waits for it. `digest` is what the reviewer saw.
    ///
    /// Run this to its end: dropped midway, it may leave a request that is running and never starts.
    pub async fn approve(self: &Arc<Self>, approval: Approve, by: Actor) -> Result<RequestView, Failure> {
        let Approve { id, digest, allow, confirmed } = approval;
        let Allowance { write_timeout, max_rows_changed, .. } = allow;
        Overrides { write_timeout, max_rows_changed, ..Overrides::default() }.validate()?;
        self.previewed(id, false).await?;
        let mut request = self.pending(id).await?;
        if digest != request.reviewed_digest() {
            return Err(
                FailureKind::Conflict.because("that digest is not of this request and its effect; show it again")
            );
        } else if request.view(&self.catalog().masker).needs_confirmation(&allow)
            && confirmed.as_ref() != Some(&request.connection)
        {
            let why = format!("it is on prod and cannot be undone; confirm that with --confirm {}", request.connection);
            return Err(FailureKind::Refused.because(why));
        }
        let (route, plan) = match self.plan_again(&request, Freshness::Now).await {
            Ok(ready) => ready,
            Err(Obstacle::ForNow(why)) => return Err(FailureKind::Refused.because(format!("it still waits: {why}"))),
            Err(Obstacle::Stale(why)) => {
                self.end(request, State::Invalidated, Actor::Daemon, Some(&why)).await?;
                return Err(self.already_decided(id).await);
            }
        };
        // Asking the server took time, and the window may have closed.
        self.pending(id).await?;
        request.state = State::Running;
        let approved = Move { state: State::Running, by, digest: Some(digest), reason: allow.describe() };
        if !self.approvals.advance(State::Pending, request.clone(), vec![Event::Request(approved)]).await? {
            return Err(self.already_decided(id).await);
        }
        self.moved.notify_waiters();
        let finished = self.start(Recorded(()), request, route, plan, allow, None).await;
        Ok(finished.map_err(|panic| FailureKind::Failed.because(panic))?.view(&self.catalog().masker))
    }

    pub async fn deny(&self, id: CallId, reason: Option<&str>, by: Actor) -> Result<(), Failure> {
        match self.end(self.pending(id).await?, State::Denied, by, reason).await? {
            true => Ok(()),
            false => Err(self.already_decided(id).await),
        }
    }

    /// Ends every waiting request, as when the audit is found damaged.
    pub async fn invalidate_all(&self, why: &str) -> Result<(), StoreError> {
        for request in self.approvals.find(Selection::InState(State::Pending)).await? {
            self.end(request, State::Invalidated, Actor::Daemon, Some(why)).await?;
        }
        Ok(())
    }

    pub(super) async fn invalidate_stale(&self) -> Result<(), StoreError> {
        for request in self.approvals.find(Selection::InState(State::Pending)).await? {
            if let Err(Obstacle::Stale(why)) = self.recheck(&request) {
                self.end(request, State::Invalidated, Actor::Daemon, Some(&why)).await?;
            }
        }
        Ok(())
    }

    /// Expires and forgets requests, until the gateway closes.
    pub async fn keep_house(&self) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for second in 0_u64.. {
            if self.closing.run_until_cancelled(ticks.tick()).await.is_none() {
                return;
            }
            self.save_unsaved().await;
            let chores = async {
                for request in self.approvals.find(Selection::Overdue(Timestamp::now())).await? {
                    self.expire_if_due(request).await?;
                }
                if second % 60 == 0 {
                    self.throttle.tidy(Instant::now());
                    self.recall.tidy(Instant::now());
                    self.approvals.forget(crate::time_at_least()).await?;
                }
                Ok::<_, StoreError>(())
            };
            if let Err(error) = chores.await {
                tracing::debug!("housekeeping will be tried again: {error}");
            }
        }
    }

    /// The checks that need no server: the client, the scope, the connection's version and the decision.
    pub(super) fn recheck(&self, request: &Request) -> Result<Arc<Route>, Obstacle> {
        let catalog = self.catalog();
        let stale = |why: &str| Err(Obstacle::Stale(why.into()));
        if catalog.valid_client(request.client).is_none() {
            return stale("its client was revoked or has expired");
        }
        let Some(route) = catalog.route(request.client, &request.connection, &request.tool) else {
            return stale("its connection is no longer on its endpoint");
        };
        if request.digest_for(route, request.class) != request.digest {
            return stale("its connection or tool was changed after it was sent");
        }
        let decision = decide(&route.standing(), request.class, request.probes_masked);
        match (decision.verdict, decision.rule) {
            (Verdict::Refuse, Rule::Paused) => Err(Obstacle::ForNow("its connection or endpoint is paused".into())),
            (Verdict::Refuse, rule) => stale(&Refusal::by_rule(rule, route, None).why),
            (Verdict::Review, _) if request.rule == Rule::ModeBypass => stale("the bypass ended before it could run"),
            _ => Ok(route.clone()),
        }
    }

    /// Every check again.
    pub(super) async fn plan_again(
        &self,
        request: &Request,
        freshness: Freshness,
    ) -> Result<(Arc<Route>, Plan), Obstacle> {
        let route = self.recheck(request)?;
        if self.closing.is_cancelled() {
            return Err(Obstacle::ForNow("the daemon is stopping".into()));
        }
        if let Some(undone) = request.undoes {
            let plan = async { self.plan_undo(&self.usable_image(undone).await?, &route).await };
            return plan.await.map(|plan| (route.clone(), plan)).map_err(|failure| Obstacle::Stale(failure.message));
        }
        let arguments = Arguments::check(route.tool.params.iter(), &request.parsed_arguments());
        let arguments =
            arguments.and_then(|given| self.recall_tags(request.client, route.tool, given)).map_err(Obstacle::Stale)?;
        let planning = route.upstream.connector.plan(route.tool, &arguments, freshness);
        let masked = |fault: &Fault| self.catalog().masker.text(&fault.to_string()).into_owned();
        match tokio::time::timeout(route.limits.timeout.get(), planning).await.unwrap_or(Err(Fault::Deadline)) {
            Ok(plan) if (plan.class, plan.probes_masked) == (request.class, request.probes_masked) => Ok((route, plan)),
            Ok(plan) => Err(Obstacle::Stale(format!("it was sent as {} and is now {}", request.class, plan.class))),
            Err(fault @ (Fault::Invalid(_) | Fault::Rejected(_))) => Err(Obstacle::Stale(masked(&fault))),
            Err(fault) => Err(Obstacle::ForNow(masked(&fault))),
        }
    }

    /// Moves a request to a final state that no answer to its execution led to. False if it had moved already.
    pub(super) async fn end(
        &self,
        mut request: Request,
        state: State,
        by: Actor,
        reason: Option<&str>,
    ) -> Result<bool, StoreError> {
        let masker = &self.catalog().masker;
        let mut reason = reason.map(|reason| masker.text(reason).into_owned());
        reason.iter_mut().for_each(|reason| shorten(reason, 400));
        let why = reason.as_deref();
        let message = match state {
            State::Denied => format!(
                "Nothing has run: the reviewer denied it{}. Do not send it again unchanged.",
                why.map_or(String::new(), |why| format!(", saying: {why}"))
            ),
            State::Expired => "Nothing has run: nobody decided in time. Ask whether to send it again.".into(),
            State::Withdrawn => "Nothing has run: you withdrew it.".into(),
            State::Completed => format!("It was committed: {}.", why.unwrap_or_default()),
            State::Failed => format!("It failed, and changed nothing: {}.", why.unwrap_or_default()),
            State::Unknown => unknown_outcome(why.unwrap_or_default()),
            _ => format!("Nothing has run, and it no longer can: {}.", why.unwrap_or_default()),
        };
        let from = std::mem::replace(&mut request.state, state);
        request.finished_at = Some(Timestamp::now());
        request.outcome = Some(Masked::notice(masker, json!({"message": message})));
        let event = Event::Request(Move { state, by, digest: None, reason });
        let moved = self.approvals.advance(from, request, vec![event]).await?;
        self.moved.notify_waiters();
        Ok(moved)
    }

    /// True if its time has passed, whoever then moved it.
    pub(super) async fn expire_if_due(&self, request: Request) -> Result<bool, StoreError> {
        let due = request.state == State::Pending && Timestamp::now() >= request.expires_at;
        if due {
            self.end(request, State::Expired, Actor::Daemon, None).await?;
        }
        Ok(due)
    }

    pub(super) async fn existing(&self, id: CallId) -> Result<Request, Failure> {
        let missing = || format!("there is no request {id}; finished ones are kept for an hour, and then in the audit");
        self.request(id).await?.ok_or_else(|| FailureKind::NotFound.because(missing()))
    }

    async fn pending(&self, id: CallId) -> Result<Request, Failure> {
        let request = self.existing(id).await?;
        if request.state != State::Pending || self.expire_if_due(request.clone()).await? {
            return Err(self.already_decided(id).await);
        }
        Ok(request)
    }

    async fn already_decided(&self, id: CallId) -> Failure {
        self.existing(id)
            .await
            .map_or_else(|failure| failure, |request| request.view(&self.catalog().masker).not_waiting())
    }
}
