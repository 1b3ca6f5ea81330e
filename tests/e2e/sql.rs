//! The SQL tools, on each engine.

use crate::harness::*;
use serde_json::json;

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
