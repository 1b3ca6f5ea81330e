//! Finding things in the audit, and taking them out of it.

use crate::harness::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// A read on a trace, a refusal, an approved change and a denied one. Returns the approved one's handle.
fn busy(rook: &Rook) -> String {
    rook.ok(&["client", "add", "other", "--endpoint", "debug"]);
    let mut agent = rook.agent();
    let meta = json!({"traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01")});
    agent.request("tools/call", json!({"name": "sql_query", "arguments": {"sql": "SELECT 1"}, "_meta": meta}));
    Agent::bridge(rook, "other", "2025-11-25").query(SHIP);
    rook.ok(&["approval", "deny", &agent.propose("DELETE FROM orders"), "--reason", "=1+1"]);
    let handle = agent.propose(SHIP);
    rook.approve(&handle);
    handle
}

#[test]
fn each_filter_finds_its_calls_and_show_tells_the_story() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let handle = busy(&rook);
    let calls = |filter: &[&str]| {
        let records = rook.json(&[&["audit", "list"], filter].concat());
        records.as_array().unwrap().iter().filter(|record| record["kind"] == "call").count()
    };
    for (filter, found) in [
        (&["--endpoint", "debug"][..], 4),
        (&["--endpoint", "none"], 0),
        (&["--connection", "shop", "--tool", "sql_execute"], 2),
        (&["--client", "other"], 1),
        (&["--client", "agent", "--decision", "refuse"], 0),
        (&["--decision", "review", "--limit", "1"], 1),
        (&["--trace", TRACE], 1),
        (&["--search", "set STATUS = 'shipped"], 2),
        (&["--search", "shipped", "--tool", "sql_query"], 1),
        (&["--since", "1h"], 4),
        (&["--until", "1h"], 0),
    ] {
        assert_eq!(calls(filter), found, "{filter:?}");
    }
    let story = rook.ok(&["audit", "show", &handle]);
    for part in
        [SHIP, "mode-approval", "shown to the operator", "approved by the operator", "what was approved", "1 changed"]
    {
        assert_has!(story, part);
    }
    rook.ok(&["endpoint", "edit", "debug", "--limit", "max_rows=9"]);
    rook.ok(&["endpoint", "edit", "debug", "--limit", "max_rows=5"]);
    assert_has!(rook.ok(&["audit", "history"]), r#"limits = {"max_rows":5} (was {"max_rows":9})"#);

    let insights = rook.json(&["insights"]);
    assert_eq!((&insights["total"]["calls"], &insights["total"]["rows_changed"]), (&json!(4), &json!(1)));
    assert_eq!(insights["refusals"], json!({"reading-tool": 1}));
    assert_eq!(insights["reviews"], json!({"running": 1, "denied": 1}));
    assert!(insights["wait"].is_object() && insights["tools"]["shop.sql_query"]["latency"].is_object());
}

#[test]
fn an_export_holds_every_record_and_its_text_stays_text() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    busy(&rook);
    let (lines, csv) = (rook.ok(&["audit", "export"]), rook.ok(&["audit", "export", "--format", "csv"]));
    let numbers: Vec<_> = lines.lines().map(|line| line.parse::<Value>().unwrap()["seq"].as_u64().unwrap()).collect();
    assert_eq!(numbers, (1..=rook.json(&["audit", "verify"])["records"].as_u64().unwrap()).collect::<Vec<_>>());
    assert_eq!(csv.lines().count(), numbers.len() + 1);
    assert_has!(csv, "\"'=1+1\"");
}

#[test]
fn follow_prints_matching_calls_as_they_come() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    agent.query("DELETE FROM orders");
    let mut follower = rook.operator(&["audit", "list", "--follow", "--decision", "refuse", "--json"]);
    let mut follower = follower.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has!(lines.next().unwrap(), "DELETE");
    agent.query("SELECT 1");
    agent.query(SHIP);
    assert_has!(lines.next().unwrap(), "UPDATE");
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn retention_prunes_and_the_chain_still_shows_a_deletion() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    busy(&rook);
    rook.apply("[audit]\nretention = '1s'");
    eventually("the calls were pruned", || rook.json(&["audit", "list", "--endpoint", "debug"]) == json!([]));
    rook.apply("[audit]");
    assert_eq!(rook.agent().query("SELECT 1")["rows"], json!([[1]]));
    rook.stop();
    rook.start();
    assert_has!(rook.ok(&["audit", "verify"]), "intact");
    rook.store().execute_batch("DELETE FROM audit WHERE seq = (SELECT min(seq) FROM audit)").unwrap();
    assert_has!(rook.fails(1, &["audit", "verify"]), "deleted");
}
