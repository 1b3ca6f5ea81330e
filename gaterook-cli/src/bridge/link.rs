//! One connection to the daemon.

use super::message::{Message, send, send_error};
use gaterook_api::agent::{Hello, Wants, Welcome};
use gaterook_api::{Failure, FailureKind, Home, TokenView, read_secret_file, write_private};
use gaterook_config::Name;
use parking_lot::{Condvar, Mutex};
use rmcp::model::{ErrorCode, RequestId};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

/// Some apps wait only a second for their tools.
const HELLO_WAIT: Duration = Duration::from_millis(800);
/// A token is on disk before it is given out.
const TOKEN_WAIT: Duration = Duration::from_secs(8);

pub struct Link {
    stream: UnixStream,
    owed: Arc<Owed>,
}

/// The requests that the daemon has yet to answer. None once it has gone.
struct Owed {
    requests: Mutex<Option<HashMap<RequestId, Asked>>>,
    answered: Condvar,
}

#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Tools,
    Subscription,
    Other,
}

impl Link {
    /// Also says whether the tools differ from those that were remembered.
    pub fn open(
        home: &Home,
        client: &Name,
        grant: &mut Option<SecretString>,
        opening: Option<&[u8]>,
    ) -> Result<(Self, bool), Failure> {
        let (mut reader, tools_changed) = session(home, client, grant)?;
        let mut prepare = || {
            let mut stream = reader.get_ref().try_clone()?;
            if let Some(opening) = opening {
                stream.write_all(opening)?;
                reader.skip_until(b'\n')?;
            }
            stream.set_read_timeout(None).map(|()| stream)
        };
        let stream = prepare().map_err(|cause| home.unreachable(&cause))?;
        let owed = Arc::new(Owed { requests: Mutex::new(Some(HashMap::new())), answered: Condvar::new() });
        let (shared, home, client) = (owed.clone(), home.clone(), client.clone());
        std::thread::spawn(move || shared.collect(reader, |tools| save_tools(&home, &client, tools)));
        Ok((Self { stream, owed }, tools_changed))
    }

    /// False if the daemon did not get the message, which is then the caller's to answer.
    pub fn send(&self, message: &Message<'_>, line: &[u8]) -> bool {
        let id = message.id.as_ref().filter(|_| message.is_request());
        match &mut *self.owed.requests.lock() {
            None => return false,
            Some(requests) => {
                let asked = match message.method.as_deref() {
                    Some("tools/list") => Asked::Tools,
                    Some("subscriptions/listen") => Asked::Subscription,
                    _ => Asked::Other,
                };
                requests.extend(id.map(|id| (id.clone(), asked)));
                message.cancels().map(|id| requests.remove(&id));
            }
        }
        // If the request is no longer there to take back, the reading thread has answered it.
        (&self.stream).write_all(line).is_ok() || id.and_then(|id| self.owed.settle(id)).is_none()
    }

    pub fn wait_for_answers(&self, patience: Duration) {
        let any = |requests: &mut Option<HashMap<_, _>>| {
            requests.iter().flatten().any(|(_, asked)| *asked != Asked::Subscription)
        };
        self.owed.answered.wait_while_for(&mut self.owed.requests.lock(), any, patience);
    }
}

impl Owed {
    fn settle(&self, id: &RequestId) -> Option<Asked> {
        self.requests.lock().as_mut()?.remove(id)
    }

    /// Passes the daemon's lines on until it goes, and then answers for it.
    fn collect(&self, mut daemon: BufReader<UnixStream>, save_tools: impl Fn(&Value) -> bool) {
        let mut lines = Vec::new();
        while daemon.read_until(b'\n', &mut lines).is_ok() && lines.ends_with(b"\n") {
            if daemon.buffer().contains(&b'\n') {
                continue;
            }
            // The app has its answers, in one write, before the bridge does any bookkeeping.
            send(&lines);
            for message in serde_json::Deserializer::from_slice(&lines).into_iter::<Message<'_>>().map_while(Result::ok)
            {
                let id = message.id.as_ref().filter(|_| message.method.is_none());
                if id.and_then(|id| self.settle(id)) == Some(Asked::Tools) {
                    save_tools(&message.result()["tools"]);
                }
            }
            self.answered.notify_all();
            lines.clear();
        }
        let lost = "The Gaterook daemon stopped before it answered. Send the same call again when it is back: \
                    a change that it had already taken is recognised, and does not run twice.";
        let mut requests = self.requests.lock();
        for (id, _) in requests.take().into_iter().flatten() {
            send_error(Some(id), ErrorCode::INTERNAL_ERROR, lost);
        }
        self.answered.notify_all();
    }
}

pub fn remember_tools(home: &Home, client: &Name) -> Result<(), Failure> {
    session(home, client, &mut None).map(drop)
}

/// Trades the client's grant for a short-lived token.
pub fn token(home: &Home, client: &Name) -> Result<TokenView, Failure> {
    match greet(home, client, &mut None, Wants::Token, TOKEN_WAIT)? {
        (_, Welcome::Token(token)) => Ok(token),
        (_, other) => Err(refusal(other)),
    }
}

fn session(
    home: &Home,
    client: &Name,
    grant: &mut Option<SecretString>,
) -> Result<(BufReader<UnixStream>, bool), Failure> {
    match greet(home, client, grant, Wants::Session, HELLO_WAIT)? {
        (reader, Welcome::Session { tools }) => Ok((reader, save_tools(home, client, &tools))),
        (_, other) => Err(refusal(other)),
    }
}

fn refusal(welcome: Welcome) -> Failure {
    match welcome {
        Welcome::Refused(failure) => failure,
        _ => FailureKind::Failed.because("the daemon answered another question; do the versions differ?"),
    }
}

/// Reads the client's grant into `held`, unless that has one.
fn greet(
    home: &Home,
    client: &Name,
    held: &mut Option<SecretString>,
    wants: Wants,
    wait: Duration,
) -> Result<(BufReader<UnixStream>, Welcome), Failure> {
    let mut stream = UnixStream::connect(home.agent_socket()).map_err(|cause| home.unreachable(&cause))?;
    let grant = held.take().map_or_else(|| read_secret_file(&home.grant(client)), Ok).map_err(|failure| {
        FailureKind::Refused.because(format!("client `{client}` has no grant ({failure}); see `gaterook client add`"))
    })?;
    let grant = held.insert(grant);
    let exchange = || {
        stream.set_read_timeout(Some(wait))?;
        stream.write_all(format!("{}\n", json!(Hello { grant: grant.expose_secret().into(), wants })).as_bytes())?;
        let (mut reader, mut line) = (BufReader::with_capacity(128 << 10, stream), String::new());
        reader.read_line(&mut line)?;
        Ok::<_, io::Error>((reader, serde_json::from_str(&line)?))
    };
    exchange().map_err(|cause| home.unreachable(&cause))
}

pub fn saved_tools(home: &Home, client: &Name) -> Value {
    serde_json::from_slice(&std::fs::read(home.tool_list(client)).unwrap_or_default()).unwrap_or_default()
}

/// True if they are new.
fn save_tools(home: &Home, client: &Name, tools: &Value) -> bool {
    let changed = tools.is_array() && *tools != saved_tools(home, client);
    if changed && let Err(cause) = write_private(&home.tool_list(client), tools.to_string().as_bytes()) {
        crate::terminal::remark(format_args!("gaterook: cannot remember the tools: {cause}"));
    }
    changed
}
