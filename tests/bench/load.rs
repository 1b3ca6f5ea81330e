//! Loads one tool of any MCP server, on stdio or HTTP, and checks every reply.

use crate::harness::{Http, PATIENCE};
use crate::middle;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// `{n}` stands for a number from 1 to `most`, which changes with each call.
#[derive(Clone)]
pub struct Work {
    pub tool: &'static str,
    pub arguments: String,
    pub expected: String,
    pub most: u64,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub p50: Duration,
    pub p99: Duration,
    pub worst: Duration,
    pub per_second: u64,
}

/// A server that is open, with its tools listed.
pub struct Session {
    channel: Channel,
    pub server: Option<Child>,
    pub list_bytes: usize,
}

enum Channel {
    Stdio(ChildStdin, BufReader<ChildStdout>),
    /// With the start of every request.
    Http(BufReader<TcpStream>, String),
}

impl Work {
    pub fn new(tool: &'static str, arguments: Value, expected: &str, most: u64) -> Self {
        Self { tool, arguments: arguments.to_string(), expected: expected.into(), most }
    }

    fn fill(&self, template: &str, id: u64) -> String {
        template.replace("{n}", &(1 + id * 2_654_435_761 % self.most).to_string())
    }
}

impl Run {
    pub fn of(mut times: Vec<Duration>, took: Duration) -> Self {
        times.sort();
        let per_second = (times.len() as f64 / took.as_secs_f64()) as u64;
        Self {
            p50: times[times.len() / 2],
            p99: times[times.len() * 99 / 100],
            worst: times[times.len() - 1],
            per_second,
        }
    }

    pub fn middle(runs: &[Self]) -> Self {
        let of = |part: fn(&Self) -> Duration| middle(runs.iter().map(part).collect());
        Self {
            p50: of(|it| it.p50),
            p99: of(|it| it.p99),
            worst: of(|it| it.worst),
            per_second: middle(runs.iter().map(|it| it.per_second).collect()),
        }
    }
}

fn line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    assert!(reader.read_line(&mut line).unwrap() > 0, "the server hung up");
    line
}

impl Channel {
    fn http(address: &str, head: String) -> Self {
        let started = Instant::now();
        let stream = loop {
            match TcpStream::connect(address) {
                Ok(stream) => break stream,
                Err(cause) => assert!(started.elapsed() < PATIENCE, "{cause}"),
            }
            std::thread::sleep(Duration::from_millis(1));
        };
        stream.set_nodelay(true).unwrap();
        Self::Http(BufReader::with_capacity(1 << 16, stream), head)
    }

    fn send(&mut self, message: String) {
        match self {
            Self::Stdio(input, _) => input.write_all((message + "\n").as_bytes()),
            Self::Http(stream, head) => stream
                .get_mut()
                .write_all(format!("{head}Content-Length: {}\r\n\r\n{message}", message.len()).as_bytes()),
        }
        .unwrap();
    }

    fn message(&mut self) -> String {
        let (stream, head) = match self {
            Self::Stdio(_, output) => return line(output),
            Self::Http(stream, head) => (stream, head),
        };
        let (status, mut length, mut body) = (line(stream), Some(0), String::new());
        while let Some((name, value)) = line(stream).split_once(':') {
            match &*name.to_ascii_lowercase() {
                "content-length" => length = value.trim().parse().ok(),
                "transfer-encoding" => length = None,
                "mcp-session-id" if !head.contains("Mcp-Session") => *head += &format!("Mcp-Session-Id:{value}"),
                _ => {}
            }
        }
        loop {
            let size = length.unwrap_or_else(|| u64::from_str_radix(line(stream).trim(), 16).unwrap());
            stream.take(size).read_to_string(&mut body).unwrap();
            if length.is_some() || line(stream).is_empty() || size == 0 {
                break;
            }
        }
        assert!(status.starts_with("HTTP/1.1 20"), "{status}{body}");
        let event = (!body.starts_with('{')).then(|| body.lines().rev().find_map(|line| line.strip_prefix("data:")));
        event.flatten().map(Into::into).unwrap_or(body)
    }

    /// With its id, and when it came, which is before it is checked.
    fn reply(&mut self) -> (u64, String, Instant) {
        #[derive(serde::Deserialize)]
        struct Reply {
            id: Option<u64>,
            result: Option<Outcome>,
        }
        #[derive(serde::Deserialize)]
        struct Outcome {
            #[serde(default, rename = "isError")]
            is_error: bool,
        }
        loop {
            let (text, came) = (self.message(), Instant::now());
            match serde_json::from_str(&text).unwrap() {
                Reply { id: Some(id), result: Some(Outcome { is_error: false }) } => return (id, text, came),
                Reply { id, .. } => assert!(id.is_none(), "{text:.400}"),
            }
        }
    }

    fn pump(&mut self, work: &Work, in_flight: usize, until: Instant) -> Vec<Duration> {
        let (mut waiting, mut times) = (Vec::new(), Vec::new());
        loop {
            while waiting.len() < in_flight && (Instant::now() < until || times.len() + waiting.len() == 0) {
                let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
                let params = format!(r#"{{"name":"{}","arguments":{}}}"#, work.tool, work.fill(&work.arguments, id));
                waiting.push((id, Instant::now()));
                self.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#));
            }
            if waiting.is_empty() {
                return times;
            }
            let (id, text, came) = self.reply();
            assert!(text.contains(&work.fill(&work.expected, id)), "{text:.400}");
            times.push(came - waiting.swap_remove(waiting.iter().position(|(it, _)| *it == id).unwrap()).1);
        }
    }
}

impl Session {
    pub fn stdio(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::with_capacity(1 << 16, server.stdout.take().unwrap());
        Self::open(Channel::Stdio(server.stdin.take().unwrap(), output), Some(server))
    }

    /// With the command that serves it, unless that is running.
    pub fn http(Http { address, path, token }: &Http, command: Option<&mut Command>) -> Self {
        let server =
            command.map(|it| it.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let login = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\n{login}Content-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-06-18\r\n"
        );
        Self::open(Channel::http(address, head), server)
    }

    fn open(mut channel: Channel, server: Option<Child>) -> Self {
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}});
        channel.send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).to_string());
        channel.reply();
        channel.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string());
        if matches!(channel, Channel::Http(..)) {
            channel.message();
        }
        channel.send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}).to_string());
        Self { list_bytes: channel.reply().1.len(), channel, server }
    }

    /// On stdio the calls share its one pipe. On HTTP each in flight has a link and a thread.
    pub fn run(&mut self, work: &Work, in_flight: usize, seconds: f64) -> Run {
        let (started, length) = (Instant::now(), Duration::from_secs_f64(seconds));
        let times = match &mut self.channel {
            Channel::Http(stream, head) => std::thread::scope(|scope| {
                let (address, head) = (stream.get_ref().peer_addr().unwrap().to_string(), &*head);
                let pump = move || Channel::http(&address, head.clone()).pump(work, 1, started + length);
                let threads = Vec::from_iter((0..in_flight).map(|_| scope.spawn(pump.clone())));
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            }),
            stdio => stdio.pump(work, in_flight, started + length),
        };
        Run::of(times, started.elapsed())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            let _ = (server.kill(), server.wait());
        }
    }
}

/// PostgreSQL's own load tool, as the floor.
pub fn pgbench(url: &str, sql: &str, most: u64, clients: usize, seconds: u64) -> Run {
    let directory = tempfile::tempdir().unwrap();
    let script = format!(
        "\\set n random(1, {most})\n\\set k :n * 1000\n{};\n",
        sql.replace("{n}000", ":k").replace("{n}499", ":k + 499").replace("{n}", ":n")
    );
    std::fs::write(directory.path().join("script"), script).unwrap();
    let mut pgbench = Command::new("pgbench");
    pgbench
        .args(["-n", "-l", "-f", "script", "-c", &clients.to_string(), "-T", &seconds.to_string(), url])
        .current_dir(&directory);
    let child = pgbench.stdout(Stdio::null()).spawn().unwrap();
    let log = directory.path().join(format!("pgbench_log.{}", child.id()));
    assert!(child.wait_with_output().unwrap().status.success());
    let micros = |line: &str| Duration::from_micros(line.split(' ').nth(2).unwrap().parse().unwrap());
    Run::of(std::fs::read_to_string(log).unwrap().lines().map(micros).collect(), Duration::from_secs(seconds))
}
