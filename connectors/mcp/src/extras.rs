//! Resources and prompts. Each is a tool too, so that it has a mode, limits and a record like any other.

use crate::inbox::Trouble;
use crate::session::{Extra, Session};
use gaterook_core::{Arguments, Effect, Fault, Kind, Param, Tool};
use serde_json::{Value, json};

const URI: Param = Param::optional("uri", Kind::Text { max_bytes: 4096 }, "Which to read");
const TEMPLATES: Param = Param::optional("templates", Kind::Flag, "List the patterns of URIs instead");
const NAME: Param = Param::optional("name", Kind::Text { max_bytes: 256 }, "Which to get");
const ARGUMENTS: Param = Param::optional("arguments", Kind::Object, "Its arguments, as strings");

pub const RESOURCE: Tool = Tool {
    name: "mcp_resource",
    description: "Read a resource of an MCP server, or with no `uri` list them.",
    effect: Effect::Reads,
    params: &[URI, TEMPLATES],
};
pub const PROMPT: Tool = Tool {
    name: "mcp_prompt",
    description: "Get a prompt of an MCP server, or with no `name` list them.",
    effect: Effect::Reads,
    params: &[NAME, ARGUMENTS],
};

pub enum Wish {
    /// A method, the member that holds its list, and what goes before each name in that.
    List(&'static str, &'static str, String),
    Get(&'static str, Value),
}

impl Wish {
    pub fn of(tool: &Tool, given: &Arguments, prefix: String) -> Result<Self, Fault> {
        Ok(match (tool.name == PROMPT.name, given.text(&URI).or(given.text(&NAME))) {
            (true, None) => Self::List("prompts/list", "prompts", prefix),
            (true, Some(name)) => {
                let name =
                    name.strip_prefix(&prefix).ok_or_else(|| Fault::Invalid(format!("there is no prompt `{name}`")))?;
                Self::Get(
                    "prompts/get",
                    json!({"name": name, "arguments": given.json(&ARGUMENTS).unwrap_or(&json!({}))}),
                )
            }
            (false, Some(uri)) => Self::Get("resources/read", json!({"uri": uri})),
            _ if given.flag(&TEMPLATES) => Self::List("resources/templates/list", "resourceTemplates", String::new()),
            _ => Self::List("resources/list", "resources", String::new()),
        })
    }

    pub async fn ask(&self, session: &Session, extra: Extra<'_>) -> Result<Value, Trouble> {
        /// A server that never stops asking to be called again.
        const MAX_ROUNDS: usize = 10;
        let (method, mut params) = match self {
            Self::Get(method, params) => (method, params.clone()),
            Self::List(method, member, prefix) => {
                let mut all = session.list(method, member).await?;
                for name in all.iter_mut().filter_map(|item| item.get_mut("name")) {
                    *name = format!("{prefix}{}", name.as_str().unwrap_or_default()).into();
                }
                return Ok(json!({*member: all}));
            }
        };
        for _ in 0..MAX_ROUNDS {
            let mut result = session.request(method, params.clone(), extra).await?;
            match result["resultType"].as_str() {
                None | Some("complete") => return Ok(result),
                Some("input_required") if result["inputRequests"].as_object().is_none_or(|asked| asked.is_empty()) => {
                    params["requestState"] = result["requestState"].take();
                }
                _ => break,
            }
        }
        Err(Trouble::Refused("its server asked for input, sampling, roots or a task, which Gaterook declines".into()))
    }
}
