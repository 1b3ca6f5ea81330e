//! No stored password gets out.

use crate::harness::*;
use data_encoding::{BASE64, HEXLOWER};
use serde_json::json;

#[test]
fn no_password_is_in_any_file_reply_or_log() {
    let database = need!(Database::postgres());
    database.run(&format!("CREATE TABLE notes AS SELECT '{PASSWORD}' AS body, '{}' AS link", database.url()));
    let mut rook = Rook::serving(&database);
    let token = Http::of(&rook, "agent").token;
    let mut seen = String::new();
    for mut agent in Agent::each(&rook) {
        assert_eq!(agent.query("SELECT body FROM notes")["rows"], json!([["‹secret›"]]));
        for sql in [
            "SELECT link, to_json(notes), body::bytea, encode(body::bytea, 'base64') FROM notes".into(),
            "SELECT body::int FROM notes".into(),
            format!("SELECT 1 AS \"{PASSWORD}\""),
            format!("SELECT * FROM \"{PASSWORD}\""),
        ] {
            assert_has!(agent.query(&sql), "‹secret›");
        }
        agent.call("sql_query", json!({PASSWORD: PASSWORD}));
        agent.call("sql_describe_table", json!({"table": PASSWORD}));
        agent.request("tools/call", json!({"name": PASSWORD}));
        let change = format!("UPDATE notes SET body = '{PASSWORD}' RETURNING body");
        let handle =
            agent.call("sql_execute", json!({"sql": change, "note": PASSWORD, "again": true}))["handle"].take();
        let handle = handle.as_str().unwrap();
        seen += &rook.approve(handle).to_string();
        assert_eq!(agent.status(handle)["rows"], json!([["‹secret›"]]));
        seen += &agent.heard;
    }
    assert_eq!(database.number(&format!("SELECT count(*) FROM notes WHERE body = '{PASSWORD}'")), 1);
    for command in
        ["config export", "connection list", "connection show shop", "approval list --all", "audit list --limit 999"]
    {
        let command: Vec<_> = command.split(' ').collect();
        seen += &(rook.ok(&command) + &rook.json(&command).to_string());
    }
    rook.crash();
    let everything = seen + &rook.log() + &read_all(&rook.home());

    assert_has!(everything, "UPDATE notes SET body = '‹secret›'");
    let (base64, hex) = (BASE64.encode(PASSWORD.as_bytes()), HEXLOWER.encode(PASSWORD.as_bytes()));
    for secret in ["canary", &base64, &hex, PASSPHRASE, &rook.recovery_code, &token] {
        assert!(!everything.contains(secret), "{secret}");
    }
    let grant = std::fs::read_to_string(rook.home().join("clients/agent.grant")).unwrap();
    assert_eq!(everything.matches(&grant).count(), 1);
}

#[test]
fn a_password_is_never_sent_to_a_new_place_unless_entered_again() {
    let database = need!(Database::postgres());
    let rook = Rook::serving(&database);
    let url = rook.json(&["connection", "show", "shop"])["url"].as_str().unwrap().to_owned();
    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = format!("postgres://app@{}/shop", elsewhere.local_addr().unwrap());
    for moved in [&elsewhere, &format!("{url}?sslmode=disable")] {
        assert_has!(rook.fails(1, &["connection", "edit", "shop", "--url", moved]), "enter the password again");
        let borrower = format!("[connections.other]\nurl = '{moved}'\nenv = 'dev'\npassword = 'secret:shop'");
        assert_has!(rook.fails(1, &["config", "apply", &rook.write("other.toml", borrower), "--yes"]), "again");
    }

    let mut terminal = Terminal::run(&rook.command(&["connection", "add", "asked", &url]));
    terminal.expect("Operator passphrase").answer_unseen(PASSPHRASE).expect("Password for").answer_unseen(PASSWORD);
    assert_eq!(terminal.expect("answers: PostgreSQL").exit_code(), 0);
    assert!(!terminal.screen().contains("canary"));

    rook.ok(&["connection", "edit", "shop", "--password-file", &rook.write("password", "wrong-canary")]);
    let refusal = rook.fails(1, &["connection", "test", "shop"]) + &rook.agent().query("SELECT 1").to_string();
    assert!(refusal.contains("password authentication failed") && !refusal.contains("canary"), "{refusal}");
}

#[test]
fn a_secret_is_set_by_name_rotated_with_no_restart_and_bound_by_its_first_use() {
    let database = need!(Database::postgres());
    let (rook, url) = (Rook::new(), database.url_without_password());
    let versions = || {
        rook.json(&["secret", "list"]).as_array().unwrap().iter().map(|it| it["version"].clone()).collect::<Vec<_>>()
    };
    assert_has!(rook.piped("a", &["secret", "rotate", "shop"]).stderr, "no secret `shop`");
    assert_has!(rook.piped("\n", &["secret", "set", "shop"]).stderr, "stdin is empty");
    assert!(!rook.fails(2, &["secret", "set", "shop", "A-canary"]).contains("canary"));
    assert!(!rook.fails(2, &["connection", "add", "a", &url, "--password", "A-canary"]).contains("canary"));

    let mut terminal = Terminal::run(&rook.operator(&["secret", "set", "shop"]));
    terminal.expect("Value").answer_unseen("typed-canary").expect("Once more").answer_unseen("typed-canary");
    assert!(terminal.exit_code() == 0 && !terminal.screen().contains("canary"));
    assert_has!(rook.fails(1, &["connection", "add", "shop", &database.url()]), "would replace secret `shop`");
    rook.ok(&["connection", "add", "shop", &url, "--password", "secret:shop"]);
    assert_has!(rook.fails(1, &["connection", "test", "shop"]), "authentication failed");

    assert_eq!(rook.piped(&format!("\u{feff}{PASSWORD}\r\n"), &["secret", "rotate", "shop"]).code, 0);
    rook.ok(&["connection", "test", "shop"]);
    assert_eq!(versions(), [2]);
    let elsewhere = ["connection", "add", "other", "postgres://app@127.0.0.1:1/shop", "--password", "secret:shop"];
    assert_has!(rook.fails(1, &elsewhere), "another host");
    assert_has!(rook.fails(1, &["secret", "remove", "shop", "--yes"]), "used by connections.shop");
    rook.never_shows("canary");

    rook.ok(&["connection", "remove", "shop", "--yes"]);
    rook.piped("a new value", &["secret", "set", "shop"]);
    rook.ok(&elsewhere);
    rook.ok(&["connection", "remove", "other", "--yes"]);
    assert_eq!(versions(), [3]);
    rook.ok(&["secret", "remove", "shop", "--yes"]);
    assert!(versions().is_empty());
}
