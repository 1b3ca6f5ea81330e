//! The SQL tools, on each engine.

use crate::harness::*;
use serde_json::{Value, json};

fn case_databases() -> impl Iterator<Item = Database> {
    let sqlite = Database::empty_sqlite().with(include_str!("../cases/schema/sqlite.sql"));
    let postgres = Database::empty_postgres().map(|empty| empty.with(include_str!("../cases/schema/postgres.sql")));
    std::iter::once(sqlite).chain(postgres)
}

/// Checks each case for this engine, and then fails with all that `check` found wrong.
fn check_cases(file: &str, database: &Database, mut check: impl FnMut(&Value, &str) -> Option<Value>) {
    let cases = file.lines().map(|line| line.parse::<Value>().unwrap());
    let cases: Vec<_> =
        cases.filter(|case| case["engines"].as_array().unwrap().contains(&database.engine().into())).collect();
    let wrong = |case: &Value| match case["postgres_since"].as_i64().filter(|_| database.engine() == "postgres") {
        Some(since) if database.number("SHOW server_version_num") < since * 10_000 => {
            missing(&format!("PostgreSQL {since} for case {}", case["id"]))
        }
        _ => check(case, case["sql"].as_str().unwrap()).map(|answer| format!("{case}\n  → {answer}\n")),
    };
    let wrong: String = cases.iter().filter_map(wrong).collect();
    assert!(!cases.is_empty() && wrong.is_empty(), "on {}:\n{wrong}", database.engine());
}

#[test]
fn reads_run_and_nothing_else_does() {
    for database in case_databases() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        check_cases(include_str!("../cases/classify.jsonl"), &database, |case, sql| {
            let answers = [agent.query(sql), agent.execute(sql)];
            for handle in answers.iter().filter_map(|answer| answer.get("handle")) {
                agent.call("approval_status", json!({"handle": handle, "withdraw": true}));
            }
            let right = match (case["class"].as_str()?, answers[0]["status"].as_str(), answers[1]["status"].as_str()) {
                ("read", as_query, _) => as_query.is_none(),
                ("write" | "ddl", Some("refused"), Some("pending")) => true,
                ("not-read", Some("refused" | "pending"), Some("refused" | "pending")) => true,
                _ => false,
            };
            (!right).then(|| json!(answers))
        });
    }
}

#[test]
fn values_are_the_engines_own() {
    for database in case_databases() {
        let mut rook = Rook::serving(&database);
        // Nothing in the daemon's surroundings may change a value or a login.
        rook.stop();
        let ambient =
            [("TZ", "Asia/Tokyo"), ("PGTZ", "Asia/Tokyo"), ("PGUSER", "nobody"), ("PGOPTIONS", "-c datestyle=German")];
        rook.start_as(
            rook.daemon_command().args(["--passphrase-file", "passphrase"]).envs(ambient).env("PGSSLMODE", "require"),
        );
        let mut agent = rook.agent();
        check_cases(include_str!("../cases/values.jsonl"), &database, |case, sql| {
            let text = |cell: &Value| match cell {
                Value::Number(number) => number.to_string().into(),
                Value::Bool(truth) => if *truth { "t" } else { "f" }.into(),
                other => other.clone(),
            };
            let answer = agent.query(sql);
            let rows =
                answer["rows"].as_array().map(|rows| rows.iter().map(|row| row.as_array().unwrap().iter().map(text)));
            let rows: Value = rows.into_iter().flatten().map(Value::from_iter).collect();
            let right = rows == case["rows"] && case.get("columns").is_none_or(|columns| *columns == answer["columns"]);
            (!right).then_some(answer)
        });
    }
}

#[test]
fn discovery_shows_tables_keys_and_relations() {
    for database in Database::each() {
        database.run("CREATE TABLE \"Order Items\" (order_id integer REFERENCES orders (id), sku text)");
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let mut names = |pattern| agent.call("sql_list_tables", json!({"pattern": pattern}))["rows"].take();
        assert_eq!(
            [names("ORDER*"), names("items"), names("';--\\")].map(|rows| rows.as_array().unwrap().len()),
            [2, 1, 0]
        );
        let listed = names("items")[0][0].take();

        assert_has!(agent.call("sql_describe_table", json!({"table": listed}))["foreign_keys"], "REFERENCES orders");
        let orders = agent.call("sql_describe_table", json!({"table": "orders"}));
        assert_eq!((&orders["primary_key"], &orders["columns"][1]["nullable"]), (&json!(["id"]), &json!(false)));
        assert_has!(orders["referenced_by"], "Order Items");
        assert_has!(agent.call("sql_describe_table", json!({"table": "x'; --"}))["message"], "no table or view");
    }
}

#[test]
fn rows_bytes_and_time_are_bounded_while_fetching() {
    const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    for database in Database::each() {
        let rook = Rook::serving_with(&database, "dev", "max_rows = 500\nmax_result_bytes = 8192", "");
        let mut agent = rook.agent();
        for (limit, rows) in [(json!(null), 100), (json!(2), 2), (json!(9999), 500)] {
            let answer = agent.call("sql_query", json!({"sql": format!("{ENDLESS} SELECT i FROM n"), "limit": limit}));
            assert_eq!((answer["rows"].as_array().unwrap().len(), &answer["truncated"]), (rows, &json!(true)));
        }
        let wide = agent.query(&format!("{ENDLESS} SELECT i, '{}' FROM n", "é".repeat(500)));
        assert!(wide.to_string().len() <= 8192 && wide["rows"][3][0] == 4);
        assert_has!(wide["truncated_reason"], "8192 bytes");
        let huge =
            if database.engine() == "sqlite" { "SELECT zeroblob(99999999)" } else { "SELECT repeat('x', 99999999)" };
        assert_has!(agent.query(huge)["message"], "larger than 16 MiB");

        rook.ok(&["endpoint", "edit", "debug", "--limit", "timeout=300ms"]);
        assert_has!(agent.query(&format!("{ENDLESS} SELECT count(*) FROM n"))["message"], "out of time");
        rook.ok(&["endpoint", "edit", "debug", "--limit", "timeout="]);
        let none = agent.query("SELECT id FROM orders WHERE id = 0");
        assert_eq!((&none["columns"], &none["rows"], &none["truncated"]), (&json!(["id"]), &json!([]), &json!(false)));
    }
}

#[test]
fn the_server_holds_an_unverified_read_to_reading_and_it_leaves_no_state() {
    let database = need!(Database::postgres());
    database.run(&format!("CREATE FUNCTION ship() RETURNS int LANGUAGE sql AS $$ {SHIP}; SELECT 1 $$"));
    let rook = Rook::serving_with(&database, "dev", "max_concurrent = 1", "");
    rook.ok(&["mode", "set", "debug", "shop.sql_query", "bypass"]);
    let mut agent = rook.agent();
    assert_has!(agent.query("SELECT ship()")["message"], "read-only transaction");
    assert_eq!(agent.query("SELECT set_config('transaction_read_only', 'off', true), ship()")["status"], "failed");
    agent.query("SELECT set_config('search_path', 'other', false), pg_advisory_lock(7)");
    assert_eq!(agent.query("SELECT count(*) FROM orders")["rows"], json!([[3]]));
    let locks = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database \
                 WHERE locktype = 'advisory' AND datname = current_database()";
    eventually("the lock was released", || database.number(locks) == 0);
    assert_eq!(database.edits(), 0);
}

#[test]
fn a_failed_write_changes_nothing_and_says_why() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let handle = agent.propose("UPDATE orders SET edits = 1, status = CASE WHEN id < 1003 THEN 'x' END");
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]).to_lowercase(), "null");
        assert_eq!((agent.status(&handle)["status"].take(), database.edits()), (json!("failed"), 0));
        assert_eq!(rook.approve(&agent.propose(&format!("{SHIP} RETURNING id;")))["outcome"]["rows"], json!([[1001]]));
    }
}
