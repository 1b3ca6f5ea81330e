//! Runs one command line, with no terminal and no input.

use crate::host::Host;
use async_trait::async_trait;
use gaterook_api::State;
use gaterook_api::effect::Preview;
use gaterook_core::{Action, Budget, Fault, Heard, Output, Permit, Report};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, Sig};
use serde_json::{Map, json};
use std::sync::Arc;
use std::time::Duration;

/// A read that has printed this much is ended. A change is heard out.
const MAX_READ_BYTES: usize = 8 << 20;
/// For each of the two signals.
const GRACE: Duration = Duration::from_millis(400);

pub struct Run {
    pub host: Arc<Host>,
    pub line: String,
}

struct Process {
    channel: Channel<Msg>,
    stdout: Heard,
    stderr: Heard,
    /// The key and value under which its end is reported.
    end: Option<(&'static str, serde_json::Value)>,
}

impl Process {
    /// Until its channel closes, or it has printed more than `most`. True if it closed.
    async fn listen(&mut self, most: usize) -> Result<bool, Fault> {
        while self.stdout.seen() + self.stderr.seen() <= most {
            match self.channel.wait().await {
                Some(ChannelMsg::Data { data }) => _ = self.stdout.push(&data),
                Some(ChannelMsg::ExtendedData { data, .. }) => _ = self.stderr.push(&data),
                Some(ChannelMsg::ExitStatus { exit_status }) => self.end = Some(("exit_status", json!(exit_status))),
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    self.end = Some(("signal", json!(format!("{signal_name:?}"))))
                }
                Some(ChannelMsg::Failure) => return Err(Fault::Rejected("the server refused to run it".into())),
                Some(ChannelMsg::Close) | None => return Ok(true),
                Some(_) => {}
            }
        }
        Ok(false)
    }

    /// Whether the server confirms that it has ended, and that nothing holds its output open.
    async fn kill(&mut self) -> bool {
        for signal in [Sig::TERM, Sig::KILL] {
            let end = async { self.channel.signal(signal).await.is_ok() && self.listen(usize::MAX).await == Ok(true) };
            if tokio::time::timeout(GRACE, end).await == Ok(true) && self.end.is_some() {
                return true;
            }
        }
        false
    }
}

#[async_trait]
impl Action for Run {
    async fn preview(&self, _: &Budget) -> Result<Preview, Fault> {
        Ok(Preview::unknown("what a command does cannot be worked out; read it"))
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let channel = permit.limit(self.host.channel(None)).await?;
        let mut process = Process { channel, stdout: Heard::new(&permit), stderr: Heard::new(&permit), end: None };
        let run = async {
            // If this fails, the channel closes with no end reported.
            let _ = process.channel.exec(true, self.line).await.and(process.channel.eof().await);
            process.listen(if permit.may_change() { usize::MAX } else { MAX_READ_BYTES }).await
        };
        let (why, is_gone) = match permit.limit(run).await {
            Err(fault @ Fault::Rejected(_)) => (Some(Err(fault)), true),
            Ok(true) if process.end.is_some() => (None, true),
            Ok(true) => (Some(Ok("the link to its host was lost".into())), false),
            Ok(false) => (Some(Ok("it printed over 8 MiB".into())), process.kill().await),
            Err(Fault::Deadline) => (Some(Ok("it ran out of time".into())), process.kill().await),
            Err(fault) => (Some(Ok(fault.to_string())), process.kill().await),
        };
        let _ = tokio::time::timeout(GRACE, process.channel.close()).await;
        let (why, Process { mut stdout, mut stderr, end, .. }): (Option<String>, _) = (why.transpose()?, process);
        let is_success = why.is_none() && end.as_ref().is_some_and(|(_, status)| *status == 0);
        let remains = if permit.may_change() { "; what it did until then remains" } else { "" };
        let message = match why {
            Some(why) if !is_gone && permit.may_change() => {
                return Err(Fault::Unknown(format!("{why}, and it may still be running")));
            }
            Some(why) => {
                [&mut stdout, &mut stderr].into_iter().for_each(Heard::break_off);
                Some(format!("{why}, and {}{remains}", if is_gone { "was killed" } else { "it may still be running" }))
            }
            None => (!is_success && permit.may_change()).then(|| format!("it ended in failure{remains}")),
        };
        let about: Map<_, _> =
            end.into_iter().chain(message.map(|it| ("message", json!(it)))).map(|(key, it)| (key.into(), it)).collect();
        let state = if is_success { State::Completed } else { State::Failed };
        Ok(Output::Report(Report { state, about, parts: vec![("stdout", stdout), ("stderr", stderr)] }))
    }
}
