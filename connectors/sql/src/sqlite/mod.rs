//! SQLite. Reads share read-only handles; each change opens its own.

mod file;

use crate::engine::{Engine, Question, row_too_large, withheld};
use crate::statement::{Dialect, NameKind, Statement};
use async_trait::async_trait;
use file::{File, UNSAFE_FUNCTIONS};
use gaterook_api::Class;
use gaterook_config::Invalid;
use gaterook_core::{Budget, Cell, Fault, Freshness, Output, Permit, Table};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, params_from_iter};
use std::path::Path;
use std::sync::Arc;

pub struct Sqlite(Arc<File>);

impl Sqlite {
    pub fn new(path: &Path, own_store: &Path) -> Result<Self, Invalid> {
        File::new(path, own_store).map(Arc::new).map(Self)
    }

    /// Does `work` on a read-only handle, on a thread that may block.
    async fn reading<T: Send + 'static>(
        &self,
        budget: Option<Budget>,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let file = self.0.clone();
        blocking(move || {
            let handle = file.reader(budget.clone())?;
            let result = work(&handle.connection).map_err(|error| fault(error, budget.as_ref()));
            file.put_back(handle);
            result
        })
        .await
    }
}

#[async_trait]
impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    /// A file brings no functions of its own, and SQLite can say of any statement whether it writes.
    async fn resolve(&self, statement: &mut Statement, _: Freshness) -> Result<(), Fault> {
        let mut functions = statement.names.iter().filter(|name| name.kind == NameKind::Function);
        if let Some(function) = functions.find(|name| UNSAFE_FUNCTIONS.contains(&name.name.to_lowercase().as_str())) {
            statement.reclassify(Class::Forbidden, format!("{}() loads code", function.name));
        } else if !statement.parsed {
            let text = statement.text.clone();
            match self.reading(None, move |connection| Ok(only_reads(&connection.prepare(&text)?))).await? {
                true => statement.reclassify(Class::Read, "it only reads"),
                false => statement.reclassify(Class::Write, "part of it changes rows"),
            }
        }
        Ok(())
    }

    async fn read(&self, statement: Statement, mut table: Table, permit: Permit) -> Result<Table, Fault> {
        let read = move |connection: &Connection| {
            fetch(connection, &statement, &mut table, Fetch::UntilFull)?;
            Ok(table)
        };
        permit.limit(self.reading(Some(Budget::clone(&permit)), read)).await
    }

    async fn write(&self, statement: Statement, permit: Permit) -> Result<Output, Fault> {
        let file = self.0.clone();
        blocking(move || {
            let writer = file.writer(Budget::clone(&permit))?;
            let mut table = permit.table(None);
            let has_rows = fetch(&writer.connection, &statement, &mut table, Fetch::All);
            let has_rows = has_rows.map_err(|error| fault(error, Some(&permit)))?;
            let rows_changed = (statement.class == Class::Write).then(|| writer.connection.changes());
            rows_changed.map(|_| permit.check_rows_changed(writer.connection.total_changes())).transpose()?;
            permit.check()?;
            writer.commit().map_err(|error| match error.sqlite_error_code() {
                Some(ErrorCode::SystemIoFailure) => Fault::Unknown(format!("the disk failed during COMMIT: {error}")),
                _ => fault(error, None),
            })?;
            Ok(Output::Changed { rows_changed, returned: has_rows.then_some(table) })
        })
        .await
    }

    async fn catalogue(&self, question: Question) -> Result<Vec<String>, Fault> {
        let (query, parameter) = match question {
            Question::Tables(like) => (include_str!("tables.sql"), like),
            Question::Describe(name) => (include_str!("describe.sql"), name),
            Question::Relations(names) => (include_str!("relations.sql"), names),
        };
        self.reading(None, move |connection| {
            connection.prepare_cached(query)?.query_map([parameter], |row| row.get(0))?.collect()
        })
        .await
    }

    async fn version(&self) -> Result<String, Fault> {
        // Reading the schema shows that the file is a database.
        let query = "SELECT 'SQLite ' || sqlite_version(), count(*) FROM sqlite_schema";
        self.reading(None, |connection| connection.query_row(query, [], |row| row.get(0))).await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Fault::Unknown(panic.to_string()))?
}

fn only_reads(statement: &rusqlite::Statement<'_>) -> bool {
    statement.readonly() || statement.is_explain() != 0
}

enum Fetch {
    UntilFull,
    /// A change must run to its end, whether or not its rows fit.
    All,
}

/// Runs one statement. False if it is not of a kind that has rows.
fn fetch(connection: &Connection, sql: &Statement, table: &mut Table, extent: Fetch) -> rusqlite::Result<bool> {
    let mut statement = connection.prepare(&sql.text)?;
    // An expression has no declared type, and takes that of its first value.
    let mut columns: Vec<_> = statement
        .columns()
        .map(|column| (column.name().to_owned(), column.decl_type().map(str::to_lowercase)))
        .collect();
    let mut rows = statement.query(params_from_iter(&sql.values))?;
    // Errors such as a bad JSON path quote the data. A constraint's names only columns, unless a trigger raised it.
    let discreetly = |error: rusqlite::Error| match error.sqlite_error() {
        Some(&code)
            if sql.discreet
                && (code.code == ErrorCode::Unknown
                    || code.extended_code == rusqlite::ffi::SQLITE_CONSTRAINT_TRIGGER) =>
        {
            rusqlite::Error::SqliteFailure(code, Some(withheld(&format!("code {}", code.extended_code)).to_string()))
        }
        _ => error,
    };
    while let Some(row) = rows.next().map_err(discreetly)? {
        if !table.start_row() {
            match extent {
                Fetch::UntilFull => break,
                Fetch::All => continue,
            }
        }
        for (i, (_, type_name)) in columns.iter_mut().enumerate() {
            let value = row.get_ref(i)?;
            if type_name.is_none() && value != ValueRef::Null {
                *type_name = Some(value.data_type().to_string().to_lowercase());
            }
            match value {
                ValueRef::Null => table.push(Cell::Null),
                ValueRef::Integer(integer) => table.push(Cell::Integer(integer)),
                ValueRef::Real(real) => table.push(Cell::Text(&real_text(connection, real)?)),
                ValueRef::Text(bytes) => table.push(str::from_utf8(bytes).map_or(Cell::Bytes(bytes), Cell::Text)),
                ValueRef::Blob(bytes) => table.push(Cell::Bytes(bytes)),
            }
        }
    }
    let has_rows = !columns.is_empty();
    columns.into_iter().for_each(|(name, type_name)| table.add_column(name, type_name.unwrap_or_else(|| "any".into())));
    Ok(has_rows)
}

/// SQLite's own text for a number.
fn real_text(connection: &Connection, real: f64) -> rusqlite::Result<String> {
    connection.prepare_cached("SELECT CAST(?1 AS TEXT)")?.query_row([real], |row| row.get(0))
}

fn fault(error: rusqlite::Error, budget: Option<&Budget>) -> Fault {
    match (error.sqlite_error_code(), error) {
        (Some(ErrorCode::OperationInterrupted), _) => budget.and_then(|b| b.check().err()).unwrap_or(Fault::Cancelled),
        (Some(ErrorCode::TooBig), _) => row_too_large(),
        (Some(ErrorCode::CannotOpen | ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt), error) => {
            Fault::Outage(error.to_string())
        }
        // Its own text would repeat the whole statement.
        (_, rusqlite::Error::SqlInputError { msg, sql, offset, .. }) => {
            let before = usize::try_from(offset).ok().and_then(|offset| sql.get(..offset));
            Fault::Rejected(
                before.map_or(msg.clone(), |text| format!("{msg} at character {}", text.chars().count() + 1)),
            )
        }
        (_, error) => Fault::Rejected(error.to_string()),
    }
}
