//! Finds records for the operator. Whether they are genuine is for `inspect` to say.

use crate::store::Error;
use gaterook_api::audit::{Event, Record};
use gaterook_api::routes::AuditKey;
use gaterook_api::search::{Cursor, Filter, Page};
use jiff::Timestamp;
use rusqlite::{Connection, Params};

pub const MAX_PAGE: u32 = 10_000;

/// With a selective filter, `limit` counts calls and not their later records.
pub fn list(sql: &Connection, filter: &Filter, from: Cursor, limit: u32) -> Result<Page, Error> {
    let mut first = filter.since.map_or(Ok(0), |since| first_from(sql, since))?;
    let mut end = filter.until.map_or(Ok(i64::MAX), |until| first_from(sql, until))?;
    let seq = |seq: u64| i64::try_from(seq).unwrap_or(i64::MAX);
    match from {
        Cursor::Latest => {}
        Cursor::Before(next) => end = end.min(seq(next)),
        Cursor::After(last) => first = first.max(seq(last).saturating_add(1)),
    }
    let (forwards, limit) = (matches!(from, Cursor::After(_)), limit.min(MAX_PAGE));
    let page =
        format!("seq >= {first} AND seq < {end} ORDER BY seq {} LIMIT {limit}", if forwards { "" } else { "DESC" });

    let mut records = match (filter.is_selective(), filter.trace) {
        (false, _) => select(sql, &format!("WHERE {page}"), [])?,
        (true, Some(trace)) => select(sql, &format!("WHERE trace = ? AND {page}"), [trace.to_string()])?,
        (true, None) if let Some(needle) = filter.needle() => {
            let of_facets = "+facet IN (SELECT value FROM json_each(?))";
            let values = [serde_json::to_string(&facets(sql, filter)?)?, needle];
            select(sql, &format!("WHERE {of_facets} AND instr(lower(record), ?) AND {page}"), values)?
        }
        (true, None) => {
            let mut of_facet = sql.prepare(&format!("SELECT seq FROM audit WHERE facet = ? AND {page}"))?;
            let mut found = Vec::<i64>::new();
            for facet in facets(sql, filter)? {
                found.extend(of_facet.query_map([facet], |row| row.get::<_, i64>(0))?.collect::<Result<Vec<_>, _>>()?);
                found.sort_by_key(|seq| if forwards { *seq } else { -seq });
                found.truncate(limit as usize);
            }
            select(sql, "WHERE seq IN (SELECT value FROM json_each(?))", [serde_json::to_string(&found)?])?
        }
    };
    let seqs = records.iter().map(|record| record.seq);
    let next = if forwards { seqs.max().map(Cursor::After) } else { seqs.min().map(Cursor::Before) };
    let next = next.filter(|_| records.len() == limit as usize);
    if filter.is_selective() {
        records.retain(|record| filter.selects(&record.event));
        for (id, seq) in records.iter().filter_map(|record| Some((record.id?, record.seq))).collect::<Vec<_>>() {
            records.extend(select(sql, "WHERE call = ? AND seq > ?", (id.to_string(), seq as i64))?);
        }
    }
    records.sort_by_key(|record| record.seq);
    Ok(Page { records, next })
}

/// Hops through the index from each distinct value to the next.
fn facets(sql: &Connection, filter: &Filter) -> Result<Vec<String>, Error> {
    let (mut next, mut last, mut admitted) =
        (sql.prepare("SELECT min(facet) FROM audit WHERE facet > ?")?, String::new(), Vec::new());
    while let Some(facet) = next.query_row([&last], |row| row.get::<_, Option<String>>(0))? {
        if serde_json::from_str(&facet).is_ok_and(|facet| filter.admits(&facet)) {
            admitted.push(facet.clone());
        }
        last = facet;
    }
    Ok(admitted)
}

/// The number that the first record at or after this time has, or will have. Records are in order of time, unless
/// the clock was set back, so a binary search spares every call an index.
pub fn first_from(sql: &Connection, time: Timestamp) -> Result<i64, Error> {
    let last: Option<i64> = sql.query_row("SELECT max(seq) FROM audit", [], |row| row.get(0))?;
    let (mut low, mut high) = (0, last.unwrap_or(0).saturating_add(1));
    while low < high {
        let middle = low.midpoint(high);
        match select(sql, "WHERE seq >= ? ORDER BY seq LIMIT 1", [middle])?.first() {
            Some(record) if record.at < time => low = middle + 1,
            _ => high = middle,
        }
    }
    Ok(low)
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
