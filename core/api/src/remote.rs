//! Tunnels, and the apps that sign in through them.

use crate::CallId;
use gaterook_config::{Env, Name};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What brings requests from a public address to a tunnel's listener. A program is given by its whole path.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Carrier {
    /// With no `name`, a quick tunnel.
    Cloudflared {
        program: PathBuf,
        name: Option<String>,
    },
    Ngrok {
        program: PathBuf,
    },
    /// The operator runs it.
    Proxy,
}

impl std::fmt::Display for Carrier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cloudflared { program, .. } | Self::Ngrok { program } => program.display().fmt(f),
            Self::Proxy => f.write_str("your own proxy"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TunnelView {
    pub endpoint: Name,
    pub carrier: Carrier,
    pub listener: std::net::SocketAddr,
    /// What an app is given. Absent unless it has just been found to lead here.
    pub url: Option<String>,
    /// Why it is absent.
    pub problem: Option<String>,
    /// The operator chose the address, so it will be the same next time.
    pub is_stable: bool,
    pub clients: Vec<Name>,
    /// Clients that this tunnel revoked, as they had signed in at another address.
    pub signed_out: Vec<Name>,
}

/// An app that waits for consent. Its code is not here: only its page shows that.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "sign_in")]
pub struct SignInView {
    pub id: CallId,
    pub endpoint: Name,
    pub env: Env,
    pub connections: Vec<Name>,
    /// What it calls itself, unverified.
    pub app: String,
    /// The host of its metadata document, if it has one.
    pub publisher: Option<String>,
    /// The host that will be handed the access.
    pub returns_to: String,
    /// What its client will be called.
    pub client: Name,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SignedIn {
    /// What it called itself, unverified.
    pub app: String,
    /// The one URL at which its tokens work.
    pub resource: String,
}
