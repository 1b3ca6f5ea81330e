//! Reads OpenAPI 3.0 and 3.1. An operation is worked out only when it is chosen, so one that cannot be offered spoils no other.

mod schema;
pub(crate) mod yaml;

use crate::http::{Input, Operation, Place};
use crate::{Invalid, Name};
use serde_json::{Value, json};

const METHODS: [&str; 7] = ["get", "head", "post", "put", "patch", "delete", "options"];
const MAX_DESCRIPTION: usize = 400;

pub struct Specification(Value);

pub struct Listed<'a> {
    /// From its `operationId`, or else its method and path.
    pub name: String,
    pub method: String,
    pub path: &'a str,
    pub summary: &'a str,
    operation: &'a Value,
    item: &'a Value,
}

impl Specification {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let text = text.trim_start_matches('\u{feff}');
        let root = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(text).map_err(|cause| Invalid(format!("it is not valid JSON: {cause}")))?,
            false => yaml::parse(text)?,
        };
        match root["openapi"].to_string().trim_matches('"') {
            version if version.starts_with("3.0") || version.starts_with("3.1") => Ok(Self(root)),
            _ if root.get("swagger").is_some() => Err(Invalid::new("it is Swagger 2; convert it to OpenAPI 3")),
            _ => Err(Invalid::new("its `openapi` key does not say 3.0 or 3.1")),
        }
    }

    pub fn operations(&self) -> Result<Vec<Listed<'_>>, Invalid> {
        let mut all = Vec::new();
        for (path, item) in self.0["paths"].as_object().into_iter().flatten().filter(|(path, _)| path.starts_with('/'))
        {
            let item = self.resolve(item).map_err(|e| e.at(path))?;
            for (method, operation) in METHODS.iter().filter_map(|method| Some((method, item.get(method)?))) {
                let name =
                    name_of(&operation["operationId"].as_str().map_or_else(|| format!("{method} {path}"), Into::into));
                let summary = operation["summary"].as_str().or(operation["description"].as_str()).unwrap_or_default();
                all.push(Listed { name, method: method.to_uppercase(), path, summary, operation, item });
            }
        }
        Ok(all)
    }

    /// `room` is how long its name may be.
    pub fn offer(&self, listed: &Listed<'_>, room: usize) -> Result<(Name, Operation), Invalid> {
        let (mut inputs, mut content_type) = (Vec::<Input>::new(), None);
        for parameter in
            [listed.item, listed.operation].into_iter().flat_map(|owner| owner["parameters"].as_array()).flatten()
        {
            let Some(input) = self.input(self.resolve(parameter)?)? else { continue };
            inputs.retain(|earlier| (&earlier.name, earlier.place) != (&input.name, input.place));
            inputs.push(input);
        }
        if let Some(body) = listed.operation.get("requestBody") {
            let body = self.resolve(body)?;
            let place = |kind: &str| match kind.split(';').next().unwrap_or_default() {
                kind if kind.ends_with("json") && !kind.ends_with("ndjson") || kind == "*/*" => Some(Place::Body),
                "application/x-www-form-urlencoded" => Some(Place::Form),
                _ => None,
            };
            let kinds = body["content"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(kind, content)| Some((place(kind)?, kind, content)));
            let (place, kind, content) = kinds
                .min_by_key(|(place, kind, _)| (*place, kind.contains('+')))
                .ok_or_else(|| Invalid::new("its body is neither JSON nor a form"))?;
            content_type = Some(kind.clone()).filter(|kind| kind.contains('+') && !kind.contains('*'));
            let schema = schema::standalone(self, &content["schema"], &body["description"])?;
            inputs.push(Input { name: "body".into(), place, required: body["required"] == true, schema });
        }
        let description = format!("{} {}: {}", listed.method, listed.path, brief(listed.summary));
        let name = listed.name[..listed.name.len().min(room)].parse()?;
        Ok((
            name,
            Operation { method: listed.method.clone(), path: listed.path.into(), description, content_type, inputs },
        ))
    }

    /// None for one that the gateway sets, or that can be left out and cannot be sent.
    fn input(&self, parameter: &Value) -> Result<Option<Input>, Invalid> {
        let (name, required) = (parameter["name"].as_str().unwrap_or_default(), parameter["required"] == true);
        let place = match (parameter["in"].as_str(), parameter["style"].as_str()) {
            (Some("header"), _)
                if ["accept", "content-type", "authorization"].contains(&name.to_lowercase().as_str()) =>
            {
                return Ok(None);
            }
            (Some("path"), _) if parameter["x-multi-segment"] == true || parameter["allowReserved"] == true => {
                Place::Segments
            }
            (Some("path"), None | Some("simple")) => Place::Path,
            (Some("query"), None | Some("form")) if parameter["explode"] == false => Place::List,
            (Some("query"), None | Some("form")) => Place::Query,
            (Some("query"), Some("deepObject")) => Place::Deep,
            (Some("header"), _) => Place::Header,
            _ if required => {
                return Err(Invalid(format!("its parameter `{name}` is in a place or style that cannot be sent")));
            }
            _ => return Ok(None),
        };
        let schema = schema::standalone(
            self,
            parameter.get("schema").unwrap_or(&json!({"type": "string"})),
            &parameter["description"],
        )?;
        Ok(Some(Input { name: name.into(), place, required: required || parameter["in"] == "path", schema }))
    }

    fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, Invalid> {
        for _ in 0..20 {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            let pointer = reference
                .strip_prefix('#')
                .ok_or_else(|| Invalid(format!("{reference} is in another file; bundle them into one")))?;
            let found = self.0.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy());
            value = found.ok_or_else(|| Invalid(format!("{reference} leads nowhere")))?;
        }
        Err(Invalid::new("its references lead to each other"))
    }
}

/// `repos/get`, `reposGet` and `repos-get` are one name.
pub fn name_of(id: &str) -> String {
    crate::import::words(id).join("_")
}

fn brief(text: &str) -> &str {
    let first = text.trim().split("\n\n").next().unwrap_or_default();
    &first[..first.floor_char_boundary(MAX_DESCRIPTION)]
}
