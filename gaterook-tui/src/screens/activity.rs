//! The audit, a row for each call, with the newest first.

use super::{Focus, Listing, Subject, approvals};
use crate::app::App;
use crate::dialog::{Field, Form};
use crate::draw::style::{self, labelled};
use gaterook_api::audit::{Event, Receipt, Record};
use gaterook_api::routes::VerifyAudit;
use gaterook_api::search::Filter;
use gaterook_api::{CallId, Rule, State, Verdict, show};
use gaterook_config::{Name, Period};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use std::collections::HashMap;

const ANY: &str = "any";

pub fn listing(app: &App) -> Listing {
    let log = &app.data.log;
    let empty = match log.filter == Filter::default() {
        _ if log.is_loading => "Reading the audit…",
        true => "Nothing is on record yet. Press 9 to try a call.",
        false => "No record matches. Press c to clear the filter.",
    };
    let mut listing = Listing::new(title(app), &["TIME", "CLIENT", "TOOL", "OUTCOME", "WHAT"], empty);
    let (mut outcomes, today) = (HashMap::<CallId, Span<'_>>::new(), show::time(app.data.now));
    for Record { seq, at, id, event } in log.records.values().rev() {
        let time = || {
            let time = show::time(*at);
            Span::raw(time[if time[..10] == today[..10] { 11..19 } else { 5..16 }].to_owned())
        };
        match (*id, event) {
            (Some(id), Event::Call(call)) => {
                let tool = call.connection.iter().map(|name| format!("{name}.")).collect::<String>()
                    + &show::one_line(&call.tool, 24);
                let what = show::gist(call.arguments.as_object().into_iter().flatten(), 200);
                let outcome = outcomes.remove(&id).unwrap_or_else(|| opening(call));
                listing.rows.push((
                    Subject::Call(id),
                    vec![time(), call.client.to_string().into(), tool.into(), outcome, what.into()],
                ));
            }
            (Some(id), Event::Undone { .. }) => _ = outcomes.insert(id, "undone".into()),
            (Some(id), Event::Result(result)) => _ = outcomes.entry(id).or_insert(style::state(result.state)),
            (Some(id), Event::Request(step)) => _ = outcomes.entry(id).or_insert(style::state(step.state)),
            (Some(_), _) => {}
            (None, event) => {
                let what = show::summary(event);
                let what = if matches!(event, Event::Damage { .. } | Event::Unreadable) {
                    style::bad(what)
                } else {
                    what.dim()
                };
                listing.rows.push((
                    Subject::Record(*seq),
                    vec![time(), Span::default(), Span::default(), Span::default(), what],
                ));
            }
        }
    }
    listing
}

/// Of a call that has only its receipt.
fn opening(call: &Receipt) -> Span<'static> {
    match call.decision {
        Verdict::Refuse => style::bad("refused"),
        Verdict::Review => style::state(State::Pending),
        Verdict::Run if call.rule == Rule::BuiltIn => style::state(State::Completed),
        Verdict::Run => style::state(State::Running),
    }
}

fn title(app: &App) -> String {
    let Filter { client, endpoint, connection, decision, since, setup, .. } = &app.data.log.filter;
    let names = [("client", client), ("endpoint", endpoint), ("connection", connection)];
    let names = names.into_iter().filter_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?)));
    let parts = [if *setup { "Set-up history" } else { "Activity" }.into()].into_iter().chain(names);
    let parts =
        parts.chain(decision.map(|it| it.to_string())).chain(since.map(|at| format!("since {}", show::time(at))));
    let chain =
        if app.data.audit_problem.is_some() { "the chain BLOCKS calls" } else { "the chain has no open finding" };
    parts.chain([chain.into()]).collect::<Vec<_>>().join(" · ")
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    let log = &app.data.log;
    let is_its = |record: &&Record| match subject {
        Some(Subject::Call(id)) => record.id == Some(*id),
        other => other == Some(&Subject::Record(record.seq)),
    };
    let story: Vec<_> = log.records.values().filter(is_its).cloned().collect();
    focus.title = "Timeline".into();
    for record in story.iter().filter(|record| record.id.is_some()) {
        let what = match &record.event {
            Event::Call(call) => format!("asked by {}; {}, by rule {}", call.client, call.decision, call.rule),
            event => show::summary(event),
        };
        focus.lines.push(labelled(&show::time(record.at)[11..], what));
    }
    focus.lines.extend((!focus.lines.is_empty()).then(Line::default));
    focus.text(&show::story(&story));

    let is_undoable = story.iter().fold(false, |so_far, record| match &record.event {
        Event::Committing { undo_bytes, .. } => undo_bytes.is_some(),
        Event::Request(step) => so_far && step.state != State::Failed,
        Event::Undone { .. } => false,
        _ => so_far,
    });
    if let Some(id) = subject.and_then(Subject::call).filter(|_| is_undoable) {
        focus.key('u', "undo", move |app| approvals::undo(app, id));
    }
    focus.key('f', "filter", form);
    if log.filter != Filter::default() {
        focus.key('c', "clear", |app| refilter(app, |filter| *filter = Filter::default()));
    }
    let setup = !log.filter.setup;
    focus.key('s', if setup { "set-up history" } else { "calls" }, move |app| {
        refilter(app, |filter| *filter = Filter { setup, ..Filter::default() })
    });
    focus.key('v', "verify chain", |app| {
        app.say("Checking every record…");
        app.send(VerifyAudit {}, |app, verification| match verification.ok {
            true => app.say(show::verification(&verification)),
            false => {
                app.complain(show::verification(&verification) + ". `gaterook audit acknowledge` lets calls run again.")
            }
        });
    });
    None
}

pub fn refilter(app: &mut App, edit: impl FnOnce(&mut Filter)) {
    let mut filter = app.data.log.filter.clone();
    edit(&mut filter);
    let cursor = app.cursor();
    (cursor.has_moved, cursor.search) = (false, filter.text.clone().unwrap_or_default());
    app.filter_log(filter);
}

fn form(app: &mut App) {
    fn choice<T: ToString>(label: &str, all: impl IntoIterator<Item = T>, chosen: Option<T>) -> Field {
        let all = [ANY.into()].into_iter().chain(all.into_iter().map(|choice| choice.to_string()));
        Field::choice(label, all, chosen.map_or(ANY.into(), |chosen| chosen.to_string())).hint("← and → choose")
    }
    let (setup, filter) = (&app.data.setup, &app.data.log.filter);
    let clients = setup.clients.iter().map(|client| client.name.as_str()).chain(["playground"]);
    let fields = vec![
        choice("Client", clients, filter.client.as_ref().map(Name::as_str)),
        choice("Endpoint", setup.config.endpoints.keys(), filter.endpoint.as_ref()),
        choice("Connection", setup.config.connections.keys(), filter.connection.as_ref()),
        choice("Decision", Verdict::ALL, filter.decision.as_ref()),
        Field::text("Since", "").hint("How long ago, as in 2h. Empty for all time"),
    ];
    let submit = |app: &mut App, values: &[&str]| {
        let [client, endpoint, connection] = [0, 1, 2].map(|i| values[i].parse().ok().filter(|_| values[i] != ANY));
        let ago = Some(values[4].trim()).filter(|ago| !ago.is_empty()).map(str::parse::<Period>).transpose()?;
        let (decision, since) = (values[3].parse().ok(), ago.map(|ago| app.data.now - ago.get()));
        app.dialog = None;
        refilter(app, |filter| {
            *filter =
                Filter { client, endpoint, connection, decision, since, text: filter.text.take(), ..Filter::default() }
        });
        Ok(())
    };
    Form::new("Filter", fields, submit).optional().open(app);
}
