//! An action that is stored before it runs: every change, and every read that needs a person.

use crate::catalog::Route;
use crate::{Client, ClientId, ImageState, Masked, Masker, Plan, digest};
use gaterook_api::effect::Preview;
use gaterook_api::{CallId, Class, RequestView, Rule, State};
use gaterook_config::{Env, Name, Period};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How many requests one client may have waiting.
pub const MAX_WAITING: usize = 20;

const OUTCOME_KEPT: Period = Period::hours(1);
const DOUBT_KEPT: Period = Period::hours(7 * 24);

/// Its JSON is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub id: CallId,
    pub state: State,
    pub client: ClientId,
    pub expires_at: Timestamp,
    pub(crate) client_name: Name,
    pub(crate) endpoint: Name,
    pub(crate) connection: Name,
    pub(crate) env: Env,
    pub(crate) target: String,
    pub(crate) tool: String,
    /// The exact JSON that will run.
    pub(crate) arguments: String,
    pub(crate) spelt_out: Option<String>,
    pub(crate) note: Option<String>,
    pub(crate) again: bool,
    pub(crate) class: Class,
    pub(crate) probes_masked: bool,
    pub(crate) reason: String,
    pub(crate) rule: Rule,
    pub(crate) digest: String,
    pub(crate) preview: Option<Preview>,
    /// The change that it takes back.
    pub undoes: Option<CallId>,
    pub(crate) is_traceable: bool,
    /// Set before it commits, and kept for as long as the server may still say what became of it.
    pub(crate) transaction: Option<String>,
    pub undo_until: Option<Timestamp>,
    pub(crate) created_at: Timestamp,
    pub(crate) finished_at: Option<Timestamp>,
    #[serde(with = "crate::reply::stored")]
    pub(crate) outcome: Option<Masked>,
}

/// How far a request has come.
#[derive(Debug, Clone)]
pub struct Stage {
    pub id: CallId,
    pub state: State,
    pub tool: String,
    pub connection: Name,
    pub env: Env,
    /// The call that it answers ran nothing, as this earlier request is the same action.
    pub is_repeat: bool,
    pub expires_at: Timestamp,
    pub created_at: Timestamp,
    pub changed_at: Timestamp,
    /// It can be asked about until then, at least.
    pub kept_until: Timestamp,
}

impl Request {
    /// One that waits. `arguments` is the exact JSON that will run.
    pub(crate) fn new(
        id: CallId,
        (client, view): (ClientId, &Client),
        route: &Route,
        arguments: String,
        plan: &Plan,
        rule: Rule,
    ) -> Self {
        let now = Timestamp::now();
        let request = Self {
            id,
            state: State::Pending,
            client,
            client_name: view.name.clone(),
            endpoint: view.endpoint.clone(),
            connection: route.upstream.name.clone(),
            env: route.upstream.env,
            target: route.upstream.target.clone(),
            tool: route.tool.name.into(),
            arguments,
            spelt_out: plan.spelt_out.clone(),
            note: None,
            again: false,
            class: plan.class,
            probes_masked: plan.probes_masked,
            reason: plan.reason.to_string(),
            rule,
            digest: String::new(),
            preview: None,
            undoes: None,
            is_traceable: plan.is_traceable,
            transaction: None,
            undo_until: None,
            created_at: now,
            expires_at: now + route.limits.approval_window.get(),
            finished_at: None,
            outcome: None,
        };
        Self { digest: request.digest_for(route, plan.class), ..request }
    }

    /// Equal for calls that are the same action by the same client. A resent call has a new JSON-RPC id and
    /// perhaps a new note, so neither counts. A connection that now leads elsewhere makes it another action.
    pub fn join_key(&self) -> String {
        let client = self.client.0.to_be_bytes();
        let action = [self.connection.as_str(), &self.target, &self.tool, &self.arguments].map(str::as_bytes);
        digest(&[&[client.as_slice()], action.as_slice()].concat())
    }

    /// Whether this call should get `earlier`, which has the same join key, instead of running.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match earlier.state {
            _ if self.again => false,
            State::Pending => self.created_at < earlier.expires_at,
            State::Running => true,
            // Nobody decided it, so the same call may wait afresh.
            State::Invalidated => false,
            // Reading again is harmless, and an old answer would be wrong.
            _ => earlier.class.changes() && self.created_at < earlier.joins_until(),
        }
    }

    /// The window starts again at the outcome, so a change approved in its last second is as safe from a resend
    /// as any other.
    fn joins_until(&self) -> Timestamp {
        match self.finished_at {
            Some(finished) if self.state != State::Expired => {
                finished + self.expires_at.duration_since(self.created_at)
            }
            _ => self.expires_at,
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        let Self { id, state, env, created_at, expires_at, .. } = *self;
        let kept_until = self.keep_until().unwrap_or(self.expires_at.max(Timestamp::now()) + OUTCOME_KEPT.get());
        let (tool, connection) = (self.tool.clone(), self.connection.clone());
        let changed_at = self.finished_at.unwrap_or(created_at);
        Stage { id, state, tool, connection, env, is_repeat: false, expires_at, created_at, changed_at, kept_until }
    }

    /// When a finished request may be forgotten.
    pub fn keep_until(&self) -> Option<Timestamp> {
        let kept = if self.is_in_doubt() { DOUBT_KEPT } else { OUTCOME_KEPT };
        self.finished_at.map(|finished| self.joins_until().max(finished + kept.get()))
    }

    /// Whether its outcome is unknown, and its server could yet tell.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.state == State::Unknown && self.transaction.is_some()
    }

    /// Which image its present state moves, from what state and to what.
    pub fn image_move(&self) -> Option<(CallId, ImageState, ImageState)> {
        use ImageState::{Prepared, Ready, Spent, Void};
        match (self.undoes, self.state) {
            (Some(undone), State::Running) => Some((undone, Ready, Spent)),
            (Some(undone), State::Failed) => Some((undone, Spent, Ready)),
            (None, State::Completed) => Some((self.id, Prepared, Ready)),
            (None, State::Failed) => Some((self.id, Prepared, Void)),
            _ => None,
        }
    }

    /// What an approval quotes: the action, and the effect that was shown for it.
    pub(crate) fn reviewed_digest(&self) -> String {
        let with = |preview| digest(&[self.digest.as_bytes(), serde_json::json!(preview).to_string().as_bytes()]);
        self.preview.as_ref().map_or_else(|| self.digest.clone(), with)
    }

    /// Covers who would run what, where, and what the reviewer was told about it.
    pub(crate) fn digest_for(&self, route: &Route, class: Class) -> String {
        let facts = (self.id, self.client, &self.endpoint, &route.upstream.name, route.upstream.version, class);
        // A tool's prose is left out, so that an upgrade which rewords it ends no request. Another server's is pinned in
        // its connection, whose version is here.
        let params = Vec::from_iter(route.tool.params.iter().map(|param| (param.name, param.kind, param.required)));
        let definition = serde_json::json!([facts, route.tool.name, route.tool.effect, params]).to_string();
        digest(&[definition.as_bytes(), self.arguments.as_bytes()])
    }

    pub(crate) fn parsed_arguments(&self) -> Map<String, Value> {
        serde_json::from_str(&self.arguments).unwrap_or_default()
    }

    /// The reviewer sees the action whole. Only stored secrets are hidden, as no API returns one.
    pub(crate) fn view(&self, masker: &Masker) -> RequestView {
        let hide = |text: &str| masker.secrets_only(text);
        let shown = |(name, value)| (name, masker.secrets_only_in(value));
        RequestView {
            id: self.id,
            state: self.state,
            client: self.client_name.clone(),
            endpoint: self.endpoint.clone(),
            connection: self.connection.clone(),
            env: self.env,
            target: self.target.clone(),
            tool: self.tool.clone(),
            arguments: self
                .parsed_arguments()
                .into_iter()
                .chain(self.spelt_out.clone().map(|text| ("what is sent".into(), text.into())))
                .map(shown)
                .collect(),
            note: self.note.as_deref().map(hide),
            class: self.class,
            reason: hide(&self.reason),
            rule: self.rule,
            effect: self.preview.clone(),
            undoes: self.undoes,
            undo_until: self.undo_until.filter(|_| self.state == State::Completed),
            digest: self.reviewed_digest(),
            created_at: self.created_at,
            expires_at: self.expires_at,
            outcome: self.outcome.as_ref().and_then(|outcome| serde_json::from_str(outcome.as_str()).ok()),
        }
    }
}
