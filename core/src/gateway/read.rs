//! Execution, and the path of a read that needs no person.

use super::{Admitted, Attempt, Gateway, Recorded, Refusal};
use crate::reply::shorten;
use crate::{Fault, Masked, Masker, Output, Permit, Reply, Step, sha256};
use gaterook_api::audit::{Completion, Event};
use gaterook_api::{Class, State};
use gaterook_config::Limits;
use serde_json::json;
use tokio::time::Instant;

/// What came of running an action, fit for a client.
pub(super) struct Outcome {
    pub text: Masked,
    pub completion: Completion,
}

impl Gateway {
    pub(super) async fn read(&self, attempt: &Attempt<'_>, admitted: Admitted) -> Result<Reply, Refusal> {
        let Admitted { route, plan, decision, budget, slot, .. } = admitted;
        let reason = (plan.class != Class::Read).then_some(&*plan.reason);
        let mut durable = Some(self.audit.commit(attempt.id, attempt.receipt(decision, reason)).await?);
        let listener = attempt.listener(&route);
        // Progress is a result too.
        if let Some(durable) = durable.take_if(|_| listener.is_some()) {
            durable.wait().await?;
        }
        let permit = Permit::new(Recorded(()), plan.class, budget, attempt.masker.clone());
        let result = plan.action.execute(permit.telling(listener)).await;
        drop(slot);
        route.upstream.breaker.observe(&result, Instant::now().into_std());

        let masker = &attempt.masker;
        let Outcome { mut text, completion } = Outcome::of(masker, result, route.limits, attempt.started).await;
        if let Some(durable) = durable {
            durable.wait().await?;
        }
        let is_error = completion.state != State::Completed;
        if is_error {
            let given = std::mem::take(&mut text.given);
            text = Masked::notice(masker, json!({"status": completion.state})).and(&text);
            text.given = given;
        }
        self.audit.note(attempt.id, Event::Result(completion));
        Ok(Reply { text, is_error, request: None })
    }
}

impl Outcome {
    /// A large result is masked on another thread, so that it holds up no other call.
    pub async fn of(masker: &Masker, result: Result<Output, Fault>, limits: Limits, started: Instant) -> Self {
        if !result.as_ref().is_ok_and(Output::is_large) {
            return Self::new(masker, result, &limits, started);
        }
        let own = masker.clone();
        let outcome = tokio::task::spawn_blocking(move || Self::new(&own, result, &limits, started)).await;
        let lost = || Err(Fault::Unknown("its result was lost as the daemon stopped".into()));
        outcome.unwrap_or_else(|_| Self::new(masker, lost(), &limits, started))
    }

    pub fn new(masker: &Masker, result: Result<Output, Fault>, limits: &Limits, started: Instant) -> Self {
        let rows_changed = match &result {
            Ok(Output::Changed(steps)) => Step::total(steps),
            _ => None,
        };
        let state = result.as_ref().map_or(State::Failed, Output::state);
        let (state, text, error) = match result.and_then(|out| Masked::result(masker, out, limits.max_result_bytes)) {
            Ok(text) => (state, text, None),
            Err(fault) => {
                let (state, message) = match &fault {
                    Fault::Unknown(why) => (State::Unknown, unknown_outcome(why)),
                    Fault::Partial(why) => (
                        State::Failed,
                        format!("It failed, and part of it may remain, as it cannot be rolled back: {why}"),
                    ),
                    _ => (State::Failed, format!("It failed, and changed nothing: {fault}")),
                };
                let mut error = masker.text(&fault.to_string()).into_owned();
                shorten(&mut error, 1024);
                (state, Masked::notice(masker, json!({"message": message})), Some(error))
            }
        };
        let completion = Completion {
            state,
            micros: started.elapsed().as_micros() as u64,
            bytes: text.as_str().len(),
            digest: sha256(text.as_str().as_bytes()),
            masked: text.count,
            rows_changed,
            error,
        };
        Self { text, completion }
    }
}

pub(super) fn unknown_outcome(why: &str) -> String {
    format!("It may or may not have been applied. Do not send it again before a read shows which: {why}")
}
