//! Where in a document the values that must stay hidden are.

use crate::json::is_scalar;
use gaterook_config::Path;
use gaterook_core::{Concealment, is_sensitive_name};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq)]
enum Part {
    /// From a rule: any case, and perhaps with a `*`.
    Like(String),
    /// From the query.
    Exact(String),
    /// What is left of a rule once this spelling has been dropped: the same name in any other case.
    Respelt(String),
}

impl Part {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Like(pattern) => Path::part_matches(pattern, name),
            Self::Exact(exact) => exact == name,
            Self::Respelt(dropped) => dropped != name && dropped.eq_ignore_ascii_case(name),
        }
    }
}

/// Each is a path that looks through arrays, and how what is there is hidden. A field's tag is given only for its own
/// values, since tagging a guess would confirm it. Where anything else may have got in, a mark is `Derived`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Marks(Vec<(Vec<Part>, Concealment)>);

impl Marks {
    /// Past this, the whole is hidden.
    const MOST: usize = 256;

    pub fn of_rule(rule: &Path, field: &[String]) -> Self {
        Self(vec![(field.iter().cloned().map(Part::Like).collect(), Concealment::Field(rule.clone()))])
    }

    pub fn derived() -> Self {
        Self(vec![(Vec::new(), Concealment::Derived)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How the value itself is hidden, whatever may be hidden inside it.
    pub fn own(&self) -> Concealment {
        let mut own = self.0.iter().filter(|(path, _)| path.is_empty()).map(|(_, how)| how);
        match own.next() {
            Some(first) if own.all(|other| other == first) => first.clone(),
            Some(_) => Concealment::Derived,
            None => Concealment::None,
        }
    }

    pub fn are_all_fields(&self) -> bool {
        self.0.iter().all(|(_, how)| matches!(how, Concealment::Field(_)))
    }

    pub fn and(mut self, other: Self) -> Self {
        for mark in other.0 {
            if !self.0.contains(&mark) {
                self.0.push(mark);
            }
        }
        if self.0.len() > Self::MOST { Self::derived() } else { self }
    }

    /// For values that now stand beside others.
    pub fn mixed(mut self) -> Self {
        self.0.iter_mut().for_each(|(_, how)| *how = Concealment::Derived);
        self
    }

    fn member(&self, name: &str) -> Self {
        let inside = |(path, how): &(Vec<Part>, Concealment)| match path.split_first() {
            Some((first, rest)) => first.matches(name).then(|| (rest.to_vec(), how.clone())),
            None => Some((Vec::new(), Concealment::Derived)),
        };
        Self(self.0.iter().filter_map(inside).collect())
    }

    /// Of the value at a dotted path.
    pub fn at(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |marks, name| {
            // It may be a place in an array, or a field's name.
            let is_a_place = name.starts_with('$') || name.bytes().all(|byte| byte.is_ascii_digit());
            let found = marks.member(name).and(if is_a_place { marks.mixed() } else { Self::default() });
            if is_sensitive_name(name) && found.own() == Concealment::None {
                Self(vec![(Vec::new(), Concealment::Credential)])
            } else {
                found
            }
        })
    }

    pub fn under(mut self, path: &str) -> Self {
        for (inner, _) in &mut self.0 {
            inner.splice(..0, path.split('.').map(|name| Part::Exact(name.into())));
        }
        if self.0.iter().any(|(path, _)| path.len() > Self::MOST) { Self::derived() } else { self }
    }

    /// After a value with the marks `new` is put at a dotted path.
    pub fn assign(mut self, path: &str, new: Self) -> Self {
        let names: Vec<_> = path.split('.').collect();
        let is_gone = |parts: &[Part]| {
            parts.len() >= names.len()
                && parts.iter().zip(&names).all(|(part, name)| matches!(part, Part::Exact(it) if it == name))
        };
        self.0.retain(|(parts, _)| !is_gone(parts));
        for (_, how) in
            self.0.iter_mut().filter(|(parts, _)| parts.iter().zip(&names).all(|(part, name)| part.matches(name)))
        {
            *how = Concealment::Derived;
        }
        self.and(new.under(path))
    }

    /// After a field is dropped. One inside another keeps its marks, which then hide nothing.
    pub fn without(mut self, name: &str) -> Self {
        self.0.retain_mut(|(parts, _)| match parts.first_mut() {
            _ if name.contains('.') => true,
            Some(Part::Exact(exact)) => exact != name,
            Some(first) => {
                if name.is_ascii() && *first == Part::Like(name.to_lowercase()) {
                    *first = Part::Respelt(name.into());
                }
                true
            }
            None => true,
        });
        self
    }

    /// After all but these fields are dropped.
    pub fn only(mut self, names: &[&str]) -> Self {
        self.0.retain(|(parts, _)| parts.first().is_none_or(|first| names.iter().any(|name| first.matches(name))));
        self
    }

    /// If every marked field has been dropped, their names in lower case.
    pub fn only_dropped(&self) -> Option<Vec<String>> {
        let name = |parts: &[Part]| match parts.first()? {
            Part::Respelt(name) => Some(name.to_lowercase()),
            _ => None,
        };
        self.0.iter().map(|(parts, _)| name(parts)).collect()
    }

    /// The marked values in a document, by JSON pointer.
    pub fn locate(&self, value: &Value, pointer: &str, found: &mut Vec<(String, Concealment)>) {
        match (self.own(), value) {
            _ if self.is_empty() => {}
            // Each item of a masked list has its own tag, with which it can be searched for.
            (Concealment::None | Concealment::Field(_), Value::Array(items)) => {
                items.iter().enumerate().for_each(|(i, item)| self.locate(item, &format!("{pointer}/{i}"), found));
            }
            (Concealment::None, Value::Object(members)) if !is_scalar(value) => {
                for (name, member) in members {
                    self.member(name).locate(
                        member,
                        &format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")),
                        found,
                    );
                }
            }
            // Text on the way may be JSON that holds the field.
            (Concealment::None, Value::String(text)) if text.trim_start().starts_with(['{', '[']) => {
                found.push((pointer.into(), Concealment::Derived));
            }
            (Concealment::None, _) => {}
            (how, _) => found.push((pointer.into(), how)),
        }
    }

    /// For a reviewer, who needs no tags.
    pub fn hide(&self, mut value: Value) -> Value {
        let mut found = Vec::new();
        self.locate(&value, "", &mut found);
        for (pointer, _) in found {
            value.pointer_mut(&pointer).into_iter().for_each(|hidden| *hidden = gaterook_core::MASKED.into());
        }
        value
    }
}
