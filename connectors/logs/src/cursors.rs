//! Searches that wait to be asked for their next page.
//!
//! A place is kept here, with its files open, and not in the cursor. So neither rotation nor new entries move it, and
//! a cursor tells nothing of what lay between two matches.

use crate::search::Search;
use gaterook_core::Fault;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const MAX_SEARCHES: usize = 32;
const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Cursors(Mutex<VecDeque<Parked>>);

struct Parked {
    search: Search,
    asked: Value,
    since: Instant,
}

impl Cursors {
    pub fn park(self: &Arc<Self>, search: Search, asked: Value) {
        let mut all = self.0.lock();
        if all.len() == MAX_SEARCHES {
            all.pop_front();
        }
        all.push_back(Parked { search, asked, since: Instant::now() });
        let cursors = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            cursors.upgrade().inspect(|cursors| cursors.0.lock().retain(|it| it.since.elapsed() < KEPT_FOR));
        });
    }

    /// With the arguments that started it. A call may repeat those, or leave them out.
    pub fn take(&self, cursor: &str, asked: &Value) -> Result<(Search, Value), Fault> {
        let gone = || {
            Fault::Invalid(
                "that cursor has lapsed or was passed; search again, with `to` at the last entry that you have".into(),
            )
        };
        let place = cursor
            .split_once('.')
            .and_then(|(id, index)| Some((u64::from_str_radix(id, 16).ok()?, index.parse().ok()?)));
        let ((id, index), mut all) = (place.ok_or_else(gone)?, self.0.lock());
        let at = all.iter().position(|it| it.search.id == id).ok_or_else(gone)?;
        if let Some((name, _)) =
            asked.as_object().into_iter().flatten().find(|(name, value)| all[at].asked[name] != **value)
        {
            return Err(Fault::Invalid(format!("that cursor belongs to a search with another `{name}`")));
        }
        all[at].search.go_to(index).then(|| all.remove(at)).flatten().map(|it| (it.search, it.asked)).ok_or_else(gone)
    }
}
