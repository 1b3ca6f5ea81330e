//! Makes a schema stand alone, as JSON Schema 2020-12 with no references.

use super::{Specification, brief};
use crate::Invalid;
use serde_json::{Map, Value, json};

/// Schemas that refer to each other can unfold without end. Below what fits, any value is taken.
const MAX_BYTES: usize = 16 << 10;
const MAX_NODES: usize = 2000;
const KEPT: &str = "type enum const format pattern default minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength minItems maxItems uniqueItems required";

pub fn standalone(specification: &Specification, schema: &Value, description: &Value) -> Result<String, Invalid> {
    for depth in (0..8).rev() {
        let mut nodes = 0;
        let mut copy = unfold(specification, schema, depth, &mut nodes)?;
        if let (Some(copy), Some(text)) = (copy.as_object_mut(), description.as_str()) {
            copy.insert("description".into(), brief(text).into());
        }
        if let Some(text) = Some(copy.to_string()).filter(|text| nodes <= MAX_NODES && text.len() <= MAX_BYTES) {
            return Ok(text);
        }
    }
    Ok("{}".into())
}

fn unfold(specification: &Specification, schema: &Value, depth: u8, nodes: &mut usize) -> Result<Value, Invalid> {
    let (schema, mut copy) = (specification.resolve(schema)?, Map::new());
    *nodes += 1;
    let is_deep = depth == 0 || *nodes > MAX_NODES;
    let mut inner = |schema| unfold(specification, schema, depth - 1, nodes);
    for (key, value) in schema.as_object().into_iter().flatten() {
        let (key, value) = match (key.as_str(), value) {
            ("description", Value::String(text)) => (key.as_str(), brief(text).into()),
            // 3.0 says with a flag what 3.1 says with the bound itself.
            ("exclusiveMinimum", Value::Bool(true)) if schema["minimum"].is_number() => {
                (key.as_str(), schema["minimum"].clone())
            }
            ("exclusiveMaximum", Value::Bool(true)) if schema["maximum"].is_number() => {
                (key.as_str(), schema["maximum"].clone())
            }
            ("exclusiveMinimum" | "exclusiveMaximum" | "required", Value::Bool(_)) => continue,
            ("type", Value::String(kind)) if schema["nullable"] == true => ("type", json!([kind, "null"])),
            // A request need not have what only answers have.
            ("required", Value::Array(names)) => {
                let is_sent = |name: &&Value| {
                    name.as_str().is_some_and(|name| {
                        specification.resolve(&schema["properties"][name]).is_ok_and(|it| it["readOnly"] != true)
                            && schema["properties"][name]["readOnly"] != true
                    })
                };
                ("required", names.iter().filter(is_sent).cloned().collect())
            }
            (kept, _) if KEPT.split_whitespace().any(|it| it == kept) => (kept, value.clone()),
            _ if is_deep => continue,
            ("additionalProperties", Value::Bool(_)) if schema.get("patternProperties").is_none() => {
                (key.as_str(), value.clone())
            }
            ("items", Value::Object(_)) if schema.get("prefixItems").is_none() => ("items", inner(value)?),
            ("properties", Value::Object(all)) => (
                "properties",
                all.iter().map(|(name, it)| Ok((name.clone(), inner(it)?))).collect::<Result<_, Invalid>>()?,
            ),
            // Choices that are cut short may overlap, so any one will do.
            ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => {
                (if key == "allOf" { "allOf" } else { "anyOf" }, all.iter().map(&mut inner).collect::<Result<_, _>>()?)
            }
            _ => continue,
        };
        copy.insert(key.into(), value);
    }
    // Some clients refuse an array that does not say what it holds.
    if schema["type"] == "array" {
        copy.entry("items").or_insert(json!({}));
    }
    Ok(copy.into())
}
