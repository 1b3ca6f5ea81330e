//! What a connector supplies. It knows nothing of modes, approvals, audit or MCP.

use crate::{Arguments, Budget, Output, Permit, Tool};
use async_trait::async_trait;
use gaterook_api::effect::Preview;
use gaterook_api::{Checkup, Class, Reach, Routine};
use gaterook_config::Password;
use gaterook_config::mcp::Offer;
use secrecy::SecretString;
use serde_json::Value;
use std::borrow::Cow;

#[async_trait]
pub trait Connector: Send + Sync {
    fn tools(&self) -> &'static [Tool];

    /// What an agent must know to call its tools, for `list_connections`.
    fn about(&self) -> Option<(&'static str, Value)> {
        None
    }

    /// The key that its server shows, for the operator to pin. No credential is sent.
    async fn host_key(&self) -> Result<String, Fault> {
        Err(Fault::Invalid("only an SSH connection has a host key".into()))
    }

    fn mcp(&self) -> Option<&dyn McpServer> {
        None
    }

    /// Parses, resolves and classifies. It may read the server's catalogue and nothing else, and may be dropped
    /// at any point.
    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault>;

    /// Logs in the way that a call would.
    async fn test(&self) -> Result<Checkup, Fault>;

    /// None if the server cannot be asked.
    async fn reach(&self) -> Result<Option<Reach>, Fault> {
        Ok(None)
    }

    /// The action that takes a change back, from the image that the change kept.
    async fn undo(&self, _image: &[u8]) -> Result<Plan, Fault> {
        Err(Fault::Invalid("this kind of connection cannot undo".into()))
    }

    /// Asks the server what became of a transaction that was named to [`Permit::prepare`].
    async fn fate(&self, _transaction: &str) -> Result<Fate, Fault> {
        Ok(Fate::Untraceable)
    }

    /// Changes its own login's password on the server. After [`Fault::Unknown`], either may be the right one.
    async fn set_password(&self, _old: &SecretString, _new: &SecretString) -> Result<(), Fault> {
        Err(Fault::Invalid("this kind of connection has no password to change".into()))
    }

    /// For an operator who may want to trust it.
    async fn routine(&self, _name: String) -> Result<Routine, Fault> {
        Err(Fault::Invalid("this kind of connection has no routines".into()))
    }
}

/// What the operator can ask of a connection to another MCP server.
#[async_trait]
pub trait McpServer: Send + Sync {
    /// Its tools, as it defines them now.
    async fn offer(&self) -> Result<Offer, Fault>;

    /// Gives the page on which a person signs in.
    async fn start_sign_in(&self, redirect_uri: String) -> Result<String, Fault>;

    /// Takes the URL that their browser was then sent to.
    async fn finish_sign_in(&self, callback: String) -> Result<(), Fault>;

    /// What holds a local one in, on this machine.
    fn containment(&self) -> Vec<String>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Committed,
    RolledBack,
    /// Ask again later.
    Undecided,
    Untraceable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// What the catalogue said a few seconds ago will do.
    Recent,
    /// Ask the server again: an approved action is about to run.
    Now,
}

pub struct Plan {
    pub class: Class,
    /// Why it has that class, as a clause: "it calls pg_sleep()".
    pub reason: Cow<'static, str>,
    /// It is unverified only because its result would depend on a masked field.
    pub probes_masked: bool,
    /// Each argument that holds a masked field's values, and what the audit keeps of it.
    pub on_record: Vec<(&'static str, Value)>,
    /// It is one transaction that names itself before it commits. If it never did, it changed nothing.
    pub is_traceable: bool,
    /// Exactly what would be sent, where the arguments do not show it. The reviewer sees it beside them.
    pub spelt_out: Option<String>,
    pub action: Box<dyn Action>,
}

impl Plan {
    pub fn new(class: Class, reason: impl Into<Cow<'static, str>>, action: impl Action + 'static) -> Self {
        Self {
            class,
            reason: reason.into(),
            probes_masked: false,
            on_record: Vec::new(),
            is_traceable: false,
            spelt_out: None,
            action: Box::new(action),
        }
    }

    pub fn forbidden(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Class::Forbidden, reason, Never)
    }
}

struct Never;

#[async_trait]
impl Action for Never {
    async fn execute(self: Box<Self>, _: Permit) -> Result<Output, Fault> {
        Err(Fault::Invalid("it is forbidden".into()))
    }
}

#[async_trait]
pub trait Action: Send + Sync {
    /// Works out a change's effect by reading alone. It must hide what field rules hide; the gateway masks the rest.
    async fn preview(&self, _budget: &Budget) -> Result<Preview, Fault> {
        Ok(Preview::unknown("this kind of action has no preview"))
    }

    /// Must return soon after the permit's budget says stop, with the work ended on the server too.
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault>;
}

/// Why a connector gave no result. Only `Partial` and `Unknown` can have changed anything.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The arguments make no sense.
    #[error("{0}")]
    Invalid(String),
    /// The server answered with an error.
    #[error("{0}")]
    Rejected(String),
    /// The server cannot be reached, or refuses the login.
    #[error("the connection is unavailable: {0}")]
    Outage(String),
    #[error("it ran out of time and was stopped; narrow it, or ask the operator for a longer limit")]
    Deadline,
    #[error("it was cancelled")]
    Cancelled,
    #[error("the operator stopped it")]
    Halted,
    /// A change failed where no transaction could take it back.
    #[error("{0}")]
    Partial(String),
    /// A change was sent, and no answer came.
    #[error("{0}")]
    Unknown(String),
}

/// The vault, as a connector sees it. It asks at each login and keeps nothing.
#[async_trait]
pub trait Secrets: Send + Sync {
    async fn reveal(&self, which: &Password) -> Result<SecretString, Fault>;

    /// Has something that was got with a secret, such as a token, masked too.
    fn learn(&self, _derived: &SecretString) -> Result<(), Fault> {
        Ok(())
    }

    /// After a login has failed: another value that the secret may have by now.
    async fn instead_of(&self, _which: &Password, _failed: &SecretString) -> Option<SecretString> {
        None
    }
}
