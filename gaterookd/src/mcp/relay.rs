//! What comes from other MCP servers: their results in MCP's own shape, their progress, resources and prompts.

use super::{Session, card};
use futures_util::FutureExt;
use gaterook_core::{Call, Effect, Progress, Reply};
use rmcp::model::{CallToolResult, ContentBlock, ProgressNotificationParam};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// The other server's result, and what the gateway says of it.
fn parts(reply: &Reply) -> (Value, Map<String, Value>) {
    let mut heading: Map<_, _> = serde_json::from_str(reply.text.as_str()).unwrap_or_default();
    (heading.shift_remove("relayed").unwrap_or_default(), heading)
}

/// `is_a_status` is for an answer to `approval_status`.
fn tool_result(reply: Reply, is_a_status: bool) -> CallToolResult {
    let result = if reply.is_error { CallToolResult::error } else { CallToolResult::success };
    let Some((Value::Object(mut relayed), heading)) =
        reply.text.is_relayed().then(|| parts(&reply)).filter(|(it, _)| it["content"].is_array())
    else {
        return result(vec![ContentBlock::text(reply.text.into_string())]);
    };
    let block = |block: Value| {
        serde::Deserialize::deserialize(&block).unwrap_or_else(|_| ContentBlock::text(block.to_string()))
    };
    let blocks = relayed.get_mut("content").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
    let mut result = result(blocks.into_iter().map(block).collect());
    if is_a_status || ["repeat", "truncated"].iter().any(|key| heading.contains_key(*key)) {
        // A client that is given a structure shows nothing else, so this goes in its place.
        result.content.push(ContentBlock::text(Value::Object(heading).to_string()));
    } else {
        // Before 2026-07-28 it had to be an object. The content says the same.
        result.structured_content = relayed.remove("structuredContent").filter(Value::is_object);
    }
    result
}

impl Session {
    /// The reply to a call of `tool`. See [`tool_result`] for `is_a_status`.
    pub fn result(&self, reply: Reply, tool: &str, is_a_status: bool) -> CallToolResult {
        // A tool that is no longer listed may still have a card.
        let reads = || self.gateway.tools(self.client).iter().any(|it| it.name == tool && it.effect == Effect::Reads);
        let heading = card::heading(&reply, || is_a_status || !reads());
        let mut result = tool_result(reply, is_a_status);
        result.meta = heading;
        result
    }

    /// Passes on progress, if the client asked for that.
    pub async fn call(&self, mut call: Call, context: &RequestContext<RoleServer>) -> Result<Reply, ErrorData> {
        let unknown = |unknown: gaterook_core::UnknownTool| ErrorData::invalid_params(unknown.to_string(), None);
        let Some(token) = context.meta.get_progress_token() else {
            return self.gateway.call(call).await.map_err(unknown);
        };
        let (sender, mut told) = mpsc::channel(16);
        call.progress = Some(sender);
        let tell = async |Progress { done, total, message }| {
            let mut progress = ProgressNotificationParam::new(token.clone(), done);
            (progress.total, progress.message) = (total, message);
            let _ = context.peer.notify_progress(progress).await;
        };
        let answered = CancellationToken::new();
        let telling = async {
            loop {
                tokio::select! {
                    biased;
                    Some(progress) = told.recv() => tell(progress).await,
                    () = answered.cancelled() => break,
                }
            }
        };
        // Side by side, so that a client that does not read holds up no call.
        let (reply, ()) = tokio::join!(self.gateway.call(call).inspect(|_| answered.cancel()), telling);
        reply.map_err(unknown)
    }

    /// The answer of each connection that offers one of the two tools, until one is enough.
    async fn ask(
        &self,
        tool: &str,
        arguments: Value,
        is_one_enough: bool,
        context: &RequestContext<RoleServer>,
    ) -> Result<Vec<Value>, String> {
        let (mut answers, mut why) = (Vec::new(), None);
        for connection in self.gateway.offering(self.client, tool) {
            let mut arguments = arguments.as_object().cloned().unwrap_or_default();
            arguments.insert("connection".into(), json!(connection));
            let call = Call::new(self.client, tool, arguments, context.ct.clone());
            match self.gateway.call(call).await.map(|reply| parts(&reply)).map_err(|unknown| unknown.to_string())? {
                (Value::Null, heading) => why = Some(Value::Object(heading).to_string()),
                (mut relayed, heading) => {
                    if let Some(Value::String(text)) =
                        relayed.pointer_mut("/contents/0/text").filter(|_| heading.contains_key("truncated"))
                    {
                        text.push_str("\n… (Gaterook cut this short)");
                    }
                    answers.push(relayed);
                }
            }
            if is_one_enough && !answers.is_empty() {
                break;
            }
        }
        why.filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
    }

    /// A server that is down costs only its own part.
    pub async fn list<T: DeserializeOwned>(
        &self,
        tool: &str,
        arguments: Value,
        member: &str,
        context: &RequestContext<RoleServer>,
    ) -> Result<Vec<T>, ErrorData> {
        let answers =
            self.ask(tool, arguments, false, context).await.map_err(|why| ErrorData::internal_error(why, None))?;
        Ok(answers.iter().filter_map(|answer| answer[member].as_array()).flatten().flat_map(T::deserialize).collect())
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        tool: &str,
        arguments: Value,
        context: &RequestContext<RoleServer>,
    ) -> Result<T, String> {
        let answer = self.ask(tool, arguments, true, context).await?.pop().ok_or("no connection here offers that")?;
        T::deserialize(answer).map_err(|_| "its server's answer is malformed".into())
    }
}
