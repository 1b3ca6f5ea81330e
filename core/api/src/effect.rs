//! What a change would do, in terms that fit any connector. Its JSON is a stored format.

use gaterook_config::words;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Up to this many rows, an approval binds the very rows. Above it, a ceiling on their number.
pub const MAX_BOUND_ROWS: u64 = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub at: Timestamp,
    pub impacts: Vec<Impact>,
    /// What could not be worked out, a sentence each.
    pub unknown: Vec<String>,
    /// What these do is neither counted nor undone.
    pub triggers: Vec<String>,
    pub warnings: Vec<String>,
    /// How many rows it may change beyond those that were counted, if it could change any.
    pub most_uncounted: Option<u32>,
    /// Why it could not be undone. Absent if it could.
    pub no_undo: Option<String>,
}

words! {
    Verb { Insert = "insert", Update = "update", Delete = "delete" }
}

words! {
    Unit { Document = "document", Key = "key", Object = "object" }
}

impl Verb {
    /// What takes it back.
    pub fn opposite(self) -> Self {
        match self {
            Self::Insert => Self::Delete,
            Self::Update => Self::Update,
            Self::Delete => Self::Insert,
        }
    }
}

/// One kind of change to one table, or the like, by one step of an action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Impact {
    /// From 0.
    pub step: usize,
    pub target: String,
    pub verb: Verb,
    /// What is counted, if not rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
    pub count: Count,
    pub out_of: Count,
    /// It follows from a change to another target.
    pub cascade: bool,
    /// A digest of the rows, with the old values of the columns that would change.
    pub fingerprint: Option<String>,
    pub samples: Vec<Sample>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    Exact(u64),
    Estimate(u64),
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Such as `id = 1001`.
    pub key: Option<String>,
    pub fields: Vec<Field>,
}

/// An inserted row has no `before`, and a deleted one no `after`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Preview {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self { unknown: vec![why.into()], no_undo: Some("its effect is not known".into()), ..Self::default() }
    }

    pub fn noun(&self) -> &'static str {
        self.impacts.first().map_or("row", Impact::noun)
    }

    pub fn cascaded_rows(&self) -> u64 {
        self.impacts.iter().filter(|impact| impact.cascade).filter_map(|impact| impact.count.known()).sum()
    }

    /// The rows that were counted exactly, which are all that an approval vouches for.
    pub fn exact_rows(&self) -> u64 {
        self.impacts.iter().filter_map(|impact| impact.count.exact()).sum()
    }
}

impl Field {
    /// Cuts the start that both values share, so that what differs is shown however long they are.
    pub fn skip_to_difference(&mut self) {
        const CONTEXT: usize = 20;
        let (Some(before), Some(after)) = (&mut self.before, &mut self.after) else { return };
        let shared = before.bytes().zip(after.bytes()).take_while(|(old, new)| old == new).count();
        if shared > 2 * CONTEXT && before != after {
            let cut = ..before.floor_char_boundary(shared - CONTEXT);
            before.replace_range(cut, "…");
            after.replace_range(cut, "…");
        }
    }
}

impl Impact {
    pub fn noun(&self) -> &'static str {
        self.unit.map_or("row", Unit::as_str)
    }

    /// Whether an approval binds it exactly, and not by a ceiling.
    pub fn is_few(&self) -> bool {
        self.count.exact().is_some_and(|rows| rows <= MAX_BOUND_ROWS)
    }

    pub fn new(step: usize, target: impl Into<String>, verb: Verb, count: Count) -> Self {
        Self {
            step,
            target: target.into(),
            verb,
            unit: None,
            count,
            out_of: Count::Unknown,
            cascade: false,
            fingerprint: None,
            samples: Vec::new(),
        }
    }
}

impl Count {
    pub fn exact(self) -> Option<u64> {
        if let Self::Exact(rows) = self { Some(rows) } else { None }
    }

    pub fn known(self) -> Option<u64> {
        if let Self::Exact(rows) | Self::Estimate(rows) = self { Some(rows) } else { None }
    }

    /// The count and a tenth.
    pub fn ceiling(self) -> Option<u64> {
        self.exact().map(|rows| rows.saturating_add(rows / 10))
    }

    pub fn roughly(self) -> Self {
        self.known().map_or(Self::Unknown, Self::Estimate)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(rows) => write!(f, "{rows}"),
            Self::Estimate(rows) => write!(f, "about {rows}"),
            Self::Unknown => f.write_str("an unknown number of"),
        }
    }
}
