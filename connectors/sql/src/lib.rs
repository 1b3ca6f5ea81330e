//! The SQL connector. The tools, classification and the shape of results are written once; an [`engine::Engine`]
//! supplies only what differs between servers.

mod discovery;
mod engine;
mod guard;
mod postgres;
mod recent;
mod sqlite;
mod statement;
mod tools;

use gaterook_config::{Connection, Invalid, Server};
use gaterook_core::{Connector, Secrets};
use std::path::Path;
use std::sync::Arc;
use tools::Sql;

/// Checks the settings. Nothing is opened until the first call.
pub fn postgres(
    server: &Server,
    connection: &Connection,
    secrets: Arc<dyn Secrets>,
) -> Result<Arc<dyn Connector>, Invalid> {
    Ok(Sql::connector(postgres::Postgres::new(server, connection, secrets)?, connection))
}

/// `own_store` is Gaterook's own database, which no connection may open.
pub fn sqlite(file: &Path, connection: &Connection, own_store: &Path) -> Result<Arc<dyn Connector>, Invalid> {
    Ok(Sql::connector(sqlite::Sqlite::new(file, own_store)?, connection))
}
