//! SSH: runbooks and commands on a host, and that host as a way to others.

mod host;
mod login;
mod run;
mod runbook;
mod tools;

pub use host::tunnel;
pub use tools::connector;
