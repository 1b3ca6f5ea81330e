//! Stops calling a server that is down. It counts outages, and nothing that an agent's mistake can cause.

use crate::Fault;
use gaterook_api::Health;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const OUTAGES_TO_OPEN: u32 = 5;
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Breaker(Mutex<Circuit>);

#[derive(Default)]
struct Circuit {
    health: Option<Health>,
    outages: u32,
    /// When the next call may try the server, and what went wrong last.
    open: Option<(Instant, String)>,
}

impl Breaker {
    /// While it is open, one call after each rest gets through to try the server.
    pub(crate) fn admit(&self, now: Instant) -> Result<(), (Duration, String)> {
        match &mut self.0.lock().open {
            Some((until, why)) if now < *until => return Err((*until - now, why.clone())),
            Some((until, _)) => *until = now + FIRST_REST,
            None => {}
        }
        Ok(())
    }

    pub(crate) fn health(&self) -> Option<Health> {
        self.0.lock().health.clone()
    }

    /// Takes note of an exchange with the server.
    pub fn observe<T>(&self, result: &Result<T, Fault>, now: Instant) {
        let mut circuit = self.0.lock();
        match result {
            Ok(_) | Err(Fault::Rejected(_) | Fault::Partial(_)) => {
                *circuit = Circuit { health: Some(Health::Up), ..Circuit::default() }
            }
            Err(Fault::Outage(why) | Fault::Unknown(why)) => {
                circuit.health = Some(Health::Down(why.clone()));
                circuit.outages = circuit.outages.saturating_add(1);
                if let Some(beyond) = circuit.outages.checked_sub(OUTAGES_TO_OPEN) {
                    circuit.open = Some((now + LONGEST_REST.min(FIRST_REST * (1 << beyond.min(8))), why.clone()));
                }
            }
            Err(Fault::Invalid(_) | Fault::Deadline | Fault::Cancelled | Fault::Halted) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_on_outages_in_a_row_and_then_lets_one_call_try() {
        let (breaker, start) = (Breaker::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let fail = |times, fault: Fault, when| {
            (0..times).for_each(|_| breaker.observe(&Err::<(), _>(fault.clone()), at(when)))
        };
        let outage = || Fault::Outage("refused".into());
        fail(4, outage(), 0);
        fail(9, Fault::Rejected("syntax".into()), 0);
        fail(9, Fault::Deadline, 0);
        fail(4, outage(), 0);
        assert!(breaker.admit(at(0)).is_ok());
        fail(1, outage(), 0);
        assert_eq!(breaker.admit(at(1)), Err((Duration::from_secs(1), "refused".into())));
        assert!(breaker.admit(at(2)).is_ok() && breaker.admit(at(2)).is_err());
        fail(1, outage(), 2);
        assert!(breaker.admit(at(5)).is_err() && breaker.admit(at(6)).is_ok());
        breaker.observe(&Ok(()), at(6));
        assert!(breaker.admit(at(6)).is_ok() && breaker.admit(at(6)).is_ok());
    }
}
