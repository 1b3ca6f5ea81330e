//! The routes that change how the master key is wrapped. Each is one transaction.

use super::Caller;
use crate::blocking;
use crate::vault::{Slot, SlotKind};
use gaterook_api::audit::{Event, Happening};
use gaterook_api::routes::{ChangePassphrase, Recover, UseKeyring};
use gaterook_api::{Failure, StatusView, check_new_passphrase};
use secrecy::SecretString;

pub async fn recover(caller: Caller, Recover { new_passphrase }: Recover) -> Result<StatusView, Failure> {
    replace_passphrase(caller, new_passphrase.into(), Happening::PassphraseReset).await
}

pub async fn change_passphrase(
    caller: Caller,
    ChangePassphrase { new }: ChangePassphrase,
) -> Result<StatusView, Failure> {
    replace_passphrase(caller, new.into(), Happening::PassphraseChanged).await
}

async fn replace_passphrase(caller: Caller, passphrase: SecretString, what: Happening) -> Result<StatusView, Failure> {
    check_new_passphrase(&passphrase)?;
    let keys = caller.keys()?;
    let unlocked = caller.daemon.unlock(keys.clone()).await?;
    let slot = blocking(move || Slot::wrap(SlotKind::Passphrase, &passphrase, &keys)).await?;
    let saved = slot.clone();
    let save = unlocked.store.transact(move |tx| {
        saved.save(tx.sql)?;
        tx.record(None, Event::Daemon { what, detail: None })
    });
    save.await?;
    caller.daemon.doorman.replace_passphrase(slot).await;
    Ok(caller.daemon.status().await)
}

pub async fn use_keyring(caller: Caller, UseKeyring { on }: UseKeyring) -> Result<StatusView, Failure> {
    let keys = caller.keys()?;
    let unlocked = caller.daemon.unlock(keys.clone()).await?;
    let slot = blocking(move || on.then(|| Slot::in_keyring(&keys)).transpose()).await?;
    let (saved, what) = (slot.clone(), if on { Happening::KeyringOn } else { Happening::KeyringOff });
    let save = unlocked.store.transact(move |tx| {
        let earlier = Slot::remove(tx.sql, SlotKind::Keyring)?;
        saved.iter().try_for_each(|slot| slot.save(tx.sql))?;
        tx.record(None, Event::Daemon { what, detail: None }).map(|()| earlier)
    });
    let earlier = save.await?;
    *caller.daemon.keyring.lock() = slot;
    let _ = tokio::task::spawn_blocking(move || earlier.inspect(Slot::leave_keyring)).await;
    Ok(caller.daemon.status().await)
}
