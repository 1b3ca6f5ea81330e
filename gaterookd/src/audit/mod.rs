//! The audit: a chain of records under an HMAC, with its signed head outside the database.

mod chain;
mod head;
mod insights;
mod inspect;
mod outbox;
pub mod query;
mod retention;

pub use chain::{Chain, RetiredKey, Tip};
pub use head::check_head;
pub use insights::insights;
pub use inspect::inspect;
pub use outbox::{Entry, Outbox};

use crate::blocking;
use crate::store::{self, Error, Store};
use crate::vault::Keys;
use async_trait::async_trait;
use gaterook_api::audit::{Actor, Event, Finding, Receipt, Verification};
use gaterook_api::routes::AuditKey;
use gaterook_api::{CallId, Failure, Home};
use gaterook_core::{Audit, Durable, StoreError};
use parking_lot::Mutex;
use rusqlite::Connection;
use std::sync::Arc;

pub struct AuditLog {
    home: Home,
    store: Arc<Store>,
    keys: Arc<Keys>,
    /// Damage that the operator has not acknowledged.
    damage: Mutex<Option<Finding>>,
}

impl AuditLog {
    pub fn new(home: Home, store: Arc<Store>, keys: Arc<Keys>) -> Self {
        Self { home, store, keys, damage: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The store, for whatever lets an action start.
    pub fn trusted(&self) -> Result<&Store, StoreError> {
        match &*self.damage.lock() {
            None => Ok(&self.store),
            Some(finding) => Err(StoreError(format!("the audit was altered ({finding}); see `gaterook audit verify`"))),
        }
    }

    pub fn distrust(&self, finding: Option<&Finding>) {
        *self.damage.lock() = finding.cloned();
    }

    /// Checks the whole chain, and records any damage that is not yet on record.
    pub async fn verify(&self) -> Result<Verification, Failure> {
        let head = self.store.with_writer(|writer| Ok(writer.read_head())).await?;
        let keys = self.keys.clone();
        let inspection = self.read(move |sql| inspect(sql, &keys, head)).await?;
        if let Some(finding) = inspection.unrecorded.first() {
            self.distrust(Some(finding));
            let damage = Event::Damage { findings: inspection.unrecorded };
            let record = self.store.with_writer(|writer| {
                writer.reopen_head()?;
                writer.transact(|tx| tx.record(None, damage))
            });
            record.await?;
        }
        Ok(inspection.verification)
    }

    /// Records that a waiting request was put before a reviewer, the first time that it is.
    pub async fn notified(&self, id: CallId, to: Actor) -> Result<(), StoreError> {
        let first_time = self.store.transact(move |tx| {
            let story = query::story(tx.sql, AuditKey::Call(id))?;
            match story.iter().all(|record| matches!(record.event, Event::Call(_) | Event::Previewed { .. })) {
                true => tx.record(Some(id), Event::Notified { to }),
                false => Ok(()),
            }
        });
        first_time.await
    }

    /// Reads beside the writer, once all that was noted so far is written.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Failure> {
        self.store.with_writer(|_| Ok(())).await?;
        let home = self.home.clone();
        blocking(move || Ok(work(&store::reader(&home)?)?)).await
    }
}

#[async_trait]
impl Audit for AuditLog {
    async fn commit(&self, id: CallId, receipt: Receipt) -> Result<Durable, StoreError> {
        self.trusted()?.commit(id, Event::Call(receipt)).await
    }

    fn note(&self, id: CallId, event: Event) {
        self.store.note(Some(id), event);
    }
}
