//! A scripted MCP client. It starts the bridge as an AI app would, and can print what passes.

use crate::failed;
use crate::terminal::print;
use gaterook_api::show::quoted;
use gaterook_api::{Failure, FailureKind};
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Child, Command};

pub struct Agent {
    to_bridge: PipeWriter,
    from_bridge: BufReader<PipeReader>,
    bridge: Child,
    requests: u32,
    is_aloud: bool,
}

impl Agent {
    pub fn connect(settings: &Value, is_aloud: bool) -> Result<Self, Failure> {
        let entry = &settings["mcpServers"]["gaterook"];
        let start = || {
            let ((its_input, to_bridge), (from_bridge, its_output)) = (io::pipe()?, io::pipe()?);
            let bridge = Command::new(entry["command"].as_str().unwrap_or_default())
                .args(entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str))
                .env_clear()
                .stdin(its_input)
                .stdout(its_output)
                .spawn()?;
            let mut agent = Self { to_bridge, from_bridge: BufReader::new(from_bridge), bridge, requests: 0, is_aloud };
            let client = json!({"name": "gaterook-demo", "version": env!("CARGO_PKG_VERSION")});
            agent.request(
                "initialize",
                json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
            )?;
            writeln!(agent.to_bridge, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
            Ok(agent)
        };
        start().map_err(failed("start the bridge"))
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, Failure> {
        let asked = format!("agent → {tool} {}", arguments["sql"].as_str().unwrap_or_default());
        let answer =
            self.request("tools/call", json!({"name": tool, "arguments": arguments})).map_err(failed("call a tool"))?;
        let text = answer["result"]["content"][0]["text"].as_str().unwrap_or_default();
        let result: Value = serde_json::from_str(text).map_err(|_| FailureKind::Failed.because(&answer))?;
        let rows =
            result["rows"].as_array().map(|rows| rows.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"));
        if self.is_aloud {
            print(format_args!("{}\n{}", asked.trim_end(), quoted(rows.as_deref().unwrap_or(text))));
        }
        Ok(result)
    }

    fn request(&mut self, method: &str, params: Value) -> io::Result<Value> {
        self.requests += 1;
        writeln!(
            self.to_bridge,
            "{}",
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params})
        )?;
        let mut line = String::new();
        self.from_bridge.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.bridge.kill();
        let _ = self.bridge.wait();
    }
}
