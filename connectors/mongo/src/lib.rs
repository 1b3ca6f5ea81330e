//! MongoDB: alone, as a replica set, or behind mongos.

mod catalogue;
mod change;
mod describe;
mod guard;
mod json;
mod preview;
mod read;
mod refusal;
mod rollback;
mod server;
mod tools;
mod undo;
mod writer;

pub use tools::connector;
