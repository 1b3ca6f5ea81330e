//! Prunes the start of the chain. A signed record says how far, so the rest still verifies.

use super::{AuditLog, Outbox, query};
use crate::setup::Document;
use crate::store::{Error, Tx};
use crate::vault::Keys;
use gaterook_api::audit::Event;
use gaterook_api::{Failure, Home};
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
        let (home, keys) = (self.home.clone(), self.keys.clone());
        let find = move |sql: &Connection| {
            let unsent = first_unsent(sql, &home, &keys, &Document::load(sql, &keys)?)?;
            let keep = query::first_from(sql, older_than)?.min(unsent);
            Ok(sql.query_row(WORTH_IT, [keep], |row| row.get::<_, bool>(0))?.then_some(keep))
        };
        self.read(find).await
    }

    /// Verify first: pruning an altered record would hide the alteration.
    pub async fn prune(&self, keep: i64) -> Result<(), Failure> {
        const LAST_OF_BATCH: &str = "SELECT max(seq) FROM (SELECT seq FROM audit WHERE seq < ? ORDER BY seq LIMIT ?)";
        let (home, keys) = (self.home.clone(), self.keys.clone());
        let batch = move |tx: &mut Tx<'_>| -> Result<bool, Error> {
            let document = Document::load(tx.sql, &keys)?;
            // Again, as export may have been pointed at a new collector meanwhile.
            let keep = keep.min(first_unsent(tx.sql, &home, &keys, &document)?);
            let last: Option<i64> = tx.sql.query_row(LAST_OF_BATCH, (keep, BATCH), |row| row.get(0))?;
            let Some(through) = last else { return Ok(false) };
            tx.sql.execute("DELETE FROM audit WHERE seq <= ?", [through])?;
            tx.record(None, Event::Pruned { through: through as u64, generation: document.generation }).map(|()| true)
        };
        while self.trusted()?.transact(batch.clone()).await? {}
        Ok(())
    }
}

/// The first record that export still needs.
fn first_unsent(sql: &Connection, home: &Home, keys: &Keys, document: &Document) -> Result<i64, Error> {
    Outbox::new(home, keys, document)?.map_or(Ok(i64::MAX), |outbox| Ok(outbox.position(sql)? as i64 + 1))
}
