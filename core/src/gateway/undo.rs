//! Takes a change back, for the operator alone. An undo is a request of the playground's, reviewed like any other.

use super::Gateway;
use crate::catalog::Route;
use crate::{ClientId, Image, ImageState, Plan, Request, Submitted, decide, random};
use gaterook_api::audit::Receipt;
use gaterook_api::effect::Preview;
use gaterook_api::{CallId, Failure, FailureKind, RequestView, Rule, State, Verdict};
use jiff::Timestamp;
use serde_json::json;

impl Gateway {
    pub async fn propose_undo(&self, undone: CallId) -> Result<RequestView, Failure> {
        let (catalog, image) = (self.catalog(), self.usable_image(undone).await?);
        let of = &image.of;
        // Its own endpoint if that will still do, and otherwise any that has the connection.
        let ways = std::iter::once(&of.endpoint).chain(catalog.scopes.keys()).map(ClientId::playground);
        let mut ways = ways.filter_map(|client| {
            Some((client, catalog.valid_client(client)?, catalog.route(client, &of.connection, &of.tool)?))
        });
        let (client, view, route) = ways
            .find(|(.., route)| decide(&route.standing(), of.class, false).verdict != Verdict::Refuse)
            .ok_or_else(|| {
                FailureKind::Refused.because(format!(
                    "no endpoint takes changes to `{}` now; is it paused, or {} off?",
                    of.connection, of.tool
                ))
            })?;
        let plan = self.plan_undo(&image, route).await?;
        let id = CallId::new(Timestamp::now(), u64::from_ne_bytes(random()));
        let preview = self.preview(id, route, &plan).await;
        let preview = preview.map_err(|fault| {
            FailureKind::Conflict.because(catalog.masker.secrets_only(&format!("it cannot be undone: {fault}")))
        })?;

        let arguments = json!({"undo": undone});
        let request = Request::new(id, (client, view), route, arguments.to_string(), &plan, Rule::Undo);
        let request = Request { undoes: Some(undone), again: true, ..request };
        let receipt = Receipt {
            client: view.name.clone(),
            endpoint: view.endpoint.clone(),
            connection: Some(of.connection.clone()),
            tool: "undo".into(),
            arguments,
            class: Some(plan.class),
            decision: Verdict::Review,
            rule: Rule::Undo,
            reason: Some(request.reason.clone()),
            digest: Some(request.digest.clone()),
            trace: None,
        };
        match self.approvals.submit(request.clone(), receipt).await? {
            Submitted::Stored => Ok(self.attach(request, preview).await?.view(&catalog.masker)),
            _ => Err(FailureKind::Conflict.because("too many of the playground's requests wait; deny some first")),
        }
    }

    pub(super) async fn usable_image(&self, id: CallId) -> Result<Image, Failure> {
        let image = self
            .approvals
            .image(id)
            .await?
            .filter(|image| image.of.undo_until.is_some_and(|until| Timestamp::now() < until));
        let why = match image {
            Some(image @ Image { state: ImageState::Ready, .. }) => return Ok(image),
            Some(Image { state: ImageState::Spent, .. }) => "it has been undone already, or its undo is running".into(),
            Some(Image { state: ImageState::Prepared, .. }) => "it is not known to have committed".into(),
            Some(Image { state: ImageState::Void, .. }) => "it was rolled back".into(),
            None => match self.request(id).await? {
                Some(request) if request.state != State::Completed => format!("its state is `{}`", request.state),
                Some(Request { preview: Some(Preview { no_undo: Some(why), .. }), .. }) => why,
                _ => {
                    "no image of it is kept: it changed nothing, was not captured, or is older than undo_window".into()
                }
            },
        };
        Err(FailureKind::Conflict.because(format!("{id} cannot be undone: {why}")))
    }

    pub(super) async fn plan_undo(&self, image: &Image, route: &Route) -> Result<Plan, Failure> {
        if image.of.target != route.upstream.target {
            let why = format!("it ran on {}, and `{}` now leads elsewhere", image.of.target, image.of.connection);
            return Err(FailureKind::Conflict.because(why));
        }
        route.upstream.connector.undo(&image.bytes).await.map_err(|fault| FailureKind::Failed.because(fault))
    }
}
