//! Prunes the start of the chain. A signed record says how far, so the rest still verifies.

use super::{AuditLog, query};
use crate::setup::Document;
use crate::store::{Error, Tx};
use gaterook_api::Failure;
use gaterook_api::audit::Event;
use jiff::Timestamp;
use rusqlite::Connection;

/// Calls wait behind each batch.
const BATCH: u32 = 2000;

impl AuditLog {
    /// The number of the first record to keep, if any before it is worth pruning.
    pub async fn prunable(&self, older_than: Timestamp) -> Result<Option<i64>, Failure> {
        // Otherwise a quiet audit would go on pruning its own notes of having pruned.
        const WORTH_IT: &str =
            "SELECT EXISTS (SELECT 1 FROM audit WHERE seq < ? AND record NOT LIKE '%\"kind\":\"pruned\"%')";
        let find = move |sql: &Connection| {
            let keep = query::first_from(sql, older_than)?;
            Ok(sql.query_row(WORTH_IT, [keep], |row| row.get::<_, bool>(0))?.then_some(keep))
        };
        self.read(find).await
    }

    /// Verify first: pruning an altered record would hide the alteration.
    pub async fn prune(&self, keep: i64) -> Result<(), Failure> {
        const LAST_OF_BATCH: &str = "SELECT max(seq) FROM (SELECT seq FROM audit WHERE seq < ? ORDER BY seq LIMIT ?)";
        let keys = self.keys.clone();
        let batch = move |tx: &mut Tx<'_>| -> Result<bool, Error> {
            let last: Option<i64> = tx.sql.query_row(LAST_OF_BATCH, (keep, BATCH), |row| row.get(0))?;
            let Some(through) = last else { return Ok(false) };
            tx.sql.execute("DELETE FROM audit WHERE seq <= ?", [through])?;
            let generation = Document::load(tx.sql, &keys)?.generation;
            tx.record(None, Event::Pruned { through: through as u64, generation }).map(|()| true)
        };
        while self.trusted()?.transact(batch.clone()).await? {}
        Ok(())
    }
}
