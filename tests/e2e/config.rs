//! The set-up, from commands and from files.

use crate::harness::*;
use serde_json::json;

#[test]
fn apply_is_atomic_and_idempotent_and_removes_only_when_asked() {
    let database = need!(Database::postgres());
    let rook = Rook::serving(&database);
    let handle = rook.agent().propose(SHIP);
    let exported = rook.ok(&["config", "export"]);
    assert_has!(exported, "password = \"secret:shop\"");
    assert_eq!(rook.apply(&exported)["changes"], json!([]));
    // With its password, or with none, the same connection is no change.
    for url in [database.url(), rook.json(&["connection", "show", "shop"])["url"].as_str().unwrap().into()] {
        assert_eq!(rook.apply(&format!("[connections.shop]\nurl = '{url}'\nenv = 'dev'"))["changes"], json!([]));
    }
    assert_eq!(rook.approve(&handle)["state"], "completed");

    let notes = "[connections.notes]\nurl = 'sqlite:notes.db'\nenv = 'dev'\n";
    let half_bad = rook.write("half.toml", format!("{notes}[endpoints.e]\nenv = 'dev'\nconnections = ['note']"));
    assert_has!(rook.fails(1, &["config", "apply", &half_bad, "--yes"]), "did you mean `notes`");
    let file = rook.write("notes.toml", notes);
    assert_has!(rook.ok(&["config", "diff", &file, "--prune"]), "- connections.shop");
    assert_has!(rook.fails(2, &["config", "apply", &file]), "--yes");
    assert_eq!(rook.ok(&["config", "export"]), exported);

    assert_eq!(rook.apply(notes)["changes"].as_array().unwrap().len(), 1);
    rook.ok(&["config", "apply", &file, "--prune", "--yes"]);
    assert!(!rook.ok(&["config", "export"]).contains("shop"));
    // Neither the secret nor the client comes back with the names.
    assert_has!(rook.fails(1, &["config", "apply", &rook.write("old.toml", exported), "--yes"]), "no secret `shop`");
    assert_has!(rook.ok(&["client", "list"]), "revoked");
}

#[test]
fn each_mode_does_what_it_says() {
    let database = need!(Database::postgres());
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    for (mode, read, unverified) in [
        ("read-only", None, Some("pending")),
        ("approval", Some("pending"), Some("pending")),
        ("bypass", None, None),
        ("off", Some("refused"), Some("refused")),
    ] {
        rook.ok(&["mode", "set", "debug", "shop.sql_query", mode]);
        assert_eq!(agent.query("SELECT 1")["status"].as_str(), read, "{mode}");
        assert_eq!(agent.query("SELECT pg_sleep(0)")["status"].as_str(), unverified, "{mode}");
        assert_eq!(agent.query(SHIP)["status"], "refused", "{mode}");
        assert_eq!(agent.tools().contains(&"sql_query".into()), mode != "off");
    }
    assert_has!(rook.fails(1, &["mode", "set", "debug", "shop.sql_execute", "read-only"]), "cannot be read-only");
    assert_has!(rook.fails(1, &["mode", "set", "debug", "shop.sql_qery", "off"]), "did you mean `sql_query`");
    assert_eq!(database.edits(), 0);
}

#[test]
fn prod_stays_apart_and_its_bypass_must_be_typed() {
    let database = Database::sqlite();
    let rook = Rook::serving_with(&database, "prod", "", "");
    assert_has!(
        rook.fails(1, &["endpoint", "add", "e", "--connection", "shop", "--env", "dev"]),
        "prod goes only with prod"
    );
    assert_eq!(rook.agent().execute("DROP TABLE orders")["rule"], "schema-denied");

    let bypass = ["mode", "set", "debug", "shop.sql_execute", "bypass", "--yes"];
    assert_has!(rook.fails(3, &bypass), "--confirm debug");
    rook.fails(3, &[&bypass[..], &["--confirm", "shop"]].concat());
    rook.agent().propose(SHIP);
    rook.ok(&[&bypass[..], &["--confirm", "debug"]].concat());
    assert_eq!(rook.agent().call("sql_execute", json!({"sql": SHIP, "again": true}))["rows_changed"], 1);
    assert_eq!(rook.agent().execute("DROP TABLE orders")["rule"], "schema-denied");
}

#[test]
fn an_endpoint_offers_only_its_own_connections() {
    let (database, other) = (Database::sqlite(), Database::sqlite().with("DELETE FROM orders"));
    let rook = Rook::serving(&database);
    rook.ok(&["connection", "add", "other", &other.url()]);
    let (mut agent, count) = (rook.agent(), json!({"sql": "SELECT count(*) FROM orders", "connection": "other"}));
    assert_eq!(agent.call("sql_query", count.clone())["rule"], "out-of-scope");
    assert!(!agent.call("list_connections", json!({})).to_string().contains("other"));
    rook.ok(&["endpoint", "edit", "debug", "--connection", "other"]);
    assert_eq!(agent.call("sql_query", count)["rows"], json!([[0]]));
    assert_has!(agent.query("SELECT 1")["message"], "one of: other, shop");
}
