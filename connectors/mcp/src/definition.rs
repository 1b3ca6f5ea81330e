//! A tool as another server defines it, and what agents are shown of that.

use data_encoding::BASE64;
use gaterook_config::Name;
use gaterook_config::mcp::{Pin, ToolClass};
use gaterook_core::{Effect, Kind, Param, Schema, Tool, kept};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const MAX_BYTES: usize = 128 << 10;
const HEADER: &str = "x-mcp-header";

pub struct Definition {
    pub schema: Schema,
    /// The arguments that are also sent as headers: each header's name, and the argument's JSON pointer.
    headers: Vec<(String, String)>,
    /// The schema, in a form that every model's provider takes.
    listed: Value,
}

/// Without what no agent is shown and nothing acts on. A name that is defined twice has both, and cannot be pinned.
pub fn by_name(listed: Vec<Value>) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::<String, Value>::new();
    for mut tool in listed {
        tool.as_object_mut().into_iter().for_each(|members| members.retain(|key, _| key != "_meta" && key != "icons"));
        let known = all.entry(tool["name"].as_str().unwrap_or_default().into()).or_insert_with(|| tool.clone());
        if *known != tool && !known.is_array() {
            *known = json!([known.take(), tool]);
        }
    }
    all
}

impl Definition {
    pub fn new(tool: &Value) -> Result<Self, String> {
        let mut listed = tool["inputSchema"].clone();
        if tool.is_array() {
            return Err("two different tools have this name".into());
        } else if tool["name"].as_str().is_none_or(|name| name.is_empty() || name.len() > 256) {
            return Err("it has no name of up to 256 bytes".into());
        } else if tool.to_string().len() > MAX_BYTES {
            return Err("its definition is over 128 KiB".into());
        } else if !listed.is_object() || listed.get("type").is_some_and(|kind| kind != "object") {
            return Err("its inputSchema is not that of an object".into());
        } else if tool["execution"]["taskSupport"] == "required" {
            return Err("it can only be called as a task".into());
        }
        let (schema, mut headers) =
            (Schema::new(listed.clone()).map_err(|why| format!("its inputSchema is not valid: {why}"))?, Vec::new());
        listed["type"] = "object".into();
        normalise(&mut listed, Some(""), &mut headers)?;
        Ok(Self { schema, headers, listed })
    }

    pub fn tool(&self, name: &Name, pin: &Pin) -> Tool {
        let text = |text: &str| kept(text.to_owned()).as_str();
        let own = self.listed["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
            Param::optional(
                text(name),
                Kind::Schema(text(&json!({"type": schema["type"]}).to_string())),
                text(schema["description"].as_str().unwrap_or_default()),
            )
        });
        let description = ["description", "title", "name"]
            .iter()
            .find_map(|key| pin.definition[key].as_str().filter(|it| !it.is_empty()));
        Tool {
            name: text(name.as_str()),
            description: text(description.unwrap_or_default()),
            effect: if pin.class == ToolClass::Read { Effect::Reads } else { Effect::Changes },
            params: kept(Vec::from_iter(
                [Param::optional("", Kind::Whole(text(&self.listed.to_string())), "")].into_iter().chain(own),
            ))
            .as_slice(),
        }
    }

    pub fn headers(&self, arguments: &Value) -> Vec<(String, String)> {
        let header = |(name, pointer): &(String, String)| {
            let value = arguments.pointer(pointer).filter(|value| !value.is_null())?;
            Some((format!("Mcp-Param-{name}"), gaterook_api::show::plain(value)))
        };
        self.headers.iter().filter_map(header).collect()
    }
}

/// As a header carries any text.
pub fn header_value(text: &str) -> String {
    let is_plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !text.starts_with("=?base64?");
    if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64.encode(text.as_bytes())) }
}

/// `pointer` is where its value lies in the arguments, if that is fixed.
fn normalise(schema: &mut Value, pointer: Option<&str>, headers: &mut Vec<(String, String)>) -> Result<(), String> {
    let Some(members) = schema.as_object_mut() else { return Ok(()) };
    if let Some(name) = members.shift_remove(HEADER) {
        let is_plain =
            members.get("type").is_some_and(|kind| ["string", "integer", "boolean"].iter().any(|plain| kind == plain));
        let is_free = |name: &&str| {
            reqwest::header::HeaderName::try_from(*name).is_ok()
                && headers.iter().all(|(other, _)| !other.eq_ignore_ascii_case(name))
        };
        let header = name
            .as_str()
            .filter(is_free)
            .zip(pointer.filter(|_| is_plain))
            .ok_or_else(|| format!("its {HEADER} {name} is not valid"))?;
        headers.push((header.0.into(), header.1.into()));
    }
    if members.get("type").is_some_and(|kind| kind == "array") {
        members.entry("items").or_insert(json!({}));
    }
    if members.get("enum").and_then(Value::as_array).is_some_and(|all| all.iter().any(Value::is_number)) {
        let (all, said) =
            (members.shift_remove("enum").unwrap_or_default(), members.get("description").and_then(Value::as_str));
        members.insert("description".into(), format!("{} One of {all}.", said.unwrap_or_default()).trim().into());
    }
    for (key, member) in members {
        match (key.as_str(), member) {
            ("properties" | "$defs" | "definitions" | "patternProperties", Value::Object(all)) => {
                all.iter_mut().try_for_each(|(name, inner)| {
                    let pointer = pointer
                        .filter(|_| key == "properties")
                        .map(|outer| format!("{outer}/{}", name.replace('~', "~0").replace('/', "~1")));
                    normalise(inner, pointer.as_deref(), headers)
                })?
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(all)) => {
                all.iter_mut().try_for_each(|inner| normalise(inner, None, headers))?
            }
            ("items" | "additionalProperties" | "not" | "if" | "then" | "else", inner) => {
                normalise(inner, None, headers)?
            }
            _ => {}
        }
    }
    Ok(())
}
