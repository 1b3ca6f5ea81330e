//! MongoDB: alone, as a replica set, or behind mongos.

mod change;
mod describe;
mod guard;
mod json;
mod preview;
mod read;
mod server;
mod tools;
mod undo;
mod writer;

pub use tools::connector;
