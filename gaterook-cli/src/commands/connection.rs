use super::kubernetes::Imported;
use super::openapi::OpenApi;
use super::{find, must_be_new, pause, resume, set_limits, ssh};
use crate::context::{Context, Review};
use crate::terminal;
use crate::{Done, failed};
use gaterook_api::routes::{RotatePassword, ShowRoutine, ShowSetup, TestConnection};
use gaterook_api::show::{self, state, table};
use gaterook_api::{Change, ChangesView, Checkup, Failure, FailureKind, Pausable, SetupView, read_secret_file};
use gaterook_config::http::Auth;
use gaterook_config::{Address, Connection, Env, Kind, Name, Password, Path as Rule, Product, read_text};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a connection, and try it
    Add {
        name: Name,
        /// postgres://USER@HOST/DATABASE, the same with mysql, sqlserver, oracle, mongodb or redis, sqlite:FILE, ssh://ALIAS, https://HOST/PATH, kubernetes:CONTEXT or file:///LOGS/*.log; - reads it from stdin. A missing password is asked for
        url: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the connections
    List,
    /// Show one connection
    Show { name: Name },
    /// Log in the way that a call would
    Test { name: Name },
    /// Change a connection. Requests that wait on it are invalidated
    Edit {
        name: Name,
        /// A new URL; - reads it from stdin
        #[arg(long)]
        url: Option<String>,
        /// Ask for a new password
        #[arg(long)]
        ask_password: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a PostgreSQL, MySQL or MariaDB login's password on its server, and in the vault. The new one is asked for, or read from stdin
    RotatePassword {
        name: Name,
        /// Have the daemon make one up. Nobody is ever shown it
        #[arg(long)]
        generate: bool,
        /// Read the new password from a file
        #[arg(long, value_name = "FILE", conflicts_with = "generate")]
        password_file: Option<PathBuf>,
    },
    /// Pin an SSH connection's host key. One that has changed must be named with --host-key
    Pin {
        name: Name,
        /// As in SHA256:…, in place of those that are pinned
        #[arg(long, value_name = "FINGERPRINT")]
        host_key: Vec<String>,
    },
    /// List the operations in an OpenAPI file, or offer some as an HTTP connection's tools
    Openapi(OpenApi),
    /// Let a function run unprompted, or a procedure be called as a write, for as long as its definition stays the same
    Trust { name: Name, routine: String },
    /// Take that back
    Distrust { name: Name, routine: String },
    /// Refuse calls to it. This needs no passphrase
    Pause { name: Name },
    /// Take calls again
    Resume { name: Name },
    /// Remove it from every endpoint, and forget its password
    Remove { name: Name },
}

#[derive(clap::Args, Default)]
pub struct Settings {
    /// dev, stage or prod. It picks the limits, and must be given unless the target is on this machine
    #[arg(long)]
    env: Option<Env>,
    /// Read the password from a file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Where the password is: secret:NAME, env:VARIABLE, file:PATH, vault://…, aws-sm://… or gcp-sm://…
    #[arg(long, value_name = "REFERENCE", conflicts_with = "password_file")]
    password: Option<String>,
    /// For the set-up tools, at the URL gaterook:setup: a directory that an agent may import from. Those given replace the earlier ones
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// What an https:// URL is, if not a plain API: loki, opensearch, elasticsearch, cloudwatch, gcp-logging or kubernetes
    #[arg(long)]
    kind: Option<Kind>,
    /// All that it may reach: more log files, a Loki label matcher, an index, a log group, a project or a namespace. Those given replace the earlier ones
    #[arg(long, value_name = "ITEM")]
    scope: Vec<String>,
    /// For kubernetes:CONTEXT: the file that has it [default: those in KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// For Kubernetes: the kinds to allow, as in default,nodes. Those given replace the earlier ones
    #[arg(long, value_delimiter = ',', value_name = "KIND")]
    kinds: Vec<String>,
    /// For CloudWatch and Google: log in as their command-line tool would on the daemon's machine
    #[arg(long)]
    ambient_credentials: bool,
    /// Reach it through this SSH connection
    #[arg(long, value_name = "NAME")]
    via: Option<Name>,
    /// For SSH: the private key, which is copied to the vault. If it is encrypted, the password is its passphrase
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// For SSH: the host key to accept, as in SHA256:… [default: those in known_hosts]
    #[arg(long, value_name = "FINGERPRINT")]
    host_key: Vec<String>,
    /// For SSH: another file than ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// For HTTP: allow requests, as in 'POST /refunds' [default: 'GET /**']
    #[arg(long, value_name = "RULE")]
    request: Vec<String>,
    /// For HTTP: send the password in this header, and not as a bearer token
    #[arg(long, value_name = "NAME")]
    auth_header: Option<String>,
    /// Tighten a limit, as in max_rows=50; KEY= unsets it
    #[arg(long, value_name = "KEY=VALUE")]
    limit: Vec<String>,
    /// Put only these tables in scope, as in orders or public.*
    #[arg(long, value_delimiter = ',', value_name = "TABLE")]
    allow: Vec<Rule>,
    /// Put a table out of scope
    #[arg(long, value_delimiter = ',', value_name = "TABLE")]
    deny: Vec<Rule>,
    /// Show a field only as a tag, as in customers.birth_date
    #[arg(long, value_delimiter = ',', value_name = "FIELD")]
    mask: Vec<Rule>,
    /// Take back an --allow, --deny or --mask
    #[arg(long, value_delimiter = ',', value_name = "RULE")]
    drop_rule: Vec<Rule>,
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::Add { name, url, settings } => {
                let (url, cluster) = settings.locate(&url)?;
                context.print_changes(&add_from(context, &name, url, cluster, &settings)?)?;
                try_out(context, &name);
                Ok(())
            }
            Self::List => {
                let setup = context.call(&ShowSetup {})?;
                let all: Vec<_> = setup.config.connections.iter().map(|(name, c)| view(&setup, name, c)).collect();
                let row = |(name, connection): (&Name, &Connection)| {
                    let state = state(&setup, Pausable::Connection(name.clone()));
                    [
                        name.to_string(),
                        show::env(connection.env).into(),
                        state.into(),
                        show::one_line(&connection.target(), 200),
                    ]
                };
                let (rows, empty) = (setup.config.connections.iter().map(row), "There are no connections.");
                context.print(&all, |_| table(["NAME", "ENV", "STATE", "URL"], rows, empty))
            }
            Self::Show { name } => {
                let mut setup = context.call(&ShowSetup {})?;
                let connection = find("connection", &mut setup.config.connections, &name)?.clone();
                context.print(&view(&setup, &name, &connection), |_| show::connection(&setup, &name, &connection))
            }
            Self::Test { name } => {
                let checkup = test(context, &name)?;
                let view = json!({"name": name, "server": checkup.server, "warnings": checkup.warnings});
                context.print(&view, |_| answers(&name, &checkup.server))
            }
            Self::RotatePassword { name, generate, password_file } => {
                rotate_password(context, name, generate, password_file)
            }
            Self::Openapi(import) => import.run(context),
            Self::Pin { name, host_key } => {
                if host_key.is_empty() {
                    ssh::pin_unknown(context, &name)?
                } else {
                    ssh::pin(context, &name, host_key)?
                }
                context.done(answers(&name, &test(context, &name)?.server))
            }
            Self::Trust { name, routine } => trust(context, &name, routine),
            Self::Distrust { name, routine } => context.print_changes(&context.edit(Review::None, |config| {
                let trust = &mut find("connection", &mut config.connections, &name)?.trust;
                let is_meant = |key: &String| *key == routine || key.ends_with(&format!(".{routine}"));
                match trust.extract_if(.., |key, _| is_meant(key)).count() {
                    0 => Err(FailureKind::NotFound.because(format!("`{routine}` is not trusted"))),
                    _ => Ok(()),
                }
            })?),
            Self::Edit { name, url, ask_password, settings } => edit(context, &name, url, ask_password, &settings),
            Self::Pause { name } => pause(context, Pausable::Connection(name)),
            Self::Resume { name } => resume(context, Pausable::Connection(name)),
            Self::Remove { name } => context.print_changes(&context.edit(Review::First, |config| {
                find("connection", &mut config.connections, &name)?;
                config.remove_connection(&name);
                Ok(())
            })?),
        }
    }
}

pub fn add(context: &Context, name: &Name, url: Address, settings: &Settings) -> Result<ChangesView, Failure> {
    add_from(context, name, url, None, settings)
}

fn add_from(
    context: &Context,
    name: &Name,
    url: Address,
    cluster: Option<Imported>,
    settings: &Settings,
) -> Result<ChangesView, Failure> {
    settings.reference()?;
    // Behind a bastion even localhost is another machine, so it has the bastion's environment.
    let (is_ssh, is_relayed) = (url.product() == Some(Product::Ssh), settings.via.is_some());
    let env = if is_relayed { settings.env } else { env_for(settings.env, &url)? };
    let changes = context.edit(Review::None, |config| {
        let bastion = settings.via.as_ref().and_then(|via| config.connections.get(via));
        let env = env.or(bastion.map(|bastion| bastion.env)).unwrap_or(Env::Dev);
        must_be_new("connection", &config.connections, name)?;
        let mut connection = Connection::new(url, env);
        settings.apply_to(&mut connection)?;
        cluster.into_iter().for_each(|cluster| cluster.complete(&mut connection));
        if is_ssh {
            ssh::resolve(config, name, &mut connection, settings.ssh_config.as_deref())?;
        }
        if connection.password.is_none()
            && !(is_ssh && (connection.client_key.is_some() || connection.ssh_agent.is_some()))
        {
            connection.password = ask_password(&connection)?;
        }
        config.connections.insert(name.clone(), connection);
        Ok(())
    })?;
    if is_ssh {
        terminal::warn(ssh::pin_unknown(context, name).err());
    }
    Ok(changes)
}

/// Says whether it answers.
pub fn try_out(context: &Context, name: &Name) -> bool {
    let checkup = test(context, name).inspect(|checkup| terminal::remark(answers(name, &checkup.server)));
    checkup.inspect_err(|failure| terminal::remark(format_args!("warning: `{name}` is set up, but {failure}"))).is_ok()
}

fn rotate_password(context: &Context, name: Name, generate: bool, file: Option<PathBuf>) -> Done {
    let url = find("connection", &mut context.call(&ShowSetup {})?.config.connections, &name)?.url.clone();
    context.confirm(&format!("Change the password of {url}? Whatever else logs in as that user will be refused."))?;
    let new = match file {
        _ if generate => None,
        Some(file) => Some(read_secret_file(&file)?),
        None => Some(super::secret::read("New password")?),
    };
    let changes = context.call(&RotatePassword { connection: name, new: new.map(|new| new.expose_secret().into()) })?;
    terminal::warn(&changes.warnings);
    let only = if generate {
        "Only the vault holds it, and earlier backups do not: take one now."
    } else {
        "Earlier backups hold the old one."
    };
    context.print(&changes, |_| format!("The password of {url} is changed. {only}"))
}

fn test(context: &Context, name: &Name) -> Result<Checkup, Failure> {
    let checkup = context.call(&TestConnection { name: name.clone() })?;
    checkup.warnings.iter().for_each(|warning| terminal::remark(format_args!("warning: `{name}`: {warning}")));
    Ok(checkup)
}

/// A rule with a typo in it protects nothing, and only the server can tell.
pub fn check_rules(context: &Context, changes: &[Change]) {
    for Change { subject, before, after } in changes {
        let rules = |side: &Option<Value>| ["allow", "deny", "mask"].map(|key| side.as_ref()?.get(key).cloned());
        if let Some(Ok(name)) = subject.strip_prefix("connections.").map(str::parse)
            && rules(after).iter().zip(rules(before)).any(|(now, earlier)| now.is_some() && *now != earlier)
            && let Err(failure) = test(context, &name)
        {
            terminal::remark(format_args!("warning: the rules of `{name}` could not be checked: {failure}"));
        }
    }
}

fn trust(context: &Context, name: &Name, routine: String) -> Done {
    let routine = context.call(&ShowRoutine { connection: name.clone(), name: routine })?;
    terminal::remark(format_args!(
        "{}\nScope and masks do not reach inside it, and what it calls is not pinned.",
        show::quoted(routine.definition.trim_end())
    ));
    context.confirm(&format!("Trust {}?", show::one_line(&routine.name, 200)))?;
    context.print_changes(&context.edit(Review::None, |config| {
        find("connection", &mut config.connections, name)?.trust.insert(routine.name, routine.digest);
        Ok(())
    })?)
}

fn edit(context: &Context, name: &Name, url: Option<String>, ask: bool, settings: &Settings) -> Done {
    let (url, cluster) = url.map(|url| settings.locate(&url)).transpose()?.unzip();
    let changes = context.edit(Review::None, |config| {
        let connection = find("connection", &mut config.connections, name)?;
        // Left out, the stored password stays, if it is still for the same place.
        let earlier = Connection { password: connection.password.take(), ..connection.clone() };
        let place = |url: &Address| url.server().map(|server| (server.host.clone(), server.port));
        let moves = url.as_ref().is_some_and(|url| place(url) != place(&earlier.url));
        if let Some(url) = url {
            connection.url = url;
            if moves {
                (connection.ca, connection.client_cert, connection.client_key, connection.host_keys) =
                    Default::default();
            }
        }
        let env = if moves { env_for(settings.env, &connection.url)? } else { settings.env };
        connection.env = env.unwrap_or(connection.env);
        settings.apply_to(connection)?;
        cluster.flatten().into_iter().for_each(|cluster| cluster.complete(connection));
        let is_rebound = connection.destination() != earlier.destination();
        if connection.password.is_none() && (ask || (is_rebound && earlier.password.is_some())) {
            connection.password = ask_password(connection)?;
            if ask && connection.password.is_none() {
                return Err(FailureKind::Usage.because("there is no terminal to ask on; pass --password-file"));
            }
        }
        Ok(())
    })?;
    check_rules(context, &changes.changes);
    context.print_changes(&changes)
}

/// A pasted production URL must never silently get dev's rules.
pub fn env_for(given: Option<Env>, url: &Address) -> Result<Option<Env>, Failure> {
    if given.is_some() || url.is_local() && !url.is_command() {
        return Ok(given);
    }
    let (what, why) = match url.is_command() {
        true => ("what it reaches".into(), "a command may reach anything"),
        false => (url.to_string(), "the server is not on this machine"),
    };
    let answer = terminal::ask(&format!("Is {what} dev, stage or prod? "))?;
    let missing = || FailureKind::Usage.because(format!("{why}, so pass --env dev, stage or prod"));
    Ok(Some(answer.ok_or_else(missing)?.parse()?))
}

impl Settings {
    pub fn with(env: Env, password_file: Option<PathBuf>) -> Self {
        Self { env: Some(env), password_file, ..Self::default() }
    }

    /// The URL, and the rest of what a kubeconfig says if it names a context.
    fn locate(&self, text: &str) -> Result<(Address, Option<Imported>), Failure> {
        Ok(match Imported::read(text, self.kubeconfig.as_deref())? {
            Some(cluster) => (cluster.url.clone(), Some(cluster)),
            None => (read_url(text)?, None),
        })
    }

    /// Not left to clap, which would repeat a password that was given in its place.
    fn reference(&self) -> Result<Option<Password>, Failure> {
        match self.password.as_deref().map(str::parse).transpose()? {
            Some(Password::Given(_)) => Err(FailureKind::Usage.because(
                "--password takes a reference such as env:NAME; a password itself is asked for, or read from --password-file",
            )),
            reference => Ok(reference),
        }
    }

    fn apply_to(&self, connection: &mut Connection) -> Done {
        connection.password = self.password_file.as_deref().map(read_secret_file).transpose()?.map(Password::Given);
        connection.password = self.reference()?.or(connection.password.take());
        if !self.root.is_empty() {
            connection.roots.clone_from(&self.root);
        }
        if !self.scope.is_empty() {
            connection.scope.clone_from(&self.scope);
        }
        if !self.kinds.is_empty() {
            connection.kubernetes.kinds.clone_from(&self.kinds);
        }
        connection.kind = self.kind.or(connection.kind);
        connection.logs.ambient_credentials |= self.ambient_credentials;
        connection.via = self.via.clone().or(connection.via.take());
        if let Some(file) = &self.key_file {
            connection.client_key =
                Some(Password::Given(read_text(std::fs::File::open(file)).map_err(|e| e.at(file.display()))?.into()));
        }
        if !self.host_key.is_empty() {
            connection.host_keys.clone_from(&self.host_key);
        }
        if !self.request.is_empty() || self.auth_header.is_some() {
            let http = connection.http.get_or_insert_default();
            http.allow.extend(self.request.iter().cloned());
            http.auth = self.auth_header.clone().map(Auth::Header).or(http.auth.take());
        }
        connection.settle(Path::new(""))?;
        let Connection { allow, deny, mask, .. } = connection;
        for rule in &self.drop_rule {
            if !(allow.remove(rule) | deny.remove(rule) | mask.remove(rule)) {
                return Err(FailureKind::NotFound.because(format!("there is no rule `{rule}`")));
            }
        }
        for (rules, more) in [(allow, &self.allow), (deny, &self.deny), (mask, &self.mask)] {
            rules.extend(more.iter().cloned());
        }
        set_limits(&mut connection.limits, &self.limit)
    }
}

pub fn read_url(text: &str) -> Result<Address, Failure> {
    let mut line = String::new();
    if text == "-" {
        std::io::stdin().lock().take(8192).read_line(&mut line).map_err(failed("read the URL"))?;
    }
    Ok(if text == "-" { line.trim_start_matches('\u{feff}') } else { text }.parse()?)
}

fn ask_password(connection: &Connection) -> Result<Option<Password>, Failure> {
    if connection.url.server().is_none() || connection.logs.ambient_credentials {
        return Ok(None);
    }
    Ok(terminal::ask_secret(&format!("Password for {} (empty for none): ", connection.url))?.map(Password::Given))
}

fn answers(name: &Name, server: &str) -> String {
    format!("`{name}` answers: {}", show::one_line(server, 100))
}

fn view(setup: &SetupView, name: &Name, connection: &Connection) -> Value {
    let mut view = json!(connection);
    view["name"] = json!(name);
    if connection.is_mcp() {
        (view["unreviewed"], view["containment"]) =
            (json!(setup.unreviewed.get(name)), json!(setup.containment.get(name)));
    }
    view["state"] = state(setup, Pausable::Connection(name.clone())).into();
    view
}
