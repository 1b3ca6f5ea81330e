//! A plain MCP client for either transport and any revision.

use super::{PATIENCE, Rook};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN];
const MODERN: &str = "2026-07-28";

pub struct Agent {
    transport: Transport,
    revision: &'static str,
    last_id: u64,
    /// The result of `initialize` or `server/discover`.
    pub opening: Value,
    /// What it declares with each request, from 2026-07-28 on.
    pub capabilities: Value,
    pub notifications: Vec<Value>,
    /// Every message that it was sent.
    pub heard: String,
}

enum Transport {
    Bridge(Child, Receiver<String>),
    Http(Http),
}

#[derive(Clone)]
pub struct Http {
    pub address: String,
    pub path: String,
    pub token: String,
}

impl Agent {
    pub fn bridge(rook: &Rook, client: &str, revision: &'static str) -> Self {
        let mut bridge = rook.command(&["bridge", "--client", client]);
        let mut bridge = bridge.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(bridge.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self::open(Transport::Bridge(bridge, lines), revision)
    }

    pub fn http(http: &Http, revision: &'static str) -> Self {
        Self::open(Transport::Http(http.clone()), revision)
    }

    /// Client `agent` through each transport.
    pub fn each(rook: &Rook) -> [Self; 2] {
        [rook.agent(), Self::http(&Http::of(rook, "agent"), MODERN)]
    }

    fn open(transport: Transport, revision: &'static str) -> Self {
        let (opening, notifications, heard) = Default::default();
        let mut agent =
            Self { transport, revision, last_id: 0, capabilities: json!({}), opening, notifications, heard };
        let hello =
            json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}});
        agent.opening = match revision {
            MODERN => agent.request("server/discover", json!({})),
            _ => agent.request("initialize", hello),
        }["result"]
            .take();
        if revision != MODERN {
            agent.notify("notifications/initialized", json!({}));
        }
        agent
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string();
        match &self.transport {
            Transport::Bridge(..) => self.write(&message),
            Transport::Http(http) => assert_eq!(http.post(&[], &message).0, 202),
        }
    }

    /// The whole JSON-RPC answer.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let Transport::Http(http) = &self.transport else {
            let id = self.send(method, params);
            let answer = self.receive();
            assert_eq!(answer["id"], id, "{answer}");
            return answer;
        };
        let (http, name) =
            (http.clone(), ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()).map(str::to_owned));
        let mut headers = vec![("MCP-Protocol-Version", self.revision), ("Mcp-Method", method)];
        headers.extend(name.as_deref().map(|name| ("Mcp-Name", name)));
        let (_, body) = http.post(&headers, &self.message(method, params));
        self.hear(&body)
    }

    /// Sends a request to the bridge without waiting, and returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        let message = self.message(method, params);
        self.write(&message);
        self.last_id
    }

    pub fn write(&mut self, line: &str) {
        let Transport::Bridge(bridge, _) = &mut self.transport else { panic!("this is not a stream") };
        bridge.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The bridge's next answer. Notifications are kept aside.
    pub fn receive(&mut self) -> Value {
        loop {
            let Transport::Bridge(_, lines) = &self.transport else { panic!("this is not a stream") };
            let message = self.hear(&lines.recv_timeout(PATIENCE).unwrap());
            if message.get("method").is_none() {
                return message;
            }
            self.notifications.push(message);
        }
    }

    pub fn tools(&mut self) -> Vec<String> {
        let answer = self.request("tools/list", json!({}));
        let tools = answer["result"]["tools"].as_array().unwrap_or_else(|| panic!("{answer}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        Self::result(&self.request("tools/call", json!({"name": tool, "arguments": arguments})))
    }

    /// A tool's result, which must be one text block of JSON, and an error exactly when its status says so.
    pub fn result(answer: &Value) -> Value {
        let [block] = answer["result"]["content"].as_array().map_or(&[][..], Vec::as_slice) else { panic!("{answer}") };
        let result: Value = serde_json::from_str(block["text"].as_str().unwrap()).unwrap();
        let fine = matches!(result["status"].as_str(), None | Some("pending" | "running" | "completed"));
        assert!(answer["result"]["isError"] == !fine || result["status"] == "withdrawn", "{answer}");
        result
    }

    pub fn query(&mut self, sql: &str) -> Value {
        self.call("sql_query", json!({"sql": sql}))
    }

    pub fn execute(&mut self, sql: &str) -> Value {
        self.call("sql_execute", json!({"sql": sql}))
    }

    /// Sends a change that must wait, and returns its handle.
    #[track_caller]
    pub fn propose(&mut self, sql: &str) -> String {
        self.propose_with("sql_execute", json!({"sql": sql}))
    }

    #[track_caller]
    pub fn propose_with(&mut self, tool: &str, mut arguments: Value) -> String {
        arguments["again"] = true.into();
        let answer = self.call(tool, arguments);
        assert_eq!(answer["status"], "pending", "{answer}");
        answer["handle"].as_str().unwrap().into()
    }

    pub fn status(&mut self, handle: &str) -> Value {
        self.call("approval_status", json!({"handle": handle}))
    }

    fn message(&mut self, method: &str, mut params: Value) -> String {
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.last_id += 1;
        json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string()
    }

    fn hear(&mut self, text: &str) -> Value {
        self.heard += text;
        let message: Value = serde_json::from_str(text).unwrap_or_else(|_| panic!("this is not JSON: {text}"));
        assert_eq!(message["jsonrpc"], "2.0");
        message
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Transport::Bridge(bridge, _) = &mut self.transport {
            let _ = bridge.kill();
            let _ = bridge.wait();
        }
    }
}

impl Http {
    pub fn of(rook: &Rook, client: &str) -> Self {
        Self::from(&rook.json(&["client", "token", client]))
    }

    /// Sends a message, and leaves its answer unread.
    pub fn start_post(&self, body: &str) -> TcpStream {
        let Self { address, path, token } = self;
        let mut stream = TcpStream::connect(address).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\
             Content-Type: application/json\r\nAccept: application/json, text/event-stream",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        stream
    }

    pub fn post(&self, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let bearer = format!("Bearer {}", self.token);
        let usual =
            [("Host", &*self.address), ("Authorization", &bearer), ("Accept", "application/json, text/event-stream")];
        let usual = usual.into_iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let headers: Vec<_> = usual.chain(headers.iter().copied()).collect();
        http(TcpStream::connect(&self.address).unwrap(), &self.path, &headers, body)
    }
}

impl From<&Value> for Http {
    fn from(token: &Value) -> Self {
        let (address, path) = token["url"].as_str().unwrap().trim_start_matches("http://").split_once('/').unwrap();
        Self { address: address.into(), path: format!("/{path}"), token: token["token"].as_str().unwrap().into() }
    }
}

/// One POST of JSON. Returns the status and the body, or 0 if the server hung up without an answer.
pub fn http(mut stream: impl Read + Write, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let json = headers.iter().all(|(name, _)| *name != "Content-Type").then_some(&("Content-Type", "application/json"));
    let headers: String = headers.iter().chain(json).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("POST {path} HTTP/1.0\r\nContent-Length: {}", body.len());
    // A server that refuses early may close before it has read everything.
    let _ = stream.write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes());
    let mut response = Vec::new();
    let _ = stream.read_to_end(&mut response);
    let response = String::from_utf8(response).unwrap();
    response
        .split_once("\r\n\r\n")
        .map_or((0, String::new()), |(head, body)| (head[9..12].parse().unwrap(), body.into()))
}
