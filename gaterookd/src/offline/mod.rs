//! Tasks that need no running daemon.

mod archive;
pub mod backup;
mod keys;

pub use keys::{init, rotate_master_key};

use crate::audit::{self, Chain};
use crate::setup::{Document, Supplies};
use crate::store;
use crate::vault::{Keys, Slot, SlotKind};
use gaterook_api::audit::Verification;
use gaterook_api::{Failure, FailureKind, Home};
use gaterook_config::Config;
use secrecy::SecretString;
use std::path::Path;
use std::sync::Arc;

fn unwrap_keys(home: &Home, passphrase: &SecretString) -> Result<Keys, Failure> {
    Slot::require(&store::open(home)?, SlotKind::Passphrase)?.open(passphrase)
}

pub fn verify(home: &Home, passphrase: &SecretString) -> Result<Verification, Failure> {
    let keys = unwrap_keys(home, passphrase)?;
    let head = Chain::new(&keys).read_head(home);
    Ok(audit::inspect(&store::open(home)?, &keys, head)?.verification)
}

pub fn check_head(home: &Home, passphrase: &SecretString, head: &str) -> Result<u64, Failure> {
    let keys = unwrap_keys(home, passphrase)?;
    audit::check_head(&store::open(home)?, &keys, head)
}

/// Checks a configuration file as `apply` would, short of the secrets that it refers to.
pub fn check(home: &Home, file: &Path) -> Result<(), Failure> {
    let document = Document { config: Config::load(file)?, ..Document::default() };
    let built = document.build(&Supplies::new(home.clone(), Arc::new(Keys::generate()), None), &Default::default());
    built.map(drop).map_err(|failure| failure.kind.because(format!("{}: {failure}", file.display())))
}

pub fn demo_shop(file: &Path) -> Result<(), Failure> {
    let create = || rusqlite::Connection::open(file)?.execute_batch(include_str!("demo_shop.sql"));
    create().map_err(|cause| FailureKind::Failed.because(format!("cannot create the shop: {cause}")))
}

fn stop_first(failure: Failure) -> Failure {
    match failure.kind {
        FailureKind::Conflict => failure.kind.because(format!("{failure}; stop it first")),
        _ => failure,
    }
}
