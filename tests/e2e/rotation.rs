//! A password is changed at its server, and no failure locks the operator out.

use crate::harness::*;
use serde_json::json;
use std::process::Stdio;

const ROTATE: [&str; 4] = ["connection", "rotate-password", "shop", "--yes"];

fn with_own_login(database: &Database) -> (Rook, String, String) {
    let (user, url) = database.new_login("first-canary");
    (Rook::serving_url(&url, "dev", "", "password = 'first-canary'"), user, url)
}

#[test]
fn the_server_and_every_connection_of_that_login_get_the_new_password() {
    const NEW: &str = r#"it's a \ "canary"; --"#;
    for database in Database::each().filter(|database| database.engine != Engine::Sqlite) {
        let (rook, _, url) = with_own_login(&database);
        let logs_in = |password: &str| {
            let other = Rook::serving_url(&url, "dev", "", &format!("password = {}", json!(password)));
            other.run(&["connection", "test", "shop"]).code == 0
        };
        rook.ok(&[
            "connection",
            "add",
            "twin",
            &url.replace("127.0.0.1", "localhost"),
            "--password-file",
            &rook.write("old", "first-canary"),
        ]);
        let ran = rook.piped(NEW, &ROTATE);
        assert_eq!(ran.code, 0, "{ran:?}");
        assert!(logs_in(NEW) && !logs_in("first-canary"));

        rook.ok(&[&ROTATE[..], &["--generate"]].concat());
        assert!(!logs_in(NEW));
        rook.ok(&["connection", "test", "twin"]);
        assert_eq!(rook.agent().query("SELECT count(*) FROM orders")["rows"], json!([[3]]));
        assert_eq!(rook.json(&["secret", "list"])[1]["version"], 3);
        rook.never_shows("canary");
        rook.never_shows("Gk7-");
    }
}

#[test]
fn a_refusal_leaves_the_old_password() {
    let database = need!(Database::postgres());
    let (rook, user, _) = with_own_login(&database);
    database.run(&format!("ALTER USER {user} SET default_transaction_read_only = on"));
    assert_has!(rook.piped("second-canary", &ROTATE).stderr, "the old password still holds");
    rook.ok(&["connection", "test", "shop"]);
    let secret = rook.json(&["secret", "list"])[0].take();
    assert_eq!((&secret["version"], &secret["is_rotating"]), (&json!(1), &json!(false)));
}

#[test]
fn a_crash_while_the_server_takes_the_new_password_locks_nobody_out() {
    let database = need!(Database::postgres());
    let (mut rook, user, _) = with_own_login(&database);
    let asked = format!("FROM pg_stat_activity WHERE usename = '{user}' AND wait_event_type = 'Lock'");
    for server_takes_it in [true, false] {
        std::thread::scope(|scope| {
            // The role's row stays locked, so the change waits there, until this sleep is cut short.
            scope.spawn(|| {
                database.run(&format!(
                    "BEGIN; ALTER USER {user} CONNECTION LIMIT 99; \
                     DO $$ BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN END $$; ROLLBACK"
                ))
            });
            let sleeper = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
            eventually("the row was locked", || database.number(&format!("SELECT count(*) {sleeper}")) == 1);
            let mut rotation = rook.operator(&ROTATE).arg("--generate").stderr(Stdio::null()).spawn().unwrap();
            eventually("the server was asked", || database.number(&format!("SELECT count(*) {asked}")) == 1);
            rook.signal(rustix::process::Signal::STOP);
            if !server_takes_it {
                database.run(&format!("SELECT pg_terminate_backend(pid, 60000) {asked}"));
            }
            database.run(&format!("SELECT pg_cancel_backend(pid) {sleeper}"));
            let busy = format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{user}' AND state = 'active'");
            eventually("the server was done", || database.number(&busy) == 0);
            rook.crash();
            assert!(!rotation.wait().unwrap().success());
        });
        rook.start();
        let before = rook.json(&["secret", "list"])[0].take();
        assert_eq!(before["is_rotating"], true);
        rook.ok(&["connection", "test", "shop"]);
        rook.ok(&[&ROTATE[..], &["--generate"]].concat());
        rook.ok(&["connection", "test", "shop"]);
        let version = before["version"].as_u64().unwrap() + 1 + u64::from(server_takes_it);
        assert_eq!(rook.json(&["secret", "list"])[0]["version"], version);
    }
}

#[test]
fn nothing_stale_replaces_the_only_copy_of_a_generated_password() {
    let database = need!(Database::postgres());
    let (rook, _, url) = with_own_login(&database);
    rook.ok(&["connection", "add", "twin", &url, "--password", "env:ELSEWHERE"]);
    assert_has!(rook.piped("second-canary", &ROTATE).stderr, "`twin` has the same login");
    rook.ok(&["connection", "remove", "twin", "--yes"]);
    rook.ok(&[&ROTATE[..], &["--generate"]].concat());

    rook.ok(&["import", &rook.write(".env", format!("DB_SHOP={url}\nDB_SHOP_PASSWORD=first-canary")), "--yes"]);
    assert_has!(rook.fails(1, &["config", "apply", "gaterook.toml", "--yes"]), "only copy");
    assert_eq!(rook.piped("first-canary", &["secret", "set", "shop"]).code, 2);
    rook.ok(&["connection", "remove", "shop", "--yes"]);
    rook.ok(&["connection", "add", "shop", &url, "--password", "secret:shop"]);
    rook.ok(&["connection", "test", "shop"]);
}
