use crate::statement::{Dialect, Statement};
use async_trait::async_trait;
use gaterook_core::{Fault, Freshness, Output, Permit, Table};
use serde_json::{Map, Value};
use std::time::Duration;

/// How long a change waits for a lock. While it waits, the application's own queries may queue behind it.
pub const LOCK_WAIT: Duration = Duration::from_secs(5);

/// The largest row that is taken from a server.
pub const MAX_ROW_BYTES: usize = 16 << 20;

#[async_trait]
pub trait Engine: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// Settles, with the server's help, what the text of an apparent read leaves open. It runs none of it.
    async fn resolve(&self, statement: &mut Statement, freshness: Freshness) -> Result<(), Fault>;

    /// Fills `table` under the server's own read-only enforcement, whatever the statement is.
    async fn read(&self, statement: Statement, table: Table, permit: Permit) -> Result<Table, Fault>;

    /// Runs one statement in a transaction and commits it.
    async fn write(&self, statement: Statement, permit: Permit) -> Result<Output, Fault>;

    /// A query for the name, kind, estimated rows and comment of each table and view whose name is `LIKE` this.
    fn tables_query(&self, like: &str) -> String;

    async fn describe(&self, table: &str, permit: Permit) -> Result<Option<Map<String, Value>>, Fault>;

    async fn version(&self) -> Result<String, Fault>;
}

pub fn row_too_large() -> Fault {
    Fault::Rejected(format!(
        "a row is larger than {} MiB; select part of the large value, such as substr(column, 1, 1000)",
        MAX_ROW_BYTES >> 20
    ))
}
