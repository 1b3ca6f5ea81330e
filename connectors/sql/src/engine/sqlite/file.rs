//! Opening a database file so that SQLite itself enforces what the classifier concluded.

use super::fault;
use crate::engine::{LOCK_WAIT, MAX_ROW_BYTES};
use crate::statement::{LOADS_CODE, is_reading_pragma};
use gaterook_config::Invalid;
use gaterook_core::{Budget, Fault};
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const OWN_STORE: &str = "that file is Gaterook's own store";

pub struct File {
    path: PathBuf,
    own_store: PathBuf,
}

/// A file, whatever links lead to it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Identity(u64, u64);

impl Identity {
    fn of(path: &Path) -> std::io::Result<Self> {
        path.metadata().map(|metadata| Self(metadata.dev(), metadata.ino()))
    }
}

impl File {
    pub fn new(path: &Path, own_store: &Path) -> Result<Self, Invalid> {
        let file = Self { path: path.into(), own_store: own_store.into() };
        if !path.is_absolute() {
            return Err(Invalid::new("the file's path must be absolute"));
        }
        match Identity::of(path) {
            Ok(identity) if file.is_own_store(identity) => Err(Invalid::new(OWN_STORE)),
            _ => Ok(file),
        }
    }

    pub fn reader(&self) -> Result<Connection, Fault> {
        let ready = || {
            let mut connection = self.open(OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            connection.pragma_update(None, "query_only", true)?;
            connection.authorizer(Some(authorize_read))?;
            Ok(connection)
        };
        ready().map_err(|error| fault(error, None))
    }

    /// In a transaction, unless it is for VACUUM, which also attaches a file of its own.
    pub fn writer(&self, budget: Budget, vacuums: bool) -> Result<Connection, Fault> {
        self.identity()?;
        let begin = || {
            let mut connection = self.open(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            watch(&mut connection, Some(budget))?;
            connection.pragma_update(None, "foreign_keys", true)?;
            if vacuums {
                connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 1)?;
            } else {
                connection.execute_batch("BEGIN IMMEDIATE")?;
                connection.authorizer(Some(authorize_change))?;
            }
            Ok(connection)
        };
        begin().map_err(|error| fault(error, None))
    }

    /// Never creates a file, and takes no `file:` URI.
    fn open(&self, access: OpenFlags) -> rusqlite::Result<Connection> {
        let mut connection = Connection::open_with_flags(&self.path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        super::math::add_to(&mut connection)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        // Otherwise a misspelt "column" is silently a string. SQLite's own shell refuses it too.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES as i32)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        Ok(connection)
    }

    /// Looked at on each use, as a link can be pointed elsewhere.
    pub fn identity(&self) -> Result<Identity, Fault> {
        match Identity::of(&self.path) {
            Ok(identity) if self.is_own_store(identity) => Err(Fault::Outage(OWN_STORE.into())),
            Ok(identity) => Ok(identity),
            Err(cause) => Err(Fault::Outage(format!("cannot open {}: {cause}", self.path.display()))),
        }
    }

    /// Merely opening and closing its shared-memory file would drop the daemon's locks.
    fn is_own_store(&self, identity: Identity) -> bool {
        ["", "-wal", "-shm"].iter().any(|suffix| {
            let mut path = self.own_store.clone().into_os_string();
            path.push(suffix);
            Identity::of(path.as_ref()).is_ok_and(|own| own == identity)
        })
    }
}

pub fn commit(writer: &mut Connection) -> rusqlite::Result<()> {
    watch(writer, None)?;
    writer.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    writer.execute_batch("COMMIT")
}

/// Makes the connection stop when the budget ends.
pub fn watch(connection: &mut Connection, budget: Option<Budget>) -> rusqlite::Result<()> {
    connection.busy_timeout(budget.as_ref().map_or(LOCK_WAIT, |budget| budget.remaining().min(LOCK_WAIT)))?;
    connection.progress_handler(1000, budget.map(|budget| move || budget.check().is_err()))
}

/// Row changes pass here, because EXPLAIN and virtual tables prepare them without running them. It is the
/// read-only handle that refuses to run one.
fn authorize_read(context: AuthContext<'_>) -> Authorization {
    use AuthAction::{Delete, Function, Insert, Pragma, Read, Recursive, Select, Update};
    match context.action {
        Select | Read { .. } | Recursive | Insert { .. } | Update { .. } | Delete { .. } => Authorization::Allow,
        Function { .. } | Pragma { .. } => authorize_change(context),
        _ => Authorization::Deny,
    }
}

fn authorize_change(context: AuthContext<'_>) -> Authorization {
    let allowed = match context.action {
        AuthAction::Function { function_name } => !LOADS_CODE.contains(&function_name),
        AuthAction::Pragma { pragma_name, pragma_value } => is_reading_pragma(pragma_name, pragma_value.is_some()),
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => false,
        AuthAction::Transaction { .. } | AuthAction::Savepoint { .. } | AuthAction::Unknown { .. } => false,
        _ => true,
    };
    if allowed { Authorization::Allow } else { Authorization::Deny }
}
