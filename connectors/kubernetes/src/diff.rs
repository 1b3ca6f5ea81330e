//! What differs between two states of an object, a value or a line at a time, so that each fits a reviewer's line.

use crate::veil::Veil;
use gaterook_core::MASKED;
use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The server's own doing.
const UNSHOWN: [&str; 7] = [
    "status",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.uid",
    "metadata.creationTimestamp",
    "metadata.selfLink",
];
/// After this, the rest of a text counts as replaced.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Difference {
    /// As in `spec.containers[app]`.
    pub parent: String,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// The real values are compared, so that a change to a hidden one still shows as a change.
#[derive(Clone, Copy)]
struct Side<'a> {
    real: &'a Value,
    shown: &'a Value,
}

const ABSENT: Side = Side { real: &Value::Null, shown: &Value::Null };

pub fn between(before: &Value, after: &Value, veil: &Veil) -> Vec<Difference> {
    let (mut old, mut new, mut all) = (before.clone(), after.clone(), Vec::new());
    veil.cover(&mut old);
    veil.cover(&mut new);
    walk("", "", Side { real: before, shown: &old }, Side { real: after, shown: &new }, &mut all);
    let values = all.iter_mut().flat_map(|it| it.before.iter_mut().chain(&mut it.after));
    values.filter(|value| veil.names_a_field(value)).for_each(|value| *value = MASKED.into());
    all
}

impl Difference {
    pub fn path(&self) -> String {
        join(&self.parent, &self.name)
    }
}

fn join(parent: &str, name: &str) -> String {
    [parent, if parent.is_empty() || name.starts_with('[') { "" } else { "." }, name].concat()
}

impl<'a> Side<'a> {
    /// The items of a list go by their names if each has its own, as containers and variables do.
    fn children(self) -> Vec<(String, Self)> {
        match self.real {
            Value::Object(members) => {
                members.iter().map(|(key, real)| (key.clone(), Side { real, shown: &self.shown[key] })).collect()
            }
            Value::Array(items) => {
                let name = |i: usize| self.shown[i]["name"].as_str();
                let names: std::collections::HashSet<_> = (0..items.len()).filter_map(name).collect();
                let label = |i| {
                    name(i)
                        .filter(|_| names.len() == items.len())
                        .map_or_else(|| format!("[{i}]"), |name| format!("[{name}]"))
                };
                items.iter().enumerate().map(|(i, real)| (label(i), Side { real, shown: &self.shown[i] })).collect()
            }
            _ => Vec::new(),
        }
    }

    /// An empty list or map says something only by coming or going.
    fn leaf(self, other: Self) -> Option<String> {
        match self.shown {
            Value::Null => None,
            Value::String(text) => Some(format!("\"{text}\"")),
            Value::Array(_) | Value::Object(_) if !other.real.is_null() || !self.children().is_empty() => None,
            value => Some(value.to_string()),
        }
    }

    /// None if it must be masked in one piece.
    fn lines(self) -> Option<Vec<&'a str>> {
        let text = if self.real.is_null() { "" } else { self.real.as_str()? };
        (self.real == self.shown && !text.contains("PRIVATE KEY")).then(|| text.split_terminator('\n').collect())
    }
}

fn walk(parent: &str, name: &str, before: Side, after: Side, all: &mut Vec<Difference>) {
    let path = join(parent, name);
    if before.real == after.real || UNSHOWN.contains(&path.as_str()) {
        return;
    }
    if let Some((old, new)) =
        before.lines().zip(after.lines()).filter(|(old, new)| old != new && old.len().max(new.len()) > 1)
    {
        return lines(&path, &old, &new, all);
    }
    let leaves = (before.leaf(after), after.leaf(before));
    if leaves != (None, None) {
        all.push(Difference { parent: parent.into(), name: name.into(), before: leaves.0, after: leaves.1 });
    }
    let (old, new) = (before.children(), after.children());
    let [in_old, in_new] =
        [&old, &new].map(|side| HashMap::<_, _>::from_iter(side.iter().map(|(key, child)| (key, *child))));
    for (key, _) in new.iter().chain(old.iter().filter(|(key, _)| !in_new.contains_key(key))) {
        let [before, after] = [&in_old, &in_new].map(|side| side.get(key).copied().unwrap_or(ABSENT));
        walk(&path, key, before, after, all);
    }
    // Init containers run in order, and a variable can use only earlier ones.
    let [old, new] = [&old, &new].map(|side| {
        String::from_iter(
            side.iter().map(|(key, _)| key).filter(|key| in_old.contains_key(key) && in_new.contains_key(key)).cloned(),
        )
    });
    if before.real.is_array() && old != new {
        all.push(Difference { parent: path, name: "(order)".into(), before: Some(old), after: Some(new) });
    }
}

fn lines(path: &str, old: &[&str], new: &[&str], all: &mut Vec<Difference>) {
    let steps = capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + PATIENCE));
    for (_, gone, come) in steps.iter().map(|step| step.as_tag_tuple()).filter(|(tag, ..)| *tag != DiffTag::Equal) {
        for i in 0..gone.len().max(come.len()) {
            let [before, after] =
                [&old[gone.clone()], &new[come.clone()]].map(|side| side.get(i).map(|line| format!("\"{line}\"")));
            let number = 1 + i + if after.is_some() { come.start } else { gone.start };
            all.push(Difference { parent: path.into(), name: format!("(line {number})"), before, after });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gaterook_config::{Address, Connection, Env};
    use serde_json::json;

    #[test]
    fn each_difference_is_one_short_line() {
        let variable = |name, value| json!({"name": name, "value": value});
        let before = json!({
            "env": [variable("A", "1"), variable("DB_PASSWORD", "old")], "conf": "a\nb\nc\n", "port": 80, "limits": {},
            "status": {"ready": 1}, "note": "tax_id=1",
        });
        let after = json!({
            "env": [variable("DB_PASSWORD", "new"), variable("A", "1")], "conf": "a\nB\nc\nd\n", "port": "80",
            "limits": {"cpu": 1}, "emptyDir": {},
        });
        let connection =
            Connection { mask: ["tax_id".parse().unwrap()].into(), ..Connection::new(Address::Setup, Env::Dev) };
        let line = |it: &Difference| {
            format!("{} {} {}", it.path(), it.before.as_deref().unwrap_or("-"), it.after.as_deref().unwrap_or("-"))
        };
        let expected = [
            r#"env[DB_PASSWORD].value "‹secret›" "‹secret›""#,
            "env.(order) [A][DB_PASSWORD] [DB_PASSWORD][A]",
            r#"conf.(line 2) "b" "B""#,
            r#"conf.(line 4) - "d""#,
            r#"port 80 "80""#,
            "limits.cpu - 1",
            "emptyDir - {}",
            "note ‹masked› -",
        ];
        assert_eq!(Vec::from_iter(between(&before, &after, &Veil::new(&connection)).iter().map(line)), expected);
    }
}
