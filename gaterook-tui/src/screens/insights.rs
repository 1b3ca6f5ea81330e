//! Charts of a stretch of the audit.

use super::Focus;
use crate::app::App;
use crate::draw::{self, style};
use gaterook_api::search::{Insights, Spread};
use gaterook_api::{State, show};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Sparkline};

/// Its label, its length and its figure.
type Bar = (String, u64, String);

pub fn focus(focus: &mut Focus) -> Option<()> {
    focus.key('r', "range: hour, day or week", |app| {
        app.insight_hours = match app.insight_hours {
            1 => 24,
            24 => 7 * 24,
            _ => 1,
        };
        (app.data.insights, app.stale.insights.now) = (None, true);
    });
    None
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let range = match app.insight_hours {
        1 => "hour",
        24 => "day",
        _ => "week",
    };
    let Some(insights) = app.data.insights.as_ref().filter(|insights| insights.total.calls > 0) else {
        let text = match app.data.insights {
            Some(_) => format!("There was no call in the last {range}. Press r for a longer range, or 9 to try one."),
            None => "Reading the audit…".into(),
        };
        return draw::notice(frame, area, "Insights", &text);
    };
    let Insights { total, timeline, tools, refusals, reviews, wait, .. } = insights;
    let [top, middle, bottom] = Layout::vertical([Constraint::Fill(1); 3]).areas(area);
    let halves = Layout::horizontal([Constraint::Fill(1); 2]);
    let ([decisions, busiest], [latency, waits]) = (halves.areas(middle), halves.areas(bottom));

    let columns = usize::from(top.width - 2);
    // Each bar sums the same length of time, and some are two columns wide.
    let sums: Vec<u64> =
        timeline.chunks(timeline.len().div_ceil(columns).max(1)).map(|counts| counts.iter().sum()).collect();
    let mut calls: Vec<_> =
        (0..columns).map(|column| sums.get(column * sums.len() / columns).copied().unwrap_or(0)).collect();
    let title = format!(
        "{} in the last {range}, at most {} in a bar",
        show::count(total.calls, "call"),
        calls.iter().max().unwrap_or(&0)
    );
    let block = style::block(title)
        .title_bottom(format!(" one {range} ago "))
        .title_bottom(Line::from(" now ").right_aligned());
    // Scaled up first, so that one call beside a thousand still shows.
    let least = calls.iter().max().unwrap_or(&0).div_ceil(8 * u64::from(top.height.saturating_sub(2).max(1)));
    calls.iter_mut().filter(|count| **count > 0).for_each(|count| *count = least.max(*count));
    frame.render_widget(Sparkline::default().data(calls).style(style::CHART), block.inner(top));
    frame.render_widget(block, top);

    let counted = |label: String, count: u64| (label, count, count.to_string());
    let decided = [
        ("ran at once", total.calls - total.reviewed - total.refused),
        ("reviewed", total.reviewed),
        ("refused", total.refused),
    ];
    let by_rule = refusals.iter().map(|(rule, count)| counted(format!("  {rule}"), *count));
    bars(
        frame,
        decisions,
        "Decisions",
        decided.into_iter().map(|(label, count)| counted(label.into(), count)).chain(by_rule).collect(),
    );

    let mut tools: Vec<_> = tools.iter().collect();
    tools.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.calls));
    bars(
        frame,
        busiest,
        "Busiest tools",
        tools.iter().map(|(tool, usage)| counted(tool.to_string(), usage.calls)).collect(),
    );

    let timed = |label: &str, micros| (label.to_owned(), micros, show::micros(micros));
    let spread = |spread: &Spread| {
        [timed("median", spread.p50_micros), timed("95%", spread.p95_micros), timed("longest", spread.max_micros)]
    };
    let by_tool =
        tools.iter().filter_map(|(tool, usage)| Some(timed(&format!("{tool} 95%"), usage.latency?.p95_micros)));
    bars(frame, latency, "Latency", total.latency.iter().flat_map(spread).chain(by_tool).collect());

    let outcomes = reviews.iter().map(|(state, count)| {
        (if *state == State::Running { "approved" } else { state.as_str() }.into(), 0, count.to_string())
    });
    bars(frame, waits, "Waiting for review", wait.iter().flat_map(spread).chain(outcomes).collect());
}

fn bars(frame: &mut Frame<'_>, area: Rect, title: &'static str, bars: Vec<Bar>) {
    let width = usize::from(area.width.saturating_sub(4));
    let widest = |of: fn(&Bar) -> usize| bars.iter().map(of).max().unwrap_or(0);
    let (labels, figures) = (widest(|bar| bar.0.len()).min(width * 5 / 9), widest(|bar| bar.2.len()));
    let (room, most) =
        (width.saturating_sub(labels + figures + 2) as u64, bars.iter().map(|bar| bar.1).max().unwrap_or(0).max(1));
    let line = |(label, length, figure): &Bar| {
        let label = if label.len() > labels { show::one_line(label, labels) } else { label.clone() };
        let bar = "■".repeat((length * room).div_ceil(most) as usize);
        Line::from(vec![
            format!(" {label:<labels$} {figure:>figures$} ").into(),
            ratatui::text::Span::styled(bar, style::CHART),
        ])
    };
    let lines: Vec<_> = if bars.is_empty() { vec![" none".dim().into()] } else { bars.iter().map(line).collect() };
    frame.render_widget(Paragraph::new(lines).block(style::block(title)), area);
}
