//! The socket for AI apps. One line of JSON goes each way; after a `Session` hello, MCP follows, a message a line.

use crate::{Failure, TokenView};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What an MCP client is told when it connects.
pub const INSTRUCTIONS: &str = "Gaterook stands between you and these systems. Reads run at once, with bounded and \
    masked results. A change waits for a person: call the tool once, and if the answer is \"pending\", poll \
    approval_status with the handle instead of sending the change again.";

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub grant: String,
    pub wants: Wants,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wants {
    Session,
    /// A bearer token for HTTP, good for 15 minutes.
    Token,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Welcome {
    /// With the tools as MCP lists them, for the bridge to remember.
    Session {
        tools: Value,
    },
    Token(TokenView),
    Refused(Failure),
}
