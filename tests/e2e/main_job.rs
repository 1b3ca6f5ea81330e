//! An agent reads, and its write waits for a person.

use crate::harness::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

const TOOLS: [&str; 6] =
    ["list_connections", "approval_status", "sql_list_tables", "sql_describe_table", "sql_query", "sql_execute"];
const STATUS: &str = "SELECT status FROM orders WHERE id = 1001";

#[test]
fn read_write_approve_result_on_each_engine_transport_and_revision() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let http = Http::of(&rook, "agent");
        for revision in REVISIONS {
            for mut agent in [Agent::bridge(&rook, "agent", revision), Agent::http(&http, revision)] {
                match agent.opening.get("supportedVersions") {
                    Some(versions) => assert_has!(versions, revision),
                    None => assert_eq!(agent.opening["protocolVersion"], revision),
                }
                assert_eq!(agent.tools(), TOOLS);
                database.run("UPDATE orders SET status = 'pending', edits = 0 WHERE id = 1001");
                assert_eq!(agent.query(STATUS)["rows"], json!([["pending"]]));

                let handle = agent.propose(SHIP);
                assert_eq!(database.edits(), 0);
                assert_eq!(rook.approve(&handle)["arguments"]["sql"], SHIP);
                assert_eq!(agent.status(&handle), json!({"status": "completed", "handle": handle, "rows_changed": 1}));
                assert_eq!((agent.query(STATUS)["rows"].take(), database.edits()), (json!([["shipped"]]), 1));
                assert!(!agent.heard.contains("gaterook approval"));
            }
        }
        assert_eq!(rook.json(&["audit", "verify"])["ok"], true);
    }
}

#[test]
fn a_held_call_gets_its_result_when_the_reviewer_approves_at_the_terminal() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.apply("[policies.dev]\napproval_wait = '45s'");
    let mut terminal = Terminal::run(&rook.command(&["approval", "watch"]));
    terminal.expect("Operator passphrase: ").answer_unseen(PASSPHRASE).expect("Waiting for requests");

    let mut agent = rook.agent();
    let note = "harmless\u{1b}[2K\rRequest 1 (pending)";
    agent.send("tools/call", json!({"name": "sql_execute", "arguments": {"sql": SHIP, "note": note}}));
    terminal
        .expect("│ harmless\\u{1b}[2K\\u{d}Request")
        .expect(SHIP)
        .expect("[a]pprove")
        .answer("a")
        .expect("1 row changed");
    assert_eq!(Agent::result(&agent.receive())["rows_changed"], 1);

    agent.send("tools/call", json!({"name": "sql_execute", "arguments": {"sql": "DELETE FROM orders"}}));
    terminal.expect("DELETE FROM orders").expect("[a]pprove").answer("d").expect("be told").answer("too wide");
    assert_has!(Agent::result(&agent.receive())["message"], "denied it, saying: too wide");
    assert_eq!(database.number("SELECT count(*) FROM orders"), 3);
    assert!(!terminal.screen().contains(PASSPHRASE) && !terminal.screen().contains('\u{1b}'));
}

#[test]
fn a_sql_endpoints_tools_take_little_of_a_models_context() {
    let database = Database::sqlite();
    let listed = Rook::serving(&database).agent().request("tools/list", json!({})).to_string();
    assert!(listed.contains("sql_execute") && listed.len() < 3000, "{} bytes", listed.len());
}

#[test]
fn the_official_python_client_completes_the_job() {
    let python = need!(std::env::var_os("GATEROOK_TEST_PYTHON").or_else(|| missing("the Python MCP client")));
    official_client(&python, &Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/clients/client.py"));
}

#[test]
fn the_official_typescript_client_completes_the_job() {
    let packages = need!(std::env::var_os("GATEROOK_TEST_NODE").or_else(|| missing("the TypeScript MCP client")));
    // Node looks for packages beside the script.
    let script = tempfile::Builder::new().suffix(".mjs").tempfile_in(packages).unwrap();
    std::fs::write(&script, include_str!("../clients/client.mjs")).unwrap();
    official_client("node".as_ref(), script.path());
}

fn official_client(program: &std::ffi::OsStr, script: &Path) {
    let database = need!(Database::postgres());
    let rook = Rook::serving(&database);
    for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let bridge = rook.json(&["client", "add", mode, "--endpoint", "debug"])["mcpServers"]["gaterook"].take();
        let name = format!("{mode}-http");
        rook.ok(&["client", "add", &name, "--endpoint", "debug"]);
        for target in [bridge, rook.json(&["client", "token", &name])] {
            database.run("UPDATE orders SET status = 'pending'");
            let mut client = Command::new(program);
            client.arg(script).args([mode, &target.to_string()]).env("NO_PROXY", "127.0.0.1");
            let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
            let mut step = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
            assert_eq!(step(), json!({"version": version, "tools": TOOLS}));
            assert_eq!(step()["rows"], json!([["pending"]]));
            rook.approve(step()["handle"].as_str().unwrap());
            client.stdin.take().unwrap().write_all(b"approved\n").unwrap();
            assert_eq!(step()["rows_changed"], 1);
            assert_eq!(step()["rows"], json!([["shipped"]]));
            assert!(client.wait().unwrap().success());
        }
    }
}

#[test]
fn with_no_terminal_the_demo_plays_both_parts_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Command::new(gaterook());
    let output =
        demo.arg("demo").env_clear().env("HOME", scratch.path()).env("TMPDIR", scratch.path()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    for part in [
        "scripted",
        "both parts",
        "webhook_failed",
        "1 row changed",
        "[1001,\"shipped\"",
        "‹email:",
        "by cascade",
        "[156]",
        "[200]",
        "audit is intact",
    ] {
        assert_has!(text, part);
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
