//! Sends text down the path of a read with no classification, to test what the server itself then stops.

use crate::engine::Pool;
use crate::statement::Statement;
use gaterook_api::Class;
use gaterook_core::{Budget, Fault, Table};

pub async fn read(pool: &Pool, text: &str, budget: &Budget) -> Result<Table, Fault> {
    let mut statement = Statement::of(Class::Unverified, "");
    statement.text = text.into();
    pool.fresh().await?.read(&statement, budget.table(None), budget).await
}
