//! What differs between servers: how to log in, run a statement, and read the catalogue.

mod blocking;
mod dictionary;
mod mysql;
#[cfg(feature = "oracle")]
mod oracle;
mod pool;
mod postgres;
mod relay;
mod sqlite;
#[cfg(feature = "sqlserver")]
mod sqlserver;

pub use pool::{Lease, Pool};

use crate::statement::{Dialect, Name, Statement};
use async_trait::async_trait;
use gaterook_api::{Checkup, Reach};
use gaterook_config::{Address, Connection, Invalid, Product};
use gaterook_core::{Budget, Fate, Fault, Step, Table};
use gaterook_net::{Access, Login};
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

/// How long a change waits for a lock. While it waits, the application's own queries may queue behind it.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// The largest row that is taken from a server.
const MAX_ROW_BYTES: usize = 16 << 20;

/// Past this many unwanted bytes, a new session is cheaper than reading on.
const DRAIN_BYTES: usize = 1 << 20;

#[async_trait]
pub trait Engine: Send + Sync {
    fn dialect(&self) -> Dialect;

    async fn open(&self) -> Result<Box<dyn Session>, Fault>;
}

/// One logged-in connection. Any call may be dropped midway, and dropping the session rolls its transaction back.
#[async_trait]
pub trait Session: Send {
    /// Whether the next call can have it as it is.
    fn is_clean(&self) -> bool;

    /// For one that is not: stops what it is running. True if it is then as it was at login.
    async fn recover(&mut self) -> bool {
        false
    }

    /// Says goodbye, so that the server logs no broken connection.
    async fn close(self: Box<Self>) {}

    async fn checkup(&mut self) -> Result<Checkup, Fault>;

    async fn reach(&mut self) -> Result<Option<Reach>, Fault> {
        Ok(None)
    }

    async fn set_password(&mut self, _old: &str, _new: &str) -> Result<(), Fault> {
        Err(Fault::Invalid("only a PostgreSQL, MySQL or MariaDB password can be changed from here".into()))
    }

    /// Has the server look at text that Gaterook cannot parse, since a typo is for the agent to fix and not for a
    /// person to review. It runs none of it. The answer is whether it only reads, if the server can vouch for that.
    async fn vet(&mut self, _statement: &Statement) -> Result<Option<bool>, Fault> {
        Ok(None)
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault>;

    /// Fills `table` under the server's own read-only enforcement, whatever the statement is.
    async fn read(&mut self, statement: &Statement, table: Table, budget: &Budget) -> Result<Table, Fault>;

    /// Gets ready for a change, in a transaction unless its first statement must run alone.
    async fn begin(&mut self, first: &Statement, budget: &Budget) -> Result<(), Fault>;

    async fn change(&mut self, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault>;

    /// What it has written since this was last asked, cascades and triggers included, as far as the server counts.
    /// `at_last` does the work that was deferred first.
    async fn written(&mut self, _at_last: bool) -> Result<Vec<Written>, Fault> {
        Ok(Vec::new())
    }

    /// Gets ready to `fetch` under read-only enforcement.
    async fn begin_preview(&mut self, _budget: &Budget) -> Result<(), Fault> {
        Ok(())
    }

    /// Runs one statement that Gaterook put together, within what was begun. On SQLite each value comes as a constant.
    async fn fetch(&mut self, _statement: &Statement, _into: Fetched) -> Result<Fetched, Fault> {
        Err(Fault::Invalid("this server has no previews".into()))
    }

    /// Sets a savepoint, where a failed read could harm the transaction.
    async fn mark(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Goes back to it. This fails if the transaction has ended.
    async fn rewind(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// How many rows the last UPDATE gave another value, if the server says.
    fn rows_altered(&self) -> Option<u64> {
        None
    }

    /// A name for the open transaction, if the server can later say what became of it.
    async fn transaction(&mut self) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    async fn fate(&mut self, _transaction: &str) -> Result<Fate, Fault> {
        Ok(Fate::Untraceable)
    }

    async fn commit(&mut self) -> Result<(), Fault>;
}

/// A value's text. A change holds many, most of them short, and these need no allocation.
pub type Text = compact_str::CompactString;
pub type Row = Vec<Option<Text>>;
pub type Key = Vec<Text>;

/// Rows, kept while there is room and counted after that.
#[derive(Default)]
pub struct Fetched {
    pub rows: Vec<Row>,
    pub count: u64,
    pub room: usize,
}

impl Fetched {
    fn add(&mut self, row: Row) {
        self.count += 1;
        self.room = self.room.saturating_sub(row.iter().map(|cell| cell.as_ref().map_or(0, Text::len) + 8).sum());
        if self.room > 0 {
            self.rows.push(row);
        }
    }

    pub fn is_whole(&self) -> bool {
        self.rows.len() as u64 == self.count
    }
}

/// Rows written to one table, or to all if the server does not say which.
#[derive(Default)]
pub struct Written {
    /// As `schema.name`, with a partition's going to its root.
    pub table: Option<String>,
    pub rows: u64,
    pub inserted: u64,
    pub deleted: u64,
}

impl Pool {
    /// Checks the settings. Nothing is opened until the first call. `own_store` is Gaterook's own database, which no
    /// connection may open.
    pub fn of(connection: &Connection, access: Access, own_store: &Path) -> Result<Self, Invalid> {
        let login = match &connection.url {
            Address::Sqlite(file) => return sqlite::Sqlite::new(file, own_store).map(Self::new),
            Address::Files(_) | Address::Setup | Address::Command => return Err(Invalid::new("it is not a database")),
            Address::Server(server) if server.user.is_none() => {
                return Err(Invalid(format!("the URL names no user, as in {}://app@localhost/shop", server.product)));
            }
            Address::Server(server) => Login::new(server, connection, access)?,
        };
        match login.server.product {
            Product::Postgres => postgres::Postgres::new(login).map(Self::new),
            Product::MySql => mysql::MySql::new(login).map(Self::new),
            #[cfg(feature = "sqlserver")]
            Product::SqlServer => sqlserver::SqlServer::new(login).map(Self::new),
            #[cfg(feature = "oracle")]
            Product::Oracle => oracle::Oracle::new(login).map(Self::new),
            product => Err(Invalid(format!("this build leaves out the {product} driver"))),
        }
    }
}

/// A question for the catalogue. Each part of the answer is JSON, and a list of names gets a part for each.
pub enum Question<'a> {
    /// For each table and view whose name is `LIKE` this: its path, the name to show, kind, rows and comment.
    Tables(&'a str),
    /// All about one table, with its schema and name under `identity`.
    Describe(&'a str),
    /// The relation that the server would take each name for, or null.
    Relations(&'a [Name]),
    /// The schema, name and definition of the routine that each name means, or null.
    Routines(&'a [Name]),
    /// The columns, keys and triggers of each table, or null.
    Layouts(&'a [Name]),
    /// The foreign keys that refer to each table.
    References(&'a [Name]),
    /// PostgreSQL alone: the functions that each name may call, and that are not known to be harmless.
    Suspects(&'a [Name]),
}

impl Question<'_> {
    /// For an engine that answers with one query: its one parameter. A name is `[schema, name, kind]`.
    fn parameter(&self) -> String {
        match self {
            Self::Tables(text) | Self::Describe(text) => (*text).into(),
            Self::Relations(names)
            | Self::Routines(names)
            | Self::Suspects(names)
            | Self::Layouts(names)
            | Self::References(names) => {
                let spell = |name: &Name| json!([name.schema, name.name, format!("{:?}", name.kind)]);
                names.iter().map(spell).collect::<Value>().to_string()
            }
        }
    }
}

fn unexpected(cause: impl std::fmt::Display) -> Fault {
    Fault::Rejected(format!("the catalogue's answer is not as expected: {cause}"))
}

fn row_too_large() -> Fault {
    Fault::Rejected(format!(
        "a row is larger than {} MiB; select part of the large value, such as substr(column, 1, 1000)",
        MAX_ROW_BYTES >> 20
    ))
}

/// In place of an error that arose from the data of a statement near a masked field.
fn withheld(code: &str) -> Fault {
    Fault::Rejected(format!(
        "the server raised an error ({code}), and its text is withheld as it could hold a masked value"
    ))
}
