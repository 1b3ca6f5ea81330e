//! An app that asks to sign in through a tunnel, as a row of the queue.

use super::{Focus, Subject, approvals};
use crate::app::App;
use crate::dialog::{Field, Form};
use crate::draw::style;
use gaterook_api::CallId;
use gaterook_api::remote::SignInView;
use gaterook_api::routes::{Consent, Deny};
use gaterook_api::show::remote;
use ratatui::text::Span;

pub fn rows(app: &App) -> impl Iterator<Item = (Subject, Vec<Span<'static>>)> {
    app.data.sign_ins().map(|(asking, waits)| {
        let left = style::clock(asking.expires_at.duration_since(app.data.now));
        let state = if waits { style::waiting(format!("{left} left")) } else { "closed".into() };
        let cells = [asking.client.to_string(), "-".into(), remote::action(asking)].map(Span::raw);
        (Subject::SignIn(asking.id), [state, style::env(asking.env)].into_iter().chain(cells).collect())
    })
}

pub fn focus(app: &App, id: CallId, focus: &mut Focus) -> Option<()> {
    let (asking, waits) = app.data.sign_ins().find(|(asking, _)| asking.id == id)?;
    focus.title = format!("Sign-in {id}").into();
    focus.lines = remote::facts(asking).into_iter().map(|(name, fact)| style::labelled(name, fact)).collect();
    focus.text(if waits { remote::CAUTION } else { "It no longer waits." });
    if waits {
        let asking = asking.clone();
        focus.key('a', "approve", move |app| consent(app, &asking));
        focus.key('d', "deny", move |app| app.send(Deny { id, reason: None }, |app, ()| app.say("Denied.")));
    }
    if app.data.rows().any(|(other, waits)| waits && other != Subject::SignIn(id)) {
        focus.key('n', "next", approvals::next);
    }
    None
}

fn consent(app: &mut App, asking: &SignInView) {
    let fields = vec![
        Field::text("Code", "").hint("As on the page that the app opened"),
        Field::text("Client", &asking.client).hint("Its name in the queue and the audit"),
    ];
    let id = asking.id;
    let submit = move |app: &mut App, values: &[&str]| {
        let consent = Consent { id, code: values[0].into(), name: Some(values[1].trim().parse()?) };
        app.send(consent, |app, client| app.say(remote::admitted(&client)));
        Ok(())
    };
    let about = format!("Access to {} goes to {}.", asking.endpoint, asking.returns_to);
    Form::new("Let it sign in", fields, submit).about(about).optional().open(app);
}
