//! An allowance that all strangers share, since behind a proxy nothing tells them apart that they cannot forge.

use super::web::Refusal;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

pub struct Rate {
    cost: Duration,
    /// When it will be whole again.
    refilled_at: Mutex<Instant>,
}

impl Rate {
    pub fn a_minute(requests: u32) -> Self {
        Self { cost: MINUTE / requests, refilled_at: Mutex::new(Instant::now()) }
    }

    pub fn spend(&self) -> Result<(), Refusal> {
        let (now, mut refilled_at) = (Instant::now(), self.refilled_at.lock());
        let next = now.max(*refilled_at) + self.cost;
        if next > now + MINUTE {
            return Err(Refusal::busy("too many requests have come from apps that are not signed in"));
        }
        *refilled_at = next;
        Ok(())
    }
}
