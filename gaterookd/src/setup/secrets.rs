//! Secrets by name.

use super::{Commitment, Document, Setup};
use crate::vault::Keys;
use gaterook_api::routes::SetSecret;
use gaterook_api::{ChangesView, Failure, FailureKind, SecretView, Sighting, show};
use gaterook_config::{Name, Use};
use gaterook_core::{Masker, is_weak_secret};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeMap;

const MAX_SECRET_BYTES: usize = 64 << 10;

impl Document {
    pub(super) fn secret_views(&self) -> Vec<SecretView> {
        let mut users = self.users();
        let view = |(name, secret): (&Name, &super::secret::Secret)| SecretView {
            name: name.clone(),
            version: secret.version,
            set_at: secret.set_at,
            is_rotating: secret.is_rotating(),
            is_generated: secret.is_generated,
            used_by: users.remove(name).unwrap_or_default(),
        };
        self.secrets.iter().map(view).collect()
    }

    /// Where each secret first stands in each text, in any form that masking knows.
    pub fn sightings(&self, texts: &[String], keys: &Keys) -> Result<Vec<Sighting>, Failure> {
        let mut sightings = Vec::new();
        for (name, secret) in &self.secrets {
            let value = secret.open(name, keys)?.value;
            let masker = Masker::new(std::slice::from_ref(&value), &Default::default(), keys.for_tags())?;
            let (value, count) = (value.expose_secret(), |text: &str| text.matches(value.expose_secret()).count());
            for (text, whole) in texts.iter().enumerate() {
                let line = match is_weak_secret(value) {
                    true => {
                        whole.lines().position(|line| line.contains(value) && count(&masker.text(line)) < count(line))
                    }
                    false => {
                        whole.lines().zip(masker.secrets_only(whole).lines()).position(|(one, other)| one != other)
                    }
                };
                sightings.extend(line.map(|line| Sighting { secret: name.clone(), text, line }));
            }
        }
        Ok(sightings)
    }

    /// The places that use each stored secret.
    fn users(&self) -> BTreeMap<Name, Vec<String>> {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for Use { place, password, .. } in self.config.uses() {
            password.stored().into_iter().for_each(|name| users.entry(name.clone()).or_default().push(place.clone()));
        }
        users
    }

    pub(super) fn must_have_secret(&self, name: &Name) -> Result<(), Failure> {
        self.secrets.get(name).map(drop).ok_or_else(|| Failure::missing("secret", name, self.secrets.keys()))
    }
}

pub(super) fn weakness(name: &Name, value: &SecretString) -> Option<String> {
    is_weak_secret(value.expose_secret()).then(|| {
        format!("the password of `{name}` is so short or common that it is masked only where it stands as a password")
    })
}

impl Setup {
    pub async fn set_secret(&self, SetSecret { name, value, must_exist }: SetSecret) -> Result<ChangesView, Failure> {
        let value = SecretString::from(value);
        if !(1..=MAX_SECRET_BYTES).contains(&value.expose_secret().len()) {
            return Err(FailureKind::Invalid.because("a secret is from 1 byte to 64 KiB"));
        }
        let warnings = Vec::from_iter(weakness(&name, &value));
        let set = |document: &mut Document| {
            if must_exist {
                document.must_have_secret(&name)?;
            }
            let is_used = !document.users().remove(&name).unwrap_or_default().is_empty();
            let secret = document.secrets.entry(name.clone()).or_default();
            if !is_used {
                secret.unbind();
            }
            secret.is_kept |= secret.version == 0;
            secret.set(&name, value, document.generation, &self.supplies.keys);
            Ok(())
        };
        Ok(ChangesView { warnings, ..self.edit_secrets(set).await? })
    }

    pub async fn remove_secret(&self, name: &Name) -> Result<ChangesView, Failure> {
        self.edit_secrets(|document| {
            document.must_have_secret(name)?;
            if let users @ [_, ..] = document.users().remove(name).unwrap_or_default().as_slice() {
                return Err(FailureKind::Conflict.because(format!("secret `{name}` is used by {}", show::list(users))));
            }
            document.secrets.remove(name);
            Ok(())
        })
        .await
    }

    pub(super) async fn edit_secrets(
        &self,
        edit: impl FnOnce(&mut Document) -> Result<(), Failure>,
    ) -> Result<ChangesView, Failure> {
        let edit = |document: &mut Document| {
            edit(document)?;
            document.renew_connections(&document.config.clone());
            Ok(std::mem::replace(&mut document.revision, document.generation))
        };
        let (revision, changes) = self.edit(Commitment::Recorded, edit).await?;
        Ok(ChangesView { revision, changes, ..ChangesView::default() })
    }
}
