//! One server, from what was typed.

use super::Registry;
use crate::commands::connection::env_for;
use crate::commands::must_be_new;
use crate::context::{Context, Review};
use crate::{Done, failed, terminal};
use gaterook_api::{Failure, FailureKind, read_secret_file};
use gaterook_config::{Connection, Env, Invalid, Name, Password, import};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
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

#[derive(clap::Args, Default)]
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
        add(context, &self.name, self.settings.connection(&self.name, &entry)?)?;
        context
            .done(format_args!("Added `{0}`. Agents get none of its tools until `gaterook mcp review {0}`.", self.name))
    }
}

pub fn add(context: &Context, name: &Name, connection: Connection) -> Done {
    let insert = |config: &mut gaterook_config::Config| {
        must_be_new("connection", &config.connections, name)
            .map(|()| _ = config.connections.insert(name.clone(), connection))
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
    pub fn of(env: Env) -> Self {
        Self { env: Some(env), ..Self::default() }
    }

    pub fn grants(&self, path: &Path) -> bool {
        self.read.iter().flat_map(std::path::absolute).any(|granted| granted == path)
    }

    /// From an entry such as an AI app has.
    pub fn connection(&self, name: &Name, entry: &Value) -> Result<Connection, Failure> {
        let mut supply = |wanted: &str, is_a_variable: bool| {
            let is_named = |given: &&String| given.split('=').next() == Some(wanted);
            let (secret, variable) = (self.secret.iter().find(is_named), self.var.iter().find(is_named));
            match (secret, variable.and_then(|given| given.split_once('='))) {
                (Some(_), _) => Ok(format!("${{{wanted}}}")),
                (_, Some((_, value))) => Ok(value.into()),
                _ if is_a_variable => std::env::var(wanted)
                    .map_err(|_| Invalid(format!("it needs the variable {wanted}, which is not set"))),
                _ => ask(wanted).map(|value| value.expose_secret().into()).map_err(|failure| Invalid(failure.message)),
            }
        };
        let mut connection = import::server(entry, Env::Dev, &mut supply).map_err(|e| e.at(name))?;
        if connection.url.is_command() {
            locate(&mut connection)?;
        }
        connection.env = env_for(self.env, &connection.url)?.unwrap_or(Env::Dev);
        self.apply_to(&mut connection).map(|()| connection)
    }

    pub fn apply_to(&self, connection: &mut Connection) -> Done {
        let (mcp, is_local) = (&mut connection.mcp, connection.url.is_command());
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
        }
        mcp.variables
            .extend(self.var.iter().filter(|_| is_local).map(|given| pair(given, '=')).collect::<Result<Vec<_>, _>>()?);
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

/// The daemon has neither this shell's PATH nor its directory. A file that the command names can be read, with its project.
fn locate(connection: &mut Connection) -> Done {
    let Connection { command, mcp, .. } = connection;
    let here = mcp.directory.clone().map_or_else(std::env::current_dir, Ok).map_err(failed("find this directory"))?;
    let program =
        which::which_in(&command[0], mcp.variables.get("PATH").cloned().or(std::env::var("PATH").ok()), &here);
    let missing = |_| {
        FailureKind::NotFound
            .because(format!("there is no program `{}`", gaterook_api::show::one_line(&command[0], 40)))
    };
    command[0] = program.map_err(missing)?.display().to_string();
    let home = std::env::home_dir().unwrap_or_default();
    for word in command
        .iter_mut()
        .skip(1)
        .filter(|word| word.contains(['/', '.']))
        .chain(mcp.variables.values_mut().filter(|it| it.starts_with('/')))
    {
        let Some(path) = here.join(&*word).canonicalize().ok().filter(|path| path.parent().is_some()) else { continue };
        let is_a_project = |it: &&Path| {
            path.is_file()
                && !home.starts_with(it)
                && ["node_modules", "pyproject.toml"].iter().any(|name| it.join(name).exists())
        };
        let is_code =
            path.extension().is_some_and(|it| ["js", "mjs", "cjs", "ts", "py"].iter().any(|known| it == *known));
        mcp.read.insert(path.ancestors().filter(is_a_project).last().filter(|_| is_code).unwrap_or(&path).into());
        if !word.starts_with('/') {
            *word = path.display().to_string();
        }
    }
    mcp.read.extend(mcp.directory.clone());
    Ok(())
}
