//! Turns what the configuration says of a secret into the secret.

use super::secret::{Opened, Secret};
use super::{Document, Supplies};
use crate::outside::VaultAccess;
use async_trait::async_trait;
use gaterook_config::{Name, Password, Reference, Store, VaultLogin};
use gaterook_core::{Fault, Secrets};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

const CACHED: Duration = Duration::from_secs(60);

/// Holds secrets as they were when it was made, so that an old connector never gets a newer one.
pub struct Resolver {
    stored: BTreeMap<Name, Secret>,
    vault: Option<VaultLogin>,
    supplies: Arc<Supplies>,
    fetched: Mutex<HashMap<Reference, (Instant, SecretString)>>,
}

impl Resolver {
    pub fn new<'a>(
        wanted: impl IntoIterator<Item = &'a Password>,
        from: &'a Document,
        supplies: &Arc<Supplies>,
    ) -> Self {
        let vault = from.config.vault.as_ref();
        let names = wanted.into_iter().chain(vault.and_then(VaultLogin::proof)).filter_map(Password::stored);
        let stored = names.filter_map(|name| Some((name.clone(), from.secrets.get(name)?.clone()))).collect();
        Self { stored, vault: vault.cloned(), supplies: supplies.clone(), fetched: Mutex::default() }
    }

    fn open(&self, name: &Name) -> Result<Opened, Fault> {
        let secret = self.stored.get(name).ok_or_else(|| Fault::Outage(format!("there is no secret `{name}`")))?;
        secret.open(name, &self.supplies.keys).map_err(|failure| Fault::Outage(failure.message))
    }

    async fn fetch(&self, reference: &Reference) -> Result<SecretString, Fault> {
        let mut vault = None;
        if let Some(login) = self.vault.clone().filter(|_| reference.store == Store::Vault) {
            let proof = match login.proof() {
                // Afresh, as an agent that renews a token rewrites its file.
                Some(Password::Outside(proof)) => Some(Box::pin(self.fetch(proof)).await?),
                Some(proof) => Some(self.reveal(proof).await?),
                None => None,
            };
            vault = Some(VaultAccess { login, proof });
        }
        let secret = self.supplies.outside.fetch(reference, vault.as_ref()).await;
        let secret = secret.map_err(|why| Fault::Outage(format!("cannot fetch {reference} ({why})")))?;
        self.fetched.lock().insert(reference.clone(), (Instant::now(), secret.clone()));
        Ok(secret)
    }
}

#[async_trait]
impl Secrets for Resolver {
    async fn reveal(&self, which: &Password) -> Result<SecretString, Fault> {
        match which {
            Password::Given(value) => Ok(value.clone()),
            Password::Stored(name) => Ok(self.open(name)?.value),
            Password::Outside(reference) => {
                let cached = self.fetched.lock().get(reference).filter(|(at, _)| at.elapsed() < CACHED).cloned();
                match cached {
                    Some((_, secret)) => Ok(secret),
                    None => self.fetch(reference).await,
                }
            }
        }
    }

    fn learn(&self, derived: &SecretString) -> Result<(), Fault> {
        self.supplies.outside.learnt.add(derived).map_err(|cause| Fault::Outage(cause.to_string()))
    }

    async fn instead_of(&self, which: &Password, failed: &SecretString) -> Option<SecretString> {
        let other = match which {
            Password::Given(_) => None,
            Password::Stored(name) => self.open(name).ok()?.next,
            Password::Outside(reference) => self.fetch(reference).await.ok(),
        };
        other.filter(|other| other.expose_secret() != failed.expose_secret())
    }
}
