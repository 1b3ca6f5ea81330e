//! The pinned tools, and the call of one.

use crate::Host;
use crate::definition::Definition;
use crate::extras::{PROMPT, RESOURCE, Wish};
use crate::inbox::Trouble;
use crate::local::Launcher;
use crate::remote::Site;
use crate::server::{Server, Way};
use crate::session::Extra;
use async_trait::async_trait;
use gaterook_api::effect::Preview;
use gaterook_api::{Checkup, Class, show};
use gaterook_config::mcp::{Offer, Offered};
use gaterook_config::{Connection, Invalid, Name};
use gaterook_core::{
    Action, Arguments, Budget, Connector, Effect, Fault, Freshness, McpServer, Output, Permit, Plan, Progress, Tool,
    kept,
};
use gaterook_net::Access;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// All that is passed on of a result.
const RELAYED: [&str; 9] = [
    "content",
    "structuredContent",
    "isError",
    "contents",
    "description",
    "messages",
    "prompts",
    "resources",
    "resourceTemplates",
];

struct Tools {
    server: Arc<Server>,
    tools: &'static [Tool],
    /// By the name that agents know, with the server's own.
    pinned: HashMap<&'static str, (String, Definition)>,
}

struct Call {
    server: Arc<Server>,
    /// The tool's own name, if it is one.
    tool: Option<String>,
    wish: Wish,
    headers: Vec<(String, String)>,
}

pub fn connector(
    name: &Name,
    connection: &Connection,
    access: Access,
    host: Host,
) -> Result<Arc<dyn Connector>, Invalid> {
    let mcp = &connection.mcp;
    crate::template::check_plain(mcp)?;
    let way = match connection.url.server() {
        Some(server) => Way::Remote(Site::new(name, server, connection, access, host.keeper.clone())?),
        None => Way::Local(Launcher::new(name, connection, access.secrets, &host)?.into()),
    };
    let (mut tools, mut pinned) = (Vec::new(), HashMap::new());
    for (own, name) in mcp.names(name, mcp.pins().keys()) {
        let pin = &mcp.pins()[own];
        let definition =
            Definition::new(&pin.definition).map_err(|why| Invalid(why).at(format_args!("mcp.tools.{name}")))?;
        let tool = definition.tool(&name, pin);
        pinned.insert(tool.name, (own.clone(), definition));
        tools.push(tool);
    }
    tools.extend(mcp.resources.then_some(RESOURCE).into_iter().chain(mcp.prompts.then_some(PROMPT)));
    Ok(Arc::new(Tools {
        server: Server::new(name.clone(), mcp.clone(), way, host.keeper),
        tools: kept(tools).as_slice(),
        pinned,
    }))
}

#[async_trait]
impl Connector for Tools {
    fn tools(&self) -> &'static [Tool] {
        self.tools
    }

    fn mcp(&self) -> Option<&dyn McpServer> {
        Some(self)
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        let server = self.server.clone();
        let Some((own, definition)) = self.pinned.get(tool.name) else {
            let wish = Wish::of(tool, arguments, server.settings.prefix(&server.name))?;
            return Ok(Plan::new(Class::Read, "it only reads", Call { server, tool: None, wish, headers: Vec::new() }));
        };
        let (mut arguments, mut params) = (arguments.all(), json!({"name": own}));
        if definition.schema.check("arguments", &arguments).is_err() {
            // Some models send null for what they leave out.
            arguments.as_object_mut().into_iter().for_each(|given| given.retain(|_, value| !value.is_null()));
            definition.schema.check("arguments", &arguments).map_err(Fault::Invalid)?;
        }
        if freshness == Freshness::Now {
            server.ready(freshness).await?.check(own)?;
        }
        let headers = definition.headers(&arguments);
        params["arguments"] = arguments;
        let call = Call { server, tool: Some(own.clone()), wish: Wish::Get("tools/call", params), headers };
        Ok(match tool.effect {
            Effect::Reads => Plan::new(Class::Read, "the operator has attested that it only reads", call),
            _ => Plan::new(Class::Write, "this tool may change something", call),
        })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        let ready = self.server.ready(Freshness::Now).await?;
        let waiting = ready.tools.keys().filter(|tool| ready.check(tool).is_err()).count();
        let warning =
            format!("{} withheld; see `gaterook mcp review {}`", show::count(waiting, "tool"), self.server.name);
        Ok(Checkup { server: ready.session.name(), warnings: Vec::from_iter((waiting > 0).then_some(warning)) })
    }
}

#[async_trait]
impl McpServer for Tools {
    async fn offer(&self) -> Result<Offer, Fault> {
        let declared = &self.server.settings.declared;
        let offered = |(name, definition): (&String, &Value)| {
            let undeclared = (!declared.is_empty() && !declared.contains_key(name))
                .then(|| "its plugin's manifest does not declare it".into());
            (
                name.clone(),
                Offered { problem: Definition::new(definition).err().or(undeclared), definition: definition.clone() },
            )
        };
        Ok(self.server.ready(Freshness::Now).await?.tools.iter().map(offered).collect())
    }

    async fn start_sign_in(&self, redirect_uri: String) -> Result<String, Fault> {
        let site = self.site()?;
        // A refusal says where to sign in.
        let _ = self.server.ready(Freshness::Now).await;
        site.start_sign_in(redirect_uri).await.map_err(Fault::Rejected)
    }

    async fn finish_sign_in(&self, callback: String) -> Result<(), Fault> {
        self.site()?.finish_sign_in(&callback).await.map_err(Fault::Rejected)
    }

    fn containment(&self) -> Vec<String> {
        match &self.server.way {
            Way::Local(launcher) => launcher.containment(),
            Way::Remote(_) => Vec::new(),
        }
    }
}

impl Tools {
    fn site(&self) -> Result<&Arc<Site>, Fault> {
        match &self.server.way {
            Way::Remote(site) => Ok(site),
            Way::Local(_) => Err(Fault::Invalid("only a server at a URL is signed in to".into())),
        }
    }
}

#[async_trait]
impl Action for Call {
    async fn preview(&self, _: &Budget) -> Result<Preview, Fault> {
        Ok(Preview::unknown("what another server's tool does cannot be worked out; read its arguments"))
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let last = Mutex::new(f64::NEG_INFINITY);
        let tell = |told: &Value| {
            if let Some(done) = told["progress"].as_f64().filter(|done| *done > *last.lock()) {
                *last.lock() = done;
                permit.report(Progress {
                    done,
                    total: told["total"].as_f64(),
                    message: told["message"].as_str().map(Into::into),
                });
            }
        };
        let extra = Extra { headers: &self.headers, on_progress: permit.is_watched().then_some(&tell) };
        let doubt = if permit.may_change() { Fault::Unknown } else { Fault::Rejected };
        let mut may_resend = !permit.may_change();
        let result = loop {
            let ready = permit.limit(self.server.ready(Freshness::Recent)).await.map_err(|fault| match fault {
                Fault::Deadline => Fault::Outage("its server is still starting, or hangs".into()),
                fault => fault,
            })?;
            self.tool.iter().try_for_each(|tool| ready.check(tool))?;
            permit.check()?;
            let answer = permit.limit(async { Ok(self.wish.ask(&ready.session, extra).await) }).await;
            self.server.touch();
            match answer {
                Ok(Ok(result)) => break result,
                Ok(Err(Trouble::Expired(why))) => {
                    self.server.forget(&ready.session);
                    if !std::mem::take(&mut may_resend) {
                        return Err(doubt(why));
                    }
                }
                Ok(Err(Trouble::Refused(why))) if self.tool.is_some() => {
                    break json!({"isError": true, "content": [{"type": "text", "text": why}]});
                }
                Ok(Err(Trouble::Refused(why))) => return Err(Fault::Rejected(why)),
                Ok(Err(Trouble::Lost(why))) => return Err(doubt(why)),
                Ok(Err(trouble)) => {
                    self.server.forget(&ready.session);
                    return Err(Fault::Outage(trouble.to_string()));
                }
                Err(fault) => {
                    // The next look at its tools shows whether it hangs.
                    ready.session.inbox.is_stale.fetch_or(fault == Fault::Deadline, Relaxed);
                    return Err(if permit.may_change() { Fault::Unknown(fault.to_string()) } else { fault });
                }
            }
        };
        let Value::Object(mut result) = result else { return Err(doubt("its answer is not a result".into())) };
        result.retain(|key, member| RELAYED.contains(&key.as_str()) && !member.is_null());
        if self.tool.is_some() && !result.get("content").is_some_and(Value::is_array) {
            result.insert("content".into(), json!([]));
        }
        Ok(Output::Relayed(result))
    }
}
