use super::daemon::{ask_new_passphrase, print_new_key};
use crate::context::Context;
use crate::{Done, gaterookd};
use gaterook_api::read_secret_file;
use gaterook_api::routes::{ChangePassphrase, Unlock, UseKeyring};
use secrecy::ExposeSecret;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change the operator passphrase
    Passphrase {
        /// Read the new one from a file
        #[arg(long, value_name = "FILE")]
        new_passphrase_file: Option<PathBuf>,
    },
    /// Let the daemon unlock by itself with the system's keyring, or stop that
    Keyring { state: Switch },
    /// Replace the master key and the recovery code. Stop the daemon first
    Rotate,
}

#[derive(Clone, PartialEq, clap::ValueEnum)]
pub enum Switch {
    On,
    Off,
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::Passphrase { new_passphrase_file } => {
                context.call(&Unlock {})?;
                let new = match new_passphrase_file {
                    Some(file) => read_secret_file(&file)?,
                    None => ask_new_passphrase("--new-passphrase-file")?,
                };
                if context.call(&ChangePassphrase { new: new.expose_secret().into() })?.is_shared {
                    crate::terminal::remark(
                        "Before the service next starts, give it the new one: sudo gaterook service install --system",
                    );
                }
                context.done("The passphrase is changed. Earlier backups still take the old one.")
            }
            Self::Keyring { state } => {
                let status = context.call(&UseKeyring { on: state == Switch::On })?;
                context.print(&status, |status| format!("Protection: {}.", status.protection.describe()))
            }
            Self::Rotate => {
                context.must_own_the_store()?;
                context.confirm("Replace the master key? The present recovery code will stop working.")?;
                let key = gaterookd::task(&context.home, &["rotate-key".as_ref()], Some(&context.passphrase()?))?;
                print_new_key(context, &context.home, "The master key is replaced.", &key)
            }
        }
    }
}
