//! The queue, and the ways to decide a request.

use super::{Focus, Listing, Subject, Tab, endpoints, request, sign_in};
use crate::app::App;
use crate::dialog::{Dialog, Field, Form};
use crate::draw::style;
use gaterook_api::routes::{Approve, Deny, ProposeUndo, ShowRequest};
use gaterook_api::{Allowance, CallId, FailureKind, Pausable, RequestView, State, show};
use gaterook_config::{Env, Name, Overrides, ToolRef};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

pub fn listing(app: &App) -> Listing {
    let setup = &app.data.setup;
    let empty = if setup.config.connections.is_empty() {
        "There is no connection yet. Press 3, and then a, to add one."
    } else if setup.config.endpoints.is_empty() {
        "There is no endpoint yet. Press 4, and then a, to add one."
    } else if setup.clients.is_empty() {
        "No AI app is set up yet. Run `gaterook client add NAME --endpoint ENDPOINT`, or press 9 to try a call yourself."
    } else {
        "Nothing waits. When an agent proposes a change it appears here, and the bell rings."
    };
    let row = |request: &RequestView| {
        let state = match request.state {
            State::Pending if app.data.approving.contains(&request.id) => style::waiting("approving…"),
            State::Pending => {
                style::waiting(format!("{} left", style::clock(request.expires_at.duration_since(app.data.now))))
            }
            state => style::state(state),
        };
        let what = request.undoes.map_or_else(|| show::action(request, 200), |id| format!("undo of {id}"));
        let client = if request.undoes.is_some() { "you".into() } else { request.client.to_string() };
        let cells = [client, request.connection.to_string(), what].map(Span::raw);
        (Subject::Call(request.id), [state, style::env(request.env)].into_iter().chain(cells).collect())
    };
    let listing = Listing::new("Queue", &["STATE", "ENV", "CLIENT", "CONNECTION", "ACTION"], empty);
    Listing { rows: app.data.queue.iter().map(row).chain(sign_in::rows(app)).collect(), ..listing }
}

pub fn focus(app: &App, subject: Option<&Subject>, width: usize, focus: &mut Focus) -> Option<()> {
    if let Subject::SignIn(id) = subject? {
        return sign_in::focus(app, *id, focus);
    }
    let request = app.data.request(subject?.call()?)?;
    let (id, is_pending) = (request.id, request.state == State::Pending);
    (focus.title, focus.lines) = (request::title(request, app.data.now), request::lines(request, width));
    (focus.is_prod, focus.to_read) = (request.env == Env::Prod, is_pending.then(|| request.digest.clone()));
    if is_pending && app.data.approving.contains(&id) {
        focus.lines.insert(0, style::labelled("Approved", style::waiting("by you; the daemon has not answered yet")));
        return None;
    }
    let hops = [Pausable::Connection(request.connection.clone()), Pausable::Endpoint(request.endpoint.clone())];
    if let Some(paused) = hops.iter().find(|hop| is_pending && app.data.setup.paused.contains(hop)) {
        focus
            .lines
            .insert(0, style::labelled("Paused", style::bad(format!("it cannot run until you resume {paused}"))));
    }
    if is_pending {
        let [shown, loosened, denied] = [request; 3].map(Clone::clone);
        focus.key('a', "approve", move |app| {
            once_read(app, shown, |app, shown| confirm(app, shown, Allowance::default()))
        });
        focus.key('d', "deny", move |app| deny(app, &denied));
        focus.key('o', "options", move |app| once_read(app, loosened, options));
    }
    if is_pending && request.effect.is_some() {
        focus.key('r', "refresh", move |app| {
            app.send(ShowRequest { id, refresh: true }, |app, now| app.data.remember(now))
        });
    }
    if is_pending && request.env != Env::Prod && request.undoes.is_none() {
        let (endpoint, tool) = (
            request.endpoint.clone(),
            ToolRef { connection: request.connection.clone(), tool: request.tool.parse().ok()? },
        );
        focus.key('b', "bypass", move |app| endpoints::bypass(app, endpoint, tool));
    }
    if request.undo_until.is_some() {
        focus.key('u', "undo", move |app| undo(app, id));
    }
    if app.data.rows().any(|(other, waits)| waits && other != Subject::Call(id)) {
        focus.key('n', "next", next);
    }
    None
}

pub fn next(app: &mut App) {
    let (queue, selected) = (Vec::from_iter(app.data.rows()), app.selected(Tab::Approvals));
    let at = queue
        .iter()
        .position(|(subject, _)| Some(subject) == selected)
        .map_or(0, |at| at + usize::from(app.tab == Tab::Approvals));
    match queue.iter().cycle().skip(at).take(queue.len()).find(|(_, waits)| *waits) {
        Some((subject, _)) => {
            app.select(Tab::Approvals, subject.clone());
            app.cursor().search.clear();
        }
        None => app.say("Nothing waits."),
    }
}

/// An undo is a request like any other, and is read and approved in the queue.
pub fn undo(app: &mut App, id: CallId) {
    let asked_at = app.last_key;
    app.say("Working out what it would restore…");
    app.send(ProposeUndo { id }, move |app, request| {
        let subject = Subject::Call(request.id);
        app.data.remember(request);
        app.say("The undo waits in the queue: approve it with a, or drop it with d.");
        // After another key, the operator is at something else.
        if app.last_key == asked_at {
            app.select(Tab::Approvals, subject);
        }
    });
}

/// Until all of it has been on the screen, the key turns the page instead.
fn once_read(app: &mut App, shown: RequestView, then: impl FnOnce(&mut App, RequestView)) {
    let reading = app.readings.get(&shown.digest).copied().unwrap_or_default();
    if shown.class.changes() && shown.effect.is_none() {
        app.complain("Its effect is still being worked out.");
    } else if reading.is_whole {
        then(app, shown);
    } else {
        app.cursor().scroll = reading.seen.saturating_sub(1);
    }
}

fn options(app: &mut App, shown: RequestView) {
    let fields = vec![
        Field::choice("Bind", ["these rows", "a ceiling"], "these rows")
            .hint("A ceiling, the count plus 10%, suits a busy table"),
        Field::choice("Undo", ["required", "waived"], "required")
            .hint("If waived, it runs even if nothing can be kept to undo it"),
        Field::text("max_rows_changed", "")
            .hint("Rows that it may change beyond those counted. Empty keeps the policy's"),
        Field::text("write_timeout", "").hint("As in 10m. Empty keeps the policy's"),
    ];
    let submit = move |app: &mut App, values: &[&str]| {
        let mut limits = Overrides::default();
        limits.set(&format!("max_rows_changed={}", values[2]))?;
        limits.set(&format!("write_timeout={}", values[3]))?;
        limits.validate()?;
        let Overrides { write_timeout, max_rows_changed, .. } = limits;
        let (ceiling, without_undo) = (values[0] == "a ceiling", values[1] == "waived");
        confirm(app, shown.clone(), Allowance { write_timeout, max_rows_changed, ceiling, without_undo });
        Ok(())
    };
    Form::new("Approve with options", fields, submit).about("These hold for this one action.").optional().open(app);
}

fn confirm(app: &mut App, shown: RequestView, allow: Allowance) {
    if !shown.needs_confirmation(&allow) {
        return ask(app, shown, allow, None);
    }
    let about = format!("This is PROD, and it cannot be undone. Type `{}` to go on.", shown.connection);
    let submit = move |app: &mut App, typed: &[&str]| {
        if typed[0].trim() != shown.connection.as_str() {
            return Err(FailureKind::Invalid.because("That is not the connection's name."));
        }
        ask(app, shown.clone(), allow, Some(shown.connection.clone()));
        Ok(())
    };
    Form::new("No way back", vec![Field::text("Connection", "")], submit).about(about).open(app);
}

/// The question holds the request and its digest, so nothing that happens meanwhile can change what `y` approves.
fn ask(app: &mut App, shown: RequestView, allow: Allowance, confirmed: Option<Name>) {
    let title = format!(
        "{} on {} ({})? {}",
        if shown.undoes.is_some() { "Restore this" } else { "Run this" },
        shown.connection,
        show::env(shown.env),
        shown.id
    );
    let mut lines = vec![request::verdict(&shown)];
    lines.extend(allow.describe().map(|loosened| Line::from(format!("Approved {loosened}").bold())));
    let approval = Approve { id: shown.id, digest: shown.digest, allow, confirmed };
    Dialog::ask(app, title, lines, shown.env == Env::Prod, |app| {
        let id = approval.id;
        app.cursor().scroll = 0;
        app.data.approving.insert(id);
        app.ask(approval, move |app, answer| {
            app.data.approving.remove(&id);
            match answer {
                Ok(done) => {
                    if done.state != State::Completed {
                        app.complain(format!("It was approved, and its outcome is `{}`.", done.state));
                    }
                    app.data.remember(done);
                }
                Err(failure) => app.complain(failure),
            }
        });
    });
}

/// Takes the reason that was meant for a denial, whose letters would otherwise be commands.
pub fn too_late(app: &mut App) {
    let close = |app: &mut App, _: &[&str]| {
        app.dialog = None;
        Ok(())
    };
    let about = "This request no longer waits, so nothing that you type here is sent.";
    Form::new("Nothing to deny", vec![Field::text("Reason", "")], close).about(about).open(app);
}

fn deny(app: &mut App, shown: &RequestView) {
    let (id, title) = (shown.id, format!("Deny {}'s request on {}", shown.client, shown.connection));
    let submit = move |app: &mut App, values: &[&str]| {
        app.send(
            Deny { id, reason: Some(values[0].trim().to_owned()).filter(|reason| !reason.is_empty()) },
            |app, ()| {
                app.cursor().scroll = 0;
            },
        );
        Ok(())
    };
    Form::new(title, vec![Field::text("Reason", "").hint("The agent is told this. It can be empty")], submit).open(app);
}
