//! One conversation with a server, in whichever era of the protocol it speaks.

use crate::inbox::{Inbox, Trouble};
use crate::local::Process;
use crate::remote::Exchange;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const MODERN: &str = "2026-07-28";
const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 16 << 20;

pub enum Link {
    Local(Process),
    Remote(Arc<Exchange>),
}

pub struct Session {
    link: Link,
    pub inbox: Arc<Inbox>,
    last_id: AtomicU64,
    /// Empty until it is agreed.
    pub revision: &'static str,
    /// Its answer to the opening.
    pub about: Value,
}

#[derive(Default, Clone, Copy)]
pub struct Extra<'a> {
    pub headers: &'a [(String, String)],
    pub on_progress: Option<&'a (dyn Fn(&Value) + Sync)>,
}

/// Tells the server when a request is given up.
struct Waiting<'a>(&'a Session, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Self(session, id) = self;
        if session.inbox.forget(*id) && !session.revision.is_empty() {
            let message = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
            match &session.link {
                Link::Local(process) => process.send(&message),
                // There, closing the request is the cancellation.
                Link::Remote(_) if session.revision == MODERN => {}
                Link::Remote(exchange) => exchange.tell(message, session.revision),
            }
        }
    }
}

impl Session {
    /// On stdio the old handshake comes first: a modern server answers it with an error, while an old one may crash on anything
    /// else. Over HTTP the modern opening does.
    pub async fn open(link: Link, inbox: Arc<Inbox>) -> Result<Self, Trouble> {
        let is_remote = matches!(link, Link::Remote(_));
        let mut session = Self { link, inbox, last_id: AtomicU64::new(0), revision: "", about: Value::Null };
        match session.greet(is_remote).await {
            Err(Trouble::Refused(_) | Trouble::Lost(_)) if session.inbox.ended().is_none() => {
                session.greet(!is_remote).await?
            }
            greeted => greeted?,
        }
        Ok(session)
    }

    async fn greet(&mut self, is_modern: bool) -> Result<(), Trouble> {
        let unknown =
            |revisions: &Value| Trouble::Refused(format!("it speaks revision {revisions}, which is not known"));
        self.revision = if is_modern { MODERN } else { "" };
        if is_modern {
            self.about = self.request("server/discover", json!({}), Extra::default()).await?;
            let spoken = &self.about["supportedVersions"];
            return spoken
                .as_array()
                .filter(|all| all.contains(&MODERN.into()))
                .map(drop)
                .ok_or_else(|| unknown(spoken));
        }
        let hello = json!({"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": own_name()});
        self.about = self.request("initialize", hello, Extra::default()).await?;
        let spoken = &self.about["protocolVersion"];
        self.revision = LEGACY.into_iter().find(|revision| spoken == revision).ok_or_else(|| unknown(spoken))?;
        self.deliver(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), &[]).await
    }

    pub fn name(&self) -> String {
        let info = self.about.get("serverInfo").unwrap_or(&self.about["_meta"]["io.modelcontextprotocol/serverInfo"]);
        let [name, version] = ["name", "version"].map(|key| info[key].as_str().unwrap_or("?"));
        format!("{name} {version}, on MCP {}", self.revision)
    }

    async fn deliver(&self, message: &Value, headers: &[(String, String)]) -> Result<(), Trouble> {
        match &self.link {
            Link::Local(process) => process.send(message),
            Link::Remote(exchange) => exchange.post(message, self.revision, headers).await?,
        }
        Ok(())
    }

    pub async fn request(&self, method: &str, mut params: Value, extra: Extra<'_>) -> Result<Value, Trouble> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        if self.revision == MODERN {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": own_name(),
            });
        }
        if extra.on_progress.is_some() {
            params["_meta"]["progressToken"] = id.into();
        }
        let (mut heard, _waiting) = (self.inbox.expect(id)?, Waiting(self, id));
        let mut message = json!({"jsonrpc": "2.0", "id": id, "method": method});
        message["params"] = params;
        let answer = async {
            while let Some(mut message) = heard.recv().await {
                match (message.get("result"), message.get("error")) {
                    (_, Some(error)) if !error.is_null() => return Err(Trouble::Refused(describe(error))),
                    (Some(Value::Object(_)), _) => return Ok(message["result"].take()),
                    (None, None) => extra.on_progress.iter().for_each(|tell| tell(&message["progress"])),
                    _ => return Err(Trouble::Lost("its answer is not a result".into())),
                }
            }
            Err(Trouble::Lost(self.inbox.ended().unwrap_or_default().into()))
        };
        let delivery = async { self.deliver(&message, extra.headers).await.inspect_err(|_| _ = self.inbox.forget(id)) };
        tokio::try_join!(biased; delivery, answer).map(|((), answer)| answer)
    }

    /// Every page of one of its lists.
    pub async fn list(&self, method: &str, member: &str) -> Result<Vec<Value>, Trouble> {
        let (mut all, mut cursors, mut bytes) = (Vec::new(), Vec::new(), 0);
        while cursors.len() < MAX_PAGES && bytes < MAX_LIST_BYTES {
            let params = cursors.last().map_or(json!({}), |cursor| json!({"cursor": cursor}));
            let mut page = self.request(method, params, Extra::default()).await?;
            bytes += page.to_string().len();
            all.append(
                page[member]
                    .as_array_mut()
                    .ok_or_else(|| Trouble::Refused(format!("its answer to {method} has no list")))?,
            );
            match page["nextCursor"].take() {
                Value::String(cursor) if !cursors.contains(&cursor) => cursors.push(cursor),
                _ => return Ok(all),
            }
        }
        Err(Trouble::Refused(format!("its answer to {method} runs past {MAX_PAGES} pages or 16 MiB")))
    }
}

fn own_name() -> Value {
    json!({"name": "gaterook", "version": env!("CARGO_PKG_VERSION")})
}

pub fn describe(error: &Value) -> String {
    format!("MCP error {}: {}", error["code"], error["message"].as_str().unwrap_or_default())
}
