//! Everything is on record, and no change to the record goes unseen.

use crate::harness::*;
use serde_json::json;
use std::fs;

#[test]
fn each_way_of_altering_the_audit_is_named_and_blocks_calls_until_acknowledged() {
    type Tamper = fn(&Rook);
    fn sql(rook: &Rook, sql: &str) {
        rook.store().execute_batch(sql).unwrap();
    }
    let tampers: [(&str, Tamper); 7] = [
        ("record 3 was edited", |rook| {
            sql(rook, "UPDATE audit SET record = replace(record, 'shop', 'shoq') WHERE seq = 3")
        }),
        ("record 3 was edited", |rook| sql(rook, "UPDATE audit SET record = 'not JSON' WHERE seq = 3")),
        ("record 3 is missing: deleted", |rook| sql(rook, "DELETE FROM audit WHERE seq = 3")),
        ("the tail was cut", |rook| sql(rook, "DELETE FROM audit WHERE seq > (SELECT max(seq) - 2 FROM audit)")),
        ("an older database was swapped in", |rook| {
            fs::rename(rook.home().join("../older.db"), rook.home().join("gaterook.db")).unwrap();
        }),
        ("the signed head is missing", |rook| fs::remove_file(rook.home().join("audit.head")).unwrap()),
        ("the set-up was rolled back", |rook| {
            let older = rook.home().join("../older.db");
            sql(rook, &format!("ATTACH '{}' AS older; REPLACE INTO setup SELECT * FROM older.setup", older.display()));
        }),
    ];
    let database = Database::sqlite();
    for (finding, tamper) in tampers {
        let mut rook = Rook::serving(&database);
        let handle = rook.agent().propose(SHIP);
        sql(&rook, &format!("VACUUM INTO '{}'", rook.home().join("../older.db").display()));
        rook.ok(&["client", "add", "later", "--endpoint", "debug"]);
        rook.agent().query("SELECT 1");
        rook.stop();
        assert_has!(rook.ok(&["audit", "verify"]), "intact");

        tamper(&rook);
        assert_has!(rook.fails(1, &["audit", "verify"]), finding);
        // A restart must not launder it.
        rook.start();
        rook.stop();
        rook.start();
        assert_has!(rook.fails(1, &["audit", "verify"]), finding);
        assert_has!(rook.fails(1, &["status"]), finding);
        assert_has!(rook.ok(&["audit", "list"]), "DAMAGE");
        assert_eq!(rook.agent().query("SELECT 1")["rule"], "unavailable");
        rook.cannot_approve(&handle, "invalidated");

        assert_has!(rook.ok(&["audit", "acknowledge", "--yes"]), format!("(acknowledged) {finding}"));
        rook.stop();
        rook.start();
        assert_eq!(rook.agent().query("SELECT 1")["rows"], json!([[1]]));
    }
    assert_eq!(database.edits(), 0);
}

#[test]
fn damage_under_a_running_daemon_is_found_and_a_second_edit_is_new() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    for _ in 0..2 {
        rook.store().execute_batch("UPDATE audit SET record = record || ' ' WHERE seq = 2").unwrap();
        assert_has!(rook.fails(1, &["audit", "verify"]), "record 2 was edited");
        assert_eq!(rook.agent().execute(SHIP)["rule"], "unavailable");
        rook.ok(&["audit", "acknowledge", "--yes"]);
    }
    fs::remove_file(rook.home().join("audit.head")).unwrap();
    assert_has!(rook.fails(1, &["audit", "verify"]), "head is missing");
    rook.ok(&["audit", "acknowledge", "--yes"]);
    rook.agent().query("SELECT 1");
    rook.ok(&["audit", "verify"]);
}

#[test]
fn nothing_runs_while_the_audit_cannot_be_written() {
    let database = need!(Database::postgres()).with("CREATE SEQUENCE probe");
    let mut rook = Rook::serving(&database);
    let handle = rook.agent().propose(SHIP);
    for tool in ["shop.sql_query", "shop.sql_execute"] {
        rook.ok(&["mode", "set", "debug", tool, "bypass"]);
    }
    let (mut agents, store) = (Agent::each(&rook), rook.store());
    for (block, unblock) in [
        ("BEGIN IMMEDIATE", "ROLLBACK"),
        ("CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT raise(ABORT, 'disk full'); END", "DROP TRIGGER full"),
        ("CREATE TRIGGER void BEFORE INSERT ON audit BEGIN SELECT raise(IGNORE); END", "DROP TRIGGER void"),
    ] {
        store.execute_batch(block).unwrap();
        for agent in &mut agents {
            // A read that reached the server would hold this lock for long enough to be seen.
            assert_has!(agent.query("SELECT pg_advisory_lock(1), pg_sleep(50)")["message"], "audit");
            assert_has!(agent.execute("SELECT nextval('probe')")["message"], "audit");
            assert_has!(agent.call("list_connections", json!({}))["message"], "audit");
        }
        rook.fails(1, &["approval", "approve", &handle, "--yes"]);
        rook.fails(1, &["status"]);
        assert_eq!((database.running(), database.edits()), (0, 0));
        assert_eq!(database.number("SELECT is_called::int FROM probe"), 0);

        // A pause takes effect all the same, and is saved once that is possible.
        assert_eq!(rook.without_passphrase(&["connection", "pause", "shop"]).code, 0);
        store.execute_batch(unblock).unwrap();
        assert_eq!(agents[0].query("SELECT 1")["rule"], "paused");
        let saved = || store.query_row("SELECT document FROM setup", [], |row| row.get::<_, String>(0)).unwrap();
        eventually("the pause was saved", || saved().contains(r#""paused":[{"connection":"shop"}]"#));
        rook.ok(&["connection", "resume", "shop"]);
    }
    rook.ok(&["audit", "verify"]);

    fs::remove_file(rook.home().join("gaterook.db")).unwrap();
    assert_has!(agents[0].query("SELECT 1")["message"], "audit");
    rook.crash();
}

#[test]
fn a_call_has_its_whole_story_and_no_result_body() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    assert_eq!(agent.query("SELECT 'in the ' || 'result'")["rows"], json!([["in the result"]]));
    let handle = agent.propose(SHIP);
    let digest = rook.approve(&handle)["digest"].take();

    let story = rook.json(&["audit", "show", &handle]);
    let steps: Vec<_> = story.as_array().unwrap().iter().map(|step| json!([step["kind"], step["state"]])).collect();
    let expected = json!([
        ["call", null],
        ["previewed", null],
        ["notified", null],
        ["request", "running"],
        ["committing", null],
        ["request", "completed"],
        ["result", "completed"]
    ]);
    assert_eq!(json!(steps), expected);
    assert_eq!([&story[1]["digest"], &story[3]["digest"], &story[5]["digest"]], [&digest; 3]);
    assert_eq!(rook.json(&["audit", "show", &story[2]["seq"].to_string()]), story);
    assert_has!(rook.ok(&["audit", "show", &handle]), "approved by the operator");
    assert!(!rook.ok(&["audit", "list", "--json"]).contains("in the result"));
}
