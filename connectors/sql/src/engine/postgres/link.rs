//! One logged-in connection, and the errors that come over it.

use super::relay::{Column, Seen, relay};
use super::startup;
use crate::engine::relay::{outage, private_socket};
use crate::engine::{Login, row_too_large, withheld};
use crate::statement::Statement;
use futures_util::TryStreamExt;
use gaterook_core::Fault;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgDatabaseError, PgErrorPosition, PgRow, PgSeverity, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row as _, SqlSafeStr};
use std::ops::ControlFlow;
use std::sync::Arc;

pub struct Link {
    connection: PgConnection,
    seen: Arc<Mutex<Seen>>,
    /// A query was sent, and its answer has not been read to the end.
    busy: bool,
    /// It ran something that may have left state behind.
    pub tainted: bool,
    /// As in [`Statement::discreet`], for the last one that it ran.
    discreet: bool,
}

pub struct Row<'a> {
    row: &'a PgRow,
    types: &'a [u32],
}

impl Row<'_> {
    /// Each cell's type and text.
    pub fn cells(&self) -> impl Iterator<Item = Result<(u32, Option<&str>), Fault>> {
        let text = |i| self.row.try_get_unchecked(i).map_err(|cause| Fault::Rejected(cause.to_string()));
        self.types.iter().enumerate().map(move |(i, oid)| Ok((*oid, text(i)?)))
    }

    pub fn bytes(&self) -> usize {
        self.cells().flatten().map(|(_, text)| text.map_or(0, str::len)).sum()
    }
}

impl Link {
    pub async fn open(login: &Login, password: SecretString) -> Result<Self, Fault> {
        let server = startup::dial(login).await.map_err(outage)?;
        let (directory, listener) = private_socket(".s.PGSQL.5432").map_err(outage)?;
        let options = PgConnectOptions::new_without_pgpass()
            .socket(directory.path())
            .port(5432)
            .ssl_mode(PgSslMode::Disable)
            .username(&login.user)
            .password(password.expose_secret())
            .statement_cache_capacity(0)
            .disable_statement_logging();
        let seen = Arc::<Mutex<Seen>>::default();
        let accept = async {
            let (driver, _) = listener.accept().await?;
            tokio::spawn(relay(driver, server, startup::greeting(login), seen.clone()));
            Ok(())
        };
        let (connection, ()) = tokio::try_join!(options.connect(), accept).map_err(outage)?;
        Ok(Self { connection, seen, busy: false, tainted: false, discreet: false })
    }

    /// Runs an agent's statement between text of our own, in one round trip.
    ///
    /// `after` must hold no quote, `$` or `*/`, which could close something that the statement left open.
    pub async fn run(
        &mut self,
        before: &str,
        statement: &Statement,
        after: &str,
        each: impl FnMut(Row<'_>) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        let text = &statement.text;
        if self.seen.lock().misreads {
            return Err(Fault::Rejected("the session's encoding or string syntax was changed".into()));
        }
        self.discreet = statement.discreet;
        if !statement.values.is_empty() {
            // Only the extended protocol binds values. It takes one statement, and the rows still come as text.
            let (opening, declare) = before.rsplit_once(';').unwrap_or_default();
            self.query(opening).await?;
            let query = sqlx::query(AssertSqlSafe(format!("{declare}{text}"))).persistent(false);
            self.busy = true;
            let declared = statement
                .values
                .iter()
                .fold(query, |query, value| query.bind(value))
                .execute(&mut self.connection)
                .await;
            (self.busy, self.tainted) = (false, self.tainted || declared.is_err());
            declared.map_err(|error| self.fault(error, usize::MAX))?;
            return self.batch(after.into(), 0, each).await;
        }
        // Text with no semicolon cannot be two statements. For any other, the server proves that it is one.
        if text.contains(';') {
            self.parse(text).await.map_err(|error| self.fault(error, 0))?;
        }
        self.batch(format!("{before}{text}\n{after}"), before.len(), each).await
    }

    /// Runs text of our own, and returns its rows with NULL as the empty string.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        let mut rows = Vec::new();
        let each = |row: Row<'_>| {
            rows.push(row.cells().map(|cell| Ok(cell?.1.unwrap_or_default().into())).collect::<Result<_, _>>()?);
            Ok(ControlFlow::Continue(()))
        };
        self.batch(sql.into(), 0, each).await.map(|()| rows)
    }

    /// Has the server read the grammar and nothing more: it refuses two statements before it looks into either.
    pub async fn check_syntax(&mut self, statement: &str) -> Result<(), Fault> {
        const FIRST: &str = "SELECT;";
        match self.parse(&format!("{FIRST}{statement}")).await {
            Err(error) if server_error(&error).is_none_or(|error| error.routine() != Some("exec_parse_message")) => {
                Err(self.fault(error, FIRST.len()))
            }
            _ => Ok(()),
        }
    }

    async fn parse(&mut self, sql: &str) -> Result<(), sqlx::Error> {
        self.busy = true;
        let parsed = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await;
        self.busy = false;
        parsed.map(drop)
    }

    /// `offset` is where the agent's own text starts, for error positions.
    async fn batch(
        &mut self,
        sql: String,
        offset: usize,
        mut each: impl FnMut(Row<'_>) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        self.busy = true;
        self.seen.lock().columns = None;
        let (mut rows, mut types) = (sqlx::raw_sql(AssertSqlSafe(sql)).fetch(&mut self.connection), None);
        let ended = loop {
            match rows.try_next().await {
                Ok(Some(row)) => {
                    let oids = || self.seen.lock().columns.iter().flatten().map(|column| column.type_oid).collect();
                    let types: &Vec<u32> = types.get_or_insert_with(oids);
                    if each(Row { row: &row, types })?.is_break() {
                        return Ok(());
                    }
                }
                ended => break ended,
            }
        };
        drop(rows);
        self.busy = self.seen.lock().row_too_large;
        // After an error the transaction is still open, and aborted.
        self.tainted |= ended.is_err();
        ended.map(drop).map_err(|error| self.fault(error, offset))
    }

    fn fault(&self, error: sqlx::Error, offset: usize) -> Fault {
        const QUERY_CANCELED: &str = "57014";
        let Some(error) = server_error(&error) else {
            return if self.seen.lock().row_too_large { row_too_large() } else { outage(error) };
        };
        let mut message = error.message().to_owned();
        if error.severity() != PgSeverity::Error {
            return Fault::Outage(message);
        }
        if error.code() == QUERY_CANCELED && message.contains("statement timeout") {
            return Fault::Deadline;
        }
        // An error with a position comes from reading the statement. A constraint's has its values only in the detail.
        let is_of_text = matches!(error.position(), Some(PgErrorPosition::Original(_)));
        if self.discreet && !is_of_text {
            return match error.constraint().is_some()
                || ["23502", "25006", "40001", "40P01", "55P03"].contains(&error.code())
            {
                true => Fault::Rejected(format!("{message} (SQLSTATE {})", error.code())),
                false => withheld(&format!("SQLSTATE {}", error.code())),
            };
        }
        if let Some(PgErrorPosition::Original(position)) =
            error.position().filter(|_| !message.contains("end of input"))
            && position > offset
        {
            message += &format!(" at character {}", position - offset);
        }
        message += &format!(" (SQLSTATE {})", error.code());
        for (label, text) in [("Hint", error.hint()), ("Detail", error.detail())] {
            message.extend(text.map(|text| format!(". {label}: {}", text.trim_end_matches('.'))));
        }
        Fault::Rejected(message)
    }

    pub fn take_columns(&mut self) -> Option<Vec<Column>> {
        self.seen.lock().columns.take()
    }

    /// How many rows the last statement changed, if it is of a kind that says.
    pub fn rows_changed(&self) -> Option<u64> {
        let tag = String::from_utf8_lossy(&self.seen.lock().tag).into_owned();
        let mut words = tag.trim_end_matches('\0').split(' ');
        words.next().filter(|command| ["INSERT", "UPDATE", "DELETE", "MERGE"].contains(command))?;
        words.next_back()?.parse().ok()
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn is_clean(&self) -> bool {
        let seen = self.seen.lock();
        !(self.busy || self.tainted || seen.in_transaction || seen.closed || seen.misreads)
    }

    /// The process that the server said it was at login, and the secret for cancelling its query.
    pub fn cancel_key(&self) -> Vec<u8> {
        self.seen.lock().cancel_key.clone()
    }

    /// Puts back the state that it had at login.
    pub async fn reset(&mut self) -> Result<(), Fault> {
        // An empty query first waits out the answer to a failed one, so that the state is known.
        self.query("").await?;
        if self.seen.lock().in_transaction {
            // In one message, so that a pooler cannot hand the server to another client in between.
            self.query("ROLLBACK; SELECT pg_catalog.pg_advisory_unlock_all()").await?;
        }
        self.query("DISCARD ALL").await?;
        self.tainted = false;
        Ok(())
    }

    pub async fn close(self) {
        let _ = sqlx::Connection::close(self.connection).await;
    }
}

fn server_error(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}
