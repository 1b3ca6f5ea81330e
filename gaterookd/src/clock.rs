//! A clock that is set back must not lengthen a bypass, a token or an approval's window.

use crate::audit::query;
use crate::daemon::Unlocked;
use gaterook_api::Failure;
use gaterook_api::audit::{Event, Happening};
use gaterook_api::routes::AuditKey;
use gaterook_core::Clocks;
use jiff::SignedDuration;
use std::time::Duration;

/// Time servers step a clock by less than this.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(30);

impl Unlocked {
    /// The audit's last record is that of this unlocking, so the one before shows what happened while it was down.
    pub async fn check_clock(&self, last: u64) -> Result<(), Failure> {
        let at = |sql: &_, seq| query::story(sql, AuditKey::Seq(seq)).map(|story| story.last().map(|record| record.at));
        let times = self.audit.read(move |sql| Ok(at(sql, last.saturating_sub(1))?.zip(at(sql, last)?))).await?;
        self.set_back(times.map_or(SignedDuration::ZERO, |(before, now)| before.duration_since(now))).await;
        Ok(())
    }

    pub async fn watch_clock(&self) {
        let mut earlier = Clocks::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.set_back(std::mem::replace(&mut earlier, Clocks::now()).lost()).await;
        }
    }

    async fn set_back(&self, lost: SignedDuration) {
        if lost < TOLERANCE {
            return;
        }
        let by = format!("by {} s", lost.as_secs());
        tracing::warn!("the clock was set back {by}; what lapses by it is moved too, and waiting requests end");
        let moved = self.setup.bring_forward(lost).await;
        let ended = self.gateway.invalidate_all("the clock was set back").await;
        if let Err(failure) = moved.and(ended.map_err(Into::into)) {
            tracing::error!("that could not all be done: {failure}");
        }
        self.store.note(None, Event::Daemon { what: Happening::ClockSetBack, detail: Some(by) });
    }
}
