//! One server, from what was typed.

use super::{Registry, grants};
use crate::commands::connection::env_for;
use crate::commands::must_be_new;
use crate::context::{Context, Review};
use crate::{Done, terminal};
use gaterook_api::{Failure, FailureKind, read_secret_file};
use gaterook_config::mcp::stands_for;
use gaterook_config::{Connection, Env, Invalid, Name, Password, import};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("server").required(true).args(["url", "command", "from"]))]
pub struct Add {
    name: Name,
    /// Its Streamable HTTP URL
    url: Option<String>,
    /// Its program and arguments, after --
    #[arg(last = true)]
    command: Vec<String>,
    /// Its whole name in the registry
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    #[command(flatten)]
    registry: Registry,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args, Clone, Default)]
pub struct Settings {
    /// dev, stage or prod. It must be given, unless the server is at a URL on this machine
    #[arg(long)]
    pub env: Option<Env>,
    /// A variable for its command
    #[arg(long, value_name = "NAME=VALUE")]
    pub var: Vec<String>,
    /// A secret, which its command gets as a variable, and for which ${NAME} stands. It is asked for, or is a reference such as env:NAME, or @FILE
    #[arg(long, value_name = "NAME[=FROM]")]
    pub secret: Vec<String>,
    /// For a URL, as in 'Authorization: Bearer ${TOKEN}'
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Let its command read this
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let its command read and write this
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Take back a grant, such as that of a path which its command names
    #[arg(long, value_name = "PATH")]
    revoke: Vec<PathBuf>,
    /// What ${workspaceFolder} stands for
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Whether its command has the network [default: true]
    #[arg(long, value_name = "BOOL")]
    network: Option<bool>,
    /// Whether its command is in a sandbox [default: true]
    #[arg(long, value_name = "BOOL")]
    sandbox: Option<bool>,
    /// What its tools' names start with. It can be empty [default: the connection's name]
    #[arg(long)]
    prefix: Option<String>,
    /// Whether agents get its resources [default: false]
    #[arg(long, value_name = "BOOL")]
    resources: Option<bool>,
    /// Whether agents get its prompts [default: false]
    #[arg(long, value_name = "BOOL")]
    prompts: Option<bool>,
    /// An OAuth client that is registered already. `connection edit --ask-password` takes its secret
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

impl Add {
    pub fn run(self, context: &Context) -> Done {
        let entry = match (&self.from, self.command.split_first()) {
            (Some(name), _) => {
                let found = self.registry.search(context, name)?.into_iter().find(|found| found.name == *name);
                let found = found
                    .ok_or_else(|| FailureKind::NotFound.because("the registry has no server of that whole name"))?;
                found.entry.ok_or_else(|| {
                    FailureKind::Invalid.because("it is neither on npm or PyPI, nor at a Streamable HTTP URL")
                })?
            }
            (_, Some((program, arguments))) => json!({"command": program, "args": arguments}),
            _ => json!({"url": self.url}),
        };
        add(context, [(self.name.clone(), self.settings.connection(&self.name, &entry)?)])?;
        context
            .done(format_args!("Added `{0}`. Agents get none of its tools until `gaterook mcp review {0}`.", self.name))
    }
}

/// All of them, or none.
pub fn add(context: &Context, all: impl IntoIterator<Item = (Name, Connection)>) -> Done {
    let insert = |config: &mut gaterook_config::Config| {
        all.into_iter().try_for_each(|(name, connection)| {
            must_be_new("connection", &config.connections, &name)
                .map(|()| _ = config.connections.insert(name, connection))
        })
    };
    context.edit(Review::None, insert).map(drop)
}

fn ask(name: &str) -> Result<SecretString, Failure> {
    let unset = || {
        FailureKind::Usage
            .because(format!("it needs {name}, and there is no terminal to ask on; pass --secret {name}=@FILE"))
    };
    terminal::ask_secret(&format!("{name}: "))?.ok_or_else(unset)
}

pub fn pair(text: &str, separator: char) -> Result<(String, String), Failure> {
    let pair = text.split_once(separator).map(|(name, value)| (name.trim().into(), value.trim().into()));
    pair.ok_or_else(|| FailureKind::Usage.because(format!("expected a name, `{separator}` and a value")))
}

impl Settings {
    pub fn of(env: Env, workspace: Option<PathBuf>) -> Self {
        Self { env: Some(env), workspace, ..Self::default() }
    }

    pub fn grants(&self, path: &Path) -> bool {
        self.read.iter().flat_map(std::path::absolute).any(|granted| granted == path)
    }

    /// From an entry such as an AI app has.
    pub fn connection(&self, name: &Name, entry: &Value) -> Result<Connection, Failure> {
        let (connection, named) = self.read_entry(name, entry)?;
        grants::advise(name, &connection, &named);
        Ok(connection)
    }

    /// The same, with the paths that it names, and with nothing said of them.
    pub fn read_entry(&self, name: &Name, entry: &Value) -> Result<(Connection, BTreeSet<PathBuf>), Failure> {
        let mut supply = |wanted: &str, is_a_variable: bool| {
            let is_named = |given: &&String| given.split('=').next() == Some(wanted);
            let (secret, variable) = (self.secret.iter().find(is_named), self.var.iter().find(is_named));
            match (secret, variable.and_then(|given| given.split_once('='))) {
                (Some(_), _) => Ok(stands_for(wanted)),
                (_, Some((_, value))) => Ok(value.into()),
                _ if wanted == "workspaceFolder" => match &self.workspace {
                    Some(folder) => Ok(grants::real(folder).display().to_string()),
                    None => Err(Invalid::new(
                        "it has ${workspaceFolder}, but a connection does not follow the open project; name one with --workspace DIR",
                    )),
                },
                _ if is_a_variable => std::env::var(wanted)
                    .map_err(|_| Invalid(format!("it needs the variable {wanted}, which is not set"))),
                _ => ask(wanted).map(|value| value.expose_secret().into()).map_err(|failure| Invalid(failure.message)),
            }
        };
        let mut connection = import::server(entry, Env::Dev, &mut supply).map_err(|e| e.at(name))?;
        let named = if connection.url.is_command() { grants::locate(&mut connection)? } else { BTreeSet::new() };
        connection.mcp.read.extend(named.iter().filter(|path| !grants::is_among_keys(path)).cloned());
        connection.env = env_for(self.env, &connection.url)?.unwrap_or(Env::Dev);
        self.apply_to(&mut connection).map(|()| (connection, named))
    }

    pub fn apply_to(&self, connection: &mut Connection) -> Done {
        self.revoke.iter().try_for_each(|path| grants::revoke(connection, path))?;
        let (mcp, command, is_local) = (&mut connection.mcp, &connection.command, connection.url.is_command());
        let mut placed: BTreeSet<_> = mcp.secrets.keys().filter(|name| mcp.places(command, name)).cloned().collect();
        for given in &self.secret {
            let (name, from) = given.split_once('=').map_or((given.as_str(), None), |(name, from)| (name, Some(from)));
            let secret = match from.map(|from| (from.strip_prefix('@'), from.parse())) {
                None => Password::Given(ask(name)?),
                Some((Some(file), _)) => Password::Given(read_secret_file(file.as_ref())?),
                Some((_, Ok(Password::Given(_)))) => {
                    return Err(
                        FailureKind::Usage.because("--secret takes a reference or @FILE, and never the secret itself")
                    );
                }
                Some((_, reference)) => reference?,
            };
            mcp.secrets.insert(name.into(), Some(secret));
            if let Some(value) = mcp.variables.get_mut(name).filter(|value| !value.contains(&stands_for(name))) {
                *value = stands_for(name);
            }
            placed.remove(name);
        }
        mcp.variables
            .extend(self.var.iter().filter(|_| is_local).map(|given| pair(given, '=')).collect::<Result<Vec<_>, _>>()?);
        // One whose variable was replaced would otherwise reach the command under its own name.
        placed.retain(|name| !mcp.places(command, name));
        mcp.secrets.retain(|name, _| !placed.contains(name));
        mcp.headers.extend(self.header.iter().map(|given| pair(given, ':')).collect::<Result<Vec<_>, _>>()?);
        mcp.read.extend(self.read.iter().cloned());
        mcp.write.extend(self.write.iter().cloned());
        let flags = [
            (&mut mcp.network, self.network),
            (&mut mcp.sandbox, self.sandbox),
            (&mut mcp.resources, self.resources),
            (&mut mcp.prompts, self.prompts),
        ];
        flags.into_iter().for_each(|(flag, given)| *flag = given.unwrap_or(*flag));
        (mcp.prefix, mcp.client_id) =
            (self.prefix.clone().or(mcp.prefix.take()), self.client_id.clone().or(mcp.client_id.take()));
        connection.env = self.env.unwrap_or(connection.env);
        Ok(connection.settle(Path::new(""))?)
    }
}
