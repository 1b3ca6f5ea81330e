//! Sums up a stretch of the audit.

use super::query::{MAX_PAGE, list};
use crate::store::Error;
use gaterook_api::audit::{Actor, Event, Record};
use gaterook_api::search::{Cursor, Filter, Insights, Spread, Usage};
use gaterook_api::{CallId, Rule, State, Verdict};
use gaterook_config::Name;
use jiff::Timestamp;
use rusqlite::Connection;
use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
struct Sums {
    insights: Insights,
    total: Tally,
    clients: BTreeMap<Name, Tally>,
    tools: BTreeMap<String, Tally>,
    waits: Vec<u64>,
    /// The calls whose outcome is still to come.
    open: HashMap<CallId, Open>,
}

struct Open {
    client: Name,
    tool: Option<String>,
    at: Timestamp,
}

#[derive(Default)]
struct Tally {
    usage: Usage,
    latencies: Vec<u64>,
}

pub fn insights(sql: &Connection, filter: &Filter) -> Result<Insights, Error> {
    let (mut sums, mut next) = (Sums::default(), Some(Cursor::After(0)));
    let (end, mut timeline) = (filter.until.unwrap_or_else(Timestamp::now), vec![0; filter.since.map_or(0, |_| 240)]);
    while let Some(from) = next {
        let page = list(sql, filter, from, MAX_PAGE)?;
        let calls = page.records.iter().filter(|record| matches!(record.event, Event::Call(_)));
        for (call, start) in calls.zip(filter.since.iter().cycle()) {
            let (part, last) =
                (call.at.duration_since(*start).div_duration_f64(end.duration_since(*start)), timeline.len() - 1);
            timeline[last.min((part * (last + 1) as f64) as usize)] += 1;
        }
        page.records.into_iter().for_each(|record| _ = sums.add(record));
        next = page.next;
    }
    Ok(Insights {
        total: sums.total.finish(),
        timeline,
        clients: sums.clients.into_iter().map(|(name, tally)| (name, tally.finish())).collect(),
        tools: sums.tools.into_iter().map(|(name, tally)| (name, tally.finish())).collect(),
        wait: spread(sums.waits),
        ..sums.insights
    })
}

impl Sums {
    fn add(&mut self, Record { id, at, event, .. }: Record) -> Option<()> {
        match event {
            Event::Call(call) => {
                let tool = call.connection.map(|connection| format!("{connection}.{}", call.tool));
                let (open, refused) = (Open { client: call.client, tool, at }, call.decision == Verdict::Refuse);
                self.count(&open, |tally| {
                    tally.usage.calls += 1;
                    tally.usage.refused += u64::from(refused);
                    tally.usage.reviewed += u64::from(call.decision == Verdict::Review);
                });
                if refused {
                    *self.insights.refusals.entry(call.rule).or_default() += 1;
                } else if call.rule != Rule::BuiltIn {
                    self.open.insert(id?, open);
                }
            }
            Event::Request(step) if !matches!(step.state, State::Completed | State::Failed | State::Unknown) => {
                let asked = self.open.get(&id?)?.at;
                *self.insights.reviews.entry(step.state).or_default() += 1;
                if matches!(step.by, Actor::Operator { .. } | Actor::Local { .. }) {
                    self.waits.push(at.duration_since(asked).as_micros().max(0) as u64);
                }
            }
            Event::Result(result) => {
                let open = self.open.remove(&id?)?;
                self.count(&open, |tally| {
                    tally.usage.failed += u64::from(result.state != State::Completed);
                    tally.usage.rows_changed += result.rows_changed.unwrap_or(0);
                    tally.usage.masked += result.masked as u64;
                    tally.latencies.push(result.micros);
                });
            }
            _ => {}
        }
        Some(())
    }

    fn count(&mut self, call: &Open, add: impl Fn(&mut Tally)) {
        add(&mut self.total);
        add(self.clients.entry(call.client.clone()).or_default());
        call.tool.iter().for_each(|tool| add(self.tools.entry(tool.clone()).or_default()));
    }
}

impl Tally {
    fn finish(self) -> Usage {
        Usage { latency: spread(self.latencies), ..self.usage }
    }
}

fn spread(mut micros: Vec<u64>) -> Option<Spread> {
    micros.sort_unstable();
    let rank = |percent: usize| micros.get((micros.len() * percent).div_ceil(100).checked_sub(1)?).copied();
    Some(Spread { p50_micros: rank(50)?, p95_micros: rank(95)?, max_micros: rank(100)? })
}
