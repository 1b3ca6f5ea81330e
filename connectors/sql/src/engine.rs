use crate::statement::{Dialect, Statement};
use async_trait::async_trait;
use gaterook_core::{Fault, Freshness, Output, Permit, Table};
use serde::de::DeserializeOwned;
use std::time::Duration;

/// How long a change waits for a lock. While it waits, the application's own queries may queue behind it.
pub const LOCK_WAIT: Duration = Duration::from_secs(5);

/// The largest row that is taken from a server.
pub const MAX_ROW_BYTES: usize = 16 << 20;

#[async_trait]
pub trait Engine: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// Settles, with the server's help, what the text leaves open. It runs none of it.
    async fn resolve(&self, statement: &mut Statement, freshness: Freshness) -> Result<(), Fault>;

    /// Fills `table` under the server's own read-only enforcement, whatever the statement is.
    async fn read(&self, statement: Statement, table: Table, permit: Permit) -> Result<Table, Fault>;

    /// Runs one statement in a transaction and commits it.
    async fn write(&self, statement: Statement, permit: Permit) -> Result<Output, Fault>;

    /// Each row of the answer, as JSON.
    async fn catalogue(&self, question: Question) -> Result<Vec<String>, Fault>;

    /// Logs in afresh, and names the server.
    async fn version(&self) -> Result<String, Fault>;
}

/// Each engine answers these with a query of its own, whose one parameter is the text here.
pub enum Question {
    /// For each table and view whose name is `LIKE` this: schema, name, the name to show, kind, rows and comment.
    Tables(String),
    /// All about one table, with its schema and name under `identity`.
    Describe(String),
    /// For each `[schema, name]` in a JSON array, the relation that the server would take it for, or null.
    Relations(String),
}

pub async fn ask<T: DeserializeOwned>(engine: &dyn Engine, question: Question) -> Result<Vec<T>, Fault> {
    let parse = |json: &String| {
        serde_json::from_str(json)
            .map_err(|cause| Fault::Rejected(format!("the catalogue's answer is not as expected: {cause}")))
    };
    engine.catalogue(question).await?.iter().map(parse).collect()
}

pub fn row_too_large() -> Fault {
    Fault::Rejected(format!(
        "a row is larger than {} MiB; select part of the large value, such as substr(column, 1, 1000)",
        MAX_ROW_BYTES >> 20
    ))
}

/// In place of an error that arose from the data of a statement near a masked field.
pub fn withheld(code: &str) -> Fault {
    Fault::Rejected(format!(
        "the server raised an error ({code}), and its text is withheld as it could hold a masked value"
    ))
}
