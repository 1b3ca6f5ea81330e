//! AI apps' settings are edited as a careful person would.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

fn install(app: &str) -> [&str; 6] {
    ["client", "install", app, "--endpoint", "debug", "--yes"]
}

fn live_clients(rook: &Rook) -> Vec<Value> {
    let clients = rook.json(&["client", "list"]);
    clients.as_array().unwrap().iter().filter(|it| it["revoked_at"].is_null()).map(|it| it["name"].clone()).collect()
}

#[test]
fn each_app_gets_its_own_shape_in_its_own_place() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let desktop = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    for (app, file, table, transport) in [
        ("claude-code", ".claude.json", "mcpServers", Some("stdio")),
        ("claude-desktop", &format!("{desktop}/Claude/claude_desktop_config.json"), "mcpServers", None),
        ("copilot", ".copilot/mcp-config.json", "mcpServers", Some("stdio")),
        ("cursor", ".cursor/mcp.json", "mcpServers", Some("stdio")),
        ("gemini-cli", ".gemini/settings.json", "mcpServers", None),
        ("vscode", &format!("{desktop}/Code/User/mcp.json"), "servers", Some("stdio")),
        ("windsurf", ".config/devin/mcp_config.json", "mcpServers", None),
        ("zed", ".config/zed/settings.json", "context_servers", None),
    ] {
        rook.ok(&install(app));
        let settings: Value = serde_json::from_slice(&fs::read(rook.home().with_file_name(file)).unwrap()).unwrap();
        let entry = &settings[table]["gaterook"];
        assert_eq!(entry["args"], json!(["bridge", "--home", rook.home(), "--client", app]));
        assert_eq!((entry["type"].as_str(), &entry["command"]), (transport, &json!(gaterook())));
        assert_eq!(Agent::bridge(&rook, app, REVISIONS[3]).query("SELECT 1")["rows"], json!([[1]]));
    }
    assert_has!(rook.ok(&["client", "install", "codex", "--print"]), "[mcp_servers.gaterook]\ncommand = ");
    assert!(!rook.home().with_file_name(".codex").exists());
    assert_eq!(rook.json(&["client", "install", "--print"])["mcpServers"]["gaterook"]["args"][4], "other");
}

#[test]
fn all_else_in_the_file_stays_as_it_was() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let zed = "// Mine\n{\n\t\"theme\": \"Ayu\", /* dark */\n\t\"size\": 1.50,\n\t\"context_servers\": {\n\t\t// Work\n\t\t\
               \"other\": { \"command\": \"é\\u00e9\" }, // keep\n\t},\n}\n";
    let codex = "# Mine\nfoo.a = 1\nmodel   = 'canary'\nfoo.c = 3\n\n[mcp_servers.other] # work\ncommand = \"a\"\nargs = [ 'b',\n  'c' ]\n\n# Last\n[tui]\nx = 1\n# y = 2\n";
    for (app, name, clean) in [("zed", ".config/zed/settings.json", zed), ("codex", ".codex/config.toml", codex)] {
        for original in [clean.into(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
            let (file, link) = (rook.write("dotfiles/settings", &original), rook.write(name, ""));
            fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink(&file, &link)).unwrap();
            fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
            let diff = rook.fails(2, &install(app)[..5]);
            assert!(diff.contains("\n+") && !diff.contains("keep") && !diff.contains("canary"), "{diff}");
            assert_eq!((fs::read_to_string(&file).unwrap(), live_clients(&rook).len()), (original.clone(), 1));

            let said = rook.ok(&install(app));
            let backup = said.split("is in ").nth(1).unwrap().split(".\n").next().unwrap();
            assert_eq!(fs::read_to_string(backup).unwrap(), original);
            let edited = fs::read_to_string(&file).unwrap();
            let mut lines = edited.split_inclusive('\n');
            assert!(original.split_inclusive('\n').all(|line| lines.any(|it| it == line)), "{edited}");
            assert!(
                edited.contains("bridge") && (!edited.contains('\r') || !edited.replace("\r\n", "").contains('\n'))
            );
            assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);

            let mut agent = Agent::bridge(&rook, app, REVISIONS[3]);
            assert_has!(rook.ok(&install(app)), "needs no change");
            assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
            rook.ok(&["client", "uninstall", app, "--yes"]);
            assert_eq!(agent.query("SELECT 1")["status"], "refused");
            assert_eq!(fs::read_to_string(&file).unwrap(), original);
            fs::remove_file(link).unwrap();
        }
    }
}

#[test]
fn a_file_that_cannot_be_edited_safely_is_left_alone() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    for (app, text, why) in [
        ("cursor", &b"{\n\"mcpServers\": {\"a\": \"canary\" \"b\": 1}}"[..], "line 2"),
        ("cursor", b"[]", "not a JSON object"),
        ("cursor", b"{\"mcpServers\": []}", "not an object"),
        ("cursor", b"{\"mcpServers\": {}, \"mcpServers\": {}}", "twice"),
        ("cursor", b"{\"mcpServers\": {\"gaterook\": {\"command\": \"mine\"}}}", "not a Gaterook bridge"),
        ("cursor", b"\xff\xfe{\0}\0", "UTF-8"),
        ("cursor", &b"[".repeat(100_000), "left alone"),
        ("codex", b"a = 1\ntoken = canary", "line 2"),
        ("codex", b"mcp_servers = 1", "not a table"),
    ] {
        let file = rook.write("settings", text);
        let said = rook.fails(1, &[&install(app)[..], &["--file", &file]].concat());
        assert!(said.contains(why) && !said.contains("canary"), "{said}");
        assert_eq!(fs::read(file).unwrap(), text);
    }
    assert_eq!(live_clients(&rook), ["agent"]);
    rook.ok(&install("cursor"));
    assert_has!(rook.fails(1, &["client", "uninstall", "cursor", "--file", "typo.json", "--yes"]), "no client");
    assert_eq!(live_clients(&rook), ["agent", "cursor"]);
    rook.write(".cursor/mcp.json", "{");
    assert_has!(rook.fails(1, &["client", "uninstall", "cursor", "--yes"]), "Revoked");
    assert_eq!(live_clients(&rook), ["agent"]);
}

#[test]
fn the_inspector_connects_with_the_file_that_was_written() {
    let node = need!(std::env::var("GATEROOK_TEST_INSPECTOR").ok().or_else(|| missing("the MCP Inspector")));
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.ok(&install("cursor"));
    let mut inspector = Command::new(node);
    inspector.args(["--cli", "--config"]).arg(rook.home().with_file_name(".cursor/mcp.json"));
    inspector.args(["--server", "gaterook", "--method", "tools/call", "--tool-name", "sql_query", "--tool-arg"]);
    inspector
        .arg("sql=SELECT status FROM orders")
        .env("MCP_INSPECTOR_SECRET_STORE", "memory")
        .env("HOME", rook.home().with_file_name(""));
    let ran = Ran::from(inspector);
    assert!(ran.code == 0 && ran.stdout.contains("pending"), "{ran:?}");
}
