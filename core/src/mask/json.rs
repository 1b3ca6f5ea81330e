//! Finds the values at a dotted path inside JSON text, without rewriting any other.

use gaterook_config::Path;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::ops::Range;

/// Each level reads its text again, so this keeps the time linear.
const MAX_DEPTH: usize = 16;

/// None if the text is not JSON, or is nested too deeply to tell. Arrays on the way are looked through.
pub(super) fn values_at(json: &str, path: &[String]) -> Option<Vec<Range<usize>>> {
    let mut found = Vec::new();
    collect(serde_json::from_str(json).ok()?, path, MAX_DEPTH, &mut found)?;
    let range = |value: &str| {
        let start = value.as_ptr().addr() - json.as_ptr().addr();
        start..start + value.len()
    };
    Some(found.into_iter().map(range).collect())
}

fn collect<'a>(value: &'a RawValue, path: &[String], depth: usize, found: &mut Vec<&'a str>) -> Option<()> {
    let (json, depth) = (value.get(), depth.checked_sub(1)?);
    match (path, json.as_bytes().first()?) {
        (_, b'n') => {}
        (_, b'[') if !path.is_empty() => {
            let items: Vec<_> = serde_json::from_str(json).ok()?;
            items.into_iter().try_for_each(|item| collect(item, path, depth, found))?;
        }
        ([name, rest @ ..], b'{') => {
            let Members(members) = serde_json::from_str(json).ok()?;
            let mut named = members.into_iter().filter(|(key, _)| Path::part_matches(name, key));
            named.try_for_each(|(_, member)| collect(member, rest, depth, found))?;
        }
        // A string on the way may hold more JSON.
        ([_, ..], b'"') if json.contains('{') => found.push(json),
        ([_, ..], _) => {}
        ([], _) => found.push(json),
    }
    Some(())
}

/// An object's members. A map would drop all but one of a repeated key.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
