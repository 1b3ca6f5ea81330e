//! What is particular to some SQL engines.

use crate::harness::*;
use serde_json::json;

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
fn a_huge_cell_is_refused_in_little_memory_and_a_huge_limit_is_not_read_to_its_end() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let huge = if database.engine == Engine::Sqlite { "zeroblob(104857600)" } else { "repeat('x', 104857600)" };
        assert_has!(agent.query(&format!("SELECT {huge}"))["message"], "larger than 16 MiB");
        let tables = (0..25).map(|i| format!("orders o{i}")).collect::<Vec<_>>().join(", ");
        assert_eq!(agent.query(&format!("SELECT o0.id FROM {tables} LIMIT 99999999999"))["truncated"], true);
        assert!(rook.peak_mib().is_none_or(|peak| peak < 100), "{:?} MiB", rook.peak_mib());
        if database.engine != Engine::Sqlite {
            eventually("the queries ended", || database.running() == 0);
        }
    }
}

#[test]
fn a_trusted_routine_runs_unprompted_until_its_definition_changes() {
    for database in Database::each().filter(|database| database.engine != Engine::Sqlite) {
        let define = |factor: u32| match database.engine {
            Engine::Postgres => {
                format!("CREATE OR REPLACE FUNCTION taxed(n int) RETURNS int LANGUAGE sql AS 'SELECT n * {factor}'")
            }
            _ => format!(
                "DROP FUNCTION IF EXISTS taxed; CREATE FUNCTION taxed(n int) RETURNS int NO SQL RETURN n * {factor}"
            ),
        };
        database.run(&define(2));
        database.run("CREATE VIEW totals AS SELECT taxed(id) AS n FROM orders WHERE id = 1001");
        database.run(&match database.engine {
            Engine::Postgres => format!("CREATE PROCEDURE ship() LANGUAGE sql AS $$ {SHIP} $$"),
            _ => format!("CREATE PROCEDURE ship() BEGIN SELECT 1 AS a; SELECT 2 AS b, 3 AS c; {SHIP}; END"),
        });
        let rook = Rook::serving_with(&database, "prod", "", "");
        let mut agent = rook.agent();
        assert_has!(agent.query("SELECT * FROM totals")["message"], "taxed()");
        assert_eq!(agent.execute("CALL ship()")["rule"], "schema-denied");
        assert_has!(rook.fails(1, &["connection", "trust", "shop", "taxes", "--yes"]), "no function");
        for routine in ["taxed", "ship"] {
            rook.ok(&["connection", "trust", "shop", routine, "--yes"]);
        }
        assert_eq!(agent.query("SELECT n, taxed(1) FROM totals")["rows"], json!([[2002, 2]]));
        let call = agent.propose("CALL ship()");
        let outcome = rook.json(&["approval", "approve", &call, "--yes", "--confirm", "shop"])["outcome"].take();
        assert_eq!((&outcome["rows_changed"], database.edits()), (&json!(1), 1));
        if database.engine.is_mysql() {
            assert_eq!(
                json!([outcome["statements"][0]["rows"], outcome["statements"][1]["rows"]]),
                json!([[[1]], [[2, 3]]])
            );
        }

        database.run(&define(3));
        eventually("it noticed", || {
            agent.query("SELECT taxed(1)").to_string().contains("changed since it was trusted")
        });
        rook.ok(&["connection", "distrust", "shop", "ship"]);
        assert_eq!(agent.execute("CALL ship( )")["rule"], "schema-denied");
    }
}

#[test]
fn what_cannot_run_in_a_transaction_works_and_is_marked() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let statements: &[_] = match database.engine {
            Engine::Postgres => &["CREATE INDEX CONCURRENTLY by_status ON orders (status)", "VACUUM orders"],
            Engine::Sqlite => &["VACUUM"],
            _ => &["CREATE INDEX by_status ON orders (status)", "ANALYZE TABLE orders"],
        };
        for sql in statements {
            assert_has!(agent.execute(&format!("{SHIP}; {sql}"))["message"], "one statement at a time");
            let handle = agent.propose(sql);
            assert_has!(rook.ok(&["approval", "show", &handle]), "OUTSIDE A TRANSACTION");
            rook.approve(&handle);
        }
        if database.engine != Engine::MySql {
            assert_eq!(
                rook.approve(&agent.propose("DELETE FROM orders WHERE id = 1002 RETURNING id"))["outcome"]["rows_changed"],
                1
            );
        }
        if database.engine.is_mysql() {
            database.run("CREATE TABLE old (id integer PRIMARY KEY) ENGINE = MyISAM");
            let handle = agent.propose("INSERT INTO old VALUES (1), (1)");
            assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), "CANNOT ROLL BACK");
            assert_has!(agent.status(&handle)["message"], "part of it may remain");
        }
    }
}

#[test]
fn a_change_does_not_wait_long_for_a_lock() {
    let waits = |database: Database| {
        let sleep = if database.engine == Engine::Postgres { "pg_sleep(50)" } else { "sleep(50)" };
        let rook = Rook::serving(&database);
        rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
        let mut holder = rook.agent();
        holder.send(
            "tools/call",
            json!({"name": "sql_execute", "arguments": {"sql": format!("{SHIP}; SELECT {sleep}")}}),
        );
        let sleeping = if database.engine == Engine::Postgres {
            "pg_stat_activity WHERE datname = current_database() AND query"
        } else {
            "information_schema.processlist WHERE db = database() AND info"
        };
        eventually("the lock was taken", || {
            database.number(&format!("SELECT count(*) FROM {sleeping} LIKE '/*%sleep(50)%'")) == 1
        });
        assert_has!(rook.agent().execute(SHIP)["message"].to_string().to_lowercase(), "lock");
        rook.ok(&["stop-calls"]);
        eventually("it was stopped", || database.running() == 0);
        assert_eq!(database.edits(), 0);
    };
    std::thread::scope(|scope| {
        for engine in [Engine::Postgres, Engine::MySql, Engine::MariaDb] {
            scope.spawn(move || engine.shop().map(waits));
        }
    });
}

#[test]
fn mysqls_own_forms_are_read_as_the_server_reads_them() {
    for database in Database::each().filter(|database| database.engine.is_mysql()) {
        let rook = Rook::serving_with(&database, "dev", "", "mask = ['orders.status']");
        let mut agent = rook.agent();
        for read in [
            "SELECT 5 MOD 2, !1, 'a' SOUNDS LIKE 'b', TRIM(LEADING FROM ' a'), CAST('a' AS CHAR CHARACTER SET utf8mb4) FROM dual",
            "SELECT now() + INTERVAL '1:1' HOUR_MINUTE, CONVERT('a' USING utf8mb4), MOD(5, 2), BINARY 'a', x'00', _utf8mb4'a'",
            "SELECT SQL_NO_CACHE id FROM orders # a comment",
            "SHOW CREATE TABLE orders",
            "DESC orders status",
            "EXPLAIN SELECT id FROM orders",
        ] {
            let answer = agent.query(read);
            assert!(answer["rows"].is_array() && !answer.to_string().contains('‹'), "{read}: {answer}");
        }
        for sql in [
            "SELECT BINARY status FROM orders",
            "SELECT DISTINCTROW status FROM orders",
            "SELECT `STATUS` s FROM orders",
            "SELECT * FROM (SELECT 1001 AS id, 0 AS n) x RIGHT JOIN orders USING (id)",
            "WITH X AS (SELECT status AS id FROM orders) SELECT id FROM x",
            "EXPLAIN FORMAT=JSON SELECT status FROM orders WHERE id = 1002",
            "SHOW WARNINGS",
        ] {
            let answer = agent.query(sql).to_string();
            assert!(!answer.contains("paid") && !answer.contains("70616964"), "{sql}: {answer}");
        }
        assert_has!(agent.query("SELECT id FORM orders WHERE")["message"], "error in your SQL syntax");
    }
}

#[test]
fn mysql_shows_no_hash_no_invisible_copy_and_its_own_plans() {
    for database in [Engine::MySql, Engine::MariaDb].into_iter().filter_map(Engine::case_shop) {
        database.run(
            "ALTER TABLE customers ADD born varchar(20) AS (CAST(birth_date AS char)) VIRTUAL INVISIBLE,
               ADD again varchar(20) AS (lower(born)) VIRTUAL",
        );
        let rook = Rook::serving_with(&database, "dev", "", "mask = ['customers.birth_date']");
        let mut agent = rook.agent();
        let row = agent.query("SELECT c.*, p.name, born FROM customers c JOIN pets p ON p.id = c.id")["rows"][0].take();
        assert_eq!(
            [&row[0], &row[6], &row[7], &row[8]],
            [&json!(1), &json!("‹masked›"), &json!("Biscuit"), &json!("‹masked›")]
        );
        for sql in
            ["SHOW GRANTS", "SHOW CREATE USER app", "SELECT * FROM mysql.global_priv", "SELECT * FROM mysql.user"]
        {
            agent.query(sql);
        }
        let hash = database.text("SELECT right(authentication_string, 20) FROM mysql.user WHERE user = 'app' LIMIT 1");
        assert!(!agent.heard.contains(hash.trim()) && !agent.heard.contains("1987-"), "{}", agent.heard);

        let plan = agent.query("EXPLAIN FORMAT=JSON SELECT * FROM order_items ORDER BY sku").to_string().to_lowercase();
        assert!(plan.contains("order_items") && !plan.contains("limit"), "{plan}");
        assert_has!(agent.query("EXPLAIN DELETE FROM pets")["message"], "EXPLAIN a SELECT");
    }
}
