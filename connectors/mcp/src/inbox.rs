//! Sorts what a server sends, on either transport: answers and progress go to the calls that wait for them.

use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// How much else a server may send between two answers.
const MAX_CHATTER_BYTES: usize = 8 << 20;
/// What the shortest line counts for.
const LEAST_BYTES: usize = 100;

#[derive(Default)]
pub struct Inbox {
    waiting: Mutex<HashMap<u64, UnboundedSender<Value>>>,
    chatter: AtomicUsize,
    /// Its tools may have changed.
    pub is_stale: AtomicBool,
    ended: OnceLock<String>,
}

/// Why a request has no result.
#[derive(Debug)]
pub enum Trouble {
    /// The server did not take it.
    Unsent(String),
    /// It seems to have forgotten the session. A tool's own failure can look the same, so it may have run.
    Expired(String),
    /// It answered with an error.
    Refused(String),
    /// It may have run.
    Lost(String),
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unsent(why) | Self::Expired(why) | Self::Refused(why) | Self::Lost(why) => f.write_str(why),
        }
    }
}

impl Inbox {
    pub fn expect(&self, id: u64) -> Result<UnboundedReceiver<Value>, Trouble> {
        self.ended().map_or(Ok(()), |why| Err(Trouble::Unsent(why.into())))?;
        let (sender, receiver) = unbounded_channel();
        self.waiting.lock().insert(id, sender);
        Ok(receiver)
    }

    pub fn expects(&self, id: u64) -> bool {
        self.waiting.lock().contains_key(&id)
    }

    pub fn unanswered(&self) -> usize {
        self.waiting.lock().len()
    }

    /// True if it had no answer yet.
    pub fn forget(&self, id: u64) -> bool {
        self.waiting.lock().remove(&id).is_some()
    }

    pub fn ended(&self) -> Option<&str> {
        self.ended.get().map(String::as_str)
    }

    pub fn end(&self, why: String) {
        self.ended.get_or_init(|| why);
        self.waiting.lock().clear();
    }

    /// Gives what must be sent back. Many servers print a banner, so what is no message is passed over.
    pub fn hear(&self, bytes: &[u8]) -> Result<Option<Value>, String> {
        let mut message: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let is_an_answer = message.get("result").or(message.get("error")).is_some();
        if let Some(call) =
            message["id"].as_u64().filter(|_| is_an_answer).and_then(|id| self.waiting.lock().remove(&id))
        {
            self.chatter.store(0, Relaxed);
            let _ = call.send(message);
            return Ok(None);
        } else if self.chatter.fetch_add(bytes.len().max(LEAST_BYTES), Relaxed) > MAX_CHATTER_BYTES {
            return Err("it floods: it has sent 8 MiB that answer no call".into());
        }
        let (key, answer) = match (message["method"].as_str(), message.get("id")) {
            (Some("ping"), Some(_)) => ("result", json!({})),
            (Some("elicitation/create"), Some(_)) => ("result", json!({"action": "decline"})),
            (Some(_), Some(_)) => {
                ("error", json!({"code": -32601, "message": "Gaterook declines requests from servers"}))
            }
            (Some("notifications/tools/list_changed"), None) => {
                self.is_stale.store(true, Relaxed);
                return Ok(None);
            }
            (Some("notifications/progress"), None) => {
                let call =
                    message["params"]["progressToken"].as_u64().and_then(|id| self.waiting.lock().get(&id).cloned());
                let _ = call.map(|call| call.send(json!({"progress": message["params"].take()})));
                return Ok(None);
            }
            _ => return Ok(None),
        };
        Ok(Some(json!({"jsonrpc": "2.0", "id": message["id"], key: answer})))
    }
}
