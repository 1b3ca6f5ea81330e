//! Rates and concurrency. Their state outlives a change of catalog, so an edit forgives nothing.

use crate::ClientId;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// One limit, and what it is counted over.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Meter {
    pub over: Arc<str>,
    pub limit: u32,
}

impl Meter {
    pub fn new(over: impl Display, limit: u32) -> Self {
        Self { over: over.to_string().into(), limit }
    }

    /// A meter for each level that is tighter than those above it; the others could never be reached.
    pub fn chain(mut above: u32, levels: impl IntoIterator<Item = (String, u32)>) -> Vec<Self> {
        let tighter = |(over, limit)| (limit < std::mem::replace(&mut above, limit)).then(|| Self::new(over, limit));
        levels.into_iter().filter_map(tighter).collect()
    }
}

#[derive(Default)]
pub(crate) struct Throttle {
    /// When each allowance will be whole again (the generic cell rate algorithm).
    refilled_at: Mutex<HashMap<(ClientId, Meter), Instant>>,
    lanes: Mutex<HashMap<Lane, Arc<Semaphore>>>,
}

/// One client's own, or that of them all.
type Lane = (Option<ClientId>, Meter);

/// A place among a connection's running calls, given back on drop.
pub(crate) struct Slot(#[expect(dead_code, reason = "held for its drop")] Vec<OwnedSemaphorePermit>);

impl Throttle {
    /// Counts a call on every meter, or on none and says which is spent and for how long.
    pub fn admit<'a>(
        &self,
        client: ClientId,
        meters: impl Iterator<Item = &'a Meter> + Clone,
        now: Instant,
    ) -> Result<(), (&'a Meter, Duration)> {
        const MINUTE: Duration = Duration::from_secs(60);
        let mut refilled_at = self.refilled_at.lock();
        let next = |last: Option<&Instant>, meter: &Meter| last.map_or(now, |at| now.max(*at)) + MINUTE / meter.limit;
        for meter in meters.clone() {
            let owed = next(refilled_at.get(&(client, meter.clone())), meter) - now;
            if owed > MINUTE {
                return Err((meter, owed - MINUTE));
            }
        }
        for meter in meters {
            let at = refilled_at.entry((client, meter.clone())).or_insert(now);
            *at = next(Some(at), meter);
        }
        Ok(())
    }

    /// Waits, in order of arrival, for a place in each lane, the narrowest first. A client's surplus waits in a lane
    /// of its own before those, so that it is never ahead of another client's call.
    pub async fn enter(&self, client: ClientId, lanes: &[Meter]) -> Slot {
        let mut permits = Vec::with_capacity(lanes.len() + 1);
        for (owner, lane) in
            lanes.first().map(|lane| (Some(client), lane)).into_iter().chain(lanes.iter().map(|lane| (None, lane)))
        {
            let new = || Arc::new(Semaphore::new(lane.limit as usize));
            let semaphore = self.lanes.lock().entry((owner, lane.clone())).or_insert_with(new).clone();
            permits.push(semaphore.acquire_owned().await.expect("a lane is never closed"));
        }
        Slot(permits)
    }

    /// Forgets what no longer limits anyone.
    pub fn tidy(&self, now: Instant) {
        self.refilled_at.lock().retain(|_, at| *at > now);
        self.lanes.lock().retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_free_place_goes_to_another_client_before_a_greedy_ones_surplus() {
        use futures_util::FutureExt;
        let (throttle, lanes) = (Throttle::default(), [Meter::new("shop", 2)]);
        let enter = |client| Box::pin(throttle.enter(ClientId(client), &lanes));
        let mut running = vec![enter(1).now_or_never().unwrap(), enter(1).now_or_never().unwrap()];
        let (mut surplus, mut other) = (enter(1), enter(2));
        assert!((&mut surplus).now_or_never().is_none() && (&mut other).now_or_never().is_none());
        running.pop();
        assert!((&mut surplus).now_or_never().is_none() && other.now_or_never().is_some());
        assert!(surplus.now_or_never().is_some());
    }

    #[test]
    fn a_spent_meter_says_when_to_retry_and_charges_no_other() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        let (wide, narrow) = (Meter::new("wide", 4), Meter::new("narrow", 2));
        let admit = |client, meters: &[&Meter], seconds| {
            let result = throttle.admit(ClientId(client), meters.iter().copied(), start + Duration::from_secs(seconds));
            result.map_err(|(meter, wait)| (meter.limit, wait.as_secs()))
        };
        assert_eq!([0, 0, 10].map(|at| admit(1, &[&wide, &narrow], at)), [Ok(()), Ok(()), Err((2, 20))]);
        assert_eq!([10, 10, 10].map(|at| admit(1, &[&wide], at)), [Ok(()), Ok(()), Err((4, 5))]);
        assert_eq!(admit(2, &[&wide, &narrow], 10), Ok(()));
        assert_eq!(admit(1, &[&wide, &narrow], 30), Ok(()));
    }
}
