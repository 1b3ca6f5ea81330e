use super::sign_in;
use crate::Done;
use crate::context::Context;
use crate::terminal;
use gaterook_api::audit::{Event, Happening};
use gaterook_api::routes::{Approve, Deny, ListRequests, ListSignIns, ProposeUndo, ShowRequest};
use gaterook_api::show::{self, effect, table};
use gaterook_api::{Allowance, CallId, Failure, FailureKind, RequestView, State, Verdict};
use gaterook_config::{Name, Period};
use serde_json::json;
use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the requests that wait or are running, and the apps that wait to sign in
    List {
        /// Also those decided in the last hour
        #[arg(long)]
        all: bool,
    },
    /// Show all that a request would run, and its effect
    Show {
        /// The agent's handle
        id: CallId,
        /// Work out the effect again, from the data as it is now
        #[arg(long)]
        refresh: bool,
    },
    /// Show a request, ask, and run it; or let an app sign in
    Approve {
        /// The agent's handle
        id: CallId,
        /// Refuse unless the request has this digest, as `show` printed it
        #[arg(long)]
        digest: Option<String>,
        /// For a busy table: bind the number of rows plus 10%, and not the very rows that were shown
        #[arg(long)]
        ceiling: bool,
        /// Run it even if nothing can be kept to undo it
        #[arg(long)]
        without_undo: bool,
        #[command(flatten)]
        room: Room,
        /// For a sign-in: the code on its page. Without this it is asked for
        #[arg(long)]
        code: Option<String>,
        /// For a sign-in: what to call the new client
        #[arg(long)]
        name: Option<Name>,
    },
    /// Refuse a request or a sign-in. This needs no passphrase
    Deny {
        /// The agent's handle
        id: CallId,
        /// What to tell the agent
        #[arg(long)]
        reason: Option<String>,
    },
    /// Show each request as it comes, and ask about it if there is a terminal
    Watch,
}

#[derive(clap::Args)]
pub struct Room {
    /// Let this one action change up to this many rows beyond those that were counted
    #[arg(long, value_name = "ROWS")]
    max_rows_changed: Option<u32>,
    /// Let this one action run for this long, whatever the policy says
    #[arg(long, value_name = "TIME")]
    write_timeout: Option<Period>,
}

impl From<Room> for Allowance {
    fn from(Room { max_rows_changed, write_timeout }: Room) -> Self {
        Self { max_rows_changed, write_timeout, ..Self::default() }
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::List { all } => list(context, all),
            Self::Show { id, refresh } => match sign_in::look_up(context, id)? {
                Some(asking) => context.print(&asking, show::remote::sign_in),
                None => context.print(&context.call(&ShowRequest { id, refresh })?, show::request),
            },
            Self::Approve { id, digest, ceiling, without_undo, room, code, name } => {
                if let Some(asking) = sign_in::look_up(context, id)? {
                    return sign_in::approve(context, &asking, code, name);
                } else if code.is_some() || name.is_some() {
                    return Err(FailureKind::NotFound.because(format!("no sign-in {id} waits; it may have expired")));
                }
                let mut request = look_up(context, id)?;
                if request.state != State::Pending {
                    return Err(request.not_waiting());
                }
                terminal::remark(show::request(&request));
                let allow = Allowance { ceiling, without_undo, ..room.into() };
                allow.describe().inspect(|relaxed| terminal::remark(format_args!("It would run {relaxed}.")));
                context.confirm(&question(&request))?;
                request.digest = digest.unwrap_or(request.digest);
                approve(context, &request, allow)
            }
            Self::Deny { id, reason } => deny(context, id, reason),
            Self::Watch => watch(context),
        }
    }
}

fn list(context: &Context, all: bool) -> Done {
    let (requests, sign_ins) = (context.call(&ListRequests { all })?, context.call(&ListSignIns {})?);
    let both = Vec::from_iter(requests.iter().map(|it| json!(it)).chain(sign_ins.iter().map(|it| json!(it))));
    let rows = requests.iter().map(row).chain(sign_ins.iter().map(sign_in::row));
    context.print(&both, |_| table(["ID", "STATE", "CLIENT", "CONNECTION", "CLASS", "WHAT"], rows, "Nothing waits."))
}

pub fn look_up(context: &Context, id: CallId) -> Result<RequestView, Failure> {
    context.call(&ShowRequest { id, refresh: false })
}

pub fn undo(context: &Context, id: CallId, allow: Allowance) -> Done {
    let request = context.call(&ProposeUndo { id })?;
    let RequestView { connection, target, .. } = &request;
    terminal::remark(format_args!("Undo of {id}, on {connection} ({}) {target}", show::env(request.env)));
    request.effect.iter().for_each(|preview| terminal::remark(effect::describe(preview, true)));
    match context.confirm("Restore this?") {
        Ok(()) => approve(context, &request, allow),
        declined => context.call(&Deny { id: request.id, reason: None }).and(declined),
    }
}

/// Approves a request as it was shown.
pub fn approve(context: &Context, shown: &RequestView, allow: Allowance) -> Done {
    let name = &shown.connection;
    let question = format!("This is PROD, and it cannot be undone. Type `{name}` to go ahead: ");
    let confirmed = (shown.needs_confirmation(&allow) && context.is_typed(name, &question)?).then(|| name.clone());
    let (admin, approval) =
        (context.operator()?, Approve { id: shown.id, digest: shown.digest.clone(), allow, confirmed });
    let request = context.runtime.block_on(async {
        let mut running = std::pin::pin!(admin.call(&approval));
        if let Ok(done) = tokio::time::timeout(Duration::from_secs(2), &mut running).await {
            return done;
        }
        terminal::remark("It is running, and goes on if you press Ctrl-C. `gaterook stop-calls` ends it; a transaction then rolls back.");
        running.await
    })?;
    context.print(&request, show::outcome)?;
    match request.state {
        State::Completed => Ok(()),
        state => Err(FailureKind::Failed.because(format!("it was approved, and its outcome is `{state}`"))),
    }
}

pub(super) fn deny(context: &Context, id: CallId, reason: Option<String>) -> Done {
    context.call(&Deny { id, reason })?;
    context.done(format_args!("Request {id} is denied. Nothing has run."))
}

/// Asks at the terminal about a request that has just been shown.
fn review(context: &Context, request: &RequestView, meanwhile: impl Fn()) -> Result<Done, Failure> {
    let (id, mut request) = (request.id, request.clone());
    loop {
        // A question that has lapsed must not stand in the way of the next one.
        let lapsed = || {
            meanwhile();
            look_up(context, id).ok().filter(|now| now.state != State::Pending)
        };
        let more = if request.effect.is_some() { ", [r]efresh, approve with a [c]eiling" } else { "" };
        let answer = match terminal::ask_unless(
            &format!("{}\n[a]pprove, [d]eny, [s]kip{more}: ", question(&request)),
            lapsed,
        )? {
            Ok(answer) => answer,
            Err(now) => return Ok(Err(now.not_waiting())),
        };
        return Ok(match answer.unwrap_or_else(|| "s".into()).to_lowercase().as_str() {
            "a" | "approve" | "y" | "yes" => approve(context, &request, Allowance::default()),
            "c" | "ceiling" => approve(context, &request, Allowance { ceiling: true, ..Allowance::default() }),
            "d" | "deny" | "n" | "no" => {
                let reason = terminal::ask("What should the agent be told? (optional) ")?;
                deny(context, id, reason.filter(|reason| !reason.is_empty()))
            }
            "r" | "refresh" => {
                request = context.call(&ShowRequest { id, refresh: true })?;
                terminal::remark(show::request(&request));
                continue;
            }
            "s" | "skip" => Ok(()),
            _ => continue,
        });
    }
}

/// Once it has begun, it outlasts a restart of the daemon.
fn watch(context: &Context) -> Done {
    let (mut seen, mut last_trouble) = (HashSet::new(), None);
    context.call(&ListRequests { all: false })?;
    loop {
        match watch_once(context, &mut seen) {
            Err(failure) if matches!(failure.kind, FailureKind::NotRunning | FailureKind::Locked) => {
                if last_trouble.replace(failure.kind) != Some(failure.kind) {
                    terminal::remark(format_args!("Still watching, but {failure}."));
                }
                std::thread::sleep(Duration::from_millis(500));
            }
            other => last_trouble = other.map(|()| None)?,
        }
    }
}

/// Deals with one request, or waits until there may be one.
fn watch_once(context: &Context, seen: &mut HashSet<CallId>) -> Done {
    // Listening starts before the list is read, so nothing falls between them.
    let mut events = context.runtime.block_on(context.operator()?.events())?;
    let (waiting, sign_ins) = (list_waiting(context)?, context.call(&ListSignIns {})?);
    seen.retain(|id| waiting.iter().any(|request| request.id == *id) || sign_ins.iter().any(|it| it.id == *id));
    if let Some(request) = waiting.iter().find(|request| seen.insert(request.id)) {
        let request = &look_up(context, request.id)?;
        gaterook_tui::alert(&show::headline(request));
        context.print(request, |request| format!("\n{}", show::request(request)))?;
        // A question that nobody answers must not silence the bell.
        let known = RefCell::new(waiting.iter().map(|request| request.id).collect::<HashSet<_>>());
        let announce = || {
            for new in list_waiting(context).iter().flatten().filter(|new| known.borrow_mut().insert(new.id)) {
                gaterook_tui::alert(&show::headline(new));
                terminal::remark(format_args!("\n{}. Answer the question above first.", show::headline(new)));
            }
        };
        if !context.options.json && request.state == State::Pending {
            review(context, request, announce)?.unwrap_or_else(terminal::remark);
        }
        return Ok(());
    }
    if let Some(asking) = sign_ins.iter().find(|asking| !seen.contains(&asking.id)) {
        // Anyone can ask to sign in, so that question gives way to a change, and comes back afterwards.
        let has_news = || list_waiting(context).iter().flatten().any(|request| !seen.contains(&request.id));
        if sign_in::review(context, asking, has_news)? {
            seen.insert(asking.id);
        }
        return Ok(());
    }
    terminal::remark("Waiting for requests. Ctrl-C stops.");
    // If the stream ends, the next round learns whether the daemon has.
    while let Ok(record) = context.runtime.block_on(events.next()) {
        match record.event {
            Event::Call(call) if call.decision == Verdict::Review => break,
            Event::Daemon { what: Happening::SignInAsked, .. } => break,
            _ => {}
        }
    }
    Ok(())
}

/// An undo is asked about where it was started.
fn list_waiting(context: &Context) -> Result<Vec<RequestView>, Failure> {
    let mut waiting = context.call(&ListRequests { all: false })?;
    waiting.retain(|request| request.state == State::Pending && request.undoes.is_none());
    Ok(waiting)
}

fn question(request: &RequestView) -> String {
    format!("Run this on {} ({})?", request.connection, show::env(request.env))
}

fn row(request: &RequestView) -> [String; 6] {
    let state = match request.state {
        State::Pending => format!("pending, expires {}", show::until(request.expires_at)),
        state => state.to_string(),
    };
    let (id, client, class) = (request.id.to_string(), request.client.to_string(), request.class.to_string());
    let connection = format!("{} ({})", request.connection, show::env(request.env));
    [id, state, client, connection, class, show::action(request, 70)]
}
