//! The one object that an agent wants applied.

use gaterook_core::Fault;
use serde_json::Value;

pub struct Manifest {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    pub object: Value,
}

pub fn documents(text: &str) -> Result<Vec<Value>, Fault> {
    gaterook_config::kubernetes::documents(text).map_err(|why| Fault::Invalid(format!("`manifest`: {why}")))
}

/// At any depth, as in a List.
pub fn holds_a_secret(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_a_secret),
        Value::Object(members) => {
            value["kind"] == "Secret" && ["data", "stringData"].iter().any(|key| members.contains_key(*key))
                || members.values().any(holds_a_secret)
        }
        _ => false,
    }
}

impl Manifest {
    pub fn new(documents: Vec<Value>) -> Result<Self, Fault> {
        const SEVERAL: &str =
            "holds several objects, which Kubernetes cannot change together; send each in a call of its own";
        let bad = |why: &str| Fault::Invalid(format!("`manifest` {why}"));
        let mut object = match <[Value; 1]>::try_from(documents) {
            Ok([object]) if object["kind"] == "List" => return Err(bad(SEVERAL)),
            Ok([object]) if object.is_object() => object,
            Err(all) if all.len() > 1 => return Err(bad(SEVERAL)),
            _ => return Err(bad("must be an object in YAML or JSON, with apiVersion, kind and metadata.name")),
        };
        // The server refuses these in an apply, and a copy of an object has them.
        object.get_mut("metadata").and_then(Value::as_object_mut).map(|it| it.shift_remove("managedFields"));
        let text = |path: &str| match path.split('.').fold(&object, |value, key| &value[key]) {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            _ => Err(bad(&format!("has a {path} that is not text; put it in quotes"))),
        };
        let needed = |path| text(path)?.ok_or_else(|| bad(&format!("has no {path}")));
        let (api_version, kind, name) = (needed("apiVersion")?, needed("kind")?, needed("metadata.name")?);
        Ok(Self { api_version, kind, name, namespace: text("metadata.namespace")?, object })
    }
}
