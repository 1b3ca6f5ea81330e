//! The approval card, for clients with MCP Apps. It has only the agent's own tools, so it cannot approve.

use gaterook_api::State;
use gaterook_core::Reply;
use rmcp::model::{ClientCapabilities, MetaObject, ResourceContents};
use serde_json::{Map, Value, json};

pub const EXTENSION: &str = "io.modelcontextprotocol/ui";
pub const URI: &str = "ui://gaterook/card";
const HEADING: &str = "gaterook/card";
const MIME_TYPE: &str = "text/html;profile=mcp-app";

pub fn is_shown_by(client: &ClientCapabilities) -> bool {
    let types = client.extensions.as_ref().and_then(|all| all.get(EXTENSION)?.get("mimeTypes")?.as_array());
    types.is_some_and(|types| types.iter().any(|it| it == MIME_TYPE))
}

/// For every client: before 2026-07-28, one on HTTP does not say what it can do when it asks for its tools.
pub fn link() -> MetaObject {
    Map::from_iter([("ui".into(), json!({"resourceUri": URI}))]).into()
}

/// All that the card is told of a stored request or a refusal. It goes in `_meta`, since a result's content can be
/// another server's words. `is_watched` says whether a card may be waiting for a refusal.
pub fn heading(reply: &Reply, is_watched: impl FnOnce() -> bool) -> Option<MetaObject> {
    let said = || serde_json::from_str::<Value>(reply.text.as_str()).unwrap_or_default();
    let heading = match &reply.request {
        Some(stage) => {
            let mut heading = json!({
                "status": stage.state,
                "handle": stage.id,
                "tool": stage.tool,
                "connection": stage.connection,
                "env": stage.env,
                "repeat": stage.is_repeat,
            });
            match stage.state {
                State::Pending => heading["expires_at"] = format!("{:.0}", stage.expires_at).into(),
                State::Running => {}
                State::Completed => heading["rows_changed"] = said()["rows_changed"].as_u64().into(),
                _ => heading["message"] = said()["message"].as_str().into(),
            }
            heading
        }
        None => {
            let said = reply.is_error.then(said).filter(|said| said["status"] == "refused" && is_watched())?;
            json!({"status": "refused", "rule": said["rule"], "message": said["message"]})
        }
    };
    Some(Map::from_iter([(HEADING.into(), heading)]).into())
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
