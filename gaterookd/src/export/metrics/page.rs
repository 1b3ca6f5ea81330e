//! The metrics in Prometheus's text format, version 0.0.4.

use super::tally::{BUCKETS, Route, Tally};
use crate::blocking;
use crate::daemon::Unlocked;
use gaterook_api::{Failure, Health, State};
use gaterook_core::Selection;
use parking_lot::Mutex;
use std::fmt::Display;
use std::sync::Arc;

#[derive(Default)]
struct Page {
    text: String,
    /// The metric that samples now belong to. The format wants each one's together.
    metric: &'static str,
}

/// What the store cannot say is left out, and the rest is still served.
pub async fn write(daemon: &Unlocked, tally: Arc<Mutex<Tally>>) -> Result<String, Failure> {
    let mut page = Page::default();
    if let Ok(pending) = daemon.gateway.requests(Selection::InState(State::Pending)).await {
        page.gauge("pending_approvals", "Requests that wait for a person.", pending.len());
    }
    page.start("connection_up", "gauge", "Whether the last exchange reached the server. Absent until there is one.");
    for (name, health) in daemon.gateway.catalog().health() {
        page.sample("", &[("connection", name.as_str())], u8::from(matches!(health, Health::Up)));
    }
    let is_sound = daemon.audit.trusted().is_ok() && daemon.store.problem().is_none();
    page.gauge("audit_ok", "0 while calls are refused as the audit is altered or unwritable.", u8::from(is_sound));
    let (tip, progress) = (daemon.audit.durable_tip().await.ok(), daemon.export.export.lock().clone());
    if let Some(tip) = tip {
        page.gauge("audit_sequence", "The number of the last audit record.", tip.seq);
    }
    if let Some(progress) = progress {
        page.gauge("export_failing", "1 if the last attempt to export failed.", u8::from(progress.problem.is_some()));
        page.gauge("export_lag_seconds", "The age of the oldest record not yet exported.", progress.lag().as_secs());
        if let Some(tip) = tip {
            page.gauge("export_lag_records", "Records not yet exported.", tip.seq.saturating_sub(progress.through));
        }
    }
    blocking(move || Ok(page.finish(&tally.lock()))).await
}

impl Page {
    fn finish(mut self, tally: &Tally) -> String {
        self.start("calls_total", "counter", "Calls, by what was decided.");
        for (route, counts) in &tally.routes {
            counts
                .decisions
                .iter()
                .for_each(|(it, n)| self.sample("", &labels(route, &[("decision", it.as_str())]), n));
        }
        self.start("call_outcomes_total", "counter", "Calls that ran or waited, by how they ended.");
        for (route, counts) in &tally.routes {
            counts.states.iter().for_each(|(it, n)| self.sample("", &labels(route, &[("state", it.as_str())]), n));
        }
        self.start("call_duration_seconds", "histogram", "How long calls ran.");
        for (route, counts) in tally.routes.iter().filter(|(_, counts)| counts.timed > 0) {
            for (bound, count) in BUCKETS.iter().zip(counts.within) {
                self.sample("_bucket", &labels(route, &[("le", &bound.to_string())]), count);
            }
            self.sample("_bucket", &labels(route, &[("le", "+Inf")]), counts.timed);
            self.sample("_sum", &labels(route, &[]), counts.seconds);
            self.sample("_count", &labels(route, &[]), counts.timed);
        }
        self.start("uncounted_records_total", "counter", "Audit records that the call metrics missed.");
        self.sample("", &[], tally.missed);
        self.text
    }

    fn gauge(&mut self, metric: &'static str, help: &str, value: impl Display) {
        self.start(metric, "gauge", help);
        self.sample("", &[], value);
    }

    fn start(&mut self, metric: &'static str, kind: &str, help: &str) {
        self.metric = metric;
        self.text += &format!("# HELP gaterook_{metric} {help}\n# TYPE gaterook_{metric} {kind}\n");
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels =
            Vec::from_iter(labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text)))).join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        self.text += &format!("gaterook_{}{suffix}{labels} {value}\n", self.metric);
    }
}

fn labels<'a>([endpoint, connection, tool]: &'a Route, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [&[("endpoint", endpoint.as_str()), ("connection", connection), ("tool", tool)], more].concat()
}
