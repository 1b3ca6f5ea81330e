//! Which crate serves each kind of address.

use gaterook_api::Home;
use gaterook_config::{Address, Connection, Invalid};
use gaterook_core::{Connector, Secrets};
use gaterook_sql::{Pool, Sql};
use std::sync::Arc;

pub fn build(connection: &Connection, secrets: Arc<dyn Secrets>, home: &Home) -> Result<Arc<dyn Connector>, Invalid> {
    match &connection.url {
        Address::Server(_) | Address::Sqlite(_) => {
            Ok(Sql::connector(Pool::of(connection, secrets, &home.store())?, connection))
        }
    }
}
