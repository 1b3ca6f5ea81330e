//! An operation from OpenAPI, as a tool.

use crate::request::{Request, joined, pairs};
use crate::rules::{Path, Rules, method_of};
use gaterook_api::Class;
use gaterook_config::http::{Input, Operation, Place};
use gaterook_config::{Invalid, Name};
use gaterook_core::{Arguments, Effect, Kind, Param, Tool, kept};
use jsonschema::Validator;
use reqwest::Method;

/// The gateway's own arguments.
const TAKEN: [&str; 3] = ["connection", "note", "again"];
/// A specification cannot give these to an agent.
const CLOSED_HEADERS: [&str; 9] = [
    "host",
    "cookie",
    "range",
    "content-length",
    "transfer-encoding",
    "forwarded",
    "x-forwarded-",
    "x-http-method",
    "x-original-",
];

pub struct Typed {
    pub tool: Tool,
    method: Method,
    path: String,
    inputs: Vec<(Param, Input, Validator)>,
}

impl Typed {
    pub fn new(connection: &Name, name: &Name, operation: &Operation, rules: &Rules) -> Result<Self, Invalid> {
        let mut inputs: Vec<(Param, Input, Validator)> = Vec::new();
        let is_closed = |input: &Input| {
            input.place == Place::Header && CLOSED_HEADERS.iter().any(|it| input.name.to_lowercase().starts_with(it))
        };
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
            let validator =
                schema.and_then(|schema| jsonschema::draft202012::new(&schema).map_err(|cause| cause.to_string()));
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
        let named = inputs.iter().filter(|(_, input, _)| input.place == Place::Path);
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
        Ok(Self { tool, method, path: operation.path.clone(), inputs })
    }

    pub fn request(&self, arguments: &Arguments) -> Result<Request, String> {
        let mut request = Request::new(self.method.clone(), Path::parse(&self.path)?);
        let template = request.path.segments.clone();
        for (param, input, validator) in &self.inputs {
            let Some(value) = arguments.json(param) else { continue };
            validator.validate(value).map_err(|error| format!("`{}{}`: {error}", param.name, error.instance_path()))?;
            match input.place {
                Place::Path => {
                    let (place, text) = (format!("{{{}}}", input.name), joined(value));
                    let slots = request
                        .path
                        .segments
                        .iter_mut()
                        .zip(&template)
                        .filter(|(_, template)| template.contains(&place));
                    slots.for_each(|(segment, _)| *segment = segment.replacen(&place, &text, 1));
                }
                Place::Query => request.query.extend(pairs(&input.name, value)),
                Place::List => request.query.push((input.name.clone(), joined(value))),
                Place::Header => request.header(&input.name, value)?,
                Place::Body => request.set_body(value.to_string(), "application/json"),
                Place::Form => {
                    let form =
                        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs("", value)).finish();
                    request.set_body(form, "application/x-www-form-urlencoded");
                }
            }
        }
        request.path.segments.iter().try_for_each(|segment| Path::segment(segment).map(drop))?;
        Ok(request)
    }
}
