//! Which crate serves each kind of address.

use gaterook_api::Home;
use gaterook_config::{Address, Connection, Invalid};
use gaterook_core::{Connector, Secrets};
use std::sync::Arc;

pub fn build(connection: &Connection, secrets: Arc<dyn Secrets>, home: &Home) -> Result<Arc<dyn Connector>, Invalid> {
    match &connection.url {
        Address::Postgres(server) => gaterook_sql::postgres(server, connection, secrets),
        Address::Sqlite(file) => gaterook_sql::sqlite(file, connection, &home.store()),
    }
}
