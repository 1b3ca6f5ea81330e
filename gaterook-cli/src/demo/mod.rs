//! `gaterook demo`: the real daemon and bridge in a throwaway home, with a script in the agent's place.

mod agent;
mod script;
mod stage;

use crate::Done;
use crate::commands::{approval, daemon};
use crate::context::Context;
use crate::terminal::print;
use agent::Agent;
use gaterook_api::routes::{ListAudit, ListRequests, VerifyAudit};
use gaterook_api::search::{Cursor, Filter};
use gaterook_api::{CallId, Failure, FailureKind, State, show};
use script::Reviewer;
use stage::Stage;
use std::io::IsTerminal;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;

pub fn run(outer: &Context) -> Done {
    if outer.options.json {
        return Err(FailureKind::Usage.because("the demo is a story, and has no JSON form"));
    }
    let is_attended = std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && !outer.options.yes;
    let stage = Stage::set()?;
    let (context, mut agent) = (&stage.context, Agent::connect(&stage.app_settings, !is_attended)?);
    if is_attended {
        let ((captions, shown), its_own) =
            (tokio::sync::mpsc::unbounded_channel(), stage::context(context.home.path())?);
        std::thread::scope(|threads| {
            threads.spawn(move || {
                let person = Person { context: its_own, captions };
                script::play(&mut agent, &person)
                    .or_else(|failure| person.say(&format!("The script stopped: {failure}"), ""))
            });
            daemon::dashboard(context, Some(shown))
        })?;
    } else {
        print("Nobody is at a terminal, so the demo plays both parts: the agent's and the reviewer's.");
        script::play(&mut agent, context)?;
        let page = context.call(&ListAudit { filter: Filter::default(), from: Cursor::Latest, limit: 100 })?;
        print(show::records(page.records.iter().filter(|record| record.id.is_some())));
    }
    let verification = context.call(&VerifyAudit {})?;
    print(show::verification(&verification));
    if !verification.ok {
        return Err(FailureKind::Failed.because("the demo's audit does not verify"));
    }
    print("To put your own database behind Gaterook, start with `gaterook init`.");
    Ok(())
}

/// The demo itself, which says yes to everything.
impl Reviewer for Context {
    fn say(&self, what: &str, _keys: &str) -> Done {
        print(format_args!("\n{what}\n"));
        Ok(())
    }

    fn decide(&self, id: CallId) -> Result<State, Failure> {
        let request = approval::look_up(self, id)?;
        print(show::request(&request));
        approval::approve(self, &request, Default::default()).map(|()| State::Completed)
    }

    fn undo(&self, id: CallId) -> Done {
        approval::undo(self, id, Default::default())
    }
}

/// Whoever is at the dashboard.
struct Person {
    context: Context,
    captions: UnboundedSender<String>,
}

impl Person {
    fn wait<T>(&self, found: impl Fn(&gaterook_api::RequestView) -> Option<T>) -> Result<T, Failure> {
        while !self.captions.is_closed() {
            match self.context.call(&ListRequests { all: true })?.iter().find_map(&found) {
                Some(found) => return Ok(found),
                None => std::thread::sleep(Duration::from_millis(200)),
            }
        }
        Err(FailureKind::Failed.because("the dashboard was closed"))
    }
}

impl Reviewer for Person {
    fn say(&self, what: &str, keys: &str) -> Done {
        self.captions.send(format!("Demo: {what} {keys}")).map_err(|closed| FailureKind::Failed.because(closed))
    }

    fn decide(&self, id: CallId) -> Result<State, Failure> {
        self.wait(|request| (request.id == id && request.state.is_final()).then_some(request.state))
    }

    fn undo(&self, id: CallId) -> Done {
        self.wait(|request| (request.undoes == Some(id) && request.state == State::Completed).then_some(()))
    }
}
