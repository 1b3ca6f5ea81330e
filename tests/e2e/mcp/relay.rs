//! What passes through, and what a server that misbehaves can do.

use crate::harness::*;
use data_encoding::BASE64;
use serde_json::{Value, json};

#[test]
fn every_form_of_a_result_is_masked_and_bounded() {
    let Fixture { rook, .. } =
        need!(Fixture::new("max_result_bytes = 4096\nmask_personal_data = true", "secrets.KEY = 'canary-0f-a-server'"));
    let mut agent = rook.agent();
    let text = |text: &str| json!({"type": "text", "text": text});
    let image = |bytes: &[u8]| json!({"type": "image", "mimeType": "image/png", "data": BASE64.encode(bytes)});

    let structured = agent.relay(
        "reply",
        json!({"content": [], "structuredContent": {"password": "p", "n": 1}, "_meta": {"a": "canary-0f-a-server"}}),
    );
    assert_eq!(structured["structuredContent"], json!({"password": "‹secret›", "n": 1}));
    assert_eq!(structured["content"], json!([text(r#"{"password":"‹secret›","n":1}"#)]));
    let failed = agent.relay("reply", json!({"isError": true, "content": [text("for ann@example.com")]}));
    assert!(
        failed["isError"] == true && failed["content"][0]["text"].as_str().unwrap().starts_with("for ‹email:"),
        "{failed}"
    );
    assert_has!(
        agent.said("reply", json!({"content": [text(failed["content"][0]["text"].as_str().unwrap())]})),
        "stands for a hidden value"
    );

    let (clean, stained) = (image(&[0xff; 100_000]), image(b"\xffcanary-0f-a-server"));
    let inside = json!({"type": "resource", "resource": {"uri": "a://b", "blob": BASE64.encode(b"token=abcdef123")}});
    let shown = agent.relay("reply", json!({"content": [clean, stained, inside]}))["content"].take();
    assert_eq!(shown[0], clean);
    assert!(
        [&shown[1]["text"], &shown[2]["resource"]["text"]]
            .iter()
            .all(|text| text.as_str().unwrap().starts_with("‹masked›")),
        "{shown}"
    );

    for start in [3660, 3670, 3680] {
        let long = "x".repeat(start) + " canary-0f-a-server " + &"y".repeat(99_999);
        let cut =
            agent.relay("reply", json!({"content": [text(&long), text("more")], "structuredContent": {"long": long}}));
        assert!(cut.to_string().len() < 4096 + 200 && cut["structuredContent"].is_null(), "{cut}");
        assert_has!(cut["content"][1]["text"], "truncated_reason");
    }
    assert!(!agent.heard.contains("canar"));
    rook.never_shows("canary");
}

#[test]
fn progress_and_cancellation_pass_through_and_a_servers_requests_are_declined() {
    let fixture = need!(Fixture::new("", ""));
    let mut agent = fixture.rook.agent();
    agent.request("tools/call", json!({"name": "test_tool_with_progress", "_meta": {"progressToken": "mine"}}));
    let told: Vec<_> = agent
        .notifications
        .iter()
        .map(|it| json!([it["params"]["progressToken"], it["params"]["progress"], it["params"]["message"]]))
        .collect();
    assert_eq!(told, [0.0, 50.0, 100.0].map(|done| json!(["mine", done, "password=‹secret›"])));

    let id = agent.send("tools/call", json!({"name": "hang"}));
    eventually("it was called", || fixture.calls().contains("hang"));
    agent.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("it was told", || fixture.calls().contains("notifications/cancelled"));

    for (method, answer) in
        [("sampling/createMessage", "declines"), ("roots/list", "declines"), ("elicitation/create", r#""decline""#)]
    {
        assert_has!(agent.said("ask", json!({"method": method})), answer);
    }
    assert_has!(agent.said("reply", json!({"resultType": "input_required", "inputRequests": {"a": {}}})), "declines");
    assert!(agent.opening["capabilities"]["resources"].is_null());
    assert_eq!(agent.request("resources/list", json!({}))["result"]["resources"], json!([]));
    assert!(agent.request("resources/read", json!({"uri": "test://static-text"}))["error"].is_object());
}

#[test]
fn a_server_that_misbehaves_fails_its_own_call_and_is_started_again() {
    let fixture = need!(Fixture::new("timeout = '4s'", "max_memory_mib = 100"));
    let (rook, database) = (&fixture.rook, Database::sqlite());
    rook.apply(&format!(
        "[connections.db]\nurl = '{}'\nenv = 'dev'\n[endpoints.debug]\nenv = 'dev'\nconnections = ['shop', 'db']",
        database.url()
    ));
    let (mut agent, mut other) = (rook.agent(), rook.agent());
    for (code, said) in [
        ("sys.exit('it broke')", "exit status is 1. It printed:\\nit broke"),
        ("[print('rubbish') for _ in iter(int, 1)]", "it floods"),
        ("print('x' * 17_000_000)", "over 16 MiB"),
        ("[b'x' * 200_000_000, time.sleep(60)]", "over 100 MiB of memory"),
        ("[print('x' * 9999, file=sys.stderr) for _ in iter(int, 1)]", "ran out of time"),
    ] {
        agent.send("tools/call", json!({"name": "attempt", "arguments": {"code": code}}));
        assert_eq!(other.query("SELECT 1")["rows"], json!([[1]]));
        assert_has!(Agent::result(&agent.receive()), said);
        eventually("it answered again", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            agent.attempt("6 * 7") == "42"
        });
        // Its back-off starts afresh.
        rook.ok(&["connection", "edit", "shop", "--limit", &format!("max_rows={}", code.len())]);
    }

    rook.ok(&["mcp", "review", "shop", "--writes", "attempt"]);
    let handle = agent.propose_with("attempt", json!({"code": "os._exit(0)"}));
    assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), "may or may not");
    assert_eq!(fixture.calls().matches("os._exit").count(), 1);
}

#[test]
fn a_server_that_cannot_start_says_why_and_is_not_started_at_every_call() {
    let rook = Rook::with_policy("");
    rook.serve("command = ['sh', '-c', 'echo >>$HOME/starts; echo \"no luck with $KEY\" >&2; exit 3']\nmcp.secrets.KEY = 'canary-0f-a-server'");
    assert_has!(rook.fails(1, &["mcp", "review", "shop"]), "exit status is 3. It printed:\nno luck with ‹secret›");
    eventually("it was left alone", || rook.fails(1, &["mcp", "review", "shop"]).contains("can be started again in"));
    rook.serve("command = ['no-such-program']");
    assert_has!(rook.fails(1, &["mcp", "review", "shop"]), "no program `no-such-program`");
    for (answer, said) in [(404, "Streamable HTTP"), (200, "no MCP answer"), (401, "gaterook mcp login shop")] {
        rook.serve(&format!("kind = 'mcp'\nurl = '{}'", Web::start(move |_| Answer::json(answer, Value::Null)).url));
        assert_has!(rook.fails(1, &["mcp", "review", "shop"]), said);
    }
}

#[test]
fn a_file_is_searched_wherever_it_lies_and_however_it_is_encoded() {
    let Fixture { rook, .. } = need!(Fixture::new("mask_personal_data = true", ""));
    let mut agent = rook.agent();
    let wide: Vec<_> = "\u{feff}ann@example.com".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, is_shown) in [
        (&b"name,mail\nAnn,ann@example.com"[..], false),
        (b"name,mail\nRen\xe9,ann@example.com", false),
        (&wide, false),
        (b"name,town\nRen\xe9,K\xf6ln", true),
        (b"\x89PNG\xff ann@example.com", true),
    ] {
        let file = BASE64.encode(bytes);
        let structure = json!({"files": [{"blob": file}], "data": file, "uri": format!("data:text/csv;base64,{file}"),
                               "body": data_encoding::BASE64URL_NOPAD.encode(bytes)});
        let content = json!([{"type": "resource", "resource": {"uri": "a://b", "blob": file}},
                             {"type": "text", "text": structure.to_string()}]);
        let result = json!({"content": content, "structuredContent": structure});
        let shown = agent.relay("reply", result.clone());
        if is_shown {
            assert_eq!([&shown["content"], &shown["structuredContent"]], [&content, &structure]);
        } else {
            assert_eq!(shown.to_string().matches("‹masked›: this file").count(), 9, "{shown}");
        }
    }
}

#[test]
fn a_write_is_sent_once_and_is_in_doubt_if_the_answer_may_follow_its_work() {
    let web = Web::start(|seen| {
        let message: Value = serde_json::from_str(&seen.body).unwrap_or_default();
        let result = match message["method"].as_str() {
            Some("initialize") => json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
            Some("tools/list") => json!({"tools": [{"name": "refund", "inputSchema": {"type": "object"}}]}),
            Some("tools/call" | "server/discover") => {
                let status = message["params"]["arguments"]["status"].as_u64().unwrap_or(400) as u16;
                return Answer::json(
                    status,
                    json!({"error": {"code": -32000, "message": "paid, but its session is open"}}),
                );
            }
            _ => return Answer::new(202, ""),
        };
        Answer::json(200, json!({"id": message["id"], "result": result})).with("Mcp-Session-Id", "s1")
    });
    let rook = Rook::with_policy("");
    rook.serve(&format!("kind = 'mcp'\nurl = '{}'", web.url));
    rook.agree(&["mcp", "review", "shop"]);
    let mut agent = rook.agent();
    for status in [400, 404, 303, 503] {
        let handle = agent.propose_with("shop_refund", json!({"status": status}));
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), "may or may not");
        assert_eq!(web.take().iter().filter(|seen| seen.body.contains("tools/call")).count(), 1, "{status}");
    }
}

#[test]
fn a_server_that_is_busy_with_a_call_is_waited_for() {
    let fixture = need!(Fixture::new("", ""));
    let mut agent = fixture.rook.agent();
    let pid = agent.attempt("os.getpid()");
    // Longer than an idle server is given to list its tools.
    agent.send("tools/call", json!({"name": "attempt", "arguments": {"code": "time.sleep(8) or 'rested'"}}));
    eventually("it was called", || fixture.calls().contains("rested"));
    fixture.rook.ok(&["connection", "test", "shop"]);
    assert_has!(agent.receive(), "rested");
    assert_eq!(agent.attempt("os.getpid()"), pid);
}
