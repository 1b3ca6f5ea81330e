//! Kubernetes: objects, events and pod logs within some namespaces and kinds, and changes that the server first tries.

mod api;
mod change;
mod cursor;
mod diff;
mod get;
mod kinds;
mod logs;
mod manifest;
mod plugin;
mod schema;
mod tools;
mod veil;

pub use tools::connector;
