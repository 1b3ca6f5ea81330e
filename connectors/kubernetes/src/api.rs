//! Requests to the API server, and what its refusals mean.

use crate::plugin;
use gaterook_config::{Connection, Invalid, Server};
use gaterook_core::Fault;
use gaterook_net::outbound::{because, whole_body};
use gaterook_net::{Access, Login};
use jiff::Timestamp;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use std::sync::Arc;
use tokio::sync::Mutex;
use url::Url;

const MAX_ANSWER_BYTES: usize = 32 << 20;

pub struct Api {
    login: Arc<Login>,
    connection: Connection,
    base: Url,
    session: Mutex<Option<Arc<Session>>>,
}

/// One credential, and the links that were opened with it.
struct Session {
    login: Arc<Login>,
    client: Client,
    expires: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Request {
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    accept: &'static str,
    /// Its media type and its body.
    patch: Option<(&'static str, String)>,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Value,
}

impl Request {
    pub fn to<T: Into<String>>(path: impl IntoIterator<Item = T>) -> Self {
        Self {
            path: path.into_iter().map(Into::into).collect(),
            query: Vec::new(),
            accept: "application/json",
            patch: None,
        }
    }

    pub fn child(mut self, name: &str) -> Self {
        self.path.push(name.into());
        self
    }

    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    pub fn with_any(self, key: &'static str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(key, value))
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn patching(self, media_type: &'static str, body: &Value) -> Self {
        Self { patch: Some((media_type, body.to_string())), ..self }
    }
}

impl Api {
    pub fn new(server: &Server, connection: &Connection, access: Access) -> Result<Self, Invalid> {
        let login = Login::new(server, connection, access)?.taking(&[])?;
        let base = login.base_url()?;
        login.guard(&base, true).check_url(&base).map_err(Invalid)?;
        connection.kubernetes.exec.iter().try_for_each(plugin::check)?;
        Ok(Self { login, connection: connection.clone(), base, session: Mutex::default() })
    }

    /// Calls that arrive together wait for one run of the plugin.
    async fn session(&self) -> Result<Arc<Session>, Fault> {
        let mut held = self.session.lock().await;
        if let Some(session) = held.clone().filter(|it| it.expires.is_none_or(|at| Timestamp::now() < at)) {
            return Ok(session);
        }
        let (login, expires) = match &self.connection.kubernetes.exec {
            Some(exec) => plugin::log_in(exec, &self.connection, &self.login).await?,
            None => (self.login.clone(), None),
        };
        let client = login.http_client(&self.base, true).await?;
        Ok(held.insert(Arc::new(Session { login, client, expires })).clone())
    }

    fn build(&self, client: &Client, request: &Request, token: Option<&SecretString>) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().iter_mut().for_each(|path| _ = path.pop_if_empty().extend(&request.path));
        request.query.iter().for_each(|(key, value)| _ = url.query_pairs_mut().append_pair(key, value));
        let builder = match &request.patch {
            Some((media_type, body)) => {
                client.request(Method::PATCH, url).header(CONTENT_TYPE, *media_type).body(body.clone())
            }
            None => client.get(url),
        };
        token
            .into_iter()
            .fold(builder.header(ACCEPT, request.accept), |builder, token| builder.bearer_auth(token.expose_secret()))
    }

    /// For a read or a dry run, which is sent once more if a newer credential can be had.
    pub async fn open(&self, request: &Request) -> Result<Response, Fault> {
        for is_last in [false, true] {
            let session = self.session().await?;
            let token = session.login.password().await?;
            let sent = self.build(&session.client, request, token.as_ref()).send().await;
            let response = sent.map_err(|cause| Fault::Outage(because(cause)));
            if response.as_ref().is_ok_and(|it| it.status() != StatusCode::UNAUTHORIZED) {
                return response;
            }
            response?;
            self.session.lock().await.take_if(|held| Arc::ptr_eq(held, &session));
            let has_newer = match &token {
                _ if self.connection.kubernetes.exec.is_some() => true,
                Some(token) => session.login.has_newer(token).await,
                None => false,
            };
            if is_last || !has_newer {
                break;
            }
        }
        Err(Fault::Outage("the cluster does not accept the credential".into()))
    }

    pub async fn ask(&self, request: &Request) -> Result<Answer, Fault> {
        Answer::read(self.open(request).await?).await
    }

    pub async fn get(&self, request: &Request) -> Result<Value, Fault> {
        self.ask(request).await?.into_body()
    }

    /// A change has a link of its own, since a pooled one that has died leaves a doubt. Nothing is sent yet.
    pub async fn prepare(&self, request: &Request) -> Result<RequestBuilder, Fault> {
        let login = &self.session().await?.login;
        Ok(self.build(&login.http_client(&self.base, true).await?, request, login.password().await?.as_ref()))
    }
}

impl Answer {
    pub async fn read(response: Response) -> Result<Self, Fault> {
        let (status, bytes) = (response.status(), whole_body(response, MAX_ANSWER_BYTES).await);
        let too_long = || Fault::Rejected("the cluster's answer is over 32 MiB; narrow it with a selector".into());
        let bytes = bytes.map_err(|cause| Fault::Outage(because(cause)))?.ok_or_else(too_long)?;
        match serde_json::from_slice(&bytes).ok().filter(Value::is_object) {
            None if status.is_success() => {
                Err(Fault::Outage("its URL does not answer as a Kubernetes API does".into()))
            }
            body => Ok(Self { status, body: body.unwrap_or_default() }),
        }
    }

    pub fn into_body(self) -> Result<Value, Fault> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.fault()) }
    }

    pub fn fault(&self) -> Fault {
        match self.body["message"].as_str() {
            _ if self.status == StatusCode::GONE => Fault::Invalid(crate::cursor::EXPIRED.into()),
            Some(_) if self.status == StatusCode::UNPROCESSABLE_ENTITY && self.causes().next().is_some() => {
                let faults = self.causes().map(|(field, message)| format!("{field}: {}", without_dump(message)));
                Fault::Rejected(format!("the cluster finds it invalid: {}", Vec::from_iter(faults).join("; ")))
            }
            Some(message) => Fault::Rejected(format!("the cluster answered {}: {message}", self.status.as_u16())),
            None if self.status.is_server_error() => Fault::Outage(format!("the cluster answered {}", self.status)),
            None => Fault::Rejected(format!("the cluster answered {}", self.status)),
        }
    }

    /// Each field that a refusal names, with what it says of it.
    pub fn causes(&self) -> impl Iterator<Item = (&str, &str)> {
        let causes = self.body["details"]["causes"].as_array().into_iter().flatten();
        causes.filter_map(|cause| cause["field"].as_str().zip(cause["message"].as_str()))
    }
}

/// A refusal may quote a whole pod before its reason, or a diff of one after it.
fn without_dump(message: &str) -> &str {
    let line = message.lines().next().unwrap_or_default();
    line.rsplit_once("}: ").filter(|_| line.starts_with("Invalid value: ")).map_or(line, |(_, reason)| reason)
}
