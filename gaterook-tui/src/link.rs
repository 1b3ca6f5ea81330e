//! The way to the daemon. Nothing here waits: each answer comes back as an update of the app.

use crate::app::{App, Update};
use crate::data::{Data, Log};
use crate::dialog::{Dialog, Field, Form};
use crate::screens::{Subject, Tab};
use futures_util::{FutureExt, StreamExt, stream};
use gaterook_api::audit::{Event, Record};
use gaterook_api::remote::SignInView;
use gaterook_api::routes::{
    Apply, ListAudit, ListRequests, ListSignIns, Route, ShowInsights, ShowRequest, ShowSetup, Status, Unlock,
};
use gaterook_api::search::{Cursor, Filter};
use gaterook_api::{Admin, CallId, Events, Failure, FailureKind, RequestView, State, Verdict, show};
use gaterook_config::{Config, Name};
use jiff::SignedDuration;
use secrecy::SecretString;
use std::collections::HashSet;
use std::time::Duration;

const PAGE: u32 = 300;

#[derive(PartialEq)]
pub enum Link {
    /// With why the daemon does not answer, if it does not.
    SignedOut(Option<String>),
    Connecting,
    Up,
    Down(String),
}

/// What has to be asked for again.
#[derive(Default)]
pub struct Stale {
    pub setup: Want,
    pub queue: Want,
    pub sign_ins: Want,
    pub insights: Want,
    /// The requests that have been fetched for the reviewer, which the audit records.
    shown: HashSet<CallId>,
}

#[derive(Default)]
pub struct Want {
    pub now: bool,
    /// A busy daemon changes it too often to ask each time.
    soon: bool,
    is_asked: bool,
}

impl Want {
    fn is_due(&mut self) -> bool {
        let is_due = !self.is_asked && std::mem::take(&mut self.now);
        self.is_asked |= is_due;
        is_due
    }
}

impl Stale {
    pub fn ripen(&mut self, second: i64) {
        self.setup.now |= std::mem::take(&mut self.setup.soon);
        self.insights.now |= second % 5 == 0 && std::mem::take(&mut self.insights.soon);
    }
}

/// Follows the daemon through restarts, and unlocks it each time.
fn follow(admin: Admin) -> impl stream::Stream<Item = Update> {
    enum Stage {
        Connect(Duration),
        Listen(Events),
    }
    stream::unfold(Some((admin, Stage::Connect(Duration::ZERO))), async |state| {
        let (admin, stage) = state?;
        let (update, next): (Update, _) = match stage {
            Stage::Listen(mut events) => match events.next().await {
                Ok(record) => (Box::new(|app| app.hear(record)), Some(Stage::Listen(events))),
                Err(_) => (Box::new(|_| ()), Some(Stage::Connect(Duration::from_millis(100)))),
            },
            Stage::Connect(rest) => {
                tokio::time::sleep(rest).await;
                match async {
                    admin.call(&Unlock {}).await?;
                    admin.events().await
                }
                .await
                {
                    Ok(events) => (Box::new(App::connected), Some(Stage::Listen(events))),
                    // Trying again would be guessing.
                    Err(Failure { kind: FailureKind::Refused, message }) => {
                        (Box::new(|app| app.sign_out(Some(message))), None)
                    }
                    Err(failure) => (
                        Box::new(|app| app.link = Link::Down(failure.message)),
                        Some(Stage::Connect(Duration::from_millis(500))),
                    ),
                }
            }
        };
        Some((update, next.map(|next| (admin, next))))
    })
}

impl App {
    pub fn sign_in(&mut self, passphrase: SecretString) {
        (self.admin, self.link, self.dialog) =
            (Admin::new(self.home.clone(), Some(passphrase)), Link::Connecting, None);
        self.tasks.clear();
        self.tasks.push(follow(self.admin.clone()).boxed_local());
    }

    /// Forgets the passphrase and all that it showed.
    pub fn sign_out(&mut self, why: Option<String>) {
        (self.admin, self.link) = (Admin::new(self.home.clone(), None), Link::SignedOut(None));
        self.data = Data { now: self.data.now, waiting_unseen: self.data.waiting(), ..Data::default() };
        (self.tasks, self.stale, self.drafts, self.toast) = Default::default();
        let form = Form::new("Unlock", vec![Field::secret("Passphrase")], |app, values| {
            app.sign_in(values[0].into());
            Ok(())
        });
        self.dialog = Some(Dialog::Form(
            form.about("The operator passphrase approves changes, and unlocks the daemon.").failed(why),
        ));
    }

    /// Even a locked dashboard tells of a new request.
    pub fn peek(&mut self) {
        if self.tasks.is_empty() {
            self.ask(Status {}, |app, status| {
                let waiting =
                    status.as_ref().ok().and_then(|status| status.activity.as_ref()).map_or(0, |it| it.pending);
                if waiting > std::mem::replace(&mut app.data.waiting_unseen, waiting) {
                    app.alert = Some("Gaterook: a request waits for you to review it".into());
                }
                app.link = Link::SignedOut(status.err().map(|failure| failure.message));
            });
        }
    }

    pub fn ask<R: Route>(&mut self, request: R, then: impl FnOnce(&mut App, Result<R::Response, Failure>) + 'static) {
        let admin = self.admin.clone();
        let answer = async move {
            let answer = admin.call(&request).await;
            Box::new(|app: &mut App| then(app, answer)) as Update
        };
        self.tasks.push(answer.into_stream().boxed_local());
    }

    /// For what the operator asked for. A form stays open until it has worked, so that nothing typed is lost.
    pub fn send<R: Route>(&mut self, request: R, then: impl FnOnce(&mut App, R::Response) + 'static) {
        let waits = self.dialog.as_mut().and_then(Dialog::wait);
        self.ask(request, move |app, answer| {
            let form = app.dialog.take_if(|dialog| waits.as_ref().is_some_and(|ticket| dialog.is_waiting_for(ticket)));
            // A test or a verification leaves no record, and may change what is known of health.
            app.stale.setup.now = true;
            match (answer, form) {
                (Ok(answer), _) => then(app, answer),
                (Err(failure), Some(Dialog::Form(form))) => {
                    app.dialog = Some(Dialog::Form(form.failed(Some(failure.message))))
                }
                (Err(failure), _) => app.complain(failure),
            }
        });
    }

    /// Applies an edited copy of the configuration, unless someone else has changed it since.
    pub fn apply(&mut self, config: Config, confirmed: Option<Name>, then: impl FnOnce(&mut App) + 'static) {
        let (revision, confirmed) = (Some(self.data.setup.revision), confirmed.into_iter().collect());
        self.send(Apply { config, prune: true, dry_run: false, revision, confirmed }, |app, view| {
            app.say(if view.changes.is_empty() { "Nothing changes." } else { "Saved." });
            then(app);
            if !view.warnings.is_empty() {
                app.complain(format!("Saved, but {}.", view.warnings.join("; ")));
            }
        });
    }

    fn connected(&mut self) {
        (self.link, self.data.waiting_unseen) = (Link::Up, 0);
        (self.stale.setup.now, self.stale.queue.now, self.stale.insights.now) = (true, true, true);
        self.stale.sign_ins.now = true;
        // An effect that a restart cut short is worked out only when it is asked for again.
        self.stale.shown.clear();
        self.data.running.clear();
        self.ask(ListAudit { filter: Filter::default(), from: Cursor::Latest, limit: PAGE }, |app, page| {
            // What came by the stream meanwhile is newer.
            let heard = app.data.log.records.values().filter(|record| matches!(record.event, Event::Result(_)));
            let records: Vec<_> = page.into_iter().flat_map(|page| page.records).chain(heard.cloned()).collect();
            records.iter().for_each(|record| app.data.track_running(record));
        });
        self.filter_log(self.data.log.filter.clone());
    }

    pub fn filter_log(&mut self, filter: Filter) {
        self.data.log = Log::new(filter);
        self.load_log(Cursor::Latest);
    }

    pub fn load_log(&mut self, from: Cursor) {
        let filter = self.data.log.filter.clone();
        self.data.log.is_loading = true;
        self.ask(ListAudit { filter: filter.clone(), from, limit: PAGE }, move |app, page| match page {
            _ if app.data.log.filter != filter => {}
            Ok(page) => app.data.log.add_page(page.records, page.next),
            Err(failure) => {
                app.data.log.is_loading = false;
                app.complain(failure);
            }
        });
    }

    fn hear(&mut self, record: Record) {
        match &record.event {
            Event::Call(call) => self.stale.queue.now |= call.decision == Verdict::Review,
            Event::Request(_) | Event::Previewed { .. } => self.stale.queue.now = true,
            Event::Daemon { .. } => self.stale.sign_ins.now = true,
            Event::Undone { .. } => {
                let undone = self.data.queue.iter_mut().filter(|request| Some(request.id) == record.id);
                undone.for_each(|request| request.undo_until = None);
            }
            Event::Setup { .. } | Event::Damage { .. } | Event::Acknowledged { .. } => self.stale.setup.now = true,
            _ => {}
        }
        (self.stale.setup.soon, self.stale.insights.soon) = (true, true);
        self.data.track_running(&record);
        self.data.log.add(record);
    }

    /// Asks for whatever is out of date.
    pub fn catch_up(&mut self) {
        if self.link != Link::Up {
            return;
        }
        if self.stale.setup.is_due() {
            self.ask(ShowSetup {}, |app, setup| {
                app.stale.setup.is_asked = false;
                setup.into_iter().for_each(|setup| app.data.setup = setup);
            });
            self.ask(Status {}, |app, status| {
                app.data.audit_problem = status.ok().and_then(|it| it.activity?.audit_problem)
            });
        }
        if self.stale.queue.is_due() {
            self.ask(ListRequests { all: false }, |app, open| {
                app.stale.queue.is_asked = false;
                open.into_iter().for_each(|open| app.take_queue(open));
            });
        }
        if self.stale.sign_ins.is_due() {
            self.ask(ListSignIns {}, |app, listed| {
                app.stale.sign_ins.is_asked = false;
                listed.into_iter().for_each(|listed| app.take_sign_ins(listed));
            });
        }
        if self.tab == Tab::Insights && self.stale.insights.is_due() {
            let since = Some(self.data.now - SignedDuration::from_hours(self.insight_hours.into()));
            self.ask(ShowInsights { filter: Filter { since, ..Filter::default() } }, |app, insights| {
                (app.stale.insights.is_asked, app.data.insights) = (false, insights.ok());
            });
        }
        if let (Tab::Approvals, Some(&Subject::Call(id))) = (self.tab, self.selected(Tab::Approvals))
            && self.stale.shown.insert(id)
        {
            self.look_up(id);
        }
    }

    fn take_queue(&mut self, open: Vec<RequestView>) {
        let has_left = |known: &&RequestView| !known.state.is_final() && open.iter().all(|open| open.id != known.id);
        let left: Vec<_> = self.data.queue.iter().filter(has_left).map(|request| request.id).collect();
        left.into_iter().for_each(|id| self.look_up(id));
        for request in open {
            let is_new = self.data.request(request.id).is_none();
            if is_new && request.state == State::Pending && request.undoes.is_none() {
                self.alert = Some(show::headline(&request));
            }
            if !is_new || request.state == State::Pending {
                self.data.remember(request);
            }
        }
        self.data.forget_decided(self.selected(Tab::Approvals).and_then(Subject::call));
        self.stale.shown.retain(|id| self.data.request(*id).is_some());
    }

    /// One that has gone stays while it is selected, so that no key meant for it lands on another row.
    fn take_sign_ins(&mut self, mut listed: Vec<SignInView>) {
        let selected = self.selected(Tab::Approvals).cloned();
        self.data.sign_ins.retain_mut(|(known, is_listed)| {
            let now = listed.extract_if(.., |it| it.id == known.id).next();
            *is_listed = now.map(|now| *known = now).is_some();
            *is_listed || selected == Some(Subject::SignIn(known.id))
        });
        for new in listed {
            self.alert = Some(show::remote::headline(&new));
            self.data.sign_ins.push((new, true));
        }
    }

    fn look_up(&mut self, id: CallId) {
        self.ask(ShowRequest { id, refresh: false }, move |app, request| match request {
            Ok(request) => app.data.remember(request),
            // It ended, and was forgotten, while the daemon was out of reach.
            Err(Failure { kind: FailureKind::NotFound, .. }) => {
                let gone = app.data.queue.iter_mut().filter(|request| request.id == id && !request.state.is_final());
                gone.for_each(|request| request.state = State::Unknown);
            }
            Err(_) => {}
        });
    }
}
