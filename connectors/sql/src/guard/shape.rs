//! The columns of a table or query, each with what is masked in it.

use gaterook_core::{Concealment, Table};
use std::sync::Arc;

/// None for a value that is clear.
pub type Taint = Option<Arc<Hidden>>;

#[derive(Debug, PartialEq)]
pub struct Hidden {
    /// The field that it comes from, for messages.
    pub field: String,
    pub concealment: Concealment,
    /// A rule of the operator's hides it, and not only its name.
    pub by_rule: bool,
}

impl Hidden {
    /// Whether the whole value is a masked field's own.
    pub fn is_whole(&self) -> bool {
        matches!(self.concealment, Concealment::Field(_) | Concealment::Credential)
    }

    pub fn credential(name: &str) -> Arc<Self> {
        Arc::new(Self { field: name.into(), concealment: Concealment::Credential, by_rule: false })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Column {
    pub name: Option<String>,
    pub taint: Taint,
    /// Known only for a table's own column.
    pub type_name: Option<String>,
    /// `*` leaves it out.
    pub invisible: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub columns: Vec<Column>,
    /// If more columns may follow, of unknown names and number: what is masked in any of them.
    pub rest: Option<Taint>,
}

/// For a value that is computed from any of these.
pub fn derived<'a>(taints: impl IntoIterator<Item = &'a Taint>) -> Taint {
    let hidden = taints.into_iter().flatten().max_by_key(|hidden| hidden.by_rule)?;
    Some(Arc::new(Hidden { field: hidden.field.clone(), concealment: Concealment::Derived, by_rule: hidden.by_rule }))
}

impl Shape {
    pub fn unknown(taint: Taint) -> Self {
        Self { columns: Vec::new(), rest: Some(taint) }
    }

    pub fn taints(&self) -> impl Iterator<Item = &Taint> {
        self.columns.iter().map(|column| &column.taint).chain(&self.rest)
    }

    /// What is masked in a whole row.
    pub fn row(&self) -> Taint {
        derived(self.taints())
    }

    pub fn at(&self, position: usize) -> Taint {
        self.columns.get(position).map_or_else(|| self.rest.clone().flatten(), |column| column.taint.clone())
    }

    pub fn visible(mut self) -> Self {
        self.columns.retain(|column| !column.invisible);
        self
    }

    pub fn append(&mut self, more: Self) {
        // No engine has this many columns. Nested `*, *` would otherwise double them at each level.
        const MAX_COLUMNS: usize = 5000;
        if self.rest.is_some() || self.columns.len() + more.columns.len() > MAX_COLUMNS {
            self.rest = Some(derived(self.rest.iter().chain(more.taints())));
        } else {
            self.columns.extend(more.columns);
            self.rest = more.rest;
        }
    }

    /// Gives the first columns new names.
    pub fn renamed(mut self, names: impl IntoIterator<Item = String>) -> Self {
        for (i, name) in names.into_iter().enumerate() {
            if i == self.columns.len() {
                self.columns.push(Column { taint: self.at(i), ..Column::default() });
            }
            self.columns[i].name = Some(name);
        }
        self
    }

    /// For rows that may come from either. The names are this one's.
    pub fn or(self, other: &Self) -> Self {
        let either = |a: Taint, b: Taint| if a == b { a } else { derived([&a, &b]) };
        let beyond = other.columns.iter().skip(self.columns.len()).map(|column| &column.taint).chain(&other.rest);
        let rest = self.rest.as_ref().map(|rest| derived(beyond.chain([rest])));
        let column = |(i, column): (usize, Column)| Column { taint: either(column.taint, other.at(i)), ..column };
        Self { columns: self.columns.into_iter().enumerate().map(column).collect(), rest }
    }

    /// If the server's columns are not the ones that were expected, there is no telling which is which.
    pub fn conceal(&self, table: &mut Table) {
        let of = |taint: &Taint| taint.as_ref().map_or(Concealment::None, |hidden| hidden.concealment.clone());
        let (found, expected) = (table.columns(), &self.columns);
        let agrees = |(found, expected): (&String, &Column)| {
            expected.name.as_ref().is_none_or(|name| found.to_lowercase().contains(&name.to_lowercase()))
        };
        let as_many = found.len() == expected.len() || (found.len() > expected.len() && self.rest.is_some());
        match as_many && found.iter().zip(expected).all(agrees) {
            true => table
                .conceal(expected.iter().map(|column| of(&column.taint)).collect(), of(&self.rest.clone().flatten())),
            false => table.conceal(Vec::new(), Concealment::Derived),
        }
    }
}
