//! The master key, wrapped by something that the operator knows.

use super::{Key, Keys, decrypt_key, encrypt};
use crate::store::Error;
use argon2::{Algorithm, Argon2, Params, Version};
use data_encoding::{BASE32_NOPAD, HEXLOWER};
use gaterook_api::{Failure, FailureKind};
use gaterook_config::words;
use gaterook_core::random;
use rusqlite::{Connection, OptionalExtension};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

const MEMORY_KIB: u32 = 32 << 10;
const PASSES: u32 = 4;
/// How many times either of those a slot may ask for, since nothing vouches for it until it is open.
const MAX_COST: u32 = 16;

words! {
    SlotKind { Passphrase = "passphrase", Recovery = "recovery code", Keyring = "keyring entry" }
}

/// Its JSON heads a backup, and so is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slot {
    kind: SlotKind,
    salt: [u8; 16],
    memory_kib: u32,
    passes: u32,
    wrapped: Vec<u8>,
}

impl Slot {
    pub fn wrap(kind: SlotKind, secret: &SecretString, keys: &Keys) -> Result<Self, Failure> {
        let slot = Self { kind, salt: random(), memory_kib: MEMORY_KIB, passes: PASSES, wrapped: Vec::new() };
        Ok(Self { wrapped: encrypt(&slot.stretch(secret)?, kind.as_str(), &*keys.master), ..slot })
    }

    pub fn open(&self, secret: &SecretString) -> Result<Keys, Failure> {
        let master = decrypt_key(&self.stretch(secret)?, self.kind.as_str(), &self.wrapped);
        master.map(|master| Keys { master }).ok_or_else(|| self.kind.wrong())
    }

    pub(super) fn id(&self) -> String {
        HEXLOWER.encode(&self.salt)
    }

    fn stretch(&self, secret: &SecretString) -> Result<Key, Failure> {
        if self.memory_kib > MEMORY_KIB * MAX_COST || self.passes > PASSES * MAX_COST {
            return Err(FailureKind::Failed.because(format!("the {} slot is damaged", self.kind)));
        }
        let text = SecretString::from(match self.kind {
            SlotKind::Passphrase | SlotKind::Keyring => secret.expose_secret().to_owned(),
            // It is copied by hand, so case, dashes and spaces do not count.
            SlotKind::Recovery => secret.expose_secret().to_uppercase().replace(['-', ' '], ""),
        });
        let mut key = Key::default();
        Params::new(self.memory_kib, self.passes, 1, None)
            .map(|params| Argon2::new(Algorithm::Argon2id, Version::V0x13, params))
            .and_then(|argon2| argon2.hash_password_into(text.expose_secret().as_bytes(), &self.salt, &mut *key))
            .map_err(|cause| FailureKind::Failed.because(format!("the {} slot is damaged: {cause}", self.kind)))?;
        Ok(key)
    }

    pub fn load(sql: &Connection, kind: SlotKind) -> Result<Option<Self>, Error> {
        let query = "SELECT salt, memory_kib, passes, wrapped FROM slots WHERE kind = ?";
        let slot = sql.query_row(query, [kind.as_str()], |row| {
            Ok(Self { kind, salt: row.get(0)?, memory_kib: row.get(1)?, passes: row.get(2)?, wrapped: row.get(3)? })
        });
        Ok(slot.optional()?)
    }

    pub fn require(sql: &Connection, kind: SlotKind) -> Result<Self, Error> {
        Self::load(sql, kind)?.ok_or_else(|| Error::Damaged(format!("it has no {kind}; did `gaterook init` finish?")))
    }

    /// Returns the one that there was.
    pub fn remove(sql: &Connection, kind: SlotKind) -> Result<Option<Self>, Error> {
        let slot = Self::load(sql, kind)?;
        sql.execute("DELETE FROM slots WHERE kind = ?", [kind.as_str()])?;
        Ok(slot)
    }

    pub fn save(&self, sql: &Connection) -> Result<(), Error> {
        let values = (self.kind.as_str(), self.salt, self.memory_kib, self.passes, &self.wrapped);
        sql.execute("REPLACE INTO slots (kind, salt, memory_kib, passes, wrapped) VALUES (?, ?, ?, ?, ?)", values)?;
        Ok(())
    }
}

impl SlotKind {
    pub fn wrong(self) -> Failure {
        FailureKind::Refused.because(format!("the {self} is wrong"))
    }
}

/// 160 random bits, in groups of four characters.
pub fn new_recovery_code() -> SecretString {
    let text = BASE32_NOPAD.encode(&random::<20>());
    (0..text.len()).step_by(4).map(|i| &text[i..i + 4]).collect::<Vec<_>>().join("-").into()
}
