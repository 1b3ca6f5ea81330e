//! The commit guard: what a change turns out to do is held against what was reviewed.

use crate::Fault;
use gaterook_api::effect::{Count, Impact, Preview, Verb};
use gaterook_api::{Allowance, show};
use std::collections::BTreeMap;

/// What a change was approved to do.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    reviewed: Vec<Impact>,
    binds_rows: bool,
    /// The reviewer raised `max_rows_changed`, and so lets triggers go beyond the review too.
    is_lenient: bool,
    pub capture: Capture,
}

/// Whether a change keeps what is needed to undo it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Capture {
    #[default]
    No,
    /// Nobody was told that it would, as in bypass.
    IfPossible,
    /// If it cannot, it must not commit.
    Promised,
}

/// What a running change has done so far. Each method fails once that is too much.
pub struct Tally<'a> {
    terms: &'a Terms,
    most_unreviewed: u64,
    estimated: BTreeMap<(usize, String, Verb), u64>,
    unforeseen: u64,
}

impl Terms {
    pub(crate) fn new(preview: Option<&Preview>, allow: &Allowance) -> Self {
        let Some(preview) = preview else { return Self { capture: Capture::IfPossible, ..Self::default() } };
        Self {
            reviewed: preview.impacts.clone(),
            binds_rows: !allow.ceiling,
            is_lenient: allow.max_rows_changed.is_some(),
            capture: if preview.no_undo.is_none() && !allow.without_undo { Capture::Promised } else { Capture::No },
        }
    }

    pub fn tally(&self, max_rows_changed: u32) -> Tally<'_> {
        Tally { terms: self, most_unreviewed: max_rows_changed.into(), estimated: BTreeMap::new(), unforeseen: 0 }
    }

    /// Whether a person was shown a preview, even one that had failed.
    pub fn was_reviewed(&self) -> bool {
        self.capture != Capture::IfPossible
    }

    /// Whether a step's rows were counted for the reviewer.
    pub fn counted(&self, step: usize) -> bool {
        self.reviewed.iter().any(|impact| impact.step == step && impact.count.exact().is_some())
    }

    /// Whether a step may touch only the very rows that were shown.
    pub fn binds(&self, step: usize) -> bool {
        let mut impacts = self.reviewed.iter().filter(|impact| impact.step == step);
        self.binds_rows && !self.is_lenient && self.counted(step) && impacts.all(Impact::is_few)
    }
}

impl Tally<'_> {
    /// What a step is about to do, or has done. A later figure for the same thing replaces this one.
    pub fn admit(&mut self, real: &Impact) -> Result<(), Fault> {
        let Impact { step, target, verb, .. } = real;
        let rows = real.count.known().unwrap_or(0);
        let shown =
            self.terms.reviewed.iter().find(|shown| (shown.step, &shown.target, shown.verb) == (*step, target, *verb));
        // A cascade that nothing led to at the review was reviewed as no rows.
        let count =
            shown.map_or(if self.terms.counted(*step) { Count::Exact(0) } else { Count::Unknown }, |shown| shown.count);
        let Count::Exact(reviewed) = count else {
            self.estimated.insert((*step, target.clone(), *verb), rows);
            return self.unforeseen(0);
        };
        let (most, bound) = match self.terms.binds_rows && shown.is_none_or(Impact::is_few) {
            true => (reviewed, shown.and_then(|shown| shown.fingerprint.as_ref())),
            false => (count.ceiling().unwrap_or(reviewed), None),
        };
        if rows > most {
            let ceiling = if most > reviewed { format!(", with a ceiling of {most}") } else { String::new() };
            let rows = show::count(rows, real.noun());
            Err(beyond(&format!("it would {verb} {rows} of {target}, where the review showed {reviewed}{ceiling}")))
        } else if bound.is_some() && bound != real.fingerprint.as_ref() {
            Err(beyond(&format!(
                "the {}s of {target} that it would {verb} are no longer the ones that were reviewed, or their values have changed",
                real.noun()
            )))
        } else {
            Ok(())
        }
    }

    /// What a change of schema would destroy. Only a count that was reviewed as exact is a bound.
    pub fn recount(&mut self, now: &Preview) -> Result<(), Fault> {
        let terms = self.terms;
        for shown in terms
            .reviewed
            .iter()
            .filter(|shown| shown.count.exact().is_some() && now.impacts.iter().any(|it| it.step == shown.step))
        {
            match now.impacts.iter().find(|impact| (impact.step, &impact.target) == (shown.step, &shown.target)) {
                Some(impact) if impact.count != Count::Unknown => self.admit(impact)?,
                _ => return Err(beyond(&format!("{} has grown too large to count", shown.target))),
            }
        }
        Ok(())
    }

    /// Rows that triggers or functions wrote in a target.
    pub fn side_effect(&mut self, step: usize, target: &str, rows: u64) -> Result<(), Fault> {
        let is_reviewed = |shown: &Impact| {
            shown.step == step && shown.target == target && shown.count.exact().is_some_and(|rows| rows > 0)
        };
        if rows > 0 && !self.terms.is_lenient && self.terms.reviewed.iter().any(is_reviewed) {
            return Err(Fault::Rejected(format!(
                "a trigger or function wrote {rows} more rows of {target} than were reviewed, so it was rolled back; \
                 the reviewer can allow that by raising max_rows_changed"
            )));
        }
        self.unforeseen(rows)
    }

    /// Rows of which the review said nothing.
    pub fn unforeseen(&mut self, rows: u64) -> Result<(), Fault> {
        self.unforeseen += rows;
        let (rows, most) = (self.unforeseen + self.estimated.values().sum::<u64>(), self.most_unreviewed);
        if rows <= most {
            return Ok(());
        }
        Err(Fault::Rejected(format!(
            "it would change {rows} rows that nobody reviewed, cascades and triggers included, where max_rows_changed \
             is {most}, so it was rolled back; narrow it, or ask the reviewer to allow more"
        )))
    }
}

pub fn beyond(how: &str) -> Fault {
    Fault::Rejected(format!(
        "{how}, so it was rolled back. To have it reviewed as it now stands, send it with again: true"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(target: &str, count: Count, rows: &str) -> Impact {
        Impact { fingerprint: Some(rows.into()), ..Impact::new(0, target, Verb::Update, count) }
    }

    #[test]
    fn a_few_rows_are_bound_themselves_and_many_by_a_ceiling() {
        let admits = |reviewed, ceiling, target, real, rows| {
            let preview = Preview { impacts: vec![update("t", reviewed, "a")], ..Preview::default() };
            let terms = Terms::new(Some(&preview), &Allowance { ceiling, ..Allowance::default() });
            terms.tally(5).admit(&update(target, Count::Exact(real), rows)).is_ok()
        };
        let (few, many) = (Count::Exact(1000), Count::Exact(1001));
        assert!(
            admits(few, false, "t", 1000, "a")
                && !admits(few, false, "t", 1000, "b")
                && !admits(few, false, "t", 999, "b")
        );
        assert!(admits(few, true, "t", 1100, "b") && !admits(few, true, "t", 1101, "b"));
        assert!(admits(many, false, "t", 1101, "b") && !admits(many, false, "t", 1102, "b"));
        assert!(admits(many, false, "other", 0, "b") && !admits(many, false, "other", 1, "b"));
        assert!(admits(Count::Estimate(900), false, "t", 5, "b") && !admits(Count::Estimate(900), false, "t", 6, "a"));
    }
}
