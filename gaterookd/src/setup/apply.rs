//! Takes a configuration into the set-up: passwords move to the vault, and what depended on removed things goes.

use super::Document;
use super::secrets::weakness;
use crate::vault::Keys;
use gaterook_api::routes::Apply;
use gaterook_api::{ChangesView, Failure, FailureKind};
use gaterook_config::{Config, Connection, Env, Invalid, Mode, Name, Password, Product, ToolRef, Use, VaultLogin};
use secrecy::ExposeSecret;
use std::collections::BTreeSet;

const MOVED: &str = "was entered for another host, port or TLS setting";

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
            // A file need not repeat an SSH connection's pins or key either.
            if let Some(known) = earlier
                .connections
                .get(name)
                .filter(|it| it.url == connection.url && it.url.product() == Some(Product::Ssh))
            {
                connection.client_key = connection.client_key.take().or(known.client_key.clone());
                if connection.host_keys.is_empty() && connection.via == known.via {
                    connection.host_keys = known.host_keys.clone();
                }
            }
            if let Some(known) = earlier.connections.get(name).filter(|known| known.is_mcp() && connection.is_mcp()) {
                connection.mcp.tools = connection.mcp.tools.take().or(known.mcp.tools.clone());
            }
            inherit_password(connection, earlier.connections.get(name))
                .map_err(|e| e.at(format_args!("connections.{name}")))?;
        }
        if !prune {
            let given = std::mem::replace(&mut config, earlier.clone());
            config.merge(given);
        }
        config.services().validate()?;
        self.take_secrets(&mut config, keys, &mut warnings)?;
        config
            .connections
            .values_mut()
            .for_each(|connection| connection.mcp.secrets.retain(|_, secret| secret.is_some()));
        config.validate()?;
        self.config = config;
        warnings.extend(self.config.warnings().difference(&earlier.warnings()).cloned());
        if earlier.export().is_some() && self.config.export().is_none() {
            warnings.push("there is no [audit.export] now, so the audit is no longer exported".into());
        }
        self.bind_secrets(keys)?;
        self.renew_connections(&earlier);
        self.drop_orphans(&earlier);
        self.end_outdated_bypasses(&earlier);
        let widened = self.config.endpoints.keys().filter(|name| may_widen(&earlier, &self.config, name));
        warnings.extend(widened.filter_map(|name| self.widening_warning(name)));

        let to_confirm: BTreeSet<_> = new_prod_bypasses(&earlier, &self.config);
        if let Some(name) = to_confirm.difference(&confirmed).next().filter(|_| !dry_run) {
            let why = format!("changes on prod would run unreviewed; confirm that with --confirm {name}");
            return Err(FailureKind::Refused.because(why));
        }
        let view = ChangesView { revision: self.revision, changes: Vec::new(), to_confirm, warnings };
        self.revision = self.generation;
        Ok(view)
    }

    /// Moves each secret that was given into the vault, and leaves its name in its place.
    fn take_secrets(&mut self, config: &mut Config, keys: &Keys, warnings: &mut Vec<String>) -> Result<(), Failure> {
        let earlier = self.config.uses();
        for holder in config.holders() {
            let Some(Password::Given(given)) = holder.password.take_if(|it| matches!(it, Password::Given(_))) else {
                continue;
            };
            if given.expose_secret().is_empty() {
                continue;
            }
            let name: Name = holder.name.parse()?;
            let secret = self.secrets.entry(name.clone()).or_default();
            let is_its_own = earlier.iter().any(|it| it.place == holder.place && it.password.stored() == Some(&name));
            let is_the_same = secret.holds(&name, &given, keys);
            if (secret.is_generated || secret.is_rotating()) && !is_the_same {
                return Err(FailureKind::Conflict.because(format!(
                    "{}: this would replace the only copy of a rotated password; leave the password out, \
                     or replace it with `gaterook secret rotate {name}`",
                    holder.place
                )));
            } else if secret.version > 0 && !is_its_own && !is_the_same {
                return Err(FailureKind::Conflict.because(format!(
                    "{}: this would replace secret `{name}`; refer to it as secret:{name}, or remove it first",
                    holder.place
                )));
            } else if !is_the_same || !secret.is_for(&holder.destination) {
                warnings.extend(weakness(&name, &given));
                secret.set(&name, given, self.generation, keys);
                secret.bind(&name, &holder.destination, keys)?;
            }
            *holder.password = Some(Password::Stored(name));
        }
        Ok(())
    }

    /// Checks each reference to a stored secret. Its first use decides where it may ever be sent.
    fn bind_secrets(&mut self, keys: &Keys) -> Result<(), Failure> {
        for Use { place, destination, password } in self.config.uses() {
            let Password::Stored(name) = password else { continue };
            let invalid = |why: String| Failure::from(Invalid(why).at(&place));
            let missing = || invalid(format!("there is no secret `{name}`; set it with `gaterook secret set {name}`"));
            let secret = self.secrets.get_mut(&name).ok_or_else(missing)?;
            if !secret.is_bound() {
                secret.bind(&name, &destination, keys)?;
            } else if !secret.is_for(&destination) {
                let is_here =
                    |(name, it): &(&Name, &Connection)| it.url.is_command() && place == format!("connections.{name}");
                if let Some((connection, Connection { mcp, .. })) = self.config.connections.iter().find(is_here) {
                    let stored = mcp.secrets.iter().filter(|(_, it)| it.as_ref().and_then(Password::stored).is_some());
                    let flags: String = stored.map(|(key, _)| format!(" --secret {key}")).collect();
                    return Err(invalid(format!(
                        "secret `{name}` was entered for another command, directory or variables; \
                         enter it again with the change, as in `gaterook mcp edit {connection} …{flags}`"
                    )));
                }
                let first =
                    if secret.is_generated { "choose a password with `connection rotate-password`, and " } else { "" };
                return Err(invalid(format!("secret `{name}` {MOVED}; {first}enter the password again")));
            }
        }
        Ok(())
    }

    /// Gives a new version to each connection that changed, or whose secret did.
    pub(super) fn renew_connections(&mut self, earlier: &Config) {
        let is_new = |password: &Password| {
            password.stored().and_then(|name| self.secrets.get(name)).is_some_and(|it| it.generation == self.generation)
        };
        let vault = self.config.vault.as_ref();
        let vault_is_new = vault != earlier.vault.as_ref() || vault.and_then(VaultLogin::proof).is_some_and(is_new);
        let has_changed = |(name, connection): (&Name, &Connection)| {
            earlier.connections.get(name) != Some(connection)
                || connection.passwords().any(|it| is_new(it) || vault_is_new && matches!(it, Password::Outside(_)))
        };
        for (name, connection) in &self.config.connections {
            if self.config.bastions(connection).chain([(name, connection)]).any(has_changed) {
                self.versions.insert(name.clone(), self.generation);
            }
        }
    }

    /// A temporary bypass was granted for things as they were.
    fn end_outdated_bypasses(&mut self, earlier: &Config) {
        for (name, tools) in &mut self.overlay.bypasses {
            let terms = |config: &Config, tool: &ToolRef| {
                let endpoint = config.endpoints.get(name).filter(|e| e.connections.contains(&tool.connection))?;
                let connection = config.connections.get(&tool.connection)?;
                Some((
                    endpoint.env,
                    endpoint.read_only,
                    endpoint.modes.get(tool).copied(),
                    connection.target(),
                    connection.mcp.tools.clone(),
                ))
            };
            tools.retain(|tool, _| terms(earlier, tool) == terms(&self.config, tool));
        }
    }

    /// Nothing is left for a later thing of the same name to inherit.
    fn drop_orphans(&mut self, earlier: &Config) {
        let Config { connections, endpoints, .. } = &self.config;
        let both = |name: &Name| connections.get(name).zip(earlier.connections.get(name));
        self.sign_ins.retain(|name, _| {
            both(name).is_some_and(|(now, before)| now.url == before.url && now.destination() == before.destination())
        });
        self.overlay.unreviewed.retain(|name, _| {
            both(name)
                .is_some_and(|(now, before)| now.mcp.tools == before.mcp.tools && now.mcp.prefix == before.mcp.prefix)
        });
        self.versions.retain(|name, _| connections.contains_key(name));
        let uses = self.config.uses();
        self.secrets.retain(|name, secret| {
            secret.is_kept
                || secret.is_generated
                || secret.is_rotating()
                || uses.iter().any(|it| it.password.stored() == Some(name))
        });
        for client in self.clients.values_mut() {
            // One that came through a tunnel must not reach prod in the moment that the tunnel takes to end.
            let is_remote = client.view.signed_in.is_some();
            if endpoints.get(&client.view.endpoint).is_none_or(|it| is_remote && it.env == gaterook_config::Env::Prod) {
                client.revoke();
            }
        }
        self.overlay.paused = self.overlay.paused.iter().filter(|what| self.has(what)).cloned().collect();
    }
}

/// A file need not repeat a password, or even mention it.
fn inherit_password(connection: &mut Connection, earlier: Option<&Connection>) -> Result<(), Invalid> {
    if let Some(earlier) = earlier.filter(|_| connection.password.is_none() && connection.url.server().is_some()) {
        if let Some(Password::Outside(reference)) = &earlier.password
            && earlier.destination() != connection.destination()
        {
            return Err(Invalid(format!("{reference} {MOVED}; give the reference again")));
        }
        connection.password = earlier.password.clone();
    }
    Ok(())
}

/// Whether an endpoint reaches a new target, or may run something more freely.
fn may_widen(before: &Config, after: &Config, name: &Name) -> bool {
    let Some((was, now)) = before.endpoints.get(name).zip(after.endpoints.get(name)) else { return false };
    let target = |config: &Config, name: &Name| config.connections.get(name).map(Connection::target);
    let is_new = |name: &Name| !was.connections.contains(name) || target(before, name) != target(after, name);
    let freedom = |mode: Mode| match mode {
        Mode::Off => 0,
        Mode::Approval => 1,
        Mode::ReadOnly => 2,
        Mode::Bypass => 3,
    };
    // A tool's default is its connector's to say, so the worst is assumed.
    let is_freer = |tool: &ToolRef| {
        let [from, to] = [was, now].map(|endpoint| endpoint.modes.get(tool).copied());
        now.connections.contains(&tool.connection)
            && freedom(from.unwrap_or(Mode::Off)) < freedom(to.unwrap_or(Mode::ReadOnly))
    };
    (was.read_only && !now.read_only)
        || now.connections.iter().any(is_new)
        || was.modes.keys().chain(now.modes.keys()).any(is_freer)
}

/// The prod endpoints on which some tool would newly run unreviewed, or do so against a new target.
fn new_prod_bypasses(before: &Config, after: &Config) -> BTreeSet<Name> {
    fn target(config: &Config, endpoint: &Name, tool: &ToolRef) -> Option<String> {
        let endpoint = config.endpoints.get(endpoint).filter(|endpoint| endpoint.env == Env::Prod)?;
        endpoint.modes.get(tool).filter(|mode| **mode == Mode::Bypass)?;
        config.connections.get(&tool.connection).map(Connection::target)
    }
    let gains =
        |name: &Name, tool| target(after, name, tool).is_some_and(|url| target(before, name, tool) != Some(url));
    let gaining = after.endpoints.iter().filter(|(name, endpoint)| endpoint.modes.keys().any(|tool| gains(name, tool)));
    gaining.map(|(name, _)| name.clone()).collect()
}
