//! Who may reach what, worked out once from the configuration. A change replaces the whole catalog, and each
//! call reads the current one, so nothing that a client remembers grants anything.

use crate::throttle::Meter;
use crate::{Connector, Effect, Listing, Masker, Standing, Tool};
use gaterook_api::{ClientView, Pausable, ToolView};
use gaterook_config::{Config, Endpoint, Env, Invalid, Limits, Mode, Name, ToolRef, suggest};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Catalog {
    pub(crate) clients: BTreeMap<ClientId, Client>,
    pub(crate) scopes: BTreeMap<Name, Scope>,
    pub masker: Arc<Masker>,
}

/// Never reused, so a new client inherits nothing from a revoked one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientId(pub u64);

pub type Client = ClientView;

/// A connection, ready for use.
pub struct Upstream {
    pub name: Name,
    pub env: Env,
    /// Changes whenever the connection or its secret does.
    pub version: u64,
    pub kind: &'static str,
    /// Where it leads, for a reviewer.
    pub target: String,
    pub connector: Arc<dyn Connector>,
}

/// What one endpoint offers.
pub(crate) struct Scope {
    pub limits: Limits,
    /// Counts every call of a client.
    pub rate: Meter,
    pub routes: Vec<Arc<Route>>,
}

/// One tool of one connection, through one endpoint.
pub(crate) struct Route {
    pub upstream: Arc<Upstream>,
    pub tool: &'static Tool,
    pub standing: Standing,
    pub limits: Limits,
    /// The rates that the connection and the tool add to the endpoint's.
    pub rates: Vec<Meter>,
    /// The bounds on concurrency, narrowest first.
    pub lanes: Vec<Meter>,
}

impl Catalog {
    /// `upstreams` has an entry for each of the configuration's connections.
    pub fn new(
        config: &Config,
        paused: &BTreeSet<Pausable>,
        upstreams: &BTreeMap<Name, Arc<Upstream>>,
        clients: BTreeMap<ClientId, Client>,
        masker: Arc<Masker>,
    ) -> Result<Self, Invalid> {
        config.validate()?;
        let mut scopes = BTreeMap::new();
        for (name, endpoint) in &config.endpoints {
            let limits = config.policy(endpoint.env).tightened_by(&endpoint.limits);
            let mut routes = Vec::new();
            for upstream in upstreams.values().filter(|upstream| endpoint.connections.contains(&upstream.name)) {
                let paused = [Pausable::Endpoint(name.clone()), Pausable::Connection(upstream.name.clone())]
                    .iter()
                    .any(|what| paused.contains(what));
                for tool in upstream.connector.tools() {
                    routes.push(Arc::new(Route::new(config, (name, endpoint), upstream, tool, paused)?));
                }
            }
            check_named_tools(endpoint, &routes).map_err(|e| e.at(format_args!("endpoints.{name}")))?;
            let rate = Meter::new(format_args!("endpoint {name}"), limits.calls_per_minute);
            scopes.insert(name.clone(), Scope { limits, rate, routes });
        }
        Ok(Self { clients, scopes, masker })
    }

    /// The client, if it may call at this moment.
    pub fn valid_client(&self, id: ClientId) -> Option<&Client> {
        self.clients.get(&id).filter(|client| client.is_valid())
    }

    /// A valid client's way to one tool of one connection.
    pub(crate) fn route(&self, client: ClientId, connection: &Name, tool: &str) -> Option<&Arc<Route>> {
        let scope = self.scopes.get(&self.valid_client(client)?.endpoint)?;
        scope.routes.iter().find(|route| route.upstream.name == *connection && route.tool.name == tool)
    }

    /// The mode and limits in force for each tool of each endpoint.
    pub fn tools(&self) -> BTreeMap<Name, BTreeMap<ToolRef, ToolView>> {
        let view = |route: &Arc<Route>| {
            let mode = if route.is_listed() { route.standing.mode } else { Mode::Off };
            Some((tool_ref(&route.upstream, route.tool).ok()?, ToolView { mode, limits: route.limits }))
        };
        self.scopes.iter().map(|(name, scope)| (name.clone(), scope.routes.iter().filter_map(view).collect())).collect()
    }
}

impl Scope {
    pub fn listed(&self) -> impl Iterator<Item = &Arc<Route>> + Clone {
        self.routes.iter().filter(|route| route.is_listed())
    }

    /// Each tool once, in a stable order.
    pub fn listings(&self) -> Vec<Listing> {
        let mut seen = BTreeSet::new();
        let listing = |first: &Arc<Route>| {
            let offering = self.listed().filter(|route| route.tool.name == first.tool.name);
            Listing::new(first.tool, &offering.map(|route| route.upstream.name.as_str()).collect::<Vec<_>>())
        };
        self.listed().filter(|route| seen.insert(route.tool.name)).map(listing).collect()
    }
}

impl Route {
    fn new(
        config: &Config,
        (name, endpoint): (&Name, &Endpoint),
        upstream: &Arc<Upstream>,
        tool: &'static Tool,
        paused: bool,
    ) -> Result<Self, Invalid> {
        let key = tool_ref(upstream, tool)?;
        let own_limits = config.connections.get(&upstream.name).map(|connection| connection.limits).unwrap_or_default();
        let of_connection = config.policy(upstream.env).tightened_by(&own_limits);
        let of_endpoint = config.policy(endpoint.env).tightened_by(&endpoint.limits);
        let of_both = of_connection.tightened_by(&of_endpoint.into());
        let limits = of_both.tightened_by(&endpoint.tool_limits.get(&key).copied().unwrap_or_default());

        let connection = &upstream.name;
        let rates = Meter::chain(
            of_endpoint.calls_per_minute,
            [
                (format!("connection {connection}"), of_both.calls_per_minute),
                (key.to_string(), limits.calls_per_minute),
            ],
        );
        let mut lanes = Meter::chain(
            u32::MAX,
            [
                (connection.to_string(), of_connection.max_concurrent),
                (format!("{name} {connection}"), of_both.max_concurrent),
                (format!("{name} {key}"), limits.max_concurrent),
            ],
        );
        lanes.reverse();

        let standing = Standing {
            client_valid: true,
            paused,
            endpoint_env: endpoint.env,
            connection_env: upstream.env,
            read_only: endpoint.read_only,
            mode: endpoint.modes.get(&key).copied().unwrap_or(tool.default_mode()),
            effect: tool.effect,
            schema_changes: limits.schema_changes,
        };
        Ok(Self { upstream: upstream.clone(), tool, standing, limits, rates, lanes })
    }

    /// A pause hides nothing: many clients would never ask for the list again.
    fn is_listed(&self) -> bool {
        Standing { paused: false, ..self.standing }.barred().is_none()
    }
}

fn tool_ref(upstream: &Upstream, tool: &Tool) -> Result<ToolRef, Invalid> {
    Ok(ToolRef { connection: upstream.name.clone(), tool: tool.name.parse()? })
}

fn check_named_tools(endpoint: &Endpoint, routes: &[Arc<Route>]) -> Result<(), Invalid> {
    for named in endpoint.named_tools() {
        let tools = routes.iter().filter(|route| route.upstream.name == named.connection).map(|route| route.tool);
        let Some(tool) = tools.clone().find(|tool| tool.name == named.tool.as_str()) else {
            let hint = suggest(named.tool.as_str(), tools.map(|tool| tool.name));
            return Err(Invalid(format!("connection `{}` has no tool `{}`{hint}", named.connection, named.tool)));
        };
        if tool.effect == Effect::Changes && endpoint.modes.get(named) == Some(&Mode::ReadOnly) {
            return Err(Invalid(format!("`{named}` is for changes, so it cannot be read-only; use approval or off")));
        }
    }
    Ok(())
}
