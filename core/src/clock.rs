//! The wall clock can be set to anything. The steady one cannot, though it stands still while the machine sleeps.

use jiff::{SignedDuration, Timestamp};
use std::sync::LazyLock;
use std::time::Instant;

/// A reading of both clocks.
#[derive(Clone, Copy)]
pub struct Clocks(Timestamp, Instant);

impl Clocks {
    pub fn now() -> Self {
        Self(Timestamp::now(), Instant::now())
    }

    /// What the wall clock would say by now, had nobody set it.
    pub fn steady(self) -> Timestamp {
        self.0 + self.1.elapsed()
    }

    /// How far the wall clock has been set back since.
    pub fn lost(self) -> SignedDuration {
        self.steady().duration_since(Timestamp::now())
    }
}

/// The time by which to delete things, so that a clock which is briefly far ahead takes nothing with it.
pub fn time_at_least() -> Timestamp {
    static STARTED: LazyLock<Clocks> = LazyLock::new(Clocks::now);
    STARTED.steady().min(Timestamp::now())
}
