//! Walks the whole chain and names each way in which it is not as it was written.

use super::{Chain, Tip};
use crate::setup::Document;
use crate::store::Error;
use crate::vault::Keys;
use gaterook_api::audit::{Event, Finding, Record, Verification};
use gaterook_core::sha256;
use rusqlite::{Connection, OptionalExtension};

/// Past this many, more findings say nothing new until these are acknowledged.
const MAX_FINDINGS: usize = 1000;

pub struct Inspection {
    pub verification: Verification,
    /// Findings that no record tells of yet.
    pub unrecorded: Vec<Finding>,
    /// Where the chain goes on. No number is used twice, so a cut stays visible as a gap.
    pub tip: Tip,
    /// The latest generation of the set-up on record.
    pub generation: u64,
}

#[derive(Default)]
struct Walk {
    records: u64,
    tip: Tip,
    tip_was_edited: bool,
    generation: u64,
    pruned_through: u64,
    found: Vec<Finding>,
    recorded: Vec<Finding>,
    acknowledged: Vec<Finding>,
}

/// `head` must have been read before this is called, since the chain may be ahead of it but never behind.
pub fn inspect(sql: &Connection, keys: &Keys, head: Option<Tip>) -> Result<Inspection, Error> {
    let snapshot = sql.unchecked_transaction()?;
    let document = Document::load(&snapshot, keys)?;
    let mut walk = Walk::over(&snapshot, &Chain::since_the_start(keys, &document.retired)?, head)?;
    match head {
        None => walk.found.push(Finding::NoHead { after: walk.tip.seq }),
        Some(head) if head.seq > walk.tip.seq => {
            let highest = "SELECT seq FROM sqlite_sequence WHERE name = 'audit'";
            let highest: i64 = snapshot.query_row(highest, [], |row| row.get(0)).optional()?.unwrap_or(0);
            let (first, last) = (walk.tip.seq + 1, head.seq);
            walk.found.push(match highest as u64 > walk.tip.seq {
                true => Finding::CutTail { first, last },
                false => Finding::OlderDatabase { first, last },
            });
            walk.tip = head;
        }
        Some(_) => {}
    }
    let stored = document.generation;
    if stored < walk.generation {
        walk.found.push(Finding::OlderSetup { stored, recorded: walk.generation });
    }
    Ok(walk.conclude())
}

impl Walk {
    fn over(sql: &Connection, chain: &Chain, head: Option<Tip>) -> Result<Self, Error> {
        let mut walk = Self::default();
        let mut statement =
            sql.prepare("SELECT seq, call, facet, trace, record, previous, mac FROM audit ORDER BY seq")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let seq = row.get::<_, i64>(0)?.max(0) as u64;
            let column = |i| row.get_ref(i).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default();
            let (signed, mac) = ([1, 2, 3, 4, 5].map(column), column(6));
            let [call, _, _, json, previous] = signed;
            let (genuine, follows) = (chain.sign(seq, &signed) == mac, seq == walk.tip.seq + 1);
            if seq > walk.tip.seq + 1 {
                walk.found.push(Finding::Deleted { first: walk.tip.seq + 1, last: seq - 1 });
            }
            if !genuine {
                walk.found.push(Finding::Edited { seq, now: sha256(&[&signed.concat(), mac].concat()) });
            } else if (follows && !walk.tip_was_edited && previous != walk.tip.mac)
                || head.is_some_and(|head| head.seq == seq && head.mac != mac)
            {
                walk.found.push(Finding::Spliced { seq });
            }
            if genuine && call.is_empty() {
                walk.learn(serde_json::from_slice::<Record>(json)?.event);
            }
            walk.records += 1;
            (walk.tip, walk.tip_was_edited) = (Tip { seq, mac: mac.try_into().unwrap_or_default() }, !genuine);
        }
        // A gap at the start is retention's, as far as a genuine record says so.
        if let Some(&Finding::Deleted { first: 1, last }) = walk.found.first() {
            let rest =
                (walk.pruned_through < last).then_some(Finding::Deleted { first: walk.pruned_through + 1, last });
            walk.found.splice(..1, rest);
        }
        Ok(walk)
    }

    fn learn(&mut self, event: Event) {
        match event {
            Event::Setup { generation, .. } => self.generation = self.generation.max(generation),
            Event::Pruned { through, generation } => {
                (self.pruned_through, self.generation) = (through, self.generation.max(generation));
            }
            Event::Damage { findings } => self.recorded.extend(findings),
            Event::Acknowledged { findings } => self.acknowledged.extend(findings),
            _ => {}
        }
    }

    fn conclude(self) -> Inspection {
        let mut known: std::collections::HashSet<_> = self.recorded.iter().chain(&self.acknowledged).cloned().collect();
        // Once the chain has gone on, a cut tail looks like a deletion. The record of it has the better name.
        known.extend(self.recorded.iter().filter_map(|finding| match *finding {
            Finding::CutTail { first, last } | Finding::OlderDatabase { first, last } => {
                Some(Finding::Deleted { first, last })
            }
            _ => None,
        }));
        let unrecorded: Vec<_> =
            self.found.into_iter().filter(|finding| !known.contains(finding)).take(MAX_FINDINGS).collect();
        let open = self.recorded.iter().filter(|finding| !self.acknowledged.contains(finding));
        let findings: Vec<_> = open.chain(&unrecorded).cloned().collect();
        let verification =
            Verification { ok: findings.is_empty(), records: self.records, findings, acknowledged: self.acknowledged };
        Inspection { verification, unrecorded, tip: self.tip, generation: self.generation }
    }
}
