//! One generation of the set-up, stored whole under one MAC. Its JSON is a stored format.

use super::Supplies;
use super::clients::StoredClient;
use super::resolver::Resolver;
use super::secret::Secret;
use crate::audit::RetiredKey;
use crate::connectors;
use crate::store::Error;
use crate::vault::{Keys, Purpose};
use gaterook_api::{Change, Failure, Pausable};
use gaterook_config::{Config, Export, Invalid, Name, Password};
use gaterook_core::{Breaker, Catalog, ClientId, Connector, Masker, Overlay, Upstream};
use gaterook_net::outbound::Guard;
use gaterook_net::{Access, Login};
use ring::hmac;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub type Upstreams = BTreeMap<Name, Arc<Upstream>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Document {
    pub generation: u64,
    /// The generation in which `config` or a secret last changed.
    pub revision: u64,
    pub config: Config,
    /// The generation in which each connection last changed.
    pub versions: BTreeMap<Name, u64>,
    pub secrets: BTreeMap<Name, Secret>,
    /// For each MCP server that was signed in to, its tokens.
    #[serde(default)]
    pub sign_ins: BTreeMap<Name, Secret>,
    pub clients: BTreeMap<ClientId, StoredClient>,
    pub overlay: Overlay,
    /// Oldest first.
    #[serde(default)]
    pub retired: Vec<RetiredKey>,
}

impl Document {
    pub fn load(sql: &Connection, keys: &Keys) -> Result<Self, Error> {
        let (json, mac): (String, Vec<u8>) =
            sql.query_row("SELECT document, mac FROM setup", [], |row| row.try_into())?;
        hmac::verify(&keys.signing(Purpose::Setup), json.as_bytes(), &mac).map_err(|_| {
            Error::Damaged("its set-up was edited outside Gaterook; put back a copy of the home".into())
        })?;
        Ok(serde_json::from_str(&json)?)
    }

    pub fn save(&self, sql: &Connection, keys: &Keys) -> Result<(), Error> {
        let json = serde_json::to_string(self)?;
        let mac = hmac::sign(&keys.signing(Purpose::Setup), json.as_bytes());
        sql.execute("REPLACE INTO setup (only, document, mac) VALUES (1, ?, ?)", (json, mac.as_ref()))?;
        Ok(())
    }

    /// What the gateway works from. A connection that has not changed keeps its connector, and so its sessions.
    pub fn build(&self, supplies: &Arc<Supplies>, earlier: &Upstreams) -> Result<(Catalog, Upstreams), Failure> {
        let mut upstreams = Upstreams::new();
        for (name, connection) in &self.config.connections {
            let version = self.versions.get(name).copied().unwrap_or_default();
            let upstream = match earlier.get(name).filter(|upstream| upstream.version == version) {
                Some(upstream) => upstream.clone(),
                None => Arc::new(Upstream {
                    name: name.clone(),
                    env: connection.env,
                    version,
                    breaker: Breaker::default(),
                    kind: connection.kind_name(),
                    target: connection.target(),
                    connector: self.connector(name, connection, supplies)?,
                }),
            };
            upstreams.insert(name.clone(), upstream);
        }
        if let Some(export) = self.config.export() {
            self.collector_login(export, supplies).map_err(|e| e.at("audit.export"))?;
        }
        let clients = self.clients.iter().map(|(id, client)| (*id, client.view.clone())).collect();
        Ok((Catalog::new(&self.config, &self.overlay, &upstreams, clients, self.masker(supplies)?)?, upstreams))
    }

    pub(super) fn connector(
        &self,
        name: &Name,
        connection: &gaterook_config::Connection,
        supplies: &Arc<Supplies>,
    ) -> Result<Arc<dyn Connector>, Failure> {
        let access = |to: &gaterook_config::Connection, tunnel| Access {
            secrets: Arc::new(Resolver::new(to.passwords(), self, supplies)),
            tunnel,
            own_port: supplies.own_port,
        };
        let build = || {
            let (mut tunnel, hops) = (None, Vec::from_iter(self.config.bastions(connection)));
            for (bastion, server) in hops.iter().rev().filter_map(|(_, bastion)| Some((bastion, bastion.url.server()?)))
            {
                tunnel = Some(gaterook_ssh::tunnel(server, bastion, access(bastion, tunnel))?);
            }
            connectors::build(
                name,
                self.versions.get(name).copied().unwrap_or_default(),
                connection,
                access(connection, tunnel),
                supplies,
            )
        };
        Ok(build().map_err(|e| e.at(format_args!("connections.{name}")))?)
    }

    pub(super) fn collector_login(&self, export: &Export, supplies: &Arc<Supplies>) -> Result<Login, Invalid> {
        // The daemon's own port is refused when it is dialled: it can change, and must not then keep the home locked.
        Guard { is_named: true, is_own_port: false }.check_url(&export.logs_url()?).map_err(Invalid)?;
        let secrets = Arc::new(Resolver::new(export.secret_headers.values().flatten(), self, supplies));
        let connection = export.connection()?;
        let server = connection.url.server().ok_or_else(|| Invalid::new("`url` names no server"))?;
        Login::new(server, &connection, Access { secrets, tunnel: None, own_port: supplies.own_port })
    }

    fn masker(&self, Supplies { keys, outside, .. }: &Supplies) -> Result<Masker, Failure> {
        let mut secrets = Vec::new();
        for (name, secret) in &self.secrets {
            let opened = secret.open(name, keys)?;
            secrets.extend(opened.next.into_iter().chain([opened.value]));
        }
        for found in self.config.uses() {
            if let Password::Outside(reference) = found.password {
                // What costs nothing to read is masked before its first use. Any error is for that use to report.
                let _ = outside.read(&reference);
            }
        }
        Ok(Masker::new(&secrets, &self.config.patterns, keys.for_tags())?.knowing(outside.learnt.clone()))
    }

    /// Moves all that it holds sealed from one master key to another.
    pub fn reseal(&mut self, old: &Keys, new: &Keys) -> Result<(), Failure> {
        for (name, secret) in self.secrets.iter_mut().chain(&mut self.sign_ins) {
            secret.seal(name, &secret.open(name, old)?, new);
        }
        Ok(self.retired.iter_mut().try_for_each(|key| key.reseal(old, new))?)
    }

    /// For a restored set-up, which may hold authority that was taken away after its backup.
    pub fn withdraw_authority(&mut self) {
        self.clients.values_mut().for_each(StoredClient::revoke);
        self.overlay.bypasses.clear();
        for endpoint in self.config.endpoints.values_mut() {
            endpoint.modes.retain(|_, mode| *mode != gaterook_config::Mode::Bypass);
        }
    }

    pub fn has(&self, what: &Pausable) -> bool {
        self.must_have(what).is_ok()
    }

    pub fn must_have(&self, what: &Pausable) -> Result<(), Failure> {
        let Config { connections, endpoints, .. } = &self.config;
        match what {
            Pausable::Connection(name) if !connections.contains_key(name) => {
                Err(Failure::missing("connection", name, connections.keys()))
            }
            Pausable::Endpoint(name) if !endpoints.contains_key(name) => {
                Err(Failure::missing("endpoint", name, endpoints.keys()))
            }
            _ => Ok(()),
        }
    }

    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let (mut before, mut after) = (earlier.subjects(), self.subjects());
        let subjects: BTreeSet<_> = before.keys().chain(after.keys()).cloned().collect();
        let change =
            |subject: String| Change { before: before.remove(&subject), after: after.remove(&subject), subject };
        subjects.into_iter().map(change).filter(|change| change.before != change.after).collect()
    }

    /// Everything in the set-up by its path, in a form that is safe to show and to record.
    fn subjects(&self) -> BTreeMap<String, Value> {
        let mut subjects = BTreeMap::new();
        let mut add =
            |kind: &str, name: &dyn std::fmt::Display, value| subjects.insert(format!("{kind}.{name}"), value);
        for (env, policy) in &self.config.policies {
            add("policies", env, json!(policy));
        }
        for (name, connection) in &self.config.connections {
            add("connections", name, json!(connection));
        }
        for (name, endpoint) in &self.config.endpoints {
            add("endpoints", name, json!(endpoint));
        }
        for (name, secret) in &self.secrets {
            add("secrets", name, json!({"version": secret.version, "rotating": secret.is_rotating().then_some(true)}));
        }
        for (name, tokens) in &self.sign_ins {
            add("sign_ins", name, json!({"version": tokens.version}));
        }
        for (name, tools) in &self.overlay.unreviewed {
            add("unreviewed", name, json!({"tools": tools}));
        }
        for client in self.clients.values() {
            let mut view = json!(client.view);
            view["uid"] = json!(client.uid);
            add("clients", &client.view.name, view);
            if let Some(token) = client.tokens.last() {
                add("tokens", &client.view.name, json!({"id": token.hash[..8], "expires_at": token.expires_at}));
            }
        }
        for (name, pattern) in &self.config.patterns {
            add("patterns", name, json!({"pattern": pattern}));
        }
        if let Some(retention) = self.config.audit.as_ref().and_then(|audit| audit.retention) {
            add("audit", &"retention", json!({"period": retention}));
        }
        if let Some(export) = self.config.export() {
            add("audit", &"export", json!(export));
        }
        if let Some(metrics) = self.config.metrics.as_ref().filter(|metrics| metrics.listen.is_some()) {
            add("metrics", &"listener", json!(metrics));
        }
        if let Some(notify) = &self.config.notify {
            add("notify", &"requests", json!(notify));
        }
        if let Some(vault) = &self.config.vault {
            add("vault", &"login", json!(vault));
        }
        for (endpoint, tools) in &self.overlay.bypasses {
            tools.iter().for_each(|(tool, until)| {
                _ = add("bypass", &format_args!("{endpoint}.{tool}"), json!({"until": until}))
            });
        }
        for what in &self.overlay.paused {
            match what {
                Pausable::Connection(name) => add("paused.connections", name, true.into()),
                Pausable::Endpoint(name) => add("paused.endpoints", name, true.into()),
                Pausable::Everything => add("paused", &"everything", true.into()),
            };
        }
        subjects
    }
}
