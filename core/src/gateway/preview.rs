//! Works out a waiting change's effect for its reviewer. Nothing of it reaches the agent: it runs apart from the
//! call, takes none of the connection's slots, and is not seen by the breaker.

use super::Gateway;
use crate::catalog::Route;
use crate::reply::shorten;
use crate::{Budget, Fault, Freshness, Masker, Plan, Request};
use gaterook_api::audit::Event;
use gaterook_api::effect::Preview;
use gaterook_api::{CallId, Failure, State};
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const LONGEST: Duration = Duration::from_secs(10);
/// For each value in a sample.
const SHOWN_BYTES: usize = 200;

impl Gateway {
    pub(super) fn preview_soon(self: &Arc<Self>, id: CallId) {
        let gateway = self.clone();
        tokio::spawn(async move { gateway.previewed(id, false).await });
    }

    /// The request, with its effect if it is a change that waits.
    pub(super) async fn previewed(&self, id: CallId, refresh: bool) -> Result<Request, Failure> {
        let turn = {
            let mut turns = self.previewing.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&id).and_then(std::sync::Weak::upgrade).unwrap_or_default();
            turns.insert(id, Arc::downgrade(&turn));
            turn
        };
        let _turn = turn.lock().await;
        let request = self.existing(id).await?;
        if request.state != State::Pending || !request.class.changes() || (request.preview.is_some() && !refresh) {
            return Ok(request);
        }
        let unknown = |why: &dyn std::fmt::Display| Preview::unknown(format!("the preview failed: {why}"));
        let preview = match self.plan_again(&request, Freshness::Recent).await {
            Ok((route, plan)) => self.preview(id, &route, &plan).await.unwrap_or_else(|fault| unknown(&fault)),
            Err(obstacle) => unknown(&obstacle),
        };
        self.attach(request, preview).await
    }

    pub(super) async fn preview(&self, id: CallId, route: &Route, plan: &Plan) -> Result<Preview, Fault> {
        let deadline = Instant::now() + route.limits.timeout.get().min(LONGEST);
        let halt = self.halts.lock().reads.clone();
        let budget = Budget { id, limits: route.limits, deadline, cancel: self.closing.child_token(), halt };
        // The connector's own reads stop at the deadline, and it may still have something to say.
        let late = Budget { deadline: deadline + Duration::from_millis(500), ..budget.clone() };
        late.limit(plan.action.preview(&budget)).await
    }

    /// Makes the effect part of what an approval must quote.
    pub(super) async fn attach(&self, mut request: Request, mut preview: Preview) -> Result<Request, Failure> {
        preview.at = Timestamp::now();
        mask(&mut preview, &self.catalog().masker.with_personal_data(false));
        let counts = preview.impacts.iter().filter(|impact| !impact.cascade || impact.count.known() != Some(0));
        let counts = counts.map(|impact| format!("{} {} {}", impact.verb, impact.count, impact.target));
        let effect = counts.chain((!preview.unknown.is_empty()).then(|| "unknown".into())).collect();
        let can_be_undone = preview.no_undo.is_none();
        request.preview = Some(preview);
        let (id, event) = (request.id, Event::Previewed { digest: request.reviewed_digest(), effect, can_be_undone });
        match self.approvals.advance(State::Pending, request.clone(), vec![event]).await? {
            true => Ok(request),
            false => self.existing(id).await,
        }
    }
}

/// The reviewer must be able to tell whose row it is, so personal data stays. No API shows a credential.
fn mask(preview: &mut Preview, masker: &Masker) {
    let hide = |text: &mut String| *text = masker.text_with_binary(text);
    for sample in preview.impacts.iter_mut().flat_map(|impact| &mut impact.samples) {
        for field in &mut sample.fields {
            field.before.iter_mut().chain(&mut field.after).chain([&mut field.name]).for_each(hide);
            field.skip_to_difference();
        }
        sample.key.iter_mut().for_each(hide);
        let values = sample.fields.iter_mut().flat_map(|field| [&mut field.before, &mut field.after]);
        values.chain([&mut sample.key]).flatten().for_each(|value| shorten(value, SHOWN_BYTES));
    }
    let Preview { unknown, warnings, no_undo, .. } = preview;
    for sentence in unknown.iter_mut().chain(warnings).chain(no_undo) {
        hide(sentence);
        shorten(sentence, 1000);
    }
}
