//! The members of a line of JSON. What lies deeper is the program's data, and says nothing of the entry.

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

pub struct Members<'a>(Vec<(String, &'a RawValue)>);

pub fn is_json(line: &[u8]) -> bool {
    line.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
}

impl<'a> Members<'a> {
    /// Of a line that is cut or broken, those that come before the fault.
    pub fn of(json: &'a str) -> Self {
        let mut members = Self(Vec::new());
        _ = serde_json::Deserializer::from_str(json).deserialize_map(&mut members);
        members
    }

    /// As it is written, less its quotes.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.get().trim_matches('"'))
    }
}

impl<'a> Visitor<'a> for &mut Members<'a> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(())
    }
}
