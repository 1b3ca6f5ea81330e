//! cloudflared or ngrok, under a warden, which ends it however the daemon ends.

use super::address::Origin;
use super::plan::Plan;
use gaterook_api::remote::Carrier;
use gaterook_api::show::quoted;
use gaterook_mcp::warden::{self, Orders};
use serde_json::Value;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Child;

/// What they find their accounts by. The daemon's other variables may hold secrets.
const PASSED_ON: [&str; 7] =
    ["HOME", "PATH", "XDG_CONFIG_HOME", "SSL_CERT_FILE", "NGROK_AUTHTOKEN", "TUNNEL_ORIGIN_CERT", "TUNNEL_CRED_FILE"];
const LAST_LINES: usize = 8;
const MAX_LINE_BYTES: u64 = 2048;

pub struct Program {
    warden: Child,
    /// Its stdout and stderr together.
    output: BufReader<pipe::Receiver>,
    last: VecDeque<String>,
}

fn orders(Plan { carrier, address, .. }: &Plan, local: SocketAddr) -> Option<Orders> {
    let (target, address) = (format!("http://{local}"), address.as_ref().map(Origin::to_string));
    let (program, arguments) = match carrier {
        Carrier::Proxy => return None,
        Carrier::Cloudflared { program, name } => {
            // Ingress rules in the user's own file would win over --url, and publish whatever they name.
            let mut arguments = vec!["tunnel", "--config", "/dev/null", "--no-autoupdate"];
            arguments.extend(name.as_ref().map(|_| "run").into_iter().chain(["--url", &target]).chain(name.as_deref()));
            (program, arguments)
        }
        Carrier::Ngrok { program } => {
            // Its inspector would show every token to any program on this machine.
            let mut arguments = vec!["http", &target, "--log", "stdout", "--log-format", "json", "--inspect=false"];
            arguments.extend(address.iter().flat_map(|address| ["--url", address]));
            (program, arguments)
        }
    };
    Some(Orders {
        program: program.clone(),
        arguments: arguments.into_iter().map(Into::into).collect(),
        environment: PASSED_ON.into_iter().filter_map(|name| Some((name.into(), std::env::var(name).ok()?))).collect(),
        directory: "/".into(),
        sandbox: None,
        max_memory_mib: 1024,
    })
}

/// ngrok logs an event, and cloudflared draws a box with the address alone on a line. Both print other URLs too.
fn announced(line: &str) -> Option<Origin> {
    match serde_json::from_str::<Value>(line) {
        Ok(event) => event["url"].as_str().filter(|_| event["msg"] == "started tunnel")?.parse().ok(),
        Err(_) => line.strip_suffix('|')?.rsplit_once('|')?.1.trim().parse().ok(),
    }
}

impl Program {
    /// None if the operator runs the carrier.
    pub async fn start(plan: &Plan, local: SocketAddr) -> io::Result<Option<Self>> {
        let Some(orders) = orders(plan, local) else { return Ok(None) };
        let (writer, reader) = pipe::pipe()?;
        let writer = writer.into_blocking_fd()?;
        let mut warden = warden::command()?.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        let line = serde_json::to_string(&orders)? + "\n";
        warden.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes()).await?;
        Ok(Some(Self { warden, output: BufReader::new(reader), last: VecDeque::new() }))
    }

    /// None if it ends without naming one.
    pub async fn address(&mut self) -> Option<Origin> {
        loop {
            if let Some(address) = announced(self.line().await?) {
                return Some(address);
            }
        }
    }

    /// Reads all that it prints, so that it never blocks, and then says why it ended.
    pub async fn ended(&mut self) -> String {
        while self.line().await.is_some() {}
        let verdict = self.last.pop_back_if(|line| line.starts_with(warden::SAYS)).unwrap_or_default();
        format!("the program ended: {}", verdict.strip_prefix(warden::SAYS).unwrap_or("its warden was killed"))
    }

    /// Returns its last lines, as the end of a message.
    pub async fn end(mut self) -> String {
        // Waiting closes the warden's stdin, which is its order to end the program.
        let _ = self.warden.wait().await;
        let last = self.last.make_contiguous().join("\n");
        if last.is_empty() { last } else { format!(". It printed:\n{}", quoted(&last)) }
    }

    async fn line(&mut self) -> Option<&str> {
        loop {
            let mut bytes = Vec::new();
            (&mut self.output)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut bytes)
                .await
                .ok()
                .filter(|read| *read > 0)?;
            tokio::task::consume_budget().await;
            if !bytes.trim_ascii().is_empty() {
                self.last.push_back(String::from_utf8_lossy(bytes.trim_ascii()).into());
                self.last.drain(..self.last.len().saturating_sub(LAST_LINES));
                return self.last.back().map(String::as_str);
            }
        }
    }
}
