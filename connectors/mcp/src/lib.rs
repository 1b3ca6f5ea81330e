//! Other MCP servers, on this machine or at a URL.
//!
//! The client is Gaterook's own, as it must see each definition whole and must never send a call twice.

mod definition;
mod extras;
mod inbox;
mod local;
pub mod registry;
mod remote;
mod server;
mod session;
mod template;
mod tools;

pub use extras::{PROMPT, RESOURCE};
pub use local::warden;
pub use tools::connector;

use gaterook_config::Name;
use gaterook_core::Fault;
use secrecy::SecretString;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

/// For one message from a server.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// What the daemon remembers for one connection.
#[async_trait::async_trait]
pub trait Keeper: Send + Sync {
    /// These tools are new, changed or gone.
    async fn withhold(&self, tools: BTreeSet<Name>);

    fn sign_in(&self) -> Option<SecretString>;

    async fn keep_sign_in(&self, grant: SecretString) -> Result<(), Fault>;
}

pub struct Host {
    pub keeper: Arc<dyn Keeper>,
    /// Holds a directory for each local server.
    pub directories: PathBuf,
    /// Gaterook's own, which no grant opens.
    pub closed: Vec<PathBuf>,
}
