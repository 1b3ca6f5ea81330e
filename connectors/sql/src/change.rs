//! Runs a change: its statements in one transaction, which commits only if it stayed within its limits.

use crate::engine::{Pool, Session};
use crate::statement::{Rollback, Statement};
use gaterook_api::Class;
use gaterook_core::{Budget, Fault, Output, Step};
use std::time::Duration;

/// How long the answer to COMMIT is awaited, even past the deadline: giving up leaves the outcome unknown.
const COMMIT_WAIT: Duration = Duration::from_secs(10);

pub async fn run(pool: &Pool, statements: &[Statement], budget: &Budget) -> Result<Output, Fault> {
    let begin = pool.with((&statements[0], budget), |session, (first, budget)| session.begin(first, budget));
    let ((), mut session) = budget.limit(begin).await?;
    let may_last = statements.iter().any(|statement| statement.rollback != Rollback::Whole);
    let failed = |fault| match fault {
        Fault::Rejected(why) if may_last => Fault::Partial(why),
        Fault::Invalid(_) => fault,
        fault if may_last => Fault::Unknown(format!("no transaction covers it, and {fault}")),
        fault => fault,
    };
    if let [only] = statements
        && only.rollback == Rollback::Alone
    {
        return budget.limit(steps_of(&mut *session, only, budget)).await.map(Output::Changed).map_err(failed);
    }

    // Until COMMIT is sent, dropping the session undoes everything.
    let steps = budget.limit(uncommitted(&mut *session, statements, budget)).await.map_err(failed)?;
    budget.check().map_err(failed)?;
    match tokio::time::timeout(budget.remaining().max(COMMIT_WAIT), session.commit()).await {
        Ok(Ok(())) => Ok(Output::Changed(steps)),
        Ok(Err(refusal @ (Fault::Rejected(_) | Fault::Deadline))) => Err(failed(refusal)),
        Ok(Err(fault)) => Err(Fault::Unknown(format!("COMMIT was sent, and then {fault}"))),
        Err(_) => Err(Fault::Unknown("the server did not answer COMMIT in time".into())),
    }
}

async fn uncommitted(session: &mut dyn Session, statements: &[Statement], budget: &Budget) -> Result<Vec<Step>, Fault> {
    let (mut all, mut rows, mut before) = (Vec::new(), 0, session.touched(false).await?);
    for (i, statement) in statements.iter().enumerate() {
        let mut steps = steps_of(session, statement, budget).await.map_err(|fault| match fault {
            Fault::Rejected(why) if statements.len() > 1 => Fault::Rejected(format!("statement {}: {why}", i + 1)),
            fault => fault,
        })?;
        let after = session.touched(i + 1 == statements.len()).await?;
        let touched =
            after.zip(std::mem::replace(&mut before, after)).map(|(after, before)| after.saturating_sub(before));
        if let (Class::Write, Some(last)) = (statement.class, steps.last_mut()) {
            last.rows_changed = last.rows_changed.or(touched);
            rows += Step::total(&steps).max(touched).unwrap_or(0);
            budget.check_rows_changed(rows)?;
        }
        all.extend(steps);
    }
    Ok(all)
}

async fn steps_of(session: &mut dyn Session, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault> {
    let mut steps = session.change(statement, budget).await?;
    for step in &mut steps {
        step.returned.iter_mut().for_each(|table| statement.conceal(table));
        step.rows_changed.take_if(|rows| *rows == 0 && statement.class != Class::Write);
    }
    Ok(steps)
}
