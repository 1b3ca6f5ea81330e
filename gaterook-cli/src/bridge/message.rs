//! As much of JSON-RPC as it takes to pair a request with its answer.

use rmcp::model::{ErrorCode, RequestId};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::io::Write;

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    pub id: Option<RequestId>,
    #[serde(borrow)]
    pub method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

type Malformed = (Option<RequestId>, ErrorCode, String);

impl<'a> Message<'a> {
    /// The daemon would skip a line that it cannot parse, and the app would wait for ever. So it gets none.
    pub fn from_app(line: &'a [u8]) -> Result<Self, Malformed> {
        let whole: Value = serde_json::from_slice(line).map_err(|cause| {
            (id_at_start(line), ErrorCode::PARSE_ERROR, format!("the message is not JSON: {cause}"))
        })?;
        let invalid =
            |why: &str| (RequestId::deserialize(&whole["id"]).ok(), ErrorCode::INVALID_REQUEST, why.to_owned());
        if whole.is_array() {
            return Err(invalid("batches are not served; send one message a line"));
        }
        let is_answer = whole.get("result").or(whole.get("error")).is_some();
        match serde_json::from_slice::<Self>(line) {
            _ if whole.get("params").is_some_and(|params| !params.is_object() && !params.is_null()) => {
                Err(invalid("`params` must be an object"))
            }
            _ if !whole["params"]["_meta"].is_object() && !whole["params"]["_meta"].is_null() => {
                Err(invalid("`_meta` must be an object"))
            }
            Ok(message) if message.jsonrpc == "2.0" && message.method.is_some() != is_answer => Ok(message),
            _ => Err(invalid("a request has \"jsonrpc\":\"2.0\", a string `method`, and a string or integer `id`")),
        }
    }

    pub fn result(&self) -> Value {
        self.result.and_then(|result| serde_json::from_str(result.get()).ok()).unwrap_or_default()
    }

    pub fn is_request(&self) -> bool {
        self.id.is_some() && self.method.is_some()
    }

    /// The request that this cancels, which then gets no answer.
    pub fn cancels(&self) -> Option<RequestId> {
        let params = self.params.filter(|_| self.method.as_deref() == Some("notifications/cancelled"))?;
        RequestId::deserialize(&serde_json::from_str::<Value>(params.get()).ok()?["requestId"]).ok()
    }
}

/// The id of a message that cannot be read to its end, if that comes before the trouble.
pub fn id_at_start(line: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);

    impl<'de> serde::de::Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
            while members.next_key::<String>()?.is_some_and(|key| key != "id") {
                members.next_value::<serde::de::IgnoredAny>()?;
            }
            *self.0 = Some(members.next_value()?);
            Ok(())
        }
    }

    let mut id = None;
    let _ = serde::Deserializer::deserialize_map(&mut serde_json::Deserializer::from_slice(line), Finder(&mut id));
    id
}

/// Writes one whole line to the app. If the app has gone, so does the bridge.
pub fn send(line: &[u8]) {
    if std::io::stdout().write_all(line).is_err() {
        std::process::exit(0);
    }
}

pub fn send_error(id: Option<RequestId>, code: ErrorCode, why: &str) {
    send(format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": why}})).as_bytes());
}
