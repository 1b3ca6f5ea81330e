//! Counts calls from the audit's own records, so the request path knows nothing of metrics.

use gaterook_api::audit::{Event, Receipt, Record};
use gaterook_api::{CallId, Rule, State, Verdict};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::broadcast::{Receiver, error::RecvError};

/// Upper bounds, in seconds.
pub const BUCKETS: [f64; 11] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0];
const MAX_ROUTES: usize = 500;
const MAX_OPEN: usize = 10_000;

/// Endpoint, connection and tool. What is not known, or does not fit, is empty.
pub type Route = [String; 3];

#[derive(Default)]
pub struct Tally {
    pub routes: BTreeMap<Route, Counts>,
    /// Records that came faster than they could be counted.
    pub missed: u64,
    /// The calls whose outcome is still to come, oldest first.
    open: BTreeMap<CallId, Route>,
}

#[derive(Default)]
pub struct Counts {
    pub decisions: BTreeMap<Verdict, u64>,
    pub states: BTreeMap<State, u64>,
    /// How many took no longer than each of `BUCKETS`.
    pub within: [u64; BUCKETS.len()],
    pub timed: u64,
    pub seconds: f64,
}

impl Tally {
    /// Counts on a thread of its own, which ends at the first record after the tally is dropped.
    pub fn start(mut records: Receiver<Arc<str>>) -> std::io::Result<Arc<Mutex<Self>>> {
        let tally = Arc::<Mutex<Self>>::default();
        let weak = Arc::downgrade(&tally);
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            while let (next, Some(tally)) = (records.blocking_recv(), weak.upgrade()) {
                match next.map(|json| serde_json::from_str(&json)) {
                    Ok(Ok(record)) => _ = tally.lock().add(record),
                    Ok(Err(_)) => tally.lock().missed += 1,
                    Err(RecvError::Lagged(missed)) => tally.lock().missed += missed,
                    Err(RecvError::Closed) => return,
                }
            }
        })?;
        Ok(tally)
    }

    fn add(&mut self, Record { id, event, .. }: Record) -> Option<()> {
        let (state, micros) = match event {
            Event::Call(call) => return id.map(|id| self.begin(id, call)),
            Event::Result(result) => (result.state, Some(result.micros)),
            Event::Request(step) => match step.state {
                State::Denied | State::Expired | State::Withdrawn | State::Invalidated => (step.state, None),
                // The others lead to a result.
                _ => return None,
            },
            _ => return None,
        };
        let counts = self.routes.get_mut(&self.open.remove(&id?)?)?;
        *counts.states.entry(state).or_default() += 1;
        let seconds = micros? as f64 / 1e6;
        counts.within.iter_mut().zip(BUCKETS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        (counts.timed, counts.seconds) = (counts.timed + 1, counts.seconds + seconds);
        Some(())
    }

    fn begin(&mut self, id: CallId, Receipt { endpoint, connection, tool, decision, rule, .. }: Receipt) {
        // Until a call has found its connection, its tool is whatever the agent typed.
        let tool = if connection.is_some() || rule == Rule::BuiltIn { tool } else { String::new() };
        let mut route = [endpoint.to_string(), connection.map(|it| it.to_string()).unwrap_or_default(), tool];
        if self.routes.len() >= MAX_ROUTES && !self.routes.contains_key(&route) {
            route = Route::default();
        }
        *self.routes.entry(route.clone()).or_default().decisions.entry(decision).or_default() += 1;
        if decision != Verdict::Refuse && ![Rule::BuiltIn, Rule::Repeat].contains(&rule) {
            self.open.insert(id, route);
        }
        if self.open.len() > MAX_OPEN {
            self.open.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

    #[test]
    fn it_stays_bounded_and_loses_no_count() {
        let mut tally = Tally::default();
        for n in 0..MAX_OPEN as u64 + 50 {
            let call = serde_json::json!({"client": "a", "endpoint": "e", "connection": "c", "tool": n.to_string(),
                                          "arguments": {}, "decision": "run", "rule": "mode-bypass"});
            tally.begin(CallId::new(Timestamp::UNIX_EPOCH, n << 26), serde_json::from_value(call).unwrap());
        }
        assert_eq!((tally.routes.len(), tally.open.len()), (MAX_ROUTES + 1, MAX_OPEN));
        assert_eq!(tally.routes.values().map(|it| it.decisions[&Verdict::Run]).sum::<u64>(), MAX_OPEN as u64 + 50);
    }
}
