use crate::context::Context;
use crate::{Done, terminal};
use gaterook_api::routes::{RemoveSecret, SetSecret, ShowSetup};
use gaterook_api::show::{self, table};
use gaterook_api::{Failure, FailureKind, SecretView};
use gaterook_config::{Name, bare, read_text};
use secrecy::{ExposeSecret, SecretString};
use std::io::IsTerminal;
use std::os::fd::AsFd;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a secret, read from a prompt or stdin. The configuration refers to it as secret:NAME
    Set { name: Name },
    /// List the secrets' names, versions and users. Nothing shows a value
    List,
    /// Give a secret a new value, read from a prompt or stdin. It takes effect at once
    Rotate { name: Name },
    /// Forget a secret that nothing uses
    Remove { name: Name },
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        let set = |name: Name, must_exist: bool| {
            match context.call(&ShowSetup {})?.secrets.iter().find(|secret| secret.name == name) {
                Some(secret) if secret.is_generated => {
                    context
                        .confirm(&format!("Secret `{name}` is the only copy of a generated password. Replace it?"))?;
                }
                Some(SecretView { used_by, .. }) if !must_exist && !used_by.is_empty() => {
                    context.confirm(&format!("Secret `{name}` is used by {}. Replace it?", show::list(used_by)))?;
                }
                _ => {}
            }
            let value = read(&format!("Value of secret `{name}`"))?.expose_secret().into();
            context.call(&SetSecret { name, value, must_exist })
        };
        let changes = match self {
            Self::Set { name } => set(name, false)?,
            Self::Rotate { name } => set(name, true)?,
            Self::Remove { name } => {
                context.confirm(&format!("Forget secret `{name}`?"))?;
                context.call(&RemoveSecret { name })?
            }
            Self::List => {
                return context.print(&context.call(&ShowSetup {})?.secrets, |secrets| {
                    table(["NAME", "VERSION", "SET", "USED BY"], secrets.iter().map(row), "There are no secrets.")
                });
            }
        };
        terminal::warn(&changes.warnings);
        context.print_changes(&changes)
    }
}

/// From stdin if that is not a terminal. Its last line break is not part of the secret.
pub fn read(what: &str) -> Result<SecretString, Failure> {
    if std::io::stdin().is_terminal() {
        return terminal::ask_twice(&format!("{what}: "), |_| Ok(()))?
            .ok_or_else(|| FailureKind::Usage.because("there is no terminal"));
    }
    let text = SecretString::from(
        read_text(std::io::stdin().as_fd().try_clone_to_owned().map(Into::into)).map_err(|e| e.at("stdin"))?,
    );
    match bare(text.expose_secret()) {
        "" => Err(FailureKind::Usage.because("stdin is empty; pipe the secret in, or run this on a terminal")),
        secret => Ok(secret.into()),
    }
}

fn row(secret: &SecretView) -> [String; 4] {
    let version = format!("{}{}", secret.version, if secret.is_rotating { ", rotation unsettled" } else { "" });
    [secret.name.to_string(), version, secret.set_at.map_or("-".into(), show::time), show::list(&secret.used_by)]
}
