//! MySQL and MariaDB. A session is read-only from its login, and one that has done anything but a proven read is
//! never used again.

mod columns;
mod layout;
mod link;
mod relay;

use super::dictionary::{self, Dictionary, Rows};
use super::{DRAIN_BYTES, Engine, Fetched, LOCK_WAIT, Login, Question, Session, Written, unexpected};
use crate::statement::{Dialect, Rollback, Statement};
use async_trait::async_trait;
use gaterook_api::{Checkup, Class, Reach};
use gaterook_config::Invalid;
use gaterook_core::{Budget, Fault, Step, Table};
use link::{Link, Part};
use serde_json::Value;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

/// Behind a load balancer, a second connection may reach another server, where the same id is someone else's.
const WHICH_SERVER: &str = "CONCAT(@@hostname, ':', @@port)";

pub struct MySql(Arc<Login>);

pub struct Thread {
    login: Arc<Login>,
    link: Link,
    id: String,
    server: String,
    version: String,
    sql_mode: String,
    /// False on a compatible server that has no read-only mode. Each read is then rolled back instead.
    is_enforced: bool,
    /// The most rows and time for a statement, as last set.
    limits: Option<(Option<usize>, Duration)>,
    is_spent: bool,
    counters: [u64; 2],
    rows_altered: Option<u64>,
}

impl MySql {
    pub fn new(login: Login) -> Result<Self, Invalid> {
        login.taking(&[]).map(Self)
    }
}

#[async_trait]
impl Engine for MySql {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    async fn open(&self) -> Result<Box<dyn Session>, Fault> {
        const UNSUPPORTED: [&str; 2] = ["(error 1235)", "(error 1064)"];
        let open = |password| async {
            let mut link = Link::open(&self.0, password).await?;
            let facts =
                link.rows(format!("SELECT CONNECTION_ID(), {WHICH_SERVER}, VERSION(), @@sql_mode")).await?.concat();
            let [id, server, version, sql_mode] =
                <[_; 4]>::try_from(facts).map_err(|_| unexpected("no version"))?.map(Option::unwrap_or_default);
            let is_enforced = match link.rows("SET SESSION TRANSACTION READ ONLY").await {
                Err(Fault::Rejected(why)) if UNSUPPORTED.iter().any(|ending| why.ends_with(ending)) => false,
                set => set.map(|_| true)?,
            };
            link.rows(format!("SET autocommit = {}", u8::from(is_enforced))).await?;
            Ok(Thread {
                login: self.0.clone(),
                link,
                id,
                server,
                version,
                sql_mode,
                is_enforced,
                limits: None,
                is_spent: false,
                counters: [0; 2],
                rows_altered: None,
            })
        };
        Ok(Box::new(self.0.attempt(open).await?))
    }
}

impl Thread {
    /// The server's own timeout holds even if the daemon dies.
    async fn limit(&mut self, rows: Option<usize>, time: Duration) -> Result<(), Fault> {
        if self.limits != Some((rows, time)) {
            let timeout = match self.version.contains("MariaDB") {
                true => format!("max_statement_time = {}", time.as_secs_f64()),
                false => format!("max_execution_time = {}", time.as_millis()),
            };
            let most = rows.map_or(u64::MAX, |rows| rows as u64);
            self.link.rows(format!("SET sql_select_limit = {most}, {timeout}")).await?;
            self.limits = Some((rows, time));
        }
        Ok(())
    }

    /// The lexer follows the default SQL mode. Where this server's would read the text otherwise, it is refused.
    fn check_quoting(&self, statement: &Statement) -> Result<(), Fault> {
        for (mode, escapes) in [("NO_BACKSLASH_ESCAPES", &["\\'", "\\\""][..]), ("ANSI_QUOTES", &["\\\""])] {
            if self.sql_mode.contains(mode) && escapes.iter().any(|escape| statement.text.contains(escape)) {
                return Err(Fault::Invalid(format!(
                    "this server has {mode}, so a backslash before a quote is ambiguous; double the quote, or use CHAR(92)"
                )));
            }
        }
        Ok(())
    }

    fn text_of(&self, statement: &Statement, budget: &Budget) -> Result<String, Fault> {
        self.check_quoting(statement).map(|()| format!("/* gaterook {} */ {}", budget.id, statement.text))
    }

    /// A prepared statement's rows would come in binary, unless it is prepared in SQL.
    async fn with_values(&mut self, text: String, values: &[String]) -> Result<String, Fault> {
        let names: Vec<_> = (0..values.len()).map(|i| format!("@gaterook{i}")).collect();
        self.link.bind(format!("SET @gaterook = ?, {} = ?", names.join(" = ?, ")), &[&[text], values].concat()).await?;
        self.link.rows("PREPARE gaterook FROM @gaterook").await?;
        Ok(format!("EXECUTE gaterook USING {}", names.join(", ")))
    }

    async fn answer(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        let (Question::Layouts(names) | Question::References(names)) = question else {
            return dictionary::answer(self, question).await;
        };
        let mut answers = Vec::new();
        for name in *names {
            answers.push(match question {
                Question::Layouts(_) => layout::layout(self, name).await?,
                _ => layout::references(self, name).await?,
            });
        }
        Ok(answers)
    }

    /// How many rows it has written, and how many temporary tables it has made.
    async fn counters(&mut self) -> Result<[u64; 2], Fault> {
        const QUERY: &str = "SHOW SESSION STATUS WHERE Variable_name IN \
                             ('Handler_write', 'Handler_update', 'Handler_delete', 'Created_tmp_tables')";
        let rows = self.link.rows(QUERY).await?;
        let sum = |start: &str| {
            let named = rows
                .iter()
                .filter(|row| row.first().and_then(Option::as_ref).is_some_and(|name| name.starts_with(start)));
            named.filter_map(|row| row.get(1)?.as_ref()?.parse::<u64>().ok()).sum()
        };
        Ok([sum("Handler"), sum("Created")])
    }

    async fn end_read(&mut self) -> Result<(), Fault> {
        if !self.is_enforced && !self.link.busy {
            self.link.rows("ROLLBACK").await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Dictionary for Thread {
    const DIALECT: Dialect = Dialect::MySql;
    const QUERIES: &str = include_str!("dictionary.sql");

    async fn rows(&mut self, query: String) -> Result<Rows, Fault> {
        self.link.rows(query).await
    }
}

#[async_trait]
impl Session for Thread {
    fn is_clean(&self) -> bool {
        !self.link.busy && !self.is_spent && !self.link.is_closed()
    }

    /// Closing the socket alone would leave its query running.
    async fn recover(&mut self) -> bool {
        let kill = async {
            let mut other = self.login.attempt(|password| Link::open(&self.login, password)).await?;
            if other.rows(format!("SELECT {WHICH_SERVER}")).await?.concat() != [Some(self.server.clone())] {
                return Err(Fault::Outage("another server answered".into()));
            }
            other.rows(format!("KILL {}", self.id)).await?;
            other.close().await;
            Ok(())
        };
        if self.link.busy
            && let Err(Fault::Outage(cause)) = kill.await
        {
            tracing::warn!("cannot cancel a query at {}, which runs until its timeout: {cause}", self.login.target);
        }
        false
    }

    async fn close(self: Box<Self>) {
        if !self.link.busy {
            self.link.close().await;
        }
    }

    async fn checkup(&mut self) -> Result<Checkup, Fault> {
        let grants: String = self.link.rows("SHOW GRANTS").await?.into_iter().flatten().flatten().collect();
        let warnings = [
            (!self.is_enforced)
                .then_some("this server has no read-only mode, so a read is only classified and rolled back"),
            (grants.contains("ALL PRIVILEGES ON *.*") || grants.contains(" FILE,"))
                .then_some("the login has the FILE privilege, so an approved statement can read the server's files"),
        ];
        let server = self
            .version
            .split_once("-MariaDB")
            .map_or(format!("MySQL {}", self.version), |(number, _)| format!("MariaDB {number}"));
        Ok(Checkup { server, warnings: warnings.into_iter().flatten().map(String::from).collect() })
    }

    async fn reach(&mut self) -> Result<Option<Reach>, Fault> {
        const ALL: &str = "ALL PRIVILEGES";
        let mut grants: Vec<_> = self.link.rows("SHOW GRANTS").await?.into_iter().flatten().flatten().collect();
        // A role that the login can take counts as the login.
        self.is_spent = true;
        for grant in grants.clone().iter().filter(|grant| !grant.contains(" ON ")) {
            if let Some((roles, _)) = grant.strip_prefix("GRANT ").and_then(|grant| grant.split_once(" TO "))
                && self.link.rows(format!("SET ROLE {roles}")).await.is_ok()
            {
                grants.extend(self.link.rows("SHOW GRANTS").await?.into_iter().flatten().flatten());
            }
        }
        let grants = grants.iter().filter_map(|grant| grant.strip_prefix("GRANT ")?.split_once(" ON "));
        let has = |rights: &[&str], on: &str| {
            let mut held =
                grants.clone().filter(|(_, object)| object.starts_with(on)).flat_map(|(held, _)| held.split(','));
            held.any(|held| rights.contains(&held.split('(').next().unwrap_or(held).trim()))
        };
        let mut place = self.link.rows("SELECT @@datadir, @@server_id, DATABASE()").await?.concat();
        let (own, visible) = (place.pop().flatten(), self.link.rows("SHOW DATABASES").await?.concat());
        let identity = |database: &String| format!("mysql {} {place:?} {database}", self.server);
        let is_the_servers = |name: &&String| name.ends_with("_schema") || ["mysql", "sys"].contains(&name.as_str());
        let neighbours: BTreeSet<_> =
            visible.iter().flatten().filter(|name| !is_the_servers(name)).map(identity).collect();
        Ok(Some(Reach {
            is_superuser: has(&[ALL, "SUPER", "FILE", "CREATE USER"], "*.*"),
            can_write: has(&[ALL, "INSERT", "UPDATE", "DELETE", "DROP", "ALTER", "CREATE"], ""),
            identities: own.as_ref().map_or(neighbours.clone(), |own| [identity(own)].into()),
            neighbours,
        }))
    }

    async fn set_password(&mut self, old: &str, new: &str) -> Result<(), Fault> {
        self.is_spent = true;
        let backslash = if self.sql_mode.contains("NO_BACKSLASH_ESCAPES") { "\\" } else { "\\\\" };
        let [old, new] = [old, new].map(|text| format!("'{}'", text.replace('\\', backslash).replace('\'', "''")));
        let value =
            if self.version.contains("MariaDB") { format!("PASSWORD({new})") } else { format!("{new} REPLACE {old}") };
        self.link.rows("SET SESSION TRANSACTION READ WRITE").await?;
        self.link.rows(format!("SET PASSWORD = {value}")).await.map(drop)
    }

    /// A second statement is a syntax error, so the server reads the grammar of the first and nothing more.
    async fn vet(&mut self, statement: &Statement) -> Result<Option<bool>, Fault> {
        match self.link.check_grammar(format!("{}\n;gaterook", statement.text)).await {
            Err(Fault::Rejected(why)) if why.contains("near 'gaterook'") => Ok(None),
            Err(Fault::Rejected(why)) => Err(Fault::Rejected(why.replace("\n;gaterook", "").replace(";gaterook", ""))),
            other => other.map(|()| None),
        }
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        self.limit(None, Duration::ZERO).await?;
        let answers = self.answer(question).await;
        self.end_read().await.and(answers)
    }

    async fn read(&mut self, statement: &Statement, mut table: Table, budget: &Budget) -> Result<Table, Fault> {
        let mut text = self.text_of(statement, budget)?;
        self.is_spent = !statement.leaves_no_state() || !statement.values.is_empty();
        // A plan would show the limit, and be made to suit it.
        self.limit((!statement.explains).then(|| table.rows_to_fetch()), budget.limits.timeout.get()).await?;
        // MariaDB lets a statement lift the read-only mode for itself. In an XA transaction it still cannot commit.
        if self.is_enforced && !statement.leaves_no_state() {
            self.link.rows(format!("XA START 'gaterook {}'", budget.id)).await?;
        }
        if !statement.values.is_empty() {
            text = self.with_values(text, &statement.values).await?;
        }
        let mut unwanted = 0;
        let each = |part: Part<'_>| {
            unwanted += keep(&mut table, &part);
            if unwanted > DRAIN_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let read = self.link.run(text, statement.discreet, each).await.map_err(|fault| match fault {
            Fault::Rejected(why) if statement.explains && why.ends_with("(error 1792)") => Fault::Rejected(
                "the server will not plan a change in a read-only session; EXPLAIN a SELECT with the same WHERE".into(),
            ),
            fault => fault,
        });
        read.and(self.end_read().await).map(|()| table)
    }

    async fn begin(&mut self, first: &Statement, budget: &Budget) -> Result<(), Fault> {
        self.is_spent = true;
        self.limit(None, budget.limits.write_timeout.get()).await?;
        let (wait, commits) = (LOCK_WAIT.as_secs(), u8::from(first.rollback == Rollback::Alone));
        self.link
            .rows(format!("SET innodb_lock_wait_timeout = {wait}, lock_wait_timeout = {wait}, autocommit = {commits}"))
            .await?;
        if self.is_enforced {
            self.link.rows("SET SESSION TRANSACTION READ WRITE").await?;
        }
        Ok(())
    }

    async fn change(&mut self, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault> {
        let (text, mut steps) = (self.text_of(statement, budget)?, Vec::<Step>::new());
        let returns_changes = statement.class == Class::Write
            && !statement.is_query
            && !statement.explains
            && statement.rollback != Rollback::Alone
            && statement.calls.is_none();
        // An earlier statement of the same change may have called a function that set it.
        let mode = self.link.rows("SELECT @@sql_mode").await?.concat();
        if mode != [Some(self.sql_mode.clone())] {
            return Err(Fault::Rejected("the session's SQL mode was changed".into()));
        }
        let each = |part: Part<'_>| {
            if let Part::Columns(columns) = part {
                steps.push(Step { rows_changed: None, returned: (!columns.is_empty()).then(|| budget.table(None)) });
            }
            match (steps.last_mut(), &part) {
                (Some(Step { returned: Some(table), rows_changed }), _) => {
                    keep(table, &part);
                    // With RETURNING, MariaDB gives the rows in place of their count.
                    if returns_changes && !matches!(part, Part::End { .. }) {
                        *rows_changed = Some(rows_changed.map_or(0, |rows| rows + 1));
                    }
                }
                (Some(step), Part::End { rows_changed }) => step.rows_changed = Some(*rows_changed),
                _ => {}
            }
            ControlFlow::Continue(())
        };
        self.link.run(text, statement.discreet, each).await?;
        // As in "Rows matched: 2  Changed: 1  Warnings: 0", in the server's own language.
        self.rows_altered =
            self.link.remark().split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).nth(1);
        Ok(steps)
    }

    /// Reading the counters moves them, so they are read twice to learn by how much. MySQL also counts the rows of a
    /// statement's temporary tables, and so says nothing of use about one that has any.
    async fn written(&mut self, _: bool) -> Result<Vec<Written>, Fault> {
        let (now, again) = (self.counters().await?, self.counters().await?);
        let earlier = std::mem::replace(&mut self.counters, again);
        let [rows, temporary] =
            [0, 1].map(|i| now[i].saturating_sub(earlier[i]).saturating_sub(again[i].saturating_sub(now[i])));
        let is_exact = temporary == 0 || self.version.contains("MariaDB");
        Ok(Vec::from_iter(is_exact.then(|| Written { rows, ..Written::default() })))
    }

    async fn begin_preview(&mut self, budget: &Budget) -> Result<(), Fault> {
        self.is_spent = true;
        self.limit(None, budget.remaining()).await?;
        self.link.rows("START TRANSACTION").await.map(drop)
    }

    async fn fetch(&mut self, statement: &Statement, mut into: Fetched) -> Result<Fetched, Fault> {
        self.check_quoting(statement)?;
        let each = |part: Part<'_>| {
            if let Part::Row(_, cells) = part {
                into.add(link::texts(&cells));
            }
            ControlFlow::Continue(())
        };
        self.link.run(statement.text.clone(), statement.discreet, each).await.map(|()| into)
    }

    async fn mark(&mut self) -> Result<(), Fault> {
        self.link.rows("SAVEPOINT gaterook").await.map(drop)
    }

    async fn rewind(&mut self) -> Result<(), Fault> {
        self.link.rows("ROLLBACK TO SAVEPOINT gaterook").await.map(drop)
    }

    fn rows_altered(&self) -> Option<u64> {
        self.rows_altered
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        self.link.rows("COMMIT").await.map(drop)
    }
}

/// Adds a part to the table. Returns the size of a row for which there is no room.
fn keep(table: &mut Table, part: &Part<'_>) -> usize {
    match part {
        Part::Columns(columns) => columns.iter().for_each(|column| table.add_column(&column.name, &column.type_name)),
        Part::Row(columns, cells) if table.start_row() => {
            columns.iter().zip(cells).for_each(|(column, value)| table.push(column.cell(*value)));
        }
        Part::Row(_, cells) => return cells.iter().flatten().map(|cell| cell.len()).sum::<usize>() + 64,
        Part::End { .. } => {}
    }
    0
}
