//! Stored actions and their outcomes, sealed.

use super::{Error, Tx, images};
use crate::audit::{AuditLog, query};
use crate::vault::Keys;
use async_trait::async_trait;
use gaterook_api::audit::{Actor, Event, Move, Receipt, Record};
use gaterook_api::routes::AuditKey;
use gaterook_api::{CallId, State};
use gaterook_core::{Approvals, Image, MAX_WAITING, Request, Selection, StoreError, Submitted};
use jiff::Timestamp;
use rusqlite::{Connection, Params, params};
use std::sync::Arc;

pub struct Requests {
    audit: Arc<AuditLog>,
    keys: Arc<Keys>,
}

impl Requests {
    pub fn new(audit: Arc<AuditLog>, keys: Arc<Keys>) -> Self {
        Self { audit, keys }
    }
}

#[async_trait]
impl Approvals for Requests {
    async fn submit(&self, request: Request, receipt: Receipt) -> Result<Submitted, StoreError> {
        let keys = self.keys.clone();
        let submit = self.audit.trusted()?.transact(move |tx| {
            let (join_key, client) = (request.join_key(), request.client.0 as i64);
            let earlier = select(tx.sql, &keys, "WHERE join_key = ? ORDER BY rowid DESC LIMIT 1", [&join_key])?.pop();
            if let Some(earlier) = earlier.filter(|earlier| request.repeats(earlier)) {
                return Ok(Submitted::Repeat(earlier.into()));
            }
            let count = "SELECT count(*) FROM requests WHERE state = 'pending' AND client = ?";
            let waiting: u32 = tx.sql.query_row(count, [client], |row| row.get(0))?;
            if request.state == State::Pending && waiting as usize >= MAX_WAITING {
                return Ok(Submitted::TooManyWaiting);
            }
            let (id, expires_at) = (request.id.to_string(), request.expires_at.as_millisecond());
            tx.sql.execute(
                "INSERT INTO requests (id, state, client, join_key, expires_at, sealed) VALUES (?, ?, ?, ?, ?, ?)",
                params![id, request.state.as_str(), client, join_key, expires_at, seal(&keys, &request)?],
            )?;
            tx.record(Some(request.id), Event::Call(receipt))?;
            Ok(Submitted::Stored)
        });
        submit.await
    }

    async fn advance(&self, from: State, request: Request, events: Vec<Event>) -> Result<bool, StoreError> {
        let (keys, starts) = (self.keys.clone(), request.state == State::Running);
        let store = if starts { self.audit.trusted()? } else { self.audit.store() };
        let advance = store.transact(move |tx| {
            let id = request.id;
            if !replace(tx.sql, &keys, from, &request)? {
                return Ok(false);
            }
            let moved = request.image_move().map(|image| images::advance(tx.sql, &keys, image)).transpose()?;
            if starts && moved == Some(false) {
                return Err(Error::Damaged("that change has been undone already".into()));
            }
            // An old row that was put back would be genuine, and pending again. The audit knows better.
            let decided = |record: &Record| matches!(record.event, Event::Request(_));
            if starts && query::story(tx.sql, AuditKey::Call(request.id))?.iter().any(decided) {
                return Err(Error::Damaged(format!("the audit shows that request {id} was decided before")));
            }
            events.into_iter().try_for_each(|event| tx.record(Some(id), event))?;
            if let (Some(undone), State::Completed) = (request.undoes, request.state) {
                tx.record(Some(undone), Event::Undone { undo: id })?;
            }
            Ok(true)
        });
        advance.await
    }

    async fn prepare(&self, request: Request, image: Option<Vec<u8>>, event: Event) -> Result<(), StoreError> {
        let (keys, sealed) = (self.keys.clone(), image.map(|image| images::seal(&self.keys, request.id, &image)));
        let prepare = self.audit.trusted()?.transact(move |tx| {
            if !replace(tx.sql, &keys, State::Running, &request)? {
                return Err(Error::Damaged(format!("request {} is no longer running", request.id)));
            }
            sealed.iter().try_for_each(|sealed| images::keep(tx.sql, &keys, &request, sealed))?;
            tx.record(Some(request.id), event)
        });
        prepare.await
    }

    async fn image(&self, id: CallId) -> Result<Option<Image>, StoreError> {
        let keys = self.keys.clone();
        self.audit.store().transact(move |tx| images::find(tx.sql, &keys, id)).await
    }

    async fn find(&self, selection: Selection) -> Result<Vec<Request>, StoreError> {
        let keys = self.keys.clone();
        let find = self.audit.store().transact(move |tx| match selection {
            Selection::Id(id) => select(tx.sql, &keys, "WHERE id = ?", [id.to_string()]),
            Selection::InState(state) => select(tx.sql, &keys, "WHERE state = ? ORDER BY rowid", [state.as_str()]),
            Selection::Overdue(now) => {
                select(tx.sql, &keys, "WHERE state = 'pending' AND expires_at <= ?", [now.as_millisecond()])
            }
            Selection::Latest(count) => {
                let latest = "WHERE rowid IN (SELECT rowid FROM requests ORDER BY rowid DESC LIMIT ?) ORDER BY rowid";
                select(tx.sql, &keys, latest, [count])
            }
        });
        find.await
    }

    async fn forget(&self, now: Timestamp) -> Result<(), StoreError> {
        let forget = self.audit.store().transact(move |tx| {
            tx.sql.execute("DELETE FROM requests WHERE keep_until <= ?", [now.as_millisecond()])?;
            images::forget(tx.sql, now)
        });
        forget.await
    }
}

/// Moves every request and image from one master key to another.
pub fn reseal(sql: &Connection, old: &Keys, new: &Keys) -> Result<(), Error> {
    for request in select(sql, old, "", [])? {
        sql.execute("UPDATE requests SET sealed = ? WHERE id = ?", (seal(new, &request)?, request.id.to_string()))?;
    }
    images::reseal(sql, old, new)
}

/// In a restored store, what was waiting or running may have been decided or finished since the backup.
pub fn drop_unfinished(tx: &mut Tx<'_>, keys: &Keys) -> Result<(), Error> {
    const UNFINISHED: &str = "WHERE state IN ('pending', 'running')";
    for request in select(tx.sql, keys, UNFINISHED, [])? {
        let state = if request.state == State::Pending { State::Invalidated } else { State::Unknown };
        let reason = Some("a backup from before its end was restored".into());
        tx.record(Some(request.id), Event::Request(Move { state, by: Actor::Daemon, digest: None, reason }))?;
    }
    Ok(tx.sql.execute(&format!("DELETE FROM requests {UNFINISHED}"), []).map(drop)?)
}

/// False if the stored request is not in the state `from`.
fn replace(sql: &Connection, keys: &Keys, from: State, request: &Request) -> Result<bool, Error> {
    let (id, keep_until) = (request.id.to_string(), request.keep_until().map(Timestamp::as_millisecond));
    let changed = sql.execute(
        "UPDATE requests SET state = ?, keep_until = ?, sealed = ? WHERE id = ? AND state = ?",
        params![request.state.as_str(), keep_until, seal(keys, request)?, id, from.as_str()],
    )?;
    Ok(changed == 1)
}

/// The state is bound in, so that editing its column cannot bring a request back.
fn context(id: impl std::fmt::Display, state: &str) -> String {
    format!("request {id} {state}")
}

fn seal(keys: &Keys, request: &Request) -> Result<Vec<u8>, Error> {
    Ok(keys.seal(&context(request.id, request.state.as_str()), &serde_json::to_vec(request)?))
}

/// A row that was altered is no request, and is left out.
fn select(sql: &Connection, keys: &Keys, which: &str, values: impl Params) -> Result<Vec<Request>, Error> {
    let mut statement = sql.prepare_cached(&format!("SELECT id, state, sealed FROM requests {which}"))?;
    let mut requests = Vec::new();
    for row in statement.query_map(values, |row| <(String, String, Vec<u8>)>::try_from(row))? {
        let (id, state, sealed) = row?;
        match keys.open(&context(&id, &state), &sealed) {
            Some(json) => requests.push(serde_json::from_slice(&json)?),
            None => tracing::debug!("request {id:?} was altered in the store"),
        }
    }
    Ok(requests)
}
