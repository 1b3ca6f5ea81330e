//! Tasks that need no running daemon.

use crate::audit::{self, Chain};
use crate::setup::Document;
use crate::store::{self, Writer};
use crate::vault::{Keys, Slot, SlotKind, new_recovery_code};
use crate::{failed, serve};
use gaterook_api::audit::{Event, Happening, Verification};
use gaterook_api::{Failure, FailureKind, Home, check_new_passphrase};
use gaterook_config::Config;
use secrecy::{ExposeSecret, SecretString};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

/// Creates the home, and returns its recovery code.
pub fn init(home: &Home, passphrase: &SecretString) -> Result<String, Failure> {
    let path = home.path();
    check_new_passphrase(passphrase)?;
    let exists = || FailureKind::Conflict.because(format!("{} is already a Gaterook home", path.display()));
    if home.is_initialised() {
        return Err(exists());
    }
    let create = || {
        std::fs::create_dir_all(path)?;
        // A directory with other things in it is not ours to close.
        match path.read_dir()?.next() {
            None => std::fs::set_permissions(path, Permissions::from_mode(0o700)),
            Some(_) => Ok(()),
        }
    };
    create().map_err(failed(format_args!("create {}", path.display())))?;
    let _claim = serve::claim(home)?;
    let sql = store::create(home)?;
    if Slot::load(&sql, SlotKind::Passphrase)?.is_some() {
        return Err(exists());
    }

    let (keys, code) = (Keys::generate(), new_recovery_code());
    let slots = [Slot::wrap(SlotKind::Passphrase, passphrase, &keys)?, Slot::wrap(SlotKind::Recovery, &code, &keys)?];
    Writer::new(home, sql, Chain::new(&keys))?.transact(|tx| {
        slots.iter().try_for_each(|slot| slot.save(tx.sql))?;
        Document::default().save(tx.sql, &keys)?;
        tx.record(None, Event::Daemon { what: Happening::Created, detail: None })
    })?;
    Ok(code.expose_secret().into())
}

pub fn verify(home: &Home, passphrase: &SecretString) -> Result<Verification, Failure> {
    let sql = store::open(home)?;
    let keys = Slot::require(&sql, SlotKind::Passphrase)?.open(passphrase)?;
    let head = Chain::new(&keys).read_head(home);
    Ok(audit::inspect(&sql, &keys, head)?.verification)
}

/// Checks a configuration file as `apply` would, short of the secrets that it refers to.
pub fn check(home: &Home, file: &Path) -> Result<(), Failure> {
    let document = Document { config: Config::load(file)?, ..Document::default() };
    let built = document.build(home, &Arc::new(Keys::generate()), &Default::default());
    built.map(drop).map_err(|failure| failure.kind.because(format!("{}: {failure}", file.display())))
}

pub fn demo_shop(file: &Path) -> Result<(), Failure> {
    let create = || rusqlite::Connection::open(file)?.execute_batch(include_str!("demo_shop.sql"));
    create().map_err(|cause| FailureKind::Failed.because(format!("cannot create the shop: {cause}")))
}
