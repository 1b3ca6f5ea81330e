//! From nothing to a first answer. On a terminal it asks for what the flags leave out; elsewhere it does only what they say.

use super::connection::{self, Settings};
use super::daemon::{new_passphrase, print_new_key};
use super::install;
use crate::apps::App;
use crate::context::{Context, Review};
use crate::{Done, gaterookd, service, terminal};
use clap::ValueEnum;
use gaterook_api::{Failure, FailureKind, Home, NewKeyView, read_secret_file, show};
use gaterook_config::{Address, Endpoint, Env, Name};
use secrecy::SecretString;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Init {
    /// Let the daemon unlock by itself with the system's keyring [default on macOS]
    #[arg(long)]
    keyring: bool,
    /// Unlock only with the passphrase
    #[arg(long, conflicts_with = "keyring")]
    no_keyring: bool,
    /// Leave the daemon running [default on a terminal, or with --url]
    #[arg(long)]
    start: bool,
    /// Only create the home
    #[arg(long, conflicts_with_all = ["start", "url", "listen"])]
    no_start: bool,
    /// The daemon's loopback address for MCP over HTTP [default: 127.0.0.1:7465]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The first connection's URL; - reads it from stdin
    #[arg(long)]
    url: Option<String>,
    /// Its name [default: its database's]
    #[arg(long, value_name = "NAME", requires = "url")]
    connection: Option<Name>,
    /// dev, stage or prod. It must be given unless the server is on this machine
    #[arg(long, requires = "url")]
    env: Option<Env>,
    /// Read its password from a file
    #[arg(long, value_name = "FILE", requires = "url")]
    password_file: Option<PathBuf>,
    /// The endpoint that offers it [default: its environment's name]
    #[arg(long, value_name = "NAME", requires = "url")]
    endpoint: Option<Name>,
    /// The AI app to set up
    #[arg(long, requires = "url")]
    app: Option<App>,
}

const AGAIN: &str = "Run `gaterook init` again to go on from here";

impl Init {
    pub fn run(self, context: &Context) -> Done {
        let asks = std::io::stdin().is_terminal() && !context.options.yes && !context.options.json;
        let starts = !self.no_start && (asks || self.start || self.listen.is_some() || self.url.is_some());
        let (home, is_new) = (context.home.sockets().display(), !context.home.is_initialised());
        let exists =
            || FailureKind::Conflict.because(format!("{home} is already a Gaterook home; see `gaterook status`"));
        if context.home.is_shared() || !(is_new || starts) {
            return Err(exists());
        }
        // What is wrong with a flag shows before anything is made.
        let url = self.url.as_deref().map(connection::read_url).transpose()?;
        let env = url.as_ref().map(|url| connection::env_for(self.env, url)).transpose()?.flatten();
        self.password_file
            .iter()
            .filter(|file| !file.exists())
            .try_for_each(|file| read_secret_file(file).map(drop))?;
        if is_new {
            let passphrase = new_passphrase(context)?;
            let key = create(&context.home, context.passphrase.get_or_init(|| passphrase), self.wants_keyring(asks)?)?;
            print_new_key(context, &context.home, &format!("Created {home}."), &key)?;
        }
        if !starts {
            terminal::remark("Next: `gaterook service start`.");
            return Ok(());
        }
        let status = service::start(context, self.listen)
            .map_err(|failure| failure.kind.because(format!("{failure}. {AGAIN}")))?;
        if url.is_none() && status.activity.is_some_and(|activity| activity.connections > 0) {
            return Err(exists());
        }
        terminal::remark(format_args!(
            "The daemon is running (pid {}). `gaterook service install` starts it at each login.",
            status.pid
        ));

        let endpoint = match url {
            Some(url) => Some(self.connect(context, url, env, false)?),
            None if asks => {
                until_done("\nA database's URL, as in postgres://app@localhost/shop (empty to skip): ", |url| {
                    self.connect(context, url.parse()?, None, true)
                })?
            }
            None => None,
        };
        let Some(endpoint) = endpoint else {
            terminal::remark("Next: `gaterook connection add` or `gaterook import`.");
            return Ok(());
        };
        let install = |app| install::into_app(context, app, &endpoint, self.app.is_some()).map(terminal::remark);
        let apps = format!("\nWhich AI app? One of {} (empty to skip): ", show::list(App::value_variants()));
        let installed = match self.app {
            Some(app) => Some(install(app)?),
            None if asks => until_done(&apps, |app| {
                install(App::from_str(&app.replace(' ', "-"), true).map_err(|_| invalid("there is no such app"))?)
            })?,
            None => None,
        };
        terminal::remark(match installed {
            Some(()) => "Ask it about your data. Its changes wait for you in `gaterook tui`.".into(),
            None => format!("Next: `gaterook client install APP --endpoint {endpoint}`."),
        });
        Ok(())
    }

    fn wants_keyring(&self, asks: bool) -> Result<bool, Failure> {
        const OFFER: &str =
            "Let the daemon unlock by itself with your keyring, which any program of yours can read? [y/N] ";
        if self.keyring || self.no_keyring || cfg!(target_os = "macos") {
            return Ok(!self.no_keyring);
        }
        Ok(asks && terminal::ask(OFFER)?.is_some_and(|answer| terminal::is_yes(&answer)))
    }

    /// Adds the connection and its endpoint, and returns the endpoint's name.
    fn connect(&self, context: &Context, url: Address, env: Option<Env>, asks: bool) -> Result<Name, Failure> {
        let name = |given: &Option<Name>, what: &str, default: Name| {
            let question = format!("A name for {what} [{default}]: ");
            let asked = asks.then(|| until_done(&question, |name| Ok(name.parse()?))).transpose()?.flatten();
            Ok::<_, Failure>(given.clone().or(asked).unwrap_or(default))
        };
        let connection = name(&self.connection, "it", url.name()?)?;
        let env = connection::env_for(env, &url)?.unwrap_or(Env::Dev);
        let settings = Settings::with(env, self.password_file.clone());
        connection::add(context, &connection, url, &settings)?;
        let stays =
            connection::try_out(context, &connection) || asks && context.confirm("Keep it all the same?").is_ok();
        if !stays {
            context.edit(Review::None, |config| {
                config.remove_connection(&connection);
                Ok(())
            })?;
            return Err(invalid(&format!(
                "`{connection}` does not answer, so it is removed. {}",
                if asks { "Try again" } else { AGAIN }
            )));
        }
        let endpoint = name(&self.endpoint, "the endpoint through which an app reaches it", env.as_str().parse()?)?;
        context.edit(Review::None, |config| {
            config
                .endpoints
                .entry(endpoint.clone())
                .or_insert(Endpoint::new(env, [].into()))
                .connections
                .insert(connection);
            Ok(())
        })?;
        Ok(endpoint)
    }
}

pub fn create(home: &Home, passphrase: &SecretString, keyring: bool) -> Result<NewKeyView, Failure> {
    gaterookd::task(home, &["init".as_ref(), "--keyring".as_ref()][..1 + usize::from(keyring)], Some(passphrase))
}

/// Asks until an answer works, or is empty.
fn until_done<T>(question: &str, step: impl Fn(&str) -> Result<T, Failure>) -> Result<Option<T>, Failure> {
    while let Some(answer) = terminal::ask(question)?.filter(|answer| !answer.is_empty()) {
        match step(&answer) {
            Ok(done) => return Ok(Some(done)),
            Err(failure) => terminal::remark(failure),
        }
    }
    Ok(None)
}

fn invalid(why: &str) -> Failure {
    FailureKind::Invalid.because(why)
}
