//! Another MCP server through the gateway, beside the same server alone.

use crate::harness::*;
use crate::{median, report};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

pub fn run() {
    let Some(fixture) = Fixture::new("", "") else { return };
    let mut alone = Command::new(python().unwrap());
    let mut alone = alone
        .args([&in_tree("tests/servers/fixture.py"), &fixture.directory])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) =
        (alone.stdin.take().unwrap(), BufReader::new(alone.stdout.take().unwrap()).lines().skip(1));
    for (what, bytes) in [("100 bytes", 100), ("25 KB", 25_000)] {
        let result = json!({"content": [{"type": "text", "text": "word ".repeat(bytes / 5)}]});
        let call = json!({"id": 1, "method": "tools/call", "params": {"name": "reply", "arguments": result}})
            .to_string()
            + "\n";
        let bare =
            || assert_has!(input.write_all(call.as_bytes()).and_then(|()| output.next().unwrap()).unwrap(), "word");
        report(&format!("{what} each way, the server alone"), median(1001, bare));
        for (mut agent, how) in
            Agent::each(&fixture.rook).into_iter().zip(["the bridge", "HTTP, with a new link each time"])
        {
            report(
                &format!("through {how}"),
                median(1001, || assert_has!(agent.said("reply", result.clone()), "word")),
            );
        }
    }
    drop(input);
    alone.wait().unwrap();

    let tool = |i| json!({"name": format!("job{i}"), "description": "Runs a job. ".repeat(20), "inputSchema": {"properties": {"id": {"type": "string"}}}});
    fixture.define((0..1000).map(tool).collect());
    report("reviewing 1,000 tools", median(1, || drop(fixture.rook.agree(&["mcp", "review", "shop"]))));
    let mut agent = fixture.rook.agent();
    report("listing them", median(21, || assert!(agent.tools().len() > 1000)));
    report("a call among them", median(1001, || assert_has!(agent.said("test_simple_text", json!({})), "simple")));
    report(
        "searching them",
        median(21, || assert_has!(agent.said("search_tools", json!({"query": "job777"})), "job777")),
    );
}
