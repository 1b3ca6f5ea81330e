//! Runs a change in one transaction, which commits only if it does no more than was reviewed.

use super::image::{self, Image, Report};
use super::insert::Newcomers;
use super::preview::preview;
use super::reader::Reader;
use super::study::Study;
use super::survey::Survey;
use crate::engine::{Row, Session, Written};
use crate::statement::form::Kind;
use crate::statement::{Dialect, Rollback, Statement};
use crate::tools::Database;
use gaterook_api::Class;
use gaterook_api::effect::{Count, Impact};
use gaterook_core::{Budget, Capture, Fault, Output, Permit, Prepared, Step, Tally, beyond};
use std::time::Duration;

/// How long the answer to COMMIT is awaited, even past the deadline: giving up leaves the outcome unknown.
const COMMIT_WAIT: Duration = Duration::from_secs(10);

struct Change<'a> {
    reader: Reader<'a>,
    dialect: Dialect,
    permit: &'a Permit,
    tally: Tally<'a>,
    /// None once it is known that there will be none.
    image: Option<Image>,
}

pub async fn run(database: &Database, statements: &[Statement], permit: &Permit) -> Result<Output, Fault> {
    let (pool, budget): (_, &Budget) = (&database.pool, permit);
    let mut studies = Vec::new();
    for statement in statements {
        studies.push(budget.limit(Study::of(database, statement)).await?.ok());
    }
    let mut tally = permit.terms.tally(budget.limits.max_rows_changed);
    let destroys = |step: usize| statements[step].class == Class::Schema && permit.terms.counted(step);
    if (0..statements.len()).any(destroys) {
        let mut now = preview(database, statements, budget).await;
        now.impacts.retain(|impact| destroys(impact.step));
        tally.recount(&now)?;
    }
    let begin = pool.with((&statements[0], budget), |session, (first, budget)| session.begin(first, budget));
    let ((), mut session) = budget.limit(begin).await?;
    let may_last = statements.iter().any(|statement| statement.rollback != Rollback::Whole);
    let failed = |fault| match fault {
        Fault::Rejected(why) if may_last => Fault::Partial(why),
        Fault::Invalid(_) | Fault::Unknown(_) => fault,
        fault if may_last => Fault::Unknown(format!("no transaction covers it, and {fault}")),
        fault => fault,
    };
    if let [only] = statements
        && only.rollback == Rollback::Alone
    {
        let steps = budget.limit(session.change(only, budget)).await.map_err(failed)?;
        return Ok(Output::Changed(finished(steps, only)));
    }

    // Until COMMIT is sent, dropping the session undoes everything.
    let uncommitted = async {
        let mut change = Change {
            reader: Reader::new(&mut *session, budget, true),
            dialect: pool.dialect(),
            permit,
            tally,
            image: (permit.terms.capture != Capture::No).then(Image::default),
        };
        let (mut steps, targets) =
            (Vec::new(), Vec::from_iter(studies.iter().flatten().flat_map(|study| study.atlas.all())));
        change.reader.hold_still(targets.clone()).await?;
        for (i, (statement, study)) in statements.iter().zip(&studies).enumerate() {
            steps.extend(change.step(i, statement, study.as_ref(), i + 1 == statements.len()).await.map_err(
                |fault| match fault {
                    Fault::Rejected(why) if statements.len() > 1 => {
                        Fault::Rejected(format!("statement {}: {why}", i + 1))
                    }
                    fault => fault,
                },
            )?);
        }
        let unsettled = change.image.iter_mut().filter(|image| image.side_effects > 0 && image.stages.len() > 1);
        for changed in unsettled.flat_map(|image| &mut image.stages).flatten().collect::<Vec<_>>() {
            if let Some(target) = targets.iter().find(|target| target.name() == changed.name()) {
                changed.refresh(target, &mut change.reader).await?;
            }
        }
        Ok((steps, change.sealed()?))
    };
    let (steps, image) = budget.limit(uncommitted).await.map_err(failed)?;
    commit(&mut *session, image, permit).await.map(|()| Output::Changed(steps)).map_err(failed)
}

/// The image and the transaction's name are on disk before COMMIT is sent.
pub async fn commit(session: &mut dyn Session, image: Option<Vec<u8>>, permit: &Permit) -> Result<(), Fault> {
    let transaction = permit.limit(session.transaction()).await?;
    permit.prepare(Prepared { image, transaction }).await?;
    permit.check()?;
    match tokio::time::timeout(permit.remaining().max(COMMIT_WAIT), session.commit()).await {
        Ok(done @ (Ok(()) | Err(Fault::Rejected(_) | Fault::Deadline))) => done,
        Ok(Err(fault)) => Err(Fault::Unknown(format!("COMMIT was sent, and then {fault}"))),
        Err(_) => Err(Fault::Unknown("the server did not answer COMMIT in time".into())),
    }
}

impl Change<'_> {
    async fn step(
        &mut self,
        step: usize,
        statement: &Statement,
        study: Option<&Study>,
        is_last: bool,
    ) -> Result<Vec<Step>, Fault> {
        let survey = self.survey(step, study).await?;
        match &survey {
            Some(survey) => {
                survey.groups.iter().try_for_each(|group| self.tally.admit(&group.impact(step)))?;
                survey.no_undo.iter().try_for_each(|why| self.give_up_image(why))?;
            }
            None if self.permit.terms.counted(step) && statement.class != Class::Schema => {
                return Err(beyond("its effect can no longer be worked out"));
            }
            None if statement.class.changes() => self.give_up_image("its effect is not known")?,
            None => {}
        }

        // Reading its rows back is also what proves that they were the reviewed ones.
        let checked = survey
            .as_ref()
            .filter(|survey| survey.no_undo.is_none() && (self.image.is_some() || self.permit.terms.binds(step)));
        let size_before = self.size(checked).await?;
        self.reader.session.written(false).await?;
        let (mut steps, returned_keys) = self.execute(statement, checked).await?;
        let (altered, written) = (self.reader.session.rows_altered(), self.reader.session.written(is_last).await?);
        let measured = (!written.is_empty()).then(|| written.iter().map(|written| written.rows).sum());
        if let Some(last) = steps.last_mut().filter(|_| statement.class == Class::Write) {
            last.rows_changed = last.rows_changed.or(measured);
        }
        let rows = Step::total(&steps).unwrap_or(0);
        match &survey {
            Some(survey) => self.account(step, survey, rows, &written)?,
            None if statement.class == Class::Schema => {}
            None => self.tally.unforeseen(rows.max(measured.unwrap_or(0)))?,
        }
        if let Some(survey) = checked {
            let growth = self.size(checked).await?.zip(size_before).map(|(after, before)| after - before);
            let report = Report { rows, altered, growth, returned_keys, written: &written };
            match (image::capture(survey, &mut self.reader, report).await?, &mut self.image) {
                (Some(stage), Some(image)) => image.stages.push(stage),
                (Some(_), None) => {}
                (None, _) => self.strayed(step)?,
            }
        }
        Ok(finished(steps, statement))
    }

    /// SQLite does not say which rows of an upsert were new, so its table is counted.
    async fn size(&mut self, survey: Option<&Survey<'_>>) -> Result<Option<i64>, Fault> {
        match survey.map(|survey| (&survey.study.form.kind, survey.study.target())) {
            Some((Kind::Insert(insert), target)) if insert.conflict.is_some() && self.dialect == Dialect::Sqlite => {
                self.reader
                    .count(format!("SELECT count(*) FROM {}", target.quoted()))
                    .await
                    .map(|rows| Some(rows as i64))
            }
            _ => Ok(None),
        }
    }

    /// If nothing was promised, a change that the login may make but not read the rows of still runs.
    async fn survey<'s>(&mut self, step: usize, study: Option<&'s Study>) -> Result<Option<Survey<'s>>, Fault> {
        let Some(study) = study else { return Ok(None) };
        let is_needed = self.permit.terms.counted(step) || self.permit.terms.capture == Capture::Promised;
        if !is_needed {
            self.reader.session.mark().await?;
        }
        match Survey::take(study, &mut self.reader, self.permit.limits.max_undo_bytes).await {
            Err(fault @ Fault::Rejected(_)) if !is_needed => {
                self.reader.session.rewind().await.map(|()| None).or(Err(fault))
            }
            survey => survey.map(Some),
        }
    }

    /// Has an INSERT give back its keys, ahead of whatever the agent asked for.
    async fn execute(
        &mut self,
        statement: &Statement,
        survey: Option<&Survey<'_>>,
    ) -> Result<(Vec<Step>, Option<Vec<Row>>), Fault> {
        let survey = survey.filter(|survey| matches!(survey.newcomers, Some(Newcomers::Returned)));
        let Some((study, key)) = survey.and_then(|survey| Some((survey.study, survey.study.target().key.as_ref()?)))
        else {
            return Ok((self.reader.session.change(statement, self.permit).await?, None));
        };
        let columns = key.iter().map(|i| study.target().column(*i));
        let list = columns
            .map(|name| if self.dialect == Dialect::Sqlite { format!("quote({name})") } else { name })
            .collect::<Vec<_>>()
            .join(", ");
        let (mut returning, mut roomy) = (statement.clone(), Budget::clone(self.permit));
        match study.form.returning {
            Some(at) => returning.text.insert_str(at, &format!(" {list}, ")),
            None => returning.text += &format!(" RETURNING {list}"),
        }
        (roomy.limits.max_rows, roomy.limits.max_result_bytes) =
            (u32::MAX, roomy.limits.max_undo_bytes.max(roomy.limits.max_result_bytes));
        let mut steps = self.reader.session.change(&returning, &roomy).await?;
        let Some(Step { returned, .. }) = steps.last_mut() else { return Ok((steps, None)) };
        let keys =
            returned.as_mut().and_then(|table| table.take_first(key.len(), self.permit.limits.max_rows as usize));
        returned.take_if(|_| keys.is_none() || study.form.returning.is_none());
        Ok((steps, keys))
    }

    /// Holds what the server counted against what was surveyed.
    fn account(&mut self, step: usize, survey: &Survey<'_>, rows: u64, written: &[Written]) -> Result<(), Fault> {
        let own = &survey.groups[0];
        let more = match &survey.study.form.kind {
            Kind::Insert(insert) if insert.conflict.is_some() && own.count.exact().is_some() => 0,
            Kind::Insert(_) => rows.saturating_sub(survey.groups.iter().map(|group| group.writes).sum()),
            Kind::Update(..) | Kind::Delete(_) => rows.saturating_sub(survey.matched),
        };
        if more > 0 {
            let count = Count::Exact(own.count.known().unwrap_or(0) + more);
            self.tally.admit(&Impact::new(step, &own.target.layout.shown, own.verb, count))?;
        }
        let mut side_effects = 0;
        for written in written {
            let groups = survey
                .groups
                .iter()
                .filter(|group| written.table.as_ref().is_none_or(|table| *table == group.target.layout.root));
            // A row that moves between partitions is deleted and inserted.
            let moved = if groups.clone().any(|group| group.target.layout.is_partitioned) {
                written.inserted.min(written.deleted)
            } else {
                0
            };
            let expected: u64 =
                groups.clone().map(|group| group.writes + if std::ptr::eq(group, own) { more } else { 0 }).sum();
            let rest = written.rows.saturating_sub(expected + moved);
            match groups.into_iter().next().filter(|_| written.table.is_some()) {
                Some(group) => self.tally.side_effect(step, &group.target.layout.shown, rest)?,
                None => self.tally.unforeseen(rest)?,
            }
            side_effects += rest;
        }
        self.image.iter_mut().for_each(|image| image.side_effects += side_effects);
        // MySQL hides a table's triggers from a login that may not make them.
        if side_effects > 0
            && survey.triggers().is_empty()
            && survey.unknown.is_empty()
            && self.dialect != Dialect::MySql
        {
            self.strayed(step)?;
        }
        Ok(())
    }

    /// The statement touched rows that its survey did not find.
    fn strayed(&mut self, step: usize) -> Result<(), Fault> {
        self.image = None;
        if self.permit.terms.binds(step) || self.permit.terms.capture == Capture::Promised {
            return Err(beyond(
                "it changed rows other than those that were shown, which takes a ceiling and no undo to allow",
            ));
        }
        Ok(())
    }

    fn give_up_image(&mut self, why: &str) -> Result<(), Fault> {
        self.image = None;
        match self.permit.terms.capture {
            Capture::Promised => Err(beyond(&format!("it was approved as one that can be undone, but {why}"))),
            Capture::IfPossible | Capture::No => Ok(()),
        }
    }

    fn sealed(mut self) -> Result<Option<Vec<u8>>, Fault> {
        let image = self.image.take().filter(|image| image.stages.iter().any(|stage| !stage.is_empty()));
        let bytes = image
            .map(|image| serde_json::to_vec(&image))
            .transpose()
            .map_err(|cause| Fault::Rejected(cause.to_string()))?;
        match bytes {
            Some(bytes) if bytes.len() > self.permit.limits.max_undo_bytes as usize => {
                self.give_up_image("its before-images are larger than max_undo_bytes").map(|()| None)
            }
            bytes => Ok(bytes),
        }
    }
}

fn finished(mut steps: Vec<Step>, statement: &Statement) -> Vec<Step> {
    for step in &mut steps {
        step.returned.iter_mut().for_each(|table| statement.conceal(table));
        step.rows_changed.take_if(|rows| *rows == 0 && statement.class != Class::Write);
    }
    steps
}
