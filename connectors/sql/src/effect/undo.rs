//! Takes a change back from its image, if nothing has touched its rows since.

use super::change::commit;
use super::image::{Changed, Image, Kept, digest, signature};
use super::preview::reading;
use super::reader::Reader;
use super::restore::{conflict, restore};
use super::study::Atlas;
use super::survey::SAMPLES;
use super::target::{Target, values};
use crate::engine::{Key, Row, Text};
use crate::statement::{Dialect, Name, Statement};
use crate::tools::Database;
use gaterook_api::Class;
use gaterook_api::effect::{Count, Impact, Preview, Verb};
use gaterook_core::{Budget, Fault, Output, Permit, Step};
use std::collections::{BTreeSet, HashMap, HashSet};

pub struct Undo(Image);

/// The rows of the image as they are now, by table and key.
type Present = HashMap<(Name, Key), Row>;

impl Changed {
    pub fn target<'a>(&self, atlas: &'a Atlas) -> Result<&'a Target, Fault> {
        match atlas.get(&self.name()) {
            Some(target) if !target.in_scope => Err(Fault::Rejected(format!("{} is now out of scope", self.table))),
            Some(target)
                if signature(target) == self.columns && target.layout.oddity.is_none() && target.key == self.key =>
            {
                Ok(target)
            }
            _ => Err(Fault::Rejected(format!("the table {} has been altered or dropped since", self.table))),
        }
    }
}

impl Undo {
    pub fn new(image: &[u8]) -> Result<Self, Fault> {
        serde_json::from_slice(image).map(Self).map_err(|_| Fault::Invalid("its image cannot be read".into()))
    }

    /// Latest first.
    fn changes(&self) -> impl Iterator<Item = &Changed> + Clone {
        self.0.stages.iter().rev().flatten()
    }

    async fn atlas(&self, database: &Database) -> Result<Atlas, Fault> {
        let mut atlas = Atlas::default();
        for name in self.changes().map(Changed::name).collect::<BTreeSet<_>>() {
            if atlas.add(database, &name).await?.is_some() {
                atlas.add_children(database, &name, false).await?;
            }
        }
        Ok(atlas)
    }

    pub async fn preview(&self, database: &Database, budget: &Budget) -> Result<Preview, Fault> {
        let atlas = self.atlas(database).await?;
        let mut session = reading(database, budget).await?;
        let present = self.check(&atlas, &mut Reader::new(&mut *session, budget, false)).await?;
        let (mut impacts, mut triggers) = (Vec::new(), BTreeSet::new());
        for changed in self.changes() {
            let target = changed.target(&atlas)?;
            let verb = changed.verb.opposite();
            let sample = |Kept(key, old, _): &Kept| {
                let now = |i: usize| {
                    present.get(&(changed.name(), key.clone())).map(|row| target.shown(i, row[i].as_deref()))
                };
                let restored = old.iter().map(|(i, value)| {
                    (*i, now(*i).filter(|_| verb == Verb::Update), Some(target.shown(*i, value.as_deref())))
                });
                let removed =
                    (0..target.width()).filter(|_| verb == Verb::Delete).filter_map(|i| Some((i, Some(now(i)?), None)));
                target.sample(Some(key), restored.chain(removed))
            };
            let samples = changed.rows.iter().take(SAMPLES).map(sample).collect();
            impacts.push(Impact {
                samples,
                ..Impact::new(impacts.len(), &target.layout.shown, verb, Count::Exact(changed.rows.len() as u64))
            });
            triggers.extend(target.triggers_on(verb).chain(target.triggers_on(changed.verb)));
        }
        let no_undo = Some("it is an undo".into());
        Ok(Preview { impacts, triggers: triggers.into_iter().collect(), no_undo, ..Preview::default() })
    }

    pub async fn run(&self, database: &Database, permit: &Permit) -> Result<Output, Fault> {
        let (budget, first): (&Budget, _) = (permit, Statement::of(Class::Write, ""));
        let atlas = budget.limit(self.atlas(database)).await?;
        let begin = database.pool.with((&first, budget), |session, (first, budget)| session.begin(first, budget));
        let ((), mut session) = budget.limit(begin).await?;
        let rows = self.changes().map(|changed| changed.rows.len() as u64).sum();
        let restore = async {
            let mut reader = Reader::new(&mut *session, budget, true);
            reader.hold_still(atlas.all().collect::<Vec<_>>()).await?;
            for setting in self.settings(&atlas, database.pool.dialect()) {
                reader.fetch(setting.into()).await?;
            }
            self.check(&atlas, &mut reader).await?;
            reader.session.written(false).await?;
            let mut expected = rows + self.0.side_effects;
            for stage in self.0.stages.iter().rev() {
                expected += restore(stage, &atlas, &mut reader).await?;
            }
            let written = reader.session.written(true).await?;
            let was_written =
                |table: &&Target| written.iter().any(|it| it.rows > 0 && it.table.as_ref() == Some(&table.layout.root));
            if let Some(child) = atlas.all().filter(|table| is_opaque(table)).find(was_written) {
                return Err(Fault::Rejected(format!(
                    "a row of {} now refers to a row that would go",
                    child.layout.shown
                )));
            }
            let measured: u64 =
                written.iter().map(|written| written.rows - written.inserted.min(written.deleted)).sum();
            permit.terms.tally(budget.limits.max_rows_changed).unforeseen(measured.saturating_sub(expected))
        };
        budget.limit(restore).await?;
        commit(&mut *session, None, permit).await?;
        Ok(Output::Changed(vec![Step { rows_changed: Some(rows), returned: None }]))
    }

    /// So that the server takes back whatever it once held. Each row is checked afterwards.
    fn settings(&self, atlas: &Atlas, dialect: Dialect) -> Vec<&'static str> {
        let has_timestamps =
            self.changes().filter_map(|changed| atlas.get(&changed.name())).any(Target::has_timestamps);
        match dialect {
            Dialect::Postgres => vec!["SET CONSTRAINTS ALL DEFERRED"],
            Dialect::MySql => {
                let mode = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";
                [mode].into_iter().chain(has_timestamps.then_some("SET time_zone = '+00:00'")).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Fails unless each row is as the change left it, and nothing outside the image hangs on what would go.
    async fn check(&self, atlas: &Atlas, reader: &mut Reader<'_>) -> Result<Present, Fault> {
        let (mut present, mut checked) = (Present::new(), HashSet::new());
        for changed in self.changes() {
            let (target, name) = (changed.target(atlas)?, changed.name());
            reader.discreet |= target.masked.contains(&true);
            present.extend(
                reader
                    .rows_by_key(target, &changed.keys(), true)
                    .await?
                    .into_iter()
                    .map(|(key, row)| ((name.clone(), key), row)),
            );
            // Only the last statement that touched a row says how it was left.
            for Kept(key, _, left) in
                changed.rows.iter().filter(|Kept(key, ..)| checked.insert((name.clone(), key.clone())))
            {
                let what = match (left, present.get(&(name.clone(), key.clone())).map(|row| digest(target, row))) {
                    (left, now) if *left == now => continue,
                    (None, _) => "exists again",
                    (_, None) => "has been deleted since",
                    _ => "has changed since",
                };
                return Err(conflict(target, key, what));
            }
        }
        for changed in self.changes().filter(|changed| changed.verb != Verb::Delete) {
            self.check_children(changed, &present, atlas, reader).await?;
        }
        Ok(present)
    }

    async fn check_children(
        &self,
        changed: &Changed,
        present: &Present,
        atlas: &Atlas,
        reader: &mut Reader<'_>,
    ) -> Result<(), Fault> {
        let (target, name) = (changed.target(atlas)?, changed.name());
        let alters = |changed: &Changed, old: &[(usize, Option<Text>)], columns: &[usize]| {
            changed.verb == Verb::Insert || old.iter().any(|(i, _)| columns.contains(i))
        };
        for reference in &target.references {
            let referred = target.positions(&reference.parent_columns).unwrap_or_default();
            let going = changed.rows.iter().filter(|Kept(_, old, _)| alters(changed, old, &referred));
            let tuples: Vec<_> = going
                .filter_map(|Kept(key, ..)| values(present.get(&(name.clone(), key.clone()))?, &referred))
                .collect();
            if tuples.is_empty() {
                continue;
            }
            let child =
                atlas.get(&reference.child()).and_then(|child| Some((child, child.positions(&reference.columns)?)));
            let (child, columns) = child.ok_or_else(|| {
                Fault::Rejected(format!("{} refers to its rows, and cannot be read", reference.table))
            })?;
            if is_opaque(child) {
                continue;
            }
            let own = self.changes().filter(|other| other.name() == child.name());
            let own: HashSet<_> = own
                .flat_map(|other| other.rows.iter().filter(|Kept(_, old, _)| alters(other, old, &columns)))
                .map(|Kept(key, ..)| key)
                .collect();
            let fetched = reader.rows_where(child, child.conditions(&columns, &tuples), true).await?;
            let stranger = fetched
                .rows
                .iter()
                .map(|row| child.key_of(row))
                .find(|key| key.as_ref().is_none_or(|key| !own.contains(key)));
            if stranger.is_some() || !fetched.is_whole() {
                let which = stranger
                    .flatten()
                    .filter(|_| child.in_scope)
                    .map_or(String::new(), |key| format!(" with {}", child.describe_key(&key)));
                return Err(Fault::Rejected(format!(
                    "a row of {}{which} now refers to a row of {} that would go",
                    child.layout.shown, target.layout.shown
                )));
            }
        }
        Ok(())
    }
}

/// Its rows cannot all be read. The server's count of what was written to it tells instead.
fn is_opaque(table: &Target) -> bool {
    table.dialect == Dialect::Postgres && table.layout.oddity.is_some()
}
