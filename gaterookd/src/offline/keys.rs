//! Makes a master key: the first, or the next.

use super::unwrap_keys;
use crate::audit::{Chain, RetiredKey, inspect};
use crate::setup::Document;
use crate::store::{self, Writer};
use crate::vault::{Keys, Slot, SlotKind, new_recovery_code};
use crate::{failed, serve};
use gaterook_api::audit::{Event, Happening};
use gaterook_api::{Failure, FailureKind, Home, NewKeyView, Protection, check_new_passphrase, write_private};
use secrecy::{ExposeSecret, SecretString};
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;

pub fn init(home: &Home, passphrase: &SecretString, keyring: bool) -> Result<NewKeyView, Failure> {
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

    let (keys, slots, view) = new_key(passphrase, keyring)?;
    Writer::new(home, sql, Chain::new(&keys))?.transact(|tx| {
        slots.iter().try_for_each(|slot| slot.save(tx.sql))?;
        Document::default().save(tx.sql, &keys)?;
        tx.record(None, Event::Daemon { what: Happening::Created, detail: None })
    })?;
    Ok(view)
}

/// One transaction moves everything, and at each moment there is a head that the key in force has signed.
pub fn rotate_master_key(home: &Home, passphrase: &SecretString) -> Result<NewKeyView, Failure> {
    store::must_exist(home)?;
    let _claim = serve::claim(home).map_err(super::stop_first)?;
    let old = unwrap_keys(home, passphrase)?;
    let starting = Event::Daemon { what: Happening::Unlocked, detail: Some("to rotate the master key".into()) };
    let (_, mut document, verification) = Writer::resume(home, &old, starting)?;
    if !verification.ok {
        return Err(FailureKind::Refused.because("the audit was altered; see `gaterook audit verify` first"));
    }
    let sql = store::open(home)?;
    let tip = inspect(&sql, &old, Chain::new(&old).read_head(home))?.tip;
    let in_keyring = Slot::load(&sql, SlotKind::Keyring)?;
    let (new, slots, view) = new_key(passphrase, in_keyring.is_some())?;
    document.reseal(&old, &new)?;
    document.retired.push(RetiredKey::new(tip.seq, &old, &new));

    let mut chain = Chain::new(&new);
    chain.tip = tip;
    let stand_by = write_private(&Chain::next_head(home), chain.head().as_bytes());
    stand_by.and_then(|()| File::open(home.path())?.sync_all()).map_err(failed("write the audit's head"))?;
    let mut writer = Writer::new(home, sql, chain)?;
    writer.transact(|tx| {
        Slot::remove(tx.sql, SlotKind::Keyring)?;
        slots.iter().try_for_each(|slot| slot.save(tx.sql))?;
        document.save(tx.sql, &new)?;
        store::reseal(tx.sql, &old, &new)?;
        tx.record(None, Event::Daemon { what: Happening::KeyRotated, detail: None })
    })?;
    writer.settle_head()?;
    in_keyring.inspect(Slot::leave_keyring);
    Ok(view)
}

fn new_key(passphrase: &SecretString, keyring: bool) -> Result<(Keys, Vec<Slot>, NewKeyView), Failure> {
    let (keys, code) = (Keys::generate(), new_recovery_code());
    let mut slots =
        vec![Slot::wrap(SlotKind::Passphrase, passphrase, &keys)?, Slot::wrap(SlotKind::Recovery, &code, &keys)?];
    let warning = keyring.then(|| Slot::in_keyring(&keys).map(|slot| slots.push(slot)).err()).flatten();
    let protection = Protection::with_keyring(keyring && warning.is_none());
    let view =
        NewKeyView { recovery_code: code.expose_secret().into(), protection, warning: warning.map(|it| it.message) };
    Ok((keys, slots, view))
}
