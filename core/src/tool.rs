//! A tool is declared once, and both its JSON Schema and the check of its arguments come from that.

use crate::{Fault, Recalled};
use gaterook_api::ParamView;
use gaterook_config::{Mode, suggest};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::any::{Any, TypeId};
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub params: &'static [Param],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Effect {
    Reads,
    Changes,
    /// Each call is one or the other.
    Either,
    /// It changes, and nothing bounds what. So it is off until the operator turns it on.
    Anything,
}

impl Effect {
    pub fn only_changes(self) -> bool {
        matches!(self, Self::Changes | Self::Anything)
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Param {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    pub description: &'static str,
    /// In a reading tool, the connector will bind a tag here as data, or refuse it.
    pub takes_tags: bool,
    /// An integer is taken as its digits.
    pub takes_integers: bool,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub enum Kind {
    Text {
        max_bytes: usize,
    },
    Count {
        least: u64,
    },
    Flag,
    /// One of these words.
    Choice(&'static [&'static str]),
    Object,
    Objects,
    Texts,
    /// The text of a JSON Schema, which the connector checks a value against.
    Schema(&'static str),
    /// No argument itself: the text of a JSON Schema for all of them, which the connector checks.
    Whole(&'static str),
}

/// For an argument that is an object or a list.
const MAX_JSON_BYTES: usize = 1 << 20;

impl Param {
    pub const fn required(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self { name, kind, required: true, description, takes_tags: false, takes_integers: false }
    }

    pub const fn optional(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self { name, kind, required: false, description, takes_tags: false, takes_integers: false }
    }

    pub const fn taking_tags(self) -> Self {
        Self { takes_tags: true, ..self }
    }

    pub const fn taking_integers(self) -> Self {
        Self { takes_integers: true, ..self }
    }

    fn check(&self, value: &Value) -> Result<(), String> {
        let name = self.name;
        match (self.kind, value) {
            (Kind::Text { max_bytes }, Value::String(text)) if text.len() > max_bytes => {
                Err(format!("`{name}` is {} bytes long, and the limit is {}", text.len(), size(max_bytes)))
            }
            (Kind::Text { .. }, Value::String(_)) | (Kind::Flag, Value::Bool(_)) => Ok(()),
            (Kind::Count { least }, _) if whole(value).is_some_and(|count| count >= least) => Ok(()),
            (Kind::Choice(words), _) if value.as_str().is_some_and(|word| words.contains(&word)) => Ok(()),
            (Kind::Choice(words), _) => Err(format!("`{name}` must be one of {}", words.join(", "))),
            (Kind::Object | Kind::Objects | Kind::Texts | Kind::Schema(_), _)
                if value.to_string().len() > MAX_JSON_BYTES =>
            {
                Err(format!("`{name}` is over the limit of {}", size(MAX_JSON_BYTES)))
            }
            (Kind::Object, Value::Object(_)) | (Kind::Schema(_) | Kind::Whole(_), _) => Ok(()),
            (Kind::Objects, Value::Array(items)) if items.iter().all(Value::is_object) => Ok(()),
            (Kind::Texts, Value::Array(items)) if items.iter().all(Value::is_string) => Ok(()),
            (Kind::Object, _) => Err(format!("`{name}` must be a JSON object, with every key in double quotes")),
            (Kind::Objects, _) => Err(format!("`{name}` must be a JSON array of objects")),
            (Kind::Texts, _) => Err(format!("`{name}` must be a JSON array of strings")),
            (Kind::Text { .. }, _) => Err(format!("`{name}` must be a string")),
            (Kind::Count { least }, _) => Err(format!("`{name}` must be an integer, {least} or more")),
            (Kind::Flag, _) => Err(format!("`{name}` must be true or false")),
        }
    }
}

/// JSON Schema counts 5.0 as an integer, and some clients send it so.
fn whole(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_f64().filter(|real| real.fract() == 0.0 && *real >= 0.0).map(|real| real as u64))
}

fn size(bytes: usize) -> String {
    if bytes.is_multiple_of(1024) { format!("{} KiB", bytes / 1024) } else { format!("{bytes} bytes") }
}

/// The gateway adds these to a connector's tools, and takes them out again before the connector sees a call.
pub(crate) const CONNECTION: Param = Param::optional("connection", Kind::Text { max_bytes: 64 }, "Which connection");
pub(crate) const NOTE: Param =
    Param::optional("note", Kind::Text { max_bytes: 2048 }, "Why, for the person who reviews this");
pub(crate) const AGAIN: Param =
    Param::optional("again", Kind::Flag, "A repeat of a recent call does not run. Pass true only to run it again");

/// Keeps part of a tool that comes from the configuration for as long as the built-in ones. Each distinct one is kept
/// once, and only the operator makes new ones, so little ever builds up.
pub fn kept<T: Serialize + Send + Sync + 'static>(value: T) -> &'static T {
    static KEPT: Mutex<BTreeMap<(TypeId, String), &(dyn Any + Send + Sync)>> = Mutex::new(BTreeMap::new());
    let (key, mut all) = ((TypeId::of::<T>(), json!(value).to_string()), KEPT.lock());
    all.get(&key).and_then(|known| known.downcast_ref()).unwrap_or_else(|| {
        let new: &T = Box::leak(Box::new(value));
        all.insert(key, new);
        new
    })
}

impl Tool {
    pub fn default_mode(&self) -> Mode {
        match self.effect {
            Effect::Reads | Effect::Either => Mode::ReadOnly,
            Effect::Anything => Mode::Off,
            Effect::Changes => Mode::Approval,
        }
    }

    pub(crate) fn param_views(&self) -> Vec<ParamView> {
        let view = |param: &Param| ParamView {
            name: param.name.into(),
            is_text: match param.kind {
                Kind::Schema(schema) => {
                    serde_json::from_str::<Value>(schema).is_ok_and(|schema| schema["type"] == "string")
                }
                kind => matches!(kind, Kind::Text { .. } | Kind::Choice(_)),
            },
            description: param.description.into(),
        };
        let is_typed_in = |param: &&Param| {
            !matches!(param.kind, Kind::Whole(_)) && (self.is_foreign() || param.name != CONNECTION.name)
        };
        self.routed_params().filter(is_typed_in).map(view).collect()
    }

    /// Another MCP server defined it. Its name says its connection, and its own arguments come before the gateway's.
    pub fn is_foreign(&self) -> bool {
        matches!(self.params, [Param { kind: Kind::Whole(_), .. }, ..])
    }

    /// Its own parameters and the gateway's.
    pub(crate) fn routed_params(&self) -> impl Iterator<Item = &Param> + Clone {
        self.params.iter().chain(self.added_params())
    }

    fn added_params(&self) -> impl Iterator<Item = &Param> + Clone {
        let added: &[Param] = match self.effect {
            Effect::Reads => &[CONNECTION],
            _ => &[CONNECTION, NOTE, AGAIN],
        };
        added[usize::from(self.is_foreign())..]
            .iter()
            .filter(|added| self.params.iter().all(|own| own.name != added.name))
    }
}

/// A tool as an endpoint lists it.
#[derive(Debug, Clone, PartialEq)]
pub struct Listing {
    pub name: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub schema: Map<String, Value>,
}

impl Listing {
    /// `connections` are those that offer the tool; a built-in tool has none.
    pub(crate) fn new(tool: &Tool, connections: &[&str]) -> Self {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        let params = tool.params.iter().filter(|_| !tool.is_foreign()).chain(tool.added_params());
        for param in params.filter(|param| param.name != CONNECTION.name || !connections.is_empty()) {
            let (description, needed) = match connections {
                _ if param.name != CONNECTION.name => (param.description.to_owned(), param.required),
                // Not an enum: a client that keeps an old list would then refuse a new connection itself.
                [_] => ("Optional".into(), false),
                several => (format!("One of: {}", several.join(", ")), true),
            };
            let mut schema = match param.kind {
                Kind::Text { .. } => json!({"type": "string"}),
                Kind::Count { .. } => json!({"type": "integer"}),
                Kind::Flag => json!({"type": "boolean"}),
                Kind::Choice(words) => json!({"type": "string", "enum": words}),
                Kind::Schema(schema) | Kind::Whole(schema) => {
                    serde_json::from_str(schema).ok().filter(Value::is_object).unwrap_or(json!({}))
                }
                Kind::Object => json!({"type": "object"}),
                Kind::Objects => json!({"type": "array", "items": {"type": "object"}}),
                Kind::Texts => json!({"type": "array", "items": {"type": "string"}}),
            };
            if !description.is_empty() {
                schema["description"] = description.into();
            }
            properties.insert(param.name.into(), schema);
            required.extend(needed.then_some(param.name));
        }
        let mut schema: Map<_, _> = match tool.params {
            [Param { kind: Kind::Whole(schema), .. }, ..] => serde_json::from_str(schema).unwrap_or_default(),
            _ if required.is_empty() => Map::from_iter([("type".into(), json!("object"))]),
            _ => Map::from_iter([("type".into(), json!("object")), ("required".into(), required.into())]),
        };
        schema
            .entry("properties")
            .or_insert(json!({}))
            .as_object_mut()
            .into_iter()
            .for_each(|own| own.append(&mut properties));
        Self { name: tool.name, description: tool.description, effect: tool.effect, schema }
    }
}

/// Arguments that fit a tool's parameters. Sorted, so that equal calls give equal bytes.
pub struct Arguments {
    pub(crate) values: BTreeMap<String, Value>,
    pub(crate) tags: Vec<Recalled>,
}

impl Arguments {
    pub(crate) fn check<'a>(
        params: impl Iterator<Item = &'a Param> + Clone,
        given: &Map<String, Value>,
    ) -> Result<Self, String> {
        let (mut checked, is_foreign) =
            (BTreeMap::new(), params.clone().any(|param| matches!(param.kind, Kind::Whole(_))));
        for (name, value) in given {
            let param = params.clone().find(|param| param.name == name);
            if is_foreign && param.is_none_or(|param| matches!(param.kind, Kind::Schema(_) | Kind::Whole(_))) {
                checked.insert(name.clone(), value.clone());
                continue;
            }
            let Some(param) = param else {
                let known: Vec<_> = params.map(|param| param.name).collect();
                let takes = if known.is_empty() { "none".into() } else { known.join(", ") };
                return Err(format!("unknown argument `{name}` (this tool takes {takes}){}", suggest(name, known)));
            };
            // Some models send null for what they leave out.
            if !value.is_null() {
                // And some send an object or a list as its JSON text.
                let is_nested = matches!(param.kind, Kind::Object | Kind::Objects | Kind::Texts);
                let parsed = value.as_str().filter(|_| is_nested).and_then(|text| serde_json::from_str(text).ok());
                let digits = value.as_i64().filter(|_| param.takes_integers).map(|number| number.to_string().into());
                let value = parsed.or(digits).unwrap_or_else(|| value.clone());
                param.check(&value)?;
                checked.insert(name.clone(), value);
            }
        }
        match params.into_iter().find(|param| param.required && !checked.contains_key(param.name)) {
            Some(param) => Err(format!("the argument `{}` is missing", param.name)),
            None => Ok(Self { values: checked, tags: Vec::new() }),
        }
    }

    pub fn text(&self, param: &Param) -> Option<&str> {
        self.values.get(param.name)?.as_str()
    }

    pub fn json(&self, param: &Param) -> Option<&Value> {
        self.values.get(param.name)
    }

    /// For a tool whose operations each take only some of its parameters.
    pub fn expect(&self, operation: &str, among: &[Param], needed: &[Param], optional: &[Param]) -> Result<(), Fault> {
        let is_in = |list: &[Param], param: &Param| list.iter().any(|it| it.name == param.name);
        among.iter().try_for_each(|param| match self.json(param) {
            None if is_in(needed, param) => Err(Fault::Invalid(format!("{operation} needs `{}`", param.name))),
            Some(_) if !is_in(needed, param) && !is_in(optional, param) => {
                Err(Fault::Invalid(format!("{operation} takes no `{}`", param.name)))
            }
            _ => Ok(()),
        })
    }

    /// The text with each tag's value in its place.
    pub fn untagged(&self, text: &str) -> String {
        self.tags.iter().fold(text.into(), |text, tag| text.replace(&tag.marker, &tag.value))
    }

    pub fn count(&self, param: &Param) -> Option<u64> {
        whole(self.values.get(param.name)?)
    }

    pub fn flag(&self, param: &Param) -> bool {
        self.values.get(param.name) == Some(&Value::Bool(true))
    }

    /// Each tag that the arguments hold, once.
    pub fn tags(&self) -> &[Recalled] {
        &self.tags
    }

    pub fn all(&self) -> Value {
        json!(self.values)
    }

    /// Takes out those that the gateway added to the tool's own.
    pub(crate) fn take_added(&mut self, tool: &Tool) -> Self {
        Self {
            values: tool.added_params().filter_map(|added| self.values.remove_entry(added.name)).collect(),
            tags: Vec::new(),
        }
    }
}
