//! Secrets by name, and the change of a password at its server.

use super::secret::Opened;
use super::{Commitment, Document, Setup};
use crate::vault::Keys;
use data_encoding::BASE64URL_NOPAD;
use gaterook_api::routes::SetSecret;
use gaterook_api::{ChangesView, Failure, FailureKind, SecretView, Sighting, show};
use gaterook_config::{Connection, Name, Password};
use gaterook_core::{Connector, Fault, Masker, is_weak_secret, random};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

const MAX_SECRET_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

impl Document {
    pub(super) fn secret_views(&self) -> Vec<SecretView> {
        let view = |(name, secret): (&Name, &super::secret::Secret)| SecretView {
            name: name.clone(),
            version: secret.version,
            set_at: secret.set_at,
            is_rotating: secret.is_rotating(),
            used_by: self.users_of(name),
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

    fn users_of(&self, name: &Name) -> Vec<String> {
        let uses = self.config.uses().into_iter().filter(|it| it.password.stored() == Some(name));
        uses.map(|it| it.place).collect()
    }

    fn must_have_secret(&self, name: &Name) -> Result<(), Failure> {
        self.secrets.get(name).map(drop).ok_or_else(|| Failure::missing("secret", name, self.secrets.keys()))
    }

    /// The secrets of every connection that logs in as this one does. A change of password concerns them all.
    fn same_login(&self, connection: &Connection) -> BTreeSet<Name> {
        let login = |it: &Connection| {
            it.url.server().map(|it| (it.product, it.host.clone(), it.port_or_default(), it.user.clone()))
        };
        let same = self.config.connections.values().filter(|other| login(other) == login(connection));
        same.filter_map(|other| other.password.as_ref()?.stored().cloned()).collect()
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
            let secret = document.secrets.entry(name.clone()).or_default();
            secret.is_kept |= secret.version == 0;
            secret.set(&name, value, document.generation, &self.supplies.keys);
            Ok(())
        };
        Ok(ChangesView { warnings, ..self.edit_secrets(set).await? })
    }

    pub async fn remove_secret(&self, name: &Name) -> Result<ChangesView, Failure> {
        self.edit_secrets(|document| {
            document.must_have_secret(name)?;
            if let users @ [_, ..] = document.users_of(name).as_slice() {
                return Err(FailureKind::Conflict.because(format!("secret `{name}` is used by {}", show::list(users))));
            }
            document.secrets.remove(name);
            Ok(())
        })
        .await
    }

    /// The new password is on disk before the server hears of it, and the old one stays until the new has logged in.
    pub async fn rotate_password(&self, name: &Name, new: Option<SecretString>) -> Result<ChangesView, Failure> {
        // The prefix meets the usual rules on kinds of character.
        let new = new.unwrap_or_else(|| format!("Gk7-{}", BASE64URL_NOPAD.encode(&random::<21>())).into());
        let text = new.expose_secret();
        if !(1..=256).contains(&text.len()) || !text.chars().all(|c| (' '..='~').contains(&c)) {
            return Err(FailureKind::Invalid.because("the new password must be 1 to 256 printable ASCII characters"));
        }
        let _turn = self.rotating.lock().await;
        let rotation = Rotation::new(self, name)?;
        if let Some(next) = rotation.current()?.next {
            match rotation.logs_in(&next).await {
                Ok(()) => rotation.finish(&next).await?,
                Err(_) => rotation.give_up_once_sure().await?,
            };
        }
        let old = rotation.current()?.value;
        rotation.logs_in(&old).await.map_err(|fault| rotation.failed(&fault, "nothing was changed"))?;
        rotation.expect(Some(&new)).await?;

        let server = rotation.with(&old)?;
        let answer = tokio::time::timeout(PATIENCE, server.set_password(&old, &new)).await;
        match answer.unwrap_or_else(|_| Err(Fault::Unknown("the server gave no answer".into()))) {
            Ok(()) | Err(Fault::Unknown(_)) => {}
            Err(fault) => {
                // Masked while the new password is still known.
                let failure = rotation.failed(&fault, "the old password still holds");
                return rotation.expect(None).await.and(Err(failure));
            }
        }
        let both = "both passwords are kept, and a login tries each; run this again to settle it";
        rotation.logs_in(&new).await.map_err(|fault| rotation.failed(&fault, both))?;
        Ok(ChangesView { warnings: Vec::from_iter(weakness(name, &new)), ..rotation.finish(&new).await? })
    }

    async fn edit_secrets(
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

struct Rotation<'a> {
    setup: &'a Setup,
    name: &'a Name,
    connection: Connection,
    own: Name,
    secrets: BTreeSet<Name>,
}

impl<'a> Rotation<'a> {
    fn new(setup: &'a Setup, name: &'a Name) -> Result<Self, Failure> {
        let document = setup.document();
        let all = &document.config.connections;
        let connection = all.get(name).cloned().ok_or_else(|| Failure::missing("connection", name, all.keys()))?;
        let own = match &connection.password {
            Some(Password::Stored(own)) => own.clone(),
            Some(Password::Outside(reference)) => {
                return Err(
                    FailureKind::Invalid.because(format!("its password is kept at {reference}; rotate it there"))
                );
            }
            _ => return Err(FailureKind::Invalid.because(format!("`{name}` has no password"))),
        };
        let secrets = document.same_login(&connection);
        let user = |it: &Connection| it.url.server().and_then(|server| server.user.clone());
        let shares = |other: &Connection| {
            other.secret_names().any(|it| secrets.contains(it)) && user(other) != user(&connection)
        };
        if let Some((other, _)) = all.iter().find(|(_, other)| shares(other)) {
            let why = format!("`{other}` uses the same secret as another user; give it its own password first");
            return Err(FailureKind::Conflict.because(why));
        }
        Ok(Self { setup, name, connection, own, secrets })
    }

    fn current(&self) -> Result<Opened, Failure> {
        let document = self.setup.document();
        document.must_have_secret(&self.own)?;
        document.secrets[&self.own].open(&self.own, &self.setup.supplies.keys)
    }

    /// A connector that knows only this password.
    fn with(&self, password: &SecretString) -> Result<Arc<dyn Connector>, Failure> {
        let connection = Connection { password: Some(Password::Given(password.clone())), ..self.connection.clone() };
        self.setup.document().connector(self.name, &connection, &self.setup.supplies)
    }

    async fn logs_in(&self, password: &SecretString) -> Result<(), Fault> {
        let server = self.with(password).map_err(|failure| Fault::Invalid(failure.message))?;
        tokio::time::timeout(PATIENCE, server.test()).await.unwrap_or(Err(Fault::Deadline)).map(drop)
    }

    async fn expect(&self, next: Option<&SecretString>) -> Result<ChangesView, Failure> {
        let keys = &self.setup.supplies.keys;
        let expect = |document: &mut Document| {
            for (name, secret) in document.secrets.iter_mut().filter(|(name, _)| self.secrets.contains(*name)) {
                secret.seal(name, &Opened { next: next.cloned(), ..secret.open(name, keys)? }, keys);
                secret.generation = document.generation;
            }
            Ok(())
        };
        self.setup.edit_secrets(expect).await
    }

    async fn give_up_once_sure(&self) -> Result<ChangesView, Failure> {
        let unsure = |fault| self.failed(&fault, "an earlier rotation is unsettled, and both its passwords are kept");
        self.logs_in(&self.current()?.value).await.map_err(unsure)?;
        self.expect(None).await
    }

    async fn finish(&self, new: &SecretString) -> Result<ChangesView, Failure> {
        let finish = |document: &mut Document| {
            for (name, secret) in document.secrets.iter_mut().filter(|(name, _)| self.secrets.contains(*name)) {
                secret.set(name, new.clone(), document.generation, &self.setup.supplies.keys);
            }
            Ok(())
        };
        self.setup.edit_secrets(finish).await
    }

    fn failed(&self, fault: &Fault, so: &str) -> Failure {
        FailureKind::Failed.because(format!("{}; {so}", self.setup.gateway.catalog().masker.text(&fault.to_string())))
    }
}
