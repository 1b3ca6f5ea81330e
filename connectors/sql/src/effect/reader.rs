//! Reads the rows of a change, with a bound on how much is held.

use super::target::Target;
use crate::engine::{Fetched, Key, Row, Session};
use crate::statement::{Dialect, Statement};
use gaterook_api::Class;
use gaterook_api::effect::Verb;
use gaterook_core::{Budget, Fault};

/// Rows are held up to this size or the undo limit, whichever is larger. More are only counted.
const LEAST_ROOM: usize = 64 << 20;

pub struct Reader<'a> {
    pub session: &'a mut dyn Session,
    /// Whether it is in a change's own transaction.
    pub locks: bool,
    pub discreet: bool,
    room: usize,
}

impl<'a> Reader<'a> {
    pub fn new(session: &'a mut dyn Session, budget: &Budget, locks: bool) -> Self {
        Self { session, locks, discreet: false, room: LEAST_ROOM.max(budget.limits.max_undo_bytes as usize) }
    }

    pub async fn fetch(&mut self, query: String) -> Result<Fetched, Fault> {
        self.fetch_into(query, Fetched { room: self.room, ..Fetched::default() }).await
    }

    async fn fetch_into(&mut self, query: String, into: Fetched) -> Result<Fetched, Fault> {
        let mut statement = Statement::of(Class::Read, "");
        (statement.text, statement.discreet) = (query, self.discreet);
        self.session.fetch(&statement, into).await
    }

    pub async fn count(&mut self, query: String) -> Result<u64, Fault> {
        let counted = self.fetch(query).await?.rows.concat().into_iter().flatten().next();
        counted.and_then(|count| count.parse().ok()).ok_or_else(|| Fault::Rejected("the server gave no count".into()))
    }

    /// Locking a row for update takes the right to update it. Without that, PostgreSQL has [`Self::hold_still`].
    pub fn lock(&self, target: &Target) -> &'static str {
        match target.dialect {
            _ if !self.locks => "",
            Dialect::Postgres | Dialect::MySql if target.may(Verb::Update) => "FOR UPDATE",
            Dialect::MySql => "LOCK IN SHARE MODE",
            // SQLite's writer has the whole file to itself.
            _ => "",
        }
    }

    /// First of all, if rows will be read that cannot be locked: a change to one of them then fails the transaction.
    pub async fn hold_still<'t>(&mut self, targets: impl IntoIterator<Item = &'t Target>) -> Result<(), Fault> {
        if targets.into_iter().any(|target| target.dialect == Dialect::Postgres && !target.may(Verb::Update)) {
            self.fetch("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ".into()).await?;
        }
        Ok(())
    }

    /// The whole rows that meet any of the conditions.
    pub async fn rows_where(&mut self, target: &Target, conditions: Vec<String>, lock: bool) -> Result<Fetched, Fault> {
        let (list, table, lock) = (target.select_list("t"), target.quoted(), if lock { self.lock(target) } else { "" });
        let mut all = Fetched { room: self.room, ..Fetched::default() };
        for condition in conditions {
            all = self.fetch_into(format!("SELECT {list} FROM {table} t WHERE {condition} {lock}"), all).await?;
        }
        Ok(all)
    }

    /// The rows with these keys, each with its key.
    pub async fn rows_by_key(&mut self, target: &Target, keys: &[Key], lock: bool) -> Result<Vec<(Key, Row)>, Fault> {
        let conditions = target.conditions(target.key.as_deref().unwrap_or_default(), keys);
        let fetched = Some(self.rows_where(target, conditions, lock).await?).filter(Fetched::is_whole);
        let rows = fetched
            .ok_or_else(|| Fault::Rejected(format!("the rows of {} are too large to hold", target.layout.shown)))?
            .rows;
        Ok(rows.into_iter().filter_map(|row| Some((target.key_of(&row)?, row))).collect())
    }
}
