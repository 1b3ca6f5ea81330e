//! An MCP server's entry in an AI app's settings, as a connection. What looks like a credential goes to the vault.

use super::{credentials, words};
use crate::mcp::stands_for;
use crate::{Address, Connection, Env, Invalid, Kind, Password};
use serde_json::Value;
use std::collections::BTreeMap;

const TOOLS_OFF: [&str; 3] = ["disabled_tools", "disabledTools", "excludeTools"];
const TOOLS_ON: [&str; 2] = ["enabled_tools", "includeTools"];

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
        let mut written = vec![program.to_owned()];
        connection.command.push(reader.path(program)?);
        for argument in entry["args"].as_array().into_iter().flatten().map(text) {
            connection.command.push(reader.argument(&written, &argument)?);
            written.push(argument);
        }
        let passed =
            entry["env_vars"].as_array().into_iter().flatten().map(|name| (text(name), format!("${{{}}}", text(name))));
        for (name, value) in pairs(&["env"]).into_iter().chain(passed) {
            let value = reader.value(&name, &value)?;
            connection.mcp.variables.insert(name, value);
        }
        connection.mcp.directory = entry["cwd"].as_str().map(|path| reader.path(path)).transpose()?.map(Into::into);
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

/// The entry's lists of tools that are on or off, by their keys.
pub fn tool_lists(entry: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    TOOLS_OFF.into_iter().chain(TOOLS_ON).map(|key| (key, &entry[key])).filter(|(_, list)| list.is_array())
}

/// Whether the entry keeps this tool from its app.
pub fn is_turned_off(entry: &Value, tool: &str) -> bool {
    tool_lists(entry)
        .any(|(key, list)| list.as_array().into_iter().flatten().any(|it| it == tool) == TOOLS_OFF.contains(&key))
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
                (_, "pathSeparator" | "/") => Ok("/".into()),
                (_, "workspaceRoot") => (self.supply)("workspaceFolder", true),
                (_, "workspaceFolderBasename") => (self.supply)("workspaceFolder", true)
                    .map(|path| path.rsplit('/').next().unwrap_or_default().into()),
                (_, name) => (self.supply)(name, true),
            };
            expanded.extend([before, &value.or_else(|missing| default.map(String::from).ok_or(missing))?]);
            text = after;
        }
        Ok(expanded + text)
    }

    /// The same, and a `~` at its start: the server has no shell, and another home.
    fn path(&mut self, text: &str) -> Result<String, Invalid> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok((self.supply)("HOME", true)? + &self.expand(rest)?),
            None => self.expand(text),
        }
    }

    fn argument(&mut self, earlier: &[String], word: &str) -> Result<String, Invalid> {
        let flag = earlier.last().filter(|it| it.starts_with('-') && !it.contains('=') && !word.starts_with('-'));
        let is_a_password = |value| credentials::is_short_password(earlier, value);
        let named = word.split_once('=').filter(|(name, _)| !name.contains([':', '/', ' ', ';']));
        // As MySQL takes it, and unlike `-port`.
        let joined = word.strip_prefix("-p").filter(|rest| !rest.chars().all(|c| c.is_ascii_lowercase() || c == '-'));
        Ok(match (flag.map(String::as_str), word.split_once(':'), named, joined) {
            (Some("-H" | "--header"), Some((name, value)), ..) => {
                let gap = value.len() - value.trim_start().len();
                format!("{name}:{}{}", &value[..gap], self.header(name, value.trim())?)
            }
            (Some("-u" | "--user"), Some((user, password)), ..)
                if user.parse::<u32>().is_err() && !password.starts_with("//") =>
            {
                format!("{user}:{}", self.value("password", password)?)
            }
            (Some("-p"), ..) if is_a_password(word) => self.value("password", word)?,
            (Some(flag), ..) if credentials::is_named(flag) => self.value(flag, word)?,
            (_, _, Some(("-p", value)), _) if is_a_password(value) => format!("-p={}", self.value("password", value)?),
            // Base64 ends in `=`, and a connection string has more than one name.
            (_, _, Some((name, value)), _)
                if name.starts_with('-')
                    || !(value.contains(';') || credentials::is_token(word) && value.trim_matches('=').is_empty()) =>
            {
                format!("{name}={}", self.value(name, value)?)
            }
            (.., Some(value)) if is_a_password(value) => format!("-p{}", self.value("password", value)?),
            (flag, ..) => self.value(flag.unwrap_or("argument"), word)?,
        })
    }

    /// Any scheme stays outside the secret, so that the token is masked by itself.
    fn header(&mut self, name: &str, value: &str) -> Result<String, Invalid> {
        match value.split_once(' ').filter(|_| name.eq_ignore_ascii_case("authorization")) {
            Some((scheme, token)) => Ok(format!("{scheme} {}", self.value(name, token)?)),
            None => self.value(name, value),
        }
    }

    /// The value, with each secret in it replaced by what stands for it.
    fn value(&mut self, name: &str, written: &str) -> Result<String, Invalid> {
        let is_named = credentials::is_named(name);
        // As in a README: <YOUR_TOKEN>.
        let value = match written.starts_with('<') && written.ends_with('>') {
            true => (self.supply)(name, false)?,
            false => match self.path(written)? {
                // A password can start with ~/ too.
                path if is_named && written.starts_with('~') && !credentials::is_plain(&path) => {
                    self.expand(written)?
                }
                path => path,
            },
        };
        let is_secret = is_named
            || value.starts_with("Bearer ")
            || credentials::is_token(&value)
            || credentials::is_private_url(name, &value)
            || written.contains("${input:");
        if is_secret && !credentials::is_plain(&value) {
            let token = credentials::without_scheme(&value);
            return Ok(format!("{}{}", &value[..value.len() - token.len()], self.keep(name, token)));
        }
        // The rest stays in sight, since the operator consents to it.
        let (mut shown, mut from) = (String::new(), 0);
        for (name, range) in credentials::inside(&value) {
            shown.extend([&value[from..range.start], &self.keep(name, &value[range.clone()])]);
            from = range.end;
        }
        shown += &value[from..];
        let part = |part: &str| if credentials::is_token(part) { self.keep(name, part) } else { part.into() };
        Ok(match shown.split_once("://").and_then(|(_, rest)| rest.split_once('/')) {
            Some((_, path)) => {
                shown[..shown.len() - path.len()].to_owned() + &Vec::from_iter(path.split('/').map(part)).join("/")
            }
            None => shown,
        })
    }

    fn keep(&mut self, name: &str, secret: &str) -> String {
        let mut key = words(name).join("_").to_uppercase();
        while key.is_empty() || self.secrets.contains_key(&key) {
            key.push('_');
        }
        self.secrets.insert(key.clone(), Some(Password::Given(secret.into())));
        stands_for(&key)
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

    /// Its command and variables, with each secret as `‹it›`.
    fn read(entry: Value) -> String {
        let Connection { command, mcp, .. } =
            server(&entry, Env::Dev, &mut |name, _| Ok(format!("/{name}/x"))).unwrap();
        let text = Vec::from_iter(command.into_iter().chain(mcp.variables.into_values())).join("|");
        mcp.secrets.iter().fold(text, |text, (name, secret)| {
            let Some(Password::Given(secret)) = secret else { panic!("{name}") };
            text.replace(&stands_for(name), &format!("‹{}›", secrecy::ExposeSecret::expose_secret(secret)))
        })
    }

    #[test]
    fn just_the_secret_part_of_a_variable_is_taken() {
        for (name, marked) in [
            ("OPENAPI_MCP_HEADERS", r#"{"Authorization": "Bearer ‹ntn_1›", "Notion-Version": "2022-06-28"}"#),
            (
                "OPTIONS",
                r#"{"db":{"password":"‹a\"b, é›","port":1},"X-Up":"Bearer ‹c›","id":"‹a123456789b123456789›"}"#,
            ),
            ("SLACK_WEBHOOK_URL", "‹https://example.com/T0/B0/abc›"),
            ("ALERTS", "‹https://hooks.example.com/T0/B0/abc›"),
            ("FEED", "https://example.com/s/‹a123456789b123456789›/all"),
            ("DB_CONN", "Server=db;Uid=sa;Pwd=‹zz Top,99!›;Encrypt=yes"),
            ("DB_CONN", "Driver={ODBC 18};PWD={‹a;b›};AccountKey=‹YQ==›"),
            ("DB_CONN", "host=db password=‹a,b› port=1"),
            ("OTLP_HEADERS", "Authorization=Bearer ‹abc›"),
            ("EXTRA", "Cookie: ‹a=b; c=d›"),
            ("PGPASSWORD", "‹Tr0ub4dor&3›"),
            ("SSH_PASSPHRASE", "‹~/open sesame›"),
            ("STRIPE_KEY", "‹abc›"),
            ("JIRA_PROJECT_KEY", "PLATFORM"),
            ("AUTH_MODE", "basic"),
            ("MAX_TOKENS", "4096"),
            ("BASE_URL", "http://auth:8080/v1"),
        ] {
            let entry = json!({"command": "a", "env": {name: marked.replace(['‹', '›'], "")}});
            assert_eq!(read(entry), format!("a|{marked}"));
        }
    }

    #[test]
    fn just_the_secret_part_of_an_argument_is_taken() {
        for marked in [
            "python3|m.py|-p|‹S3cr3t!pw›|-p|‹123456›|-p|8080|-p‹S3cr3t›|-p=‹abc›|-port|80",
            "npx|-y|-p|@scope/package|server|-p|‹abc›",
            "docker|-H|0.0.0.0:2375|run|-p|127.0.0.1:80:80|-u|1000:1000|-e|API_KEY=‹abc›|image@sha256:a123456789b123456789",
            "a|-H|X-Key: ‹abc›|-H|X-Region:eu|--header=Authorization: Bearer ‹abc›|-u|ann:‹abc›",
            "a|--token|‹abc==›|--password|‹a=b›|--token=‹abc›|plain|‹a123456789b123456789==›",
            "a|Pwd=‹a b›;Server=db|--db=Server=db;Pwd=‹abc›",
            "sh|-c|env TOKEN=‹abc› run --all",
        ] {
            let plain = marked.replace(['‹', '›'], "");
            let words: Vec<_> = plain.split('|').collect();
            assert_eq!(read(json!({"command": words[0], "args": words[1..]})), marked);
        }
    }

    #[test]
    fn a_home_and_a_workspace_are_written_out() {
        let args = ["~/docs", "--in=~", "~ann", "${workspaceRoot}${/}${workspaceFolderBasename}"];
        assert_eq!(
            read(json!({"command": "~/a", "args": args, "env": {"DATA": "~/b"}})),
            "/HOME/x/a|/HOME/x/docs|--in=/HOME/x|~ann|/workspaceFolder/x/x|/HOME/x/b"
        );
    }
}
