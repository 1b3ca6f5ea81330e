//! Other MCP servers behind a daemon.

use super::{Agent, Ran, Rook, missing};
use serde_json::{Value, json};

/// `tests/servers/fixture.py` as the connection `shop`, with no prefix and all of its tools attested as reads.
pub struct Fixture {
    pub rook: Rook,
    /// The one that it can write in.
    pub directory: String,
}

pub fn python() -> Option<String> {
    std::env::var("GATEROOK_TEST_PYTHON").ok().or_else(|| missing("Python with the MCP SDK"))
}

pub fn in_tree(path: &str) -> String {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path).display().to_string()
}

impl Fixture {
    pub fn new(policy: &str, mcp: &str) -> Option<Self> {
        let (rook, script) = (Rook::with_policy(policy), in_tree("tests/servers/fixture.py"));
        let directory = rook.write("work/calls", "").trim_end_matches("/calls").to_owned();
        rook.serve(&format!(
            "command = {}\n[connections.shop.mcp]\nprefix = ''\nread = ['{script}']\nwrite = ['{directory}']\n{mcp}",
            json!([python()?, script, directory])
        ));
        rook.ok(&["mcp", "review", "shop", "--reads", "*", "--yes"]);
        Some(Self { rook, directory })
    }

    pub fn define(&self, tools: Value) {
        std::fs::write(format!("{}/tools.json", self.directory), tools.to_string()).unwrap();
    }

    pub fn calls(&self) -> String {
        std::fs::read_to_string(format!("{}/calls", self.directory)).unwrap()
    }
}

impl Rook {
    pub fn with_policy(policy: &str) -> Self {
        let rook = Self::new();
        rook.apply(&format!("[policies.dev]\napproval_wait = '0s'\ncalls_per_minute = 1000000\n{policy}"));
        rook
    }

    /// These lines as the connection `shop`, for the client `agent`.
    pub fn serve(&self, connection: &str) {
        self.apply(&format!(
            "[endpoints.debug]\nenv = 'dev'\nconnections = ['shop']\n[connections.shop]\nenv = 'dev'\n{connection}"
        ));
        self.run(&["client", "add", "agent", "--endpoint", "debug"]);
    }

    /// A command that is answered yes, and has the tests' own PATH.
    #[track_caller]
    pub fn agree(&self, arguments: &[&str]) -> String {
        let mut command = self.operator(&[]);
        command.arg("--yes").args(arguments).env("PATH", std::env::var("PATH").unwrap());
        let ran = Ran::from(command);
        assert_eq!(ran.code, 0, "{arguments:?}: {ran:?}");
        ran.stderr + &ran.stdout
    }
}

impl Agent {
    /// A result in MCP's own shape.
    pub fn relay(&mut self, tool: &str, arguments: Value) -> Value {
        let mut answer = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert!(answer["result"].is_object(), "{answer}");
        answer["result"].take()
    }

    /// Its first block's text.
    pub fn said(&mut self, tool: &str, arguments: Value) -> String {
        self.relay(tool, arguments)["content"][0]["text"].as_str().unwrap().into()
    }

    /// Has the fixture run a line of Python.
    pub fn attempt(&mut self, code: &str) -> String {
        self.said("attempt", json!({"code": code}))
    }
}
