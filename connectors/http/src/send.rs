//! Sends a request, and reads as much of the answer as can be shown.

use crate::auth::Token;
use crate::request::Request;
use crate::rules::{Path, Rules};
use async_trait::async_trait;
use gaterook_api::effect::Preview;
use gaterook_api::{Class, State};
use gaterook_config::http::Auth;
use gaterook_core::{Action, Budget, Fault, Heard, Output, Permit, Report};
use gaterook_net::Login;
use gaterook_net::outbound::because;
use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Client, Method, Response, StatusCode};
use secrecy::SecretString;
use serde_json::{Map, json};
use std::sync::Arc;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

const MAX_REDIRECTS: usize = 5;
const SHOWN_HEADERS: [&str; 5] = ["content-type", "etag", "link", "location", "retry-after"];

pub struct Api {
    pub login: Arc<Login>,
    pub base: Url,
    pub rules: Rules,
    pub auth: Auth,
    pub headers: HeaderMap,
    pub foreign_redirects: bool,
    pub token: Mutex<Option<Token>>,
    pub pooled: OnceCell<Client>,
}

pub struct Exchange {
    pub api: Arc<Api>,
    pub request: Request,
    pub is_chosen: bool,
}

impl Api {
    /// With the secret that it carries. A change has a link of its own, since a pooled one that has died leaves a doubt.
    async fn prepare(
        &self,
        request: &Request,
        changes: bool,
    ) -> Result<(Client, reqwest::Request, Option<SecretString>), Fault> {
        let new = || self.login.http_client(&self.base, true);
        let client = if changes { new().await? } else { self.pooled.get_or_try_init(new).await?.clone() };
        let mut headers = request.headers.clone();
        headers.extend(self.headers.clone());
        headers.remove(if let Auth::Header(name) = &self.auth { name } else { "authorization" });
        let builder = client.request(request.method.clone(), request.url(&self.base)).headers(headers);
        let (builder, secret) =
            self.authorize(request.body.iter().fold(builder, |builder, body| builder.body(body.clone()))).await?;
        Ok((client, builder.build().map_err(|cause| Fault::Outage(because(cause)))?, secret))
    }

    pub async fn read(&self, mut request: Request, is_chosen: bool) -> Result<Response, Fault> {
        let outage = |cause| Fault::Outage(because(cause));
        let (mut foreign, mut may_renew, mut redirects) = (None::<Url>, true, 0);
        loop {
            let response = match &foreign {
                Some(url) => {
                    let sent = self
                        .login
                        .http_client(url, false)
                        .await?
                        .request(request.method.clone(), url.clone())
                        .send()
                        .await;
                    sent.map_err(|cause| Fault::Rejected(format!("its redirect was not followed: {}", because(cause))))?
                }
                None => {
                    let (client, ready, secret) = self.prepare(&request, false).await?;
                    let response = client.execute(ready).await.map_err(outage)?;
                    if response.status() == StatusCode::UNAUTHORIZED
                        && std::mem::take(&mut may_renew)
                        && self.renew(secret).await
                    {
                        continue;
                    }
                    response
                }
            };
            redirects += 1;
            let follows = response.status().is_redirection()
                && redirects <= MAX_REDIRECTS
                && [Method::GET, Method::HEAD].contains(&request.method);
            let location = response.headers().get(LOCATION).and_then(|it| response.url().join(it.to_str().ok()?).ok());
            let Some(next) = location.filter(|_| follows) else { return Ok(response) };
            // Once it has left, a stranger must not be able to send it back with the credential.
            if next.origin() != self.base.origin() && self.foreign_redirects {
                foreign = Some(next);
                continue;
            }
            let under = next
                .path()
                .strip_prefix(self.base.path().trim_end_matches('/'))
                .filter(|_| foreign.is_none() && next.origin() == self.base.origin());
            let is_open = |path: &Path| {
                self.rules.class(&request.method, path, is_chosen && path.segments == request.path.segments)
                    == Class::Read
            };
            let Some(path) = under.and_then(|path| Path::parse(path).ok()).filter(is_open) else { return Ok(response) };
            (request.path, request.query) = (path, next.query_pairs().into_owned().collect());
            if request.overrides_its_method() {
                return Ok(response);
            }
        }
    }

    /// Once, whatever comes of it.
    async fn write(&self, request: &Request, budget: &Budget) -> Result<Response, Fault> {
        let (client, ready, secret) = budget.limit(self.prepare(request, true)).await?;
        budget.check()?;
        match budget.limit(async { Ok(client.execute(ready).await) }).await {
            Ok(Ok(response)) if response.status() == StatusCode::UNAUTHORIZED => {
                self.renew(secret).await;
                Ok(response)
            }
            Ok(Ok(response)) => Ok(response),
            Ok(Err(cause)) if cause.is_connect() => Err(Fault::Outage(because(cause))),
            Ok(Err(cause)) => Err(Fault::Unknown(because(cause))),
            Err(fault) => Err(Fault::Unknown(fault.to_string())),
        }
    }
}

#[async_trait]
impl Action for Exchange {
    async fn preview(&self, _: &Budget) -> Result<Preview, Fault> {
        Ok(Preview::unknown("what a request does cannot be worked out; read it"))
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let mut response = match permit.may_change() {
            true => self.api.write(&self.request, &permit).await?,
            false => permit.limit(self.api.read(self.request.clone(), self.is_chosen)).await?,
        };
        let (status, header) = (response.status(), |name| response.headers().get(name)?.to_str().ok());
        let mut about = Map::from_iter([("http_status".into(), json!(status.as_u16()))]);
        about.extend(SHOWN_HEADERS.iter().filter_map(|name| Some((name.replace('-', "_"), json!(header(*name)?)))));
        let mut body = Heard::new(&permit);
        body.is_json = header(CONTENT_TYPE.as_str()).is_some_and(|kind| kind.contains("json"));
        let state = match status.as_u16() {
            ..400 => State::Completed,
            500 | 502 | 504.. if permit.may_change() => State::Unknown,
            _ => State::Failed,
        };
        if state == State::Unknown {
            about.insert(
                "message".into(),
                "The server failed, and may have applied it. Do not send it again before a read shows which".into(),
            );
        }
        let read = async {
            // The chunks are already decoded, so this bounds a compressed body too.
            while response
                .chunk()
                .await
                .map_err(|cause| Fault::Rejected(because(cause)))?
                .is_some_and(|chunk| body.push(&chunk))
            {}
            Ok(())
        };
        match permit.limit(read).await {
            Ok(()) => {}
            // The status of a change is its outcome, whatever becomes of the body.
            Err(fault) if permit.may_change() => {
                body.break_off();
                about.insert("body_error".into(), fault.to_string().into());
            }
            Err(fault) => return Err(fault),
        }
        Ok(Output::Report(Report { state, about, parts: vec![("body", body)] }))
    }
}
