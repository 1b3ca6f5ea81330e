//! What a change keeps so that it can be undone. Its JSON is a stored format.

use super::insert::Newcomers;
use super::reader::Reader;
use super::survey::{Group, Survey};
use super::target::{Target, values};
use crate::engine::{Key, Row, Text, Written};
use crate::statement::form::{Kind, OnConflict};
use crate::statement::{Dialect, Name};
use gaterook_api::effect::Verb;
use gaterook_core::{Fault, sha256};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

#[derive(Default, Serialize, Deserialize)]
pub struct Image {
    /// One for each statement.
    pub stages: Vec<Vec<Changed>>,
    /// How many rows its triggers wrote. The undo may set off as many again.
    pub side_effects: u64,
}

/// The rows of one table to which one thing happened.
#[derive(Serialize, Deserialize)]
pub struct Changed {
    pub schema: String,
    pub table: String,
    /// Each one's name and type.
    pub columns: Vec<(String, String)>,
    pub key: Option<Vec<usize>>,
    pub verb: Verb,
    pub cascade: bool,
    /// The columns that the statement itself set.
    pub assigned: Vec<usize>,
    pub rows: Vec<Kept>,
}

/// A row's key; the old value of each column that changed, by position; and a digest of the row as it was left.
#[derive(Serialize, Deserialize)]
pub struct Kept(pub Key, pub Vec<(usize, Option<Text>)>, pub Option<String>);

/// What the server said of a statement that has just run.
pub struct Report<'a> {
    pub rows: u64,
    pub altered: Option<u64>,
    /// By how many rows its table grew, where nothing else says which rows are new.
    pub growth: Option<i64>,
    pub returned_keys: Option<Vec<Row>>,
    pub written: &'a [Written],
}

impl Changed {
    pub fn name(&self) -> Name {
        Name::exactly(&self.schema, &self.table)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.rows.iter().map(|Kept(key, ..)| key.clone()).collect()
    }

    /// A later statement's triggers can alter a row again.
    pub async fn refresh(&mut self, target: &Target, reader: &mut Reader<'_>) -> Result<(), Fault> {
        let now: HashMap<_, _> = reader.rows_by_key(target, &self.keys(), false).await?.into_iter().collect();
        for Kept(key, _, left) in self.rows.iter_mut().filter(|Kept(.., left)| left.is_some()) {
            now.get(key).inspect(|row| *left = Some(digest(target, row)));
        }
        Ok(())
    }
}

pub fn signature(target: &Target) -> Vec<(String, String)> {
    target.layout.columns.iter().map(|column| (column.name.clone(), column.type_name.clone())).collect()
}

pub fn digest(target: &Target, row: &Row) -> String {
    let mut digest = sha256(&serde_json::to_vec(&row[..target.width()]).unwrap_or_default());
    digest.truncate(32);
    digest
}

/// About how much of an image a group takes, with room for a tenth more rows.
pub fn bytes_for(group: &Group<'_>) -> usize {
    const EACH_ROW: usize = 48;
    let escaped = |text: &Text| {
        text.len()
            + text.bytes().map(|byte| if byte < b' ' { 5 } else { usize::from(b"\"\\".contains(&byte)) }).sum::<usize>()
    };
    let cells = |row: &Row| {
        group
            .target
            .key
            .iter()
            .flatten()
            .chain(&group.columns)
            .map(|i| row[*i].as_ref().map_or(0, escaped) + 10)
            .sum::<usize>()
    };
    let rows = match group.verb {
        Verb::Insert => group.count.known().unwrap_or(0) as usize * 2 * EACH_ROW,
        _ => group.rows.iter().map(|row| cells(row) + EACH_ROW).sum(),
    };
    rows + rows / 10
        + group.target.layout.columns.iter().map(|column| column.name.len() + column.type_name.len() + 8).sum::<usize>()
        + 200
}

/// Reads the surveyed rows again and keeps what differs. None if the statement changed a row that was not surveyed.
pub async fn capture(
    survey: &Survey<'_>,
    reader: &mut Reader<'_>,
    report: Report<'_>,
) -> Result<Option<Vec<Changed>>, Fault> {
    let (own, mut stage, mut rewritten) = (survey.study.target(), Vec::new(), 0);
    let (mut surveyed, mut conflicting) = (HashSet::new(), 0);
    let replaces = matches!(&survey.study.form.kind, Kind::Insert(insert) if insert.conflict.as_ref().is_some_and(|c| c.action == OnConflict::Replace));
    for group in survey.groups.iter().filter(|group| !group.rows.is_empty()) {
        let target = group.target;
        let Some(keys) = group.rows.iter().map(|row| target.key_of(row)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let mut now: HashMap<_, _> = reader.rows_by_key(target, &keys, false).await?.into_iter().collect();
        let (mut updated, mut deleted) = (Vec::new(), Vec::new());
        for (key, before) in keys.into_iter().zip(&group.rows) {
            if std::ptr::eq(target, own) && survey.newcomers.is_some() {
                conflicting += u64::from(surveyed.insert(key.clone()));
            }
            let old = |i: usize| (i, before[i].clone());
            match now.remove(&key) {
                None if group.verb == Verb::Update && !replaces => return Ok(None),
                None => deleted.push(Kept(key, (0..target.width()).map(old).collect(), None)),
                Some(after) => {
                    rewritten += u64::from(!group.cascade && after[target.width()] != before[target.width()]);
                    if after[..target.width()] != before[..target.width()] {
                        let differs = |i: &usize| after[*i] != before[*i] || target.layout.columns[*i].refreshes;
                        updated.push(Kept(
                            key,
                            (0..target.width()).filter(differs).map(old).collect(),
                            Some(digest(target, &after)),
                        ));
                    }
                }
            }
        }
        stage.extend([
            Changed {
                assigned: group.columns.iter().copied().collect(),
                ..changed(target, Verb::Update, group.cascade || group.verb == Verb::Delete, updated)
            },
            changed(target, Verb::Delete, group.cascade, deleted),
        ]);
    }

    let mut newcomers = match (&survey.newcomers, report.returned_keys, own.key.as_deref()) {
        (None, ..) => Vec::new(),
        (Some(Newcomers::Returned), Some(keys), _) => {
            let Some(keys) = keys.into_iter().map(|key| key.into_iter().collect()).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            let rows = reader.rows_by_key(own, &keys, false).await?;
            if rows.len() != keys.iter().collect::<HashSet<_>>().len() {
                return Ok(None);
            }
            rows
        }
        (Some(Newcomers::Matching(conditions, before)), ..) => {
            surveyed.extend(before.iter().filter_map(|row| own.key_of(row)));
            keyed(own, reader.rows_where(own, conditions.clone(), false).await?.rows)
        }
        (Some(Newcomers::Numbered), _, Some(&[key])) => {
            let first = format!("{0} >= LAST_INSERT_ID() ORDER BY {0} LIMIT {1}", own.column(key), report.rows);
            keyed(own, reader.rows_where(own, vec![first], false).await?.rows)
        }
        _ => return Ok(None),
    };
    newcomers.retain(|(key, _)| surveyed.insert(key.clone()));
    let inserted: Vec<_> =
        newcomers.into_iter().map(|(key, row)| Kept(key, Vec::new(), Some(digest(own, &row)))).collect();
    stage.push(changed(own, Verb::Insert, false, inserted));
    stage.retain(|changed| !changed.rows.is_empty());

    let own_rows = |verb| {
        let is_own = |changed: &&Changed| {
            changed.verb == verb && (&changed.schema, &changed.table) == (&own.layout.schema, &own.layout.name)
        };
        stage.iter().filter(is_own).map(|changed| changed.rows.len() as u64).sum::<u64>()
    };
    let (inserted, updated) = (own_rows(Verb::Insert), own_rows(Verb::Update));
    let is_all = match (&survey.study.form.kind, own.dialect) {
        (Kind::Delete(_), _) => report.rows <= own_rows(Verb::Delete),
        (Kind::Update(..), Dialect::Postgres) => report.rows <= rewritten,
        (Kind::Update(..), Dialect::MySql) => report.altered.is_some_and(|altered| altered <= updated),
        (Kind::Update(..), _) => report.rows <= survey.matched,
        // Otherwise a row that another session had just inserted was updated.
        (Kind::Insert(_), Dialect::Postgres) => {
            inserted
                <= report
                    .written
                    .iter()
                    .filter(|written| written.table.as_ref() == Some(&own.layout.root))
                    .map(|written| written.inserted)
                    .sum()
        }
        (Kind::Insert(insert), Dialect::MySql) => match insert.conflict.as_ref().map(|conflict| &conflict.action) {
            None | Some(OnConflict::Skip) => report.rows == inserted,
            // It counts a row that it met once, and again if that changed. A key that is repeated counts more.
            Some(_) if survey.groups[0].count.exact().is_none() => true,
            Some(_) => survey.groups[0].count.exact() == Some(inserted) && report.rows <= inserted + 2 * conflicting,
        },
        (Kind::Insert(_), _) => {
            report.growth.is_none_or(|growth| inserted as i64 - own_rows(Verb::Delete) as i64 <= growth)
        }
    };
    Ok(is_all.then_some(stage))
}

fn keyed(target: &Target, rows: Vec<Row>) -> Vec<(Key, Row)> {
    rows.into_iter().filter_map(|row| Some((target.key_of(&row)?, row))).collect()
}

fn changed(target: &Target, verb: Verb, cascade: bool, rows: Vec<Kept>) -> Changed {
    Changed {
        schema: target.layout.schema.clone(),
        table: target.layout.name.clone(),
        columns: signature(target),
        key: target.key.clone(),
        verb,
        cascade,
        assigned: Vec::new(),
        rows,
    }
}

/// For each row, how many of the others stand above it by foreign keys. None if some refer to each other in a circle.
pub fn levels(rows: &[(&Target, &Row)]) -> Option<Vec<usize>> {
    // Keys may match in any case.
    let folded = |row: &Row, columns: &[usize]| Some(values(row, columns)?.join("\0").to_lowercase());
    let mut tables: Vec<&Target> = Vec::new();
    rows.iter().for_each(|(target, _)| {
        tables.extend((!tables.iter().any(|known| std::ptr::eq(*known, *target))).then_some(*target))
    });
    let of = |table| {
        rows.iter()
            .enumerate()
            .filter(move |(_, (target, _))| std::ptr::eq(*target, table))
            .map(|(at, (_, row))| (at, *row))
    };

    let (mut children, mut waits) = (vec![Vec::new(); rows.len()], vec![0_usize; rows.len()]);
    for (parent, reference) in
        tables.iter().flat_map(|parent| parent.references.iter().map(move |reference| (*parent, reference)))
    {
        let Some(child) = tables.iter().find(|table| table.name() == reference.child()) else { continue };
        let (referred, referring) =
            (parent.positions(&reference.parent_columns)?, child.positions(&reference.columns)?);
        let parents: HashMap<_, _> = of(parent).filter_map(|(at, row)| Some((folded(row, &referred)?, at))).collect();
        for (at, above) in of(*child)
            .filter_map(|(at, row)| Some((at, *parents.get(&folded(row, &referring)?)?)))
            .filter(|(at, above)| at != above)
        {
            children[above].push(at);
            waits[at] += 1;
        }
    }
    let (mut levels, mut ready) =
        (vec![0; rows.len()], (0..rows.len()).filter(|at| waits[*at] == 0).collect::<Vec<_>>());
    while let Some(at) = ready.pop() {
        for &child in &children[at] {
            levels[child] = levels[child].max(levels[at] + 1);
            waits[child] -= 1;
            ready.extend((waits[child] == 0).then_some(child));
        }
    }
    waits.iter().all(|waits| *waits == 0).then_some(levels)
}
