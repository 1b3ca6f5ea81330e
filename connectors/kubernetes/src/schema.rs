//! Checks a manifest against its kind's schema, so that nobody is asked to approve a typo.
//!
//! A dry run would find more, but its verdict depends on the live object, whose hidden values it would let be guessed.

use crate::api::{Api, Request};
use crate::kinds::Resource;
use gaterook_config::suggest;
use gaterook_core::Fault;
use serde_json::{Value, json};

/// A schema that is not published leaves it to the dry run.
pub async fn check(api: &Api, resource: &Resource, object: &Value) -> Result<(), Fault> {
    let Resource { group, version, kind, .. } = resource;
    let path = if group.is_empty() { vec!["api", version] } else { vec!["apis", group, version] };
    let document = api.ask(&Request::to(["openapi", "v3"].into_iter().chain(path))).await?.body;
    let own = json!({"group": group, "kind": kind, "version": version});
    let is_its =
        |schema: &&Value| schema["x-kubernetes-group-version-kind"].as_array().is_some_and(|it| it.contains(&own));
    let schema = document["components"]["schemas"].as_object().and_then(|all| all.values().find(is_its));
    let fault = schema.and_then(|schema| fault(&document, schema, object, ""));
    fault.map_or(Ok(()), |why| Err(Fault::Invalid(format!("`manifest`: {}", why.trim_start_matches('.')))))
}

/// It quotes no value.
fn fault(document: &Value, schema: &Value, value: &Value, path: &str) -> Option<String> {
    let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    let schema = reference.map_or(Some(schema), |it| document.pointer(it.strip_prefix('#')?))?;
    let is_open =
        ["x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource"].map(|it| schema[it] == true);
    let expected = match (schema["type"].as_str()?, value) {
        (_, Value::Null) | ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => return None,
        ("integer" | "number", Value::Number(_)) => return None,
        ("string", Value::Number(_)) if schema["format"] == "int-or-string" => return None,
        ("array", Value::Array(items)) => {
            let each = |(i, item)| fault(document, &schema["items"], item, &format!("{path}[{i}]"));
            return items.iter().enumerate().find_map(each);
        }
        ("object", Value::Object(members)) => {
            let (known, others) = (schema["properties"].as_object(), &schema["additionalProperties"]);
            return members.iter().find_map(|(key, member)| match known {
                Some(known) if !known.contains_key(key) && others.is_null() && !is_open.contains(&true) => {
                    let hint = suggest(key, known.keys().map(String::as_str));
                    Some(format!("{path}.{key}: field not declared in schema{hint}"))
                }
                _ => fault(document, schema["properties"].get(key).unwrap_or(others), member, &format!("{path}.{key}")),
            });
        }
        // A type such as RawExtension or JSON says `object`, and takes anything.
        ("object", _) if schema["properties"].is_null() && schema["additionalProperties"].is_null() => return None,
        ("string", Value::Number(_) | Value::Bool(_)) => "string; put it in quotes",
        (expected, _) => expected,
    };
    Some(format!("{path}: expected {expected}"))
}
