//! How export and metrics are doing, for `gaterook doctor` and for the metrics themselves.

use crate::daemon::Unlocked;
use gaterook_api::show;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// A record that has waited longer is a problem, even if no attempt has failed.
const LATE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Status {
    /// None while export is off.
    pub(super) export: Mutex<Option<Progress>>,
    /// Why metrics are not served.
    pub(super) metrics: Mutex<Option<String>>,
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The last record that the collector has taken.
    pub through: u64,
    /// When the next one was written, once it has been read.
    pub waiting_since: Option<Timestamp>,
    /// Why the last attempt failed.
    pub problem: Option<String>,
}

impl Progress {
    pub fn lag(&self) -> SignedDuration {
        self.waiting_since
            .map(|since| Timestamp::now().duration_since(since))
            .unwrap_or_default()
            .max(SignedDuration::ZERO)
    }
}

impl Unlocked {
    pub async fn export_problems(&self) -> Vec<String> {
        let (tip, progress) = (self.audit.durable_tip().await, self.export.export.lock().clone());
        let export = progress.and_then(|progress| {
            let behind =
                tip.map_or("some way".into(), |tip| show::count(tip.seq.saturating_sub(progress.through), "record"));
            match &progress.problem {
                Some(why) => Some(format!("The audit's export is failing, and is {behind} behind: {why}")),
                None if progress.lag() > LATE => Some(format!("The audit's export works, but is {behind} behind")),
                None => None,
            }
        });
        let metrics = self.export.metrics.lock().clone().map(|why| format!("Metrics are not served: {why}"));
        export.into_iter().chain(metrics).collect()
    }
}
