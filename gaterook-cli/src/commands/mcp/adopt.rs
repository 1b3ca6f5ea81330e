//! Servers from an AI app's settings: a snippet of them, or the app's own file.

use super::add::{self, add};
use super::grants;
use super::review::Review;
use crate::apps::{App, Launch, Settings};
use crate::commands::install;
use crate::context::{self, Context};
use crate::{Done, terminal};
use gaterook_api::routes::{Apply, ShowSetup};
use gaterook_api::{Failure, FailureKind, show};
use gaterook_config::{Config, Connection, Endpoint, Env, Mode, Name, ToolRef, import, read_text};
use serde_json::Value;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Paste {
    /// JSON or TOML [default: stdin]
    #[arg(default_value = "/dev/stdin", hide_default_value = true)]
    file: PathBuf,
    #[command(flatten)]
    settings: add::Settings,
}

#[derive(clap::Args)]
pub struct Adopt {
    app: App,
    /// The endpoint that gets them. It is made if there is none of that name
    #[arg(long, value_name = "NAME")]
    endpoint: Name,
    /// dev, stage or prod, for an endpoint that is new
    #[arg(long)]
    env: Option<Env>,
    /// Only these servers
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    only: Vec<String>,
    /// Another settings file than the user's own, such as a project's
    #[arg(long)]
    file: Option<PathBuf>,
    /// Let the servers that name this path, or a folder above it, write there. Otherwise they only read
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// What ${workspaceFolder} stands for
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

fn name_of(key: &str) -> Result<Name, Failure> {
    Ok(key
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
        .trim_matches(['-', '_'])
        .parse()?)
}

impl Paste {
    pub fn run(self, context: &Context) -> Done {
        let servers = Settings::snippet(&read_text(std::fs::File::open(&self.file))?)?;
        let names_it = |entry: &Value, secret: &str| {
            servers.len() == 1 || entry.to_string().contains(secret.split('=').next().unwrap_or(secret))
        };
        if !self.settings.secret.iter().all(|secret| servers.iter().any(|(_, entry)| names_it(entry, secret))) {
            return Err(
                FailureKind::Usage.because("of several servers, only one that names a --secret gets it, and none does")
            );
        }
        let mut all = Vec::new();
        for (key, entry) in &servers {
            let (name, mut settings) = (name_of(key)?, self.settings.clone());
            settings.secret.retain(|secret| names_it(entry, secret));
            terminal::warn(import::tool_lists(entry).map(|(key, tools)| {
                let tools = show::one_line(&tools.to_string(), 400);
                format!("`{name}` has {key} = {tools}, which is not taken over; choose its tools in `gaterook mcp review {name}`")
            }));
            all.push((name.clone(), settings.connection(&name, entry)?));
        }
        let names: Vec<_> = all.iter().map(|(name, _)| name.clone()).collect();
        add(context, all)?;
        context.done(format_args!(
            "Added {}. Agents get no tool of a server until `gaterook mcp review NAME`.",
            show::list(names)
        ))
    }
}

impl Adopt {
    /// A server leaves the app's file only once it works behind Gaterook.
    pub fn run(self, context: &Context) -> Done {
        let file = self.file.clone().map_or_else(|| self.app.file(), Ok)?;
        let known = context.call(&ShowSetup {})?.config.endpoints.get(&self.endpoint).map(|endpoint| endpoint.env);
        let env = known
            .or(self.env)
            .ok_or_else(|| FailureKind::Usage.because("that endpoint is new, so pass --env dev, stage or prod"))?;
        let is_wanted = |(key, entry): &(String, Value)| {
            Launch::read(entry).is_none()
                && entry["disabled"] != true
                && entry["enabled"] != false
                && (self.only.is_empty() || self.only.contains(key))
        };
        let (mut moved, mut stayed) = (Vec::new(), Vec::new());
        for (key, entry) in Settings::read(self.app, &file)?.own_servers()?.into_iter().filter(is_wanted) {
            match self.take(context, &key, &entry, env) {
                Ok(()) => moved.push(key),
                Err(failure) => {
                    terminal::remark(format_args!(
                        "warning: `{}` stays in {}: {failure}",
                        show::one_line(&key, 80),
                        self.app
                    ));
                    stayed.push(key);
                }
            }
        }
        if moved.is_empty() {
            return Err(FailureKind::Failed.because(format!("no server was moved from {}", file.display())));
        }
        // Names alone, since the entries hold tokens.
        let removed: String = moved.iter().map(|key| format!("-  the server {}\n", show::one_line(key, 80))).collect();
        terminal::remark(format_args!(
            "--- {0}\n+++ {0}\n{removed}+  the server gaterook, for endpoint {1}",
            file.display(),
            self.endpoint
        ));
        context.confirm("Make this change?")?;
        let (installed, mut settings) =
            (install::into_file(context, self.app, &file, &self.endpoint)?, Settings::read(self.app, &file)?);
        let before = Settings::read(self.app, &file)?;
        for key in &moved {
            settings.text = settings.with(key, None)?;
        }
        before.write(&settings.text)?;
        context.done(format_args!(
            "{installed}\nMoved {}.{} The backups beside that file still hold their tokens: delete them once all works.",
            show::list(&moved),
            if stayed.is_empty() { String::new() } else { format!(" Left {}.", show::list(&stayed)) }
        ))
    }

    fn take(&self, context: &Context, key: &str, entry: &Value, env: Env) -> Done {
        let name = name_of(key)?;
        let (mut connection, named) = add::Settings::of(env, self.workspace.clone()).read_entry(&name, entry)?;
        // An earlier try may have stopped at a sign-in, or at a folder that was not granted.
        if let Some(known) = known_as(context, &name, &connection)? {
            connection = known;
        }
        let writable = self.write.iter().map(|path| grants::real(path));
        connection.mcp.write.extend(writable.filter(|path| named.iter().any(|named| path.starts_with(named))));
        grants::advise(&name, &connection, &named);
        context.edit(context::Review::None, |config| {
            config.connections.insert(name.clone(), connection);
            Ok(())
        })?;
        terminal::remark(Review::of(name.clone()).run(context)?);
        let attach = |config: &mut Config| {
            let mcp = config.connections.get(&name).map(|it| &it.mcp).filter(|mcp| !mcp.pins().is_empty());
            let mcp = mcp.ok_or_else(|| FailureKind::Failed.because("none of its tools is offered"))?;
            let endpoint =
                config.endpoints.entry(self.endpoint.clone()).or_insert_with(|| Endpoint::new(env, Default::default()));
            endpoint.connections.insert(name.clone());
            for tool in mcp.names(&name, mcp.pins().keys().filter(|it| import::is_turned_off(entry, it))).into_values()
            {
                terminal::remark(format_args!("{tool} is off, as it was in {}.", self.app));
                endpoint.modes.insert(ToolRef { connection: name.clone(), tool }, Mode::Off);
            }
            Ok(())
        };
        context.edit(context::Review::None, attach).map(drop)
    }
}

/// The connection of that name, which must be the same server with the same login.
fn known_as(context: &Context, name: &Name, wanted: &Connection) -> Result<Option<Connection>, Failure> {
    let mut config = context.call(&ShowSetup {})?.config;
    let Some(copy) = config.connections.get_mut(name) else { return Ok(None) };
    let (known, Connection { url, kind, via, command, mcp, .. }) = (copy.clone(), wanted.clone());
    (copy.url, copy.kind, copy.via, copy.command) = (url, kind, via, command);
    (copy.mcp.variables, copy.mcp.directory, copy.mcp.secrets) = (mcp.variables, mcp.directory, mcp.secrets);
    (copy.mcp.headers, copy.mcp.query) = (mcp.headers, mcp.query);
    // A password is a bearer token that the app does not send, unless it is an OAuth client's.
    let has_own_login = known.password.is_some() && known.mcp.client_id.is_none();
    // Only the daemon can compare secrets: it is the same if applying it would change nothing.
    let trial = Apply { config, prune: true, dry_run: true, revision: None, confirmed: Default::default() };
    if has_own_login || known.target() != wanted.target() || !context.call(&trial)?.changes.is_empty() {
        return Err(FailureKind::Conflict.because(format!(
            "connection `{name}` exists with another command, URL, variables, headers or secrets; \
             rename the app's server, or remove that connection"
        )));
    }
    Ok(Some(known))
}
