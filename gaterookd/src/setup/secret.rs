//! A stored password, sealed for the one place that it may be sent to. Its JSON is a stored format.

use crate::vault::Keys;
use data_encoding::BASE64;
use gaterook_api::{Failure, FailureKind};
use gaterook_config::Name;
use gaterook_core::sha256;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Secret {
    pub version: u64,
    /// Of the set-up, when this last changed in any way.
    pub generation: u64,
    pub set_at: Option<Timestamp>,
    /// The operator set it by name, so it stays when nothing uses it.
    pub is_kept: bool,
    /// The daemon made it up, so this is its only copy.
    pub is_generated: bool,
    /// A digest. It is empty until the secret is first used.
    destination: String,
    sealed: String,
    /// The password that the server is being given. Until that is known to have worked, a login tries both.
    next: Option<String>,
}

pub struct Opened {
    pub value: SecretString,
    pub next: Option<SecretString>,
}

impl Secret {
    pub fn open(&self, name: &Name, keys: &Keys) -> Result<Opened, Failure> {
        let open = |sealed: &String| {
            let plain = BASE64.decode(sealed.as_bytes()).ok().and_then(|it| keys.open(&self.context(name), &it));
            let text = plain.and_then(|plain| str::from_utf8(&plain).ok().map(SecretString::from));
            text.ok_or_else(|| FailureKind::Failed.because(format!("secret `{name}` is damaged")))
        };
        Ok(Opened { value: open(&self.sealed)?, next: self.next.as_ref().map(open).transpose()? })
    }

    pub fn seal(&mut self, name: &Name, Opened { value, next }: &Opened, keys: &Keys) {
        let context = self.context(name);
        let seal = |text: &SecretString| BASE64.encode(&keys.seal(&context, text.expose_secret().as_bytes()));
        (self.sealed, self.next) = (seal(value), next.as_ref().map(seal));
    }

    /// Makes `value` its next version.
    pub fn set(&mut self, name: &Name, value: SecretString, generation: u64, keys: &Keys) {
        (self.version, self.generation, self.set_at) = (self.version + 1, generation, Some(Timestamp::now()));
        self.is_generated = false;
        self.seal(name, &Opened { value, next: None }, keys);
    }

    pub fn holds(&self, name: &Name, value: &SecretString, keys: &Keys) -> bool {
        self.open(name, keys).is_ok_and(|held| held.value.expose_secret() == value.expose_secret())
    }

    pub fn bind(&mut self, name: &Name, destination: &str, keys: &Keys) -> Result<(), Failure> {
        let opened = self.open(name, keys)?;
        self.destination = sha256(destination.as_bytes());
        self.seal(name, &opened, keys);
        Ok(())
    }

    /// It must be given a new value next.
    pub fn unbind(&mut self) {
        self.destination.clear();
    }

    pub fn is_bound(&self) -> bool {
        !self.destination.is_empty()
    }

    pub fn is_for(&self, destination: &str) -> bool {
        self.destination == sha256(destination.as_bytes())
    }

    pub fn is_rotating(&self) -> bool {
        self.next.is_some()
    }

    fn context(&self, name: &Name) -> String {
        format!("secret {name} {} {}", self.version, self.destination)
    }
}
