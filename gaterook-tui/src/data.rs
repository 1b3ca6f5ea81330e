//! What is known of the daemon, and how each audit record moves it on.

use crate::screens::Subject;
use gaterook_api::audit::{Event, Happening, Receipt, Record};
use gaterook_api::remote::SignInView;
use gaterook_api::routes::Played;
use gaterook_api::search::{Cursor, Filter, Insights};
use gaterook_api::{CallId, Explanation, RequestView, Rule, SetupView, State, Verdict};
use gaterook_config::Name;
use gaterook_config::mcp::Offer;
use jiff::Timestamp;
use std::collections::{BTreeMap, HashSet};

/// Beyond those that were asked for, older records are let go.
const KEPT_RECORDS: usize = 3000;
/// Decided requests that stay in the queue, for their outcome and their undo.
const KEPT_DECIDED: usize = 20;

#[derive(Default)]
pub struct Data {
    pub now: Timestamp,
    pub setup: SetupView,
    pub audit_problem: Option<String>,
    /// In the order in which they came. One that is decided keeps its place.
    pub queue: Vec<RequestView>,
    /// Each with whether the daemon still lists it.
    pub sign_ins: Vec<(SignInView, bool)>,
    /// Those that were approved here, until the daemon answers.
    pub approving: HashSet<CallId>,
    /// All that an open route tells, while the dashboard is locked.
    pub waiting_unseen: usize,
    pub running: BTreeMap<CallId, (Timestamp, Receipt)>,
    pub log: Log,
    pub insights: Option<Insights>,
    pub trial: Option<(Subject, Tried)>,
    /// The tools of the MCP server that was last asked for them.
    pub offer: Option<(Name, Offer)>,
}

pub enum Tried {
    Played(Played),
    Explained(Explanation),
}

/// The latest records that a filter admits.
#[derive(Default)]
pub struct Log {
    pub filter: Filter,
    pub records: BTreeMap<u64, Record>,
    /// Where the next older page starts, if there is one.
    pub older: Option<Cursor>,
    pub is_loading: bool,
    calls: HashSet<CallId>,
    asked_for: usize,
}

impl Data {
    pub fn waiting(&self) -> usize {
        self.waiting_unseen + self.rows().filter(|(_, waits)| *waits).count()
    }

    /// The queue's rows, each with whether it waits.
    pub fn rows(&self) -> impl Iterator<Item = (Subject, bool)> {
        let requests = self.queue.iter().map(|request| (Subject::Call(request.id), request.state == State::Pending));
        requests.chain(self.sign_ins().map(|(asking, waits)| (Subject::SignIn(asking.id), waits)))
    }

    pub fn sign_ins(&self) -> impl Iterator<Item = (&SignInView, bool)> {
        self.sign_ins.iter().map(|(asking, is_listed)| (asking, *is_listed && self.now < asking.expires_at))
    }

    pub fn request(&self, id: CallId) -> Option<&RequestView> {
        self.queue.iter().find(|request| request.id == id)
    }

    /// Answers can overtake each other, so a request never moves back.
    pub fn remember(&mut self, request: RequestView) {
        let age = |request: &RequestView| {
            (request.state.is_final(), request.state != State::Pending, request.effect.as_ref().map(|effect| effect.at))
        };
        match self.queue.iter_mut().find(|known| known.id == request.id) {
            Some(known) if age(&request) >= age(known) => *known = request,
            Some(_) => {}
            None => self.queue.push(request),
        }
    }

    pub fn forget_decided(&mut self, but: Option<CallId>) {
        let may_go = |request: &RequestView| request.state.is_final() && Some(request.id) != but;
        let too_many = self.queue.iter().filter(|request| may_go(request)).count().saturating_sub(KEPT_DECIDED);
        self.queue.extract_if(.., |request| may_go(request)).take(too_many).for_each(drop);
    }

    pub fn track_running(&mut self, Record { id, at, event, .. }: &Record) {
        match (id, event) {
            (Some(id), Event::Call(call)) if call.decision == Verdict::Run && call.rule != Rule::BuiltIn => {
                self.running.insert(*id, (*at, call.clone()));
            }
            (Some(id), Event::Result(_) | Event::Request(_)) => _ = self.running.remove(id),
            (_, Event::Daemon { what: Happening::Unlocked, .. }) => self.running.clear(),
            _ => {}
        }
    }
}

impl Log {
    pub fn new(filter: Filter) -> Self {
        Self { filter, is_loading: true, ..Self::default() }
    }

    pub fn add_page(&mut self, records: Vec<Record>, older: Option<Cursor>) {
        (self.older, self.is_loading) = (older, false);
        self.asked_for += records.len();
        self.calls.extend(records.iter().filter_map(|record| record.id));
        self.records.extend(records.into_iter().map(|record| (record.seq, record)));
    }

    pub fn add(&mut self, record: Record) {
        let is_known = record.id.is_some_and(|id| self.calls.contains(&id));
        let is_in_time = self.filter.until.is_none_or(|until| record.at < until);
        if is_known || (is_in_time && (!self.filter.is_selective() || self.filter.selects(&record.event))) {
            self.calls.extend(record.id);
            self.records.insert(record.seq, record);
        }
        while self.records.len() > KEPT_RECORDS + self.asked_for
            && let Some((seq, oldest)) = self.records.pop_first()
        {
            oldest.id.inspect(|id| _ = self.calls.remove(id));
            self.older = Some(Cursor::Before(seq + 1));
        }
    }
}
