//! YAML as JSON, within bounds that the library's own loader does not have.

use crate::Invalid;
use serde_json::{Map, Value};
use std::collections::HashMap;
use yaml_rust2::Yaml;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MAX_DEPTH: usize = 128;
/// Aliases can multiply a small file.
const MAX_COPIED_BYTES: usize = 32 << 20;

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    copied: usize,
}

pub fn parse(text: &str) -> Result<Value, Invalid> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied: 0 };
    Ok(reader.node(0)?.unwrap_or_default())
}

impl Reader<'_> {
    /// None at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Value>, Invalid> {
        let (event, at) =
            self.parser.next_token().map_err(|cause| Invalid(format!("it is not valid YAML: {cause}")))?;
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH || self.copied > MAX_COPIED_BYTES => {
                return Err(Invalid(format!(
                    "line {}: it is nested too deeply, or its aliases expand too far",
                    at.line()
                )));
            }
            Event::StreamStart | Event::DocumentStart => return self.node(depth),
            Event::Scalar(text, TScalarStyle::Plain, anchor, None) => (anchor, plain(text)),
            Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
            Event::Alias(anchor) => (
                0,
                self.anchors
                    .get(&anchor)
                    .cloned()
                    .inspect(|it| self.copied += it.to_string().len())
                    .unwrap_or_default(),
            ),
            Event::SequenceStart(anchor, _) => {
                (anchor, std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?)
            }
            Event::MappingStart(anchor, _) => (anchor, self.mapping(depth + 1)?.into()),
            _ => return Ok(None),
        };
        if anchor > 0 {
            self.copied += value.to_string().len();
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, Invalid> {
        let mut members = Map::new();
        while let Some(key) = self.node(depth)? {
            match (key, self.node(depth)?.unwrap_or_default()) {
                (key, Value::Object(merged)) if key == "<<" => {
                    merged.into_iter().for_each(|(key, it)| _ = members.entry(key).or_insert(it))
                }
                (key, value) => _ = members.insert(key.as_str().map_or_else(|| key.to_string(), Into::into), value),
            }
        }
        Ok(members)
    }
}

fn plain(text: String) -> Value {
    match Yaml::from_str(&text) {
        Yaml::Null => Value::Null,
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Integer(number) => number.into(),
        other => other.as_f64().filter(|real| real.is_finite()).map_or(text.into(), Into::into),
    }
}
