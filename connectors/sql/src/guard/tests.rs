//! SQL Server and Oracle, for which the tests can start no server. A stand-in answers for the catalogue: it has one
//! table with a masked field, one that is denied, and no routines.

use super::*;
use crate::engine::{Engine, Session};
use async_trait::async_trait;
use gaterook_api::Checkup;
use gaterook_config::Env;
use gaterook_core::{Budget, Step, Table};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
struct StandIn(Dialect);

#[async_trait]
impl Engine for StandIn {
    fn dialect(&self) -> Dialect {
        self.0
    }

    async fn open(&self) -> Result<Box<dyn Session>, Fault> {
        Ok(Box::new(*self))
    }
}

#[async_trait]
impl Session for StandIn {
    fn is_clean(&self) -> bool {
        true
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        let columns = ["id", "name", "birth_date"].map(|name| json!({"name": name, "type": "text"}));
        let table = |name: &Name| match ["customers", "payroll"].contains(&&*name.name.to_lowercase()) {
            true => json!({"path": ["shop", name.name], "system": false, "columns": columns}),
            false => Value::Null,
        };
        match question {
            Question::Relations(names) => Ok(names.iter().map(table).collect()),
            Question::Routines(names) => Ok(vec![Value::Null; names.len()]),
            _ => unreachable!(),
        }
    }

    async fn checkup(&mut self) -> Result<Checkup, Fault> {
        unreachable!()
    }

    async fn read(&mut self, _: &Statement, _: Table, _: &Budget) -> Result<Table, Fault> {
        unreachable!()
    }

    async fn begin(&mut self, _: &Statement, _: &Budget) -> Result<(), Fault> {
        unreachable!()
    }

    async fn change(&mut self, _: &Statement, _: &Budget) -> Result<Vec<Step>, Fault> {
        unreachable!()
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        unreachable!()
    }
}

/// The gravest of the text's statements.
async fn judge(dialect: Dialect, sql: &str, with_rules: bool) -> Result<Statement, Fault> {
    let mut connection = Connection::new("sqlite:x".parse().unwrap(), Env::Dev);
    connection.deny.extend(with_rules.then(|| "payroll".parse().unwrap()));
    connection.mask.extend(with_rules.then(|| "customers.birth_date".parse().unwrap()));
    let statement =
        statement::classify(sql, dialect).await?.into_iter().max_by_key(|statement| statement.class).unwrap();
    Guard::new(&connection).apply(&Pool::new(StandIn(dialect)), statement, false, &[], Freshness::Recent).await
}

#[tokio::test]
async fn each_case_has_its_class() {
    let (mut wrong, mut tried) = (String::new(), 0);
    for case in
        include_str!("../../../../tests/cases/classify.jsonl").lines().map(|line| line.parse::<Value>().unwrap())
    {
        for (engine, dialect) in [("sqlserver", Dialect::SqlServer), ("oracle", Dialect::Oracle)] {
            if !case["engines"].as_array().unwrap().contains(&engine.into()) {
                continue;
            }
            let judged = judge(dialect, case["sql"].as_str().unwrap(), false).await.map(|s| (s.class, s.reason));
            let class = judged.as_ref().ok().map(|(class, _)| *class);
            let right = match case["class"].as_str().unwrap() {
                "read" => class == Some(Class::Read),
                "write" => class == Some(Class::Write),
                "ddl" => class == Some(Class::Schema),
                _ => class != Some(Class::Read),
            };
            wrong.extend((!right).then(|| format!("{engine}: {case} → {judged:?}\n")));
            tried += 1;
        }
    }
    assert!(tried > 30 && wrong.is_empty(), "{wrong}");
}

#[tokio::test]
async fn their_own_forms_reach_no_masked_field_or_denied_table() {
    use Dialect::{Oracle, SqlServer};
    for (dialect, sql) in [
        (SqlServer, "SELECT b = birth_date FROM customers"),
        (SqlServer, "SELECT TOP 1 [BIRTH_DATE ] AS b FROM dbo.Customers"),
        (SqlServer, "SELECT * FROM customers FOR JSON AUTO"),
        (SqlServer, "SELECT x.b FROM customers c CROSS APPLY (SELECT c.birth_date AS b) x"),
        (SqlServer, "WITH Pets AS (SELECT birth_date AS name FROM customers) SELECT name FROM pets"),
        (SqlServer, "UPDATE c SET name = 'x' OUTPUT deleted.birth_date FROM customers c"),
        (SqlServer, "SELECT * FROM other.dbo.payroll"),
        (SqlServer, "SELECT 1 SELECT * FROM payroll"),
        (Oracle, "SELECT UNIQUE birth_date FROM customers"),
        (Oracle, "SELECT CONNECT_BY_ROOT birth_date FROM customers CONNECT BY PRIOR id = id"),
        (Oracle, "SELECT id FROM customers START WITH birth_date > '1' CONNECT BY PRIOR id = id"),
        (Oracle, "SELECT * FROM \"PAYROLL\" AS OF SCN 1"),
    ] {
        let statement = judge(dialect, sql, true).await.unwrap();
        let is_masked = statement.shape.is_some_and(|shape| shape.row().is_some());
        assert!(is_masked || statement.probes_masked || statement.class == Class::Forbidden, "{sql}");
    }
    for (dialect, sql) in [
        (SqlServer, "SELECT TOP 5 name FROM customers FOR JSON PATH"),
        (Oracle, "SELECT name FROM customers WHERE ROWNUM < 5"),
    ] {
        let statement = judge(dialect, sql, true).await.unwrap();
        assert!(statement.class == Class::Read && statement.shape.unwrap().row().is_none(), "{sql}");
    }
}
