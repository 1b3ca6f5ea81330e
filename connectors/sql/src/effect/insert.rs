//! The rows that an INSERT would add, and those that it would meet.

use super::reader::Reader;
use super::study::{Reading, is_constant, is_default};
use super::survey::{Group, SAMPLES, Survey, Wave, fingerprint};
use super::target::Target;
use crate::engine::{Row, Text};
use crate::statement::Dialect;
use crate::statement::form::{Conflict, Insert, Inserted, OnConflict};
use gaterook_api::effect::{Count, MAX_BOUND_ROWS, Verb};
use gaterook_core::Fault;
use std::collections::{BTreeSet, HashSet};

/// Conditions for one query.
const AT_ONCE: usize = 200;

/// How the rows that it added can be found afterwards.
pub enum Newcomers {
    Returned,
    /// MySQL has no RETURNING. These conditions find them, along with the rows that met them already.
    Matching(Vec<String>, Vec<Row>),
    /// By the AUTO_INCREMENT key.
    Numbered,
}

/// A row that has one of the keys to be inserted.
struct Met {
    row: Row,
    /// Which of the new rows meets it.
    by: Text,
    is_by_primary_key: bool,
}

struct Values<'a> {
    target: &'a Target,
    columns: Vec<usize>,
    rows: &'a [Vec<String>],
}

pub async fn survey<'s>(
    survey: &mut Survey<'s>,
    reader: &mut Reader<'_>,
    insert: &Insert,
) -> Result<Vec<Wave<'s>>, Fault> {
    let (study, target) = (survey.study, survey.study.target());
    let all =
        (0..target.width()).filter(|i| target.dialect != Dialect::Sqlite || !target.layout.columns[*i].is_computed);
    let columns = target.positions(&insert.columns).filter(|named| !named.is_empty()).unwrap_or_else(|| all.collect());
    let (mut added, rows) = (
        Group::new(target, Verb::Insert, Count::Unknown),
        match &insert.rows {
            Inserted::Values(rows) => rows.as_slice(),
            Inserted::Query(_) => &[],
        },
    );
    let values = Values { target, columns, rows };
    match &insert.rows {
        Inserted::Values(_) => {
            added.count = Count::Exact(rows.len() as u64);
            let typed = |(i, value): (&usize, &String)| {
                (*i, None, Some(if target.is_masked(*i) { "‹masked›".into() } else { value.clone() }))
            };
            added.samples = rows
                .iter()
                .take(SAMPLES)
                .map(|row| target.sample(None, values.columns.iter().zip(row).map(typed)))
                .collect();
        }
        Inserted::Query(_) if study.values == Reading::Unsafe => {
            survey.unknown.push("its rows cannot be counted by a harmless read".into());
        }
        Inserted::Query(query) => {
            // Each row is counted as it comes, since a derived table cannot have two columns of one name.
            let source = reader.fetch(format!("{} {query}", study.form.with)).await?;
            added.count = if study.form.is_random { Count::Estimate(source.count) } else { Count::Exact(source.count) };
            let shown =
                |(i, value): (&usize, &Option<Text>)| (*i, None, Some(target.shown_plain(*i, value.as_deref())));
            let clear = source.rows.iter().take(SAMPLES).filter(|_| study.values == Reading::Clear);
            added.samples = clear.map(|row| target.sample(None, values.columns.iter().zip(row).map(shown))).collect();
            let is_steady = source.is_whole() && source.count <= MAX_BOUND_ROWS && !study.form.is_unsteady;
            added.fingerprint = (is_steady && insert.conflict.is_none()).then(|| fingerprint(source.rows));
        }
    }
    added.writes = added.count.known().unwrap_or(0);

    let uniques =
        insert.conflict.as_ref().and_then(|conflict| values.uniques(conflict, study.values != Reading::Unsafe));
    let met = match &uniques {
        Some(uniques) => values.meet(reader, &study.form.with, uniques).await?,
        None => Vec::new(),
    };
    survey.newcomers = match target.dialect {
        Dialect::MySql => values.newcomers(reader, insert.conflict.is_some()).await?,
        _ => Some(Newcomers::Returned),
    };
    if survey.newcomers.is_none() {
        survey.cannot_undo("the server does not say which rows it inserts, and their keys are not written out");
    }
    let Some(conflict) = &insert.conflict else {
        survey.groups.push(added);
        return Ok(Vec::new());
    };

    let met_by = met.iter().map(|met| &met.by).collect::<HashSet<_>>().len();
    let is_exact = conflict.is_by_key
        && uniques.as_ref().is_some_and(|uniques| !values.repeats_a_key(uniques))
        && (conflict.action == OnConflict::Replace || met_by == met.len());
    let count = |rows: usize| if is_exact { Count::Exact(rows as u64) } else { Count::Estimate(rows as u64) };
    if uniques.is_none() && conflict.action != OnConflict::Skip {
        survey.is_unknown(format!("which rows of {} it would meet and alter was not worked out", target.layout.shown));
    }
    let (kept, gone): (Vec<_>, Vec<_>) =
        met.into_iter().partition(|met| met.is_by_primary_key || conflict.action != OnConflict::Replace);
    let new = added.count.known().map(|all| {
        (all as usize).saturating_sub(if conflict.action == OnConflict::Replace { kept.len() } else { met_by })
    });
    added.count = new.map_or(Count::Unknown, count);
    let is_met = |row: usize| kept.iter().any(|met| met.by == row.to_string());
    added.samples = std::mem::take(&mut added.samples)
        .into_iter()
        .enumerate()
        .filter(|(row, _)| !is_met(*row))
        .map(|(_, it)| it)
        .collect();
    survey.groups.push(added);

    let changed: BTreeSet<_> = match &conflict.action {
        OnConflict::Skip => return Ok(Vec::new()),
        OnConflict::Update(names) => target.positions(names).unwrap_or_default().into_iter().collect(),
        OnConflict::Replace => (0..target.width()).collect(),
    };
    let mut waves = Vec::new();
    for (verb, met) in [(Verb::Update, kept), (Verb::Delete, gone)] {
        let rows: Vec<_> = met.into_iter().map(|met| met.row).collect();
        let mut group = Group { cascade: rows.is_empty(), ..Group::new(target, verb, count(rows.len())) };
        for row in rows.iter().take(SAMPLES) {
            let fields = changed.iter().map(|i| (*i, Some(target.shown(*i, row[*i].as_deref())), Some("…".into())));
            group.samples.push(target.sample(target.key_of(row).as_deref(), fields));
        }
        group.keys = rows.iter().filter_map(|row| target.key_of(row)).collect();
        group.columns.extend(&changed);
        if conflict.action == OnConflict::Replace {
            group.writes *= 2;
            waves.push(Wave { target, rows: rows.clone(), changed: None });
        } else if !rows.is_empty() {
            let referred =
                target.references.iter().filter_map(|reference| target.positions(&reference.parent_columns)).flatten();
            if referred.chain(target.key.iter().flatten().copied()).any(|i| changed.contains(&i)) {
                survey.is_unknown(format!(
                    "it may change a key of {}, and what follows was not worked out",
                    target.layout.shown
                ));
            }
        }
        survey.groups.push(Group { rows, ..group });
    }
    Ok(waves)
}

impl Values<'_> {
    fn value<'r>(&self, row: &'r [String], column: usize) -> Option<&'r str> {
        let value = row.get(self.columns.iter().position(|given| *given == column)?)?;
        let is_zero = value == "0" && self.target.dialect == Dialect::MySql;
        let is_left_to_the_server = is_default(value) || (self.target.layout.columns[column].counts_up && is_zero);
        Some(value.as_str()).filter(|value| !is_left_to_the_server && !value.eq_ignore_ascii_case("NULL"))
    }

    /// The unique keys on which its rows could meet others. None if they cannot all be checked.
    fn uniques(&self, conflict: &Conflict, may_evaluate: bool) -> Option<Vec<Vec<usize>>> {
        let (target, layout) = (self.target, &self.target.layout);
        let all: Vec<_> = match &conflict.columns {
            Some(named) => vec![target.positions(named)?],
            None => layout.uniques.iter().map(|names| target.positions(names.as_ref()?)).collect::<Option<_>>()?,
        };
        let is_checkable = |row: &Vec<String>, i: &usize| match self.value(row, *i) {
            Some(value) => may_evaluate || is_constant(value),
            // It is then NULL or a new number, and meets nothing.
            None => {
                !layout.columns[*i].is_computed && (!layout.columns[*i].has_default || layout.columns[*i].counts_up)
            }
        };
        let is_the_same = |key: &Vec<String>, named: &Vec<String>| {
            let set = |names| target.positions(names).map(BTreeSet::from_iter);
            set(key) == set(named)
        };
        let is_named = |named| layout.uniques.iter().flatten().any(|key| is_the_same(key, named));
        let is_plain = conflict.columns.as_ref().is_none_or(is_named) && !target.rewrites_new_rows();
        (is_plain
            && !self.rows.is_empty()
            && self.rows.iter().all(|row| all.iter().flatten().all(|i| is_checkable(row, i))))
        .then(|| all.clone())
    }

    fn condition(&self, row: &[String], key: &[usize]) -> Option<String> {
        let equalities = key.iter().map(|i| {
            let (value, type_name) = (self.value(row, *i)?, &self.target.layout.columns[*i].type_name);
            // The column would round it.
            let is_rounded =
                ["numeric(", "decimal(", "timestamp(", "datetime"].iter().any(|start| type_name.starts_with(start));
            Some(match self.target.dialect != Dialect::Sqlite && is_rounded && !type_name.contains("unsigned") {
                true => format!("t.{} = CAST(({value}) AS {type_name})", self.target.column(*i)),
                false => format!("t.{} = ({value})", self.target.column(*i)),
            })
        });
        Some(equalities.collect::<Option<Vec<_>>>()?.join(" AND "))
    }

    fn any_condition(&self, row: &[String], keys: &[Vec<usize>]) -> String {
        keys.iter()
            .filter_map(|key| self.condition(row, key))
            .reduce(|a, b| format!("{a} OR {b}"))
            .unwrap_or("1 = 0".into())
    }

    fn repeats_a_key(&self, uniques: &[Vec<usize>]) -> bool {
        let spelt = |row: &Vec<String>, key: &Vec<usize>| {
            key.iter()
                .map(|i| Some(self.value(row, *i)?.trim_matches(['\'', ' ']).to_lowercase()))
                .collect::<Option<Vec<_>>>()
        };
        uniques.iter().any(|key| {
            let mut seen = HashSet::new();
            // A collation may take an accented letter for another.
            let is_foreign = |tuple: &[String]| {
                self.target.dialect == Dialect::MySql && self.rows.len() > 1 && !tuple.concat().is_ascii()
            };
            self.rows.iter().filter_map(|row| spelt(row, key)).any(|tuple| is_foreign(&tuple) || !seen.insert(tuple))
        })
    }

    async fn meet(&self, reader: &mut Reader<'_>, with: &str, uniques: &[Vec<usize>]) -> Result<Vec<Met>, Fault> {
        let (target, mut met, mut seen) = (self.target, Vec::new(), HashSet::new());
        let numbered: Vec<_> = self.rows.iter().enumerate().collect();
        for rows in numbered.chunks(AT_ONCE) {
            let which = |keys: &[Vec<usize>]| {
                let cases: String =
                    rows.iter().map(|(i, row)| format!("WHEN {} THEN {i} ", self.any_condition(row, keys))).collect();
                format!("CASE {cases}END")
            };
            let any = rows.iter().map(|(_, row)| self.any_condition(row, uniques)).collect::<Vec<_>>().join(" OR ");
            let list = format!("{}, {}, {}", target.select_list("t"), which(uniques), which(target.key.as_slice()));
            let query = format!("{with} SELECT {list} FROM {} t WHERE {any} {}", target.quoted(), reader.lock(target));
            let fetched = Some(reader.fetch(query).await?).filter(|fetched| fetched.is_whole());
            for mut row in
                fetched.ok_or_else(|| Fault::Rejected("the rows that it meets are too large to hold".into()))?.rows
            {
                let (is_by_primary_key, by) = (row.pop().flatten().is_some(), row.pop().flatten().unwrap_or_default());
                met.extend(seen.insert(row.clone()).then_some(Met { row, by, is_by_primary_key }));
            }
        }
        Ok(met)
    }

    async fn newcomers(&self, reader: &mut Reader<'_>, may_skip: bool) -> Result<Option<Newcomers>, Fault> {
        let target = self.target;
        let uniques = target.layout.uniques.iter().flatten().filter_map(|names| target.positions(names));
        let is_written_out = |key: &Vec<usize>| {
            self.rows.iter().all(|row| key.iter().all(|i| self.value(row, *i).is_some_and(is_constant)))
        };
        if let Some(key) = uniques.into_iter().find(|key| !self.rows.is_empty() && is_written_out(key)) {
            let any = |rows: &[Vec<String>]| {
                rows.iter().filter_map(|row| self.condition(row, &key)).collect::<Vec<_>>().join(" OR ")
            };
            let conditions: Vec<_> = self.rows.chunks(AT_ONCE).map(any).collect();
            let before = reader.rows_where(target, conditions.clone(), false).await?;
            return Ok(before.is_whole().then_some(Newcomers::Matching(conditions, before.rows)));
        }
        let is_left_out = |i: usize| {
            !self.columns.contains(&i)
                || (!self.rows.is_empty() && self.rows.iter().all(|row| self.value(row, i).is_none()))
        };
        let is_numbered =
            matches!(target.key.as_deref(), Some(&[i]) if target.layout.columns[i].counts_up && is_left_out(i));
        // Other sessions' numbers can fall among those of an INSERT … SELECT.
        Ok((is_numbered && !may_skip && !self.rows.is_empty()).then_some(Newcomers::Numbered))
    }
}
