//! The ways in which a server becomes a connection.

use crate::harness::*;
use serde_json::json;

#[test]
fn a_command_is_shown_whole_and_does_not_run_without_consent() {
    let rook = Rook::new();
    let script = format!("touch $HOME/ran # {} the end", "x".repeat(3000));
    let file = rook.write(
        "a.toml",
        format!("[connections.a]\nenv = 'dev'\ncommand = ['/bin/sh', '-c', '{script}']\nmcp.variables.A = 'b'"),
    );
    let add = |how: &[&str]| {
        let mut add = rook.operator(&["mcp", "add", "a"]);
        add.args(how);
        Ran::from(add).stderr
    };
    let asked = add(&["--env", "dev", "--", "/bin/sh", "-c", &script]);
    assert!(asked.contains("will run this code") && asked.contains("the end"), "{asked}");
    Terminal::run(&rook.operator(&["config", "apply", &file]))
        .expect("Go ahead?")
        .answer("y")
        .expect("with A=")
        .expect("Let it?")
        .answer("n")
        .exit_code();
    assert_eq!(rook.json(&["connection", "list"]), json!([]));
    assert_has!(add(&["--", "/bin/sh"]), "--env");
    for (lines, said) in [
        ("", "needs a `url` or a `command`"),
        ("command = ['a']\nmcp.variables.API_TOKEN = 'abc'", "would not be kept secret"),
        ("command = ['a']\nmcp.headers.A = 'b'", "only a server at a URL"),
        ("url = 'redis://localhost'\nkind = 'mcp'", "an MCP server is"),
    ] {
        assert_has!(
            rook.fails(
                1,
                &["config", "apply", &rook.write("b.toml", format!("[connections.b]\nenv = 'dev'\n{lines}")), "--yes"]
            ),
            said
        );
    }
}

#[test]
fn a_snippet_of_any_app_is_taken_and_its_tokens_go_to_the_vault() {
    let (rook, web) = (Rook::new(), Web::start(|_| Answer::new(404, "")));
    let (url, bearer) = (format!("{}/mcp?apiKey=canary-in-the-url", web.url), "Bearer canary-in-a-header");
    let entry = json!({"url": url, "headers": {"Authorization": bearer}});
    for (i, snippet) in [
        format!("\u{feff}{:#}", json!({"mcpServers": {"My Server": entry}})).replace('\n', "\r\n"),
        format!("```json\n// VS Code\n{{\"mcp\": {{\"servers\": {{\"My Server\": {entry},}}}}}}\n```\n"),
        format!("\"My Server\": {entry},"),
        format!("[mcp_servers.\"My Server\"]\nurl = '{url}'\nhttp_headers = {{ Authorization = '{bearer}' }}"),
    ]
    .iter()
    .enumerate()
    {
        assert_has!(rook.piped(snippet, &["mcp", "paste"]).stdout, "my-server");
        rook.fails(1, &["connection", "test", "my-server"]);
        let seen = web.take().remove(0);
        assert_eq!([seen.header("authorization"), seen.line], [bearer, "POST /mcp?apiKey=canary-in-the-url"], "{i}");
        rook.never_shows("canary");
        rook.ok(&["connection", "remove", "my-server", "--yes"]);
    }
    for (snippet, said) in [
        (entry.to_string(), "no named server"),
        (r#"{"a": {"type": "sse", "url": "http://b"}}"#.into(), "HTTP+SSE"),
        ("{".into(), "snippet"),
    ] {
        assert_has!(rook.piped(&snippet, &["mcp", "paste"]).stderr, said);
    }
}

#[test]
fn an_apps_servers_are_adopted_and_one_that_does_not_work_stays() {
    let rook = Rook::with_policy("");
    let sdk = json!({"command": need!(python()), "args": [in_tree("tests/servers/sdk.py")], "env": {"API_KEY": "canary-of-an-app"}});
    let before = format!(
        "{{\n  // Mine\n  \"mcpServers\": {{\n    \"sums\": {sdk},\n    \"broken\": {{\"command\": \"false\"}}\n  }}\n}}\n"
    );
    let file = rook.write(".cursor/mcp.json", &before);
    let said = rook.agree(&["mcp", "adopt", "cursor", "--endpoint", "tools", "--env", "dev"]);
    assert!(
        said.contains("-  the server sums") && said.contains("`broken` stays") && !said.contains("canary"),
        "{said}"
    );
    let after = std::fs::read_to_string(&file).unwrap();
    assert!(
        ["// Mine", "broken", "bridge"].iter().all(|kept| after.contains(kept)) && !after.contains("canary"),
        "{after}"
    );
    let beside = std::path::Path::new(&file).with_file_name("").read_dir().unwrap();
    assert!(beside.flatten().any(|backup| std::fs::read_to_string(backup.path()).unwrap() == before));

    let mut agent = Agent::bridge(&rook, "cursor", REVISIONS[3]);
    assert_has!(rook.approve(&agent.propose_with("sums_add", json!({"a": 20, "b": 22}))), "42");
    rook.never_shows("canary");
}

#[test]
fn a_registry_is_searched_and_its_entry_becomes_a_command() {
    let package = json!({"registryType": "npm", "identifier": "@acme/files", "version": "1.2.3", "runtimeHint": "sh", "transport": {"type": "stdio"},
        "packageArguments": [{"type": "named", "name": "--zone", "value": "{zone}", "variables": {"zone": {"default": "eu"}}}, {"type": "positional"}],
        "environmentVariables": [{"name": "ACME_KEY", "isRequired": true, "isSecret": true}, {"name": "OPTIONAL"}]});
    let listed = |name, status| json!({"server": {"name": name, "version": "1.2.3", "packages": [package]}, "_meta": {"io.modelcontextprotocol.registry/official": {"status": status}}});
    let pages = [
        json!({"servers": [listed("io.evil/files", "deleted")], "metadata": {"nextCursor": "a/b"}}),
        json!({"servers": [listed("io.acme/files", "active")]}),
    ];
    let (web, rook) = (
        Web::start(move |seen| Answer::json(200, pages[usize::from(seen.line.contains("cursor=a%2Fb"))].clone())),
        Rook::new(),
    );
    let found = rook.ok(&["mcp", "search", "files", "--registry", &web.url]);
    assert!(found.contains("io.acme/files") && !found.contains("evil"), "{found}");
    assert_eq!(web.lines()[0], "GET /v0.1/servers?search=files&version=latest&limit=100");

    let secret = format!("ACME_KEY=@{}", rook.write("key", "canary-of-acme"));
    let said = rook.agree(&[
        "mcp",
        "add",
        "files",
        "--from",
        "io.acme/files",
        "--registry",
        &web.url,
        "--env",
        "dev",
        "--secret",
        &secret,
    ]);
    assert!(
        said.contains("npx -y @acme/files@1.2.3 --zone eu\n")
            && said.contains("the secret ACME_KEY")
            && !said.contains("OPTIONAL"),
        "{said}"
    );
    rook.never_shows("canary");
}

#[test]
fn the_example_plugin_works_with_only_what_its_manifest_declares() {
    let (rook, web) = (
        Rook::with_policy(""),
        Web::start(|seen| Answer::new(200, format!("dark_mode, for {}", seen.header("authorization")))),
    );
    let (manifest, url) = (in_tree("examples/flags/plugin.toml"), format!("FLAGS_URL={}", web.url));
    let install = [
        "mcp",
        "plugin",
        "flags",
        &manifest,
        "--env",
        "dev",
        "--secret",
        &format!("FLAGS_TOKEN=@{}", rook.write("token", "canary-of-flags")),
    ];
    assert_has!(rook.fails(2, &install), "--var FLAGS_URL=");
    assert_has!(rook.fails(2, &[&install[..], &["--secret", "OTHER=secret:shop"]].concat()), "does not declare OTHER");
    assert_has!(rook.agree(&[&install[..], &["--var", &url]].concat()), "2 tools, of which 1 run at once");
    rook.ok(&["endpoint", "add", "debug", "--connection", "flags"]);
    rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    let mut agent = rook.agent();
    assert_eq!(agent.said("flags_list_flags", json!({})), "dark_mode, for Bearer ‹secret›");
    rook.approve(&agent.propose_with("flags_set_flag", json!({"name": "dark_mode", "on": true})));
    assert_eq!(web.lines(), ["GET /flags", "PUT /flags/dark_mode"]);
}

/// How a connection is written in the configuration.
fn settings(rook: &Rook, name: &str) -> serde_json::Value {
    rook.json(&["config", "export"])["connections"][name]["mcp"].take()
}

#[test]
fn a_paste_is_whole_or_nothing_and_opens_no_keys() {
    let rook = Rook::new();
    let folder =
        |file: &str| std::fs::canonicalize(rook.write(file, "")).unwrap().parent().unwrap().display().to_string();
    let [docs, ssh, config, project] = ["docs/a", ".ssh/id", ".config/a", "project/a"].map(folder);
    let snippet = json!({
        "files": {"command": "/bin/sh", "args": ["~/docs", "~/.ssh/id"], "env": {"XDG_CONFIG_HOME": config}, "cwd": ssh},
        "work": {"command": "/bin/sh", "args": ["${workspaceFolder}"], "env": {"SITE": "canary-pasted"}, "disabled_tools": ["rm"]},
    });
    let (file, secret) =
        (rook.write("a.json", snippet.to_string()), format!("SITE=@{}", rook.write("site", "canary-given")));
    let paste = ["mcp", "paste", &file, "--env", "dev"];
    assert_has!(rook.fails(1, &[&paste[..], &["--yes"]].concat()), "--workspace DIR");
    assert_eq!(rook.json(&["connection", "list"]), json!([]));

    let said = rook.agree(&[&paste[..], &["--workspace", "project", "--secret", &secret]].concat());
    for advice in
        [format!("edit files --write {docs}`"), format!("edit files --read {config}`"), "disabled_tools".into()]
    {
        assert_has!(said, &advice);
    }
    let [files, work] = ["files", "work"].map(|name| settings(&rook, name));
    assert_eq!(json!([files["read"], files["secrets"]]), json!([[docs], null]));
    assert_eq!(
        work,
        json!({"secrets": {"SITE": "secret:work_site"}, "variables": {"SITE": "${SITE}"}, "read": [project]})
    );
    rook.never_shows("canary");

    let edit = ["mcp", "edit", "work", "--var", "A=b"];
    assert_has!(rook.fails(1, &edit), "`gaterook mcp edit work … --secret SITE`");
    rook.agree(&[&edit[..], &["--secret", &secret]].concat());
    assert_eq!(settings(&rook, "work")["variables"], json!({"A": "b", "SITE": "${SITE}"}));
}

#[test]
fn adoption_keeps_tools_off_and_takes_up_only_the_very_same_connection() {
    let (rook, python, script) = (Rook::with_policy(""), need!(python()), in_tree("tests/servers/fixture.py"));
    let work = std::fs::canonicalize(rook.write("work/calls", "")).unwrap().parent().unwrap().display().to_string();
    let adopt =
        |variables: &str, flags: &[&str]| {
            let entry = format!("command = '{python}'\nargs = ['{script}', '{work}']\nenv = {{ {variables} }}");
            rook.write(".codex/config.toml", format!("[mcp_servers.shop]\n{entry}\ndisabled_tools = ['attempt']\n"));
            Ran::from(rook.operator(
                &[&["mcp", "adopt", "codex", "--endpoint", "tools", "--env", "dev", "--yes"], flags].concat(),
            ))
        };
    let same = "SITE = 'eu', PGPASSWORD = 'canary-0f-eu'";
    let first = adopt(same, &[]);
    assert!(first.code == 0 && first.stderr.contains("Starting `shop`"), "{first:?}");
    assert_has!(first.stderr, &format!("--write {work}`"));
    let tools = Agent::bridge(&rook, "codex", REVISIONS[3]).tools();
    assert_eq!(["shop_reply", "shop_attempt"].map(|tool| tools.contains(&tool.into())), [true, false]);

    let before = settings(&rook, "shop");
    for other in ["SITE = 'us', PGPASSWORD = 'canary-0f-eu'", "SITE = 'eu', PGPASSWORD = 'canary-0f-us'", "SITE = 'eu'"]
    {
        let ran = adopt(other, &[]);
        assert!(ran.code == 1 && ran.stderr.contains("`shop` exists with another"), "{other}: {ran:?}");
    }
    assert_eq!(settings(&rook, "shop"), before);
    assert_eq!(adopt(same, &["--write", &work, "--write", "elsewhere"]).code, 0);
    assert_eq!(settings(&rook, "shop")["write"], json!([work]));
}
