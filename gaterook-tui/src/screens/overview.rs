//! Who reaches what, how it is doing, and the switches.

use super::{Focus, Listing, Subject};
use crate::app::App;
use crate::dialog::Dialog;
use crate::draw::style;
use gaterook_api::routes::{Pause, Resume};
use gaterook_api::{Pausable, State, show};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

pub fn listing(app: &App) -> Listing {
    let (setup, empty) =
        (&app.data.setup, "No endpoint offers a connection yet. Add a connection on 3, and then an endpoint on 4.");
    let mut listing = Listing::new("Who reaches what", &["CLIENTS", "ENDPOINT", "CONNECTION", "ENV", "HEALTH"], empty);
    let hop = |what: Pausable, name| match show::state(setup, what) {
        "active" => Span::raw(format!("→ {name}")),
        state => style::bad(format!("✗ {name}, {state}")),
    };
    for (name, endpoint) in &setup.config.endpoints {
        let clients = setup.clients.iter().filter(|client| client.endpoint == *name && client.is_valid());
        let clients = show::one_line(&show::list(clients.map(|client| &client.name)), 24);
        for connection in &endpoint.connections {
            let cells = vec![
                clients.clone().into(),
                hop(Pausable::Endpoint(name.clone()), name),
                hop(Pausable::Connection(connection.clone()), connection),
                style::env(setup.config.connections.get(connection).map_or(endpoint.env, |it| it.env)),
                style::health(setup.health.get(connection)),
            ];
            listing.rows.push((Subject::Offer(name.clone(), connection.clone()), cells));
        }
    }
    listing
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    let data = &app.data;
    let calls = data.running.values().map(|(at, call)| {
        let what = show::gist(call.arguments.as_object().into_iter().flatten(), 200);
        (*at, &call.client, call.connection.as_ref(), call.tool.as_str(), what)
    });
    let approved = data.queue.iter().filter(|request| request.state == State::Running);
    let approved = approved
        .map(|it| (it.created_at, &it.client, Some(&it.connection), it.tool.as_str(), show::gist(&it.arguments, 200)));
    for (at, client, connection, tool, what) in calls.chain(approved) {
        let since = format!("{:>6}  ", style::clock(data.now.duration_since(at)));
        focus
            .lines
            .push(Line::from(vec![since.bold(), format!("{client} {}.{tool}  {what}", show::list(connection)).into()]));
    }
    focus.title = format!("Running now: {}", focus.lines.len()).into();
    if focus.lines.is_empty() {
        focus.text("Nothing is running. Press 7 for what has run.");
    }
    if let Some(Subject::Offer(endpoint, connection)) = subject {
        switch(app, focus, ('p', ["pause connection", "resume connection"]), Pausable::Connection(connection.clone()));
        switch(app, focus, ('P', ["pause endpoint", "resume endpoint"]), Pausable::Endpoint(endpoint.clone()));
    }
    focus.key(
        'S',
        if data.setup.paused.contains(&Pausable::Everything) { "resume all" } else { "stop all" },
        stop_or_resume,
    );
    None
}

pub fn switch(app: &App, focus: &mut Focus, (key, [pause, resume]): (char, [&'static str; 2]), what: Pausable) {
    let is_paused = app.data.setup.paused.contains(&what);
    focus.key(key, if is_paused { resume } else { pause }, move |app| flip(app, what, is_paused));
}

fn flip(app: &mut App, what: Pausable, is_paused: bool) {
    let done = format!("{} {what}.", if is_paused { "Resumed" } else { "Paused" });
    match is_paused {
        true => app.send(Resume { what }, |app, ()| app.say(done)),
        false => app.send(Pause { what }, |app, ()| app.say(done)),
    }
}

pub fn stop_or_resume(app: &mut App) {
    let is_stopped = app.data.setup.paused.contains(&Pausable::Everything);
    let (title, detail) = match is_stopped {
        true => ("Resume calls?", "What was paused before stays paused."),
        false => (
            "Stop all calls?",
            "Every call is refused, running ones are cancelled, and a running transaction rolls back.",
        ),
    };
    Dialog::ask(app, title, vec![detail.into()], !is_stopped, move |app| flip(app, Pausable::Everything, is_stopped));
}
