//! PostgreSQL. Everything goes by the simple protocol, so values are the server's own text and nothing is left
//! prepared behind a pooler.

mod catalogue;
mod pool;
mod relay;
mod session;
mod settings;

use crate::engine::{Engine, LOCK_WAIT, Question};
use crate::statement::{Dialect, Statement};
use async_trait::async_trait;
use catalogue::Catalogue;
use gaterook_api::Class;
use gaterook_config::{Connection, Invalid, Server};
use gaterook_core::{Budget, Cell, Fault, Freshness, Output, Permit, Secrets, Table};
use pool::Pool;
use session::{Row, Session};
use settings::Settings;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

/// How long the answer to COMMIT is awaited, even past the deadline: giving up leaves the outcome unknown.
const COMMIT_WAIT: Duration = Duration::from_secs(10);

pub struct Postgres {
    pool: Arc<Pool>,
    catalogue: Catalogue,
}

impl Postgres {
    pub fn new(server: &Server, connection: &Connection, secrets: Arc<dyn Secrets>) -> Result<Self, Invalid> {
        Ok(Self { pool: Pool::new(Settings::new(server, connection, secrets)?), catalogue: Catalogue::default() })
    }

    /// Names the columns of the rows that the session last returned. False if it returned none.
    async fn add_columns(&self, session: &mut Session, table: &mut Table) -> Result<bool, Fault> {
        let Some(columns) = session.take_columns() else { return Ok(false) };
        let types = self.catalogue.type_names(session, &columns).await?;
        columns.into_iter().zip(types).for_each(|(column, type_name)| table.add_column(column.name, type_name));
        Ok(true)
    }
}

#[async_trait]
impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn resolve(&self, statement: &mut Statement, freshness: Freshness) -> Result<(), Fault> {
        if !statement.parsed {
            // A typo is for the agent to fix, not for a person to review.
            return self.pool.lease().await?.check_syntax(&statement.text).await;
        }
        self.catalogue.judge(&self.pool, statement, freshness).await
    }

    async fn read(&self, statement: Statement, mut table: Table, permit: Permit) -> Result<Table, Fault> {
        /// Past this many unwanted bytes, a new connection is cheaper than reading on.
        const DRAIN_BYTES: usize = 1 << 20;
        let (mut before, mut after) = (begin("READ ONLY", &permit), String::new());
        if statement.is_query {
            before += "DECLARE gaterook NO SCROLL CURSOR FOR\n";
            after = format!("; FETCH {} FROM gaterook", table.rows_to_fetch());
        }
        after += "; ROLLBACK";
        let read = async {
            let mut session = self.pool.lease().await?;
            session.tainted = !permit.is_proven_read();
            let mut unwanted = 0;
            let each = |row: Row<'_>| {
                if !keep(&mut table, &row)? {
                    unwanted += row.bytes();
                }
                Ok(if unwanted > DRAIN_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            };
            session.run(&before, &statement, &after, each).await?;
            if session.is_busy() {
                session = session.replace().await?;
            }
            self.add_columns(&mut session, &mut table).await
        };
        permit.limit(read).await?;
        Ok(table)
    }

    async fn write(&self, statement: Statement, permit: Permit) -> Result<Output, Fault> {
        // What cascades and triggers do counts too. The figure includes a session's earlier, unreported, work.
        const TOUCHED: &str =
            "SELECT coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0) FROM pg_catalog.pg_stat_xact_user_tables";
        let opening = format!("{}SET LOCAL lock_timeout = {}; {TOUCHED}", begin("", &permit), LOCK_WAIT.as_millis());
        let number = |rows: Vec<Vec<String>>| rows.concat().concat().parse::<u64>().unwrap_or(0);
        let mut table = permit.table(None);
        // Until COMMIT is sent, dropping the session undoes everything.
        let uncommitted = async {
            let mut session = self.pool.lease().await?;
            session.tainted = true;
            let earlier = number(session.query(&opening).await?);
            let each = |row: Row<'_>| keep(&mut table, &row).map(|_| ControlFlow::Continue(()));
            session.run(&format!("/* gaterook {} */ ", permit.id), &statement, "", each).await?;
            let mut rows_changed = session.rows_changed();
            let has_rows = self.add_columns(&mut session, &mut table).await?;
            if statement.class == Class::Write {
                let touched = number(session.query(&format!("SET CONSTRAINTS ALL IMMEDIATE; {TOUCHED}")).await?)
                    .saturating_sub(earlier);
                rows_changed = rows_changed.or(Some(touched));
                permit.check_rows_changed(touched.max(rows_changed.unwrap_or(0)))?;
            }
            Ok((session, rows_changed, has_rows))
        };
        let (mut session, rows_changed, has_rows) = permit.limit(uncommitted).await?;
        permit.check()?;
        match tokio::time::timeout(permit.remaining().max(COMMIT_WAIT), session.query("COMMIT")).await {
            Ok(Ok(_)) => Ok(Output::Changed { rows_changed, returned: has_rows.then_some(table) }),
            Ok(Err(refusal @ (Fault::Rejected(_) | Fault::Deadline))) => Err(refusal),
            Ok(Err(fault)) => Err(Fault::Unknown(format!("COMMIT was sent, and then {fault}"))),
            Err(_) => Err(Fault::Unknown("the server did not answer COMMIT in time".into())),
        }
    }

    async fn catalogue(&self, question: Question) -> Result<Vec<String>, Fault> {
        match question {
            Question::Tables(like) => self.pool.catalogue(include_str!("tables.sql"), &like).await,
            Question::Describe(name) => self.pool.catalogue(include_str!("describe.sql"), &name).await,
            Question::Relations(names) => self.pool.catalogue(include_str!("relations.sql"), &names).await,
        }
    }

    async fn version(&self) -> Result<String, Fault> {
        let query = "SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1)";
        Ok(self.pool.fresh().await?.query(query).await?.concat().concat())
    }
}

/// Opens a call's transaction. The comment leads a DBA from `pg_stat_activity` to the audit, and the server's own
/// timeout holds even if the daemon dies.
fn begin(mode: &str, budget: &Budget) -> String {
    let (id, timeout) = (budget.id, budget.remaining().as_millis() + 1);
    format!("/* gaterook {id} */ BEGIN {mode}; SET LOCAL statement_timeout = {timeout}; SET LOCAL bytea_output = hex; ")
}

/// Adds a row to the table, if there is room.
fn keep(table: &mut Table, row: &Row<'_>) -> Result<bool, Fault> {
    const BOOL: u32 = 16;
    const INTEGERS: [u32; 4] = [20, 21, 23, 26];
    if !table.start_row() {
        return Ok(false);
    }
    for cell in row.cells() {
        table.push(match cell? {
            (_, None) => Cell::Null,
            (BOOL, Some(text)) => Cell::Bool(text == "t"),
            (oid, Some(text)) if INTEGERS.contains(&oid) => text.parse().map_or(Cell::Text(text), Cell::Integer),
            (_, Some(text)) => Cell::Text(text),
        });
    }
    Ok(true)
}

/// Text as a string constant, whatever `standard_conforming_strings` is. It holds no `;`, so a query with it still
/// plainly is one statement.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace(';', "\\073"))
}
