//! One logged-in connection, and the errors that come over it.

use super::startup;
use super::wire::{ServerError, Wire};
use crate::engine::relay::outage;
use crate::engine::{Login, withheld};
use crate::statement::Statement;
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use gaterook_core::Fault;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{CommandCompleteBody, DataRowBody, Message};
use postgres_protocol::message::frontend;
use secrecy::{ExposeSecret, SecretString};
use std::io;
use std::ops::ControlFlow;

pub struct Link {
    wire: Wire,
    /// Of the latest result that has rows, or could have.
    columns: Option<Vec<Column>>,
    /// Of the latest statement, such as `UPDATE 3`.
    tag: Option<CommandCompleteBody>,
    /// It ran something that may have left state behind.
    pub tainted: bool,
    /// As in [`Statement::discreet`], for the last one that it ran.
    discreet: bool,
}

pub struct Column {
    pub name: String,
    pub type_oid: u32,
}

pub struct Row<'a> {
    row: &'a DataRowBody,
    columns: &'a [Column],
}

impl Row<'_> {
    /// Each cell's type and text.
    pub fn cells(&self) -> impl Iterator<Item = Result<(u32, Option<&str>), Fault>> {
        let mut ranges = self.row.ranges();
        self.columns.iter().map(move |column| {
            let range = ranges.next().map_err(outage)?.ok_or_else(|| Fault::Outage("a row is too short".into()))?;
            let text = range.map(|range| str::from_utf8(&self.row.buffer()[range])).transpose();
            Ok((column.type_oid, text.map_err(|cause| Fault::Rejected(cause.to_string()))?))
        })
    }

    pub fn bytes(&self) -> usize {
        self.row.buffer().len()
    }
}

fn no_rows(_: Row<'_>) -> Result<ControlFlow<()>, Fault> {
    Ok(ControlFlow::Continue(()))
}

impl Link {
    pub async fn open(login: &Login, password: SecretString) -> Result<Self, Fault> {
        let wire = startup::log_in(login, password.expose_secret().as_bytes()).await?;
        Ok(Self { wire, columns: None, tag: None, tainted: false, discreet: false })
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
        if self.wire.misreads {
            return Err(Fault::Rejected("the session's encoding or string syntax was changed".into()));
        }
        self.discreet = statement.discreet;
        if !statement.values.is_empty() {
            // Only the extended protocol binds values. It takes one statement, and the rows still come as text.
            let (opening, declare) = before.rsplit_once(';').unwrap_or_default();
            self.query(opening).await?;
            let bind = |out: &mut BytesMut| {
                const TEXT: u32 = 25;
                let put = |value: &String, out: &mut BytesMut| {
                    out.extend_from_slice(value.as_bytes());
                    Ok(IsNull::No)
                };
                frontend::parse("", &format!("{declare}{text}"), statement.values.iter().map(|_| TEXT), out)?;
                frontend::bind("", "", [], &statement.values, put, [], out)
                    .map_err(|_| io::Error::other("it has too many values"))?;
                frontend::execute("", 0, out).map(|()| frontend::sync(out))
            };
            self.exchange(bind, no_rows).await?.map_err(|error| self.fault(error, usize::MAX))?;
            return self.batch(after, 0, each).await;
        }
        // Text with no semicolon cannot be two statements. For any other, the server proves that it is one.
        if text.contains(';') {
            self.parse(text).await?.map_err(|error| self.fault(error, 0))?;
        }
        self.batch(&format!("{before}{text}\n{after}"), before.len(), each).await
    }

    /// Runs text of our own, and returns its rows with NULL as the empty string.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        let mut rows = Vec::new();
        let each = |row: Row<'_>| {
            rows.push(row.cells().map(|cell| Ok(cell?.1.unwrap_or_default().into())).collect::<Result<_, _>>()?);
            Ok(ControlFlow::Continue(()))
        };
        self.batch(sql, 0, each).await.map(|()| rows)
    }

    /// Has the server read the grammar and nothing more: it refuses two statements before it looks into either.
    pub async fn check_syntax(&mut self, statement: &str) -> Result<(), Fault> {
        const FIRST: &str = "SELECT;";
        match self.parse(&format!("{FIRST}{statement}")).await? {
            Err(error) if error.routine != "exec_parse_message" => Err(self.fault(error, FIRST.len())),
            _ => Ok(()),
        }
    }

    async fn parse(&mut self, sql: &str) -> Result<Result<(), ServerError>, Fault> {
        self.exchange(|out| frontend::parse("", sql, [], out).map(|()| frontend::sync(out)), no_rows).await
    }

    /// `offset` is where the agent's own text starts, for error positions.
    async fn batch(
        &mut self,
        sql: &str,
        offset: usize,
        each: impl FnMut(Row<'_>) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        let ended = self.exchange(|out| frontend::query(sql, out), each).await?;
        // What came before the error may have left state behind.
        self.tainted |= ended.is_err();
        ended.map_err(|error| self.fault(error, offset))
    }

    /// Sends, and reads until the server is ready again or `each` has had enough.
    async fn exchange(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
        mut each: impl FnMut(Row<'_>) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<Result<(), ServerError>, Fault> {
        // The answer to an earlier question must never pass for this one's.
        while self.wire.busy {
            self.wire.receive().await?;
        }
        self.columns = None;
        self.wire.send(write).await?;
        let mut ended = Ok(());
        loop {
            match self.wire.receive().await? {
                Message::DataRow(row) => {
                    if each(Row { row: &row, columns: self.columns.as_deref().unwrap_or_default() })?.is_break() {
                        return Ok(ended);
                    }
                }
                Message::RowDescription(described) => {
                    let columns =
                        described.fields().map(|it| Ok(Column { name: it.name().into(), type_oid: it.type_oid() }));
                    self.columns = Some(columns.collect().map_err(outage)?);
                }
                Message::CommandComplete(tag) => self.tag = Some(tag),
                Message::ErrorResponse(error) => match ServerError::from(error) {
                    error if error.ends_session => return Err(Fault::Outage(error.message)),
                    error => ended = Err(error),
                },
                Message::ReadyForQuery(_) => return Ok(ended),
                Message::ParseComplete | Message::BindComplete | Message::EmptyQueryResponse => {}
                _ => {
                    return Err(Fault::Rejected(
                        "the server answers with something other than rows, such as a COPY".into(),
                    ));
                }
            }
        }
    }

    fn fault(&self, error: ServerError, offset: usize) -> Fault {
        const QUERY_CANCELED: &str = "57014";
        let ServerError { code, mut message, position, .. } = error;
        if code == QUERY_CANCELED && message.contains("statement timeout") {
            return Fault::Deadline;
        }
        // An error with a position comes from reading the statement. A constraint's has its values only in the detail.
        if self.discreet && position.is_none() {
            return match error.is_of_a_constraint || ["23502", "25006", "40001", "40P01", "55P03"].contains(&&*code) {
                true => Fault::Rejected(format!("{message} (SQLSTATE {code})")),
                false => withheld(&format!("SQLSTATE {code}")),
            };
        }
        if let Some(position) = position.filter(|position| *position > offset && !message.contains("end of input")) {
            message += &format!(" at character {}", position - offset);
        }
        message += &format!(" (SQLSTATE {code})");
        for (label, text) in [("Hint", error.hint), ("Detail", error.detail)] {
            message.extend(text.map(|text| format!(". {label}: {}", text.trim_end_matches('.'))));
        }
        Fault::Rejected(message)
    }

    pub fn take_columns(&mut self) -> Option<Vec<Column>> {
        self.columns.take()
    }

    /// How many rows the last statement changed, if it is of a kind that says.
    pub fn rows_changed(&self) -> Option<u64> {
        let mut words = self.tag.as_ref()?.tag().ok()?.split(' ');
        words.next().filter(|command| ["INSERT", "UPDATE", "DELETE", "MERGE"].contains(command))?;
        words.next_back()?.parse().ok()
    }

    pub fn is_busy(&self) -> bool {
        self.wire.busy
    }

    pub fn is_clean(&self) -> bool {
        !(self.wire.busy || self.tainted || self.wire.in_transaction || self.wire.misreads)
    }

    pub fn cancel_key(&self) -> (i32, i32) {
        self.wire.cancel_key
    }

    /// Puts back the state that it had at login.
    pub async fn reset(&mut self) -> Result<(), Fault> {
        if self.wire.in_transaction {
            // In one message, so that a pooler cannot hand the server to another client in between.
            self.query("ROLLBACK; SELECT pg_catalog.pg_advisory_unlock_all()").await?;
        }
        self.query("DISCARD ALL").await?;
        self.tainted = false;
        Ok(())
    }

    pub async fn close(mut self) {
        let terminate = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        let _ = self.wire.send(terminate).await;
    }
}
