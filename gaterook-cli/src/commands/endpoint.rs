use super::{find, must_be_new, pause, resume, set_limits};
use crate::Done;
use crate::context::{Context, Review};
use gaterook_api::routes::{Bypass, ShowSetup};
use gaterook_api::show::{self, state, table};
use gaterook_api::{FailureKind, Pausable, SetupView};
use gaterook_config::{Config, Endpoint, Env, Mode, Name, Period, ToolRef};
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an endpoint
    Add {
        name: Name,
        /// A connection to offer; give several if you like
        #[arg(long, required = true, num_args = 1.., value_name = "NAME")]
        connection: Vec<Name>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the endpoints
    List,
    /// Show an endpoint's tools, with their modes and limits
    Show { name: Name },
    /// Change an endpoint
    Edit {
        name: Name,
        /// Offer this connection too
        #[arg(long, num_args = 1.., value_name = "NAME")]
        connection: Vec<Name>,
        /// Stop offering this connection
        #[arg(long, num_args = 1.., value_name = "NAME")]
        detach: Vec<Name>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Refuse calls through it. This needs no passphrase
    Pause { name: Name },
    /// Take calls again
    Resume { name: Name },
    /// Remove it, and revoke its clients
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct Settings {
    /// dev, stage or prod [default: the highest among its connections]
    #[arg(long)]
    env: Option<Env>,
    /// Refuse everything but proven reads; --read-only=false lifts it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    read_only: Option<bool>,
    /// Past 40 tools, list one to search them and one to call them
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    search_tools: Option<bool>,
    /// Tighten a limit, as in max_rows=50; KEY= unsets it
    #[arg(long, value_name = "KEY=VALUE")]
    limit: Vec<String>,
}

#[derive(clap::Subcommand)]
pub enum ModeCommand {
    /// Set the mode of one tool of one connection
    Set {
        endpoint: Name,
        #[arg(value_name = "CONNECTION.TOOL")]
        tool: ToolRef,
        /// off, read-only, approval or bypass
        mode: Mode,
        /// With bypass, on dev or stage: return to the present mode after this long, from 1m to 24h
        #[arg(long = "for", value_name = "TIME")]
        period: Option<Period>,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        let edit = |review, edit: &dyn Fn(&mut Config) -> Done| context.print_changes(&context.edit(review, edit)?);
        match self {
            Self::Add { name, connection, settings } => edit(Review::None, &|config| {
                must_be_new("endpoint", &config.endpoints, &name)?;
                let envs = connection.iter().filter_map(|name| Some(config.connections.get(name)?.env));
                let mut endpoint =
                    Endpoint::new(envs.max().unwrap_or(Env::Dev), BTreeSet::from_iter(connection.clone()));
                settings.apply_to(&mut endpoint)?;
                config.endpoints.insert(name.clone(), endpoint);
                Ok(())
            }),
            Self::List => {
                let setup = context.call(&ShowSetup {})?;
                let all: Vec<_> = setup.config.endpoints.iter().map(|(name, e)| view(&setup, name, e)).collect();
                let row = |(name, endpoint): (&Name, &Endpoint)| {
                    let connections = show::list(&endpoint.connections);
                    [name.to_string(), show::env(endpoint.env).into(), standing(&setup, name, endpoint), connections]
                };
                let (rows, empty) = (setup.config.endpoints.iter().map(row), "There are no endpoints.");
                context.print(&all, |_| table(["NAME", "ENV", "STATE", "CONNECTIONS"], rows, empty))
            }
            Self::Show { name } => {
                let mut setup = context.call(&ShowSetup {})?;
                let endpoint = find("endpoint", &mut setup.config.endpoints, &name)?.clone();
                context.print(&view(&setup, &name, &endpoint), |_| describe(&setup, &name, &endpoint))
            }
            Self::Edit { name, connection, detach, settings } => edit(Review::None, &|config| {
                let endpoint = find("endpoint", &mut config.endpoints, &name)?;
                for name in &detach {
                    find("connection", &mut config.connections, name)?;
                    endpoint.detach(name);
                }
                endpoint.connections.extend(connection.clone());
                settings.apply_to(endpoint)
            }),
            Self::Pause { name } => pause(context, Pausable::Endpoint(name)),
            Self::Resume { name } => resume(context, Pausable::Endpoint(name)),
            Self::Remove { name } => edit(Review::First, &|config| {
                find("endpoint", &mut config.endpoints, &name)?;
                config.endpoints.remove(&name);
                Ok(())
            }),
        }
    }
}

impl ModeCommand {
    pub fn run(self, context: &Context) -> Done {
        let Self::Set { endpoint, tool, mode, period } = self;
        if period.is_some() && mode != Mode::Bypass {
            return Err(FailureKind::Usage.because("--for goes only with bypass"));
        }
        // A mode that is set for good also ends any temporary bypass.
        let mut view = context.call(&Bypass { endpoint: endpoint.clone(), tool: tool.clone(), period })?;
        crate::terminal::warn(&view.warnings);
        if period.is_none() {
            let set = context.edit(Review::None, |config| {
                find("endpoint", &mut config.endpoints, &endpoint)?.modes.insert(tool, mode);
                Ok(())
            });
            view.changes.extend(set?.changes);
        }
        context.print_changes(&view)
    }
}

impl Settings {
    fn apply_to(&self, endpoint: &mut Endpoint) -> Done {
        endpoint.env = self.env.unwrap_or(endpoint.env);
        endpoint.search_tools = self.search_tools.unwrap_or(endpoint.search_tools);
        endpoint.read_only = self.read_only.unwrap_or(endpoint.read_only);
        set_limits(&mut endpoint.limits, &self.limit)
    }
}

fn standing(setup: &SetupView, name: &Name, endpoint: &Endpoint) -> String {
    format!("{}{}", state(setup, Pausable::Endpoint(name.clone())), if endpoint.read_only { ", read-only" } else { "" })
}

fn view(setup: &SetupView, name: &Name, endpoint: &Endpoint) -> Value {
    let mut view = json!(endpoint);
    view["name"] = json!(name);
    view["state"] = state(setup, Pausable::Endpoint(name.clone())).into();
    view["tools"] = json!(setup.tools.get(name));
    view
}

fn describe(setup: &SetupView, name: &Name, endpoint: &Endpoint) -> String {
    let clients = setup.clients.iter().filter(|client| client.endpoint == *name && client.is_valid());
    let tools = setup.tools.get(name).into_iter().flatten().map(|(tool, view)| {
        let limits = &view.limits;
        let (rows, calls) = (limits.max_rows.to_string(), limits.calls_per_minute.to_string());
        [
            tool.to_string(),
            view.until.map_or(view.mode.to_string(), |end| format!("{}, ends {}", view.mode, show::until(end))),
            rows,
            calls,
            limits.timeout.to_string(),
            limits.write_timeout.to_string(),
        ]
    });
    format!(
        "Endpoint {name} ({}, {})\nClients: {}\n\n{}",
        show::env(endpoint.env),
        standing(setup, name, endpoint),
        show::list(clients.map(|client| &client.name)),
        table(["TOOL", "MODE", "ROWS", "CALLS/MIN", "READ", "WRITE"], tools, "It has no connections.")
    )
}
