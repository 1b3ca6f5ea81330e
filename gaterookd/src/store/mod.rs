//! The one SQLite file that holds all state, and the one thread that writes it.

mod images;
mod queue;
mod requests;
mod writer;

pub use queue::Store;
pub use requests::{Requests, drop_unfinished, reseal};
pub use writer::{Tx, Writer};

use gaterook_api::{Failure, Home};
use gaterook_core::StoreError;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use std::time::Duration;

/// Applied in order. The file's `user_version` counts those that it has had.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the store failed: {0}")]
    Sql(#[from] rusqlite::Error),
    #[error("the store failed: {0}")]
    Io(#[from] std::io::Error),
    #[error("the store holds something unreadable: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the store cannot be used: {0}")]
    Damaged(String),
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        StoreError::from(error).into()
    }
}

impl Writer {
    /// Each commit is synced before the next job runs. If that ever failed, even this empty transaction is refused.
    pub fn durable_tip(&mut self) -> Result<crate::audit::Tip, Error> {
        self.transact(|_| Ok(())).map(|()| self.chain.tip)
    }
}

pub fn must_exist(home: &Home) -> Result<(), Failure> {
    home.store().metadata().map(drop).map_err(|cause| home.unreachable(&cause))
}

pub fn create(home: &Home) -> Result<Connection, Error> {
    prepare(Connection::open(home.store())?)
}

pub fn open(home: &Home) -> Result<Connection, Failure> {
    must_exist(home)?;
    Ok(Connection::open_with_flags(home.store(), OpenFlags::SQLITE_OPEN_READ_WRITE)
        .map_err(Error::from)
        .and_then(prepare)?)
}

/// For long reads, which must not hold up the writer.
pub fn reader(home: &Home) -> Result<Connection, Error> {
    Ok(Connection::open_with_flags(home.store(), OpenFlags::SQLITE_OPEN_READ_ONLY)?)
}

fn prepare(mut sql: Connection) -> Result<Connection, Error> {
    // Nobody else should hold a lock, and calls wait behind this.
    sql.busy_timeout(Duration::from_millis(250))?;
    let version: u32 = sql.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(migrations) = MIGRATIONS.get(version as usize..) else {
        // Closing would fold a log that a crash left into the file. An empty log is this connection's own.
        let log = sql.path().and_then(|path| std::fs::metadata(format!("{path}-wal")).ok());
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, log.is_some_and(|log| log.len() > 0))?;
        return Err(Error::Damaged("a newer Gaterook wrote it; upgrade to open it".into()));
    };
    // NORMAL leaves the sync after a commit to the writer, which overlaps it with the call.
    sql.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON;
         PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF",
    )?;
    for (migration, number) in migrations.iter().zip(version + 1..) {
        let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", number)?;
        transaction.commit()?;
    }
    Ok(sql)
}
