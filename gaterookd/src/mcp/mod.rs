//! MCP, for every revision that rmcp serves. Both transports identify a client and then share this handler.

mod cancel;
mod card;
mod http;
mod outbox;
mod relay;
mod socket;
mod tasks;

pub use http::{bearer_token, serve as serve_http};
pub use socket::serve as serve_socket;

use axum::http::request::Parts;
use cancel::InFlight;
use gaterook_api::agent::INSTRUCTIONS;
use gaterook_core::{Call, ClientId, Effect, Gateway};
use gaterook_mcp::{PROMPT, RESOURCE};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CustomRequest, CustomResult, DiscoverResult, ErrorCode,
    GetPromptRequestParams, GetPromptResponse, GetPromptResult, GetTaskParams, GetTaskResult, Implementation,
    InitializeRequestParams, InitializeResult, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult,
    ServerCapabilities, ServerConfig, SubscriptionFilter, Tool, ToolAnnotations, UpdateTaskParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use std::sync::Arc;

/// A client that has shown a credential. Its standing is looked up again for each call.
#[derive(Clone)]
struct Session {
    gateway: Arc<Gateway>,
    client: ClientId,
}

enum Handler {
    Stream(Session),
    /// Each request carries its own session, and there is no stream on which to say that the tools changed.
    Http(Arc<InFlight>),
}

impl Session {
    fn tools(&self) -> Vec<Tool> {
        let tool = |listing: gaterook_core::Listing| {
            let reads = listing.effect == Effect::Reads;
            // A tool that does not only read counts as destructive by default.
            let hints = ToolAnnotations::new().read_only(reads).open_world(false);
            let tool = Tool::new(listing.name, listing.description, listing.schema).with_annotations(hints);
            if reads { tool } else { tool.with_meta(card::link()) }
        };
        self.gateway.tools(self.client).into_iter().map(tool).collect()
    }

    /// Calls `tell` each time that the client's tools change. It never ends.
    async fn watch_tools<F: Future>(&self, tell: impl Fn() -> F) {
        let (mut catalog, mut known) = (self.gateway.watch_catalog(), self.gateway.tools(self.client));
        while catalog.changed().await.is_ok() {
            let now = self.gateway.tools(self.client);
            if std::mem::replace(&mut known, now.clone()) != now {
                tell().await;
            }
        }
    }
}

impl Handler {
    fn session<'a>(&'a self, context: &'a RequestContext<RoleServer>) -> Result<&'a Session, ErrorData> {
        let session = match self {
            Self::Stream(session) => Some(session),
            Self::Http(_) => context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get()),
        };
        session.ok_or_else(|| ErrorData::internal_error("the request has no client", None))
    }

    /// Resources and prompts are declared only to a client that has some, or can show the card.
    fn with_extras(
        &self,
        mut info: ServerConfig,
        context: &RequestContext<RoleServer>,
    ) -> Result<ServerConfig, ErrorData> {
        let Session { gateway, client } = self.session(context)?;
        info.capabilities.resources = gateway.offering(*client, RESOURCE.name).first().map(|_| Default::default());
        if context.client_capabilities().is_some_and(|client| card::is_shown_by(&client)) {
            info.capabilities.resources.get_or_insert_default();
            info.capabilities.extensions.get_or_insert_default().insert(card::EXTENSION.into(), Default::default());
        }
        info.capabilities.prompts = gateway.offering(*client, PROMPT.name).first().map(|_| Default::default());
        Ok(info)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_tasks().enable_tools();
        let capabilities = match self {
            Self::Stream(_) => tools.enable_tool_list_changed().build(),
            Self::Http(_) => tools.build(),
        };
        let server = Implementation::new("gaterook", env!("CARGO_PKG_VERSION"));
        ServerConfig::new(capabilities).with_server_info(server).with_instructions(INSTRUCTIONS)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        context.peer.set_peer_info(request.clone());
        self.with_extras(self.negotiate_initialize(&request)?, &context)
    }

    async fn discover(&self, context: RequestContext<RoleServer>) -> Result<DiscoverResult, ErrorData> {
        Ok(DiscoverResult::from_server_info(
            self.supported_protocol_versions().into_owned(),
            self.with_extras(self.get_info(), &context)?,
        ))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        self.session(&context)?
            .list(RESOURCE.name, json!({}), "resources", &context)
            .await
            .map(ListResourcesResult::with_all_items)
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let templates =
            self.session(&context)?.list(RESOURCE.name, json!({"templates": true}), "resourceTemplates", &context);
        templates.await.map(ListResourceTemplatesResult::with_all_items)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if request.uri == card::URI {
            return Ok(ReadResourceResult::new(vec![card::page()]).into());
        }
        let which = json!({"uri": request.uri});
        let read = self.session(&context)?.get::<ReadResourceResult>(RESOURCE.name, which.clone(), &context).await;
        read.map(|read| ReadResourceResult::new(read.contents).into())
            .map_err(|why| ErrorData::resource_not_found(why, Some(which)))
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        self.session(&context)?
            .list(PROMPT.name, json!({}), "prompts", &context)
            .await
            .map(ListPromptsResult::with_all_items)
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let which = json!({"name": request.name, "arguments": request.arguments});
        let prompt = self.session(&context)?.get::<GetPromptResult>(PROMPT.name, which, &context).await;
        prompt
            .map(|prompt| GetPromptResult::new(prompt.messages).into())
            .map_err(|why| ErrorData::invalid_params(why, None))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("the tools come in one page, so there is no cursor", None));
        }
        Ok(ListToolsResult::with_all_items(self.session(&context)?.tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let session @ Session { client, .. } = self.session(&context)?;
        let arguments = request.arguments.unwrap_or_default();
        let header = || context.extensions.get::<Parts>()?.headers.get("traceparent")?.to_str().ok();
        let trace = context.meta.get_traceparent().or_else(header).and_then(|parent| parent.parse().ok());
        let _cancellable = match self {
            Self::Http(in_flight) => Some(in_flight.enter(*client, context.id.clone(), context.ct.clone())),
            Self::Stream(_) => None,
        };
        let is_a_status = request.name == "approval_status";
        let able = context.client_capabilities().unwrap_or_default();
        let is_held = !able.supports_tasks() && !card::is_shown_by(&able);
        let call = Call { trace, is_held, ..Call::new(*client, &*request.name, arguments, context.ct.clone()) };
        let reply = session.call(call, &context).await?;
        Ok(match reply.request.as_ref().filter(|_| able.supports_tasks() && !is_a_status).and_then(tasks::started) {
            Some(task) => CallToolResponse::Task(task),
            None => session.result(reply, &request.name, is_a_status).into(),
        })
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        self.session(&context)?.task(&request.task_id, &context).await
    }

    /// A task never asks the client for anything: only the operator can approve.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.session(&context)?.stage(&request.task_id).await.map(drop)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.session(&context)?.withdraw(&request.task_id, &context).await
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        // rmcp sends a known method here too, if its parameters do not parse.
        let needs = match request.method.as_str() {
            "initialize" if !context.meta.contains_key("io.modelcontextprotocol/protocolVersion") => {
                Some("initialize needs protocolVersion, capabilities and clientInfo")
            }
            "tools/call" => Some("tools/call needs a string `name`, and `arguments` as an object"),
            _ => None,
        };
        if let Some(needs) = needs {
            return Err(ErrorData::invalid_params(needs, None));
        }
        Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "there is no such method; Gaterook serves tools", None))
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        matches!(self, Self::Stream(_)).then(|| requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        if let Self::Stream(session) = self {
            tokio::select! {
                () = session.watch_tools(|| context.sink().notify_tool_list_changed()) => {}
                () = context.cancelled() => {}
            }
        }
        Ok(())
    }
}
