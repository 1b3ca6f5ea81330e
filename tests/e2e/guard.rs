//! A change commits only if it does no more than was reviewed.

use crate::harness::*;

const REFUND: &str = "UPDATE orders SET status = 'refunded', edits = edits + 1 WHERE status = 'paid'";

/// Proposes a change, has its effect worked out, and then lets the data move on.
fn reviewed_before(rook: &Rook, database: &Database, sql: &str, meanwhile: &str) -> String {
    let handle = rook.agent().call("sql_execute", serde_json::json!({"sql": sql, "again": true}))["handle"].take();
    let handle = handle.as_str().unwrap().to_owned();
    rook.effect(&handle);
    database.run(meanwhile);
    handle
}

#[test]
fn more_rows_other_rows_or_other_old_values_roll_it_back() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        for (meanwhile, why) in [
            (
                "INSERT INTO orders (id, status) VALUES (1004, 'paid')",
                "update 3 rows of orders, where the review showed 2",
            ),
            ("UPDATE orders SET id = 1005 WHERE id = 1004", "no longer the ones that were reviewed"),
            ("UPDATE orders SET edits = edits + CASE id WHEN 1002 THEN 1 WHEN 1003 THEN -1 ELSE 0 END", "their values"),
        ] {
            let handle = reviewed_before(&rook, &database, REFUND, meanwhile);
            assert_has!(rook.rolls_back(&handle), why);
            assert_has!(rook.agent().status(&handle)["message"], why);
            assert_eq!(database.edits(), 0);
        }

        // The digest covers the effect, so one that was shown earlier no longer approves it.
        let handle = reviewed_before(&rook, &database, REFUND, "DELETE FROM orders WHERE id = 1005");
        let stale = rook.json(&["approval", "show", &handle])["digest"].take();
        assert_has!(rook.ok(&["approval", "show", &handle, "--refresh"]), "UPDATE 2 rows");
        rook.fails(1, &["approval", "approve", &handle, "--yes", "--digest", stale.as_str().unwrap()]);
        database.run("UPDATE orders SET status = 'held' WHERE id = 1001");
        rook.approve(&handle);
        assert_eq!(database.edits(), 2);
    }
}

#[test]
fn a_cascade_that_has_grown_rolls_it_back_and_an_audit_trigger_does_not() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving(&database);
        let more = "INSERT INTO order_items VALUES (900, 1003, 'MUG', 1, 1)";
        let handle = reviewed_before(&rook, &database, "DELETE FROM orders WHERE id = 1003", more);
        assert_has!(rook.rolls_back(&handle), "delete 4 rows of order_items, where the review showed 3");

        rook.approve(&rook.agent().propose("UPDATE orders SET total = 1 WHERE id < 1011"));
        assert_eq!(database.number("SELECT count(*) FROM order_audit"), 10);
    }
}

#[test]
fn many_rows_or_the_reviewers_choice_bind_a_ceiling() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        database.add_orders(1..19, "paid");
        let handle = reviewed_before(&rook, &database, REFUND, "INSERT INTO orders (id, status) VALUES (19, 'paid')");
        rook.ok(&["approval", "approve", &handle, "--yes", "--ceiling"]);
        assert_eq!(database.edits(), 21);

        database.add_orders(2000..4000, "paid");
        let handle = reviewed_before(&rook, &database, REFUND, "DELETE FROM orders WHERE id = 0");
        assert_has!(rook.ok(&["approval", "show", &handle]), "it rolls back above 2200");
        database.add_orders(4000..4201, "paid");
        assert_has!(
            rook.rolls_back(&handle),
            "2201 rows of orders, where the review showed 2000, with a ceiling of 2200"
        );
        let handle = reviewed_before(&rook, &database, REFUND, "INSERT INTO orders (id, status) VALUES (20, 'paid')");
        rook.approve(&handle);
        assert_eq!(database.edits(), 21 + 2202);
    }
}

#[test]
fn what_nobody_reviewed_is_bound_by_max_rows_changed_unless_the_reviewer_raises_it() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving_with(&database, "dev", "max_rows_changed = 2", "");
        let (mut agent, audited) = (rook.agent(), "UPDATE orders SET total = 0 WHERE id < 1004");
        assert_has!(rook.rolls_back(&agent.propose(audited)), "3 rows that nobody reviewed");
        rook.ok(&["approval", "approve", &agent.propose(audited), "--yes", "--max-rows-changed", "3"]);
        assert_eq!(rook.approve(&agent.propose("UPDATE stock SET qty = 0"))["outcome"]["rows_changed"], 10);

        if database.engine == Engine::Postgres {
            let hidden = "WITH gone AS (DELETE FROM order_items RETURNING 1) SELECT 1";
            assert_has!(rook.rolls_back(&agent.propose(hidden)), "199 rows that nobody reviewed");
            database.run(
                "CREATE FUNCTION sweep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM stock; RETURN NULL; END';
                 CREATE CONSTRAINT TRIGGER late AFTER DELETE ON pets INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION sweep()",
            );
            assert_has!(rook.rolls_back(&agent.propose("DELETE FROM pets WHERE id = 1")), "10 rows that nobody");
        }

        rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
        for sql in ["UPDATE stock SET qty = 1", "DELETE FROM orders WHERE id = 1003"] {
            assert_has!(agent.execute(sql)["message"], "max_rows_changed is 2");
        }
        assert_eq!(database.number("SELECT sum(qty) + (SELECT count(*) FROM order_items) FROM stock"), 199);
    }
}

#[test]
fn on_prod_what_cannot_be_undone_takes_the_connections_name() {
    let database = need!(Engine::Sqlite.case_shop());
    let rook = Rook::serving_with(&database, "prod", "", "");
    let (mut agent, left) = (rook.agent(), || database.number("SELECT count(*) FROM page_views"));
    let handle = agent.propose("DELETE FROM page_views WHERE path = '/'");
    assert_has!(rook.fails(3, &["approval", "approve", &handle, "--yes"]), "--confirm shop");
    rook.fails(3, &["approval", "approve", &handle, "--yes", "--confirm", "other"]);
    rook.fails(3, &["approval", "approve", &agent.propose("DELETE FROM pets"), "--yes", "--without-undo"]);
    assert_eq!(left(), 6);

    let mut terminal = Terminal::run(&rook.operator(&["approval", "approve", &handle]));
    terminal.expect("CANNOT BE UNDONE").expect("Run this on shop").answer("y").expect("Type `shop`").answer("shop");
    assert_eq!((terminal.exit_code(), left()), (0, 3));
}

#[test]
fn a_drop_or_a_truncation_runs_unless_its_table_has_grown() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let truncate = (database.engine != Engine::Sqlite).then_some("TRUNCATE orders");
        for (sql, id) in truncate.into_iter().chain(["DROP TABLE orders"]).zip(1..) {
            let more = format!("INSERT INTO orders (id, status) VALUES ({id}, 'paid')");
            assert_has!(rook.rolls_back(&reviewed_before(&rook, &database, sql, &more)), "where the review showed");
            rook.approve(&rook.agent().propose(sql));
        }
        assert_eq!(database.dump(), "");
    }
}

#[test]
fn a_small_statement_beside_a_large_one_and_values_from_another_table_are_bound_too() {
    for database in Database::each() {
        database.add_orders(2000..4000, "paid");
        database.run("CREATE TABLE flags (id integer PRIMARY KEY, n integer); INSERT INTO flags VALUES (1, 1), (2, 0)");
        let rook = Rook::serving(&database);
        for sql in [
            format!("{REFUND}; DELETE FROM flags WHERE n = 1"),
            "UPDATE orders SET edits = (SELECT n FROM flags WHERE id = 1) WHERE id = 1001".into(),
        ] {
            let handle = reviewed_before(&rook, &database, &sql, "UPDATE flags SET n = 1 - n");
            assert_has!(rook.rolls_back(&handle), "no longer the ones that were reviewed");
        }
    }
}

/// Each meets a row in a way that comparing its values with the table's does not show.
#[test]
fn no_hidden_conflict_or_cascade_is_shown_as_exact() {
    const UPSERT: &str = "ON CONFLICT (k) DO UPDATE SET v = excluded.v";
    for database in Database::each() {
        let upsert = if database.engine.is_mysql() { "ON DUPLICATE KEY UPDATE v = 2" } else { UPSERT };
        let mut cases = vec![(
            "k integer DEFAULT 1 PRIMARY KEY, v integer",
            "(1, 1)",
            "",
            format!("INSERT INTO t (v) VALUES (2) {upsert}"),
        )];
        cases.extend(match database.engine {
            Engine::Sqlite => vec![
                ("k text NOT NULL, v, UNIQUE (k COLLATE nocase)", "('a', 1)", "", "INSERT INTO t VALUES ('A', 2) ON CONFLICT DO UPDATE SET v = 2".into()),
                ("k text PRIMARY KEY COLLATE nocase", "('a')", "CREATE TABLE c (id integer PRIMARY KEY, k text REFERENCES t ON DELETE CASCADE); INSERT INTO c VALUES (1, 'A')", "DELETE FROM t".into()),
            ],
            Engine::Postgres => vec![(
                "k text PRIMARY KEY, v integer",
                "('a', 1)",
                "CREATE FUNCTION low() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.k = lower(new.k); RETURN new; END';
                 CREATE TRIGGER low BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION low()",
                format!("INSERT INTO t VALUES ('A', 2) {upsert}"),
            )],
            _ => vec![("k integer PRIMARY KEY, v integer, KEY (v)", "(1, 2), (2, 1)", "", "DELETE FROM t LIMIT 1".into())],
        });
        for (columns, rows, more, sql) in cases {
            database.run(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t ({columns}); INSERT INTO t VALUES {rows}; {more}"
            ));
            let rook = Rook::serving(&database);
            let effect = rook.approve(&rook.agent().propose(&sql))["effect"].take();
            assert!(
                effect["no_undo"].is_string() && effect["impacts"].to_string().contains("estimate"),
                "{sql}: {effect}"
            );
        }
    }
}
