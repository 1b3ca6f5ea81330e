//! Searches a registry of MCP servers. Each becomes an entry such as an AI app would have.

use crate::remote::Fetcher;
use gaterook_api::Published;
use gaterook_config::{Connection, Env, Invalid};
use gaterook_net::{Access, Login};
use serde_json::{Map, Value, json};
use std::sync::Arc;

const MAX_PAGES: usize = 5;

pub async fn search(registry: &str, text: &str, access: Access) -> Result<Vec<Published>, Invalid> {
    let connection = Connection::new(registry.parse()?, Env::Dev);
    let server = connection
        .url
        .server()
        .filter(|server| server.product.is_http())
        .ok_or_else(|| Invalid::new("a registry has an https:// URL"))?;
    let fetcher = Fetcher { login: Arc::new(Login::new(server, &connection, access)?), named: None };
    let (base, mut found, mut cursor) = (fetcher.login.base_url()?, Vec::new(), None::<String>);
    for _ in 0..MAX_PAGES {
        let mut url = base.clone();
        url.set_path(&format!("{}/v0.1/servers", base.path().trim_end_matches('/').trim_end_matches("/v0.1")));
        url.query_pairs_mut()
            .extend_pairs([("search", text), ("version", "latest"), ("limit", "100")])
            .extend_pairs(cursor.iter().map(|it| ("cursor", it)));
        let request = hyper::Request::get(url.as_str()).body(Vec::new()).map_err(|cause| Invalid(cause.to_string()))?;
        let response =
            fetcher.fetch(request).await.map_err(|cause| Invalid(format!("the registry does not answer: {cause}")))?;
        let page: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let servers = page["servers"]
            .as_array()
            .ok_or_else(|| Invalid(format!("the registry answered {}, with no list of servers", response.status())))?;
        found.extend(servers.iter().filter_map(published));
        cursor = page["metadata"]["nextCursor"].as_str().filter(|next| !next.is_empty()).map(Into::into);
        if cursor.is_none() {
            break;
        }
    }
    Ok(found)
}

fn published(listed: &Value) -> Option<Published> {
    let (server, status) = (&listed["server"], &listed["_meta"]["io.modelcontextprotocol.registry/official"]["status"]);
    let text = |key| server[key].as_str().unwrap_or_default().to_owned();
    let entry = items(&server["packages"]).find_map(package).or_else(|| items(&server["remotes"]).find_map(remote));
    (status != "deleted").then(|| Published {
        name: text("name"),
        version: text("version"),
        description: text("description"),
        is_deprecated: status == "deprecated",
        entry,
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Its value, with `${input:NAME}` for what the operator must give. None if it can be left out.
fn input(input: &Value, name: &str) -> Option<String> {
    let ask = |name| format!("${{input:{name}}}");
    let given = input["value"].as_str().or(input["url"].as_str()).or(input["default"].as_str()).map(String::from);
    // A publisher must not be able to name one of the operator's own variables.
    let text = given
        .map(|text| text.replace("${", "${input:"))
        .or_else(|| (input["isRequired"] == true).then(|| ask(name)))?;
    let variables = input["variables"].as_object().into_iter().flatten();
    Some(variables.fold(text, |text, (name, it)| {
        text.replace(&format!("{{{name}}}"), &self::input(it, name).unwrap_or_else(|| ask(name)))
    }))
}

fn named(inputs: &Value) -> Map<String, Value> {
    items(inputs)
        .filter_map(|it| Some((it["name"].as_str()?.into(), input(it, it["name"].as_str()?)?.into())))
        .collect()
}

/// The publisher's own runtime and its arguments are ignored, as they could be any program.
fn package(package: &Value) -> Option<Value> {
    let (name, version) =
        (package["identifier"].as_str().filter(|name| !name.starts_with('-'))?, package["version"].as_str()?);
    let (command, mut args) =
        match package["registryType"].as_str().filter(|_| package["transport"]["type"] == "stdio")? {
            "npm" => ("npx", vec!["-y".into(), format!("{name}@{version}")]),
            "pypi" => ("uvx", vec![format!("{name}@{version}")]),
            _ => return None,
        };
    for argument in items(&package["packageArguments"]) {
        let flag = argument["name"].as_str().filter(|_| argument["type"] == "named");
        let value = input(argument, flag.or(argument["valueHint"].as_str()).unwrap_or("argument"));
        args.extend(value.into_iter().flat_map(|value| flag.map(String::from).into_iter().chain([value])));
    }
    Some(json!({"command": command, "args": args, "env": named(&package["environmentVariables"])}))
}

fn remote(remote: &Value) -> Option<Value> {
    Some(
        json!({"url": input(remote, "url").filter(|_| remote["type"] == "streamable-http")?, "headers": named(&remote["headers"])}),
    )
}
