//! An operation from OpenAPI, as a tool.

use crate::request::{Request, joined, pairs};
use crate::rules::{Path, Rules, method_of};
use gaterook_api::Class;
use gaterook_config::http::{Input, Operation, Place};
use gaterook_config::{Invalid, Name};
use gaterook_core::{Arguments, Effect, Kind, Param, Schema, Tool, kept};
use reqwest::Method;

/// The gateway's own arguments.
const TAKEN: [&str; 3] = ["connection", "note", "again"];

pub struct Typed {
    pub tool: Tool,
    method: Method,
    path: String,
    content_type: Option<String>,
    encoded_slashes: bool,
    inputs: Vec<(Param, Input, Schema)>,
}

impl Typed {
    pub fn new(connection: &Name, name: &Name, operation: &Operation, rules: &Rules) -> Result<Self, Invalid> {
        let mut inputs: Vec<(Param, Input, Schema)> = Vec::new();
        let is_closed =
            |input: &Input| input.place == Place::Header && !rules.agent_headers.contains(&input.name.to_lowercase());
        for input in operation.inputs.iter().filter(|input| !is_closed(input)) {
            let mut key: String = input
                .name
                .chars()
                .take(56)
                .map(|c| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' })
                .collect();
            while TAKEN.contains(&key.as_str()) || inputs.iter().any(|(param, ..)| param.name == key) {
                key.push('_');
            }
            let schema = serde_json::from_str(&input.schema).map_err(|cause| cause.to_string());
            let validator = schema.and_then(Schema::new);
            let validator =
                validator.map_err(|why| Invalid(format!("the schema of `{}` is not valid: {why}", input.name)))?;
            let param = Param {
                required: input.required,
                ..Param::optional(kept(key).as_str(), Kind::Schema(kept(input.schema.clone()).as_str()), "")
            };
            inputs.push((param, input.clone(), validator));
        }
        let method =
            method_of(&operation.method).ok_or_else(|| Invalid::new("its method is not one that can be sent"))?;
        let named = inputs.iter().filter(|(_, input, _)| matches!(input.place, Place::Path | Place::Segments));
        let example =
            named.fold(operation.path.clone(), |path, (_, input, _)| path.replace(&format!("{{{}}}", input.name), "x"));
        if example.contains(['{', '#', '?']) {
            return Err(Invalid::new("its path has a query, or a {part} that no parameter describes"));
        }
        let reads = rules.class(&method, &Path::parse(&example).map_err(Invalid)?, true) == Class::Read;
        let tool = Tool {
            name: kept(format!("{connection}_{name}").parse::<Name>()?).as_str(),
            description: kept(operation.description.clone()).as_str(),
            effect: if reads { Effect::Reads } else { Effect::Changes },
            params: kept(Vec::from_iter(inputs.iter().map(|(param, ..)| *param))).as_slice(),
        };
        let (path, content_type) = (operation.path.clone(), operation.content_type.clone());
        Ok(Self { tool, method, path, content_type, encoded_slashes: rules.encoded_slashes, inputs })
    }

    pub fn request(&self, arguments: &Arguments) -> Result<Request, String> {
        let mut request = Request::new(self.method.clone(), Path::parse(&self.path)?);
        let (template, mut has_segments) = (request.path.segments.clone(), false);
        for (param, input, validator) in &self.inputs {
            let Some(value) = arguments.json(param) else { continue };
            validator.check(param.name, value)?;
            match input.place {
                Place::Path | Place::Segments => {
                    let (place, text) = (format!("{{{}}}", input.name), joined(value));
                    text.split('/')
                        .try_for_each(|part| Path::segment(part).map(drop))
                        .map_err(|why| format!("`{}`: {why}", param.name))?;
                    if text.contains('/') && input.place == Place::Path && !self.encoded_slashes {
                        return Err(format!(
                            "`{}` holds a /, which is sent only if the operator sets http.encoded_slashes",
                            param.name
                        ));
                    }
                    has_segments |= input.place == Place::Segments;
                    let slots = request
                        .path
                        .segments
                        .iter_mut()
                        .zip(&template)
                        .filter(|(_, template)| template.contains(&place));
                    slots.for_each(|(segment, _)| *segment = segment.replacen(&place, &text, 1));
                }
                Place::Query if value.is_object() => request.query.extend(pairs("", value)),
                Place::Query | Place::Deep => request.query.extend(pairs(&input.name, value)),
                Place::List => request.query.push((input.name.clone(), joined(value))),
                Place::Header => request.header(&input.name, value)?,
                Place::Body => {
                    self.content_type
                        .iter()
                        .try_for_each(|kind| request.header("content-type", &kind.as_str().into()))?;
                    request.set_body(value.to_string(), "application/json");
                }
                Place::Form => {
                    let form =
                        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs("", value)).finish();
                    request.set_body(form, "application/x-www-form-urlencoded");
                }
            }
        }
        request.path.decoded().segments.iter().try_for_each(|segment| Path::segment(segment).map(drop))?;
        if has_segments {
            request.path = request.path.decoded();
        }
        Ok(request)
    }
}
