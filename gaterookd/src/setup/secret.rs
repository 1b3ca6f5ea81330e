//! A stored password, sealed for the one place that it may be sent to.

use crate::vault::Keys;
use data_encoding::BASE64;
use gaterook_api::{Failure, FailureKind};
use gaterook_config::{Connection, Name};
use gaterook_core::{Fault, Secrets, sha256};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub version: u64,
    destination: String,
    sealed: String,
}

impl Secret {
    pub fn seal(name: &Name, version: u64, value: &SecretString, destination: &str, keys: &Keys) -> Self {
        let secret = Self { version, destination: sha256(destination.as_bytes()), sealed: String::new() };
        Self { sealed: BASE64.encode(&keys.seal(&secret.context(name), value.expose_secret().as_bytes())), ..secret }
    }

    pub fn open(&self, name: &Name, keys: &Keys) -> Result<SecretString, Failure> {
        let open = || {
            let plain = keys.open(&self.context(name), &BASE64.decode(self.sealed.as_bytes()).ok()?)?;
            str::from_utf8(&plain).ok().map(SecretString::from)
        };
        open().ok_or_else(|| FailureKind::Failed.because(format!("secret `{name}` is damaged")))
    }

    pub fn is_for(&self, destination: &str) -> bool {
        self.destination == sha256(destination.as_bytes())
    }

    fn context(&self, name: &Name) -> String {
        format!("secret {name} {} {}", self.version, self.destination)
    }
}

/// One connection's secrets as they were when its connector was made, so an old connector never gets a newer one.
pub struct SecretsOf {
    secrets: BTreeMap<Name, Secret>,
    keys: Arc<Keys>,
}

impl SecretsOf {
    pub fn new(connection: &Connection, all: &BTreeMap<Name, Secret>, keys: Arc<Keys>) -> Self {
        let own = connection.secret_names().filter_map(|name| Some((name.clone(), all.get(name)?.clone())));
        Self { secrets: own.collect(), keys }
    }
}

impl Secrets for SecretsOf {
    fn reveal(&self, name: &Name) -> Result<SecretString, Fault> {
        let secret = self.secrets.get(name).ok_or_else(|| Fault::Outage(format!("there is no secret `{name}`")))?;
        secret.open(name, &self.keys).map_err(|failure| Fault::Outage(failure.message))
    }
}
