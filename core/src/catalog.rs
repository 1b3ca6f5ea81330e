//! Who may reach what, worked out once from the configuration. A change replaces the whole catalog, and each
//! call reads the current one, so nothing that a client remembers grants anything.

use crate::breaker::Breaker;
use crate::levels::Levels;
use crate::throttle::Meter;
use crate::{Connector, Listing, Masker, Standing, Tool};
use gaterook_api::{ClientView, Health, Pausable, ToolView};
use gaterook_config::{Address, Config, Endpoint, Env, Invalid, Limits, Mode, Name, ToolRef, suggest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Catalog {
    pub(crate) clients: BTreeMap<ClientId, Client>,
    pub(crate) scopes: BTreeMap<Name, Scope>,
    pub(crate) upstreams: BTreeMap<Name, Arc<Upstream>>,
    /// The strictest that any endpoint has, for text that belongs to none.
    pub masker: Masker,
}

/// Some AI apps take no more tools than this.
pub(crate) const MAX_LISTED: usize = 40;

/// The client that the operator's own calls are made as. Each endpoint has one.
pub const PLAYGROUND: &str = "playground";

/// What the operator has laid over the configuration for now. Its JSON is a stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overlay {
    pub paused: BTreeSet<Pausable>,
    /// For each endpoint, when each temporary bypass ends.
    pub bypasses: BTreeMap<Name, BTreeMap<ToolRef, Timestamp>>,
    /// For each MCP server, the tools that were last found new, changed or gone.
    #[serde(default)]
    pub unreviewed: BTreeMap<Name, BTreeSet<Name>>,
}

/// Never reused, so a new client inherits nothing from a revoked one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientId(pub u64);

impl ClientId {
    /// Far above those that are counted out, and the same after a restart.
    pub(crate) fn playground(endpoint: &Name) -> Self {
        Self(siphasher::sip::SipHasher24::new().hash(endpoint.as_str().as_bytes()) | 1 << 63)
    }
}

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
    pub breaker: Breaker,
}

/// What one endpoint offers.
pub(crate) struct Scope {
    pub levels: Levels,
    /// Counts every call of a client.
    pub rate: Meter,
    pub routes: Vec<Arc<Route>>,
    may_be_searched: bool,
}

/// One tool of one connection, through one endpoint.
pub(crate) struct Route {
    pub upstream: Arc<Upstream>,
    pub tool: &'static Tool,
    standing: Standing,
    bypass_until: Option<Timestamp>,
    pub limits: Limits,
    pub levels: Levels,
    /// The rates that the connection and the tool add to the endpoint's.
    pub rates: Vec<Meter>,
    /// The bounds on concurrency, narrowest first.
    pub lanes: Vec<Meter>,
    fields: Option<Arc<[String]>>,
}

impl Catalog {
    /// `upstreams` has an entry for each of the configuration's connections.
    pub fn new(
        config: &Config,
        overlay: &Overlay,
        upstreams: &BTreeMap<Name, Arc<Upstream>>,
        mut clients: BTreeMap<ClientId, Client>,
        masker: Masker,
    ) -> Result<Self, Invalid> {
        config.validate()?;
        let mut scopes = BTreeMap::new();
        for (name, endpoint) in &config.endpoints {
            let levels = Levels::policy(config, endpoint.env).and(format!("endpoint {name}"), endpoint.limits);
            let mut routes = Vec::new();
            for upstream in upstreams.values().filter(|upstream| endpoint.connections.contains(&upstream.name)) {
                for tool in upstream.connector.tools() {
                    routes.push(Arc::new(Route::new(config, overlay, (name, endpoint, &levels), upstream, tool)?));
                }
            }
            let mut named = BTreeMap::new();
            let clashes = |route: &&Arc<Route>| {
                let is_another = |twin: &Tool| twin.is_foreign() || twin.description != route.tool.description;
                named.insert(route.tool.name, route.tool).is_some_and(is_another)
                    || crate::gateway::is_built_in(route.tool.name)
            };
            if let Some(route) = routes.iter().find(clashes) {
                return Err(Invalid(format!(
                    "endpoints.{name}: two different tools would be named {}",
                    route.tool.name
                )));
            }
            let temporary = overlay.bypasses.get(name).into_iter().flat_map(BTreeMap::keys);
            check_named_tools(endpoint, temporary, &routes).map_err(|e| e.at(format_args!("endpoints.{name}")))?;
            let rate = Meter::new(format_args!("endpoint {name}"), levels.limits.calls_per_minute);
            scopes.insert(name.clone(), Scope { levels, rate, routes, may_be_searched: endpoint.search_tools });
            let playground = Client {
                name: PLAYGROUND.parse()?,
                endpoint: name.clone(),
                created_at: Timestamp::UNIX_EPOCH,
                expires_at: None,
                revoked_at: None,
                signed_in: None,
            };
            clients.insert(ClientId::playground(name), playground);
        }
        let masker = masker.with_personal_data(scopes.values().any(Scope::masks_personal_data));
        Ok(Self { clients, scopes, upstreams: upstreams.clone(), masker })
    }

    /// The client, if it may call at this moment.
    pub fn valid_client(&self, id: ClientId) -> Option<&Client> {
        self.clients.get(&id).filter(|client| client.is_valid())
    }

    pub(crate) fn scope_of(&self, client: ClientId) -> Option<&Scope> {
        self.scopes.get(&self.valid_client(client)?.endpoint)
    }

    /// A valid client's way to one tool of one connection.
    pub(crate) fn route(&self, client: ClientId, connection: &Name, tool: &str) -> Option<&Arc<Route>> {
        self.scope_of(client)?.routes.iter().find(|route| route.upstream.name == *connection && route.tool.name == tool)
    }

    /// The mode and limits in force for each tool of each endpoint.
    pub fn tools(&self) -> BTreeMap<Name, BTreeMap<ToolRef, ToolView>> {
        let view = |route: &Arc<Route>| {
            let mode = if route.is_listed() { route.standing().mode } else { Mode::Off };
            Some((
                tool_ref(&route.upstream, route.tool).ok()?,
                ToolView {
                    mode,
                    until: route.bypass_until,
                    limits: route.limits,
                    description: route.tool.description.into(),
                    params: route.tool.param_views(),
                },
            ))
        };
        self.scopes.iter().map(|(name, scope)| (name.clone(), scope.routes.iter().filter_map(view).collect())).collect()
    }

    pub fn containment(&self) -> BTreeMap<Name, Vec<String>> {
        self.upstreams
            .iter()
            .filter_map(|(name, upstream)| Some((name.clone(), upstream.connector.mcp()?.containment())))
            .collect()
    }

    pub fn health(&self) -> BTreeMap<Name, Health> {
        let masked = |health| match health {
            Health::Down(why) => Health::Down(self.masker.text(&why).into()),
            up => up,
        };
        self.upstreams
            .iter()
            .filter_map(|(name, upstream)| Some((name.clone(), masked(upstream.breaker.health()?))))
            .collect()
    }
}

impl Scope {
    pub fn masks_personal_data(&self) -> bool {
        self.levels.limits.mask_personal_data || self.routes.iter().any(|route| route.limits.mask_personal_data)
    }

    pub fn listed(&self) -> impl Iterator<Item = &Arc<Route>> + Clone {
        self.routes.iter().filter(|route| route.is_listed())
    }

    /// Whether it has too many tools to list.
    pub fn is_searched(&self) -> bool {
        self.may_be_searched && self.listed().map(|route| route.tool.name).collect::<BTreeSet<_>>().len() > MAX_LISTED
    }

    /// Each tool that is wanted once, in a stable order.
    pub fn listings(&self, is_wanted: impl Fn(&Tool) -> bool) -> Vec<Listing> {
        let mut offering = BTreeMap::<_, Vec<_>>::new();
        self.listed().for_each(|route| offering.entry(route.tool.name).or_default().push(route.upstream.name.as_str()));
        let listing = |route: &Arc<Route>| Some(Listing::new(route.tool, &offering.remove(route.tool.name)?));
        self.listed().filter(|route| is_wanted(route.tool)).filter_map(listing).collect()
    }
}

impl Route {
    fn new(
        config: &Config,
        overlay: &Overlay,
        (name, endpoint, of_endpoint): (&Name, &Endpoint, &Levels),
        upstream: &Arc<Upstream>,
        tool: &'static Tool,
    ) -> Result<Self, Invalid> {
        let key = tool_ref(upstream, tool)?;
        let own_limits = config.connections.get(&upstream.name).map(|connection| connection.limits).unwrap_or_default();
        let levels = Levels::policy(config, upstream.env).and(format!("connection {}", upstream.name), own_limits);
        let of_connection = levels.limits;
        let levels = levels.and_all(of_endpoint);
        let of_both = levels.limits;
        let levels = levels.and(format!("tool {key}"), endpoint.tool_limits.get(&key).copied().unwrap_or_default());
        let limits = levels.limits;

        let connection = &upstream.name;
        let rates = Meter::chain(
            of_endpoint.limits.calls_per_minute,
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

        let is_for_setup = config.connections.get(connection).is_some_and(|it| it.url == Address::Setup);
        let default_mode = if is_for_setup { Mode::Approval } else { tool.default_mode() };
        let standing = Standing {
            client_valid: true,
            paused: [Pausable::Everything, Pausable::Endpoint(name.clone()), Pausable::Connection(connection.clone())]
                .iter()
                .any(|what| overlay.paused.contains(what)),
            unreviewed: overlay.unreviewed.get(connection).is_some_and(|tools| tools.contains(tool.name)),
            endpoint_env: endpoint.env,
            connection_env: upstream.env,
            read_only: endpoint.read_only,
            mode: endpoint.modes.get(&key).copied().unwrap_or(default_mode),
            effect: tool.effect,
            schema_changes: limits.schema_changes,
        };
        let bypass_until =
            overlay.bypasses.get(name).and_then(|tools| tools.get(&key)).copied().filter(|_| endpoint.env != Env::Prod);
        if is_for_setup && bypass_until.is_some() {
            return Err(Invalid(format!("`{key}` is a set-up tool, so its mode is approval or off")));
        }
        let fields = config.connections.get(connection).filter(|it| !it.url.is_database() && !it.mask.is_empty());
        let fields = fields.map(|it| it.mask.iter().map(ToString::to_string).collect());
        Ok(Self { upstream: upstream.clone(), tool, standing, bypass_until, limits, levels, rates, lanes, fields })
    }

    pub fn masker(&self, catalog: &Catalog) -> Masker {
        catalog.masker.with_personal_data(self.limits.mask_personal_data).with_fields(self.fields.clone())
    }

    /// A temporary bypass ends by the clock, whether or not anything has yet taken it out of the set-up.
    pub fn standing(&self) -> Standing {
        match self.bypass_until {
            Some(until) if Timestamp::now() < until => Standing { mode: Mode::Bypass, ..self.standing },
            _ => self.standing,
        }
    }

    /// A pause hides nothing: many clients would never ask for the list again.
    fn is_listed(&self) -> bool {
        Standing { paused: false, ..self.standing() }.barred().is_none()
    }
}

fn tool_ref(upstream: &Upstream, tool: &Tool) -> Result<ToolRef, Invalid> {
    Ok(ToolRef { connection: upstream.name.clone(), tool: tool.name.parse()? })
}

fn check_named_tools<'a>(
    endpoint: &'a Endpoint,
    more: impl Iterator<Item = &'a ToolRef>,
    routes: &[Arc<Route>],
) -> Result<(), Invalid> {
    for named in endpoint.named_tools().chain(more) {
        let tools = routes.iter().filter(|route| route.upstream.name == named.connection).map(|route| route.tool);
        let Some(tool) = tools.clone().find(|tool| tool.name == named.tool.as_str()) else {
            let hint = suggest(named.tool.as_str(), tools.map(|tool| tool.name));
            return Err(Invalid(format!("connection `{}` has no tool `{}`{hint}", named.connection, named.tool)));
        };
        if tool.effect.only_changes() && endpoint.modes.get(named) == Some(&Mode::ReadOnly) {
            return Err(Invalid(format!("`{named}` is for changes, so it cannot be read-only; use approval or off")));
        }
    }
    Ok(())
}
