//! SQLite. Reads share read-only handles; each change opens its own.

mod file;
mod math;

use super::blocking::Blocking;
use super::{Engine, Fetched, Question, Session, Text, Written, row_too_large, unexpected, withheld};
use crate::statement::{Dialect, Rollback, Statement};
use async_trait::async_trait;
use compact_str::{ToCompactString, format_compact};
use file::{File, Identity};
use gaterook_api::{Checkup, Class, Reach};
use gaterook_config::Invalid;
use gaterook_core::{Budget, Cell, Fault, Step, Table};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, params_from_iter};
use serde_json::Value;
use std::path::Path;
use std::sync::Arc;

pub struct Sqlite(Arc<File>);

struct Handle {
    file: Arc<File>,
    connection: Blocking<Connection>,
    /// The file that it reads. None once it is for writing.
    reads: Option<Identity>,
    /// Of the change or preview that was begun.
    budget: Option<Budget>,
    changes: u64,
}

impl Sqlite {
    pub fn new(path: &Path, own_store: &Path) -> Result<Self, Invalid> {
        File::new(path, own_store).map(Arc::new).map(Self)
    }
}

#[async_trait]
impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn open(&self) -> Result<Box<dyn Session>, Fault> {
        let (file, reads) = (self.0.clone(), Some(self.0.identity()?));
        Ok(Box::new(Handle {
            connection: Blocking::open(move || file.reader()).await?,
            file: self.0.clone(),
            reads,
            budget: None,
            changes: 0,
        }))
    }
}

impl Handle {
    async fn with<T: Send + 'static>(
        &mut self,
        budget: Option<&Budget>,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let budget = budget.cloned();
        let watched = move |connection: &mut Connection| {
            file::watch(connection, budget.clone())
                .and_then(|()| work(connection))
                .map_err(|error| fault(error, budget.as_ref()))
        };
        self.connection.with(watched).await
    }
}

#[async_trait]
impl Session for Handle {
    /// A file that was replaced must not go on being read through an old handle.
    fn is_clean(&self) -> bool {
        self.connection.is_ready() && self.file.identity().is_ok_and(|now| Some(now) == self.reads)
    }

    async fn checkup(&mut self) -> Result<Checkup, Fault> {
        // Reading the schema shows that the file is a database.
        let query = "SELECT 'SQLite ' || sqlite_version(), count(*) FROM sqlite_schema";
        let server = self.with(None, |connection| connection.query_row(query, [], |row| row.get(0))).await?;
        Ok(Checkup { server, warnings: Vec::new() })
    }

    /// A file has no login whose rights could be cut.
    async fn reach(&mut self) -> Result<Option<Reach>, Fault> {
        Ok(Some(Reach { identities: [format!("sqlite {:?}", self.file.identity()?)].into(), ..Reach::default() }))
    }

    /// A file brings no functions of its own, and SQLite can say of any statement whether it writes.
    async fn vet(&mut self, statement: &Statement) -> Result<Option<bool>, Fault> {
        let text = statement.text.clone();
        self.with(None, move |connection| Ok(Some(only_reads(&connection.prepare(&text)?)))).await
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        let query = match question {
            Question::Tables(_) => include_str!("tables.sql"),
            Question::Describe(_) => include_str!("describe.sql"),
            Question::Relations(_) => include_str!("relations.sql"),
            Question::Layouts(_) => include_str!("layouts.sql"),
            Question::References(_) => include_str!("references.sql"),
            Question::Routines(names) | Question::Suspects(names) => return Ok(vec![Value::Null; names.len()]),
        };
        let parameter = question.parameter();
        let rows = self.with(None, move |connection| {
            connection
                .prepare_cached(query)?
                .query_map([parameter], |row| row.get(0))?
                .collect::<Result<Vec<String>, _>>()
        });
        rows.await?.iter().map(|json| serde_json::from_str(json).map_err(unexpected)).collect()
    }

    async fn read(&mut self, statement: &Statement, mut table: Table, budget: &Budget) -> Result<Table, Fault> {
        let statement = statement.clone();
        self.with(Some(budget), move |connection| {
            fetch(connection, &statement, &mut table, Fetch::UntilFull).map(|_| table)
        })
        .await
    }

    async fn begin(&mut self, first: &Statement, budget: &Budget) -> Result<(), Fault> {
        let (file, budget, vacuums) = (self.file.clone(), budget.clone(), first.rollback == Rollback::Alone);
        (self.reads, self.budget) = (None, Some(budget.clone()));
        self.connection = Blocking::open(move || file.writer(budget, vacuums)).await?;
        Ok(())
    }

    async fn change(&mut self, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault> {
        let (statement, mut table) = (statement.clone(), budget.table(None));
        let change = move |connection: &Connection| {
            let returned = fetch(connection, &statement, &mut table, Fetch::All)?.then_some(table);
            Ok(vec![Step { rows_changed: (statement.class == Class::Write).then(|| connection.changes()), returned }])
        };
        self.with(Some(budget), change).await
    }

    async fn written(&mut self, _: bool) -> Result<Vec<Written>, Fault> {
        let changes = self.connection.with(|connection| Ok(connection.total_changes())).await?;
        Ok(vec![Written { rows: changes - std::mem::replace(&mut self.changes, changes), ..Written::default() }])
    }

    async fn begin_preview(&mut self, budget: &Budget) -> Result<(), Fault> {
        self.budget = Some(budget.clone());
        Ok(())
    }

    async fn fetch(&mut self, statement: &Statement, mut into: Fetched) -> Result<Fetched, Fault> {
        let (sql, budget) = (statement.clone(), self.budget.clone());
        let fetch = move |connection: &Connection| {
            let mut statement = connection.prepare(&sql.text)?;
            let (width, mut rows) = (statement.column_count(), statement.query([])?);
            while let Some(row) = rows.next().map_err(|error| discreetly(error, &sql))? {
                into.add((0..width).map(|i| constant(row.get_ref_unwrap(i))).collect());
            }
            Ok(into)
        };
        self.with(budget.as_ref(), fetch).await
    }

    /// A failed statement takes only itself back, unless it ended the whole transaction.
    async fn rewind(&mut self) -> Result<(), Fault> {
        let has_ended = self.connection.with(|connection| Ok(connection.is_autocommit())).await?;
        if has_ended { Err(Fault::Rejected("its transaction was rolled back".into())) } else { Ok(()) }
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        let refusal = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(ErrorCode::SystemIoFailure) => Fault::Outage(error.to_string()),
            _ => fault(error, None),
        };
        self.connection.with(move |connection| file::commit(connection).map_err(refusal)).await
    }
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
    while let Some(row) = rows.next().map_err(|error| discreetly(error, sql))? {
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

/// Errors such as a bad JSON path quote the data. A constraint's names only columns, unless a trigger raised it.
fn discreetly(error: rusqlite::Error, statement: &Statement) -> rusqlite::Error {
    match error.sqlite_error().filter(|_| statement.discreet) {
        Some(&code)
            if code.code == ErrorCode::Unknown || code.extended_code == rusqlite::ffi::SQLITE_CONSTRAINT_TRIGGER =>
        {
            rusqlite::Error::SqliteFailure(code, Some(withheld(&format!("code {}", code.extended_code)).to_string()))
        }
        _ => error,
    }
}

/// A column can hold a value of any type, so only a constant says exactly which it is.
fn constant(value: ValueRef<'_>) -> Option<Text> {
    let hex = |bytes| data_encoding::HEXUPPER.encode(bytes);
    Some(match value {
        ValueRef::Null => return None,
        ValueRef::Integer(integer) => integer.to_compact_string(),
        ValueRef::Real(real) if real.is_infinite() => if real < 0.0 { "-9e999" } else { "9e999" }.into(),
        ValueRef::Real(real) => real.to_compact_string(),
        ValueRef::Blob(bytes) => format_compact!("X'{}'", hex(bytes)),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !bytes.contains(&0) && !bytes.contains(&b'\'') => Text::const_new("'") + text + "'",
            Ok(text) if !bytes.contains(&0) => Dialect::Sqlite.literal(text).into(),
            _ => format_compact!("CAST(X'{}' AS TEXT)", hex(bytes)),
        },
    })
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
