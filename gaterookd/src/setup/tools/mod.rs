//! The set-up as a connection, for an agent. It reaches only connections of its own environment.

mod proposal;
mod roots;

use super::{Setup, Supplies};
use async_trait::async_trait;
use gaterook_api::{Checkup, Class};
use gaterook_config::{Address, Connection, Env, Invalid, Name};
use gaterook_core::{
    Action, Arguments, Connector, Effect, Fault, Freshness, Kind, MASKED, Output, Param, Permit, Plan, Tool,
};
use proposal::{Proposal, Wish};
use roots::Roots;
use serde_json::{Map, json};
use std::sync::Arc;

const NAME: Param = Param::required("name", Kind::Text { max_bytes: 64 }, "The connection's alias");
const URL: Param =
    Param::required("url", Kind::Text { max_bytes: 2048 }, "Such as postgres://app@db.internal/shop, with no password");
const SECRET: Param =
    Param::optional("secret", Kind::Text { max_bytes: 64 }, "The name under which the operator stored its password");
const PATH: Param = Param::required("path", Kind::Text { max_bytes: 2048 }, "The file's whole path");
const PROFILE: Param = Param::optional("profile", Kind::Text { max_bytes: 64 }, "The Spring profile to use");

const LIST: Tool = Tool {
    name: "setup_list",
    description: "List the aliases of the registered connections.",
    effect: Effect::Reads,
    params: &[],
};
const REGISTER: Tool = Tool {
    name: "setup_register",
    description: "Register a database connection. Never send a password.",
    effect: Effect::Changes,
    params: &[NAME, URL, SECRET],
};
const IMPORT: Tool = Tool {
    name: "setup_import",
    description: "Register the databases in a .env, .properties or application.yml file. Do not read the file yourself.",
    effect: Effect::Changes,
    params: &[PATH, PROFILE],
};
const REVOKE: Tool =
    Tool { name: "setup_revoke", description: "Remove a connection.", effect: Effect::Changes, params: &[NAME] };

#[derive(Clone)]
pub struct SetupTools {
    name: Name,
    env: Env,
    roots: Roots,
    supplies: Arc<Supplies>,
}

impl SetupTools {
    pub fn new(name: &Name, connection: &Connection, supplies: &Arc<Supplies>) -> Self {
        Self {
            name: name.clone(),
            env: connection.env,
            roots: Roots(connection.roots.clone()),
            supplies: supplies.clone(),
        }
    }

    fn setup(&self) -> Result<Arc<Setup>, Fault> {
        self.supplies.setup().ok_or(Fault::Halted)
    }

    fn reaches(&self, connection: &Connection) -> bool {
        connection.env == self.env && connection.url != Address::Setup && !connection.is_mcp()
    }

    fn wish(&self, tool: &Tool, arguments: &Arguments) -> Result<Wish, Invalid> {
        let text = |param| arguments.text(param).unwrap_or_default();
        if tool.name == IMPORT.name {
            self.roots.resolve(text(&PATH).as_ref())?;
            return Ok(Wish::Import { path: text(&PATH).into(), profile: arguments.text(&PROFILE).map(String::from) });
        } else if tool.name == REVOKE.name {
            return Ok(Wish::Revoke(text(&NAME).parse()?));
        }
        let url = self.confine(text(&URL).parse()?)?;
        if url.server().is_some_and(|server| server.has_password()) {
            return Err(Invalid::new("leave the password out; the operator stores it with `gaterook secret set`"));
        }
        Ok(Wish::Register {
            name: text(&NAME).parse()?,
            url,
            secret: arguments.text(&SECRET).map(str::parse).transpose()?,
        })
    }

    /// An address must not be a way to a file outside the roots.
    fn confine(&self, url: Address) -> Result<Address, Invalid> {
        let names_file = |key: &String| ["sslrootcert", "sslcert", "sslkey", "identityfile"].contains(&key.as_str());
        match url {
            Address::Sqlite(path) => self.roots.resolve(&path).map(Address::Sqlite),
            Address::Server(ref server) if server.product.is_database() && !server.options.keys().any(names_file) => {
                Ok(url)
            }
            _ => Err(Invalid::new("only the operator can add that: it names a certificate's file, or is no database")),
        }
    }
}

#[async_trait]
impl Connector for SetupTools {
    fn tools(&self) -> &'static [Tool] {
        &[LIST, REGISTER, IMPORT, REVOKE]
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, _: Freshness) -> Result<Plan, Fault> {
        if tool.effect == Effect::Reads {
            return Ok(Plan::new(Class::Read, "it lists the set-up", self.clone()));
        }
        Ok(match self.wish(tool, arguments) {
            Ok(wish) => {
                Plan::new(Class::Write, "it changes Gaterook's own set-up", Proposal { tools: self.clone(), wish })
            }
            // A URL that is refused may hold a password in a form that masking does not know.
            Err(why) => Plan {
                on_record: Vec::from_iter(arguments.text(&URL).map(|_| (URL.name, MASKED.into()))),
                ..Plan::forbidden(why.0)
            },
        })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        let missing = self.roots.0.iter().filter(|root| !root.is_dir());
        let warnings = missing.map(|root| format!("the root {} is no directory", root.display())).collect();
        Ok(Checkup { server: "Gaterook's set-up tools".into(), warnings })
    }
}

#[async_trait]
impl Action for SetupTools {
    async fn execute(self: Box<Self>, _: Permit) -> Result<Output, Fault> {
        let document = self.setup()?.document();
        let reached = document.config.connections.iter().filter(|(_, connection)| self.reaches(connection));
        let aliases = reached.map(|(name, it)| json!({"name": name, "kind": it.kind_name(), "env": it.env}));
        Ok(Output::Document(Map::from_iter([("connections".into(), aliases.collect())])))
    }
}
