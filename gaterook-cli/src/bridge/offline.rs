//! Answers for a daemon that is down or locked. Many apps ask for their tools once, and would never ask again.

use super::link::saved_tools;
use super::message::{id_at_start, send, send_error};
use gaterook_api::agent::INSTRUCTIONS;
use gaterook_api::{Home, Rule};
use gaterook_config::Name;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorCode, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, serve_directly};
use rmcp::transport::OneshotTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;

struct Offline {
    tools: Vec<Tool>,
    why: String,
}

pub fn answer(request: &[u8], home: &Home, client: &Name, why: &str) {
    crate::terminal::remark(format_args!("gaterook: {why}"));
    let offline =
        Offline { tools: serde_json::from_value(saved_tools(home, client)).unwrap_or_default(), why: why.into() };
    let answer = || {
        let (transport, mut answers) = OneshotTransport::<RoleServer>::new(serde_json::from_slice(request).ok()?);
        tokio::runtime::Builder::new_current_thread().enable_time().build().ok()?.block_on(async {
            let _service = serve_directly(offline, transport, None);
            answers.recv().await
        })
    };
    match answer() {
        Some(answer) => send(format!("{}\n", json!(answer)).as_bytes()),
        None => send_error(id_at_start(request), ErrorCode::INTERNAL_ERROR, why),
    }
}

impl ServerHandler for Offline {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("gaterook", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        match self.tools.as_slice() {
            // An app would show an empty list with no reason.
            [] => Err(ErrorData::internal_error(self.why.clone(), None)),
            tools => Ok(ListToolsResult::with_all_items(tools.into())),
        }
    }

    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let message = format!("Nothing has run: {}. Tell the operator, and then try again.", self.why);
        let refusal = json!({"status": "refused", "rule": Rule::Unavailable, "message": message});
        Ok(CallToolResult::error(vec![ContentBlock::text(refusal.to_string())]).into())
    }
}
