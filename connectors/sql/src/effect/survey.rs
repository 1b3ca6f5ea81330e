//! Reads the rows that a statement would change, and follows foreign keys from them.

use super::image::{self, levels};
use super::insert::{self, Newcomers};
use super::reader::Reader;
use super::study::{Reading, Study, is_constant, is_default};
use super::target::{Reaction, Reference, Target, values};
use crate::engine::{Key, Row};
use crate::statement::Dialect;
use crate::statement::form::{Kind, Source};
use gaterook_api::effect::{Count, Impact, MAX_BOUND_ROWS, Sample, Verb};
use gaterook_core::{Fault, sha256};
use std::collections::{BTreeSet, HashSet, VecDeque};

pub const SAMPLES: usize = 3;
/// More rows than this are counted, and not read.
const MAX_ROWS: u64 = 500_000;

pub struct Survey<'s> {
    pub study: &'s Study,
    /// The statement's own first, then the cascades in the order that they were reached.
    pub groups: Vec<Group<'s>>,
    pub newcomers: Option<Newcomers>,
    /// How many rows the statement matches by itself.
    pub matched: u64,
    pub unknown: Vec<String>,
    pub warnings: Vec<String>,
    pub no_undo: Option<String>,
}

/// The rows of one table to which one thing happens.
pub struct Group<'s> {
    pub target: &'s Target,
    pub verb: Verb,
    pub count: Count,
    pub cascade: bool,
    /// As they are now.
    pub rows: Vec<Row>,
    /// Those that change.
    pub columns: BTreeSet<usize>,
    pub samples: Vec<Sample>,
    /// For rows that do not exist yet.
    pub fingerprint: Option<String>,
    /// Where each row's new values start, if they come from other rows and so are bound too.
    pub bound_from: Option<usize>,
    /// How many writes the server will count, as it can update one row by two foreign keys.
    pub writes: u64,
    pub keys: HashSet<Key>,
}

/// Rows that were deleted, or whose columns changed, and to which others may refer.
pub struct Wave<'s> {
    pub target: &'s Target,
    pub rows: Vec<Row>,
    pub changed: Option<BTreeSet<usize>>,
}

impl<'s> Group<'s> {
    pub fn new(target: &'s Target, verb: Verb, count: Count) -> Self {
        let columns = if verb == Verb::Delete { (0..target.width()).collect() } else { BTreeSet::new() };
        let (rows, samples, fingerprint, keys) = Default::default();
        Self {
            target,
            verb,
            count,
            cascade: false,
            rows,
            columns,
            samples,
            fingerprint,
            bound_from: None,
            writes: count.known().unwrap_or(0),
            keys,
        }
    }

    pub fn impact(&self, step: usize) -> Impact {
        let Self { target, verb, count, cascade, .. } = *self;
        let shown = |row: &Row| {
            let old = self.columns.iter().map(|i| (*i, Some(target.shown(*i, row[*i].as_deref())), None));
            target.sample(target.key_of(row).as_deref(), old)
        };
        let samples = if verb == Verb::Delete {
            self.rows.iter().take(SAMPLES).map(shown).collect()
        } else {
            self.samples.clone()
        };
        let is_bound = verb != Verb::Insert
            && count == Count::Exact(self.rows.len() as u64)
            && self.rows.len() as u64 <= MAX_BOUND_ROWS;
        let bound = self.rows.iter().map(|row| {
            let new = self.bound_from.map_or(&[][..], |first| &row[first..]);
            target.key.iter().flatten().chain(&self.columns).map(|i| &row[*i]).chain(new).collect::<Vec<_>>()
        });
        let fingerprint = if is_bound { Some(fingerprint(bound.collect())) } else { self.fingerprint.clone() };
        Impact { cascade, fingerprint, samples, ..Impact::new(step, &target.layout.shown, verb, count) }
    }
}

/// The same for the same rows in any order.
pub fn fingerprint<R: Ord + serde::Serialize>(mut rows: Vec<R>) -> String {
    rows.sort();
    sha256(serde_json::json!(rows).to_string().as_bytes())
}

impl<'s> Survey<'s> {
    pub async fn take(study: &'s Study, reader: &mut Reader<'_>, max_undo_bytes: u32) -> Result<Self, Fault> {
        let (groups, newcomers, matched, unknown, warnings, no_undo) = Default::default();
        let mut survey = Self { study, groups, newcomers, matched, unknown, warnings, no_undo };
        reader.discreet = study.discreet;
        let first = match &study.form.kind {
            Kind::Delete(source) => survey.matching(reader, source, None).await?,
            Kind::Update(source, assignments) => survey.matching(reader, source, Some(assignments)).await?,
            Kind::Insert(form) => insert::survey(&mut survey, reader, form).await?,
        };
        let mut waves = VecDeque::from(first);
        while let Some(wave) = waves.pop_front() {
            for reference in &wave.target.references {
                waves.extend(survey.follow(reader, &wave, reference).await?);
            }
        }
        survey.conclude(max_undo_bytes);
        Ok(survey)
    }

    pub fn cannot_undo(&mut self, why: impl Into<String>) {
        self.no_undo.get_or_insert_with(|| why.into());
    }

    pub fn is_unknown(&mut self, what: String) {
        self.cannot_undo("part of its effect is not known");
        if !self.unknown.contains(&what) {
            self.unknown.push(what);
        }
    }

    pub fn triggers(&self) -> BTreeSet<String> {
        let fired = self.groups.iter().filter(|group| group.count != Count::Exact(0) || !group.cascade);
        fired.flat_map(|group| group.target.triggers_on(group.verb)).collect()
    }

    /// The rows of an UPDATE or a DELETE, found by its own predicate.
    async fn matching(
        &mut self,
        reader: &mut Reader<'_>,
        source: &Source,
        assignments: Option<&[(String, Option<String>)]>,
    ) -> Result<Vec<Wave<'s>>, Fault> {
        let (target, form) = (self.study.target(), &self.study.form);
        let assigned: Vec<_> = assignments
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((target.position(name)?, value.as_deref())))
            .collect();
        let columns: BTreeSet<_> = assigned.iter().map(|(i, _)| *i).collect();
        let referred = |i: &&usize| {
            target
                .references
                .iter()
                .any(|reference| target.positions(&reference.parent_columns).is_some_and(|all| all.contains(i)))
        };
        let referred: BTreeSet<_> = columns.iter().filter(referred).copied().collect();
        // MySQL gives a later assignment the new value of an earlier one.
        let is_plain = |turn: usize, value: &str| {
            let earlier = assigned[..turn].iter().map(|(i, _)| target.layout.columns[*i].name.to_lowercase());
            !is_default(value)
                && (is_constant(value) || self.study.values != Reading::Unsafe)
                && (target.dialect != Dialect::MySql
                    || is_constant(value)
                    || !earlier.into_iter().any(|name| value.to_lowercase().contains(&name)))
        };
        let workable: Vec<_> =
            assigned.iter().enumerate().map(|(turn, (_, value))| value.filter(|value| is_plain(turn, value))).collect();

        let mut list = vec![target.select_list(&form.qualifier)];
        let same = |((i, _), value): (&(usize, _), &Option<&str>)| {
            referred.contains(i).then(|| {
                value.map_or("1 = 0".into(), |value| format!("{}.{} = ({value})", form.qualifier, target.column(*i)))
            })
        };
        let stays: Vec<_> = assigned.iter().zip(&workable).filter_map(same).collect();
        list.extend((!stays.is_empty()).then(|| format!("CASE WHEN {} THEN 1 END", stays.join(" AND "))));
        let first_value = target.width() + list.len();
        let looks_elsewhere =
            source.is_joined || workable.iter().flatten().any(|value| value.to_lowercase().contains("select"));
        let binds_values = looks_elsewhere && !form.is_unsteady;
        let worked_out =
            workable.iter().flatten().filter(|value| (binds_values || !reader.locks) && !is_constant(value));
        list.extend(worked_out.enumerate().map(|(i, value)| format!("({value}) AS gaterook_{i}")));

        let limit = if source.has_limit { String::new() } else { format!("LIMIT {}", MAX_ROWS + 1) };
        let lock = match (reader.lock(target), target.dialect) {
            ("", _) => String::new(),
            (_, Dialect::Postgres) => {
                format!("FOR {}UPDATE OF {}", if assignments.is_some() { "NO KEY " } else { "" }, form.qualifier)
            }
            (lock, _) => lock.into(),
        };
        let rest = format!("FROM {} {}", source.from, source.filter);
        let fetched = reader.fetch(format!("{} SELECT {} {rest} {limit} {lock}", form.with, list.join(", "))).await?;
        let (is_whole, mut count, mut rows) =
            (fetched.is_whole() && fetched.count <= MAX_ROWS, fetched.count, fetched.rows);
        if count > MAX_ROWS && !source.has_limit {
            count =
                reader.count(format!("{} SELECT count(*) FROM (SELECT 1 AS one {rest}) counted", form.with)).await?;
        }
        // A join can find one row many times.
        let mut keys = HashSet::new();
        if source.is_joined || !target.references.is_empty() {
            rows.retain(|row| target.key_of(row).is_none_or(|key| keys.insert(key)));
        }
        let order = target.positions(&source.order).unwrap_or_default();
        let is_in_order = target.key.as_ref().is_some_and(|key| key.iter().all(|i| order.contains(i)));
        let is_cut_anywhere = source.has_limit && source.limit.is_none_or(|limit| count >= limit) && !is_in_order;
        if is_cut_anywhere {
            self.cannot_undo("its LIMIT leaves it to the server which rows it takes; add ORDER BY its key");
        }
        let is_exact = !form.is_random && !is_cut_anywhere && (!source.is_joined || (is_whole && target.key.is_some()));
        self.matched = if is_whole { rows.len() as u64 } else { count };
        let count = if is_exact { Count::Exact(self.matched) } else { Count::Estimate(self.matched) };
        let mut group = Group {
            keys,
            bound_from: binds_values.then_some(first_value),
            ..Group::new(target, if assignments.is_some() { Verb::Update } else { Verb::Delete }, count)
        };

        for row in rows.iter().take(SAMPLES).filter(|_| !reader.locks) {
            let mut worked_out = row[first_value..].iter();
            let field = |((i, typed), value): (&(usize, Option<&str>), &Option<&str>)| {
                let after = match value.filter(|value| !is_constant(value)).and_then(|_| worked_out.next()) {
                    _ if target.is_masked(*i) => "‹masked›".into(),
                    Some(value) if self.study.values == Reading::Clear => target.shown_plain(*i, value.as_deref()),
                    _ => typed.unwrap_or("…").into(),
                };
                (*i, Some(target.shown(*i, row[*i].as_deref())), Some(after))
            };
            group.samples.push(target.sample(target.key_of(row).as_deref(), assigned.iter().zip(&workable).map(field)));
        }
        if !source.has_where && !source.has_limit && !source.is_joined {
            self.warnings.push(format!("it has no WHERE clause, so it takes the whole of {}", target.layout.shown));
        }
        if target.key.iter().flatten().any(|i| columns.contains(i)) {
            self.cannot_undo("it changes the key by which its rows are known");
        }
        if !is_whole {
            rows.truncate(SAMPLES);
            self.cannot_undo("its rows are too many or too large to keep");
        }
        let can_cascade = !target.references.is_empty() && (assignments.is_none() || !referred.is_empty());
        let is_lost = can_cascade && (!is_whole || (!stays.is_empty() && workable.contains(&None)));
        if is_lost {
            self.is_unknown(format!(
                "foreign keys refer to {}, and what follows from them was not worked out",
                target.layout.shown
            ));
        }
        let moves = |row: &&Row| can_cascade && !is_lost && (stays.is_empty() || row[first_value - 1].is_none());
        let wave =
            Wave { target, rows: rows.iter().filter(moves).cloned().collect(), changed: assignments.map(|_| referred) };
        group.columns.extend(columns);
        self.groups.push(Group { rows, ..group });
        Ok(vec![wave])
    }

    async fn follow(
        &mut self,
        reader: &mut Reader<'_>,
        wave: &Wave<'s>,
        reference: &Reference,
    ) -> Result<Option<Wave<'s>>, Fault> {
        let referred = wave.target.positions(&reference.parent_columns).unwrap_or_default();
        let reaction = match &wave.changed {
            None => reference.on_delete,
            Some(changed) if referred.iter().any(|i| changed.contains(i)) => reference.on_update,
            Some(_) => return Ok(None),
        };
        let mut seen = HashSet::new();
        let tuples: Vec<_> = wave
            .rows
            .iter()
            .filter_map(|row| values(row, &referred))
            .filter(|tuple| seen.insert(tuple.clone()))
            .collect();
        let is_idle = reaction == Reaction::Refuse && (reader.locks || tuples.len() as u64 > MAX_BOUND_ROWS);
        if tuples.is_empty() || is_idle {
            return Ok(None);
        }
        let child =
            self.study.atlas.get(&reference.child()).filter(|child| child.in_scope && child.layout.oddity.is_none());
        let Some((child, columns)) = child.and_then(|child| Some((child, child.positions(&reference.columns)?))) else {
            if reaction != Reaction::Refuse {
                self.is_unknown(format!("it cascades to {}, which is out of scope or cannot be read", reference.table));
            }
            return Ok(None);
        };
        let conditions = child.conditions(&columns, &tuples);
        let cleared =
            reference.cleared.as_ref().filter(|_| wave.changed.is_none()).and_then(|names| child.positions(names));
        let columns = cleared.unwrap_or(columns);
        if reaction == Reaction::Refuse {
            let any = reader
                .fetch(format!("SELECT 1 FROM {} WHERE ({}) LIMIT 1", child.quoted(), conditions.join(") OR (")))
                .await?;
            let warning = format!("rows of {} refer to these, so the server may refuse it", child.layout.shown);
            self.warnings.extend((any.count > 0).then_some(warning));
            return Ok(None);
        }

        let verb = if wave.changed.is_none() && reaction == Reaction::Cascade { Verb::Delete } else { Verb::Update };
        let fetched = reader.rows_where(child, conditions, true).await?;
        let (is_whole, mut rows) = (fetched.is_whole(), fetched.rows);
        if fetched.count > 0
            && (wave.changed.is_some()
                || (verb == Verb::Update && child.key.iter().flatten().any(|i| columns.contains(i))))
        {
            self.cannot_undo(format!("it changes a key that rows of {} refer to", child.layout.shown));
        }
        if !is_whole {
            self.cannot_undo("its rows are too many or too large to keep");
            if !child.references.is_empty() {
                self.is_unknown(format!("what follows from the cascade to {} was not worked out", child.layout.shown));
            }
        }
        let at = self
            .groups
            .iter()
            .position(|group| std::ptr::eq(group.target, child) && group.verb == verb)
            .unwrap_or_else(|| {
                self.groups.push(Group { cascade: true, ..Group::new(child, verb, Count::Exact(0)) });
                self.groups.len() - 1
            });
        if reference.is_loose {
            self.cannot_undo(format!("which rows of {} refer to these cannot be told for sure", child.layout.shown));
        }
        let is_sure = self.groups[0].count.exact().is_some() && !reference.is_loose;
        let group = &mut self.groups[at];
        let is_exact =
            is_sure && group.count.exact().is_some() && (group.rows.is_empty() || (is_whole && child.key.is_some()));
        let known_before: HashSet<_> =
            group.rows.iter().filter(|_| child.key.is_none()).map(|row| &row[..child.width()]).collect();
        rows.retain(|row| {
            child
                .key_of(row)
                .map_or_else(|| !known_before.contains(&row[..child.width()]), |key| group.keys.insert(key))
        });
        let added = if is_whole { rows.len() as u64 } else { fetched.count };
        let count = group.count.known().unwrap_or(0) + added;
        group.count = if is_exact { Count::Exact(count) } else { Count::Estimate(count) };
        group.writes += if verb == Verb::Update { fetched.count } else { added };
        for row in rows.iter().take(SAMPLES.saturating_sub(group.samples.len())).filter(|_| verb == Verb::Update) {
            let after = match reaction {
                Reaction::SetNull => "NULL",
                Reaction::SetDefault => "DEFAULT",
                _ => "the new key",
            };
            let fields = columns.iter().map(|i| (*i, Some(child.shown(*i, row[*i].as_deref())), Some(after.into())));
            group.samples.push(child.sample(child.key_of(row).as_deref(), fields));
        }
        group.columns.extend(&columns);
        let onwards = (is_whole && !child.references.is_empty()).then(|| rows.clone());
        group.rows.extend(rows);
        Ok(onwards.map(|rows| Wave {
            target: child,
            rows,
            changed: (verb == Verb::Update).then(|| columns.into_iter().collect()),
        }))
    }

    fn conclude(&mut self, max_undo_bytes: u32) {
        // A row that one key would set to NULL and another deletes is deleted.
        let deleted = |group: &Group<'s>| (group.verb == Verb::Delete).then(|| (group.target, group.keys.clone()));
        for (target, keys) in
            self.groups.iter().filter(|_| self.groups.len() > 1).filter_map(deleted).collect::<Vec<_>>()
        {
            let is_its = |group: &&mut Group<'_>| {
                std::ptr::eq(group.target, target) && group.verb == Verb::Update && group.cascade
            };
            for group in self.groups.iter_mut().filter(is_its).filter(|group| group.count.exact().is_some()) {
                group.rows.retain(|row| target.key_of(row).is_none_or(|key| !keys.contains(&key)));
                group.count = Count::Exact(group.rows.len() as u64);
                let left: HashSet<_> =
                    group.rows.iter().filter_map(|row| Some(target.describe_key(&target.key_of(row)?))).collect();
                group.samples.retain(|sample| sample.key.as_ref().is_none_or(|key| left.contains(key)));
            }
        }
        if let Some(doubt) = &self.study.doubt {
            self.is_unknown(doubt.clone());
        }
        if self.study.sets_off && self.study.target().layout.may_have_unseen_children {
            self.is_unknown("this login cannot see every table of the database, so a cascade may be missed".into());
        }
        if self.study.form.is_random {
            self.cannot_undo("which rows it takes depends on chance");
        }
        let touched = || self.groups.iter().filter(|group| group.count != Count::Exact(0) || !group.cascade);
        let keyless = touched().find(|group| {
            group.target.key.is_none()
                || group.rows.iter().any(|row| group.target.key.iter().flatten().any(|i| row[*i].is_none()))
        });
        let removed: Vec<_> = touched()
            .filter(|group| group.verb == Verb::Delete)
            .flat_map(|group| group.rows.iter().map(|row| (group.target, row)))
            .collect();
        let on_the_way_back = touched()
            .filter(|group| group.verb == Verb::Delete)
            .flat_map(|group| group.target.triggers_on(Verb::Insert));
        let fired = on_the_way_back.map(|trigger| {
            format!("an undo would fire {trigger}, and fails if that keeps a row from coming back as it was")
        });
        self.warnings.extend(fired.collect::<Vec<_>>());
        let why = if let Some(group) = touched().find(|group| !group.target.may(group.verb.opposite())) {
            format!("this login may not {} rows of {}", group.verb.opposite(), group.target.layout.shown)
        } else if let Some(group) = touched().find(|group| group.target.layout.cannot_roll_back) {
            format!("{} has no transactions", group.target.layout.shown)
        } else if let Some(group) = keyless {
            format!("the rows of {} have no usable key", group.target.layout.shown)
        } else if let Some(group) = touched().find(|group| {
            group.rows.iter().flat_map(|row| group.target.inexact(row)).any(|i| group.columns.contains(&i))
        }) {
            format!(
                "a JSON value in {} holds a decimal or a time, which text cannot restore",
                group.target.layout.shown
            )
        } else if touched().map(image::bytes_for).sum::<usize>() > max_undo_bytes as usize {
            format!("its before-images would be larger than max_undo_bytes, which is {max_undo_bytes}")
        } else if levels(&removed).is_none() {
            "the rows that it deletes refer to each other in a circle".into()
        } else {
            return;
        };
        self.cannot_undo(why);
    }
}
