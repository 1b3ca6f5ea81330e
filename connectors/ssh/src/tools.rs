//! The two tools, and the class of each call.

use crate::host::Host;
use crate::run::Run;
use crate::runbook::Checked;
use async_trait::async_trait;
use gaterook_api::{Checkup, Class, show};
use gaterook_config::ssh::RunbookEffect;
use gaterook_config::{Connection, Invalid, Name, Server};
use gaterook_core::{Arguments, Connector, Effect, Fault, Freshness, Kind, Param, Plan, Tool};
use gaterook_net::Access;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const RUNBOOK: Param = Param::required("runbook", Kind::Text { max_bytes: 64 }, "Its name");
const PARAMS: Param = Param::optional("params", Kind::Object, "Its parameters, by name");
const COMMAND: Param = Param::required("command", Kind::Text { max_bytes: 16 << 10 }, "For the login's shell");

const RUN: Tool = Tool {
    name: "ssh_run",
    description: "Run one of a host's runbooks, which list_connections shows with their parameters. One that reads runs \
                  at once. One that changes waits for a person: call it once, and poll approval_status.",
    effect: Effect::Either,
    params: &[RUNBOOK, PARAMS],
};
const EXEC: Tool = Tool {
    name: "ssh_exec",
    description: "Propose any command on a host, with no terminal and no input. Prefer a runbook. A person reviews it: \
                  call this once, and poll approval_status.",
    effect: Effect::Anything,
    params: &[COMMAND],
};

struct Tools {
    host: Arc<Host>,
    runbooks: BTreeMap<Name, Checked>,
}

pub fn connector(server: &Server, connection: &Connection, access: Access) -> Result<Arc<dyn Connector>, Invalid> {
    let check = |(name, runbook)| {
        Ok((Name::clone(name), Checked::new(runbook).map_err(|e| e.at(format_args!("runbooks.{name}")))?))
    };
    let runbooks = connection.runbooks.iter().map(check).collect::<Result<_, Invalid>>()?;
    Ok(Arc::new(Tools { host: Arc::new(Host::new(server, connection, access)?), runbooks }))
}

#[async_trait]
impl Connector for Tools {
    fn tools(&self) -> &'static [Tool] {
        &[RUN, EXEC]
    }

    /// The commands themselves are the operator's.
    fn about(&self) -> Option<(&'static str, Value)> {
        let shown = |(name, Checked { runbook, .. }): (&Name, &Checked)| {
            // As pairs, so that one named `token` is not taken for a credential.
            json!({"name": name, "effect": runbook.effect, "description": runbook.description, "params": Vec::from_iter(&runbook.params)})
        };
        Some(("runbooks", self.runbooks.iter().map(shown).collect()))
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        let run = |line: &str| Run { host: self.host.clone(), line: line.into() };
        if freshness == Freshness::Now {
            // An approval that came during an outage would be spent on nothing.
            let _ = self.host.channel(None).await?.close().await;
        }
        if tool.name == EXEC.name {
            return match arguments.text(&COMMAND).unwrap_or_default() {
                line if line.trim().is_empty() || line.contains('\0') => {
                    Err(Fault::Invalid("`command` is empty, or holds a NUL".into()))
                }
                line => Ok(Plan::new(Class::Write, "a command can do anything", run(line))),
            };
        }
        let name = arguments.text(&RUNBOOK).unwrap_or_default();
        let unknown =
            || Fault::Invalid(format!("there is no runbook `{name}`; there are: {}", show::list(self.runbooks.keys())));
        let checked = self.runbooks.get(name).ok_or_else(unknown)?;
        let line = checked
            .command_line(arguments.json(&PARAMS).and_then(Value::as_object).unwrap_or(&Default::default()))
            .map_err(Fault::Invalid)?;
        let (class, reason) = match checked.runbook.effect {
            RunbookEffect::Read => (Class::Read, "its runbook only reads"),
            RunbookEffect::Change => (Class::Write, "its runbook changes something"),
        };
        Ok(Plan { spelt_out: Some(line.clone()), ..Plan::new(class, reason, run(&line)) })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        self.host.fresh().await?;
        let warnings = Vec::from_iter((self.host.login.user == "root").then(|| "the login is root".into()));
        Ok(Checkup { server: format!("SSH, as {}", self.host.login.user), warnings })
    }

    async fn host_key(&self) -> Result<String, Fault> {
        let (session, shown) = self.host.greet(&[]).await;
        shown.ok_or_else(|| Fault::Outage(session.err().unwrap_or_default()))
    }
}
