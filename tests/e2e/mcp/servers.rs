//! Real servers, of each era and on each transport.

use crate::harness::server::{MCP_OVER_HTTP, free_port};
use crate::harness::*;
use serde_json::json;

fn everything() -> Option<String> {
    node_module("@modelcontextprotocol/server-everything/dist/index.js")
}

fn offer(rook: &Rook, how: &[&str]) -> String {
    rook.run(&["connection", "remove", "shop", "--yes"]);
    rook.agree(&[&["mcp", "add", "shop", "--env", "dev"], how].concat());
    rook.agree(&["mcp", "review", "shop", "--reads", "*"]);
    rook.apply("[endpoints.debug]\nenv = 'dev'\nconnections = ['shop']");
    rook.run(&["client", "add", "agent", "--endpoint", "debug"]);
    rook.ok(&["connection", "test", "shop"])
}

#[test]
fn server_everything_works_for_clients_of_either_era() {
    let rook = Rook::with_policy("");
    let token = rook.write("token", "canary-of-everything");
    let how = [
        "--secret",
        &format!("API_TOKEN=@{token}"),
        "--resources",
        "true",
        "--prompts",
        "true",
        "--",
        "node",
        &need!(everything()),
        "stdio",
    ];
    assert_has!(offer(&rook, &how), "2025-11-25");
    for mut agent in Agent::each(&rook) {
        assert_has!(agent.said("shop_get_sum", json!({"a": 1, "b": 2})), "is 3");
        assert_has!(agent.said("shop_get_sum", json!({"a": "1", "b": 2})), "`arguments/a`");
        assert_eq!(agent.relay("shop_get_tiny_image", json!({}))["content"][1]["type"], "image");
        assert!(
            agent.relay("shop_get_structured_content", json!({"location": "Chicago"}))["structuredContent"]["humidity"]
                .is_number()
        );
        let variables: serde_json::Value = serde_json::from_str(&agent.said("shop_get_env", json!({}))).unwrap();
        assert_eq!(
            Vec::from_iter(variables.as_object().unwrap().keys()),
            ["API_TOKEN", "HOME", "LANG", "PATH", "TMPDIR"]
        );
        assert_eq!(variables["API_TOKEN"], "‹secret›");

        let uri = agent.request("resources/list", json!({}))["result"]["resources"][0]["uri"].take();
        assert!(agent.request("resources/read", json!({"uri": uri}))["result"]["contents"][0]["text"].is_string());
        assert_has!(
            agent.request("prompts/get", json!({"name": "shop_args-prompt", "arguments": {"city": "Oslo"}})),
            "Oslo"
        );
        assert!(agent.opening["capabilities"]["prompts"].is_object() && !agent.heard.contains("outputSchema"));
    }
    rook.never_shows("canary");
}

#[test]
fn server_filesystem_runs_by_npx_and_cannot_read_the_home_even_if_told_to() {
    let (rook, modules) = (Rook::with_policy(""), need!(node_module("")));
    let note = rook.write("docs/note.txt", "hello");
    let all = rook.home().with_file_name("").display().to_string();
    let prefix = modules.trim_end_matches("/node_modules/");
    // To make a file it lists each folder from the nearest that it was given, and one that holds the home cannot be listed.
    let docs = note.trim_end_matches("/note.txt");
    offer(&rook, &["--write", &all, "--", "npx", "--offline", "--prefix", prefix, "mcp-server-filesystem", &all, docs]);
    let mut agent = rook.agent();
    assert_eq!(agent.said("shop_read_text_file", json!({"path": note})), "hello");
    agent.relay("shop_write_file", json!({"path": note.replace("note", "new"), "content": "written"}));
    assert_eq!(std::fs::read_to_string(note.replace("note", "new")).unwrap(), "written");
    for file in ["gaterook.db", "clients/agent.grant", "audit.head"]
        .map(|name| rook.home().join(name))
        .iter()
        .filter(|file| file.exists())
    {
        assert_has!(agent.said("shop_read_text_file", json!({"path": file})), "EACCES");
    }
    assert_has!(agent.heard, "EACCES");
    assert_has!(agent.said("shop_list_directory", json!({"path": rook.home()})), "EACCES");
    assert_has!(
        rook.ok(&["connection", "show", "shop"]),
        if cfg!(target_os = "linux") { "Landlock" } else { "sandbox-exec" }
    );
}

#[test]
fn servers_on_the_official_sdks_work_on_stdio_and_over_http() {
    let (rook, python, modules) = (Rook::with_policy(""), need!(python()), need!(node_module("")));
    let (sdk, modern, node) = (
        in_tree("tests/servers/sdk.py"),
        in_tree("tests/servers/modern.mjs"),
        modules.trim_end_matches("/node_modules/"),
    );
    let (sum, greeting) =
        (("shop_add", json!({"a": 2, "b": 3}), "5"), ("shop_greet", json!({"region": " Köln"}), "Hello,  Köln"));
    for (command, (tool, arguments, said), revision) in
        [([&python, &sdk], sum, "2025-11-25"), ([&"node".into(), &modern], greeting, "2026-07-28")]
    {
        let (port, line) = (free_port(), format!("{} {} $PORT", command[0], command[1]));
        let (server, url) = (need!(MCP_OVER_HTTP.try_start(port, &line)), format!("http://127.0.0.1:{port}/mcp"));
        for how in [
            &["--var", &format!("GATEROOK_TEST_NODE={node}"), "--read", node, "--", command[0], command[1]][..],
            &[&url],
        ] {
            assert_has!(offer(&rook, how), if how.len() == 1 { "2026-07-28" } else { revision });
            Agent::each(&rook).iter_mut().for_each(|agent| assert_eq!(agent.said(tool, arguments.clone()), said));
        }
        drop(server);
        assert!(rook.agent().tools().contains(&tool.into()));
    }
}

#[test]
fn a_server_that_has_forgotten_its_session_gets_a_new_one() {
    // It would listen on every interface.
    const LOOPBACK: &str = "const { prototype } = require('net').Server, { listen } = prototype;
        prototype.listen = function (port, ...rest) { return listen.call(this, port, '127.0.0.1', ...rest) }";
    let (rook, port) = (Rook::with_policy(""), free_port());
    let line = format!(
        "env PORT=$PORT node --require {} {} streamableHttp",
        rook.write("loopback.cjs", LOOPBACK),
        need!(everything())
    );
    let server = need!(MCP_OVER_HTTP.try_start(port, &line));
    assert_has!(offer(&rook, &[&format!("http://127.0.0.1:{port}/mcp")]), "2025-11-25");
    let mut agent = rook.agent();
    let slow = json!({"name": "shop_trigger_long_running_operation", "arguments": {"duration": 0.2, "steps": 2}, "_meta": {"progressToken": 1}});
    assert_has!(agent.request("tools/call", slow), "completed");
    assert_eq!(agent.notifications.iter().filter(|told| told["method"] == "notifications/progress").count(), 2);
    drop(server);
    let _server = need!(MCP_OVER_HTTP.try_start(port, &line));
    assert_has!(agent.said("shop_echo", json!({"message": "again"})), "again");
}
