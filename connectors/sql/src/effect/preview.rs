//! What a change would do, worked out by reading alone.

use super::reader::Reader;
use super::study::{Atlas, Study};
use super::survey::Survey;
use super::target::{Reaction, Target};
use crate::engine::Lease;
use crate::statement::form::{Inserted, Kind};
use crate::statement::{Dialect, Rollback, Statement};
use crate::tools::Database;
use gaterook_api::Class;
use gaterook_api::effect::{Count, Impact, Preview, Verb};
use gaterook_core::{Budget, Fault};
use std::collections::BTreeSet;

/// A table that the catalogue puts above this is not counted.
const COUNTED_UP_TO: u64 = 100_000;

struct Previewer<'a> {
    database: &'a Database,
    budget: &'a Budget,
    preview: Preview,
    /// The tables that earlier statements change. None if they could be any.
    changed: Option<BTreeSet<String>>,
}

pub async fn preview(database: &Database, statements: &[Statement], budget: &Budget) -> Preview {
    let mut previewer = Previewer { database, budget, preview: Preview::default(), changed: Some(BTreeSet::new()) };
    for (step, statement) in statements.iter().enumerate().filter(|(_, statement)| statement.class.changes()) {
        let before = previewer.preview.unknown.len();
        let worked_out = match statement.class {
            Class::Schema => budget.limit(previewer.loss(step, statement)).await,
            _ => budget.limit(previewer.rows(step, statement)).await,
        };
        match worked_out {
            Ok(()) => {}
            Err(Fault::Deadline) => previewer.unknown("it could not be worked out in time".into()),
            Err(fault) => previewer.unknown(format!("reading its rows failed: {fault}")),
        }
        for doubt in previewer.preview.unknown[before..].iter_mut().filter(|_| statements.len() > 1) {
            *doubt = format!("statement {}: {doubt}", step + 1);
        }
        if statement.rollback == Rollback::Partly {
            previewer.preview.warnings.push(
                "a table that it names has no transactions, so a failure or the guard cannot roll it back".into(),
            );
        }
    }
    let mut preview = previewer.preview;
    if preview.impacts.iter().any(|impact| impact.count.exact().is_none())
        || !preview.unknown.is_empty()
        || !preview.triggers.is_empty()
    {
        preview.most_uncounted = Some(budget.limits.max_rows_changed)
            .filter(|_| statements.iter().any(|s| s.class == Class::Write && s.rollback != Rollback::Alone));
    }
    preview
}

/// A session that only reads, and holds nothing once it is dropped.
pub async fn reading(database: &Database, budget: &Budget) -> Result<Lease, Fault> {
    Ok(database.pool.with(budget, |session, budget| session.begin_preview(budget)).await?.1)
}

impl Previewer<'_> {
    fn unknown(&mut self, what: String) {
        self.preview.unknown.push(what);
        self.preview.no_undo.get_or_insert_with(|| "its effect is not known".into());
        self.changed = None;
    }

    async fn rows(&mut self, step: usize, statement: &Statement) -> Result<(), Fault> {
        let study = match Study::of(self.database, statement).await? {
            Ok(study) => study,
            Err(why) => {
                self.unknown(why);
                return Ok(());
            }
        };
        let mut session = reading(self.database, self.budget).await?;
        let mut reader = Reader::new(&mut *session, self.budget, false);
        let survey = Survey::take(&study, &mut reader, self.budget.limits.max_undo_bytes).await?;
        let mut impacts = Vec::new();
        for group in &survey.groups {
            let is_shown = group.verb != Verb::Insert && (!group.cascade || group.count != Count::Exact(0));
            let out_of = if is_shown { size(&mut reader, group.target).await? } else { Count::Unknown };
            impacts.push(Impact { out_of, ..group.impact(step) });
        }
        drop(session);

        let Database { pool, guard } = self.database;
        let written = guard.reach(pool, &survey.groups.iter().map(|group| group.target.name()).collect()).await?;
        let read = guard.reach(pool, &statement.names).await?;
        let is_fixed = matches!(&study.form.kind, Kind::Insert(insert) if matches!(insert.rows, Inserted::Values(_)) && insert.conflict.is_none());
        if !is_fixed
            && self.changed.as_ref().is_none_or(|changed| !changed.is_disjoint(&read) || !changed.is_disjoint(&written))
        {
            impacts.iter_mut().for_each(|impact| (impact.count, impact.fingerprint) = (impact.count.roughly(), None));
            self.preview.warnings.push(format!(
                "statement {} may depend on an earlier one, so its counts are of the data as it is now",
                step + 1
            ));
        }
        // MySQL's REPLACE sometimes updates a row in place.
        if pool.dialect() == Dialect::MySql && matches!(study.form.kind, Kind::Insert(_)) {
            let cascades = impacts.iter_mut().filter(|impact| impact.cascade && impact.count != Count::Exact(0));
            cascades.for_each(|impact| (impact.count, impact.fingerprint) = (impact.count.roughly(), None));
        }
        let whole = impacts.iter().filter(|impact| impact.count == impact.out_of && impact.count.known() > Some(1));
        let whole = whole
            .filter(|impact| impact.cascade || survey.warnings.iter().all(|warning| !warning.contains("no WHERE")));
        self.preview
            .warnings
            .extend(whole.map(|impact| format!("it takes the whole of {}", impact.target)).collect::<Vec<_>>());

        let (triggers, most) = (survey.triggers(), self.budget.limits.max_rows_changed);
        if !triggers.is_empty() && survey.matched > most.into() {
            let warning =
                format!("if its triggers write a row for each, that is over max_rows_changed, which is {most}");
            self.preview.warnings.push(warning);
        }
        self.changed = self
            .changed
            .take()
            .filter(|_| triggers.is_empty() && survey.unknown.is_empty())
            .map(|changed| &changed | &written);
        let preview = &mut self.preview;
        preview.triggers =
            triggers.into_iter().chain(preview.triggers.drain(..)).collect::<BTreeSet<_>>().into_iter().collect();
        preview.impacts.extend(impacts);
        preview.unknown.extend(survey.unknown);
        preview.warnings.extend(survey.warnings);
        preview.no_undo = preview.no_undo.take().or(survey.no_undo);
        Ok(())
    }

    /// What a change of schema would destroy.
    async fn loss(&mut self, step: usize, statement: &Statement) -> Result<(), Fault> {
        let (database, dialect) = (self.database, self.database.pool.dialect());
        let truncates = statement.opens_with("TRUNCATE");
        let is_partial = statement.opens_with("ALTER TABLE")
            && (statement.says("DROP", dialect) || statement.says("TRUNCATE", dialect));
        self.changed = None;
        self.preview.no_undo = Some(if truncates { "it truncates" } else { "it changes the schema" }.into());
        if let Some(why) = &statement.opaque {
            self.preview.unknown.push(why.to_string());
        } else if ["DROP SCHEMA", "DROP DATABASE", "DROP OWNED", "DROP USER"]
            .iter()
            .any(|phrase| statement.opens_with(phrase))
        {
            self.preview.warnings.push("everything in it would be lost, and was not counted".into());
        } else if statement.opens_with("DROP") && statement.says("CASCADE", dialect) {
            self.preview.warnings.push("CASCADE also drops the views, keys and columns that depend on it".into());
        }
        if !(truncates || is_partial || statement.opens_with("DROP TABLE")) {
            return Ok(());
        }

        let (mut atlas, mut tables) = (Atlas::default(), Vec::new());
        for name in statement.tables_named(dialect) {
            tables.extend(atlas.add(database, &name).await?.map(|table| (table, false)));
        }
        // SQLite deletes a table's rows before it drops it, and so sets its cascades off.
        let spreads = truncates && statement.says("CASCADE", dialect) || (dialect == Dialect::Sqlite && !is_partial);
        for turn in (0..).take_while(|_| spreads) {
            let Some((table, _)) = tables.get(turn).cloned() else { break };
            atlas.add_children(database, &table, false).await?;
            let references = atlas.get(&table).into_iter().flat_map(|target| &target.references);
            for child in references
                .filter(|reference| truncates || reference.on_delete == Reaction::Cascade)
                .map(|reference| reference.child())
            {
                tables.extend(tables.iter().all(|(known, _)| *known != child).then_some((child, true)));
            }
        }
        if tables.is_empty() {
            self.preview.unknown.push("what would be lost could not be counted".into());
            return Ok(());
        }
        let mut session = reading(database, self.budget).await?;
        let mut reader = Reader::new(&mut *session, self.budget, false);
        for (table, cascade) in &tables {
            let Some(target) = atlas.get(table).filter(|target| target.in_scope && target.layout.oddity.is_none())
            else {
                self.preview.unknown.push(format!("the rows of {} could not be counted", table.name));
                continue;
            };
            let (rows, shown) = (size(&mut reader, target).await?, &target.layout.shown);
            if is_partial {
                self.preview.warnings.push(format!("what it drops from {shown}, which has {rows} rows, would be lost"));
                continue;
            }
            let count = if (*cascade && !truncates) || step > 0 { rows.roughly() } else { rows };
            self.preview.impacts.push(Impact {
                cascade: *cascade,
                out_of: rows,
                ..Impact::new(step, shown, Verb::Delete, count)
            });
        }
        Ok(())
    }
}

async fn size(reader: &mut Reader<'_>, target: &Target) -> Result<Count, Fault> {
    match target.layout.rows {
        Some(rows) if rows > COUNTED_UP_TO => Ok(Count::Estimate(rows)),
        // SQLite has no estimate, and counts quickly.
        None if target.dialect == Dialect::Sqlite => {
            reader.count(format!("SELECT count(*) FROM {}", target.quoted())).await.map(Count::Exact)
        }
        _ => {
            let some = format!(
                "SELECT count(*) FROM (SELECT 1 AS one FROM {} LIMIT {}) counted",
                target.quoted(),
                2 * COUNTED_UP_TO
            );
            Ok(Some(reader.count(some).await?)
                .filter(|rows| *rows < 2 * COUNTED_UP_TO)
                .map_or(Count::Unknown, Count::Exact))
        }
    }
}
