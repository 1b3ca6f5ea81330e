//! Taking a change back, and refusing to.

use crate::harness::*;

const TABLES: [&str; 3] = ["customers", "orders", "order_items"];

fn commit(rook: &Rook, sql: &str) -> String {
    let handle = rook.agent().propose(sql);
    rook.approve(&handle);
    handle
}

#[test]
fn an_undo_is_shown_asked_about_audited_and_possible_once_even_after_a_restart() {
    for database in Database::each_case_shop() {
        let (mut rook, before) = (Rook::serving(&database), database.dump_of(&TABLES));
        let handle =
            commit(&rook, "UPDATE orders SET status = 'paid' WHERE id = 1001; DELETE FROM orders WHERE id = 1003");
        rook.crash();
        let stored = ["gaterook.db", "gaterook.db-wal"].map(|name| std::fs::read(rook.home().join(name)).unwrap());
        assert!(proxy::find(&stored.concat(), "LAMP").is_none());
        rook.start();
        assert_ne!(rook.without_passphrase(&["undo", &handle, "--yes"]).code, 0);

        let mut declined = Terminal::run(&rook.operator(&["undo", &handle]));
        declined.expect("INSERT 3 rows of order_items").expect("status 'paid' → 'pending'").expect("not reverted");
        assert_ne!(declined.expect("Restore this?").answer("n").exit_code(), 0);
        assert_ne!(database.dump_of(&TABLES), before);

        rook.ok(&["undo", &handle, "--yes"]);
        assert_eq!(database.dump_of(&TABLES), before);
        assert_has!(rook.fails(1, &["undo", &handle, "--yes"]), "undone already");
        assert_has!(rook.ok(&["audit", "show", &handle]), "undone");
        rook.ok(&["audit", "verify"]);
    }
}

#[test]
fn a_conflict_is_named_and_nothing_is_restored() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving(&database);
        for (sql, since, conflict) in [
            (
                "UPDATE stock SET qty = 0 WHERE sku = 'MUG'",
                "UPDATE stock SET qty = 7 WHERE sku = 'MUG' AND warehouse = 'south'",
                "stock with warehouse = 'south', sku = 'MUG' has changed since",
            ),
            ("UPDATE pets SET name = 'x'", "DELETE FROM pets WHERE id = 2", "id = 2 has been deleted since"),
            ("DELETE FROM payroll", "INSERT INTO payroll VALUES (3, 'x', 1)", "id = 3 exists again"),
            (
                "INSERT INTO orders VALUES (7, 1, 'paid', 1, '2025-01-01', NULL)",
                "INSERT INTO order_items VALUES (900, 7, 'MUG', 1, 1)",
                "a row of order_items with id = 900 now refers to",
            ),
            ("DELETE FROM invoices", "ALTER TABLE invoices ADD COLUMN note text", "altered or dropped since"),
        ] {
            let handle = commit(&rook, sql);
            database.run(since);
            let before = database.dump();
            assert_has!(rook.fails(1, &["undo", &handle, "--yes"]), conflict);
            assert_eq!(database.dump(), before);
        }

        // The same holds for a change that comes while the operator thinks.
        let handle = commit(&rook, "UPDATE customers SET notes = 'x' WHERE id < 3");
        let mut undo = Terminal::run(&rook.operator(&["undo", &handle]));
        undo.expect("Restore this?");
        database.run("UPDATE customers SET notes = 'y' WHERE id = 2");
        assert_eq!(undo.answer("y").expect("id = 2 has changed since").exit_code(), 1);
        database.run("UPDATE customers SET notes = 'x' WHERE id = 2");
        assert_eq!(database.number("SELECT count(*) FROM customers WHERE notes = 'x'"), 2);
        rook.ok(&["undo", &handle, "--yes"]);
    }
}

#[test]
fn a_promised_image_that_overflows_rolls_the_change_back() {
    for database in Database::each() {
        database.run(
            "CREATE TABLE notes (id integer PRIMARY KEY, n integer, body text); INSERT INTO notes VALUES (1, 0, '')",
        );
        let rook = Rook::serving_with(&database, "dev", "max_undo_bytes = 2000", "");
        let (mut agent, delete) = (rook.agent(), "DELETE FROM notes");
        let handle = agent.propose(delete);
        assert_eq!(rook.effect(&handle).no_undo, None);
        database.run(&format!("UPDATE notes SET body = '{}'", "x".repeat(3000)));
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes", "--ceiling"]), "max_undo_bytes");
        assert_eq!(database.number("SELECT count(*) FROM notes"), 1);

        let handle = agent.propose(delete);
        assert_has!(rook.effect(&handle).no_undo.unwrap(), "max_undo_bytes");
        rook.approve(&handle);
        assert_has!(rook.fails(1, &["undo", &handle, "--yes"]), "max_undo_bytes");
    }
}

#[test]
fn a_change_in_bypass_can_be_undone_until_its_window_ends() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
    let mut agent = rook.agent();
    rook.ok(&["undo", agent.execute(SHIP)["handle"].as_str().unwrap(), "--yes"]);
    assert_eq!(database.edits(), 0);

    rook.ok(&["endpoint", "edit", "debug", "--limit", "undo_window=1s"]);
    let handle = agent.execute("DELETE FROM orders")["handle"].take();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_has!(rook.fails(1, &["undo", handle.as_str().unwrap(), "--yes"]), "undo_window");
}

#[test]
fn json_that_text_would_not_restore_is_not_promised() {
    let database = need!(Engine::MySql.empty()).with(
        "CREATE TABLE docs (id integer PRIMARY KEY, n integer, doc json);
         INSERT INTO docs VALUES (1, 0, JSON_ARRAY(1.10)), (2, 0, JSON_ARRAY(now())), (3, 0, '[1.10]')",
    );
    let rook = Rook::serving(&database);
    let is_promised = |sql: &str| rook.effect(&rook.agent().propose(sql)).no_undo.is_none();
    assert_eq!([1, 2, 3].map(|id| is_promised(&format!("DELETE FROM docs WHERE id = {id}"))), [false, false, true]);
    assert!(is_promised("UPDATE docs SET n = 1"));
}

#[test]
fn rows_come_back_past_triggers_rounded_keys_and_unique_values() {
    for database in Database::each() {
        let trigger = |name: &str, table: &str, action: &str| match database.engine {
            Engine::Postgres => format!(
                "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN new; END $$;
                 CREATE TRIGGER {name} AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"
            ),
            _ => format!("CREATE TRIGGER {name} AFTER INSERT ON {table} FOR EACH ROW BEGIN {action}; END"),
        };
        database.run(
            "CREATE TABLE items (id integer PRIMARY KEY, order_id integer, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
             CREATE TABLE ranks (id decimal(5, 1) PRIMARY KEY, place integer UNIQUE);
             INSERT INTO ranks VALUES (1, 3), (2, 2), (3, 1)",
        );
        database.run(&trigger("tally", "items", "UPDATE orders SET edits = edits + 1 WHERE id = new.order_id"));
        database.run("INSERT INTO items VALUES (1, 1001)");
        let upsert = if database.engine.is_mysql() {
            "DUPLICATE KEY UPDATE id = id,"
        } else {
            "CONFLICT (id) DO UPDATE SET id = excluded.id,"
        };
        let (rook, before) = (Rook::serving(&database), database.dump());
        for sql in [
            format!(
                "UPDATE ranks SET place = place + 1{}",
                if database.engine.is_mysql() { " ORDER BY id" } else { "" }
            )
            .as_str(),
            "DELETE FROM orders WHERE id = 1001",
            "INSERT INTO orders (id, status) VALUES (7, 'paid'); INSERT INTO items VALUES (2, 7)",
            "UPDATE ranks SET place = place + 1 WHERE id = 1; UPDATE ranks SET id = id, place = 9 WHERE id = 2",
            &format!("INSERT INTO ranks VALUES (1.01, 7) ON {upsert} place = 7"),
        ] {
            rook.ok(&["undo", &commit(&rook, sql), "--yes"]);
            assert_eq!(database.dump(), before, "{sql}");
        }
    }
}

#[test]
fn a_trigger_that_alters_what_comes_back_is_overruled_or_fails_the_undo() {
    let database = need!(Database::postgres()).with(
        "CREATE FUNCTION cents() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.edits = new.edits + 100; RETURN new; END';
         CREATE TRIGGER cents BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION cents()",
    );
    let rook = Rook::serving(&database);
    let handle = commit(&rook, "DELETE FROM orders");
    assert_has!(rook.effect(&handle).warnings.concat(), "an undo would fire cents on orders");
    database.run("CREATE TRIGGER again BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION cents()");
    assert_has!(rook.fails(1, &["undo", &handle, "--yes"]), "did not get its edits back exactly");
    database.run("DROP TRIGGER again ON orders");
    rook.ok(&["undo", &handle, "--yes"]);
    assert_eq!(database.edits(), 0);
}

#[test]
fn a_login_with_few_rights_can_do_what_it_may_and_is_promised_no_more() {
    for database in Database::each().filter(|database| database.engine != Engine::Sqlite) {
        let (url, is_postgres) = (database.url(), database.engine == Engine::Postgres);
        let user = url.rsplit('/').next().unwrap();
        database.run(&format!(
            "CREATE TABLE items (id integer PRIMARY KEY, order_id integer, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
             INSERT INTO items VALUES (1, 1001);
             CREATE USER {user} {} '{PASSWORD}'; GRANT SELECT, DELETE ON orders TO {user}; GRANT SELECT ON items TO {user}",
            if is_postgres { "PASSWORD" } else { "IDENTIFIED BY" }
        ));
        let rook = Rook::serving_url(&url.replace("//app:", &format!("//{user}:")), "dev", "", "");
        let effect = rook.approve(&rook.agent().propose("DELETE FROM orders WHERE id = 1001"))["effect"].take();
        assert_eq!(effect["impacts"][1]["count"]["exact"], 1, "{effect}");
        assert_has!(effect, if is_postgres { "may not insert rows of orders" } else { "a cascade may be missed" });

        database.run(&format!("REVOKE DELETE ON orders FROM {user}; GRANT INSERT ON orders TO {user}"));
        let insert = "INSERT INTO orders (id, status) VALUES (8, 'paid')";
        assert_has!(rook.effect(&rook.agent().propose(insert)).no_undo.unwrap(), "may not delete rows of orders");
        if is_postgres {
            database.run(&format!("GRANT DELETE ON orders TO {user}; ALTER TABLE items ENABLE ROW LEVEL SECURITY"));
            let handle = commit(&rook, insert);
            database.run("INSERT INTO items VALUES (2, 8)");
            assert_has!(rook.fails(1, &["undo", &handle, "--yes"]), "a row of items now refers");
            database.run("DELETE FROM items");
            rook.ok(&["undo", &handle, "--yes"]);
        }
    }
}
