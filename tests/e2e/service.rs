//! The units, and a daemon that has a user of its own. No systemd runs them here.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

#[test]
fn systemd_accepts_the_units() {
    let rook = Rook::homeless();
    let packaged = [
        include_str!("../../packaging/user/gaterook.service"),
        include_str!("../../packaging/system/gaterook.service"),
    ];
    let packaged = packaged.map(|unit| unit.replace("/usr/bin/gaterookd", env!("CARGO_BIN_EXE_gaterookd")));
    let written = [&[][..], &["--system"]].map(|scope| rook.ok(&[&["service", "install", "--print"], scope].concat()));
    for unit in packaged.iter().chain(&written) {
        let mut verify = Command::new("systemd-analyze");
        verify.args(["verify", "--recursive-errors=no", "--man=no", &rook.write("gaterook.service", unit)]);
        let verdict = need!(verify.output().ok().or_else(|| missing("systemd-analyze")));
        assert!(verdict.status.success(), "{unit}\n{}", String::from_utf8_lossy(&verdict.stderr));
    }
}

#[test]
fn the_daemon_says_that_it_is_ready_once_it_answers() {
    let mut rook = Rook::new();
    let socket = rook.home().with_file_name("notify");
    let (manager, mut word) = (UnixDatagram::bind(&socket).unwrap(), [0; 64]);
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    rook.restart_with(&[("NOTIFY_SOCKET", socket.to_str().unwrap())]);
    rook.stop();
    for state in ["READY=1\n", "STOPPING=1\n"] {
        let length = manager.recv(&mut word).unwrap();
        assert_eq!(&word[..length], state.as_bytes());
    }
}

/// Accounts that every Debian has. The daemon's group is its user's.
const DAEMON: u32 = 1;
const OPERATOR: u32 = 2;
const STRANGER: u32 = 3;
const AGENT: u32 = 65534;

struct Machine(tempfile::TempDir);

impl Machine {
    fn shell(&self, user: u32, script: &str) -> Command {
        let is_root = rustix::process::geteuid().is_root();
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        let groups = if user == STRANGER { "--clear-groups".into() } else { format!("--groups={DAEMON}") };
        command.args((!is_root).then_some("-n")).args([
            "setpriv",
            &format!("--reuid={user}"),
            &format!("--regid={user}"),
            &groups,
        ]);
        let prelude = format!("export HOME=$PWD/{user}; gaterook() {{ ./gaterook --sockets run \"$@\"; }}");
        command.args(["sh", "-c", &format!("{prelude}; {script}")]).current_dir(self.0.path());
        command
    }

    fn run(&self, user: u32, script: &str) -> Ran {
        Ran::from(self.shell(user, script))
    }

    #[track_caller]
    fn ok(&self, user: u32, script: &str) -> String {
        let ran = self.run(user, &format!("set -e; {script}"));
        assert_eq!(ran.code, 0, "{script}: {ran:?}");
        ran.stdout
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.run(0, "[ -s 1/pid ] && kill -KILL $(cat 1/pid); rm -rf 1 2 3 65534 run");
    }
}

#[test]
fn an_agent_s_account_can_use_its_endpoint_and_nothing_else() {
    let (database, machine) = (need!(Database::postgres()), Machine(tempfile::tempdir_in("/tmp").unwrap()));
    if machine.run(0, "true").code != 0 {
        return missing("root, or sudo with no password").unwrap_or(());
    }
    fs::set_permissions(machine.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let programs = format!("'{}' '{}'", gaterook().display(), env!("CARGO_BIN_EXE_gaterookd"));
    machine.ok(0, &format!("install {programs} .; for u in 1 2 3 65534; do install -d -m 700 -o $u $u; done; install -d -m 750 -o 1 -g 1 run"));
    for user in [DAEMON, OPERATOR] {
        machine.ok(user, &format!("echo \"{PASSPHRASE}\" >~/passphrase"));
    }
    machine.ok(DAEMON, "./gaterook init --home ~/home --passphrase-file ~/passphrase");
    machine.ok(DAEMON, "./gaterookd --home ~/home --sockets run --passphrase-file ~/passphrase --listen 127.0.0.1:0 >~/log 2>&1 & echo $! >~/pid");
    eventually("the daemon answered", || machine.run(AGENT, "gaterook status").code == 0);

    let operator =
        |command: &str| machine.ok(OPERATOR, &format!("gaterook --passphrase-file ~/passphrase --yes {command}"));
    operator(&format!("connection add shop '{}' --env prod --limit approval_wait=0s", database.url()));
    operator("endpoint add debug --connection shop");
    operator("client add mine --endpoint debug");
    // As `sudo -u agent gaterook …` does, with the operator typing.
    machine.ok(AGENT, &format!("echo \"{PASSPHRASE}\" | gaterook --passphrase-file - --yes client install cursor"));
    let settings: Value = serde_json::from_str(&machine.ok(AGENT, "cat ~/.cursor/mcp.json")).unwrap();
    let entry = &settings["mcpServers"]["gaterook"];
    let words: Vec<_> =
        [&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap()).map(Value::to_string).collect();
    let call = |bridge: &str, tool: &str, sql: &str| {
        let mut bridge = machine.shell(AGENT, bridge).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let meta = json!({"io.modelcontextprotocol/protocolVersion": REVISIONS[4], "io.modelcontextprotocol/clientCapabilities": {}});
        let params = json!({"name": tool, "arguments": {"sql": sql}, "_meta": meta});
        writeln!(
            bridge.stdin.as_ref().unwrap(),
            "{}",
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        )
        .unwrap();
        let answer = BufReader::new(bridge.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        bridge.wait().unwrap();
        Agent::result(&serde_json::from_str(&answer).unwrap())
    };
    assert_eq!(call(&words.join(" "), "sql_query", "SELECT count(*) FROM orders")["rows"], json!([[3]]));
    let handle = call(&words.join(" "), "sql_execute", SHIP)["handle"].take();

    let pid = machine.ok(DAEMON, "cat ~/pid");
    for (script, why) in [
        (format!("gaterook approval approve {handle} --yes"), "passphrase"),
        ("gaterook backup create ~/copy".into(), "system service"),
        ("cat 1/home/gaterook.db".into(), "Permission denied"),
        ("cat 2/.gaterook/clients/mine.grant".into(), "Permission denied"),
        ("rm -f run/admin.sock".into(), "Permission denied"),
        (format!("cat /proc/{}/environ", pid.trim()), "Permission denied"),
    ] {
        assert_has!(machine.run(AGENT, &script).stderr, why);
    }
    machine.ok(0, "install -o 65534 2/.gaterook/clients/mine.grant 65534/.gaterook/clients/");
    assert_has!(call("gaterook bridge --client mine", "sql_query", "SELECT 1"), "another user's");
    assert_has!(machine.run(STRANGER, "gaterook status").stderr, "members of its group");
    assert_eq!(database.edits(), 0);

    operator(&format!("approval approve {handle}"));
    assert_eq!(database.edits(), 1);
    assert_has!(operator(&format!("audit show {handle}")), "the operator (uid 2)");
    assert!(!machine.run(OPERATOR, "gaterook --passphrase-file ~/passphrase doctor").stdout.contains("prod-per-user"));
}
