//! Which databases and keys are in scope, and which values are masked.

use gaterook_config::{Connection, Invalid, Path, Server};
use gaterook_core::{Concealment, is_sensitive_name};

pub struct Rules {
    /// The first is the default.
    pub databases: Vec<i64>,
    allow: Vec<String>,
    deny: Vec<String>,
    mask: Vec<Path>,
}

impl Rules {
    pub fn new(server: &Server, connection: &Connection) -> Result<Self, Invalid> {
        let more = server.options.get("databases").into_iter().flat_map(|list| list.split(','));
        let numbers = std::iter::once(server.database.as_deref().unwrap_or("0")).chain(more);
        let databases = numbers.map(|number| number.trim().parse::<u16>().map(i64::from)).collect::<Result<_, _>>();
        let [allow, deny] =
            [&connection.allow, &connection.deny].map(|rules| Vec::from_iter(rules.iter().map(Path::to_string)));
        if allow.iter().chain(&deny).any(|pattern| pattern.contains(['?', '\\'])) {
            return Err(Invalid::new("in a rule, only * matches other characters"));
        }
        let databases =
            databases.map_err(|_| Invalid::new("a database is a number, as in redis://localhost/0?databases=1,2"))?;
        Ok(Self { databases, allow, deny, mask: connection.mask.iter().cloned().collect() })
    }

    pub fn admit(&self, key: &[u8]) -> bool {
        let key = String::from_utf8_lossy(key);
        let matches = |pattern: &String| Path::part_matches(pattern, &key);
        !self.deny.iter().any(matches) && (self.allow.is_empty() || self.allow.iter().any(matches))
    }

    /// Of one field of a hash or stream, or with None of a value that has no name. A rule for a field hides all of
    /// such a value, which may be JSON that holds the field.
    pub fn concealment(&self, key: &[u8], field: Option<&[u8]>) -> Concealment {
        let (key, field) = (String::from_utf8_lossy(key), field.map(String::from_utf8_lossy));
        let covers = |rule: &&Path| {
            let parts = rule.parts();
            (1..=parts.len()).filter(|length| Path::part_matches(&parts[..*length].join("."), &key)).any(|length| {
                let rest = &parts[length..];
                let names =
                    |field: &str| (1..=rest.len()).any(|length| Path::part_matches(&rest[..length].join("."), field));
                rest.is_empty() || field.as_deref().is_none_or(names)
            })
        };
        match self.mask.iter().find(covers) {
            Some(rule) => Concealment::Field(rule.clone()),
            None if key.split(':').chain([&*key]).any(is_sensitive_name)
                || field.as_deref().is_some_and(is_sensitive_name) =>
            {
                Concealment::Credential
            }
            None => Concealment::None,
        }
    }

    /// Whether any part of the key is hidden.
    pub fn hides(&self, key: &[u8]) -> bool {
        self.concealment(key, None) != Concealment::None
    }
}
