//! Changes a password at its server.

use super::secret::Opened;
use super::secrets::weakness;
use super::{Document, Setup};
use data_encoding::BASE64URL_NOPAD;
use gaterook_api::{ChangesView, Failure, FailureKind};
use gaterook_config::{Connection, Name, Password};
use gaterook_core::{Connector, Fault, random};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
/// Starts a password that is made up, so that it meets the usual rules on kinds of character.
const GENERATED: &str = "Gk7-";

impl Setup {
    /// The new password is on disk before the server hears of it, and the old one stays until the new has logged in.
    pub async fn rotate_password(&self, name: &Name, new: Option<SecretString>) -> Result<ChangesView, Failure> {
        let new = new.unwrap_or_else(|| format!("{GENERATED}{}", BASE64URL_NOPAD.encode(&random::<21>())).into());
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
}

struct Rotation<'a> {
    setup: &'a Setup,
    name: &'a Name,
    connection: Connection,
    own: Name,
    /// Of every connection that has this login.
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
        let (mut secrets, keys) = (BTreeSet::new(), &setup.supplies.keys);
        let value =
            |name| document.secrets.get(name).and_then(|secret| secret.open(name, keys).ok()).map(|it| it.value);
        let is_the_same =
            |other| value(other).zip(value(&own)).is_some_and(|(a, b)| a.expose_secret() == b.expose_secret());
        let user = |it: &Connection| it.url.server().and_then(|server| server.user.clone());
        for (other, sibling) in all.iter().filter(|(_, other)| user(other) == user(&connection)) {
            let Some((here, there)) = connection.url.server().zip(sibling.url.server()) else { continue };
            let is_near = (here.product, here.port_or_default()) == (there.product, there.port_or_default())
                && sibling.via == connection.via
                && (here.host == there.host || here.is_local() && there.is_local());
            match sibling.password.as_ref().filter(|_| is_near) {
                Some(Password::Stored(secret)) if here.host == there.host || is_the_same(secret) => {
                    secrets.insert(secret.clone());
                }
                Some(Password::Outside(reference)) => {
                    let why =
                        format!("`{other}` has the same login, with its password at {reference}; rotate it there");
                    return Err(FailureKind::Conflict.because(why));
                }
                _ => {}
            }
        }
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
                secret.is_generated = new.expose_secret().starts_with(GENERATED);
            }
            Ok(())
        };
        self.setup.edit_secrets(finish).await
    }

    fn failed(&self, fault: &Fault, so: &str) -> Failure {
        FailureKind::Failed.because(format!("{}; {so}", self.setup.gateway.catalog().masker.text(&fault.to_string())))
    }
}
