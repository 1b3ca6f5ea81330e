//! What the daemon and its own clients (the CLI, the bridge and the dashboard) say to each other.

pub mod agent;
pub mod audit;
mod client;
pub mod effect;
mod failure;
mod home;
mod id;
pub mod remote;
pub mod routes;
pub mod search;
pub mod show;
mod views;

pub use client::{Admin, Events, PASSPHRASE_HEADER};
pub use failure::{Failure, FailureKind};
pub use home::{
    Home, SYSTEM_HOME, SYSTEM_SETTINGS, SYSTEM_SOCKETS, check_new_passphrase, keep_memory_private, read_secret_file,
    write_private,
};
pub use id::{CallId, TraceId};
pub use views::*;

/// The most bytes in one MCP message or one admin request.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
