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
    /// YAML 1.1, where 0644 is 420 and `no` is false.
    is_old: bool,
    has_ended: bool,
}

pub fn parse(text: &str) -> Result<Value, Invalid> {
    Ok(Reader::new(text).node(0)?.unwrap_or_default())
}

/// Every document that is not empty.
pub fn kubernetes_documents(text: &str) -> Result<Vec<Value>, Invalid> {
    let (mut reader, mut documents) = (Reader { is_old: true, ..Reader::new(text) }, Vec::new());
    while !reader.has_ended {
        documents.extend(reader.node(0)?.filter(|document| !document.is_null()));
    }
    Ok(documents)
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied: 0, is_old: false, has_ended: false }
    }

    /// None at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Value>, Invalid> {
        let (event, at) =
            self.parser.next_token().map_err(|cause| Invalid(format!("it is not valid YAML: {cause}")))?;
        self.has_ended = event == Event::StreamEnd;
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH || self.copied > MAX_COPIED_BYTES => {
                return Err(Invalid(format!(
                    "line {}: it is nested too deeply, or its aliases expand too far",
                    at.line()
                )));
            }
            Event::StreamStart | Event::DocumentStart => return self.node(depth),
            Event::Scalar(text, TScalarStyle::Plain, anchor, None) => (anchor, plain(text, self.is_old)),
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

    /// A key such as `on` or `y` stays a word.
    fn key(&mut self, depth: usize) -> Result<Option<Value>, Invalid> {
        let is_old = std::mem::take(&mut self.is_old);
        let key = self.node(depth);
        self.is_old = is_old;
        key
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, Invalid> {
        let mut members = Map::new();
        while let Some(key) = self.key(depth)? {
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

fn plain(text: String, is_old: bool) -> Value {
    let is_among = |words: &str| is_old && words.split(' ').any(|word| word == text);
    match Yaml::from_str(&text) {
        _ if is_among("y Y yes Yes YES on On ON") => true.into(),
        _ if is_among("n N no No NO off Off OFF") => false.into(),
        Yaml::Integer(number) if is_old && text.starts_with('0') => {
            i64::from_str_radix(&text, 8).unwrap_or(number).into()
        }
        Yaml::Null => Value::Null,
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Integer(number) => number.into(),
        other => other.as_f64().filter(|real| real.is_finite()).map_or(text.into(), Into::into),
    }
}
