//! The browser's part: ask, wait at a page, and go back to the app.
//!
//! Only the operator's decision sends a browser on. Were errors sent to the app, anyone could make this address
//! forward to any other.

use super::consent::{Ask, Asker, Progress};
use super::redirect::Redirect;
use super::{WAIT, page};
use crate::public::site::Site;
use crate::public::web::{Form, Refusal};
use crate::setup::remote::Binding;
use axum::http::StatusCode;
use axum::response::{self, IntoResponse, Response};
use data_encoding::BASE64URL_NOPAD;

impl Site {
    pub(in crate::public) async fn authorize(&self, query: Result<Form, Refusal>) -> Result<Response, Refusal> {
        self.newcomers.spend()?;
        let query = query?;
        let (client_id, redirect_uri) = (query.need("client_id")?, query.need("redirect_uri")?);
        let redirect = Redirect::parse(redirect_uri).ok_or_else(|| Refusal::bad("invalid_request", Redirect::RULE))?;
        if query.need("response_type")? != "code" {
            return Err(Refusal::bad("unsupported_response_type", "the response_type must be code"));
        }
        let challenge = query.need("code_challenge")?;
        let is_a_digest = BASE64URL_NOPAD.decode(challenge.as_bytes()).is_ok_and(|digest| digest.len() == 32);
        if query.get("code_challenge_method") != Some("S256") || !is_a_digest {
            return Err(Refusal::bad("invalid_request", "the code_challenge must be made by the method S256"));
        }
        self.check_resource(&query)?;
        let app = self.app(client_id).await?;
        if !app.redirects.contains(&redirect.fingerprint) {
            return Err(Refusal::bad("invalid_request", "the redirect_uri is not one that the app registered"));
        }
        let (returns_to, mut back) = (redirect.destination(), redirect.url);
        // RFC 9207: by `iss`, an app that uses several servers knows which one answered.
        back.query_pairs_mut()
            .extend_pairs(query.get("state").map(|state| ("state", state)))
            .append_pair("iss", &self.origin.to_string());
        let binding =
            Binding { client_id: client_id.into(), redirect_uri: redirect_uri.into(), challenge: challenge.into() };
        let asker = Asker { app: app.name, publisher: app.publisher, returns_to };
        let masker = &self.daemon.gateway.catalog().masker;
        let (own, masked) = (asker.shown(str::to_owned), asker.shown(|text| masker.secrets_only(text)));
        let ticket = self.enqueue(Ask { own, masked, back, binding })?;
        // To a page of its own, which can be loaded again without asking again.
        Ok(response::Redirect::to(&format!("{WAIT}?ticket={ticket}")).into_response())
    }

    pub(in crate::public) fn wait(&self, ticket: &str) -> Response {
        match self.queue.collect(ticket) {
            Some(Progress::Waiting { id, code, ask }) => page::consent(id, &code, &ask.own, &self.endpoint),
            Some(Progress::Decided(back)) => response::Redirect::to(back.as_str()).into_response(),
            None => page::refused(self.failures.spend().err().unwrap_or_else(gone)),
        }
    }

    /// The page loads itself again on any answer but 204.
    pub(in crate::public) fn poll(&self, ticket: &str) -> Result<Response, Refusal> {
        let is_decided = self.queue.is_decided(ticket).ok_or_else(gone)?;
        Ok(if is_decided { StatusCode::OK } else { StatusCode::NO_CONTENT }.into_response())
    }
}

fn gone() -> Refusal {
    Refusal::new(StatusCode::GONE, "invalid_request", "this sign-in has expired, or is already finished")
}
