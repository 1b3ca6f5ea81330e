//! What every SQL engine must do, in SQL that all of them take.

use crate::harness::*;
use serde_json::{Value, json};

fn lower(value: &Value) -> String {
    value.to_string().to_lowercase()
}

/// 3 to the power of this many rows, with no table to fill.
fn many(power: usize) -> String {
    (0..power).map(|i| format!("orders o{i}")).collect::<Vec<_>>().join(", ")
}

#[test]
fn values_and_columns_are_exact() {
    for database in Database::under_contract() {
        // SQLite has no decimals.
        let decimal = if database.engine == Engine::Sqlite { "text" } else { "decimal(30, 10)" };
        database.run(&format!(
            "CREATE TABLE samples (id integer, big decimal(19), exact {decimal}, word varchar(40));
             INSERT INTO samples VALUES (1, 9007199254740993, '12345678901234567890.0123456789', 'it''s \"Koln\"');
             INSERT INTO samples (id) VALUES (2)"
        ));
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let rows =
            json!([[1, "9007199254740993", "12345678901234567890.0123456789", "it's \"Koln\""], [2, null, null, null]]);
        assert_eq!(agent.query("/* a; b */ SELECT * FROM samples ORDER BY id; -- c")["rows"], rows);
        let twins = agent.query("SELECT id, edits AS id FROM orders WHERE id = 1001");
        assert_eq!((lower(&twins["columns"]), &twins["rows"]), (r#"["id","id"]"#.into(), &json!([[1001, 0]])));
        let none = agent.query("SELECT id FROM orders WHERE status = 'DROP; --'");
        assert_eq!(
            (lower(&none["columns"]), &none["rows"], &none["truncated"]),
            (r#"["id"]"#.into(), &json!([]), &json!(false))
        );
        assert_has!(lower(&agent.query("SELECT nothing_here FROM orders")["message"]), "nothing_here");
        assert!(matches!(
            agent.query("SELECT id FROM orders WHERE (id =")["status"].as_str(),
            Some("refused" | "pending")
        ));
    }
}

#[test]
fn discovery_shows_tables_keys_and_relations() {
    for database in Database::under_contract() {
        database.run(
            "CREATE TABLE order_items (order_id integer, sku varchar(12), FOREIGN KEY (order_id) REFERENCES orders (id));
             CREATE INDEX by_sku ON order_items (sku);
             CREATE VIEW paid AS SELECT id FROM orders WHERE status = 'paid'",
        );
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let mut list = |pattern| agent.call("sql_list_tables", json!({"pattern": pattern}))["rows"].take();
        assert_eq!([list("ORDER*"), list("r_i"), list("';--\\")].map(|rows| rows.as_array().unwrap().len()), [2, 1, 0]);
        let (listed, view) = (list("items")[0][0].take(), list("paid")[0].take());

        let mut describe = |table: Value| agent.call("sql_describe_table", json!({"table": table}));
        let (items, orders) = (describe(listed), describe("orders".into()));
        assert!(
            lower(&items["foreign_keys"]).contains("orders") && lower(&items["indexes"]).contains("by_sku"),
            "{items}"
        );
        assert_eq!(
            (lower(&orders["primary_key"]), &orders["columns"][1]["nullable"]),
            (r#"["id"]"#.into(), &json!(false))
        );
        assert_has!(orders["columns"][1]["type"], "(40)");
        assert_has!(lower(&orders["referenced_by"]), "order_items");
        assert!(view[1] == "view" && lower(&describe(view[0].clone())["definition"]).contains("paid"));
        assert_has!(describe("x'; --".into())["message"], "no table or view");
    }
}

#[test]
fn rows_bytes_and_time_are_bounded_while_fetching() {
    for database in Database::under_contract() {
        let rook = Rook::serving_with(&database, "dev", "max_rows = 500\nmax_result_bytes = 8192", "");
        let (mut agent, endless) = (rook.agent(), many(30));
        for (limit, rows) in [(json!(null), 100), (json!(2), 2), (json!(9999), 500)] {
            let answer =
                agent.call("sql_query", json!({"sql": format!("SELECT o0.id FROM {}", many(12)), "limit": limit}));
            assert_eq!((answer["rows"].as_array().unwrap().len(), &answer["truncated"]), (rows, &json!(true)));
        }
        let wide = agent.query(&format!("SELECT o0.edits, '{}' FROM {}", "w".repeat(1000), many(12)));
        assert!(wide.to_string().len() <= 8192 && wide["rows"][3][0] == 0, "{wide}");
        assert_has!(wide["truncated_reason"], "8192 bytes");

        rook.ok(&["endpoint", "edit", "debug", "--limit", "timeout=500ms"]);
        assert_has!(agent.query(&format!("SELECT sum(o0.edits + o29.edits) FROM {endless}"))["message"], "out of time");
        rook.ok(&["endpoint", "edit", "debug", "--limit", "timeout="]);
        assert_eq!(agent.query("SELECT count(*) FROM orders")["rows"], json!([[3]]));
    }
}

#[test]
fn a_change_is_all_or_nothing_and_reports_its_rows() {
    const BAD: &str = "UPDATE orders SET edits = 1, status = CASE WHEN id < 1003 THEN 'x' END";
    for database in Database::under_contract() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        assert_has!(agent.query(SHIP)["message"], "sql_execute");
        assert_has!(agent.query("SELECT id FROM orders; SELECT id FROM orders")["message"], "one statement at a time");
        assert_has!(agent.execute(&[SHIP; 21].join(";"))["message"], "at most 20");
        assert_eq!(agent.execute(&format!("{SHIP}; COMMIT; {SHIP}"))["rule"], "forbidden");
        for sql in [BAD.to_owned(), format!("{SHIP}; {BAD}")] {
            let handle = agent.propose(&sql);
            assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]).to_lowercase(), "null");
            assert_has!(agent.status(&handle)["message"], "changed nothing");
        }
        assert_eq!(database.edits(), 0);

        let batch = format!("{SHIP};\nDELETE FROM orders WHERE id > 1001; SELECT edits FROM orders;");
        let outcome = rook.approve(&agent.propose(&batch))["outcome"].take();
        let steps = &outcome["statements"];
        assert_eq!(
            json!([outcome["rows_changed"], steps[0], steps[1], steps[2]["rows"]]),
            json!([3, {"rows_changed": 1}, {"rows_changed": 2}, [[1]]])
        );
        assert_eq!(
            rook.approve(&agent.propose("DELETE FROM orders WHERE id = 0"))["outcome"],
            json!({"rows_changed": 0})
        );
        assert_eq!(database.edits(), 1);
    }
}

#[test]
fn scope_and_masks_hold_through_views_and_a_rule_that_matches_nothing_is_named() {
    for database in Database::under_contract() {
        database.run(
            "CREATE TABLE staff (id integer, born varchar(20), api_token varchar(20));
             INSERT INTO staff VALUES (1, 'hidden-1', 'hidden-2');
             CREATE VIEW roster AS SELECT id, born AS since FROM staff;
             CREATE VIEW open_orders AS SELECT id FROM orders",
        );
        let rook = Rook::serving_with(
            &database,
            "dev",
            "",
            "deny = ['orders', 'ordres']\nmask = ['staff.born', 'stuff.born']",
        );
        let warnings = rook.json(&["connection", "test", "shop"])["warnings"].to_string();
        assert!(
            warnings.contains("ordres")
                && warnings.contains("stuff.born")
                && warnings.matches("matches nothing").count() == 2,
            "{warnings}"
        );

        let mut agent = rook.agent();
        let row =
            agent.query("SELECT r.since, s.api_token AS t, s.id FROM roster r JOIN staff s ON s.id = r.id")["rows"][0]
                .take();
        assert_eq!((&row[1], &row[2]), (&json!("‹secret›"), &json!(1)));
        assert_eq!(
            agent.query(&format!("SELECT id FROM staff WHERE born = '{}'", row[0].as_str().unwrap()))["rows"],
            json!([[1]])
        );
        assert_eq!(agent.query("SELECT id FROM roster WHERE since LIKE 'h%'")["status"], "pending");
        for sql in ["SELECT * FROM orders", "SELECT * FROM open_orders", "DELETE FROM orders"] {
            assert_eq!(agent.execute(sql)["rule"], "forbidden", "{sql}");
        }
        let listed = lower(&agent.call("sql_list_tables", json!({})));
        assert!(
            listed.contains("roster") && !listed.contains("orders") && !agent.heard.contains("hidden-"),
            "{}",
            agent.heard
        );

        rook.ok(&["connection", "edit", "shop", "--drop-rule", "orders", "--allow", "open_orders"]);
        assert_eq!(agent.query("SELECT count(*) FROM open_orders")["rows"], json!([[3]]));
        assert_eq!(agent.query("SELECT count(*) FROM orders")["rule"], "forbidden");
    }
}
