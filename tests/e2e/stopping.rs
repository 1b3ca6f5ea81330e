//! Work that is no longer wanted ends on the server too.

use crate::harness::*;
use serde_json::json;

/// A proven read that outlasts any test, so that only a cancellation can end it.
const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n, generate_series(1, 9999) g \
                       WHERE g * i = 1) SELECT count(*) FROM n";

fn serving(database: &Database) -> Rook {
    Rook::serving_with(database, "dev", "timeout = '1h'", "")
}

fn start(agent: &mut Agent, database: &Database) -> u64 {
    let id = agent.send("tools/call", json!({"name": "sql_query", "arguments": {"sql": ENDLESS}}));
    eventually("the query started", || database.running() == 1);
    id
}

#[test]
fn a_cancellation_a_disconnect_and_a_deadline_each_end_a_read_on_the_server() {
    let database = need!(Database::postgres());
    let rook = serving(&database);
    let is_gone = |why| eventually(why, || database.running() == 0);

    for revision in ["2025-11-25", "2026-07-28"] {
        let mut agent = Agent::bridge(&rook, "agent", revision);
        let id = start(&mut agent, &database);
        agent.notify("notifications/cancelled", json!({"requestId": id}));
        is_gone("a cancellation ended it");
        assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
        start(&mut agent, &database);
        drop(agent);
        is_gone("a disconnect ended it");
    }

    let http = Http::of(&rook, "agent");
    let call = json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call",
                      "params": {"name": "sql_query", "arguments": {"sql": ENDLESS}}});
    let stream = http.start_post(&call.to_string());
    eventually("the query started", || database.running() == 1);
    Agent::http(&http, "2025-11-25").notify("notifications/cancelled", json!({"requestId": 7}));
    is_gone("a cancellation over HTTP ended it");
    drop(stream);
    let stream = http.start_post(&call.to_string());
    eventually("the query started", || database.running() == 1);
    drop(stream);
    is_gone("a closed HTTP connection ended it");

    rook.ok(&["endpoint", "edit", "debug", "--limit", "timeout=500ms"]);
    assert_has!(rook.agent().query(ENDLESS)["message"], "out of time");
    is_gone("the deadline ended it");
}

#[test]
fn stop_calls_ends_what_runs_and_resume_calls_restores_the_earlier_pauses() {
    let database = need!(Database::postgres());
    let rook = serving(&database);
    rook.ok(&["endpoint", "add", "other", "--connection", "shop"]);
    rook.ok(&["endpoint", "pause", "other"]);
    rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
    let mut agent = rook.agent();
    start(&mut agent, &database);
    let slow = format!("{SHIP} AND pg_sleep(250) IS NOT NULL");
    agent.send("tools/call", json!({"name": "sql_execute", "arguments": {"sql": slow}}));
    eventually("the write started", || database.running() == 2);
    assert_eq!(rook.json(&["approval", "list"])[0]["state"], "running");

    assert_eq!(rook.without_passphrase(&["stop-calls"]).code, 0);
    (0..2).for_each(|_| assert_has!(Agent::result(&agent.receive())["message"], "the operator stopped it"));
    eventually("both ended", || database.running() == 0);
    assert_eq!((agent.query("SELECT 1")["rule"].take(), database.edits()), (json!("paused"), 0));

    assert_eq!(rook.without_passphrase(&["resume-calls"]).code, 3);
    rook.ok(&["resume-calls"]);
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
    assert_eq!(rook.json(&["status"])["paused"], json!([{"endpoint": "other"}]));
}

#[test]
fn a_cancelled_read_frees_a_sqlite_connection() {
    let database = Database::sqlite();
    let rook = Rook::serving_with(&database, "dev", "timeout = '1h'\nmax_concurrent = 1", "");
    let mut agent = rook.agent();
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n";
    let id = agent.send("tools/call", json!({"name": "sql_query", "arguments": {"sql": sql}}));
    eventually("it started", || rook.ok(&["audit", "list"]).contains("RECURSIVE"));
    agent.notify("notifications/cancelled", json!({"requestId": id}));
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
}

#[test]
fn an_approved_write_outlives_both_its_caller_and_its_reviewer() {
    let database = need!(Database::postgres());
    let rook = serving(&database);
    let handle = rook.agent().propose(&format!("{SHIP} AND pg_sleep(2) IS NOT NULL"));
    let mut reviewer = rook.operator(&["approval", "approve", &handle, "--yes"]);
    let mut reviewer = reviewer.stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("the write started", || database.running() + database.edits() > 0);
    reviewer.kill().and_then(|()| reviewer.wait()).unwrap();
    let outcome = rook.agent().call("approval_status", json!({"handle": handle, "wait_seconds": 45}));
    assert_eq!((&outcome["status"], database.edits()), (&json!("completed"), 1));
}

#[test]
fn a_cancelled_read_is_killed_on_mysql_and_mariadb() {
    for database in [Engine::MySql, Engine::MariaDb].into_iter().filter_map(Engine::shop) {
        let rook = serving(&database);
        let mut agent = rook.agent();
        let tables = (0..30).map(|i| format!("orders o{i}")).collect::<Vec<_>>().join(", ");
        let sql = format!("SELECT sum(o0.edits + o29.edits) FROM {tables}");
        let id = agent.send("tools/call", json!({"name": "sql_query", "arguments": {"sql": sql}}));
        eventually("the query started", || database.running() == 1);
        agent.notify("notifications/cancelled", json!({"requestId": id}));
        eventually("it was killed", || database.running() == 0);
    }
}
