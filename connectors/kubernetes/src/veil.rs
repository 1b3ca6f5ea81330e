//! Hides what only Kubernetes' own shapes give away. The gateway masks the rest.

use gaterook_config::{Connection, Path};
use gaterook_core::{Fault, MASKED, SECRET, is_sensitive_name};
use serde_json::{Map, Value};

/// A shorter value would shred a message, and the holes would give it away.
const SHORTEST_SCRUBBED: usize = 4;

pub struct Veil {
    /// The names that the connection's `mask` has.
    fields: Vec<String>,
}

impl Veil {
    pub fn new(connection: &Connection) -> Self {
        Self { fields: connection.mask.iter().flat_map(Path::parts).cloned().collect() }
    }

    /// The object must have its `kind`. Returns the texts that were hidden.
    pub fn cover(&self, object: &mut Value) -> Vec<String> {
        let mut hidden = Vec::new();
        self.walk(object, &mut hidden);
        hidden
    }

    /// The server may quote an object when it refuses a change to it.
    pub fn scrub(&self, fault: Fault, object: &Value) -> Fault {
        let Fault::Rejected(message) = fault else { return fault };
        let mut hidden = self.cover(&mut object.clone());
        hidden.extend(hidden.clone().iter().map(|text| text.escape_default().to_string()));
        hidden.retain(|text| text.len() >= SHORTEST_SCRUBBED);
        hidden.sort_by_key(|text| std::cmp::Reverse(text.len()));
        Fault::Rejected(hidden.iter().fold(message, |message, text| message.replace(text, SECRET)))
    }

    /// Whether text may hold a masked field's value. The gateway does not look for those in a preview.
    pub fn names_a_field(&self, text: &str) -> bool {
        let mut words = text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        words.any(|word| self.is_field(word))
    }

    /// Whether the server's answer to these selectors may depend on a hidden value.
    pub fn is_probed_by(&self, labels: Option<&str>, fields: Option<&str>) -> bool {
        let is_hidden = |name: &str| self.is_field(name) || holds_a_credential(name);
        let terms = labels.into_iter().chain(fields).flat_map(|selector| selector.split(','));
        let mut keys = terms
            .filter_map(|term| term.split(|c: char| c.is_whitespace() || "=!()".contains(c)).find(|it| !it.is_empty()));
        // Comparing finds a number by halves, and a pattern may hide one under any name.
        labels.is_some_and(|labels| labels.contains(['<', '>']) || ["metadata", "labels"].into_iter().any(is_hidden))
            || keys.any(|key| is_hidden(key) || key.split(['.', '/']).any(is_hidden))
    }

    fn is_field(&self, name: &str) -> bool {
        self.fields.iter().any(|field| Path::part_matches(field, name))
    }

    fn walk(&self, value: &mut Value, hidden: &mut Vec<String>) {
        match value {
            Value::Object(members) => self.members(members, hidden),
            Value::Array(items) => {
                // As in `args: [--password, x]`.
                let mut follows_a_flag = false;
                for item in items {
                    let flag = item.as_str().filter(|it| it.starts_with('-') && !it.starts_with("--no-"));
                    let names_a_secret = flag.is_some_and(|it| !it.contains(['=', ' ']) && is_sensitive_name(it));
                    match std::mem::replace(&mut follows_a_flag, names_a_secret) {
                        true => hide(item, SECRET, hidden),
                        false => self.walk(item, hidden),
                    }
                }
            }
            // Tools keep whole objects in annotations.
            Value::String(text) if text.starts_with(['{', '[']) => {
                if let Ok(mut inner) = serde_json::from_str::<Value>(text) {
                    let earlier = hidden.len();
                    self.walk(&mut inner, hidden);
                    if hidden.len() > earlier {
                        *text = inner.to_string();
                    }
                }
            }
            _ => {}
        }
    }

    fn members(&self, members: &mut Map<String, Value>, hidden: &mut Vec<String>) {
        let is_secret = members.get("kind").is_some_and(|kind| kind == "Secret");
        let name = members.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        for (key, member) in members {
            // A variable or a header is a name and a value.
            let called = if key == "value" && !name.is_empty() { &name } else { key };
            match key.as_str() {
                "data" | "stringData" if is_secret => hide(member, SECRET, hidden),
                // Any annotation may hold a copy of the data, in any encoding.
                "metadata" if is_secret => {
                    member.get_mut("annotations").into_iter().for_each(|all| hide(all, SECRET, hidden))
                }
                _ if self.is_field(called) => hide(member, MASKED, hidden),
                _ if (member.is_string() || member.is_number()) && holds_a_credential(called) => {
                    hide(member, SECRET, hidden)
                }
                _ => self.walk(member, hidden),
            }
        }
    }
}

/// A variable such as `STRIPE_KEY` does, though a column or a label with such a name is as often a row's key.
fn holds_a_credential(name: &str) -> bool {
    let is_a_variable = ["_KEY", "_PASS", "_PW"].iter().any(|end| name.ends_with(end)) && !name.ends_with("PUBLIC_KEY");
    is_a_variable || is_sensitive_name(name)
}

/// The keys stay.
fn hide(value: &mut Value, marker: &str, hidden: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(members) => members.values_mut().for_each(|member| hide(member, marker, hidden)),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, marker, hidden)),
        _ => hidden.push(gaterook_api::show::plain(&std::mem::replace(value, marker.into()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_secret_is_hidden_inside_another_object_and_in_a_refusal() {
        let secret =
            json!({"kind": "Secret", "metadata": {"annotations": {"a": "canary-1"}}, "stringData": {"k": "canary-2"}});
        let object = json!({
            "resources": [secret], "copy": secret.to_string(), "tax_id": {"number": "canary-3"},
            "env": [{"value": "canary-\"4", "name": "API_TOKEN"}, {"name": "MODE", "value": "fast"}, {"name": "STRIPE_KEY", "value": "canary-6"}],
            "command": ["--requirepass", "canary-7", "--password", "-canary-8"],
            "args": ["--db-password", "canary-5", "--no-token", "--port", "80"],
        });
        let (veil, mut shown) = (Veil { fields: vec!["tax_id".into()] }, object.clone());
        veil.cover(&mut shown);
        assert!(!shown.to_string().contains("canary"), "{shown}");
        assert_eq!(shown["args"], json!(["--db-password", SECRET, "--no-token", "--port", "80"]));
        assert_eq!(shown["env"][1]["value"], "fast");
        assert!(!veil.scrub(Fault::Rejected(object.to_string()), &object).to_string().contains("canary"));
    }
}
