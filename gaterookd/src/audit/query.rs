//! Finds records for the operator. Whether they are genuine is for `inspect` to say.

use crate::store::Error;
use gaterook_api::audit::{Event, Record};
use gaterook_api::routes::{AuditKey, ListAudit};
use jiff::Timestamp;
use rusqlite::{Connection, Params};

const MAX_PAGE: u32 = 10_000;

pub fn list(sql: &Connection, page: &ListAudit) -> Result<Vec<Record>, Error> {
    let before = page.before.and_then(|seq| i64::try_from(seq).ok()).unwrap_or(i64::MAX);
    select(sql, "WHERE seq < ? ORDER BY seq DESC LIMIT ?", (before, page.limit.min(MAX_PAGE)))
}

pub fn story(sql: &Connection, of: AuditKey) -> Result<Vec<Record>, Error> {
    match of {
        AuditKey::Call(id) => select(sql, "WHERE call = ? ORDER BY seq", [id.to_string()]),
        AuditKey::Seq(seq) => {
            let record = select(sql, "WHERE seq = ?", [seq as i64])?;
            record.first().and_then(|record| record.id).map_or(Ok(record), |id| story(sql, AuditKey::Call(id)))
        }
    }
}

fn select(sql: &Connection, which: &str, values: impl Params) -> Result<Vec<Record>, Error> {
    let mut statement = sql.prepare_cached(&format!("SELECT seq, record FROM audit {which}"))?;
    let records = statement.query_map(values, |row| {
        let (seq, json) = (row.get::<_, i64>(0)? as u64, row.get_ref(1)?.as_bytes().unwrap_or_default());
        let unreadable = Record { seq, at: Timestamp::UNIX_EPOCH, id: None, event: Event::Unreadable };
        Ok(serde_json::from_slice(json).map_or(unreadable, |record| Record { seq, ..record }))
    })?;
    Ok(records.collect::<Result<_, _>>()?)
}
