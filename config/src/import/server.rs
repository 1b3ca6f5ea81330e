//! An MCP server's entry in an AI app's settings, as a connection. What looks like a credential goes to the vault.

use super::words;
use crate::Kind;
use crate::{Address, Connection, Env, Invalid, Password};
use serde_json::Value;
use std::collections::BTreeMap;

const SECRET_WORDS: &str =
    "key apikey token secret password passwd pass pwd pat auth authorization bearer credential credentials cookie dsn";

/// Gives what `${NAME}` stands for. The flag says whether the app would take it from its environment, or ask.
pub type Supply<'a> = &'a mut dyn FnMut(&str, bool) -> Result<String, Invalid>;

struct Reader<'a> {
    secrets: BTreeMap<String, Option<Password>>,
    supply: Supply<'a>,
}

/// For Claude, Cursor, VS Code, Codex, Gemini CLI, Windsurf and Zed.
pub fn server(entry: &Value, env: Env, supply: Supply<'_>) -> Result<Connection, Invalid> {
    let (mut reader, mut connection) =
        (Reader { secrets: BTreeMap::new(), supply }, Connection::new(Address::Command, env));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let pairs = |keys: &[&str]| {
        Vec::from_iter(
            keys.iter()
                .filter_map(|key| entry[key].as_object())
                .flatten()
                .map(|(name, value)| (name.clone(), text(value))),
        )
    };
    if let Some(key) = ["envFile", "headersHelper"].into_iter().find(|key| entry.get(key).is_some()) {
        return Err(Invalid(format!("its `{key}` is not followed; write out what that gives")));
    } else if entry["type"] == "sse" {
        return Err(Invalid::new(
            "it uses HTTP+SSE, which MCP has retired; give its Streamable HTTP URL, which often ends in /mcp",
        ));
    }
    if let Some(program) = entry["command"].as_str() {
        let mut flag = String::new();
        connection.command.push(reader.expand(program)?);
        for argument in entry["args"].as_array().into_iter().flatten().map(text) {
            let named = argument.split_once('=').filter(|(name, _)| !name.contains([':', '/', ' ']));
            connection.command.push(match (named, argument.split_once(':').filter(|_| flag == "--header")) {
                (_, Some((name, value))) => format!("{name}: {}", reader.header(name, value.trim())?),
                (Some((name, value)), _) => format!("{name}={}", reader.value(name, value)?),
                _ => reader.value(
                    if flag.starts_with('-') && !argument.starts_with('-') { &flag } else { "argument" },
                    &argument,
                )?,
            });
            flag = argument;
        }
        let passed =
            entry["env_vars"].as_array().into_iter().flatten().map(|name| (text(name), format!("${{{}}}", text(name))));
        for (name, value) in pairs(&["env"]).into_iter().chain(passed) {
            let value = reader.value(&name, &value)?;
            connection.mcp.variables.insert(name, value);
        }
        connection.mcp.directory = entry["cwd"].as_str().map(|path| reader.expand(path)).transpose()?.map(Into::into);
    } else if let Some(url) = ["url", "httpUrl", "serverUrl"].iter().find_map(|key| entry[key].as_str()) {
        let url = reader.expand(url)?;
        let (url, query) = url.split_once('?').map_or((url.as_str(), None), |(url, query)| (url, Some(query)));
        let part = |(i, part): (usize, &str)| if i < 3 { Ok(part.into()) } else { reader.value("path", part) };
        connection.url = url.split('/').enumerate().map(part).collect::<Result<Vec<_>, _>>()?.join("/").parse()?;
        let mut pair = |pair: &str| {
            pair.split_once('=')
                .map_or(Ok(pair.into()), |(name, value)| Ok(format!("{name}={}", reader.value(name, value)?)))
        };
        let query = query.map(|query| query.split('&').map(&mut pair).collect::<Result<Vec<String>, Invalid>>());
        (connection.kind, connection.mcp.query) = (Some(Kind::Mcp), query.transpose()?.map(|pairs| pairs.join("&")));
        let passed = pairs(&["env_http_headers"]).into_iter().map(|(header, name)| (header, format!("${{{name}}}")));
        let bearer =
            entry["bearer_token_env_var"].as_str().map(|name| ("Authorization".into(), format!("Bearer ${{{name}}}")));
        for (name, value) in pairs(&["headers", "http_headers"]).into_iter().chain(passed).chain(bearer) {
            let value = reader.header(&name, &value)?;
            connection.mcp.headers.insert(name, value);
        }
    } else {
        return Err(Invalid::new("it has neither a `command` nor a `url`"));
    }
    connection.mcp.secrets = reader.secrets;
    Ok(connection)
}

impl Reader<'_> {
    /// Fills in `${NAME}`, `${NAME:-default}`, `${env:NAME}` and `${input:NAME}`.
    fn expand(&mut self, mut text: &str) -> Result<String, Invalid> {
        let mut expanded = String::new();
        while let Some((before, (name, after))) =
            text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let (name, default) = name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default)));
            let value = match (name.strip_prefix("input:"), name.trim_start_matches("env:")) {
                (Some(name), _) => (self.supply)(name, false),
                (_, "userHome") => (self.supply)("HOME", true),
                (_, name) => (self.supply)(name, true),
            };
            expanded.extend([before, &value.or_else(|missing| default.map(String::from).ok_or(missing))?]);
            text = after;
        }
        Ok(expanded + text)
    }

    /// The scheme stays outside the secret, so that the token is masked by itself.
    fn header(&mut self, name: &str, value: &str) -> Result<String, Invalid> {
        match value.split_once(' ').filter(|_| name.eq_ignore_ascii_case("authorization")) {
            Some((scheme, token)) => Ok(format!("{scheme} {}", self.value(name, token)?)),
            None => self.value(name, value),
        }
    }

    /// The value itself, or what stands for it if it is a secret.
    fn value(&mut self, name: &str, written: &str) -> Result<String, Invalid> {
        // As in a README: <YOUR_TOKEN>.
        let value = match written.starts_with('<') && written.ends_with('>') {
            true => (self.supply)(name, false)?,
            false => self.expand(written)?,
        };
        let named = words(name).iter().any(|word| SECRET_WORDS.split(' ').any(|it| it == word));
        let is_token = value.len() >= 20
            && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+=".contains(c))
            && value.split(['-', '_', '.']).any(|run| run.len() >= 12 && run.contains(|c: char| c.is_ascii_digit()));
        let has_login = value.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '=']))
            || value.to_lowercase().contains("password=");
        let is_plain = value.is_empty()
            || value.contains("${")
            || value.starts_with('/') && std::path::Path::new(&value).exists()
            || ["true", "false"].contains(&value.as_str());
        if is_plain || !(named || is_token || has_login || written.contains("${input:")) {
            return Ok(value);
        }
        let mut key = words(name).join("_").to_uppercase();
        while self.secrets.contains_key(&key) {
            key.push('_');
        }
        self.secrets.insert(key.clone(), Some(Password::Given(value.into())));
        Ok(format!("${{{key}}}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_credential_leaves_the_entry_and_nothing_else_does() {
        let mut supply =
            |name: &str, _| if name == "UNSET" { Err(Invalid::new("unset")) } else { Ok(format!("canary-{name}")) };
        for (entry, secrets, kept) in [
            (
                json!({"command": "npx", "args": ["-y", "@scope/server-postgres@1.2.3", "postgres://a:canary@h/d", "--api-key", "canary", "--token=canary",
                       "--header", "Authorization: Bearer canary"], "env": {"GITHUB_PAT": "${env:A}", "ODD": "canary0123456789canary", "LOG": "${UNSET:-debug}"}}),
                6,
                ["@scope/server-postgres@1.2.3", "--token=${TOKEN}", "debug"],
            ),
            (
                json!({"url": "https://h/s/canary0123456789canary/mcp?exaApiKey=canary&toolSet=a", "headers": {"X-Team": "${input:team}", "X-Region": "eu"},
                       "bearer_token_env_var": "B"}),
                4,
                ["exaApiKey=${EXA_API_KEY}&toolSet=a", "Bearer ${AUTHORIZATION}", "\"eu\""],
            ),
        ] {
            let mut connection = server(&entry, Env::Dev, &mut supply).unwrap();
            assert_eq!(std::mem::take(&mut connection.mcp.secrets).len(), secrets);
            let shown = json!(connection).to_string();
            assert!(!shown.contains("canary") && kept.iter().all(|text| shown.contains(text)), "{shown}");
        }
    }
}
