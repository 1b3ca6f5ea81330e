//! The operator's own calls. They take the same path as an agent's; `explain` leaves it after the decision.

use super::{Attempt, Call, Gateway, builtin};
use crate::ClientId;
use gaterook_api::routes::{Played, Trial};
use gaterook_api::{Explanation, Failure, FailureKind, Rule, Verdict};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

impl Gateway {
    pub async fn play(self: &Arc<Self>, trial: Trial, cancel: CancellationToken) -> Result<Played, Failure> {
        let reply = self.call(self.as_playground(trial, cancel)?).await;
        let reply = reply.map_err(|unknown| FailureKind::NotFound.because(unknown))?;
        let result = serde_json::from_str(reply.text.as_str()).map_err(|cause| FailureKind::Failed.because(cause))?;
        Ok(Played { result, is_error: reply.is_error })
    }

    /// It may read the server's catalogue. It runs nothing, records nothing, and counts against no rate.
    pub async fn explain(&self, trial: Trial, cancel: CancellationToken) -> Result<Explanation, Failure> {
        let (catalog, call) = (self.catalog(), self.as_playground(trial, cancel)?);
        let mut attempt = Attempt::new(&catalog, &call).map_err(|unknown| FailureKind::NotFound.because(unknown))?;
        let scope = attempt.authenticate().map_err(|refusal| FailureKind::NotFound.because(refusal.why))?;
        let (mut levels, mut mode) = (&scope.levels, None);
        let decided = async {
            if builtin::find(&call.tool).is_some() {
                return Ok((Verdict::Run, Rule::BuiltIn, "every endpoint has it".into()));
            }
            let route = attempt.route(scope)?;
            (levels, mode) = (&route.levels, Some(route.standing().mode));
            let admitted = self.admit(&mut attempt, route.clone()).await?;
            Ok((admitted.decision.verdict, admitted.decision.rule, admitted.plan.reason.into_owned()))
        };
        let (decision, rule, reason) =
            decided.await.unwrap_or_else(|refusal: super::Refusal| (Verdict::Refuse, refusal.rule, refusal.why));
        let reason = attempt.masker.text(&reason).into();
        Ok(Explanation {
            decision,
            rule,
            reason,
            connection: attempt.connection,
            class: attempt.class,
            mode,
            limits: levels.view(),
        })
    }

    fn as_playground(
        &self,
        Trial { endpoint, tool, arguments }: Trial,
        cancel: CancellationToken,
    ) -> Result<Call, Failure> {
        match &self.catalog().scopes {
            scopes if !scopes.contains_key(&endpoint) => Err(Failure::missing("endpoint", &endpoint, scopes.keys())),
            // The caller is the one who would have to approve.
            _ => Ok(Call { is_held: false, ..Call::new(ClientId::playground(&endpoint), tool, arguments, cancel) }),
        }
    }
}
