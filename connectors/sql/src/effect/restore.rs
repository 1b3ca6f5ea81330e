//! The statements that put one statement's rows back.

use super::image::{Changed, Kept, levels};
use super::reader::Reader;
use super::study::Atlas;
use super::target::Target;
use crate::engine::{Key, Row, Text};
use crate::statement::Dialect;
use gaterook_api::effect::Verb;
use gaterook_core::Fault;
use std::collections::{BTreeMap, HashMap};

/// For one INSERT, well under any server's limit on a message.
const STATEMENT_BYTES: usize = 512 << 10;

/// What it updated comes before what it deleted, which may need a unique value back, and what its cascades updated
/// comes after, as that needs its parents. Returns how many rows had to be written a second time.
pub async fn restore(stage: &[Changed], atlas: &Atlas, reader: &mut Reader<'_>) -> Result<u64, Fault> {
    let of = |verb| stage.iter().filter(move |changed| changed.verb == verb);
    let (mut inserted, mut deleted) = (Vec::new(), Vec::new());
    for changed in of(Verb::Insert) {
        let target = changed.target(atlas)?;
        inserted.extend(
            reader.rows_by_key(target, &changed.keys(), false).await?.into_iter().map(|(_, row)| (target, row)),
        );
    }
    for changed in of(Verb::Delete) {
        let target = changed.target(atlas)?;
        deleted.extend(
            changed.rows.iter().map(|Kept(_, old, _)| (target, old.iter().map(|(_, value)| value.clone()).collect())),
        );
    }

    for (target, rows) in in_order(&inserted).into_iter().rev() {
        let keys: Vec<_> = rows.iter().filter_map(|row| target.key_of(row)).collect();
        for condition in by_key(target, &keys).collect::<Vec<_>>() {
            reader.fetch(format!("DELETE FROM {} WHERE {condition}", target.quoted())).await?;
        }
    }
    for changed in of(Verb::Update).filter(|changed| !changed.cascade) {
        update(changed.target(atlas)?, &changed.rows, reader).await?;
    }
    for statement in
        in_order(&deleted).into_iter().flat_map(|(target, rows)| inserts(target, &rows)).collect::<Vec<_>>()
    {
        reader.fetch(statement).await?;
    }
    for changed in of(Verb::Update).filter(|changed| changed.cascade) {
        update(changed.target(atlas)?, &changed.rows, reader).await?;
    }

    let mut rewritten = 0;
    for changed in stage {
        let target = changed.target(atlas)?;
        let mut wrong = differences(changed, target, reader).await?;
        // A trigger takes a row that comes back for a new one, and may stamp it or add to it.
        if changed.verb == Verb::Delete && !wrong.is_empty() && target.may(Verb::Update) {
            update(target, &wrong, reader).await?;
            (rewritten, wrong) = (rewritten + wrong.len() as u64, differences(changed, target, reader).await?);
        }
        let is_the_triggers = |i: usize| {
            let was_set = changed.verb == Verb::Delete || changed.assigned.contains(&i);
            (target.holds_times(i) || !was_set)
                && (!target.layout.triggers.is_empty() || target.dialect == Dialect::MySql && !was_set)
        };
        for Kept(key, old, _) in &wrong {
            if let Some((i, _)) = old.iter().find(|(i, _)| !is_the_triggers(*i)) {
                return Err(conflict(
                    target,
                    key,
                    &format!("did not get its {} back exactly", target.layout.columns[*i].name),
                ));
            }
        }
    }
    Ok(rewritten)
}

/// The old values that the rows do not have yet.
async fn differences(changed: &Changed, target: &Target, reader: &mut Reader<'_>) -> Result<Vec<Kept>, Fault> {
    let now: HashMap<_, _> = reader.rows_by_key(target, &changed.keys(), false).await?.into_iter().collect();
    let mut wrong = Vec::new();
    for Kept(key, old, _) in &changed.rows {
        match (now.get(key), changed.verb) {
            (None, Verb::Insert) => {}
            (Some(_), Verb::Insert) => return Err(conflict(target, key, "could not be removed")),
            (None, _) => return Err(conflict(target, key, "did not come back")),
            (Some(row), _) => {
                let old: Vec<_> = old.iter().filter(|(i, value)| row[*i] != *value).cloned().collect();
                wrong.extend((!old.is_empty()).then(|| Kept(key.clone(), old, None)));
            }
        }
    }
    Ok(wrong)
}

/// A row may need a unique value that another has yet to give up, so one that is refused gets another turn.
async fn update(target: &Target, rows: &[Kept], reader: &mut Reader<'_>) -> Result<(), Fault> {
    let unique: Vec<_> =
        target.layout.uniques.iter().flatten().filter_map(|names| target.positions(names)).flatten().collect();
    let takes_turns = rows.len() > 1 && rows.iter().any(|Kept(_, old, _)| old.iter().any(|(i, _)| unique.contains(i)));
    let mut left = updates(target, rows);
    while !left.is_empty() {
        let (tried, mut refusal) = (left.len(), None);
        for statement in std::mem::take(&mut left) {
            if takes_turns {
                reader.session.mark().await?;
            }
            match reader.fetch(statement.clone()).await {
                Err(fault @ Fault::Rejected(_)) if takes_turns => {
                    reader.session.rewind().await.or(Err(fault.clone()))?;
                    refusal = Some(fault);
                    left.push(statement);
                }
                done => drop(done?),
            }
        }
        left.reverse();
        refusal.filter(|_| left.len() == tried).map_or(Ok(()), Err)?;
    }
    Ok(())
}

pub fn conflict(target: &Target, key: &[Text], what: &str) -> Fault {
    Fault::Rejected(format!("the row of {} with {} {what}", target.layout.shown, target.describe_key(key)))
}

/// Parents before their children, in runs of one table. Rows in a circle stay as they came, for the server to judge.
fn in_order<'a>(rows: &'a [(&'a Target, Row)]) -> Vec<(&'a Target, Vec<&'a Row>)> {
    let rows: Vec<_> = rows.iter().map(|(target, row)| (*target, row)).collect();
    let mut ranked: Vec<_> = levels(&rows).unwrap_or_else(|| vec![0; rows.len()]).into_iter().zip(rows).collect();
    ranked.sort_by_key(|(level, _)| *level);
    let runs = ranked
        .chunk_by(|(level, (target, _)), (next_level, (next, _))| level == next_level && std::ptr::eq(*target, *next));
    runs.map(|run| (run[0].1.0, run.iter().map(|(_, (_, row))| *row).collect())).collect()
}

fn by_key(target: &Target, keys: &[Key]) -> impl Iterator<Item = String> {
    target.conditions(target.key.as_deref().unwrap_or_default(), keys).into_iter()
}

/// Rows that get the same values back share a statement. The last that was changed goes first, so that a unique
/// value is free again before it is needed.
fn updates(target: &Target, rows: &[Kept]) -> Vec<String> {
    let (mut turns, mut alike) = (HashMap::new(), BTreeMap::<usize, (String, Vec<Key>)>::new());
    for Kept(key, old, _) in rows.iter().rev() {
        let settable = old.iter().filter(|(i, _)| !target.layout.columns[*i].is_computed);
        let list = settable
            .map(|(i, value)| format!("{} = {}", target.column(*i), target.literal(*i, value.as_deref())))
            .collect::<Vec<_>>()
            .join(", ");
        let turn = *turns.entry(list.clone()).or_insert(alike.len());
        alike.entry(turn).or_insert((list, Vec::new())).1.push(key.clone());
    }
    let statements = |(list, mut keys): (String, Vec<_>)| {
        keys.reverse();
        by_key(target, &keys)
            .map(|condition| format!("UPDATE {} SET {list} WHERE {condition}", target.quoted()))
            .collect::<Vec<_>>()
    };
    alike.into_values().filter(|(list, _)| !list.is_empty()).flat_map(statements).collect()
}

fn inserts(target: &Target, rows: &[&Row]) -> Vec<String> {
    let columns: Vec<_> = (0..target.width()).filter(|i| !target.layout.columns[*i].is_computed).collect();
    let list = |item: &dyn Fn(usize) -> String| columns.iter().map(|i| item(*i)).collect::<Vec<_>>().join(", ");
    let overriding = if target.dialect == Dialect::Postgres { " OVERRIDING SYSTEM VALUE" } else { "" };
    let opening = format!("INSERT INTO {} ({}){overriding} VALUES ", target.quoted(), list(&|i| target.column(i)));
    let mut statements = Vec::<String>::new();
    for row in rows {
        let values = format!("({})", list(&|i| target.literal(i, row[i].as_deref())));
        match statements.last_mut().filter(|last| last.len() + values.len() < STATEMENT_BYTES) {
            Some(last) => *last += &format!(", {values}"),
            None => statements.push(format!("{opening}{values}")),
        }
    }
    statements
}
