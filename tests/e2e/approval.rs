//! A stored action runs once if it is approved, and in no other case.

use crate::harness::*;
use serde_json::json;

#[test]
fn a_denied_withdrawn_or_expired_request_runs_nothing() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();

        let denied = agent.propose(SHIP);
        assert_eq!(rook.without_passphrase(&["approval", "deny", &denied]).code, 0);
        let withdrawn = agent.propose(SHIP);
        agent.call("approval_status", json!({"handle": withdrawn, "withdraw": true}));
        rook.ok(&["endpoint", "edit", "debug", "--limit", "approval_window=1s"]);
        let expired = agent.propose(SHIP);
        agent.call("approval_status", json!({"handle": expired, "wait_seconds": 45}));

        for (handle, state) in [(denied, "denied"), (withdrawn, "withdrawn"), (expired, "expired")] {
            assert_eq!(agent.status(&handle)["status"], state);
            rook.cannot_approve(&handle, state);
        }
        assert_eq!(database.edits(), 0);
    }
}

#[test]
fn a_change_of_set_up_invalidates_what_waits() {
    let (database, other) = (Database::sqlite(), Database::sqlite());
    for change in [
        &["connection", "edit", "shop", "--url", &other.url()][..],
        &["connection", "edit", "shop", "--limit", "max_rows=5"],
        &["connection", "remove", "shop", "--yes"],
        &["client", "revoke", "agent"],
        &["mode", "set", "debug", "shop.sql_execute", "off"],
        &["endpoint", "edit", "debug", "--read-only"],
    ] {
        let rook = Rook::serving(&database);
        let handle = rook.agent().propose(SHIP);
        rook.ok(change);
        rook.cannot_approve(&handle, "invalidated");
    }
    assert_eq!((database.edits(), other.edits()), (0, 0));
}

#[test]
fn the_checks_are_made_again_before_it_runs() {
    let database = need!(Database::postgres());
    let rook = Rook::serving(&database);
    rook.ok(&["client", "add", "brief", "--endpoint", "debug", "--ttl", "5s"]);
    let mut brief = Agent::bridge(&rook, "brief", "2025-11-25");
    let of_expired_client = brief.propose(SHIP);

    // What was reviewed as a plain read has since come to call a function.
    database.run("CREATE VIEW v AS SELECT 1 AS n");
    rook.ok(&["mode", "set", "debug", "shop.sql_query", "approval"]);
    let read = rook.agent().query("SELECT * FROM v")["handle"].take();
    database
        .run("CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 2'; CREATE OR REPLACE VIEW v AS SELECT f() AS n");
    rook.cannot_approve(read.as_str().unwrap(), "invalidated");

    let handle = rook.agent().propose(SHIP);
    assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes", "--digest", "00"]), "digest");
    assert_has!(rook.fails(2, &["approval", "approve", &handle]), "--yes");
    rook.ok(&["connection", "pause", "shop"]);
    assert_has!(rook.fails(3, &["approval", "approve", &handle, "--yes"]), "paused");
    rook.ok(&["connection", "resume", "shop"]);

    eventually("the client expired", || brief.tools().is_empty());
    rook.cannot_approve(&of_expired_client, "invalidated");
    assert_eq!(database.edits(), 0);
}

#[test]
fn a_handle_answers_only_to_its_own_client() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let handle = rook.agent().propose(SHIP);
    rook.ok(&["client", "add", "other", "--endpoint", "debug"]);
    let mut other = Agent::bridge(&rook, "other", "2025-11-25");
    assert_eq!(
        other.call("approval_status", json!({"handle": handle, "withdraw": true})),
        other.status("0000000000000000")
    );
    assert_eq!((rook.agent().status(&handle)["status"].take(), database.edits()), (json!("pending"), 0));

    // Nor does a new client inherit it by taking the name.
    rook.approve(&handle);
    rook.ok(&["client", "revoke", "agent"]);
    rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    assert_eq!(rook.agent().status(&handle)["status"], "refused");
}

#[test]
fn a_second_approval_or_a_resent_copy_runs_nothing() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let [mut agent, mut over_http] = Agent::each(&rook);
        let handle = agent.execute(SHIP)["handle"].take();
        let resent = over_http.call("sql_execute", json!({"sql": SHIP, "note": "once more", "connection": "shop"}));
        assert_eq!((&resent["handle"], &resent["repeat"]), (&handle, &json!(true)));

        let approve = || rook.run(&["approval", "approve", handle.as_str().unwrap(), "--yes"]).code;
        let mut codes = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(approve)).map(|t| t.join().unwrap()));
        codes.sort();
        assert_eq!(codes, [0, 1, 1, 1]);
        let resent = agent.execute(SHIP);
        assert_eq!((&resent["status"], &resent["repeat"], database.edits()), (&json!("completed"), &json!(true), 1));

        rook.approve(&agent.propose(SHIP));
        assert_eq!(database.edits(), 2);
    }
}

#[test]
fn repeats_are_joined_in_bypass_too_and_bypass_releases_nothing_that_waits() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    let waiting = agent.propose("DELETE FROM orders");
    rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
    for _ in 0..8 {
        agent.send("tools/call", json!({"name": "sql_execute", "arguments": {"sql": SHIP}}));
    }
    (0..8).for_each(|_| assert_eq!(Agent::result(&agent.receive())["rows_changed"], 1));
    assert_eq!((agent.status(&waiting)["status"].take(), database.edits()), (json!("pending"), 1));
}

#[test]
fn a_request_survives_a_crash_and_cannot_be_brought_back_once_run() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let mut agent = rook.agent();
    let handle = agent.propose(SHIP);
    rook.crash();
    rook.store().execute_batch("CREATE TABLE copy AS SELECT * FROM requests").unwrap();
    rook.start();
    rook.approve(&handle);
    assert_eq!(agent.status(&handle)["rows_changed"], 1);

    for revive in ["UPDATE requests SET state = 'pending'", "REPLACE INTO requests SELECT * FROM copy"] {
        rook.store().execute_batch(revive).unwrap();
        rook.fails(1, &["approval", "approve", &handle, "--yes"]);
    }
    assert_eq!(database.edits(), 1);
}

#[test]
fn a_clean_stop_lets_a_running_write_finish() {
    let database = need!(Database::postgres());
    let mut rook = Rook::serving(&database);
    rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
    let (mut agent, slow) = (rook.agent(), format!("{SHIP} AND pg_sleep(2) IS NOT NULL"));
    agent.send("tools/call", json!({"name": "sql_execute", "arguments": {"sql": slow}}));
    eventually("the write started", || database.running() + database.edits() > 0);
    rook.stop();
    assert_eq!((Agent::result(&agent.receive())["rows_changed"].take(), database.edits()), (json!(1), 1));
}

#[test]
fn a_client_has_at_most_twenty_waiting() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    (0..20).for_each(|_| drop(agent.propose(SHIP)));
    assert_eq!(agent.execute("DELETE FROM orders")["rule"], "too-many-waiting");
}

#[test]
fn a_repeat_is_not_joined_to_what_ran_elsewhere_or_was_never_decided() {
    let (database, other) = (Database::sqlite(), Database::sqlite());
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    rook.approve(agent.execute(SHIP)["handle"].as_str().unwrap());
    rook.ok(&["connection", "edit", "shop", "--url", &other.url()]);
    assert_eq!(agent.execute(SHIP)["status"], "pending");
    rook.ok(&["connection", "edit", "shop", "--limit", "max_rows=5"]);
    rook.approve(agent.execute(SHIP)["handle"].as_str().unwrap());
    assert_eq!((database.edits(), other.edits()), (1, 1));
}

#[test]
fn watch_drops_a_question_that_has_lapsed_and_outlasts_a_restart() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let mut agent = rook.agent();
    let handle = agent.propose("DELETE FROM orders");
    let mut terminal = Terminal::run(&rook.command(&["approval", "watch"]));
    terminal.expect("passphrase").answer_unseen(PASSPHRASE).expect("[a]pprove");
    agent.call("approval_status", json!({"handle": handle, "withdraw": true}));
    terminal.expect("is withdrawn").expect("Waiting");
    rook.stop();
    terminal.expect("Still watching");
    rook.start();
    agent.propose(&format!("{SHIP} RETURNING status"));
    terminal.expect("[a]pprove");
    agent.propose("DELETE FROM orders WHERE id = 2");
    terminal.expect("\x07").expect("question above first").answer("a").expect("1 row changed").expect("shipped");
}
