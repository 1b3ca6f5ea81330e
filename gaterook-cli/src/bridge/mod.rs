//! MCP on stdio, relayed to the daemon by two blocking threads: this one reads the app, another reads the daemon.
//!
//! The bridge decides nothing. It only sees to it that every request gets an answer, whatever becomes of the daemon.

mod link;
mod message;
mod offline;

pub use link::{remember_tools, token};

use crate::{Done, failed};
use gaterook_api::{Failure, Home, MAX_MESSAGE_BYTES};
use gaterook_config::Name;
use link::Link;
use message::{Message, send, send_error};
use rmcp::model::ErrorCode;
use std::io::{BufRead, Read};
use std::time::Duration;

/// How long answers are awaited once the app has closed its end. Then its calls are cancelled.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

struct Bridge {
    home: Home,
    client: Name,
    link: Option<Link>,
    /// Kept, so that a revoked session does not come back as a later client of the same name.
    grant: Option<secrecy::SecretString>,
    /// The app's `initialize`, to be said again to a new daemon.
    opening: Option<Vec<u8>>,
}

pub fn run(home: Home, client: Name) -> Done {
    let mut bridge = Bridge { home, client, link: None, grant: None, opening: None };
    let (mut input, mut line) = (std::io::stdin().lock(), Vec::new());
    loop {
        line.clear();
        let read = input.by_ref().take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line);
        if read.map_err(failed("read stdin"))? == 0 {
            bridge.link.inspect(|link| link.wait_for_answers(LAST_ANSWERS));
            return Ok(());
        }
        if line.pop_if(|last| *last == b'\n').is_none() && line.len() > MAX_MESSAGE_BYTES {
            input.skip_until(b'\n').map_err(failed("read stdin"))?;
            send_error(message::id_at_start(&line), ErrorCode::INVALID_REQUEST, "a message can be at most 4 MiB");
        } else if !line.trim_ascii().is_empty() {
            line.push(b'\n');
            bridge.relay(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line));
        }
    }
}

impl Bridge {
    fn relay(&mut self, line: &[u8]) {
        let message = match Message::from_app(line) {
            Ok(message) => message,
            Err((id, code, why)) => return send_error(id, code, &why),
        };
        if self.link.as_ref().is_some_and(|link| link.send(&message, line)) {
            // The usual case.
        } else if message.is_request() {
            match self.reconnect() {
                Ok(link) if link.send(&message, line) => {}
                Ok(_) => offline::answer(line, &self.home, &self.client, "the Gaterook daemon is stopping"),
                Err(failure) => offline::answer(line, &self.home, &self.client, &failure.message),
            }
        }
        if message.method.as_deref() == Some("initialize") {
            self.opening = Some(line.into());
        }
    }

    fn reconnect(&mut self) -> Result<&Link, Failure> {
        self.link = None;
        let (link, tools_changed) = Link::open(&self.home, &self.client, &mut self.grant, self.opening.as_deref())?;
        if tools_changed && self.opening.is_some() {
            send(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n");
        }
        Ok(self.link.insert(link))
    }
}
