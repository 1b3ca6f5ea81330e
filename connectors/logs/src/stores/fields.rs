//! How to ask OpenSearch for every document that holds a word, given the fields of its indices.

use crate::pattern::in_any_case;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The server takes 1024 clauses in all.
const MAX_CLAUSES: usize = 900;
const TEXTS: [&str; 2] = ["text", "match_only_text"];
const KEYWORDS: [&str; 3] = ["keyword", "constant_keyword", "wildcard"];
const SCALARS: [&str; 10] =
    ["long", "integer", "short", "byte", "double", "float", "date", "date_nanos", "boolean", "ip"];
/// No query finds digits inside a number. A large float has lost some of them.
const IN_A_SCALAR: &str = "for (f in params.fields) { if (doc.containsKey(f)) { for (v in doc[f]) { \
    if (String.valueOf(v).contains(params.word) || v instanceof Double && (Math.abs((double) v) >= 1e7 \
    || Float.toString((float) (double) v).contains(params.word))) { return true; } } } } return false;";

#[derive(Deserialize)]
pub struct Fields {
    pub indices: Vec<String>,
    /// By name, and then by each type that it has in some index.
    pub fields: BTreeMap<String, BTreeMap<String, Field>>,
}

#[derive(Deserialize)]
pub struct Field {
    searchable: bool,
    aggregatable: bool,
    #[serde(default)]
    metadata_field: bool,
    #[serde(default)]
    pub indices: Vec<String>,
}

impl Fields {
    /// A filter, unless every document must be read; and the fields that it cannot look into.
    pub fn holding(&self, word: &str, message: &str, time: &str) -> (Option<Value>, Vec<&str>) {
        let (mut strings, mut keywords, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
        let (mut ways, mut closed, small) = (Vec::new(), Vec::new(), word.to_ascii_lowercase());
        let fits_a_scalar = small.bytes().all(|byte| byte.is_ascii_hexdigit()) || "true false".contains(&small);
        for (name, types) in self.fields.iter().filter(|(name, _)| ![time, "_doc_count"].contains(&name.as_str())) {
            let all = |known: &[&str]| types.keys().all(|it| known.contains(&it.as_str()));
            let any = |known: &[&str]| types.keys().any(|it| known.contains(&it.as_str()));
            let exists = json!({"exists": {"field": name}});
            match () {
                _ if types.iter().any(|(kind, it)| kind.starts_with('_') || it.metadata_field) => {}
                _ if all(&["object"]) || self.is_a_copy(name) => {}
                _ if any(&["nested"]) || !types.values().all(|it| it.searchable) && !any(&["object"]) => {
                    closed.push(&**name)
                }
                _ if name.to_ascii_lowercase().contains(&small) && name != message => ways.push(exists),
                _ if all(&[&TEXTS[..], &KEYWORDS].concat()) => {
                    strings.push(name);
                    keywords.extend(any(&KEYWORDS).then_some(name));
                }
                _ if all(&SCALARS) && !fits_a_scalar => {}
                _ if all(&SCALARS) && types.values().all(|it| it.aggregatable) => scalars.push(name),
                _ => ways.push(exists),
            }
        }
        if closed.contains(&message) || strings.len() + ways.len() > MAX_CLAUSES {
            return (None, Vec::new());
        }
        let expression = format!("/.*{}.*/", in_any_case(word));
        let script = json!({"source": IN_A_SCALAR, "params": {"fields": scalars, "word": small}});
        // A keyword that is longer than its `ignore_above` is not indexed, and so seems not to exist.
        let is_a_keyword = keywords.iter().any(|name| *name == message);
        let more = [
            (!strings.is_empty(), json!({"query_string": {"query": expression, "fields": strings, "lenient": true}})),
            (!scalars.is_empty(), json!({"script": {"script": script}})),
            (is_a_keyword, json!({"bool": {"must_not": {"exists": {"field": message}}}})),
            (true, json!({"terms": {"_ignored": keywords}})),
        ];
        ways.extend(more.into_iter().filter_map(|(is_needed, way)| is_needed.then_some(way)));
        (Some(json!({"bool": {"should": ways, "minimum_should_match": 1}})), closed)
    }

    /// As `message.keyword` is of `message`.
    fn is_a_copy(&self, name: &str) -> bool {
        let parent = name.rsplit_once('.').and_then(|(parent, _)| self.fields.get(parent));
        parent.is_some_and(|types| types.iter().all(|(kind, it)| TEXTS.contains(&kind.as_str()) && it.searchable))
    }
}
