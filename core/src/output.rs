//! What a connector returns, before masking. Nothing here can be shown to a client.

use crate::{Excerpt, Page, Report};
use data_encoding::HEXLOWER;
use gaterook_api::State;
use gaterook_config::Path;
use serde_json::{Map, Value};
use std::fmt::Write;
use std::ops::Range;

pub enum Output {
    Rows(Table),
    /// A change that was committed.
    Changed(Vec<Step>),
    Document(Map<String, Value>),
    Page(Page),
    Excerpt(Excerpt),
    Report(Report),
    /// Another MCP server's result.
    Relayed(Map<String, Value>),
    /// Tools' definitions, in which a property named `token` is no credential.
    Reviewed(Map<String, Value>),
}

/// One statement of a change, or one set of rows from a procedure.
pub struct Step {
    /// Absent where the server gives no count, as for DDL.
    pub rows_changed: Option<u64>,
    pub returned: Option<Table>,
}

impl Output {
    pub(crate) fn state(&self) -> State {
        match self {
            Self::Report(report) => report.state,
            Self::Relayed(result) if result.get("isError") == Some(&Value::Bool(true)) => State::Failed,
            _ => State::Completed,
        }
    }

    /// Whether masking it could take a millisecond or more. One long value can make it so, whatever the limits.
    pub(crate) fn is_large(&self) -> bool {
        const LARGE_BYTES: usize = 256 << 10;
        fn weight(value: &Value) -> usize {
            match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(weight).sum(),
                Value::Object(members) => members.iter().map(|(key, value)| key.len() + weight(value)).sum(),
                _ => 8,
            }
        }
        let bytes: usize = match self {
            Self::Rows(table) => table.text.len(),
            Self::Changed(steps) => steps.iter().flat_map(|step| &step.returned).map(|table| table.text.len()).sum(),
            Self::Document(members) | Self::Relayed(members) | Self::Reviewed(members) => {
                members.values().map(weight).sum()
            }
            Self::Page(page) => page.entries.iter().map(|entry| weight(&entry.value)).sum(),
            Self::Excerpt(excerpt) => excerpt.window.len(),
            Self::Report(report) => report.parts.iter().map(|(_, part)| part.excerpt.window.len()).sum(),
        };
        bytes > LARGE_BYTES
    }

    pub fn changed(rows: u64) -> Self {
        Self::Changed(vec![Step { rows_changed: Some(rows), returned: None }])
    }
}

impl Step {
    pub fn total(steps: &[Self]) -> Option<u64> {
        steps.iter().filter_map(|step| step.rows_changed).reduce(u64::saturating_add)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// What a connector knows of where a column's values come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Concealment {
    None,
    /// They are those of a column with a sensitive name.
    Credential,
    /// They are those of a field that this rule masks.
    Field(Path),
    /// They are JSON, and each rule masks what is at a path inside.
    Within(Vec<(Path, Vec<String>)>),
    /// They may depend on a masked field. Even whether one is NULL is hidden.
    Derived,
}

/// Rows, collected up to a limit. The cells lie end to end in one string, so that masking is one pass.
#[derive(Debug)]
pub struct Table {
    pub(crate) columns: Vec<String>,
    pub(crate) types: Vec<String>,
    /// Each cell is followed by a NUL, which no pattern crosses.
    pub(crate) text: String,
    pub(crate) cells: Vec<Slot>,
    pub(crate) rows: usize,
    pub(crate) cut: Option<Cut>,
    /// For the first columns, and then for all the rest.
    concealments: (Vec<Concealment>, Concealment),
    max_rows: usize,
    max_bytes: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub range: Range<usize>,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Null,
    Bool,
    /// The text is its JSON.
    Number,
    Quoted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cut {
    Rows,
    Bytes,
}

impl Table {
    pub fn new(max_rows: usize, max_bytes: usize) -> Self {
        let (columns, types, text, cells) = Default::default();
        Self {
            columns,
            types,
            text,
            cells,
            rows: 0,
            cut: None,
            concealments: (Vec::new(), Concealment::None),
            max_rows,
            max_bytes,
        }
    }

    pub fn add_column(&mut self, name: impl Into<String>, type_name: impl Into<String>) {
        self.columns.push(name.into());
        self.types.push(type_name.into());
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn conceal(&mut self, first: Vec<Concealment>, rest: Concealment) {
        self.concealments = (first, rest);
    }

    pub(crate) fn concealment(&self, column: usize) -> &Concealment {
        self.concealments.0.get(column).unwrap_or(&self.concealments.1)
    }

    /// Takes out the first columns, which the connector asked for itself, and keeps at most `max_rows` of the rest.
    pub fn take_first<T: for<'a> From<&'a str>>(
        &mut self,
        columns: usize,
        max_rows: usize,
    ) -> Option<Vec<Vec<Option<T>>>> {
        let (all, width) = (std::mem::take(&mut self.cells), self.columns.len());
        (self.cut.is_none() && (1..=width).contains(&columns)).then_some(())?;
        let cell = |slot: &Slot| (slot.form != Form::Null).then(|| self.text[slot.range.clone()].into());
        let taken = all.chunks(width).map(|row| row[..columns].iter().map(cell).collect()).collect();
        self.cells = all.chunks(width).take(max_rows).flat_map(|row| row[columns..].to_vec()).collect();
        (self.columns, self.types) = (self.columns.split_off(columns), self.types.split_off(columns));
        (self.cut, self.rows) = ((self.rows > max_rows).then_some(Cut::Rows), self.rows.min(max_rows));
        Some(taken)
    }

    /// How many rows to fetch: one more than is kept, to learn whether there are more.
    pub fn rows_to_fetch(&self) -> usize {
        self.max_rows + 1
    }

    /// Makes room for a row's cells. False means that the table is full: stop fetching.
    ///
    /// Rows are kept whole even past the byte limit, since a secret cut in two would escape masking.
    #[must_use]
    pub fn start_row(&mut self) -> bool {
        if self.rows == self.max_rows {
            self.cut = Some(Cut::Rows);
        } else if self.text.len() > self.max_bytes {
            self.cut = Some(Cut::Bytes);
        } else {
            self.rows += 1;
        }
        self.cut.is_none()
    }

    pub fn push(&mut self, cell: Cell<'_>) {
        /// Past this, a client that reads JSON numbers as doubles would round.
        const EXACT: u64 = 1 << 53;
        let start = self.text.len();
        let form = match cell {
            Cell::Null => Form::Null,
            Cell::Bool(value) => {
                self.text.push_str(if value { "true" } else { "false" });
                Form::Bool
            }
            Cell::Integer(value) => {
                let _ = write!(self.text, "{value}");
                if value.unsigned_abs() <= EXACT { Form::Number } else { Form::Quoted }
            }
            Cell::Text(text) => {
                self.text.push_str(text);
                Form::Quoted
            }
            Cell::Bytes(bytes) => {
                self.text.push_str("\\x");
                HEXLOWER.encode_append(bytes, &mut self.text);
                Form::Quoted
            }
        };
        self.cells.push(Slot { range: start..self.text.len(), form });
        self.text.push('\0');
    }
}
