//! The two lines at the top, and the one at the bottom.

use super::{dialog, style, text::inert};
use crate::app::App;
use crate::dialog::Dialog;
use crate::link::Link;
use crate::screens::{Key, Tab};
use crossterm::event::KeyCode;
use gaterook_api::{Pausable, State, show};
use gaterook_config::{Env, Mode};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

/// From this width on, the screens go by their whole names.
const WIDE: u16 = 114;
const SHORT_NAMES: [&str; 9] = ["Queue", "Overview", "Conns", "Modes", "Policy", "Clients", "Audit", "Charts", "Play"];

pub fn header(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let (data, [status, tabs]) = (&app.data, Layout::vertical([Constraint::Length(1); 2]).areas(area));
    let alarm = |text: String| style::bad(format!(" {text} ")).reversed();
    let bypasses =
        data.setup.tools.values().flat_map(|tools| tools.values()).filter(|tool| tool.mode == Mode::Bypass).count();
    let is_stopped = data.setup.paused.contains(&Pausable::Everything);
    let paused = data.setup.paused.len() - usize::from(is_stopped);
    let in_prod = data.queue.iter().filter(|it| it.state == State::Pending && it.env == Env::Prod).count();
    let facts = [
        Some(if area.width < WIDE { format!("Gaterook › {}", app.tab) } else { "Gaterook".into() }.bold()),
        match data.waiting() {
            0 => (app.link == Link::Up).then(|| "nothing waits".dim()),
            waiting => Some(style::waiting(format!(" {waiting} waiting ")).reversed()),
        },
        (in_prod > 0).then(|| style::bad(format!("{in_prod} in PROD"))),
        is_stopped.then(|| alarm("ALL CALLS STOPPED".into())),
        (paused > 0).then(|| style::bad(format!("{paused} paused"))),
        (bypasses > 0).then(|| style::bad(format!("{} in BYPASS", show::count(bypasses, "tool")))),
        data.audit_problem.as_ref().map(|problem| alarm(format!("CALLS REFUSED: {problem}"))),
    ];
    frame.render_widget(inert(facts.into_iter().flatten().flat_map(|fact| [fact, "  ".into()]).collect()), status);

    let tab = |(i, tab): (usize, &Tab)| {
        let name = match area.width {
            WIDE.. => tab.as_str(),
            80.. => SHORT_NAMES[i],
            _ => "",
        };
        let gap = Span::raw(if area.width < WIDE { "" } else { " " });
        match *tab == app.tab {
            true => [format!("{} {name}", i + 1).bold().reversed(), " ".into(), gap],
            false => [format!("{} ", i + 1).dim(), format!("{name} ").into(), gap],
        }
    };
    frame.render_widget(Tab::ALL.iter().enumerate().flat_map(tab).collect::<Line<'_>>(), tabs);
}

pub fn label(key: &Key) -> String {
    if key.code == KeyCode::Enter { "Enter".into() } else { key.code.to_string() }
}

pub fn footer(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let hints = |hints: &[(&str, &str)]| -> Vec<Span<'static>> {
        hints.iter().flat_map(|(key, name)| [key.to_string().cyan().bold(), format!(" {name}  ").into()]).collect()
    };
    let (search, leave) =
        (app.cursor().search.clone(), if matches!(app.link, Link::SignedOut(_)) { "quit" } else { "cancel" });
    let line = match &app.dialog {
        Some(Dialog::Question { .. }) => hints(&[("y", "yes"), ("n", "no")]),
        Some(Dialog::Form(form)) if form.is_optional => {
            hints(&[("Enter", "go on"), ("Tab", "next field"), ("Esc", leave)])
        }
        Some(Dialog::Form(form)) if form.focus + 1 == form.fields.len() => hints(&[("Enter", "go on"), ("Esc", leave)]),
        Some(Dialog::Form(_)) => hints(&[("Enter", "next field"), ("↑", "back"), ("Esc", leave)]),
        Some(Dialog::Help) => hints(&[("any key", "close")]),
        Some(Dialog::Search) => [
            vec![format!("/{search}").into(), " ".reversed(), "  ".into()],
            hints(&[("Enter", "keep"), ("Esc", "clear")]),
        ]
        .concat(),
        None if let Some(toast) = dialog::toast(app).filter(|_| !dialog::toast_covers(app, area.width)) => vec![toast],
        None => {
            let own: Vec<_> = app.keys.iter().map(|key| (label(key), key.name)).collect();
            let own: Vec<_> = own.iter().map(|(key, name)| (key.as_str(), *name)).collect();
            let ending = |general| Line::from(hints(general)).right_aligned();
            let fits = |line: &Line<'_>| line.width() + Line::from(hints(&own)).width() <= usize::from(area.width);
            let general = [("/", "search"), ("?", "help"), ("q", "quit")];
            let endings = [ending(&general[usize::from(app.tab == Tab::Insights)..]), ending(&general[1..2])];
            endings.into_iter().find(fits).into_iter().for_each(|line| frame.render_widget(line, area));
            hints(&own)
        }
    };
    frame.render_widget(inert(line.into()), area);
}
