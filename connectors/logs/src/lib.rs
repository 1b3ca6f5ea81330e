//! Logs, wherever they are kept, as one list of entries with the newest first.
//!
//! A [`backend::Backend`] gives feeds of records that may match. A [`search::Search`] merges them, and decides on each
//! by what its reader will be shown of it. All of that blocks, on a thread of its own.

mod backend;
mod cursors;
mod files;
mod level;
mod pattern;
mod query;
mod record;
mod search;
mod stores;
mod tools;

pub use tools::connector;
