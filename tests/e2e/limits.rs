//! Policies, the levels that tighten them, and what keeps one connection's trouble from another.

use crate::harness::*;
use serde_json::{Value, json};
use std::net::TcpListener;

fn sql(text: &str) -> String {
    json!({"sql": text}).to_string()
}

#[test]
fn explain_names_the_rule_and_where_each_limit_comes_from_and_runs_nothing() {
    let database = Database::sqlite();
    let rook = Rook::serving_with(&database, "prod", "", "limits = { max_rows = 50, timeout = '1h' }");
    let edited = rook.run(&["endpoint", "edit", "debug", "--limit", "max_rows=60", "--limit", "max_concurrent=99"]);
    assert_has!(edited.stderr, "max_concurrent on endpoint `debug` has no effect");
    rook.ok(&["endpoint", "edit", "debug", "--limit", "write_timeout=5s"]);
    let explain = |tool, text| rook.json(&["explain", "debug", tool, &sql(text)]);
    for (tool, text, decision, rule) in [
        ("sql_query", "SELECT 1", "run", "mode-read-only"),
        ("sql_query", SHIP, "refuse", "reading-tool"),
        ("sql_execute", SHIP, "review", "mode-approval"),
        ("sql_execute", "DROP TABLE orders", "refuse", "schema-denied"),
    ] {
        let explained = explain(tool, text);
        assert_eq!((&explained["decision"], &explained["rule"]), (&json!(decision), &json!(rule)), "{text}");
    }
    let limits = explain("sql_query", "SELECT 1")["limits"].take();
    for (key, value, source) in [
        ("max_rows", "50", "connection shop"),
        ("timeout", "10s", "prod default"),
        ("write_timeout", "5s", "endpoint debug"),
        ("calls_per_minute", "100000", "prod policy"),
    ] {
        assert!(
            limits.as_array().unwrap().contains(&json!({"key": key, "value": value, "source": source})),
            "{limits}"
        );
    }
    assert_eq!((rook.json(&["audit", "list", "--endpoint", "debug"]), database.edits()), (json!([]), 0));
}

#[test]
fn the_playground_takes_the_agents_path_and_is_on_record() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    assert_has!(rook.ok(&["call", "debug", "sql_query", &sql("SELECT status FROM orders")]), "pending");
    assert_has!(rook.fails(3, &["call", "debug", "shop.sql_query", &sql(SHIP)]), "sql_execute");
    let waiting = rook.json(&["call", "debug", "sql_execute", &sql(SHIP)]);
    assert_eq!(database.edits(), 0);
    rook.approve(waiting["handle"].as_str().unwrap());
    assert_eq!((rook.json(&["insights"])["clients"]["playground"]["calls"].take(), database.edits()), (json!(3), 1));
}

#[test]
fn a_read_only_endpoint_takes_no_change_and_prod_stays_apart() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.ok(&["endpoint", "edit", "debug", "--read-only"]);
    assert_eq!(rook.agent().execute(SHIP)["rule"], "read-only-endpoint");
    assert_has!(rook.fails(1, &["mode", "set", "debug", "shop.sql_query", "bypass"]), "read-only");
    assert_has!(rook.fails(1, &["connection", "edit", "shop", "--env", "prod"]), "prod goes only with prod");
}

#[test]
fn a_temporary_bypass_releases_nothing_and_lapses_by_itself() {
    const BYPASS: [&str; 6] = ["mode", "set", "debug", "shop.sql_execute", "bypass", "--for"];
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let (mut agent, bypass) = (rook.agent(), |period| [&BYPASS[..], &[period]].concat());
    let waiting = agent.propose("DELETE FROM orders");
    assert_has!(rook.fails(1, &bypass("25h")), "1m to 24h");
    rook.ok(&bypass("1m"));
    assert_eq!(agent.execute(SHIP)["status"], "completed");
    rook.stop();
    rook.start();
    assert_eq!(agent.execute(&format!("{SHIP} AND 1"))["status"], "completed");
    assert_has!(Rook::serving_with(&database, "prod", "", "").fails(3, &bypass("1m")), "dev and stage");

    std::thread::sleep(std::time::Duration::from_secs(30));
    eventually("the lapse was recorded", || rook.ok(&["audit", "history"]).contains("- bypass.debug"));
    agent.propose(SHIP);
    assert_eq!((agent.status(&waiting)["status"].take(), database.edits()), (json!("pending"), 2));
}

#[test]
fn a_rate_limit_says_when_to_retry_and_is_each_clients_own() {
    let database = Database::sqlite();
    let rook = Rook::serving_with(&database, "dev", "", "limits = { calls_per_minute = 2 }");
    rook.ok(&["client", "add", "other", "--endpoint", "debug"]);
    let [mut agent, mut over_http] = Agent::each(&rook);
    (0..2).for_each(|_| assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]])));
    let refusal = over_http.query("SELECT 1");
    assert!(refusal["rule"] == "rate-limit" && matches!(refusal["retry_after_seconds"].as_u64(), Some(1..=60)));
    assert_eq!(Agent::bridge(&rook, "other", "2025-11-25").query("SELECT 1")["rows"], json!([[1]]));
}

#[test]
fn calls_beyond_max_concurrent_queue() {
    let database = need!(Database::postgres());
    let rook = Rook::serving_with(&database, "dev", "max_concurrent = 2", "");
    rook.ok(&["mode", "set", "debug", "shop.sql_query", "bypass"]);
    let mut agent = rook.agent();
    let count = "SELECT count(*), pg_sleep(0.1) FROM pg_stat_activity WHERE datname = current_database() \
                 AND state = 'active' AND query LIKE '/* gaterook %'";
    (0..10).for_each(|_| _ = agent.send("tools/call", json!({"name": "sql_query", "arguments": {"sql": count}})));
    let seen: Vec<_> = (0..10).map(|_| Agent::result(&agent.receive())["rows"][0][0].as_u64().unwrap()).collect();
    assert!(seen.iter().all(|running| (1..=2).contains(running)), "{seen:?}");
}

#[test]
fn a_silent_server_delays_neither_the_start_nor_another_connection() {
    let (database, silent) = (Database::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut rook = Rook::serving_with(&database, "dev", "timeout = '1h'", "");
    rook.apply(&format!(
        "[connections.dead]\nurl = 'postgres://app@{}/x?connect_timeout=300'\nenv = 'dev'",
        silent.local_addr().unwrap()
    ));
    rook.ok(&["endpoint", "edit", "debug", "--connection", "dead"]);
    rook.stop();
    rook.start();
    let mut agent = rook.agent();
    for _ in 0..20 {
        agent.send("tools/call", json!({"name": "sql_query", "arguments": {"connection": "dead", "sql": "SELECT 1"}}));
    }
    let _held = silent.accept().unwrap();
    assert_eq!(agent.call("sql_query", json!({"connection": "shop", "sql": "SELECT 1"}))["rows"], json!([[1]]));
}

#[test]
fn the_breaker_counts_outages_and_not_mistakes_and_closes_by_itself() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    let rules = |agent: &mut Agent, text| (0..8).map(|_| agent.query(text)["rule"].take()).collect::<Vec<Value>>();
    assert!(!rules(&mut agent, "SELECT nothing FROM orders").contains(&json!("circuit-open")));

    let file = database.url().replace("sqlite:", "");
    std::fs::rename(&file, format!("{file}.away")).unwrap();
    assert!(rules(&mut agent, "SELECT 1").contains(&json!("circuit-open")));
    assert_has!(agent.heard, "retry_after_seconds");
    std::fs::rename(format!("{file}.away"), &file).unwrap();
    eventually("it closed", || agent.query("SELECT 1")["rows"] == json!([[1]]));
}
