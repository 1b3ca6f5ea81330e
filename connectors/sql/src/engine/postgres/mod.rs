//! PostgreSQL. Everything goes by the simple protocol, so values are the server's own text and nothing is left
//! prepared behind a pooler.

mod link;
mod startup;
mod wire;

use super::{DRAIN_BYTES, Engine, Fetched, LOCK_WAIT, Login, Question, Session, Written, unexpected};
use crate::statement::{Dialect, Rollback, Statement};
use async_trait::async_trait;
use gaterook_api::{Checkup, Reach};
use gaterook_config::Invalid;
use gaterook_core::{Budget, Cell, Fate, Fault, Step, Table};
use link::{Link, Row};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

/// Tells one run of a server from another.
const STARTED: &str = "(extract(epoch FROM pg_catalog.pg_postmaster_start_time()) * 1000000)::bigint";

#[derive(Clone)]
pub struct Postgres {
    login: Arc<Login>,
    type_names: Arc<Mutex<HashMap<u32, String>>>,
}

struct Backend {
    server: Postgres,
    link: Link,
    /// The server's counts of rows inserted, updated and deleted in each table, when they were last read.
    counts: HashMap<String, Vec<u64>>,
}

impl Postgres {
    pub fn new(login: Login) -> Result<Self, Invalid> {
        if !matches!(login.option("channel_binding"), None | Some("disable" | "prefer")) {
            return Err(Invalid::new("channel_binding cannot be required; use sslmode=verify-full in its place"));
        }
        if !matches!(login.option("target_session_attrs"), None | Some("any")) {
            return Err(Invalid::new("target_session_attrs can only be any, as a connection has one host"));
        }
        Ok(Self {
            login: login.taking(&["application_name", "channel_binding", "options", "target_session_attrs"])?,
            type_names: Arc::default(),
        })
    }

    async fn link(&self) -> Result<Link, Fault> {
        self.login.attempt(|password| Link::open(&self.login, password)).await
    }
}

#[async_trait]
impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn open(&self) -> Result<Box<dyn Session>, Fault> {
        Ok(Box::new(Backend { server: self.clone(), link: self.link().await?, counts: HashMap::new() }))
    }
}

impl Backend {
    /// Names the columns of the rows that it last returned. False if it returned none.
    async fn add_columns(&mut self, table: &mut Table) -> Result<bool, Fault> {
        let Some(columns) = self.link.take_columns() else { return Ok(false) };
        let names = &self.server.type_names;
        if columns.iter().any(|column| !names.lock().contains_key(&column.type_oid)) {
            let oids = columns.iter().map(|column| column.type_oid.to_string()).collect::<Vec<_>>().join(", ");
            let query = format!(
                "SELECT t.oid, coalesce(element.typname || '[]', t.typname::text) FROM pg_catalog.pg_type t \
                 LEFT JOIN pg_catalog.pg_type element ON element.oid = t.typelem AND element.typarray = t.oid \
                 WHERE t.oid IN ({oids})"
            );
            let rows = match self.link.is_busy() {
                true => self.server.link().await?.query(&query).await?,
                false => self.link.query(&query).await?,
            };
            names.lock().extend(rows.iter().filter_map(|row| Some((row.first()?.parse().ok()?, row.get(1)?.clone()))));
        }
        for column in columns {
            table.add_column(column.name, names.lock().get(&column.type_oid).cloned().unwrap_or_default());
        }
        Ok(true)
    }

    async fn one_value(&mut self, query: &str) -> Result<String, Fault> {
        Ok(self.link.query(query).await?.concat().concat())
    }

    /// A pooler makes up the process id that it gives at login.
    async fn is_direct(&mut self) -> Result<bool, Fault> {
        let process = self.one_value("SELECT pg_catalog.pg_backend_pid()").await?.parse::<i32>();
        Ok(process.is_ok_and(|process| self.link.cancel_key().0 == process))
    }
}

#[async_trait]
impl Session for Backend {
    fn is_clean(&self) -> bool {
        self.link.is_clean()
    }

    async fn recover(&mut self) -> bool {
        if !self.link.is_busy() {
            return self.link.reset().await.is_ok() && self.link.is_clean();
        }
        if let Err(cause) = startup::cancel(&self.server.login, self.link.cancel_key()).await {
            tracing::warn!(
                "cannot cancel a query at {}, which runs until its timeout: {cause}",
                self.server.login.target
            );
        }
        false
    }

    async fn close(self: Box<Self>) {
        if !self.link.is_busy() {
            self.link.close().await;
        }
    }

    async fn checkup(&mut self) -> Result<Checkup, Fault> {
        let server =
            self.one_value("SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1)").await?;
        let is_superuser = self.one_value("SHOW is_superuser").await? == "on";
        let warning = "the login is a superuser, so an approved statement can reach the server's files and programs";
        Ok(Checkup { server, warnings: Vec::from_iter(is_superuser.then(|| warning.into())) })
    }

    async fn reach(&mut self) -> Result<Option<Reach>, Fault> {
        let facts = self.link.query(include_str!("reach.sql")).await?.concat();
        let [superuser, writes, database, started] = <[_; 4]>::try_from(facts).map_err(|_| unexpected("no rights"))?;
        // Some hosts keep this from ordinary logins.
        let cluster = self.one_value("SELECT system_identifier FROM pg_catalog.pg_control_system()").await.ok();
        let identities =
            cluster.iter().chain([&started]).map(|server| format!("postgres {server} {database}")).collect();
        Ok(Some(Reach { is_superuser: superuser == "t", can_write: writes == "t", identities, ..Reach::default() }))
    }

    async fn set_password(&mut self, _: &str, new: &str) -> Result<(), Fault> {
        if !self.is_direct().await? {
            return Err(Fault::Invalid("it goes through a pooler, which keeps its own copy of the password".into()));
        }
        self.link.tainted = true;
        // As the server stores it, so that the password itself is in none of the server's logs.
        let verifier = postgres_protocol::password::scram_sha_256(new.as_bytes());
        self.link.query(&format!("ALTER ROLE SESSION_USER PASSWORD '{verifier}'")).await.map(drop)
    }

    async fn vet(&mut self, statement: &Statement) -> Result<Option<bool>, Fault> {
        self.link.check_syntax(&statement.text).await.map(|()| None)
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        let query = match question {
            Question::Tables(_) => include_str!("tables.sql"),
            Question::Describe(_) => include_str!("describe.sql"),
            Question::Relations(_) => concat!(include_str!("asked.sql"), include_str!("relations.sql")),
            Question::Routines(_) => include_str!("routines.sql"),
            Question::Layouts(_) => concat!(include_str!("asked.sql"), include_str!("layouts.sql")),
            Question::References(_) => concat!(include_str!("asked.sql"), include_str!("references.sql")),
            Question::Suspects(_) => include_str!("suspects.sql"),
        };
        // Compiling these queries would take far longer than running them.
        let query = query.replace("$1", &Dialect::Postgres.literal(&question.parameter()));
        let rows = self.link.query(&format!("BEGIN READ ONLY; SET LOCAL jit = off; {query}\n; ROLLBACK")).await?;
        rows.iter().flatten().map(|json| serde_json::from_str(json).map_err(unexpected)).collect()
    }

    async fn read(&mut self, statement: &Statement, mut table: Table, budget: &Budget) -> Result<Table, Fault> {
        let (mut before, mut after, mut unwanted) = (begin("READ ONLY", budget), String::new(), 0);
        if statement.is_query {
            before += "DECLARE gaterook NO SCROLL CURSOR FOR\n";
            after = format!("; FETCH {} FROM gaterook", table.rows_to_fetch());
        }
        // Otherwise the rollback comes with the reset.
        self.link.tainted = !statement.leaves_no_state();
        after.extend(statement.leaves_no_state().then_some("; ROLLBACK"));
        let each = |row: Row<'_>| {
            if !keep(&mut table, &row)? {
                unwanted += row.bytes();
            }
            Ok(if unwanted > DRAIN_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        self.link.run(&before, statement, &after, each).await?;
        self.add_columns(&mut table).await?;
        Ok(table)
    }

    async fn begin(&mut self, first: &Statement, budget: &Budget) -> Result<(), Fault> {
        self.link.tainted = true;
        self.counts.clear();
        let (locks, time) = (LOCK_WAIT.as_millis(), budget.remaining().as_millis() + 1);
        let opening = match first.rollback {
            // Behind a pooler, a setting made outside a transaction would reach its other clients.
            Rollback::Alone if !self.is_direct().await? => return Ok(()),
            // It holds nobody up while it waits, and giving up would leave a broken index.
            Rollback::Alone if first.text.to_uppercase().contains("CONCURRENTLY") => {
                format!("SET statement_timeout = {time}")
            }
            Rollback::Alone => format!("SET statement_timeout = {time}; SET lock_timeout = {locks}"),
            Rollback::Whole | Rollback::Partly => format!("{}SET LOCAL lock_timeout = {locks}", begin("", budget)),
        };
        self.link.query(&opening).await.map(drop)
    }

    async fn change(&mut self, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault> {
        let mut table = budget.table(None);
        let each = |row: Row<'_>| keep(&mut table, &row).map(|_| ControlFlow::Continue(()));
        self.link.run(&format!("/* gaterook {} */ ", budget.id), statement, "", each).await?;
        let rows_changed = self.link.rows_changed();
        Ok(vec![Step { rows_changed, returned: self.add_columns(&mut table).await?.then_some(table) }])
    }

    async fn written(&mut self, at_last: bool) -> Result<Vec<Written>, Fault> {
        let deferred = if at_last { "SET CONSTRAINTS ALL IMMEDIATE; " } else { "" };
        let mut written = Vec::new();
        for mut row in self.link.query(&format!("{deferred}{}", include_str!("written.sql"))).await? {
            let table = row.remove(0);
            let now: Vec<u64> = row.iter().map(|count| count.parse().map_err(unexpected)).collect::<Result<_, _>>()?;
            let earlier = self.counts.insert(table.clone(), now.clone()).unwrap_or_default();
            let [inserted, updated, deleted] =
                [0, 1, 2].map(|i| now.get(i).unwrap_or(&0).saturating_sub(*earlier.get(i).unwrap_or(&0)));
            written.push(Written { table: Some(table), rows: inserted + updated + deleted, inserted, deleted });
        }
        Ok(written)
    }

    async fn begin_preview(&mut self, budget: &Budget) -> Result<(), Fault> {
        self.link.tainted = true;
        self.link.query(&begin("ISOLATION LEVEL REPEATABLE READ READ ONLY", budget)).await.map(drop)
    }

    /// Under other settings, a float's or a time's text would not be exact.
    async fn fetch(&mut self, statement: &Statement, mut into: Fetched) -> Result<Fetched, Fault> {
        const BEFORE: &str = "SET LOCAL extra_float_digits = 3; SET LOCAL datestyle = ISO; ";
        const AFTER: &str = "; SET LOCAL extra_float_digits TO DEFAULT; SET LOCAL datestyle TO DEFAULT";
        let each = |row: Row<'_>| {
            let mut cells = Vec::with_capacity(into.rows.last().map_or(0, Vec::len));
            for cell in row.cells() {
                cells.push(cell?.1.map(Into::into));
            }
            into.add(cells);
            Ok(ControlFlow::Continue(()))
        };
        self.link.run(BEFORE, statement, AFTER, each).await.map(|()| into)
    }

    async fn mark(&mut self) -> Result<(), Fault> {
        self.link.query("SAVEPOINT gaterook").await.map(drop)
    }

    async fn rewind(&mut self) -> Result<(), Fault> {
        self.link.query("ROLLBACK TO SAVEPOINT gaterook").await.map(drop)
    }

    async fn transaction(&mut self) -> Result<Option<String>, Fault> {
        self.one_value(&format!("SELECT pg_catalog.txid_current() || ' ' || {STARTED}")).await.map(Some)
    }

    /// After a crash or a failover, an id that never reached the disk can be given out again. So a server that has
    /// restarted is believed only when it says that the id did not commit.
    async fn fate(&mut self, transaction: &str) -> Result<Fate, Fault> {
        let named = transaction.split_once(' ').and_then(|(id, started)| Some((id.parse::<u64>().ok()?, started)));
        let Some((id, started)) = named else { return Ok(Fate::Untraceable) };
        let query = format!(
            "SELECT CASE WHEN pg_is_in_recovery() THEN 'in progress' \
             WHEN {id} >= txid_snapshot_xmax(txid_current_snapshot()) THEN 'unfinished' ELSE txid_status({id}) END, {STARTED}"
        );
        let answer = self.link.query(&query).await?.concat();
        let is_same_run = answer.get(1).is_some_and(|now| now == started);
        Ok(match answer.first().map(String::as_str) {
            Some("committed") if is_same_run => Fate::Committed,
            Some("aborted") => Fate::RolledBack,
            Some("unfinished") if !is_same_run => Fate::RolledBack,
            Some("in progress" | "unfinished") => Fate::Undecided,
            _ => Fate::Untraceable,
        })
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        // A pooler hands the server on as soon as it commits, so what a function left there goes first.
        const TIDY: &str = "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; SELECT pg_catalog.pg_advisory_unlock_all()";
        self.link.query(&format!("{TIDY}; COMMIT")).await.map(drop)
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
