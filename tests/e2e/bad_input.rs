//! Bad input gets an error that names its cause, and the session goes on.

use crate::admin::admin;
use crate::harness::*;
use serde_json::json;

#[test]
fn malformed_messages_are_answered() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let (mut agent, http) = (rook.agent(), Http::of(&rook, "agent"));
    let call = |params: &str| format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#);
    for (message, cause) in [
        ("{".into(), "not JSON"),
        ("7".into(), "a request has"),
        (format!("[{}]", call("{}")), "batches"),
        (r#"{"jsonrpc":"1.0","id":7,"method":"ping"}"#.into(), "jsonrpc"),
        (r#"{"jsonrpc":"2.0","id":7}"#.into(), "method"),
        (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#.into(), "integer"),
        (r#"{"jsonrpc":"2.0","id":7,"method":"no/such"}"#.into(), "no such method"),
        (call("[]"), "params"),
        (call(r#"{"_meta":1}"#), "_meta"),
        (call(r#"{"name":7}"#), "invalid parameters for tools/call"),
        (call(r#"{"name":"sql_query","arguments":[]}"#), "invalid parameters for tools/call"),
        (call(r#"{"name":"sql_qeury"}"#), "did you mean `sql_query`"),
        (call(r#"{"name":"\ud800"}"#), "not JSON"),
        (call(&format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000))), "recursion limit"),
        (call(&json!({"name": "sql_query", "arguments": {"sql": "x".repeat(4 << 20)}}).to_string()), "4 MiB"),
    ] {
        agent.write(&message);
        let answer = agent.receive();
        assert_has!(answer["error"]["message"], cause);
        assert_eq!(answer["id"] == 7, message.starts_with('{') && message.contains(r#""id":7"#), "{answer}");
        let (status, body) = http.post(&[], &message);
        assert!((400..500).contains(&status) || body.contains("\"error\""), "{cause}: {status} {body}");
    }
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));

    assert_has!(admin(&rook, "/v1/config/apply", Some(PASSPHRASE), &" ".repeat((4 << 20) + 1)).1, "4 MiB");
    assert_has!(admin(&rook, "/v1/approval/deny", None, "{").1, "EOF");
}

#[test]
fn bad_arguments_are_named() {
    for database in Database::each() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        for (arguments, cause) in [
            (json!({}), "`sql` is missing"),
            (json!({"sql": 1}), "must be a string"),
            (json!({"sql": "SELECT 1", "limti": 1}), "did you mean `limit`"),
            (json!({"sql": "SELECT 1", "limit": -1}), "must be an integer"),
            (json!({"sql": "SELECT 1", "connection": "shoq"}), "use one of: shop"),
            (json!({"sql": " -- nothing"}), "no statement"),
            (json!({"sql": "SELECT '"}), "never closed"),
            (json!({"sql": "SELECT '\0'"}), "NUL"),
            (json!({"sql": "SELECT 1 FROM FROM"}), "syntax"),
            (json!({"sql": "SELECT 1; SELECT 2"}), "one statement at a time"),
            (json!({"sql": "SELECT '‹secret›'"}), "stands for a hidden value"),
            (json!({"sql": SHIP}), "sql_execute"),
            (json!({"sql": format!("SELECT '{}'", "x".repeat(256 << 10))}), "256 KiB"),
            (json!({"sql": format!("SELECT {}1{}", "(".repeat(99_999), ")".repeat(99_999))}), "nested"),
        ] {
            let answer = agent.call("sql_query", arguments);
            assert!(answer["status"] == "refused" || answer["status"] == "failed", "{answer}");
            assert_has!(answer["message"], cause);
        }
        assert_eq!(database.edits(), 0);
    }
}

#[test]
fn a_bad_url_or_file_is_refused_without_its_password() {
    let rook = Rook::new();
    let own_store = format!("sqlite:{}/gaterook.db", rook.home().display());
    for (url, cause) in [
        ("app:canary@77@localhost/x", "must start with"),
        ("postgres://app:can/canary@localhost/x", "ambiguous"),
        ("postgres://app:canary@localhost/x?sslmod=require", "did you mean `sslmode`"),
        ("postgres://:canary@localhost/x", "names no user"),
        (&own_store, "own store"),
    ] {
        let file = rook.write("bad.toml", format!("[connections.shop]\nenv = 'dev'\nurl = '{url}'"));
        for command in
            [&["connection", "add", "shop", url][..], &["config", "check", &file], &["config", "apply", &file]]
        {
            let error = rook.fails(1, command);
            assert!(error.contains(cause) && !error.contains("canary"), "{error}");
        }
    }
    assert_has!(rook.fails(1, &["config", "check", &rook.write("bad.toml", b"\xff\xfe[\0")]), "UTF-8");
    assert_eq!(rook.json(&["connection", "list"]), json!([]));
}
