//! All that the catalogue must say before a change's rows are read.

use super::target::{Layout, Reaction, Reference, Target};
use crate::engine::Question;
use crate::statement::form::{Form, Inserted, Kind, OnConflict};
use crate::statement::{self, Name, Statement};
use crate::tools::Database;
use gaterook_api::Class;
use gaterook_core::{Fault, Freshness};
use std::collections::BTreeMap;

/// For the cascades of one statement.
const MAX_TABLES: usize = 200;

/// Tables, and those that refer to them.
#[derive(Default)]
pub struct Atlas(BTreeMap<Name, Target>);

pub struct Study {
    pub form: Form,
    pub table: Name,
    pub atlas: Atlas,
    /// Whether its new values may be worked out by reading.
    pub values: Reading,
    /// It may call a function that writes, and why.
    pub doubt: Option<String>,
    pub discreet: bool,
    /// Whether a foreign key could carry it further.
    pub sets_off: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Clear,
    /// Harmless, but what it gives is not to be shown.
    Masked,
    Unsafe,
}

impl Atlas {
    pub fn get(&self, name: &Name) -> Option<&Target> {
        self.0.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Target> {
        self.0.values()
    }

    /// Adds a table, and returns its exact name.
    pub async fn add(&mut self, Database { pool, guard }: &Database, name: &Name) -> Result<Option<Name>, Fault> {
        if self.0.contains_key(name) {
            return Ok(Some(name.clone()));
        }
        let layout = pool.ask::<Option<Layout>>(Question::Layouts(std::slice::from_ref(name))).await?.pop().flatten();
        let Some(layout) = layout.filter(|_| self.0.len() < MAX_TABLES) else { return Ok(None) };
        let name = Name::exactly(&layout.schema, &layout.name);
        let in_scope = !guard.has_scope() || guard.in_scope(pool, vec![name.clone()]).await? == [true];
        let masked = guard.masked_columns(pool, name.clone()).await?;
        self.0.entry(name.clone()).or_insert(Target::new(layout, pool.dialect(), in_scope, masked));
        Ok(Some(name))
    }

    /// Adds the tables that refer to one, and with `onwards` those that a cascade could go on to.
    pub async fn add_children(&mut self, database: &Database, name: &Name, onwards: bool) -> Result<(), Fault> {
        let (mut parents, mut done) = (vec![name.clone()], Vec::new());
        while let Some(parent) = parents.pop() {
            let asked = Question::References(std::slice::from_ref(&parent));
            let references = database.pool.ask::<Vec<Reference>>(asked).await?.pop().unwrap_or_default();
            done.push(parent.clone());
            for reference in &references {
                let cascades = onwards && [reference.on_delete, reference.on_update] != [Reaction::Refuse; 2];
                let child = self.add(database, &reference.child()).await?;
                parents.extend(child.filter(|child| cascades && !done.contains(child) && !parents.contains(child)));
            }
            if let Some(target) = self.0.get_mut(&parent) {
                target.references = references;
            }
        }
        Ok(())
    }
}

impl Study {
    /// The inner error says why the statement's effect cannot be known.
    pub async fn of(database: &Database, statement: &Statement) -> Result<Result<Self, String>, Fault> {
        let Some(form) = Form::of(statement, database.pool.dialect()).filter(|_| statement.class == Class::Write)
        else {
            return Ok(Err("it is not a plain INSERT, UPDATE or DELETE of one table".into()));
        };
        let mut atlas = Atlas::default();
        let table = atlas.add(database, &form.table).await?;
        let Some(target) = table.and_then(|table| atlas.get(&table)) else {
            return Ok(Err(format!("`{}` is not a table that can be previewed on this server", form.table.name)));
        };
        if let Some(oddity) = &target.layout.oddity {
            return Ok(Err(format!("{} {oddity}", target.layout.shown)));
        }

        let is_indexed = |name: &String| {
            let mut indexed = target.layout.uniques.iter().flatten().flatten().chain(&target.layout.indexed);
            indexed.any(|column| target.position(column) == target.position(name))
        };
        let with = &form.with;
        let (rows, values, named, sets_off) = match &form.kind {
            Kind::Delete(source) => {
                (Some(format!("{with} SELECT 1 FROM {} {}", source.from, source.filter)), None, Vec::new(), true)
            }
            Kind::Update(source, assignments) => {
                let query = |list: &str| format!("{with} SELECT {list} FROM {} {}", source.from, source.filter);
                let values = assignments.iter().flat_map(|(_, value)| value).filter(|value| !is_constant(value));
                let named: Vec<_> = assignments.iter().map(|(name, _)| name.clone()).collect();
                (
                    Some(query("1")),
                    list_of(values).map(|list| query(&list)),
                    named.clone(),
                    named.iter().any(is_indexed),
                )
            }
            Kind::Insert(insert) => {
                let values = match &insert.rows {
                    Inserted::Query(query) => Some(format!("{with} {query}")),
                    Inserted::Values(rows) => list_of(rows.iter().flatten().filter(|value| !is_constant(value)))
                        .map(|list| format!("{with} SELECT {list}")),
                };
                let alters = insert.conflict.as_ref().is_some_and(|conflict| conflict.action != OnConflict::Skip);
                (None, values, insert.columns.clone(), alters)
            }
        };
        if let Some(name) = named.iter().find(|name| target.position(name).is_none()) {
            return Ok(Err(format!("{} has no column `{name}`", target.layout.shown)));
        }
        // A WITH clause can write too.
        let rows = rows.or_else(|| (!with.is_empty()).then(|| format!("{with} SELECT 1")));
        if let (Reading::Unsafe, why) = reading(database, rows).await? {
            return Ok(Err(format!("its rows cannot be found by a harmless read, as {why}")));
        }
        let (table, values) = (target.name(), reading(database, values).await?.0);
        if sets_off {
            atlas.add_children(database, &table, true).await?;
        }
        let doubt = statement.opaque.as_ref().map(|why| why.to_string());
        Ok(Ok(Self {
            form,
            table,
            atlas,
            values,
            doubt,
            discreet: statement.discreet || values == Reading::Masked,
            sets_off,
        }))
    }

    pub fn target(&self) -> &Target {
        &self.atlas.0[&self.table]
    }
}

/// A query runs for a preview only if an agent's would, masked filters aside.
async fn reading(Database { pool, guard }: &Database, query: Option<String>) -> Result<(Reading, String), Fault> {
    let Some(query) = query else { return Ok((Reading::Clear, String::new())) };
    let statement = match statement::classify(&query, pool.dialect()).await.map(<[_; 1]>::try_from) {
        Ok(Ok([statement])) => guard.apply(pool, statement, false, &[], Freshness::Recent).await?,
        _ => return Ok((Reading::Unsafe, "it cannot be put as a query".into())),
    };
    let reading = match statement.shape.as_ref().and_then(|shape| shape.row()) {
        _ if statement.class != Class::Read && !statement.probes_masked => Reading::Unsafe,
        Some(_) => Reading::Masked,
        None => Reading::Clear,
    };
    Ok((reading, statement.reason.into()))
}

fn list_of<'a>(values: impl Iterator<Item = &'a String>) -> Option<String> {
    Some(values.map(|value| format!("({value})")).collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
}

pub fn is_default(value: &str) -> bool {
    value.eq_ignore_ascii_case("DEFAULT")
}

/// A number, one simple string, NULL or DEFAULT.
pub fn is_constant(value: &str) -> bool {
    let string = value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let is_number = value.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    is_number
        || is_default(value)
        || value.eq_ignore_ascii_case("NULL")
        || string.is_some_and(|text| !text.replace("''", "").contains(['\'', '\\']))
}
