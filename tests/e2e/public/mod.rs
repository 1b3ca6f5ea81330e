//! Endpoints at a public address. cloudflared and ngrok are played by a stand-in on this machine.

mod app;
mod bounds;
mod consent;
mod tokens;
mod tunnel;

use crate::harness::server::{certificates, free_port};
use crate::harness::*;
use app::{App, Site};
use serde_json::Value;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// A process that ends with its test.
struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A program that passes for either, with its certificates.
pub struct StandIn(TempDir);

impl StandIn {
    pub fn new() -> Option<Self> {
        let (node, stand_in) = (on_path("node")?, Self(certificates()?));
        let (script, directory) = (in_tree("tests/servers/tunnel.mjs"), stand_in.path(""));
        stand_in.script("program", &format!("exec '{}' '{script}' '{directory}' \"$@\"", node.display()));
        stand_in.move_house();
        Some(stand_in)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn script(&self, name: &str, text: &str) -> String {
        std::fs::write(self.path(name), format!("#!/bin/sh\n{text}\n")).unwrap();
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o700)).unwrap();
        self.path(name)
    }

    pub fn program(&self) -> String {
        self.path("program")
    }

    pub fn ca(&self) -> String {
        self.path("ca.crt")
    }

    /// Its next run has another address.
    fn move_house(&self) {
        std::fs::write(self.path("port"), free_port().to_string()).unwrap();
    }

    fn origin(&self) -> String {
        format!("https://localhost:{}", std::fs::read_to_string(self.path("port")).unwrap())
    }

    fn last_run(&self) -> Value {
        std::fs::read_to_string(self.path("runs")).unwrap().lines().last().unwrap().parse().unwrap()
    }

    /// As a proxy that the operator runs.
    fn proxy_to(&self, target: &str) -> Started {
        let proxy = Started(Command::new(self.program()).args(["http", target]).stdout(Stdio::null()).spawn().unwrap());
        eventually("the proxy listened", || self.is_listening());
        proxy
    }

    fn is_listening(&self) -> bool {
        std::net::TcpStream::connect(self.origin().trim_start_matches("https://")).is_ok()
    }
}

/// A daemon with endpoint `debug`, which trusts the stand-in's CA.
struct Stage {
    rook: Rook,
    carrier: StandIn,
    database: Database,
}

impl Stage {
    fn new() -> Option<Self> {
        let (carrier, database) = (StandIn::new()?, Database::sqlite());
        let mut stage = Self { rook: Rook::serving(&database), carrier, database };
        stage.restart();
        Some(stage)
    }

    fn restart(&mut self) {
        self.rook.restart_with(&[("SSL_CERT_FILE", &self.carrier.ca()), ("DAEMONS_OWN", "a secret")]);
    }

    fn start(&self, endpoint: &str, with: &str, more: &[&str]) -> Site {
        let start = ["tunnel", "start", endpoint, "--yes", "--with", with, "--program", &self.carrier.program()];
        Site::from(self.rook.json(&[&start, more].concat()))
    }

    fn publish(&self) -> Site {
        self.start("debug", "cloudflared", &[])
    }

    fn state_of(&self, client: &str) -> String {
        let list = self.rook.ok(&["client", "list"]);
        list.lines().find(|line| line.starts_with(&format!("{client} "))).unwrap().into()
    }

    fn audit(&self) -> String {
        self.rook.ok(&["audit", "export"])
    }
}
