//! The SQL connector. The tools, classification, scope, lineage and the shape of results are written once; an
//! engine's `Session` supplies only what differs between servers.

mod discovery;
mod effect;
mod engine;
mod guard;
mod statement;
mod tools;
#[cfg(feature = "unclassified")]
pub mod unclassified;

pub use engine::Pool;
pub use tools::Sql;
