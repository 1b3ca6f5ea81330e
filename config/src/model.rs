use crate::http::{Auth, Http};
use crate::kubernetes::Kubernetes;
use crate::logs::Logs;
use crate::mcp::Mcp;
use crate::ssh::Runbook;
use crate::{
    Address, Export, Invalid, Kind, Limits, Metrics, Name, Notify, Overrides, Password, Path, Period, Product, ToolRef,
    VaultLogin, suggest, words,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const MAX_HOPS: usize = 5;

words! {
    Env { Dev = "dev", Stage = "stage", Prod = "prod" }
}

words! {
    /// What an endpoint does with calls to one tool of one connection.
    Mode {
        /// Not listed and not callable.
        Off = "off",
        /// Reads run; anything else waits for a person.
        ReadOnly = "read-only",
        /// Everything waits for a person.
        Approval = "approval",
        /// Everything runs. Policy, limits, masking and audit still apply.
        Bypass = "bypass",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<Env, Overrides>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub connections: BTreeMap<Name, Connection>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<Name, Endpoint>,
    /// Regular expressions whose matches are masked everywhere. The name labels the tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub patterns: BTreeMap<Name, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vault: Option<VaultLogin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditSettings {
    /// Older records are pruned. Without it, all are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export: Option<Export>,
}

/// A system that Gaterook reaches on an agent's behalf.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    #[serde(default = "Address::command", skip_serializing_if = "Address::is_command")]
    pub url: Address,
    /// An MCP server on this machine: the program, and then each argument.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    pub env: Env,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Password>,
    /// The certificates to trust, in PEM. The text is stored, as an agent might edit a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// A certificate to log in with, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_cert: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key: Option<Password>,
    /// The SSH connection through which it is reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Name>,
    /// The fingerprints that an SSH server may have, each perhaps after its key's type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_keys: Vec<String>,
    /// The socket of an SSH agent to log in with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_agent: Option<PathBuf>,
    /// If there are any, only these tables are in scope.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub allow: BTreeSet<Path>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deny: BTreeSet<Path>,
    /// All that can be reached: more log files, Loki's label matchers, indices, log groups, projects or namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scope: Vec<String>,
    /// Fields whose values become tags.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub mask: BTreeSet<Path>,
    /// Routines that the operator vouches for, each as `schema.name` with the SHA-256 of its definition.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub trust: BTreeMap<String, String>,
    /// For the set-up tools: the directories that an agent may import from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runbooks: BTreeMap<Name, Runbook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Http>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp: Mcp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub logs: Logs,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubernetes: Kubernetes,
    #[serde(default, skip_serializing_if = "Overrides::is_empty")]
    pub limits: Overrides,
}

/// For a person, who must be able to tell where each word ends.
pub fn command_line(words: &[String]) -> String {
    let is_plain = |word: &str| !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c));
    Vec::from_iter(words.iter().map(|word| if is_plain(word) { word.clone() } else { format!("{word:?}") })).join(" ")
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A set of connections that clients reach as one MCP server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub env: Env,
    pub connections: BTreeSet<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// Past 40 tools, it lists one to search them and one to call them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub search_tools: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modes: BTreeMap<ToolRef, Mode>,
    #[serde(default, skip_serializing_if = "Overrides::is_empty")]
    pub limits: Overrides,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tool_limits: BTreeMap<ToolRef, Overrides>,
}

impl Config {
    /// The SSH connections on the way to one, nearest to it first. It ends even if they form a ring.
    pub fn bastions<'a>(&'a self, connection: &'a Connection) -> impl Iterator<Item = (&'a Name, &'a Connection)> {
        let next = |from: &Connection| self.connections.get_key_value(from.via.as_ref()?);
        std::iter::successors(next(connection), move |(_, bastion)| next(bastion)).take(MAX_HOPS + 1)
    }

    fn check_bastions(&self, connection: &Connection) -> Result<(), Invalid> {
        let Some(name) = &connection.via else { return Ok(()) };
        match self.connections.get(name).filter(|bastion| bastion.url.product() == Some(Product::Ssh)) {
            None => Err(Invalid(format!("it goes via `{name}`, which must be an ssh:// connection"))),
            Some(bastion) if (bastion.env == Env::Prod) != (connection.env == Env::Prod) => Err(Invalid(format!(
                "it is {} and `{name}` is {}; prod goes only with prod",
                connection.env, bastion.env
            ))),
            _ if self.bastions(connection).count() > MAX_HOPS => {
                Err(Invalid(format!("it is over {MAX_HOPS} hops away, or they form a ring")))
            }
            _ => Ok(()),
        }
    }

    /// Takes it off every endpoint too.
    pub fn remove_connection(&mut self, name: &Name) {
        self.connections.remove(name);
        self.endpoints.values_mut().for_each(|endpoint| endpoint.detach(name));
    }

    pub fn export(&self) -> Option<&Export> {
        self.audit.as_ref()?.export.as_ref()
    }

    pub fn policy(&self, env: Env) -> Limits {
        let defaults = Limits::defaults(env);
        self.policies.get(&env).map_or(defaults, |policy| defaults.replaced_by(policy))
    }

    /// Adds or replaces each thing that `other` names, and keeps the rest.
    pub fn merge(&mut self, other: Self) {
        self.policies.extend(other.policies);
        self.connections.extend(other.connections);
        self.endpoints.extend(other.endpoints);
        self.patterns.extend(other.patterns);
        self.audit = other.audit.or(self.audit.take());
        self.metrics = other.metrics.or(self.metrics.take());
        self.notify = other.notify.or(self.notify.take());
        self.vault = other.vault.or(self.vault.take());
    }

    /// A sentence for each setting that is valid, but is probably not what was meant.
    pub fn warnings(&self) -> BTreeSet<String> {
        let connections = self.connections.iter().map(|(name, c)| (format!("connection `{name}`"), c.env, &c.limits));
        let endpoints = self.endpoints.iter().flat_map(|(name, endpoint)| {
            let levels = endpoint.tool_limits.values().chain([&endpoint.limits]);
            levels.map(move |level| (format!("endpoint `{name}`"), endpoint.env, level))
        });
        let idle = |(place, env, level): (String, Env, &Overrides)| {
            let say = move |key| format!("{key} on {place} has no effect: only [policies.{env}] can loosen a limit");
            level.looser_than(&self.policy(env)).into_iter().map(say)
        };
        let brief = self.audit.as_ref().and_then(|audit| audit.retention).filter(|kept| *kept < Period::hours(24));
        let brief = brief
            .map(|kept| format!("audit.retention is under a day: every record older than {kept} is deleted for good"));
        connections.chain(endpoints).flat_map(idle).chain(brief).collect()
    }

    /// Checks all that needs no knowledge of a connector.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.audit.as_ref().and_then(|audit| audit.retention).is_some_and(|kept| kept < Period::seconds(1)) {
            return Err(Invalid::new("audit.retention must be 1s or more; leave it out to keep every record"));
        }
        self.export().map_or(Ok(()), Export::validate).map_err(|e| e.at("audit.export"))?;
        self.metrics.iter().try_for_each(Metrics::validate)?;
        self.notify.iter().try_for_each(Notify::validate)?;
        self.vault.iter().try_for_each(VaultLogin::validate)?;
        for (env, policy) in &self.policies {
            policy.validate().map_err(|e| e.at(format_args!("policies.{env}")))?;
        }
        for (name, connection) in &self.connections {
            connection
                .validate()
                .and_then(|()| self.check_bastions(connection))
                .map_err(|e| e.at(format_args!("connections.{name}")))?;
        }
        for (name, endpoint) in &self.endpoints {
            endpoint.validate(&self.connections).map_err(|e| e.at(format_args!("endpoints.{name}")))?;
        }
        Ok(())
    }
}

impl Connection {
    pub fn new(url: Address, env: Env) -> Self {
        let (password, ca, client_cert, client_key, allow, deny, mask, trust, roots, limits) = Default::default();
        let (via, host_keys, ssh_agent, runbooks, http, command, kind, mcp, scope, logs, kubernetes) =
            Default::default();
        Self {
            url,
            env,
            password,
            ca,
            client_cert,
            client_key,
            via,
            host_keys,
            ssh_agent,
            allow,
            deny,
            mask,
            trust,
            roots,
            runbooks,
            http,
            command,
            kind,
            mcp,
            scope,
            logs,
            kubernetes,
            limits,
        }
    }

    pub fn passwords(&self) -> impl Iterator<Item = &Password> {
        self.password.iter().chain(&self.client_key).chain(self.mcp.secrets.values().flatten())
    }

    /// Where it leads, for a person.
    pub fn target(&self) -> String {
        let place = if self.command.is_empty() { self.url.to_string() } else { command_line(&self.command) };
        self.via.iter().fold(place, |place, via| format!("{place} via {via}"))
    }

    /// The vault's secrets that it refers to.
    pub fn secret_names(&self) -> impl Iterator<Item = &Name> {
        self.passwords().filter_map(Password::stored)
    }

    /// All that decides who receives its password, and who could overhear it. This text is a stored format.
    pub fn destination(&self) -> String {
        if self.url.is_command() {
            return serde_json::json!([self.command, self.mcp.variables, self.mcp.directory]).to_string();
        }
        let place = self.url.server().map(|server| {
            // With no mode given, prod is what makes a remote server prove its name.
            let default = if self.env == Env::Prod && !server.is_local() { "verified" } else { "default" };
            let (tls, port) = (server.options.get("sslmode").map_or(default, String::as_str), server.port.unwrap_or(0));
            // Whoever names the servers decides who gets the password.
            let peers: String = server.hosts().skip(1).map(|(host, port)| format!("\0{host}\0{port}")).collect();
            let master = server.options.get("sentinel").map_or(String::new(), |name| format!("\0{name}"));
            let via = self.via.as_ref().map_or(String::new(), |name| format!("\0via {name}"));
            let issuer = match self.http.as_ref().and_then(|http| http.auth.as_ref()) {
                Some(Auth::OAuth { token_url, .. }) => format!("\0{token_url}"),
                _ => String::new(),
            };
            format!("{}\0{port}\0{tls}{peers}{master}{via}{issuer}", server.host)
        });
        [self.url.scheme(), &place.unwrap_or_default(), self.ca.as_deref().unwrap_or_default()].join("\0")
    }

    /// Its `sslmode`, given or not.
    pub fn tls_mode(&self) -> &str {
        let Some(server) = self.url.server().filter(|it| ![Product::Ssh, Product::Http].contains(&it.product)) else {
            return "disable";
        };
        let must_verify = self.ca.is_some()
            || (self.env == Env::Prod && !server.is_local())
            || [Product::MongoSrv, Product::Https].contains(&server.product);
        let otherwise = if server.product.is_sql() { "prefer" } else { "disable" };
        server.options.get("sslmode").map_or(if must_verify { "verify-full" } else { otherwise }, String::as_str)
    }

    /// Moves a password that was typed inside the URL to the `password` key.
    pub fn lift_password(&mut self) -> Result<(), Invalid> {
        if let Some(password) = self.url.server_mut().and_then(|server| server.password.take())
            && self.password.replace(Password::Given(password)).is_some()
        {
            return Err(Invalid::new("there is a password in the URL and a `password` key; keep one"));
        }
        Ok(())
    }

    fn validate(&self) -> Result<(), Invalid> {
        if self.url.is_command() == self.command.is_empty() {
            return Err(Invalid::new("it needs a `url` or a `command`, and not both"));
        }
        self.validate_kind()?;
        if self.url.server().is_none() && (self.password.is_some() || self.ca.is_some()) {
            return Err(Invalid::new("only a server takes a `password` or `ca`"));
        } else if !self.roots.is_empty() && self.url != Address::Setup {
            return Err(Invalid::new("only the set-up tools, at the URL gaterook:setup, take `roots`"));
        }
        let product = self.url.product();
        let (is_ssh, is_http) = (product == Some(Product::Ssh), product.is_some_and(Product::is_http));
        let has_scope = !(self.allow.is_empty() && self.deny.is_empty());
        if !is_ssh && (!self.host_keys.is_empty() || self.ssh_agent.is_some() || !self.runbooks.is_empty()) {
            return Err(Invalid::new("only an ssh:// connection takes `host_keys`, `ssh_agent` or `runbooks`"));
        } else if !is_http && self.http.is_some() {
            return Err(Invalid::new("only an https:// or http:// connection takes `http`"));
        } else if !self.url.is_database() && has_scope {
            return Err(Invalid::new("`allow` and `deny` are for databases; HTTP has `http.allow` and `http.deny`"));
        } else if !self.url.is_database() && self.mask.iter().any(|rule| rule.parts().len() > 1) {
            return Err(Invalid::new("outside a database, a `mask` rule is one field's name, with no dot"));
        } else if self.password.is_none() && self.http.as_ref().is_some_and(|http| http.auth.is_some()) {
            return Err(Invalid::new("`http.auth` says how to send a `password`, and there is none"));
        } else if self.via.is_some()
            && !matches!(self.url, Address::Files(_))
            && (is_http || product.is_none_or(|product| product == Product::Oracle))
        {
            return Err(Invalid::new("HTTP, Oracle and SQLite cannot go `via` an SSH connection"));
        }
        if !is_ssh && self.client_cert.is_some() != self.client_key.is_some() {
            return Err(Invalid::new("a client certificate and its key go together: give both sslcert and sslkey"));
        } else if self.client_cert.as_ref().is_some_and(|pem| pem.contains("PRIVATE KEY")) {
            return Err(Invalid::new("the client certificate holds a private key; put that in a file of its own"));
        } else if self.trust.iter().any(|(routine, digest)| !routine.contains('.') || digest.len() != 64) {
            return Err(Invalid::new("`trust` maps schema.name to a digest; `gaterook connection trust` writes these"));
        }
        self.limits.validate()
    }
}

impl Endpoint {
    pub fn new(env: Env, connections: BTreeSet<Name>) -> Self {
        let (modes, limits, tool_limits) = Default::default();
        Self { env, connections, read_only: false, search_tools: false, modes, limits, tool_limits }
    }

    /// The tools that `modes` and `tool_limits` speak of.
    pub fn named_tools(&self) -> impl Iterator<Item = &ToolRef> {
        self.modes.keys().chain(self.tool_limits.keys())
    }

    /// Drops a connection and all that was set for it.
    pub fn detach(&mut self, connection: &Name) {
        self.connections.remove(connection);
        self.modes.retain(|tool, _| tool.connection != *connection);
        self.tool_limits.retain(|tool, _| tool.connection != *connection);
    }

    fn validate(&self, connections: &BTreeMap<Name, Connection>) -> Result<(), Invalid> {
        for name in &self.connections {
            let connection = connections.get(name).ok_or_else(|| {
                let hint = suggest(name.as_str(), connections.keys().map(Name::as_str));
                Invalid(format!("there is no connection `{name}`{hint}"))
            })?;
            if (connection.env == Env::Prod) != (self.env == Env::Prod) {
                return Err(Invalid(format!(
                    "connection `{name}` is {} and the endpoint is {}; prod goes only with prod",
                    connection.env, self.env
                )));
            }
        }
        let is_for_setup =
            |tool: &ToolRef| connections.get(&tool.connection).is_some_and(|it| it.url == Address::Setup);
        if let Some((tool, _)) =
            self.modes.iter().find(|(tool, mode)| is_for_setup(tool) && ![Mode::Off, Mode::Approval].contains(mode))
        {
            return Err(Invalid(format!("`{tool}` is a set-up tool, so its mode is approval or off")));
        }
        if let Some(tool) = self.named_tools().find(|tool| !self.connections.contains(&tool.connection)) {
            return Err(Invalid(format!("`{tool}` names a connection that this endpoint does not have")));
        }
        if let Some((tool, _)) = self.modes.iter().find(|(_, mode)| self.read_only && **mode == Mode::Bypass) {
            return Err(Invalid(format!("`{tool}` cannot be in bypass on a read-only endpoint")));
        }
        self.tool_limits.values().chain([&self.limits]).try_for_each(Overrides::validate)
    }
}
