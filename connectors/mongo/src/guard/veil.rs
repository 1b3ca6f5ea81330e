//! A credential is known by its name, from which `$objectToArray` parts it. So the server hides it at that very point.

use super::{Marks, Walk};
use gaterook_core::{MASKED, SECRET, sensitive_name_pattern};
use serde_json::{Value, json};

impl Walk<'_> {
    /// The marks of the pairs that are made of a value, or None if that counts as computing from a masked field.
    pub(super) fn pairs(&mut self, of: &Marks) -> Option<Marks> {
        if !self.is_veiled || !self.views.is_empty() {
            return of.is_empty().then(|| Marks::derived().under("v"));
        }
        self.dropped.extend(of.only_dropped()?);
        Some(Marks::default())
    }

    pub fn veil(&self, query: &mut Value) {
        match query {
            Value::Array(items) => items.iter_mut().for_each(|item| self.veil(item)),
            Value::Object(members) if !members.contains_key("$literal") || members.len() > 1 => {
                members.values_mut().for_each(|member| self.veil(member));
                if members.contains_key("$objectToArray") {
                    let is_credential = json!({"$and": [
                        {"$regexMatch": {"input": "$$this.k", "regex": sensitive_name_pattern()}},
                        {"$not": {"$in": [{"$type": "$$this.v"}, ["null", "bool"]]}},
                    ]});
                    let is_dropped = json!({"$in": [{"$toLower": "$$this.k"}, {"$literal": self.dropped}]});
                    let value = json!({"$cond": [is_credential, SECRET, {"$cond": [is_dropped, MASKED, "$$this.v"]}]});
                    *query = json!({"$map": {"input": query.take(), "in": {"k": "$$this.k", "v": value}}});
                }
            }
            _ => {}
        }
    }
}
