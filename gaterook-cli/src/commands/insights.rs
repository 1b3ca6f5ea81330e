use super::audit::Search;
use crate::Done;
use crate::context::Context;
use gaterook_api::State;
use gaterook_api::routes::ShowInsights;
use gaterook_api::search::{Insights, Usage};
use gaterook_api::show::{self, table};
use jiff::{SignedDuration, Timestamp};

pub fn run(context: &Context, search: Search) -> Done {
    let mut filter = search.filter();
    let since =
        *filter.since.get_or_insert(filter.until.unwrap_or_else(Timestamp::now) - SignedDuration::from_hours(24));
    context.print(&context.call(&ShowInsights { filter })?, |insights| describe(insights, since))
}

fn describe(insights: &Insights, since: Timestamp) -> String {
    let Insights { total, clients, tools, refusals, reviews, wait, .. } = insights;
    let mut parts = vec![format!("{} since {}", show::count(total.calls, "call"), show::time(since))];
    if total.calls > 0 {
        parts.push(usage("CLIENT", clients.iter().map(|(name, usage)| (name.as_str(), usage))));
        parts.push(usage("TOOL", tools.iter().map(|(name, usage)| (name.as_str(), usage))));
        let reviews = reviews.iter().map(|(state, count)| match state {
            State::Running => format!("{count} approved"),
            state => format!("{count} {state}"),
        });
        let wait = wait.map_or(String::new(), |wait| {
            format!("\nWaits     median {}, longest {}", show::micros(wait.p50_micros), show::micros(wait.max_micros))
        });
        let refusals = show::list(refusals.iter().map(|(rule, count)| format!("{count} {rule}")));
        parts.push(format!("Refusals  {refusals}\nReviews   {}{wait}", show::list(reviews)));
    }
    parts.join("\n\n")
}

fn usage<'a>(of: &str, rows: impl Iterator<Item = (&'a str, &'a Usage)>) -> String {
    let row = |(name, usage): (&str, &Usage)| {
        let [calls, reviewed, refused, failed, changed, masked] =
            [usage.calls, usage.reviewed, usage.refused, usage.failed, usage.rows_changed, usage.masked]
                .map(|n| n.to_string());
        let [p50, p95] =
            usage.latency.map_or(["-".into(), "-".into()], |l| [l.p50_micros, l.p95_micros].map(show::micros));
        [name.into(), calls, reviewed, refused, failed, changed, masked, p50, p95]
    };
    let heading = [of, "CALLS", "REVIEWED", "REFUSED", "FAILED", "ROWS CHANGED", "MASKED", "P50", "P95"];
    table(heading, rows.map(row), "No connection was called.")
}
