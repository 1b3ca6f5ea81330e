//! What every command has: the home, the way to the daemon, and the way to ask the operator.

use crate::{Done, failed, terminal};
use clap::Args;
use gaterook_api::routes::{Access, Apply, Route, ShowSetup, Status};
use gaterook_api::show;
use gaterook_api::{
    Admin, Change, ChangesView, Failure, FailureKind, Home, SYSTEM_HOME, SYSTEM_SETTINGS, SYSTEM_SOCKETS,
    read_secret_file,
};
use gaterook_config::{Config, Connection, Name};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::runtime::Runtime;

#[derive(Args, Default)]
#[command(next_help_heading = "Options for every command")]
pub struct Options {
    /// The directory that holds all state [default: ~/.gaterook]
    #[arg(long, global = true, env = "GATEROOK_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Use the shared daemon whose sockets are here [default: /run/gaterook, for a user with no home of their own]
    #[arg(long, global = true, value_name = "DIR")]
    pub sockets: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Read the operator passphrase from a file instead of asking
    #[arg(long, global = true, value_name = "FILE")]
    pub passphrase_file: Option<PathBuf>,
    /// Answer yes to questions
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Give a confirmation that would have to be typed
    #[arg(long, global = true, value_name = "NAME")]
    pub confirm: Vec<Name>,
}

pub struct Context {
    pub home: Home,
    pub options: Options,
    pub runtime: Runtime,
    pub passphrase: OnceCell<SecretString>,
}

impl Context {
    pub fn new(options: Options) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed("start"))?;
        let home = Home::locate(options.home.as_deref())?;
        let uses_service = options.home.is_none() && !home.is_initialised() && Path::new(SYSTEM_SETTINGS).exists();
        let home = home.with_sockets(options.sockets.as_deref().or(uses_service.then_some(SYSTEM_SOCKETS.as_ref())))?;
        Ok(Self { home, options, runtime, passphrase: OnceCell::new() })
    }

    /// Asks for the passphrase only if the route needs it.
    pub fn call<R: Route>(&self, request: &R) -> Result<R::Response, Failure> {
        /// An open route does nothing slow.
        const PATIENCE: Duration = Duration::from_secs(10);
        if R::ACCESS != Access::Open {
            return self.runtime.block_on(self.operator()?.call(request));
        }
        let admin = Admin::new(self.home.clone(), self.passphrase.get().cloned());
        let answer = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, admin.call(request)).await });
        answer.unwrap_or_else(|late| Err(self.home.unreachable(&late.into())))
    }

    pub fn operator(&self) -> Result<Admin, Failure> {
        // Nobody should type a passphrase only to hear that the daemon is down or locked.
        if self.passphrase.get().is_none() && self.options.passphrase_file.is_none() && self.call(&Status {})?.locked {
            return Err(Failure::locked());
        }
        Ok(Admin::new(self.home.clone(), Some(self.passphrase()?)))
    }

    pub fn passphrase(&self) -> Result<SecretString, Failure> {
        if let Some(passphrase) = self.passphrase.get() {
            return Ok(passphrase.clone());
        }
        let passphrase = match &self.options.passphrase_file {
            Some(file) => read_secret_file(file)?,
            None => terminal::ask_secret("Operator passphrase: ")?.ok_or_else(|| {
                FailureKind::Refused.because("this needs the operator passphrase, and there is no terminal to ask on")
            })?,
        };
        Ok(self.passphrase.get_or_init(|| passphrase).clone())
    }

    /// For what opens the store itself, which a system service keeps out of its users' reach.
    pub fn must_own_the_store(&self) -> Done {
        let how = format!(
            "the daemon is a system service, so run this as its user: sudo -u gaterook gaterook --home {SYSTEM_HOME} …"
        );
        if self.home.is_shared() { Err(FailureKind::Refused.because(how)) } else { Ok(()) }
    }

    /// Prints a result on stdout, as JSON or for a person.
    pub fn print<T: Serialize + ?Sized>(&self, result: &T, for_a_person: impl FnOnce(&T) -> String) -> Done {
        match self.options.json {
            true => terminal::print_json(result),
            false => terminal::print(for_a_person(result)),
        }
        Ok(())
    }

    /// Says that something was done, where there is no more of a result than that.
    pub fn done(&self, what: impl std::fmt::Display) -> Done {
        self.print(&serde_json::json!({"done": what.to_string()}), |_| what.to_string())
    }

    pub fn confirm(&self, question: &str) -> Done {
        if self.options.yes {
            return Ok(());
        }
        match terminal::ask(&format!("{question} [y/N] "))? {
            Some(answer) if terminal::is_yes(&answer) => Ok(()),
            Some(_) => Err(FailureKind::Failed.because("nothing was done")),
            None => Err(FailureKind::Usage.because("there is no terminal to ask on; pass --yes to go ahead")),
        }
    }

    /// A confirmation that `--yes` does not give.
    pub fn is_typed(&self, name: &Name, question: &str) -> Result<bool, Failure> {
        Ok(self.options.confirm.contains(name) || terminal::ask(question)?.as_deref() == Some(name.as_str()))
    }

    /// Changes the daemon's configuration as `edit` changes a copy of it.
    pub fn edit(&self, review: Review, edit: impl FnOnce(&mut Config) -> Done) -> Result<ChangesView, Failure> {
        let setup = self.call(&ShowSetup {})?;
        let mut config = setup.config;
        edit(&mut config)?;
        self.apply(config, true, Some(setup.revision), review)
    }

    /// What is applied is what was previewed: a change by someone else in between is refused.
    pub fn apply(
        &self,
        config: Config,
        prune: bool,
        revision: Option<u64>,
        review: Review,
    ) -> Result<ChangesView, Failure> {
        let mut apply = Apply { config, prune, dry_run: true, revision, confirmed: BTreeSet::new() };
        let preview = self.preview(&apply)?;
        if review == Review::First && !preview.changes.is_empty() && !self.options.yes {
            terminal::remark(show::changes(&preview.changes));
            self.confirm("Go ahead?")?;
        }
        for Change { subject, before, after } in &preview.changes {
            let launch = |side: &Option<Value>| show::launch(&Connection::deserialize(side.as_ref()?).ok()?);
            if let Some(launch) = launch(after).filter(|now| Some(now) != launch(before).as_ref()) {
                terminal::remark(format_args!("{subject} will run this code on this machine:\n{launch}"));
                self.confirm("Let it?")?;
            }
        }
        for name in preview.to_confirm {
            let question = format!("Changes through prod endpoint `{name}` will run with no review. Type its name: ");
            if self.is_typed(&name, &question)? {
                apply.confirmed.insert(name);
            }
        }
        self.call(&Apply { dry_run: false, revision: Some(preview.revision), ..apply })
    }

    /// A dry run, with its warnings said aloud.
    pub fn preview(&self, apply: &Apply) -> Result<ChangesView, Failure> {
        let preview = self.call(apply)?;
        terminal::warn(&preview.warnings);
        Ok(preview)
    }

    pub fn print_changes(&self, view: &ChangesView) -> Done {
        self.print(view, |view| show::changes(&view.changes))
    }
}

/// Whether the operator sees a change before it is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Review {
    First,
    /// The command line says all that it does.
    None,
}
