//! From nothing to a first answer, and every example in the help.

use crate::harness::*;
use serde_json::json;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

#[test]
fn init_walks_a_person_to_a_first_answer() {
    let (database, rook) = (need!(Database::postgres()), Rook::homeless());
    let mut terminal = Terminal::run(&rook.command(&["init", "--no-keyring", "--listen", "127.0.0.1:0"]));
    terminal.expect("Choose").answer_unseen(PASSPHRASE).expect("Once more").answer_unseen(PASSPHRASE);
    terminal.expect("Recovery code").expect("empty to skip").answer("nonsense").expect("must start with");
    for password in ["wrong", PASSWORD] {
        terminal
            .expect("empty to skip")
            .answer(&database.url_without_password())
            .expect("A name for it [")
            .answer("shop");
        terminal.expect("Password for").answer_unseen(password);
        if password != PASSWORD {
            terminal.expect("authentication failed").expect("all the same?").answer("");
        }
    }
    terminal.expect("answers: PostgreSQL").expect("[dev]").answer("").expect("Which AI app").answer("cursor");
    assert_eq!(terminal.expect("+").expect("Make this change?").answer("y").expect("gaterook tui").exit_code(), 0);
    assert!(!terminal.screen().contains("canary"));
    drop(terminal);
    assert_eq!(Agent::bridge(&rook, "cursor", REVISIONS[3]).query("SELECT count(*) FROM orders")["rows"], json!([[3]]));
}

#[test]
fn init_takes_flags_and_the_daemon_starts_and_stops_by_command() {
    let (database, rook) = (Database::sqlite(), Rook::homeless());
    assert_has!(rook.fails(2, &["init", "--url", "postgres://app@db.invalid/shop"]), "--env");
    assert_has!(rook.fails(4, &["service", "start"]), "gaterook init");
    let listen = ["--listen", "127.0.0.1:0"];
    let wrong = [&["init", "--no-keyring", "--url", "sqlite:typo.db", "--app", "zed"], &listen[..]].concat();
    assert_has!(rook.fails(1, &wrong), "again to go on");
    rook.ok(&["init", "--url", &database.url(), "--app", "zed"]);
    assert_has!(rook.fails(1, &["init"]), "already");
    let mut agent = Agent::bridge(&rook, "zed", REVISIONS[3]);
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));

    rook.ok(&["service", "stop"]);
    assert_has!(rook.fails(4, &["connection", "list"]), "gaterook service start");
    assert_has!(agent.query("SELECT 1"), "gaterook service start");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert_has!(
        rook.fails(1, &["service", "start", "--listen", &taken.local_addr().unwrap().to_string()]),
        "choose another"
    );
    assert_has!(rook.without_passphrase(&[&["service", "start"], &listen[..]].concat()).stderr, "locked");
    assert_eq!(rook.json(&["service", "start"])["locked"], false);
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
}

/// The examples under a command and all below it, each of which must have one.
fn examples(rook: &Rook, path: &[&str]) -> BTreeSet<String> {
    let help = rook.without_passphrase(&[path, &["--help"]].concat()).stdout;
    let section = |name| help.lines().skip_while(move |line| *line != name).skip(1).take_while(|line| !line.is_empty());
    let mut found: BTreeSet<_> = section("Examples:").map(|line| line.trim().to_owned()).collect();
    assert!(!found.is_empty(), "{path:?} has no example");
    let below =
        section("Commands:").filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    below.filter(|name| *name != "help").for_each(|name| found.extend(examples(rook, &[path, &[name]].concat())));
    found
}

#[test]
fn each_help_has_an_example_that_runs() {
    const STORY: &str = include_str!("../../gaterook-cli/src/examples.txt");
    let (database, notes, rook) = (need!(Database::postgres()), Database::sqlite(), Rook::homeless());
    assert_eq!(examples(&rook, &[]), STORY.lines().map(String::from).collect());

    database.run("CREATE FUNCTION order_total() RETURNS int LANGUAGE sql AS 'SELECT 1'");
    let (_, url) = database.new_login("a first password");
    let [here, bin] = ["", "bin"].map(|name| rook.home().with_file_name(name));
    std::fs::copy(notes.url().trim_start_matches("sqlite:"), here.join("notes.db")).unwrap();
    rook.write("password.txt", "a first password");
    rook.write(".env", "DB_ARCHIVE=sqlite:notes.db");
    rook.write("openapi.yaml", include_str!("../cases/billing.yaml"));
    let sshd = need!(Sshd::new());
    let host = format!(
        "{} --ssh-config /dev/null --key-file {} --host-key {}",
        sshd.url(),
        sshd.path("client"),
        sshd.fingerprint("host")
    );
    let (files, tickets) =
        (need!(node_module("@modelcontextprotocol/server-filesystem/dist/index.js")), Issuer::start().web);
    let registry = Web::start(|_| Answer::json(200, json!({"servers": []})));
    let servers = json!({"sums": {"command": need!(python()), "args": [in_tree("tests/servers/sdk.py")]}});
    rook.write(".config/zed/settings.json", json!({"context_servers": servers}).to_string());
    rook.write("snippet.json", r#"{"mcpServers": {"quiet": {"command": "true"}}}"#);
    rook.write("docs/note", "");
    let plugin = format!("{} --secret FLAGS_TOKEN=@password.txt", in_tree("examples/flags/plugin.toml"));
    let browser = r#"exec node -e 'fetch(process.argv[1])' "$1""#.to_owned();
    let wrapper = format!("exec '{}' --home home --passphrase-file passphrase --yes \"$@\"", gaterook().display());
    // No test may reach the real service manager. This one only starts the daemon, as it would be asked to.
    let manager = format!(
        "case $* in *restart*|bootstrap*) '{}' --home home --listen 127.0.0.1:0 >log 2>&1 & echo $! >pid;; *disable*|bootout*) kill $(cat pid);; esac",
        env!("CARGO_BIN_EXE_gaterookd")
    );
    for (name, script) in
        [("gaterook", &wrapper), ("systemctl", &manager), ("launchctl", &manager), ("browser", &browser)]
    {
        std::fs::set_permissions(
            rook.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n")),
            PermissionsExt::from_mode(0o700),
        )
        .unwrap();
    }
    let carrier = need!(crate::public::StandIn::new());
    std::fs::copy(carrier.program(), bin.join("cloudflared")).unwrap();
    let mut handles = [String::new(), String::new()];
    for example in STORY.lines() {
        if example.contains("approval watch") {
            let mut agent = Agent::bridge(&rook, "editor", REVISIONS[3]);
            rook.apply("[policies.dev]\napproval_wait = '0s'");
            handles = [agent.propose(SHIP), agent.propose("DELETE FROM orders")];
        }
        // What a person would type in, or have a value of their own for.
        let line = example
            .replace("postgres://app@localhost/shop", &format!("{url} --password-file password.txt"))
            .replace("ssh://web1", &host)
            .replace("npx -y @modelcontextprotocol/server-filesystem", &format!("node {files}"))
            .replace("https://tickets.example.com", &tickets.url)
            .replace("https://registry.example.com", &registry.url)
            .replace("flags/plugin.toml", &plugin)
            .replace("d2rvo8dvk00scj3t", &handles[0])
            .replace("d2rvpe6m000tq4hb", &handles[1])
            .replace("init", "init --no-keyring")
            .replace("key passphrase", "key passphrase --new-passphrase-file passphrase")
            .replace("service start", "service start --listen 127.0.0.1:0");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("umask 077; chmod 600 passphrase; exec {line}")])
            .current_dir(&here)
            .env_clear()
            .env("HOME", &here);
        shell
            .env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()))
            .env("BROWSER", "browser")
            .env("SSL_CERT_FILE", carrier.ca())
            .env("DB_MORE", "sqlite:notes.db");
        match example {
            "gaterook tui" => _ = Terminal::of_size(&shell, 80, 24).sees("? help"),
            "gaterook approval watch" => _ = Terminal::run(&shell).expect(&handles[0]),
            _ => {
                let ran = Ran::from(shell);
                assert_eq!(ran.code, 0, "{line}: {ran:?}");
            }
        }
    }
}
