//! A home, its daemon, and the operator's commands.

use super::{Agent, Database, Terminal, eventually};
use gaterook_api::effect::Preview;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub const PASSPHRASE: &str = "the operator's own passphrase";

pub struct Rook {
    directory: TempDir,
    daemon: Option<Child>,
    pub recovery_code: String,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn gaterook() -> PathBuf {
    let program = Path::new(env!("CARGO_BIN_EXE_gaterookd")).with_file_name("gaterook");
    assert!(program.exists(), "run these tests with --workspace, so that both binaries are built");
    program
}

/// Every file under a path, each of which must be private.
pub fn read_all(path: &Path) -> String {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "others can use {}", path.display());
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| read_all(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into(),
    }
}

impl Rook {
    /// A running, unlocked daemon with nothing set up.
    pub fn new() -> Self {
        let mut rook = Self::homeless();
        rook.recovery_code = rook.json(&["init", "--no-keyring"])["recovery_code"].as_str().unwrap().into();
        rook.start();
        rook
    }

    pub fn homeless() -> Self {
        let rook = Self { directory: TempDir::new().unwrap(), daemon: None, recovery_code: String::new() };
        rook.write("passphrase", PASSPHRASE);
        rook.write("log", "");
        rook
    }

    /// Connection `shop`, endpoint `debug` and client `agent`, with calls answering "pending" at once.
    pub fn serving(database: &Database) -> Self {
        Self::serving_with(database, "dev", "", "")
    }

    /// The same, with more lines for the environment's policy and for the connection.
    pub fn serving_with(database: &Database, env: &str, policy: &str, connection: &str) -> Self {
        Self::serving_url(&database.url(), env, policy, connection)
    }

    pub fn serving_url(url: &str, env: &str, policy: &str, connection: &str) -> Self {
        let rook = Self::new();
        rook.apply(&format!(
            "[policies.{env}]\napproval_wait = '0s'\ncalls_per_minute = 100000\n{policy}\n\
             [endpoints.debug]\nenv = '{env}'\nconnections = ['shop']\n\
             [connections.shop]\nurl = '{url}'\nenv = '{env}'\n{connection}"
        ));
        rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
        rook
    }

    pub fn home(&self) -> PathBuf {
        self.directory.path().join("home")
    }

    /// Writes a file beside the home, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, contents)).unwrap();
        path.display().to_string()
    }

    pub fn apply(&self, config: &str) -> Value {
        self.json(&["config", "apply", &self.write("gaterook.toml", config), "--yes"])
    }

    pub fn daemon_command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gaterookd"));
        command.arg("--home").arg(self.home()).args(["--listen", "127.0.0.1:0"]).current_dir(self.directory.path());
        // The tests look for leaks in all that it can say.
        let level = if env!("CARGO_CRATE_NAME") == "bench" { "info" } else { "trace" };
        command.env_clear().env("GATEROOK_LOG", level).env("DBUS_SESSION_BUS_ADDRESS", "unix:path=/none");
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("PATH", "/usr/bin:/bin").stdin(Stdio::null());
        command
    }

    pub fn start(&mut self) {
        self.start_as(self.daemon_command().args(["--passphrase-file", "passphrase"]));
    }

    pub fn restart_with(&mut self, variables: &[(&str, &str)]) {
        self.stop();
        self.start_as(self.daemon_command().args(["--passphrase-file", "passphrase"]).envs(variables.iter().copied()));
    }

    pub fn start_locked(&mut self) {
        self.start_as(&mut self.daemon_command());
    }

    pub fn start_as(&mut self, command: &mut Command) {
        let log = File::options().create(true).append(true).open(self.directory.path().join("log")).unwrap();
        let mut daemon = command.stderr(log).spawn().unwrap();
        eventually("the daemon answered", || {
            assert!(daemon.try_wait().unwrap().is_none(), "the daemon ended: {}", self.log());
            self.without_passphrase(&["status"]).stdout.contains("pid")
        });
        self.daemon = Some(daemon);
    }

    /// The most memory that the daemon has held, where the system says.
    pub fn peak_mib(&self) -> Option<u64> {
        Some(self.figure("VmHWM")? >> 10)
    }

    /// One from the daemon's status in `/proc`.
    pub fn figure(&self, name: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.daemon.as_ref()?.id())).ok()?;
        status.split(&format!("{name}:")).nth(1)?.split_whitespace().next()?.parse().ok()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.daemon.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.daemon.take().unwrap().wait().unwrap().success(), "{}", self.log());
    }

    pub fn crash(&mut self) {
        self.signal(Signal::KILL);
        self.daemon.take().unwrap().wait().unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    /// With no passphrase, and for a user whose own directory is the test's.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(gaterook());
        command.args(arguments).arg("--home").arg(self.home()).current_dir(self.directory.path()).env_clear();
        command.env("DBUS_SESSION_BUS_ADDRESS", "unix:path=/none").env("HOME", self.directory.path());
        command
    }

    pub fn dashboard(&self) -> Terminal {
        let mut dashboard = Terminal::of_size(&self.operator(&["tui"]), 80, 24);
        dashboard.sees("? help").sees("Queue ─");
        dashboard
    }

    pub fn operator(&self, arguments: &[&str]) -> Command {
        self.command(&[arguments, &["--passphrase-file", "passphrase"]].concat())
    }

    pub fn without_passphrase(&self, arguments: &[&str]) -> Ran {
        Ran::from(self.command(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::from(self.operator(arguments))
    }

    pub fn piped(&self, input: &str, arguments: &[&str]) -> Ran {
        let (mut command, (reader, mut writer)) = (self.operator(arguments), std::io::pipe().unwrap());
        writer.write_all(input.as_bytes()).unwrap();
        drop(writer);
        command.stdin(reader);
        Ran::from(command)
    }

    /// Expects that no reply to the operator, log, process argument or file of the home holds this text.
    #[track_caller]
    pub fn never_shows(&self, text: &str) {
        let mut seen = self.log() + &read_all(&self.home());
        for command in [
            "config export",
            "connection list",
            "secret list",
            "approval list --all",
            "audit list --limit 999",
            "audit export",
        ] {
            let command: Vec<_> = command.split(' ').collect();
            seen += &self.ok(&command);
            seen += &self.run(&[&command[..], &["--json"]].concat()).stdout;
        }
        let mut ps = Command::new("ps");
        ps.args(["-ww", "-o", "args=", "-p", &self.pid().as_raw_nonzero().to_string()]);
        seen += &Ran::from(ps).stdout;
        assert_has!(seen, "--listen");
        assert!(!seen.contains(text), "{text} is in: {:?}", seen.lines().find(|line| line.contains(text)));
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "{arguments:?}: {ran:?}");
        ran.stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Expects this exit code, and returns all that was printed.
    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, code, "{arguments:?}: {ran:?}");
        ran.stdout + &ran.stderr
    }

    #[track_caller]
    pub fn approve(&self, handle: &str) -> Value {
        self.json(&["approval", "approve", handle, "--yes"])
    }

    #[track_caller]
    pub fn effect(&self, handle: &str) -> Preview {
        serde_json::from_value(self.json(&["approval", "show", handle])["effect"].take()).unwrap()
    }

    /// Approves a change, and expects it to fail. Returns all that was printed.
    #[track_caller]
    pub fn rolls_back(&self, handle: &str) -> String {
        let printed = self.fails(1, &["approval", "approve", handle, "--yes"]);
        assert_has!(printed, "changed nothing");
        printed
    }

    /// Expects that the request is in this state, and that approving it is refused.
    #[track_caller]
    pub fn cannot_approve(&self, handle: &str, state: &str) {
        assert_has!(self.fails(1, &["approval", "approve", handle, "--yes"]), format!("is {state}"));
    }

    /// The store, as someone who tampers with it would open it.
    pub fn store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home().join("gaterook.db")).unwrap()
    }

    /// What `connection test` says of a URL.
    pub fn test(&self, url: &str) -> String {
        self.run(&["connection", "remove", "shop", "--yes"]);
        let added = self.run(&["connection", "add", "shop", url, "--env", "dev"]);
        assert_eq!(added.code, 0, "{added:?}");
        added.stderr
    }

    pub fn agent(&self) -> Agent {
        Agent::bridge(self, "agent", "2025-11-25")
    }
}

impl From<Command> for Ran {
    fn from(mut command: Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Drop for Rook {
    fn drop(&mut self) {
        if self.daemon.is_some() {
            self.crash();
        } else if self.home().join("daemon.log").exists() {
            self.without_passphrase(&["service", "stop"]);
        }
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
