//! One logged-in connection, and the errors that come over it.

use super::columns::Column;
use super::relay::{Seen, log_in, relay};
use crate::engine::dictionary::Rows;
use crate::engine::relay::{outage, private_socket};
use crate::engine::{Login, row_too_large, withheld};
use futures_util::TryStreamExt;
use gaterook_core::Fault;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlDatabaseError, MySqlRow, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Executor, Row, SqlSafeStr};
use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

pub struct Link {
    connection: MySqlConnection,
    seen: Arc<Mutex<Seen>>,
    /// A query was sent, and its answer has not been read to the end.
    pub busy: bool,
}

/// A part of the answer to a query.
pub enum Part<'a> {
    /// A result begins. One with no columns has no rows either.
    Columns(&'a [Column]),
    Row(&'a [Column], Vec<Option<&'a [u8]>>),
    End {
        rows_changed: u64,
    },
}

impl Link {
    pub async fn open(login: &Login, password: SecretString) -> Result<Self, Fault> {
        let (directory, listener) = private_socket("mysql").map_err(outage)?;
        let options = MySqlConnectOptions::new()
            .socket(directory.path().join("mysql"))
            .ssl_mode(MySqlSslMode::Disabled)
            .username(&login.user)
            .password(password.expose_secret())
            // The time zone and SQL mode are left to the server.
            .timezone(None)
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            .statement_cache_capacity(0)
            .disable_statement_logging();
        let options = login.server.database.iter().fold(options, |options, database| options.database(database));
        let seen = Arc::<Mutex<Seen>>::default();
        let accept = async {
            let (mut driver, _) = listener.accept().await?;
            let server = log_in(&mut driver, login, password.expose_secret()).await?;
            tokio::spawn(relay(driver, server, seen.clone()));
            Ok(())
        };
        // The relay's reason comes first, as the driver sees only that it hung up.
        let ((), connection) = tokio::try_join!(biased; accept, options.connect()).map_err(outage)?;
        Ok(Self { connection, seen, busy: false })
    }

    /// The server takes only one statement at a time. With `discreet`, an error that could hold data is withheld.
    pub async fn run(
        &mut self,
        sql: String,
        discreet: bool,
        mut each: impl FnMut(Part<'_>) -> ControlFlow<()>,
    ) -> Result<(), Fault> {
        self.busy = true;
        self.seen.lock().expect_results();
        let (mut parts, mut current) = (sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(&mut self.connection), None);
        let ended = loop {
            let part = match parts.try_next().await {
                Ok(Some(part)) => part,
                ended => break ended,
            };
            let columns: &Vec<Column> = current.get_or_insert_with(|| {
                let columns = self.seen.lock().results.pop_front().unwrap_or_default();
                let _ = each(Part::Columns(&columns));
                columns
            });
            let flow = match &part {
                Either::Right(row) => each(Part::Row(columns, cells(row)?)),
                Either::Left(done) => {
                    current = None;
                    each(Part::End { rows_changed: done.rows_affected() })
                }
            };
            if flow.is_break() {
                return Ok(());
            }
        };
        drop(parts);
        self.busy = self.seen.lock().row_too_large;
        ended.map(drop).map_err(|error| self.fault(error, discreet))
    }

    /// Runs text of our own.
    pub async fn rows(&mut self, sql: impl Into<String>) -> Result<Rows, Fault> {
        let mut rows = Rows::new();
        let each = |part: Part<'_>| {
            if let Part::Row(_, cells) = part {
                rows.push(texts(&cells));
            }
            ControlFlow::Continue(())
        };
        self.run(sql.into(), false, each).await.map(|()| rows)
    }

    /// Prepares a statement that has no rows, and runs it with these values.
    pub async fn bind(&mut self, sql: String, values: &[String]) -> Result<(), Fault> {
        let query =
            values.iter().fold(sqlx::query(AssertSqlSafe(sql)).persistent(false), |query, value| query.bind(value));
        self.busy = true;
        let done = query.execute(&mut self.connection).await;
        self.busy = false;
        done.map(drop).map_err(|error| self.fault(error, true))
    }

    pub async fn check_grammar(&mut self, sql: String) -> Result<(), Fault> {
        self.busy = true;
        let prepared = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await;
        self.busy = false;
        prepared.map(drop).map_err(|error| self.fault(error, false))
    }

    fn fault(&self, error: sqlx::Error, discreet: bool) -> Fault {
        const OUT_OF_TIME: [u16; 2] = [1969, 3024];
        const SESSION_ENDED: [u16; 3] = [1053, 1927, 4031];
        /// NULLs, locks, foreign keys, read-only mode and checks: their messages hold only names.
        const NAME_ONLY: [u16; 9] = [1048, 1205, 1213, 1364, 1451, 1452, 1792, 3819, 4025];
        let Some(refusal) = error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>())
        else {
            return if self.seen.lock().row_too_large { row_too_large() } else { outage(error) };
        };
        let (number, state) = (refusal.number(), refusal.code().unwrap_or_default());
        let is_of_names =
            NAME_ONLY.contains(&number) || state.starts_with("42S") || [1052, 1055, 1064, 1142, 1143].contains(&number);
        match number {
            _ if OUT_OF_TIME.contains(&number) => Fault::Deadline,
            _ if SESSION_ENDED.contains(&number) => Fault::Outage(refusal.message().into()),
            1062 if discreet => withheld("a duplicate key"),
            _ if discreet && !is_of_names => withheld(&format!("error {number}")),
            _ => Fault::Rejected(format!("{} (error {number})", refusal.message())),
        }
    }

    /// What the server said in words of the last statement that had no rows.
    pub fn remark(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().remark).into()
    }

    pub fn is_closed(&self) -> bool {
        self.seen.lock().closed
    }

    pub async fn close(self) {
        let _ = sqlx::Connection::close(self.connection).await;
    }
}

pub fn texts<T: for<'a> From<Cow<'a, str>>>(cells: &[Option<&[u8]>]) -> Vec<Option<T>> {
    cells.iter().map(|cell| cell.map(|bytes| String::from_utf8_lossy(bytes).into())).collect()
}

fn cells(row: &MySqlRow) -> Result<Vec<Option<&[u8]>>, Fault> {
    (0..row.len()).map(|i| row.try_get_unchecked(i).map_err(|cause| Fault::Rejected(cause.to_string()))).collect()
}
