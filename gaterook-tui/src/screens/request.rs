//! One request, as its reviewer reads it.

use crate::draw::style::{self, labelled};
use gaterook_api::effect::{Count, Field, Preview, Sample, Verb};
use gaterook_api::show::effect::{self, Label};
use gaterook_api::show::{self, one_line};
use gaterook_api::{RequestView, State};
use jiff::Timestamp;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

pub fn title(request: &RequestView, now: Timestamp) -> Line<'static> {
    let state = match request.state {
        State::Pending => {
            style::waiting(format!("expires in {}", style::clock(request.expires_at.duration_since(now))))
        }
        state => style::state(state),
    };
    Line::from(vec![
        style::env(request.env),
        format!(" {} ", request.connection).bold(),
        "· ".into(),
        state,
        format!(" · {}", request.id).into(),
    ])
}

/// The effect in one line.
pub fn verdict(request: &RequestView) -> Line<'static> {
    let Some(preview) = &request.effect else {
        return Line::from(if request.class.changes() {
            "Its effect is being worked out…"
        } else {
            "It runs as a read."
        });
    };
    let mut parts = Vec::new();
    for verb in Verb::ALL.iter().rev() {
        let counts: Vec<_> =
            effect::impacts(preview, true).filter(|(_, it)| it.verb == *verb).map(|(_, it)| it.count).collect();
        let rows = show::count(counts.iter().filter_map(|count| count.known()).sum::<u64>(), preview.noun());
        let rows = match counts.iter().all(|count| count.exact().is_some()) {
            _ if counts.contains(&Count::Unknown) => "an unknown number of rows".into(),
            true => rows,
            false => format!("about {rows}"),
        };
        parts.extend((!counts.is_empty()).then(|| style::verb(*verb, format!("{verb}s {rows}"))));
    }
    let cascaded = preview.cascaded_rows();
    parts.extend((cascaded > 0).then(|| style::bad(format!("{cascaded} of them by cascade"))));
    parts.extend((!preview.unknown.is_empty()).then(|| style::bad("UNKNOWN effects")));
    parts.extend(match preview.no_undo {
        _ if request.undoes.is_some() => None,
        Some(_) => Some(style::bad("CANNOT BE UNDONE")),
        None => Some(style::good("can be undone")),
    });
    parts.into_iter().flat_map(|part| [" · ".into(), part]).skip(1).collect()
}

pub fn lines(request: &RequestView, width: usize) -> Vec<Line<'static>> {
    let RequestView { client, endpoint, tool, rule, class, reason, target, .. } = request;
    let mut lines = outcome(request);
    let mut effect = labelled("Effect", "");
    effect.spans.extend(verdict(request).spans);
    lines.push(effect);
    match request.undoes {
        Some(undone) => lines.push(labelled("Undoes", format!("{undone}, on {target}"))),
        None => {
            lines.push(labelled("From", format!("{client}, through {endpoint}, to {target}")));
            lines.push(labelled("Held by", format!("{rule} on {tool}; {class}: {}", one_line(reason, 2000))));
            for (name, value) in &request.arguments {
                lines.push(if name == "sql" { Line::default() } else { labelled(name, "") });
                lines.extend(style::code(&show::quoted(&show::plain(value))));
            }
        }
    }
    request.effect.iter().for_each(|preview| lines.extend(diff(preview, request.undoes.is_some(), width)));
    if let Some(note) = &request.note {
        lines.push(Line::from("The agent's note, in its own words and UNVERIFIED:".italic()));
        lines.extend(show::quoted(note).lines().map(|line| Line::raw(line.to_owned())));
    }
    lines
}

fn outcome(request: &RequestView) -> Vec<Line<'static>> {
    let Some(outcome) = &request.outcome else { return Vec::new() };
    let text = match (outcome["rows_changed"].as_u64(), outcome["message"].as_str()) {
        (Some(rows), _) => match request.effect.as_ref().map_or(0, Preview::cascaded_rows) {
            0 => format!("{} changed", show::count(rows, request.effect.as_ref().map_or("row", Preview::noun))),
            more => format!("{} changed, besides the {more} counted by cascade", show::count(rows, "row")),
        },
        (_, message) => one_line(message.unwrap_or("It ran."), 1000),
    };
    let undo = request.undo_until.map_or(String::new(), |until| format!("; u undoes it, until {}", show::time(until)));
    vec![labelled("Outcome", Span::styled(text + &undo, style::state(request.state).style)), Line::default()]
}

fn diff(preview: &Preview, is_an_undo: bool, width: usize) -> Vec<Line<'static>> {
    let mut lines = vec![Line::default()];
    for (summary, impact) in effect::impacts(preview, is_an_undo) {
        lines.push(summary.bold().into());
        for Sample { key, fields } in &impact.samples {
            // A whole row is only a glimpse. The values of an update are the point.
            let room = if impact.verb == Verb::Update { 2000 } else { width.saturating_sub(5) };
            let side = |sign, verb, value: fn(&Field) -> Option<&String>| {
                let values: Vec<_> =
                    fields.iter().filter_map(|field| Some(format!("{} {}", field.name, value(field)?))).collect();
                let row = key.iter().map(|key| format!("{key}: ")).collect::<String>() + &values.join(", ");
                (!values.is_empty()).then(|| {
                    Line::from(vec![
                        "  ".into(),
                        style::verb(verb, format!("{sign} {}", show::exact(&row, room))).not_bold(),
                    ])
                })
            };
            lines.extend(side('-', Verb::Delete, |field| field.before.as_ref()));
            lines.extend(side('+', Verb::Insert, |field| field.after.as_ref()));
            lines.extend(
                key.iter().filter(|_| fields.is_empty()).map(|key| Line::raw(format!("  = {}", one_line(key, 200)))),
            );
        }
        lines.extend(effect::more(impact).map(|more| Line::from(format!("    {more}").dim())));
    }
    for (label, text) in effect::remarks(preview, is_an_undo) {
        lines.extend(match label {
            Label::Unknown | Label::Warning => Some(labelled(label.as_str(), style::bad(text))),
            Label::Triggers | Label::Guard => Some(labelled(label.as_str(), text)),
            Label::Undo => None,
        });
    }
    lines
}
