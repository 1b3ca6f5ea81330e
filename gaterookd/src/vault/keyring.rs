//! The slot that the system's keyring opens. Every call here blocks, perhaps on a prompt.

use super::{Keys, Slot, SlotKind, new_recovery_code};
use gaterook_api::{Failure, FailureKind};
use keyring::Entry;
use secrecy::ExposeSecret;

impl Slot {
    pub fn in_keyring(keys: &Keys) -> Result<Self, Failure> {
        let code = new_recovery_code();
        let slot = Self::wrap(SlotKind::Keyring, &code, keys)?;
        slot.entry()?.set_password(code.expose_secret()).map_err(unusable)?;
        Ok(slot)
    }

    pub fn open_by_keyring(&self) -> Result<Keys, Failure> {
        self.open(&self.entry()?.get_password().map_err(unusable)?.into())
    }

    /// Only tidies: once the slot is gone, the entry opens nothing but older copies of the store.
    pub fn leave_keyring(&self) {
        let _ = self.entry().map(|entry| entry.delete_credential());
    }

    /// Each slot has its own, so that a new one never spoils the one in use.
    fn entry(&self) -> Result<Entry, Failure> {
        Entry::store_status().as_ref().map_err(unusable)?;
        Entry::new("gaterook", &self.id()).map_err(unusable)
    }
}

fn unusable(cause: impl std::fmt::Display) -> Failure {
    let remedy = match cfg!(target_os = "macos") {
        true => "unlock the login keychain",
        false => {
            "run the daemon in a session with an unlocked Secret Service, such as gnome-keyring, KWallet or KeePassXC"
        }
    };
    FailureKind::Failed.because(format!("the keyring cannot be used ({cause}); {remedy}. The passphrase still unlocks"))
}
