//! Logs, wherever they are kept, as one list of entries with the newest first.
//!
//! A [`backend::Backend`] gives feeds of records that may match. A [`search::Search`] merges them, and decides on each
//! by what its reader will be shown of it. All of that blocks, on a thread of its own.

mod backend;
mod cursors;
mod files;
mod json;
mod key;
mod level;
mod line;
mod noise;
mod pattern;
mod query;
mod record;
mod search;
mod stamp;
mod stores;
mod tools;
mod trace;

pub use line::Line;
pub use record::shown;
pub use tools::connector;

/// One of this crate's own patterns, over bytes.
fn fixed(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(&format!("(?-u){pattern}")).expect("a fixed pattern")
}
