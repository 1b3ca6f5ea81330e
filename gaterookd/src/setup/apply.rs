//! Takes a configuration into the set-up: passwords move to the vault, and what depended on removed things goes.

use super::Document;
use super::secret::Secret;
use crate::vault::Keys;
use gaterook_api::routes::Apply;
use gaterook_api::{ChangesView, Failure, FailureKind};
use gaterook_config::{Config, Connection, Env, Invalid, Mode, Name, Password, ToolRef};
use gaterook_core::is_weak_secret;
use secrecy::ExposeSecret;
use std::collections::BTreeSet;

/// A password is stored under its connection's name, and a client's key under that with this.
const KEY_SUFFIX: &str = "_client-key";
const WEBHOOK: &str = "notify-webhook";

impl Document {
    /// The view's `changes` are left for the caller to fill.
    pub(super) fn apply(&mut self, request: Apply, keys: &Keys) -> Result<ChangesView, Failure> {
        let Apply { mut config, prune, dry_run, revision, confirmed } = request;
        if revision.is_some_and(|revision| revision != self.revision) {
            return Err(FailureKind::Conflict.because("the configuration changed meanwhile; run the command again"));
        }
        let (earlier, mut warnings) = (self.config.clone(), Vec::new());
        for (name, connection) in &mut config.connections {
            connection.lift_password()?;
            // A file need not repeat a password, or even mention it.
            let stored = self.config.connections.get(name).filter(|_| connection.url.server().is_some());
            let password = connection.password.take().or_else(|| stored?.password.clone());
            connection.password =
                self.take_secret(name.clone(), password, &connection.destination(), keys, &mut warnings)?;
            if let key @ Some(_) = connection.client_key.take() {
                let name = format!("{name}{KEY_SUFFIX}").parse()?;
                connection.client_key = self.take_secret(name, key, &connection.destination(), keys, &mut warnings)?;
            }
            if name.as_str().ends_with(KEY_SUFFIX) || name.as_str() == WEBHOOK {
                let why = format!("a connection's name cannot be {WEBHOOK}, or end in {KEY_SUFFIX}");
                return Err(FailureKind::Invalid.because(why));
            }
        }
        Config { notify: config.notify.clone(), ..Config::default() }.validate()?;
        if let Some(notify) = &mut config.notify {
            notify.webhook = self.take_secret(WEBHOOK.parse()?, notify.webhook.take(), WEBHOOK, keys, &mut warnings)?;
        }
        if let Some(name) = config.webhook().filter(|name| self.secrets.get(*name).is_none_or(|it| !it.is_for(WEBHOOK)))
        {
            return Err(
                FailureKind::Invalid.because(format!("secret `{name}` holds no webhook; give the URL itself, once"))
            );
        }
        if prune {
            self.config = config;
        } else {
            self.config.merge(config);
        }
        self.config.validate()?;
        warnings.extend(self.config.warnings().difference(&earlier.warnings()).cloned());
        self.settle_connections(&earlier)?;
        self.drop_orphans();
        self.end_outdated_bypasses(&earlier);

        let to_confirm: BTreeSet<_> = new_prod_bypasses(&earlier, &self.config);
        if let Some(name) = to_confirm.difference(&confirmed).next().filter(|_| !dry_run) {
            let why = format!("changes on prod would run unreviewed; confirm that with --confirm {name}");
            return Err(FailureKind::Refused.because(why));
        }
        let view = ChangesView { revision: self.revision, changes: Vec::new(), to_confirm, warnings };
        self.revision = self.generation;
        Ok(view)
    }

    /// Moves a secret that was given into the vault, and returns the reference to it.
    fn take_secret(
        &mut self,
        name: Name,
        secret: Option<Password>,
        destination: &str,
        keys: &Keys,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Password>, Failure> {
        let Some(Password::Given(given)) = secret else { return Ok(secret) };
        if given.expose_secret().is_empty() {
            return Ok(None);
        }
        let stored = self.secrets.get(&name).filter(|secret| secret.is_for(destination));
        let stored = stored.map(|secret| secret.open(&name, keys)).transpose()?;
        if stored.is_none_or(|stored| stored.expose_secret() != given.expose_secret()) {
            self.secrets.insert(name.clone(), Secret::seal(&name, self.generation, &given, destination, keys));
            warnings.extend(is_weak_secret(given.expose_secret()).then(|| {
                format!("the password of `{name}` is so short or common that it is masked only where it stands as a password")
            }));
        }
        Ok(Some(Password::Stored(name)))
    }

    /// Checks each reference to a secret, and gives a new version to each connection that changed.
    fn settle_connections(&mut self, earlier: &Config) -> Result<(), Invalid> {
        for (name, connection) in &self.config.connections {
            let at = |why: String| Invalid(why).at(format_args!("connections.{name}"));
            let mut is_new = earlier.connections.get(name) != Some(connection);
            for wanted in connection.secret_names() {
                let missing = || at(format!("there is no secret `{wanted}`; give the password itself, once"));
                let secret = self.secrets.get(wanted).ok_or_else(missing)?;
                if !secret.is_for(&connection.destination()) {
                    let why = "was entered for another host, port or TLS setting; enter the password again";
                    return Err(at(format!("secret `{wanted}` {why}")));
                }
                is_new |= secret.version == self.generation;
            }
            if is_new {
                self.versions.insert(name.clone(), self.generation);
            }
        }
        Ok(())
    }

    /// A temporary bypass was granted for things as they were.
    fn end_outdated_bypasses(&mut self, earlier: &Config) {
        for (name, tools) in &mut self.overlay.bypasses {
            let terms = |config: &Config, tool: &ToolRef| {
                let endpoint = config.endpoints.get(name).filter(|e| e.connections.contains(&tool.connection))?;
                let url = config.connections.get(&tool.connection)?.url.clone();
                Some((endpoint.env, endpoint.read_only, endpoint.modes.get(tool).copied(), url))
            };
            tools.retain(|tool, _| terms(earlier, tool) == terms(&self.config, tool));
        }
    }

    /// Nothing is left for a later thing of the same name to inherit.
    fn drop_orphans(&mut self) {
        let Config { connections, endpoints, .. } = &self.config;
        self.versions.retain(|name, _| connections.contains_key(name));
        let used: BTreeSet<_> =
            connections.values().flat_map(Connection::secret_names).chain(self.config.webhook()).collect();
        self.secrets.retain(|name, _| used.contains(name));
        for client in self.clients.values_mut().filter(|client| !endpoints.contains_key(&client.view.endpoint)) {
            client.revoke();
        }
        self.overlay.paused = self.overlay.paused.iter().filter(|what| self.has(what)).cloned().collect();
    }
}

/// The prod endpoints on which some tool would newly run unreviewed, or do so against a new target.
fn new_prod_bypasses(before: &Config, after: &Config) -> BTreeSet<Name> {
    fn target<'a>(config: &'a Config, endpoint: &Name, tool: &ToolRef) -> Option<&'a gaterook_config::Address> {
        let endpoint = config.endpoints.get(endpoint).filter(|endpoint| endpoint.env == Env::Prod)?;
        endpoint.modes.get(tool).filter(|mode| **mode == Mode::Bypass)?;
        config.connections.get(&tool.connection).map(|connection| &connection.url)
    }
    let gains =
        |name: &Name, tool| target(after, name, tool).is_some_and(|url| target(before, name, tool) != Some(url));
    let gaining = after.endpoints.iter().filter(|(name, endpoint)| endpoint.modes.keys().any(|tool| gains(name, tool)));
    gaining.map(|(name, _)| name.clone()).collect()
}
