//! Checks passphrases, one at a time, and slows those who guess.

use super::{Keys, Slot, SlotKind};
use crate::blocking;
use crate::store::Error;
use gaterook_api::Failure;
use gaterook_core::random;
use ring::hmac;
use rusqlite::Connection;
use secrecy::{ExposeSecret, SecretString};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub struct Doorman {
    door: Mutex<Door>,
    unrecorded: AtomicU32,
    /// Lets a passphrase that was right once be recognised without Argon2, and without keeping it.
    pepper: hmac::Key,
}

struct Door {
    passphrase: Slot,
    recovery: Slot,
    known: Option<(hmac::Tag, Arc<Keys>)>,
    wrong_in_a_row: u32,
    not_before: Option<Instant>,
}

impl Doorman {
    pub fn new(sql: &Connection) -> Result<Self, Error> {
        let door = Door {
            passphrase: Slot::require(sql, SlotKind::Passphrase)?,
            recovery: Slot::require(sql, SlotKind::Recovery)?,
            known: None,
            wrong_in_a_row: 0,
            not_before: None,
        };
        let pepper = hmac::Key::new(hmac::HMAC_SHA256, &random::<32>());
        Ok(Self { door: Mutex::new(door), unrecorded: AtomicU32::new(0), pepper })
    }

    /// A right guess waits behind the wrong ones too, or its speed would tell a guesser without any wait.
    pub async fn admit(&self, kind: SlotKind, secret: SecretString) -> Result<Arc<Keys>, Failure> {
        let mut door = self.door.lock().await;
        if let Some(time) = door.not_before {
            tokio::time::sleep_until(time).await;
        }
        // Counted as wrong until shown right, so that hanging up early saves nothing.
        door.not_before = Some(Instant::now() + Duration::from_millis(50 << door.wrong_in_a_row.min(5)));
        door.wrong_in_a_row = door.wrong_in_a_row.saturating_add(1);
        let keys = self.check(&mut door, kind, secret).await.inspect_err(|failure| {
            tracing::warn!("refused: {failure}");
            self.unrecorded.fetch_add(1, Ordering::Relaxed);
        })?;
        (door.wrong_in_a_row, door.not_before) = (0, None);
        Ok(keys)
    }

    async fn check(&self, door: &mut Door, kind: SlotKind, secret: SecretString) -> Result<Arc<Keys>, Failure> {
        let given = secret.expose_secret().as_bytes();
        let slot = match (kind, &door.known) {
            (SlotKind::Passphrase, Some((tag, keys))) => {
                return hmac::verify(&self.pepper, given, tag.as_ref())
                    .map(|()| keys.clone())
                    .map_err(|_| kind.wrong());
            }
            (SlotKind::Passphrase, None) => door.passphrase.clone(),
            (SlotKind::Recovery, _) => door.recovery.clone(),
            // It unlocks the daemon, and admits nobody.
            (SlotKind::Keyring, _) => return Err(kind.wrong()),
        };
        let tag = hmac::sign(&self.pepper, given);
        let keys = Arc::new(blocking(move || slot.open(&secret)).await?);
        if kind == SlotKind::Passphrase {
            door.known = Some((tag, keys.clone()));
        }
        Ok(keys)
    }

    pub async fn replace_passphrase(&self, slot: Slot) {
        let mut door = self.door.lock().await;
        (door.passphrase, door.known) = (slot, None);
    }

    pub fn take_wrong_guesses(&self) -> u32 {
        self.unrecorded.swap(0, Ordering::Relaxed)
    }
}
