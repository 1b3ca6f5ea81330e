//! Better ways to wait for a person than polling: the approval card, and tasks.

use crate::harness::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

fn waiting_handle(rook: &Rook) -> String {
    rook.json(&["approval", "list"])[0]["id"].as_str().unwrap().into()
}

#[test]
fn the_card_follows_a_request_and_can_decline_but_not_approve() {
    let packages =
        need!(node_module("playwright-core").and(node_module("@modelcontextprotocol/ext-apps")).and(node_module("")));
    let chromium = need!(on_path("chromium"));
    let script = tempfile::Builder::new().suffix(".mjs").tempfile_in(format!("{packages}..")).unwrap();
    std::fs::write(&script, include_str!("../clients/card.mjs")).unwrap();

    for over_http in [false, true] {
        let database = Database::sqlite();
        let rook = Rook::serving(&database);
        let target = match over_http {
            true => rook.json(&["client", "token", "agent"]),
            false => rook.json(&["client", "add", "app", "--endpoint", "debug"])["mcpServers"]["gaterook"].take(),
        };
        let mut app = Command::new("node");
        app.arg(script.path()).arg(target.to_string()).arg(&chromium).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut app = app.spawn().unwrap();
        let (mut input, mut output) = (app.stdin.take().unwrap(), BufReader::new(app.stdout.take().unwrap()).lines());
        let mut step = move |mut step: Value| -> Value {
            step["picture"] =
                format!("{}/card-{}.png", env!("CARGO_TARGET_TMPDIR"), step["until"].as_str().unwrap()).into();
            writeln!(input, "{step}").unwrap();
            serde_json::from_str(&output.next().expect("the app ended").unwrap()).unwrap()
        };

        let note = "<img src=//example.invalid/a onerror=alert(1)> safe\u{202e}";
        let card = step(json!({"input": {"sql": SHIP, "note": note}, "theme": "light", "until": "Waiting"}));
        let text = card["text"].as_str().unwrap();
        for part in [SHIP, "<img src=//example.invalid/a onerror=alert(1)> safe\\u{202e}", " left", "Nothing has run"] {
            assert_has!(text, part);
        }
        assert_has!(text, "devsql_execute on shop");
        assert_eq!(card["buttons"], json!(["Decline"]));
        let handle = waiting_handle(&rook);
        assert_eq!(
            step(json!({"click": "Decline", "lose": u8::from(over_http), "until": "Declined"}))["buttons"],
            json!([])
        );
        rook.cannot_approve(&handle, "withdrawn");
        assert_eq!(database.edits(), 0);

        step(json!({"input": {"sql": SHIP, "again": true}, "theme": "dark", "until": "approval"}));
        rook.approve(&waiting_handle(&rook));
        let card = step(json!({"until": "Done"}));
        assert_has!(card["text"], "1 changed");
        assert_eq!((&card["reached"], database.edits()), (&json!(["approval_status"]), 1));

        let card = step(json!({"input": {"sql": SHIP}, "theme": "light", "until": "Not run again"}));
        assert!(!card["text"].as_str().unwrap().contains("changed") && database.edits() == 1, "{card}");
        let content = json!({"status": "withdrawn", "handle": "job-7"});
        step(json!({"input": {"sql": SHIP, "again": true}, "content": content, "theme": "light", "until": "Wait"}));
        rook.ok(&["endpoint", "edit", "debug", "--limit", "calls_per_minute=1"]);
        step(json!({"click": "Decline", "until": "Declined"}));
        drop(step);
        assert!(app.wait().unwrap().success());
    }
}

#[test]
fn a_client_with_tasks_gets_the_wait_as_one() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.ok(&["client", "add", "other", "--endpoint", "debug"]);
    let mut other = Agent::bridge(&rook, "other", REVISIONS[4]);
    other.capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let agents = [Agent::bridge(&rook, "agent", REVISIONS[4]), Agent::http(&Http::of(&rook, "agent"), REVISIONS[4])];
    for (done, mut agent) in agents.into_iter().enumerate() {
        assert!(agent.opening["capabilities"]["extensions"]["io.modelcontextprotocol/tasks"].is_object());
        let handle = agent.propose(SHIP);
        assert_eq!(agent.request("tasks/get", json!({"taskId": handle}))["error"]["code"], -32021);
        agent.capabilities = other.capabilities.clone();
        assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
        let start = |agent: &mut Agent| {
            let call = json!({"name": "sql_execute", "arguments": {"sql": SHIP, "again": true}});
            let task = agent.request("tools/call", call)["result"].take();
            assert!(
                task["resultType"] == "task" && task["status"] == "working" && task["ttlMs"].as_u64() > Some(600_000),
                "{task}"
            );
            task["taskId"].as_str().unwrap().to_owned()
        };
        let get = |agent: &mut Agent, id: &str| agent.request("tasks/get", json!({"taskId": id}))["result"].take();

        let approved = start(&mut agent);
        let yes = json!({"taskId": approved, "inputResponses": {"approve": {"action": "accept"}}});
        assert!(agent.request("tasks/update", yes)["error"].is_null());
        for method in ["tasks/get", "tasks/cancel"] {
            assert_eq!(other.request(method, json!({"taskId": approved}))["error"]["code"], -32602);
        }
        assert_has!(get(&mut agent, &approved)["statusMessage"], "Nothing has run yet");
        rook.approve(&approved);
        let task = get(&mut agent, &approved);
        assert_eq!((&task["status"], &Agent::result(&task)["rows_changed"]), (&json!("completed"), &json!(1)));

        let denied = start(&mut agent);
        rook.ok(&["approval", "deny", &denied]);
        assert_eq!(Agent::result(&get(&mut agent, &denied))["status"], "denied");
        let cancelled = start(&mut agent);
        assert!(agent.request("tasks/cancel", json!({"taskId": cancelled}))["error"].is_null());
        assert_eq!(get(&mut agent, &cancelled)["status"], "cancelled");
        rook.cannot_approve(&cancelled, "withdrawn");
        assert_eq!(database.edits(), done as i64 + 1);
    }
}

#[test]
fn a_client_over_its_rate_can_still_withdraw_and_only_a_card_is_sent_a_heading() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let mut agent = Agent::bridge(&rook, "agent", REVISIONS[4]);
    let [declined, cancelled] = [(); 2].map(|()| agent.propose(SHIP));
    let mut heading = |name: &str, arguments: Value| {
        let mut answer = agent.request("tools/call", json!({"name": name, "arguments": arguments}));
        answer["result"]["_meta"]["gaterook/card"].take()
    };
    let read = json!({"sql": "SELECT 1"});
    assert_eq!(heading("sql_query", read.clone()), Value::Null);
    rook.ok(&["endpoint", "edit", "debug", "--limit", "calls_per_minute=1"]);
    assert!((0..200).any(|_| heading("sql_execute", read.clone())["rule"] == "rate-limit"));
    assert_eq!(heading("sql_query", read), Value::Null);

    let withdraw = json!({"handle": declined, "withdraw": true});
    let told = heading("approval_status", withdraw.clone());
    let facts = ["status", "handle", "tool", "connection", "env"].map(|key| &told[key]);
    assert_eq!(json!(facts), json!(["withdrawn", declined, "sql_execute", "shop", "dev"]));
    assert_has!(heading("approval_status", withdraw)["message"], "calls a minute");
    agent.capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    assert!(agent.request("tasks/cancel", json!({"taskId": cancelled}))["error"].is_null());
    for handle in [declined, cancelled] {
        rook.cannot_approve(&handle, "withdrawn");
    }
}
