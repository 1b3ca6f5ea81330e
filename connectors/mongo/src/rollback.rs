//! Takes a failed change back. With no transaction that is done a document at a time, and erases nobody else's write.

use crate::preview::key;
use crate::read::parse;
use crate::writer::{State, Writer, Written, backwards, encode, same};
use bson::{Document, doc};
use gaterook_api::show;
use gaterook_core::{Budget, Fault};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// For a document that others keep writing.
const ATTEMPTS: usize = 5;

impl Writer<'_> {
    /// Sees to it that nothing remains, or says how much does.
    pub async fn take_back(&mut self, fault: Fault) -> Fault {
        if self.is_in_transaction {
            // If this is lost, the server aborts it by itself.
            let _ = timeout(Duration::from_secs(2), self.session.abort_transaction()).await;
            return fault;
        }
        // Stopping the change must not stop its being put back, which can take longer than making it did.
        let deadline = Instant::now() + self.budget.limits.write_timeout.get() * 3;
        self.budget = Budget { deadline, cancel: Default::default(), halt: Default::default(), ..self.budget.clone() };
        self.skips_validator = !self.written.is_empty() && self.may_skip_validator().await == Ok(true);
        let (written, unrecorded) =
            (backwards(std::mem::take(&mut self.written), |it| it.after.is_none()), self.unrecorded);
        let (mut left, mut is_reachable) = (Vec::new(), true);
        for document in &written {
            let result = if is_reachable { self.put_back(document).await } else { Ok(false) };
            is_reachable &= matches!(result, Ok(_) | Err(Fault::Rejected(_)));
            left.extend((result != Ok(true)).then_some(&document.id));
        }
        let (total, remaining) = (written.len() + unrecorded, left.len() + unrecorded);
        let example = left.first().and_then(|id| key(&self.target.marks, &doc! {"_id": id}));
        let (total_shown, example) =
            (show::count(total, "document"), example.map(|key| format!(", such as {key}")).unwrap_or_default());
        let account = format!("{remaining} of the {total_shown} written could not be put back{example}");
        match fault {
            Fault::Unknown(why) if total > 0 => {
                Fault::Unknown(format!("its last write went unanswered ({why}); before that, {account}"))
            }
            fault if remaining == 0 => fault,
            // Sending it again would change those twice.
            fault => Fault::Partial(format!(
                "{account}. It stopped because {}",
                fault.to_string().split(", so it was rolled back").next().unwrap_or_default()
            )),
        }
    }

    /// Whether nothing of the write remains.
    async fn put_back(&mut self, Written { id, before, after }: &Written) -> Result<bool, Fault> {
        let (mut now, mut wanted) = (after.clone(), before.clone());
        for _ in 0..ATTEMPTS {
            let Some(statement) = self.between(id, &now, &wanted)? else { return Ok(true) };
            if self.send_alone(statement).await?.is_some() {
                return Ok(true);
            }
            now = self.states(std::slice::from_ref(id)).await?.pop().flatten();
            wanted = match (before, after, &now) {
                (_, _, None) => None,
                (Some(before), Some(after), Some(now)) => match revert(&parse(before)?, &parse(after)?, parse(now)?) {
                    Some(reverted) => State::Some(encode(&reverted)?),
                    None => return Ok(false),
                },
                _ => return Ok(false),
            };
        }
        Ok(false)
    }
}

/// Takes back only the fields that the write changed. None if one of those has been written since.
fn revert(before: &Document, after: &Document, mut now: Document) -> Option<Document> {
    let added = after.keys().filter(|name| !before.contains_key(name));
    for name in before.keys().chain(added).filter(|name| !same(before.get(name), after.get(name))) {
        same(now.get(name), after.get(name)).then_some(())?;
        match before.get(name) {
            Some(value) => now.insert(name, value),
            None => now.remove(name),
        };
    }
    Some(now)
}
