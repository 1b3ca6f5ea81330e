//! The approval card, for clients with MCP Apps. It has only the agent's own tools, so it cannot approve.

use rmcp::model::{ClientCapabilities, MetaObject, ResourceContents};
use serde_json::{Map, json};

pub const EXTENSION: &str = "io.modelcontextprotocol/ui";
pub const URI: &str = "ui://gaterook/card";
const MIME_TYPE: &str = "text/html;profile=mcp-app";

pub fn is_shown_by(client: &ClientCapabilities) -> bool {
    let types = client.extensions.as_ref().and_then(|all| all.get(EXTENSION)?.get("mimeTypes")?.as_array());
    types.is_some_and(|types| types.iter().any(|it| it == MIME_TYPE))
}

/// For every client: before 2026-07-28, one on HTTP does not say what it can do when it asks for its tools.
pub fn link() -> MetaObject {
    Map::from_iter([("ui".into(), json!({"resourceUri": URI}))]).into()
}

pub fn page() -> ResourceContents {
    let page = concat!(
        include_str!("card/page.html"),
        "<script type=\"module\">\n",
        include_str!("card/script.mjs"),
        "</script>\n"
    );
    ResourceContents::text(page, URI).with_mime_type(MIME_TYPE)
}
