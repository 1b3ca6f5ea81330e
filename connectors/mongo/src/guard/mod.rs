//! Scope, and what a query would show of masked fields. It reads only the list of a database's views.

mod expression;
mod filter;
mod marks;
mod pipeline;
#[cfg(test)]
mod tests;
mod veil;

pub use marks::Marks;

use bson::Document;
use gaterook_config::{Connection, Path};
use gaterook_core::Recalled;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

const CLOSED_DATABASES: [&str; 3] = ["admin", "config", "local"];

pub struct Rules {
    allow: BTreeSet<Path>,
    deny: BTreeSet<Path>,
    mask: BTreeSet<Path>,
}

/// The collections that a call can reach.
pub type Catalogue = HashMap<String, Arc<Shape>>;

#[derive(Default, PartialEq)]
pub enum Shape {
    #[default]
    Absent,
    Stored {
        is_capped: bool,
        has_collation: bool,
        /// If one is enforced.
        validator: Option<Document>,
    },
    TimeSeries,
    View {
        on: String,
        pipeline: Value,
    },
}

impl Shape {
    pub const PLAIN: Self = Self::Stored { is_capped: false, has_collation: false, validator: None };

    pub fn takes_transactions(&self) -> bool {
        matches!(self, Self::Absent | Self::Stored { is_capped: false, .. })
    }

    pub fn validator(&self) -> Option<&Document> {
        if let Self::Stored { validator, .. } = self { validator.as_ref() } else { None }
    }
}

/// Why something never runs.
pub type Forbidden = String;

impl Rules {
    pub fn new(Connection { allow, deny, mask, .. }: &Connection) -> Self {
        Self { allow: allow.clone(), deny: deny.clone(), mask: mask.clone() }
    }

    pub fn are_any(&self) -> bool {
        self.all().next().is_some()
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        self.allow.iter().chain(&self.deny).chain(&self.mask)
    }

    pub fn opens(&self, database: &str) -> bool {
        let is_all_of_it = |rule: &Path| rule.after(&[database]).is_some_and(|rest| rest == ["*"]);
        !CLOSED_DATABASES.iter().any(|closed| closed.eq_ignore_ascii_case(database))
            && !self.deny.iter().any(is_all_of_it)
    }

    /// What follows the collection in a rule, for each way in which the rule can be naming it.
    pub fn rests<'r>(rule: &'r Path, database: &str, collection: &str) -> Vec<&'r [String]> {
        let dotted: Vec<_> = collection.split('.').collect();
        let names = [vec![collection], vec![database, collection], [&[database], dotted.as_slice()].concat(), dotted];
        names.iter().filter_map(|names| rule.after(names)).collect()
    }
}

/// One call's walk through its query.
pub struct Walk<'a> {
    rules: &'a Rules,
    database: &'a str,
    catalogue: &'a Catalogue,
    tags: &'a [Recalled],
    /// Why the result would depend on a masked field, if it would.
    pub probe: Option<String>,
    /// A masked field is within its reach, so the server's errors may quote one.
    pub is_near_masks: bool,
    /// What is walked will go through `veil`. A view's pipeline cannot, and a change's must not.
    pub is_veiled: bool,
    /// Masked fields that were dropped, and whose names `veil` must still hide in any other case.
    dropped: BTreeSet<String>,
    variables: Vec<(String, Marks)>,
    /// Those that are being looked through.
    views: Vec<String>,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub fn new(rules: &'a Rules, database: &'a str, catalogue: &'a Catalogue, tags: &'a [Recalled]) -> Self {
        let (probe, is_near_masks, dropped, variables, views, steps) = Default::default();
        Self {
            rules,
            database,
            catalogue,
            tags,
            probe,
            is_near_masks,
            is_veiled: true,
            dropped,
            variables,
            views,
            steps,
        }
    }

    /// The marks of a collection's documents, if it is in scope. A view that is allowed may read what is not.
    pub fn collection(&mut self, name: &str) -> Result<Marks, Forbidden> {
        let (rules, database) = (self.rules, self.database);
        let names = |rule: &Path| Rules::rests(rule, database, name).iter().any(|rest| rest.is_empty());
        let is_allowed = rules.allow.is_empty() || !self.views.is_empty() || rules.allow.iter().any(names);
        if !rules.opens(database) || name.to_lowercase().starts_with("system.") || name.contains(['$', '\0']) {
            return Err("that database or system collection is closed".into());
        } else if !is_allowed || rules.deny.iter().any(names) {
            return Err(format!("`{}` is out of scope", self.views.first().map_or(name, String::as_str)));
        }
        let mut marks = Marks::default();
        if let Shape::View { on, pipeline } = &**self.catalogue.get(name).ok_or("a collection was not looked up")? {
            if self.views.len() > 20 {
                return Err("its views are nested too deeply".into());
            }
            // What a view's own filter reveals was its author's choice.
            let outer = (self.probe.take(), std::mem::take(&mut self.variables));
            self.views.push(name.into());
            let through = self.collection(on).and_then(|base| self.pipeline(base, &mut pipeline.clone()));
            self.views.pop();
            (self.probe, self.variables) = outer;
            marks = through?;
        }
        for rule in &rules.mask {
            marks = Rules::rests(rule, database, name)
                .into_iter()
                .fold(marks, |marks, field| marks.and(Marks::of_rule(rule, field)));
        }
        self.is_near_masks |= !marks.is_empty();
        Ok(marks)
    }

    fn probes(&mut self, marks: &Marks, how: &str) {
        if !marks.is_empty() {
            self.is_near_masks = true;
            self.probe.get_or_insert_with(|| format!("it {how} a masked field"));
        }
    }
}

/// Wherever it stands.
pub fn refuse_code(value: &Value) -> Result<(), Forbidden> {
    match value {
        Value::Array(items) => items.iter().try_for_each(refuse_code),
        Value::Object(members) => members.iter().try_for_each(|(key, member)| match key.as_str() {
            "$where" | "$function" | "$accumulator" | "$code" => Err(format!("{key} runs JavaScript on the server")),
            "$out" | "$merge" => Err(format!("{key} writes a collection; send changes with mongo_write")),
            _ if key.starts_with("$_") => Err(format!("{key} is internal to the server")),
            _ => refuse_code(member),
        }),
        _ => Ok(()),
    }
}

/// Visits every name of a collection that a pipeline reads, and perhaps other text too.
pub fn sources(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| sources(item, visit)),
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| match (key.as_str(), member) {
            ("from" | "coll" | "$unionWith", Value::String(name)) => visit(name),
            (_, member) => sources(member, visit),
        }),
        _ => {}
    }
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
