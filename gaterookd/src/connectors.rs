//! Which crate serves each kind of address.

use crate::setup::{SetupTools, Supplies};
use gaterook_config::{Address, Connection, Invalid, Name, Product};
use gaterook_core::Connector;
use gaterook_net::Access;
use gaterook_sql::{Pool, Sql};
use std::sync::Arc;

pub fn build(
    name: &Name,
    version: u64,
    connection: &Connection,
    access: Access,
    supplies: &Arc<Supplies>,
) -> Result<Arc<dyn Connector>, Invalid> {
    match connection.url.server().map(|server| (server, server.product)) {
        _ if connection.url == Address::Setup => Ok(Arc::new(SetupTools::new(name, connection, supplies))),
        _ if connection.is_logs() => gaterook_logs::connector(connection, access),
        _ if connection.is_mcp() => gaterook_mcp::connector(name, connection, access, supplies.host_for(name, version)),
        Some((server, _)) if connection.is_kubernetes() => gaterook_kubernetes::connector(server, connection, access),
        Some((server, Product::Ssh)) => gaterook_ssh::connector(server, connection, access),
        Some((server, Product::Http | Product::Https)) => gaterook_http::connector(name, server, connection, access),
        Some((server, Product::Redis)) => gaterook_redis::connector(server, connection, access),
        #[cfg(feature = "mongodb")]
        Some((server, Product::Mongo | Product::MongoSrv)) => gaterook_mongo::connector(server, connection, access),
        _ => Ok(Sql::connector(Pool::of(connection, access, &supplies.home.store())?, connection)),
    }
}
