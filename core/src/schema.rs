//! Checks a value against a JSON Schema that someone else wrote. No reference is ever fetched.

use jsonschema::Validator;
use serde_json::Value;

pub struct Schema(Validator);

impl Schema {
    /// A pattern in another dialect is left for the server to check.
    pub fn new(mut schema: Value) -> Result<Self, String> {
        fn drop_foreign_patterns(schema: &mut Value) {
            let is_foreign = |pattern: &Value| {
                pattern.is_string() && jsonschema::validator_for(&serde_json::json!({"pattern": pattern})).is_err()
            };
            match schema {
                Value::Object(members) => {
                    members.retain(|key, member| key != "pattern" || !is_foreign(member));
                    members.values_mut().for_each(drop_foreign_patterns);
                }
                Value::Array(items) => items.iter_mut().for_each(drop_foreign_patterns),
                _ => {}
            }
        }
        drop_foreign_patterns(&mut schema);
        jsonschema::validator_for(&schema).map(Self).map_err(|cause| cause.to_string())
    }

    /// The error names the place, after `name`, and not the value, which may be huge.
    pub fn check(&self, name: &str, value: &Value) -> Result<(), String> {
        self.0.validate(value).map_err(|error| format!("`{name}{}`: {}", error.instance_path(), error.masked()))
    }
}
