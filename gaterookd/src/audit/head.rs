//! Holds the audit against a head that was kept elsewhere, which shows a rollback of the whole home.

use super::{AuditLog, Chain, Tip};
use crate::store::Error;
use crate::vault::Keys;
use gaterook_api::{Failure, FailureKind};
use rusqlite::{Connection, OptionalExtension};

impl AuditLog {
    pub async fn check_head(&self, head: String) -> Result<u64, Failure> {
        let keys = self.keys.clone();
        self.read(move |sql| Ok(check_head(sql, &keys, &head))).await?
    }
}

/// The number of the record that the head names, if the audit has it. Whether the chain is whole is for `inspect` to say.
pub fn check_head(sql: &Connection, keys: &Keys, head: &str) -> Result<u64, Failure> {
    let malformed =
        || FailureKind::Invalid.because("a head is a number and two runs of 64 hex digits, as in audit.head");
    let Tip { seq, mac } = head.trim().rsplit_once(' ').and_then(|(tip, _)| Tip::parse(tip)).ok_or_else(malformed)?;
    // The record's MAC is proof enough, so a head outlives the key that signed it.
    if mac_of(sql, seq)? == Some(mac) {
        return Ok(seq);
    }
    let oldest: Option<i64> = sql.query_row("SELECT min(seq) FROM audit", [], |row| row.get(0)).map_err(Error::from)?;
    Err(FailureKind::Failed.because(if oldest.is_some_and(|oldest| seq < oldest as u64) {
        format!("record {seq} is older than any that is kept; check a later head")
    } else if Chain::new(keys).check_head(head.trim()).is_some() {
        format!("this home signed that head, but no longer has its record {seq}: it was rolled back or restored")
    } else {
        format!(
            "this home does not have that head's record {seq}, and its present key did not sign it: \
             the head is another home's, or this one was rolled back and has had another key"
        )
    }))
}

pub(super) fn mac_of(sql: &Connection, seq: u64) -> Result<Option<[u8; 32]>, Error> {
    let mac = sql.query_row("SELECT mac FROM audit WHERE seq = ?", [seq as i64], |row| Ok(row.get(0).ok()));
    Ok(mac.optional()?.flatten())
}
