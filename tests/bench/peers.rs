//! Gaterook beside the fastest unguarded servers and the floor. Only its budgets are raised.

use crate::harness::server::{POSTGRES, free_port};
use crate::harness::*;
use crate::load::{Run, Session, Work, pgbench};
use crate::middle;
use serde_json::{Value, json};
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

pub const POINT: &str = "SELECT * FROM customers WHERE id = {n}";
pub const ROWS: &str = "SELECT * FROM orders WHERE id BETWEEN {n}000 AND {n}499 ORDER BY id";
pub const BUDGETS: &str =
    "calls_per_minute = 100000000\nmax_concurrent = 16\nmax_rows = 1000\nmax_result_bytes = 1048576";
/// Each takes its turn in every round, so that a slow spell of the machine falls on all.
const ROUNDS: usize = 5;

struct Row {
    name: &'static str,
    session: Session,
    /// A small call, and for a database a large one.
    works: Vec<Work>,
    start: Duration,
    idle_mib: u64,
    runs: [Vec<Run>; 3],
}

fn resident_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

impl Row {
    fn new(name: &'static str, works: Vec<Work>, daemon: Option<&Rook>, open: impl Fn() -> Session) -> Self {
        let start = |_| {
            let (started, _session) = (Instant::now(), open());
            started.elapsed()
        };
        let (start, session) = (middle((0..7).map(start).collect()), open());
        std::thread::sleep(Duration::from_millis(200));
        let daemon = daemon.map(|rook| rook.pid().as_raw_pid() as u32);
        let idle_mib = session.server.iter().map(|it| it.id()).chain(daemon).map(resident_kib).sum::<u64>() >> 10;
        Self { name, session, works, start, idle_mib, runs: Default::default() }
    }

    fn run(&self, which: usize) -> Run {
        Run::middle(&self.runs[which])
    }
}

pub fn shop(set_up: &str) -> Option<(server::Server, Database)> {
    let server = POSTGRES.start(&format!("echo 'shared_buffers = 512MB' >>data/postgresql.conf\n{set_up}"))?;
    let database = Engine::Postgres.empty_on(&server, "shop").with(include_str!("peers/shop.sql"));
    Some((server, database))
}

pub fn gateway(env: &str, connection: &str) -> Rook {
    let rook = Rook::new();
    rook.apply(&format!(
        "[policies.{env}]\n{BUDGETS}\n[endpoints.debug]\nenv = '{env}'\nconnections = ['shop']\n[connections.shop]\nenv = '{env}'\n{connection}"
    ));
    rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    rook
}

pub fn bridge(rook: &Rook) -> Session {
    Session::stdio(&mut rook.command(&["bridge", "--client", "agent"]))
}

pub fn reads(tool: &'static str, more: Value) -> Vec<Work> {
    let work = |(sql, expected, most)| {
        let mut arguments = more.clone();
        arguments["sql"] = json!(sql);
        Work::new(tool, arguments, expected, most)
    };
    [(POINT, "Customer {n}", 100_000), (ROWS, "{n}499", 999)].map(work).into()
}

pub fn run() {
    let (_server, database) = need!(shop(""));
    let (url, own) =
        (format!("{}?sslmode=disable", database.url()), std::env::current_exe().unwrap().display().to_string());
    let find = "import toolbox_server as it; print(it.__path__[0], end='/bin/toolbox')";
    let toolbox_path =
        String::from_utf8(Command::new(need!(python())).args(["-c", find]).output().unwrap().stdout).unwrap();
    let toolbox = |more: &[&str]| {
        let mut command = Command::new(&toolbox_path);
        let login = [
            ("HOST", "127.0.0.1"),
            ("PORT", &database.port().to_string()),
            ("DATABASE", "shop"),
            ("USER", "app"),
            ("PASSWORD", PASSWORD),
        ];
        command.env_clear().envs(login.map(|(name, value)| (format!("POSTGRES_{name}"), value))).args(more);
        command.args(
            "--prebuilt postgres --disable-version-check --disable-reload --log-level ERROR --address 127.0.0.1"
                .split(' '),
        );
        command
    };
    let (dbhub, supergateway) =
        (need!(node_module("@bytebase/dbhub/dist/index.js")), need!(node_module("supergateway/dist/index.js")));
    let listening = |command: &dyn Fn(&str) -> Command| {
        let port = free_port().to_string();
        Session::http(
            &Http { address: format!("127.0.0.1:{port}"), path: "/mcp".into(), token: String::new() },
            Some(&mut command(&port)),
        )
    };
    let [dev, prod] = ["dev", "prod"].map(|env| gateway(env, &format!("url = '{url}'")));
    let relay = gateway("dev", &format!("command = ['{own}', 'serve-echo']\nmcp.prefix = ''"));
    relay.agree(&["mcp", "review", "shop", "--reads", "*"]);
    let [over_http, relay_over_http] = [&dev, &relay].map(|rook| Http::of(rook, "agent"));

    let (theirs, ours) = (|| reads("execute_sql", json!({})), || reads("sql_query", json!({"limit": 500})));
    let echo = || vec![Work::new("echo", json!({"text": "hello {n}."}), "hello {n}.", 100_000)];
    let mut rows = [
        Row::new("Toolbox, stdio", theirs(), None, || Session::stdio(&mut toolbox(&["--stdio"]))),
        Row::new("Toolbox, HTTP", theirs(), None, || listening(&|port| toolbox(&["--port", port]))),
        Row::new("DBHub, stdio", theirs(), None, || {
            let config = in_tree("tests/bench/peers/dbhub.toml");
            Session::stdio(Command::new("node").env("DSN_URL", &url).args([
                &dbhub,
                "--config",
                &config,
                "--host",
                "127.0.0.1",
            ]))
        }),
        Row::new("Gaterook, stdio", ours(), Some(&dev), || bridge(&dev)),
        Row::new("Gaterook, HTTP", ours(), Some(&dev), || Session::http(&over_http, None)),
        Row::new("Gaterook, stdio, prod", ours(), Some(&prod), || bridge(&prod)),
        Row::new("An echo server, alone", echo(), None, || Session::stdio(Command::new(&own).arg("serve-echo"))),
        Row::new("Behind supergateway, HTTP", echo(), None, || {
            listening(&|port| {
                let mut node = Command::new("node");
                node.args([
                    "--require",
                    &in_tree("tests/bench/peers/loopback.cjs"),
                    &supergateway,
                    "--stdio",
                    &format!("'{own}' serve-echo"),
                ]);
                node.args(["--logLevel", "none", "--outputTransport", "streamableHttp", "--stateful", "--port", port]);
                node
            })
        }),
        Row::new("Behind Gaterook, HTTP", echo(), Some(&relay), || Session::http(&relay_over_http, None)),
        Row::new("Behind Gaterook, stdio", echo(), Some(&relay), || bridge(&relay)),
    ];
    // Node needs this long to reach its steady speed.
    rows.iter_mut().for_each(|row| row.works.iter().for_each(|work| _ = row.session.run(work, 16, 4.0)));
    let mut floor = <[Vec<Run>; 3]>::default();
    for _ in 0..ROUNDS {
        for (which, (work, in_flight)) in [(0, 1), (0, 16), (1, 1)].into_iter().enumerate() {
            floor[which].push(pgbench(&url, [POINT, ROWS][work], [100_000, 999][work], in_flight, 1));
            for row in rows.iter_mut().filter(|row| work < row.works.len()) {
                row.runs[which].push(row.session.run(&row.works[work], in_flight, 1.0));
            }
        }
    }
    print(&floor, &rows);
}

fn print(floor: &[Vec<Run>; 3], rows: &[Row; 10]) {
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let cells = |[one, many, wide]: &[Vec<Run>; 3]| {
        let wide = if wide.is_empty() { String::new() } else { format!("{:.2}", ms(Run::middle(wide).p50)) };
        format!(
            "{:.3} | {} | {:.1} | {wide}",
            ms(Run::middle(one).p50),
            Run::middle(many).per_second,
            ms(Run::middle(many).p99)
        )
    };
    println!(
        "| | p50 ms, 1 in flight | calls/s, 16 in flight | p99 ms, 16 | 500 rows, ms | start, ms | idle MiB |\n|{}",
        "---|".repeat(7)
    );
    println!("| pgbench | {} | | |", cells(floor));
    rows.iter()
        .for_each(|row| println!("| {} | {} | {:.1} | {} |", row.name, cells(&row.runs), ms(row.start), row.idle_mib));

    let [toolbox, toolbox_http, dbhub, stdio, http, prod, _, supergateway, relayed, _] = rows;
    let least = |of: &dyn Fn(&Row) -> f64| [toolbox, toolbox_http, dbhub].map(of).into_iter().fold(f64::MAX, f64::min);
    let (rate, one, wide) =
        (|row: &Row| row.run(1).per_second as f64, |row: &Row| ms(row.run(0).p50), |row: &Row| ms(row.run(2).p50));
    println!("\n| Against the best peer | Aim | Measured |\n|---|---|---|");
    for (what, aim, measured) in [
        ("Point reads a second, stdio", "2 times", rate(stdio) / rate(toolbox).max(rate(dbhub))),
        ("Point reads a second, HTTP", "1.2 times", rate(http) / rate(toolbox_http)),
        ("500 rows", "3 times as fast", least(&wide) / wide(stdio)),
        ("500 rows on prod", "2 times as fast", least(&wide) / wide(prod)),
        ("A point read's latency", "1.25 times at most", one(stdio) / least(&one)),
        ("From start to tool list", "10 times as fast", least(&|row| ms(row.start)) / ms(stdio.start)),
        ("Idle memory", "0.33 times at most", stdio.idle_mib as f64 / least(&|row| row.idle_mib as f64)),
        ("Calls a second to another MCP server", "2 times", rate(relayed) / rate(supergateway)),
    ] {
        println!("| {what} | {aim} | {measured:.2} |");
    }
    println!("| A SQL endpoint's tool list | under 3,000 bytes | {} |", stdio.session.list_bytes);
}

/// The cheapest MCP server that there can be.
pub fn serve_echo() {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let (params, about) = (&request["params"], json!({"name": "echo", "version": "1"}));
        let (member, answer) = match request["method"].as_str().unwrap_or_default() {
            _ if request["id"].is_null() => continue,
            "initialize" => (
                "result",
                json!({"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}),
            ),
            "tools/list" => ("result", json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]})),
            "tools/call" => ("result", json!({"content": [{"type": "text", "text": params["arguments"]["text"]}]})),
            _ => ("error", json!({"code": -32601, "message": "no such method"})),
        };
        let line = format!("{}\n", json!({"jsonrpc": "2.0", "id": request["id"], member: answer}));
        std::io::stdout().write_all(line.as_bytes()).unwrap();
    }
}
