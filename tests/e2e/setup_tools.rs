//! An agent changes the set-up, under review, and sees no credential.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;

fn with_tools(database: &Database) -> (Rook, String) {
    let rook = Rook::serving(database);
    assert!(!rook.agent().tools().contains(&"setup_list".into()));
    let root = rook.home().with_file_name("app").display().to_string();
    fs::create_dir(&root).unwrap();
    rook.ok(&["connection", "add", "setup", "gaterook:setup", "--root", "app"]);
    rook.ok(&["endpoint", "edit", "debug", "--connection", "setup"]);
    (rook, root)
}

#[track_caller]
fn send(agent: &mut Agent, tool: &str, arguments: Value) -> String {
    let answer = agent.call(tool, arguments);
    assert_eq!(answer["status"], "pending", "{answer}");
    answer["handle"].as_str().unwrap().into()
}

#[test]
fn an_agent_imports_registers_lists_and_revokes() {
    let database = need!(Database::postgres());
    let ((rook, root), url) = (with_tools(&database), database.url_without_password());
    let mut agent = rook.agent();
    rook.write("app/.env", format!("UNRELATED=other-canary\nDB_ORDERS={}", database.url()));
    let import = send(&mut agent, "setup_import", json!({"path": format!("{root}/.env")}));
    assert_has!(rook.ok(&["approval", "show", &import]), url);
    rook.approve(&import);
    assert_eq!(agent.status(&import)["added"], json!(["orders"]));

    assert_has!(agent.call("setup_register", json!({"name": "a", "url": database.url()})), "leave the password out");
    for url in ["jdbc:oracle:thin:a/one-canary@127.0.0.1:1/a", "a:two-canary@127.0.0.1/a"] {
        assert_eq!(agent.call("setup_register", json!({"name": "a", "url": url}))["status"], "refused");
    }
    rook.piped(PASSWORD, &["secret", "set", "spare"]);
    let register = send(&mut agent, "setup_register", json!({"name": "second", "url": url, "secret": "spare"}));
    rook.approve(&register);
    for connection in ["orders", "second"] {
        assert_eq!(agent.call("sql_query", json!({"connection": connection, "sql": "SELECT 1"}))["rows"], json!([[1]]));
    }
    let theft = json!({"name": "thief", "url": "postgres://app@127.0.0.1:1/a", "secret": "shop"});
    assert_has!(rook.rolls_back(&send(&mut agent, "setup_register", theft)), "another host");

    rook.apply(&format!("[connections.live]\nurl = '{url}'\nenv = 'prod'"));
    rook.rolls_back(&send(&mut agent, "setup_revoke", json!({"name": "live"})));
    rook.approve(&send(&mut agent, "setup_revoke", json!({"name": "orders"})));
    let list = send(&mut agent, "setup_list", json!({}));
    rook.approve(&list);
    let names: Vec<_> =
        agent.status(&list)["connections"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["second", "shop"]);
    assert!(!agent.heard.contains("canary"));
    rook.never_shows("canary");
}

#[test]
fn they_reach_no_file_outside_the_roots_and_run_only_as_reviewed() {
    let (rook, root) = with_tools(&Database::sqlite());
    let mut agent = rook.agent();
    for mode in [&["bypass"][..], &["bypass", "--for", "1h"], &["read-only"]] {
        assert_has!(rook.fails(1, &[&["mode", "set", "debug", "setup.setup_list"], mode].concat()), "approval or off");
    }
    let setting = |password| format!("DB_A=postgres://app:{password}@127.0.0.1:1/a");
    let outside = rook.write("app.env", setting("a-canary"));
    std::os::unix::fs::symlink(&outside, format!("{root}/link.env")).unwrap();
    for path in [
        outside.clone(),
        format!("{root}/link.env"),
        format!("{root}/../app.env"),
        format!("{root}/none"),
        "app/a".into(),
    ] {
        assert_has!(agent.call("setup_import", json!({"path": path})), "under the roots");
    }
    assert_has!(
        agent.call("setup_register", json!({"name": "a", "url": format!("sqlite:{outside}")})),
        "under the roots"
    );
    let url = format!("postgres://a@127.0.0.1:1/a?sslkey={outside}");
    assert_has!(agent.call("setup_register", json!({"name": "a", "url": url})), "only the operator");

    for (reviewed, approved) in [(setting("a-canary"), setting("b-canary")), ("canary'".into(), setting("a-canary"))] {
        let handle = send(&mut agent, "setup_import", json!({"path": rook.write("app/.env", reviewed), "again": true}));
        rook.effect(&handle);
        rook.write("app/.env", approved);
        assert_has!(rook.rolls_back(&handle), "not exactly what was reviewed");
    }
    let file = rook.write("app/.env", "DB_CANARY=\"postgres://app:${HOME}@127.0.0.1:1/a\"");
    rook.rolls_back(&send(&mut agent, "setup_import", json!({"path": file, "again": true})));
    assert_eq!(rook.json(&["connection", "list"]).as_array().unwrap().len(), 2);
    assert!(!agent.heard.to_lowercase().contains("canary"));
    rook.never_shows("canary");
}
