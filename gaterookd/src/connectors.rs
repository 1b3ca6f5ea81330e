//! Which crate serves each kind of address.

use crate::setup::{SetupTools, Supplies};
use gaterook_config::{Address, Connection, Invalid, Name, Product};
use gaterook_core::{Connector, Secrets};
use gaterook_sql::{Pool, Sql};
use std::sync::Arc;

pub fn build(
    name: &Name,
    connection: &Connection,
    secrets: Arc<dyn Secrets>,
    supplies: &Arc<Supplies>,
) -> Result<Arc<dyn Connector>, Invalid> {
    Ok(match &connection.url {
        Address::Server(server) if server.product == Product::Redis => {
            gaterook_redis::connector(server, connection, secrets)?
        }
        #[cfg(feature = "mongodb")]
        Address::Server(server) if matches!(server.product, Product::Mongo | Product::MongoSrv) => {
            gaterook_mongo::connector(server, connection, secrets)?
        }
        Address::Server(_) | Address::Sqlite(_) => {
            Sql::connector(Pool::of(connection, secrets, &supplies.home.store())?, connection)
        }
        Address::Setup => Arc::new(SetupTools::new(name, connection, supplies)),
    })
}
