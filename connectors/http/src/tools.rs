//! The tools, and the class of each call.

use crate::operation::Typed;
use crate::request::{Request, pairs};
use crate::rules::{METHODS, Path, Rules, allowed, method_of};
use crate::send::{Api, Exchange};
use async_trait::async_trait;
use gaterook_api::{Checkup, Class};
use gaterook_config::http::Auth;
use gaterook_config::{Connection, Invalid, Name, Server};
use gaterook_core::{Arguments, Connector, Effect, Fault, Freshness, Kind, Param, Plan, Tool, kept};
use gaterook_net::{Access, Login};
use reqwest::header::HeaderName;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use std::sync::Arc;
use url::Url;

const PATH: Param =
    Param::required("path", Kind::Text { max_bytes: 8192 }, "Under the connection's URL, as in /orders/7");
const QUERY: Param = Param::optional("query", Kind::Object, "Parameters by name");
const HEADERS: Param = Param::optional("headers", Kind::Object, "Such as Accept. The gateway adds the credential");
const METHOD: Param = Param::required("method", Kind::Choice(&METHODS), "The method");
const BODY: Param = Param::optional("body", Kind::Object, "Sent as JSON");
const TEXT: Param =
    Param::optional("text", Kind::Text { max_bytes: 1 << 20 }, "Any other body, with its Content-Type in `headers`");

const GET: Tool = Tool {
    name: "http_get",
    description: "GET a path of an API. list_connections shows which are allowed.",
    effect: Effect::Reads,
    params: &[PATH, QUERY, HEADERS],
};
const REQUEST: Tool = Tool {
    name: "http_request",
    description: "Send another request to an API. One that may change something waits for a person, and is sent once: call \
                  this once, and poll approval_status.",
    effect: Effect::Either,
    params: &[METHOD, PATH, QUERY, HEADERS, BODY, TEXT],
};

struct Tools {
    api: Arc<Api>,
    allowed: Vec<String>,
    typed: Vec<Typed>,
    tools: &'static [Tool],
}

pub fn connector(
    name: &Name,
    server: &Server,
    connection: &Connection,
    access: Access,
) -> Result<Arc<dyn Connector>, Invalid> {
    let (login, http) =
        (Login::new(server, connection, access)?.taking(&[])?, connection.http.clone().unwrap_or_default());
    let base = login.base_url()?;
    let auth = http.auth.clone().unwrap_or(if login.user.is_empty() { Auth::Bearer } else { Auth::Basic });
    let mut fixed = Request::new(Method::GET, Path::parse("/").map_err(Invalid)?);
    for (header, value) in &http.headers {
        if gaterook_core::is_sensitive_name(header) {
            return Err(Invalid(format!(
                "http.headers are not kept secret; give {header} as the `password`, with auth = {{ header = … }}"
            )));
        }
        fixed.header(header, &json!(value)).map_err(Invalid)?;
    }
    let (rules, headers, foreign_redirects) = (Rules::new(&http)?, fixed.headers, http.foreign_redirects);
    let api = Api {
        login,
        base,
        rules,
        auth,
        headers,
        foreign_redirects,
        token: Default::default(),
        pooled: Default::default(),
    };
    let check = |url: &Url| api.login.guard(url, true).check_url(url).map_err(Invalid);
    check(&api.base)?;
    match &api.auth {
        Auth::Header(header) if HeaderName::try_from(header).is_err() => {
            return Err(Invalid::new("auth.header is not a header's name"));
        }
        Auth::OAuth { token_url, .. } => {
            let is_as_safe =
                |url: &Url| url.password().is_none() && (url.scheme() == "https" || api.base.scheme() == "http");
            check(
                &token_url
                    .parse()
                    .ok()
                    .filter(is_as_safe)
                    .ok_or_else(|| Invalid::new("token_url must be an https URL with no password"))?,
            )?;
        }
        _ => {}
    }
    let typed = |(key, operation)| {
        Typed::new(name, key, operation, &api.rules).map_err(|e| e.at(format_args!("http.operations.{key}")))
    };
    let (typed, allowed) = (http.operations.iter().map(typed).collect::<Result<Vec<_>, _>>()?, allowed(&http));
    let tools = [GET, REQUEST].into_iter().filter(|_| !allowed.is_empty()).chain(typed.iter().map(|typed| typed.tool));
    Ok(Arc::new(Tools { tools: kept(Vec::from_iter(tools)).as_slice(), api: Arc::new(api), allowed, typed }))
}

fn untyped(arguments: &Arguments, rules: &Rules) -> Result<Request, String> {
    let target = arguments.text(&PATH).unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut request = Request::new(arguments.text(&METHOD).and_then(method_of).unwrap_or_default(), Path::parse(path)?);
    request.query.extend(url::form_urlencoded::parse(query.as_bytes()).into_owned());
    request.query.extend(arguments.json(&QUERY).into_iter().flat_map(|query| pairs("", query)));
    for (name, value) in arguments.json(&HEADERS).and_then(Value::as_object).into_iter().flatten() {
        if !rules.agent_headers.contains(&name.to_lowercase()) {
            return Err(format!(
                "the header {name} is the gateway's to set; you can set {}",
                rules.agent_headers.join(", ")
            ));
        }
        request.header(name, value)?;
    }
    match (arguments.json(&BODY), arguments.text(&TEXT)) {
        (None, None) => {}
        _ if [Method::GET, Method::HEAD].contains(&request.method) => {
            return Err(format!("a {} has no body", request.method));
        }
        (Some(json), None) => request.set_body(json.to_string(), "application/json"),
        (None, Some(text)) => request.set_body(text.into(), "text/plain; charset=utf-8"),
        _ => return Err("pass `body` or `text`, and not both".into()),
    }
    Ok(request)
}

#[async_trait]
impl Connector for Tools {
    fn tools(&self) -> &'static [Tool] {
        self.tools
    }

    fn about(&self) -> Option<(&'static str, Value)> {
        Some(("allowed", json!(self.allowed)))
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, _: Freshness) -> Result<Plan, Fault> {
        let typed = self.typed.iter().find(|typed| typed.tool.name == tool.name);
        let request = typed
            .map_or_else(|| untyped(arguments, &self.api.rules), |typed| typed.request(arguments))
            .map_err(Fault::Invalid)?;
        let (method, class) =
            (request.method.clone(), self.api.rules.class(&request.method, &request.path, typed.is_some()));
        if class == Class::Forbidden {
            return Ok(Plan::forbidden(format!(
                "{method} /{} is not allowed; see list_connections",
                request.path.segments.join("/")
            )));
        } else if request.overrides_its_method() {
            return Ok(Plan::forbidden("a `_method` parameter could make it another request"));
        }
        let reason =
            if class == Class::Read { "it only reads".into() } else { format!("this {method} may change something") };
        let spelt_out = Some(format!("{method} {}", request.url(&self.api.base)));
        Ok(Plan {
            spelt_out,
            ..Plan::new(class, reason, Exchange { api: self.api.clone(), request, is_chosen: typed.is_some() })
        })
    }

    /// No path is known to exist, so any answer will do.
    async fn test(&self) -> Result<Checkup, Fault> {
        let status =
            self.api.read(Request::new(Method::HEAD, Path::parse("/").map_err(Fault::Invalid)?), false).await?.status();
        let warnings = Vec::from_iter(
            (status == StatusCode::UNAUTHORIZED).then(|| "the server does not accept the credential".into()),
        );
        Ok(Checkup { server: format!("HTTP {status} to a HEAD of its URL"), warnings })
    }
}
