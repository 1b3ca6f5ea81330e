//! The daemon's end of a local server's pipes. Dropping it closes them, at which the warden ends the server.

use super::warden::{self, Orders};
use crate::MAX_MESSAGE_BYTES;
use crate::inbox::Inbox;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::VecDeque;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

/// Of what it printed on stderr, to say why it ended.
const LAST_BYTES: usize = 1500;

pub struct Process {
    outbox: UnboundedSender<Vec<u8>>,
    _pipes: AbortOnDropHandle<()>,
}

fn line(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

impl Process {
    pub fn start(orders: &Orders, inbox: Arc<Inbox>) -> io::Result<Self> {
        let mut warden = warden::command()?.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (warden.stdin.take(), warden.stdout.take(), warden.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        tokio::spawn(async move { warden.wait().await });
        let (outbox, queued) = unbounded_channel();
        // On stdin, so that no secret is in the warden's arguments or environment.
        let _ = outbox.send(line(orders));
        let replies = outbox.clone();
        let pipes = async move {
            let last = Mutex::default();
            let mut errors = std::pin::pin!(async {
                keep_last(stderr, &last).await;
                std::future::pending().await
            });
            let why = tokio::select! {
                why = listen(stdout, &inbox, replies) => why,
                why = speak(stdin, queued) => why,
                why = &mut errors => why,
            };
            let _ = tokio::time::timeout(Duration::from_millis(200), errors).await;
            inbox.end(format!("{why}{}", whole_lines(&mut last.lock())));
        };
        Ok(Self { outbox, _pipes: AbortOnDropHandle::new(tokio::spawn(pipes)) })
    }

    pub fn send(&self, message: &Value) {
        let _ = self.outbox.send(line(message));
    }
}

async fn speak(mut stdin: ChildStdin, mut queued: UnboundedReceiver<Vec<u8>>) -> String {
    let mut lines = Vec::new();
    while queued.recv_many(&mut lines, 64).await > 0
        && stdin.write_all(&std::mem::take(&mut lines).concat()).await.is_ok()
    {}
    // What it has already printed is still to be heard.
    std::future::pending().await
}

async fn listen(stdout: ChildStdout, inbox: &Inbox, replies: UnboundedSender<Vec<u8>>) -> String {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let mut heard = Vec::new();
        match (&mut stdout).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut heard).await {
            Ok(MAX_MESSAGE_BYTES) => return "its server sent a message of over 16 MiB, and was ended".into(),
            Ok(0) | Err(_) => return "its server has ended".into(),
            Ok(_) => match inbox.hear(&heard) {
                Ok(reply) => reply.iter().for_each(|reply| _ = replies.send(line(reply))),
                Err(why) => return why,
            },
        }
        tokio::task::consume_budget().await;
    }
}

/// The pause holds a server that floods to a pace that costs the daemon nothing.
async fn keep_last(mut stderr: ChildStderr, last: &Mutex<VecDeque<u8>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        {
            let mut last = last.lock();
            last.extend(&buffer[length.saturating_sub(LAST_BYTES)..length]);
            let excess = last.len().saturating_sub(LAST_BYTES);
            last.drain(..excess);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A line that lost its start may hold the end of a secret.
fn whole_lines(last: &mut VecDeque<u8>) -> String {
    let (is_cut, text) = (last.len() == LAST_BYTES, String::from_utf8_lossy(last.make_contiguous()));
    let mut lines: Vec<_> = text.lines().skip(is_cut.into()).filter(|line| !line.trim().is_empty()).collect();
    // The warden's own word is the last, and says the most.
    let verdict = lines
        .pop_if(|line| line.starts_with(warden::SAYS))
        .map_or(String::new(), |line| format!(": {}", &line[warden::SAYS.len()..]));
    if lines.is_empty() { verdict } else { format!("{verdict}. It printed:\n{}", lines.join("\n")) }
}
