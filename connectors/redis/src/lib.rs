//! Redis and Valkey: alone, behind Sentinel, or as a cluster.

mod change;
mod info;
mod link;
mod operation;
mod read;
mod rules;
mod snapshot;
mod tools;
mod topology;
mod undo;

pub use tools::connector;
