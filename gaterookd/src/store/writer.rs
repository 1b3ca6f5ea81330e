//! Commits, syncs, and then signs the audit's new head.

use super::Error;
use crate::audit::{Chain, inspect};
use crate::setup::Document;
use crate::vault::Keys;
use gaterook_api::audit::{Event, Verification};
use gaterook_api::{CallId, Failure, Home};
use jiff::Timestamp;
use rusqlite::Connection;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::broadcast;

/// How many records a listener may fall behind before it is dropped.
const BACKLOG: usize = 4096;

pub struct Writer {
    pub(super) home: Home,
    sql: Connection,
    pub(super) chain: Chain,
    /// SQLite holds no lock on this file, so a second handle is safe. The store itself must never be opened so.
    log: File,
    head: File,
    /// The store and its log as they were opened.
    files: [(PathBuf, u64); 2],
    /// The records that the next sync makes durable.
    unsynced: Vec<Arc<str>>,
    pub(super) records: broadcast::Sender<Arc<str>>,
    /// After a failed sync the kernel may have dropped the data, and a later one that succeeds proves nothing.
    broken: Option<String>,
}

/// An open transaction.
pub struct Tx<'a> {
    pub sql: &'a Connection,
    chain: &'a mut Chain,
    written: &'a mut Vec<Arc<str>>,
}

impl Tx<'_> {
    pub fn record(&mut self, id: Option<CallId>, event: Event) -> Result<(), Error> {
        self.record_at(Timestamp::now(), id, &event)
    }

    pub(super) fn record_at(&mut self, at: Timestamp, id: Option<CallId>, event: &Event) -> Result<(), Error> {
        self.written.push(self.chain.append(self.sql, at, id, event)?.into());
        Ok(())
    }
}

impl Writer {
    pub fn new(home: &Home, sql: Connection, chain: Chain) -> Result<Self, Error> {
        let log_path = home.store().with_extension("db-wal");
        let log = File::options().write(true).open(&log_path)?;
        let files = [(home.store(), home.store().metadata()?.ino()), (log_path, log.metadata()?.ino())];
        let (head, records) = (open_head(home)?, broadcast::Sender::new(BACKLOG));
        Ok(Self { home: home.clone(), sql, chain, log, head, files, unsynced: Vec::new(), records, broken: None })
    }

    /// All or nothing, and on disk when it returns.
    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let changes = self.sql.total_changes();
        let result = self.commit(work)?;
        if self.sql.total_changes() != changes {
            self.sync()?;
        }
        Ok(result)
    }

    /// What this commits survives the daemon's death, though not yet the machine's.
    pub(super) fn commit<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error>) -> Result<T, Error> {
        if let Some(why) = &self.broken {
            return Err(Error::Damaged(why.clone()));
        }
        let (tip, unsynced) = (self.chain.tip, self.unsynced.len());
        let attempt = || {
            self.sql.prepare_cached("BEGIN")?.execute([])?;
            let result = work(&mut Tx { sql: &self.sql, chain: &mut self.chain, written: &mut self.unsynced })?;
            self.sql.prepare_cached("COMMIT")?.execute([])?;
            Ok(result)
        };
        let result = attempt();
        if result.is_err() {
            // SQLite may have rolled back already.
            let _ = self.sql.execute_batch("ROLLBACK");
            self.chain.tip = tip;
            self.unsynced.truncate(unsynced);
        }
        result
    }

    pub(super) fn sync(&mut self) -> Result<(), Error> {
        let in_place =
            |(path, inode): &(PathBuf, u64)| path.metadata().as_ref().map(Metadata::ino).ok() == Some(*inode);
        let synced = match self.files.iter().all(in_place) {
            true => self.log.sync_data(),
            false => Err(std::io::Error::other("its file was removed or replaced")),
        };
        if let Err(cause) = synced {
            return Err(Error::Damaged(self.broken.insert(format!("{cause}; restart the daemon")).clone()));
        }
        // The head follows the sync, so that it is never ahead of the chain.
        self.head.write_all_at(self.chain.head().as_bytes(), 0)?;
        for record in self.unsynced.drain(..) {
            let _ = self.records.send(record);
        }
        Ok(())
    }

    /// Goes on from where the audit ends, with `event`, and with any damage put on record.
    pub fn resume(home: &Home, keys: &Keys, event: Event) -> Result<(Self, Document, Verification), Failure> {
        let (sql, mut chain) = (super::open(home)?, Chain::new(keys));
        let inspection = inspect(&sql, keys, chain.read_head(home))?;
        let mut document = Document::load(&sql, keys)?;
        // After a rollback, no generation is used a second time.
        document.generation = document.generation.max(inspection.generation);
        chain.tip = inspection.tip;
        let mut writer = Self::new(home, sql, chain)?;
        // One commit, since the head that it signs replaces the evidence of a cut.
        writer.transact(|tx| {
            if !inspection.unrecorded.is_empty() {
                tx.record(None, Event::Damage { findings: inspection.unrecorded })?;
            }
            tx.record(None, event)
        })?;
        writer.settle_head()?;
        Ok((writer, document, inspection.verification))
    }

    /// Once the head is signed and on disk, the one that stood by for a rotation can go.
    pub fn settle_head(&self) -> Result<(), Error> {
        self.head.sync_data()?;
        let _ = std::fs::remove_file(Chain::next_head(&self.home));
        Ok(())
    }

    /// Takes hold of the head again, in case its file was removed or replaced.
    pub fn reopen_head(&mut self) -> Result<(), Error> {
        self.head = open_head(&self.home)?;
        Ok(())
    }

    pub fn last_record(&self) -> u64 {
        self.chain.tip.seq
    }

    pub fn read_head(&self) -> Option<crate::audit::Tip> {
        self.chain.read_head(&self.home)
    }
}

fn open_head(home: &Home) -> std::io::Result<File> {
    let head = File::options().write(true).create(true).truncate(false).open(home.audit_head())?;
    head.set_len(Chain::HEAD_BYTES)?;
    Ok(head)
}
