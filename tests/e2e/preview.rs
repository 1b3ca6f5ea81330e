//! What a reviewer is shown of a change's effect, and that showing it changes nothing.

use crate::cases::check_cases;
use crate::harness::*;
use gaterook_api::effect::{Count, Preview, Verb};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A case's counts as a preview gives them: of the rows matched, and without what triggers write.
fn expected(case: &Value) -> BTreeMap<(String, Verb), u64> {
    let mut counts = BTreeMap::new();
    for (table, changed) in case["changed"].as_object().unwrap() {
        let [inserted, updated, deleted] = ["inserted", "updated", "deleted"].map(|key| changed[key].as_u64().unwrap());
        let (table, rows) = match table.as_str() {
            "order_audit" => ("orders", [0, inserted, 0]),
            "page_views" if inserted == deleted => ("page_views", [0, inserted, 0]),
            table => (table, [inserted, updated, deleted]),
        };
        for (verb, rows) in Verb::ALL.iter().zip(rows).filter(|(_, rows)| *rows > 0) {
            let count = counts.entry((table.to_owned(), *verb)).or_default();
            *count = rows.max(*count);
        }
    }
    counts
}

fn is_right(case: &Value, sql: &str, preview: &Preview) -> bool {
    let (mut rest, mut is_sure) = (expected(case), preview.unknown.is_empty());
    for impact in &preview.impacts {
        let rows = rest.remove(&(impact.target.clone(), impact.verb)).unwrap_or(0);
        match impact.count {
            Count::Exact(shown) if shown != rows => return false,
            Count::Exact(_) => {}
            _ => is_sure = false,
        }
    }
    let may_doubt = ["MERGE", " JOIN ", "WITH deleted", "take_stock", "REPLACE"].iter().any(|part| sql.contains(part));
    let names_its_trigger = case["changed"].get("order_audit").is_none() || !preview.triggers.is_empty();
    if is_sure { rest.is_empty() && names_its_trigger } else { may_doubt }
}

#[test]
fn each_case_is_counted_rightly_commits_and_is_undone_if_that_was_promised() {
    const TABLES: [&str; 7] = ["customers", "orders", "order_items", "stock", "invoices", "pets", "page_views"];
    for first in Database::each_case_shop() {
        let mut stage = None;
        check_cases(include_str!("../cases/effects.jsonl"), &first, |case, sql| {
            let (rook, database) = stage.take().or_else(|| {
                let database = first.engine.case_shop()?;
                Some((Rook::serving(&database), database))
            })?;
            let (whole, before) = (database.dump(), database.dump_of(&TABLES));
            let handle = rook.agent().propose(sql);
            let preview = rook.effect(&handle);
            if !is_right(case, sql, &preview) || database.dump() != whole {
                return Some(json!(preview));
            }
            let ran = rook.run(&["approval", "approve", &handle, "--yes"]);
            if ran.code != 0 {
                return Some(json!([ran.stdout, ran.stderr]));
            } else if preview.no_undo.is_some() {
                return None;
            }
            let undone = rook.run(&["undo", &handle, "--yes"]);
            if database.dump_of(&TABLES) != before {
                return Some(json!([undone.stdout, undone.stderr]));
            }
            stage = Some((rook, database));
            None
        });
    }
}

#[test]
fn the_reviewer_reads_rows_cascades_triggers_and_warnings_and_the_agent_none_of_it() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving_with(&database, "dev", "", "mask = ['customers.birth_date']");
        let mut agent = rook.agent();
        for (sql, parts) in [
            (
                "UPDATE orders SET status = 'shipped', customer_id = customer_id + 1 WHERE id = 1001",
                &["UPDATE 1 row of orders, out of 100", "id = 1001: status 'pending' → 'shipped', customer_id 1 → 2"][..],
            ),
            ("UPDATE orders SET total = 0", &["UPDATE 100 rows", "and 97 more", "no WHERE", "orders_audit on orders"]),
            (
                "DELETE FROM orders WHERE id = 1003",
                &["DELETE 3 rows of order_items, out of 199, by cascade", "possible"],
            ),
            ("DELETE FROM pets WHERE id > 0", &["the whole of pets", "name 'Biscuit'"]),
            ("DELETE FROM customers WHERE id = 1", &["birth_date ‹masked›", "rows of orders refer to these"]),
            ("DELETE FROM page_views WHERE path = '/'", &["CANNOT BE UNDONE", "no usable key"]),
            ("INSERT INTO pets (id, name) VALUES (3, 'Fig')", &["INSERT 1 row of pets", "id 3, name 'Fig'"]),
            ("DROP TABLE invoices", &["DELETE 4 rows of invoices", "CANNOT BE UNDONE"]),
            ("UPDATE stock SET qty = 0 WHERE qty = 10; DELETE FROM stock WHERE qty = 0", &["2. DELETE about 0 rows"]),
        ] {
            let shown = rook.ok(&["approval", "show", &agent.propose(sql)]);
            for part in parts {
                assert_has!(shown, part);
            }
            assert!(!shown.contains("1987-"), "{shown}");
        }
        if database.engine != Engine::Sqlite {
            assert_has!(rook.ok(&["approval", "show", &agent.propose("TRUNCATE stock")]), "DELETE 10 rows of stock");
        }

        let answers = [1001, 1].map(|id| {
            let handle = agent.propose(&format!("DELETE FROM orders WHERE id = {id}"));
            rook.effect(&handle);
            let mut answer = agent.status(&handle);
            (answer["handle"], answer["expires_at"]) = Default::default();
            answer
        });
        assert_eq!(answers[0], answers[1]);
    }
}

#[test]
fn a_preview_runs_no_function_that_may_write_and_holds_no_lock() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving(&database);
        let (mut agent, before) = (rook.agent(), database.dump());
        let mut writers = vec![
            "UPDATE pets SET name = 'x' WHERE take_stock('MUG') = 1",
            "UPDATE pets SET id = id + take_stock('MUG')",
            "DELETE FROM pets WHERE id IN (SELECT taken FROM next_pick)",
            "INSERT INTO page_views SELECT 'x', take_stock('MUG')",
        ];
        writers.extend((database.engine == Engine::Postgres).then_some("UPDATE pets SET id = nextval('invoice_no')"));
        for sql in writers.into_iter().filter(|_| database.engine != Engine::Sqlite) {
            assert!(rook.effect(&agent.propose(sql)).no_undo.is_some(), "{sql}");
        }
        assert_eq!(rook.effect(&agent.propose("UPDATE orders SET total = 1")).exact_rows(), 100);
        assert_eq!(database.dump(), before);
        // This waits for any lock or open transaction on the table.
        database.run("ALTER TABLE orders ADD COLUMN note text");
    }
}

#[test]
fn a_table_out_of_scope_is_not_read_and_one_with_no_transactions_is_called_out() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving_with(&database, "dev", "", "deny = ['order_items']");
        let mut agent = rook.agent();
        let preview = rook.effect(&agent.propose("DELETE FROM orders WHERE id = 1003"));
        assert_eq!(preview.impacts.len(), 1);
        assert_has!(preview.unknown.concat(), "order_items, which is out of scope");
        if database.engine.is_mysql() {
            database.run("ALTER TABLE pets ENGINE = MyISAM");
            assert_has!(rook.effect(&agent.propose("DELETE FROM pets")).warnings.concat(), "no transactions");
        }
    }
}

#[test]
fn a_change_is_shown_wherever_in_a_value_it_lies() {
    let database = Database::sqlite();
    let long = "é".repeat(3000);
    database.run(&format!(
        "CREATE TABLE bios (id INTEGER PRIMARY KEY, bio TEXT); INSERT INTO bios VALUES (1, '{long} a b')"
    ));
    let rook = Rook::serving(&database);
    let handle = rook.agent().propose("UPDATE bios SET bio = replace(bio, 'a b', 'a' || char(10, 32, 32, 160) || 'b')");
    let shown = rook.ok(&["approval", "show", &handle]);
    assert_has!(shown, "éé a b' → …éé");
    assert_has!(shown, r"éé a\n  \u{a0}b'");
}
