//! How a record is signed and linked, and how the head is written. docs/audit.md gives the format.

use crate::store::Error;
use crate::vault::{Keys, Purpose};
use data_encoding::{BASE64, HEXLOWER};
use gaterook_api::audit::{Event, Record};
use gaterook_api::search::Facet;
use gaterook_api::{CallId, Home};
use jiff::Timestamp;
use ring::hmac;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use zeroize::Zeroizing;

pub struct Chain {
    record_key: hmac::Key,
    head_key: hmac::Key,
    /// Oldest first, each with the last record that it signed.
    retired: Vec<(u64, hmac::Key)>,
    pub tip: Tip,
}

/// The last record's number and MAC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tip {
    pub seq: u64,
    pub mac: [u8; 32],
}

/// The key that signed records before the master key was rotated. Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct RetiredKey {
    through: u64,
    sealed: String,
}

impl Tip {
    /// Reads a head without its signature.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (seq, mac) = text.split_once(' ')?;
        Some(Self { seq: seq.parse().ok()?, mac: HEXLOWER.decode(mac.as_bytes()).ok()?.try_into().ok()? })
    }
}

impl RetiredKey {
    pub fn new(through: u64, old: &Keys, new: &Keys) -> Self {
        Self::seal(through, &*old.derive(Purpose::Audit), new)
    }

    pub fn reseal(&mut self, old: &Keys, new: &Keys) -> Result<(), Error> {
        *self = Self::seal(self.through, &self.open(old)?, new);
        Ok(())
    }

    fn seal(through: u64, key: &[u8], keys: &Keys) -> Self {
        Self { through, sealed: BASE64.encode(&keys.seal(&format!("audit key {through}"), key)) }
    }

    fn open(&self, keys: &Keys) -> Result<Zeroizing<Vec<u8>>, Error> {
        let key = BASE64
            .decode(self.sealed.as_bytes())
            .ok()
            .and_then(|it| keys.open(&format!("audit key {}", self.through), &it));
        key.ok_or_else(|| Error::Damaged("an earlier audit key is damaged".into()))
    }
}

impl Chain {
    /// Always the same, so that a head is replaced in one write.
    pub const HEAD_BYTES: u64 = 20 + 1 + 64 + 1 + 64 + 1;

    pub fn new(keys: &Keys) -> Self {
        Self {
            record_key: keys.signing(Purpose::Audit),
            head_key: keys.signing(Purpose::Head),
            retired: Vec::new(),
            tip: Tip::default(),
        }
    }

    /// One that can check the older records too.
    pub fn since_the_start(keys: &Keys, retired: &[RetiredKey]) -> Result<Self, Error> {
        let open = |key: &RetiredKey| Ok((key.through, hmac::Key::new(hmac::HMAC_SHA256, &key.open(keys)?)));
        Ok(Self { retired: retired.iter().map(open).collect::<Result<_, Error>>()?, ..Self::new(keys) })
    }

    /// Inserts a record, and returns its JSON.
    pub fn append(
        &mut self,
        sql: &Connection,
        at: Timestamp,
        id: Option<CallId>,
        event: &Event,
    ) -> Result<String, Error> {
        let seq = self.tip.seq + 1;
        let (json, call) = (serde_json::to_string(&Record { seq, at, id, event })?, id.map(|id| id.to_string()));
        let facet = Facet::of(event).map(|facet| serde_json::to_string(&facet)).transpose()?;
        let trace = if let Event::Call(call) = event { call.trace.map(|trace| trace.to_string()) } else { None };
        let keys = [&call, &facet, &trace].map(|key| key.as_deref().unwrap_or_default().as_bytes());
        let mac = self.sign(seq, &[keys[0], keys[1], keys[2], json.as_bytes(), &self.tip.mac]);
        let insert = "INSERT INTO audit (seq, call, facet, trace, record, previous, mac) VALUES (?, ?, ?, ?, ?, ?, ?)";
        if sql.prepare_cached(insert)?.execute(params![seq as i64, call, facet, trace, json, self.tip.mac, mac])? != 1 {
            return Err(Error::Damaged("it drops audit records".into()));
        }
        self.tip = Tip { seq, mac };
        Ok(json)
    }

    /// `columns` are those between `seq` and `mac`, in the table's order.
    pub fn sign(&self, seq: u64, columns: &[&[u8]]) -> [u8; 32] {
        let key = self.retired.iter().find(|(through, _)| seq <= *through).map_or(&self.record_key, |(_, key)| key);
        let mut context = hmac::Context::with_key(key);
        context.update(&seq.to_be_bytes());
        for column in columns {
            context.update(&(column.len() as u64).to_be_bytes());
            context.update(column);
        }
        let mut mac = [0; 32];
        mac.copy_from_slice(context.sign().as_ref());
        mac
    }

    pub fn head(&self) -> String {
        self.head_at(self.tip)
    }

    pub(super) fn head_at(&self, Tip { seq, mac }: Tip) -> String {
        let tip = format!("{seq:020} {}", HEXLOWER.encode(&mac));
        format!("{tip} {}\n", HEXLOWER.encode(hmac::sign(&self.head_key, tip.as_bytes()).as_ref()))
    }

    /// None if the head is missing or not genuine.
    pub fn read_head(&self, home: &Home) -> Option<Tip> {
        [home.audit_head(), Self::next_head(home)]
            .iter()
            .find_map(|file| self.check_head(&std::fs::read_to_string(file).ok()?))
    }

    /// Where a new master key's head waits, since a file and a transaction cannot be replaced in one step.
    pub fn next_head(home: &Home) -> PathBuf {
        home.audit_head().with_extension("head.next")
    }

    pub fn check_head(&self, head: &str) -> Option<Tip> {
        let (tip, signature) = head.trim_end().rsplit_once(' ')?;
        hmac::verify(&self.head_key, tip.as_bytes(), &HEXLOWER.decode(signature.as_bytes()).ok()?).ok()?;
        Tip::parse(tip)
    }
}
