//! The bridge answers whatever becomes of the daemon.

use crate::harness::*;
use rustix::process::Signal;
use serde_json::json;

#[test]
fn with_the_daemon_down_it_lists_the_tools_and_says_what_is_wrong() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.stop();
    let mut agents = REVISIONS.map(|revision| Agent::bridge(&rook, "agent", revision));
    for agent in &mut agents {
        assert_has!(agent.opening["instructions"], "approval_status");
        assert_eq!(agent.tools().len(), 6);
        assert_has!(agent.query("SELECT 1")["message"], "not running");
    }
    for _ in 0..2 {
        rook.start();
        agents.iter_mut().for_each(|agent| assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]])));
        rook.crash();
    }
}

#[test]
fn a_frozen_daemon_does_not_hang_the_handshake() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.signal(Signal::STOP);
    let mut agent = rook.agent();
    assert_eq!(agent.tools().len(), 6);
    assert_has!(agent.query("SELECT 1")["message"], "does not answer");
    rook.signal(Signal::CONT);
    eventually("it answered", || agent.query("SELECT 1")["rows"] == json!([[1]]));
}

#[test]
fn an_open_session_hears_of_a_change_of_tools_in_each_era_and_after_a_restart() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let mut legacy = rook.agent();
    rook.stop();
    rook.start();
    let mut modern = Agent::bridge(&rook, "agent", "2026-07-28");
    modern.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    eventually("it subscribed", || modern.tools().len() == 6 && !modern.notifications.is_empty());
    assert_eq!(legacy.tools().len(), 6);

    rook.ok(&["mode", "set", "debug", "shop.sql_execute", "off"]);
    for agent in [&mut legacy, &mut modern] {
        eventually("it was told", || agent.tools().len() == 5 && agent.heard.contains("tools/list_changed"));
        // A name that it remembers grants nothing.
        assert_eq!(agent.execute(SHIP)["rule"], "mode-off");
    }
    rook.stop();
    assert_eq!(rook.agent().tools().len(), 5);
}

#[test]
fn a_client_that_was_never_added_is_told_so() {
    let rook = Rook::new();
    let mut agent = Agent::bridge(&rook, "stranger", "2025-11-25");
    assert_has!(agent.request("tools/list", json!({}))["error"]["message"], "gaterook client add");
}

#[test]
fn a_revoked_session_does_not_come_back_as_a_new_client_of_that_name() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let mut old = rook.agent();
    rook.ok(&["client", "revoke", "agent"]);
    rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    assert_eq!(old.query("SELECT 1")["rule"], "client-invalid");
    rook.stop();
    rook.start();
    assert_has!(old.query("SELECT 1")["message"], "revoked");
    assert_eq!(rook.agent().query("SELECT 1")["rows"], json!([[1]]));
}
