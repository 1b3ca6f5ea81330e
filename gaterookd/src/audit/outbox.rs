//! The audit as export sees it: how far a collector has got, and what comes next.

use super::{AuditLog, Chain, Tip};
use crate::setup::Document;
use crate::store::{self, Error, Writer};
use crate::vault::Keys;
use data_encoding::HEXLOWER;
use gaterook_api::audit::{Event, Record};
use gaterook_api::{Failure, Home, TraceId};
use gaterook_config::Export;
use rusqlite::{Connection, OptionalExtension, Row};
use rustix::fs::{Mode, OFlags};
use std::io::{Read, Write};
use std::path::PathBuf;

const SELECT: &str = "SELECT seq, call, facet, trace, record, previous, mac FROM audit";
const MAX_RECORDS: u32 = 500;
/// A batch ends with the record that takes it past this.
const MAX_BYTES: usize = 512 << 10;

/// Its methods block. None of them waits for the writer, or makes the writer wait.
pub struct Outbox {
    home: Home,
    chain: Chain,
    /// What tells one collector, or one of its tenants, from another.
    destination: String,
}

/// A stored record.
pub struct Entry {
    pub at: Tip,
    pub previous: [u8; 32],
    /// None if it is not as it was signed.
    pub json: Option<String>,
    /// Of its call, whichever step of that it is.
    pub trace: Option<TraceId>,
}

impl AuditLog {
    pub fn outbox(&self, document: &Document) -> Result<Option<Outbox>, Error> {
        Outbox::new(&self.home, &self.keys, document)
    }

    /// The last record that is on disk. It comes from memory, since the head's file can be replaced.
    pub async fn durable_tip(&self) -> Result<Tip, Failure> {
        Ok(self.store.with_writer(Writer::durable_tip).await?)
    }
}

impl Outbox {
    /// None if nothing is exported.
    pub(super) fn new(home: &Home, keys: &Keys, document: &Document) -> Result<Option<Self>, Error> {
        let Some(Export { url, headers, .. }) = document.config.export() else { return Ok(None) };
        let (chain, destination) =
            (Chain::since_the_start(keys, &document.retired)?, serde_json::to_string(&(url, headers))?);
        Ok(Some(Self { home: home.clone(), chain, destination }))
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Comes from the home's first key, so neither a rotation nor a restore changes it.
    pub fn home_id(&self) -> String {
        HEXLOWER.encode(&self.chain.sign(0, &[b"home"])[..16])
    }

    pub fn head(&self, tip: Tip) -> String {
        self.chain.head_at(tip).trim_end().into()
    }

    /// The number of the last record that need not be sent. On any doubt, that is the last one pruned.
    pub fn position(&self, sql: &Connection) -> Result<u64, Error> {
        if let Some((seq, note)) = self.read_note()
            && super::head::mac_of(sql, seq)?.is_some_and(|mac| note == self.note(Tip { seq, mac }))
        {
            return Ok(seq);
        }
        self.pruned_through(sql)
    }

    /// From a genuine record, and not from where the table starts, which anyone who can edit it decides.
    fn pruned_through(&self, sql: &Connection) -> Result<u64, Error> {
        const NOTES: &str = "WHERE call IS NULL AND record LIKE '%\"kind\":\"pruned\"%' ORDER BY seq DESC";
        if super::head::mac_of(sql, 1)?.is_some() {
            return Ok(0);
        }
        let mut notes = sql.prepare(&format!("{SELECT} {NOTES}"))?;
        for entry in notes.query_map([], |row| self.entry(row))? {
            let record = entry?.json.map(|json| serde_json::from_str::<Record>(&json)).transpose()?;
            if let Some(Record { event: Event::Pruned { through, .. }, .. }) = record {
                return Ok(through);
            }
        }
        Ok(0)
    }

    /// A file, and one that is not synced, so that no call waits behind it. Losing it only sends records again.
    pub fn save_position(&self, delivered: Tip) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.home.path())?;
        file.write_all(self.note(delivered).as_bytes())?;
        Ok(file.persist(self.file()).map(drop)?)
    }

    /// The next records, none of them later than `through`.
    pub fn read(&self, after: u64, through: u64) -> Result<Vec<Entry>, Error> {
        let sql = store::reader(&self.home)?;
        let mut next = sql.prepare(&format!("{SELECT} WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?"))?;
        let mut receipt = sql.prepare("SELECT trace FROM audit WHERE call = ? ORDER BY seq LIMIT 1")?;
        let (mut rows, mut entries, mut bytes) = (next.query((after as i64, through as i64, MAX_RECORDS))?, vec![], 0);
        while bytes < MAX_BYTES
            && let Some(row) = rows.next()?
        {
            let trace = receipt.query_row([row.get_ref(1)?.as_str().ok()], |row| {
                Ok(row.get_ref(0)?.as_str().ok().and_then(|trace| trace.parse().ok()))
            });
            let entry = Entry { trace: trace.optional()?.flatten(), ..self.entry(row)? };
            bytes += entry.json.as_ref().map_or(0, String::len);
            entries.push(entry);
        }
        Ok(entries)
    }

    fn entry(&self, row: &Row<'_>) -> rusqlite::Result<Entry> {
        let seq = row.get::<_, i64>(0)? as u64;
        let column = |i| row.get_ref(i).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default();
        let (signed @ [.., json, previous], mac) = ([1, 2, 3, 4, 5].map(column), column(6));
        Ok(Entry {
            at: Tip { seq, mac: mac.try_into().unwrap_or_default() },
            previous: previous.try_into().unwrap_or_default(),
            json: (self.chain.sign(seq, &signed) == mac).then(|| String::from_utf8_lossy(json).into()),
            trace: None,
        })
    }

    fn file(&self) -> PathBuf {
        self.home.path().join("audit.exported")
    }

    /// It covers the record's MAC too, so it says nothing of another copy of this audit.
    fn note(&self, Tip { seq, mac }: Tip) -> String {
        format!("{seq} {}\n", HEXLOWER.encode(&self.chain.sign(seq, &[b"exported", self.destination.as_bytes(), &mac])))
    }

    fn read_note(&self) -> Option<(u64, String)> {
        // A pipe in the file's place must not hold anything up.
        let file = rustix::fs::open(self.file(), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let note = std::io::read_to_string(std::fs::File::from(file.ok()?).take(128)).ok()?;
        Some((note.split_once(' ')?.0.parse().ok()?, note))
    }
}
