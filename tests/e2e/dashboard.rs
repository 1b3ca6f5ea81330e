//! `gaterook tui`, the real program in a pseudo-terminal of 80 by 24.

use crate::harness::*;
use rustix::process::{Signal, kill_process};
use serde_json::json;
use std::process::Command;

#[test]
fn a_request_arrives_rings_is_approved_and_is_undone() {
    let database = Database::postgres().unwrap_or_else(Database::sqlite);
    let rook = Rook::serving(&database);
    let (mut agent, mut dashboard) = (rook.agent(), rook.dashboard());
    dashboard.sees("Nothing waits");
    let handle = agent.call("sql_execute", json!({"sql": SHIP, "note": "\x1b]0;owned\x07trust me"}))["handle"].take();
    let handle = handle.as_str().unwrap();
    dashboard.sees("+ id = 1001: status 'shipped'").expect("\x1b]0;(1) Gaterook\x07").expect("\x07");
    dashboard.press("\r\r").approve().sees("1 row changed");
    assert_eq!((agent.status(handle)["status"].take(), database.edits()), (json!("completed"), 1));
    assert!(!dashboard.screen().contains("\x1b]0;owned"));
    assert_has!(rook.ok(&["audit", "show", handle]), "shown to the operator");

    dashboard
        .press("7")
        .sees("asked by agent; run")
        .press("j")
        .sees("approved by the operator")
        .press("u")
        .sees("Undoes")
        .approve()
        .sees("Outcome");
    assert_eq!(database.edits(), 0);
    assert_eq!(dashboard.press("q").exit_code(), 0);
    assert!(dashboard.echoes() && !dashboard.rendered().alternate_screen());
}

#[test]
fn a_denial_reaches_the_agent_and_a_bypass_releases_only_later_calls() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = rook.agent();
    let (first, mut dashboard) = (agent.propose(SHIP), rook.dashboard());
    dashboard.sees("b bypass").press("b\r").sees("length of time").press("15m\r").sees("1 tool in BYPASS");
    assert_eq!(
        (agent.execute("DELETE FROM orders WHERE id = 1003")["rows_changed"].take(), database.edits()),
        (json!(1), 0)
    );
    dashboard.press("dnot that order\r").sees("▶ denied");
    assert_has!(agent.status(&first)["message"], "not that order");

    dashboard.press("4l").sees("shop.sql_execute").press("\rl\r").sees("Saved.");
    eventually("the mode was set", || !agent.tools().contains(&"sql_execute".into()));
}

#[test]
fn what_cannot_be_undone_on_prod_takes_the_name_and_then_y() {
    let database = Database::sqlite().with("CREATE TABLE notes (body text); INSERT INTO notes VALUES ('x')");
    let rook = Rook::serving_with(&database, "prod", "", "");
    rook.agent().propose("DELETE FROM notes");
    let mut dashboard = Terminal::of_size(rook.operator(&["tui"]).env("NO_COLOR", "1"), 80, 24);
    let screen = dashboard.sees("CANNOT BE UNDONE").sees("╔  PROD  shop").rendered();
    let cells =
        || (0..24).flat_map(|row| (0..80).map(move |column| (row, column))).map(|(r, c)| screen.cell(r, c).unwrap());
    assert!(
        cells().all(|cell| cell.fgcolor() == vt100::Color::Default)
            && cells().any(|cell| cell.inverse() && cell.contents() == "P")
    );

    dashboard
        .press(" a")
        .sees("Type `shop`")
        .press("y\r")
        .sees("not the connection's name")
        .press("\x15shop\r")
        .sees("y yes");
    assert_eq!(database.number("SELECT count(*) FROM notes"), 1);
    dashboard.says_yes().sees("1 row changed");
    dashboard.press("4l\rl\r").sees("Type `debug`").press("debug\r").sees("1 tool in BYPASS");
}

#[test]
fn it_unlocks_the_daemon_follows_a_restart_and_locks() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.stop();
    rook.start_locked();
    assert_has!(rook.fails(2, &["tui"]), "approval watch");
    let mut dashboard = Terminal::of_size(&rook.command(&["tui"]), 80, 24);
    dashboard
        .sees("Passphrase")
        .press("not it\r")
        .sees("wrong")
        .press(&format!("{PASSPHRASE}\r"))
        .sees("Nothing waits");
    assert!(!dashboard.screen().contains("own passphrase"));

    rook.agent().propose(SHIP);
    dashboard.sees("1 waiting");
    rook.crash();
    dashboard.sees("No daemon");
    rook.start_locked();
    // The crash may have come before the effect was worked out, and until it is, nothing can be approved.
    dashboard.sees("can be undone").approve().sees("1 row changed").press("L").sees("Passphrase");
    rook.agent().propose(SHIP);
    assert!(!dashboard.sees("1 waiting").rendered().contents().contains("orders"));

    kill_process(dashboard.pid(), Signal::TERM).unwrap();
    assert!(dashboard.exit_code() == 0 && dashboard.echoes() && !dashboard.rendered().alternate_screen());
}

#[test]
fn a_new_home_is_set_up_tried_paused_and_audited_from_it() {
    let (database, rook) = (need!(Database::postgres()), Rook::new());
    let url = format!("postgres://app@{}", database.url().split_once('@').unwrap().1);
    let mut dashboard = rook.dashboard();
    dashboard
        .sees("Press 3")
        .press(&format!("3ashop\r{url}\r\r\x1b[200~{PASSWORD}\n\x1b[201~\r"))
        .sees("Choose its environment");
    dashboard.press("\x1b[Al\r\r").sees("shop answers: PostgreSQL").sees(" up ");
    assert!(!dashboard.screen().contains("canary"));
    dashboard.press("4adebug\r\r").sees("debug: shop.").press("5jj\r\x152\r").sees("2 *");
    dashboard.press("9G\rSELECT id FROM orders\r").sees("(2 rows; only the first 2");
    dashboard.press("e\x15COMMIT\r").sees("refuse, by rule forbidden");

    rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    let mut agent = rook.agent();
    let endless = json!({"sql": "SELECT count(*) FROM generate_series(1, 30000) a, generate_series(1, 300000) b"});
    agent.send("tools/call", json!({"name": "sql_query", "arguments": endless}));
    dashboard.press("2").sees("Running now: 1").press("S").says_yes().sees("ALL CALLS STOPPED").sees("Running now: 0");
    assert_has!(agent.receive(), "operator stopped it");
    dashboard.press("S").says_yes().sees("stop all").press("p").sees("✗ shop, paused");
    assert_eq!(agent.query("SELECT 1")["rule"], "paused");

    dashboard.press("7").sees("refused").press("/from orders\r").sees("▶").sees("asked by playground");
    assert!(!dashboard.rendered().contents().contains("generate_series"));
    dashboard.press("s").sees("Set-up history").sees("paused.connections.shop").press("v").sees("audit is intact");
    dashboard
        .press("8")
        .sees("3 calls in the last hour")
        .press("6")
        .sees("x revoke")
        .press("x")
        .says_yes()
        .sees("revoked");
    assert_has!(rook.ok(&["client", "list"]), "revoked");
}

#[test]
fn at_a_terminal_the_demo_opens_it() {
    let mut demo = Terminal::of_size(Command::new(gaterook()).arg("demo"), 80, 24);
    demo.sees("‹email:").sees("updates 1 row").approve().sees("removes one customer");
    demo.sees("n next").press("n").sees("176 of them by cascade").approve().sees("187 rows");
    demo.sees("u undo").press("u").sees("Undoes").approve().sees("All of it is on record");
    assert_eq!(demo.press("q").expect("audit is intact").exit_code(), 0);
}
