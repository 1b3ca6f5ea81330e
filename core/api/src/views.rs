//! What the admin API shows of the daemon's state. Nothing here can hold a stored secret.

use crate::effect::Preview;
use crate::{CallId, Failure, FailureKind};
use gaterook_config::{Config, Env, Limits, Mode, Name, Period, ToolRef, words};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

words! {
    /// What an action would do, as far as can be shown before it runs.
    Class {
        /// Shown to change nothing.
        Read = "read",
        /// Offered as a read, but not provably harmless. If it runs, it is under read-only enforcement.
        Unverified = "unverified",
        Write = "write",
        /// DDL, grants and truncation, and whatever could hide them.
        Schema = "schema",
        /// Never runs.
        Forbidden = "forbidden",
    }
}

impl Class {
    pub fn changes(self) -> bool {
        matches!(self, Self::Write | Self::Schema)
    }
}

words! {
    Verdict { Run = "run", Review = "review", Refuse = "refuse" }
}

words! {
    /// Every decision names the rule that made it.
    Rule {
        ClientInvalid = "client-invalid",
        OutOfScope = "out-of-scope",
        RateLimit = "rate-limit",
        BadRequest = "bad-request",
        Unavailable = "unavailable",
        CircuitOpen = "circuit-open",
        Paused = "paused",
        /// Its server no longer defines the tool as it was reviewed.
        Unreviewed = "unreviewed",
        ProdSeparation = "prod-separation",
        Forbidden = "forbidden",
        ReadingTool = "reading-tool",
        ReadOnlyEndpoint = "read-only-endpoint",
        SchemaDenied = "schema-denied",
        ModeOff = "mode-off",
        ModeReadOnly = "mode-read-only",
        ModeApproval = "mode-approval",
        ModeBypass = "mode-bypass",
        TooManyWaiting = "too-many-waiting",
        /// The call repeats an earlier request, and gets that one's state.
        Repeat = "repeat",
        /// One of the tools that every endpoint has.
        BuiltIn = "built-in",
        /// The operator asked to take a change back.
        Undo = "undo",
    }
}

words! {
    /// Pending leads to running and then one of the next three, or to one of the last four.
    State {
        Pending = "pending",
        Running = "running",
        Completed = "completed",
        Failed = "failed",
        Unknown = "unknown",
        Denied = "denied",
        Expired = "expired",
        Withdrawn = "withdrawn",
        Invalidated = "invalidated",
    }
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StatusView {
    pub version: String,
    pub pid: u32,
    pub home: String,
    /// An endpoint is served at this URL, a slash and its name.
    pub mcp_url: String,
    pub locked: bool,
    pub protection: Protection,
    /// It serves other users than its own.
    pub is_shared: bool,
    /// Absent while locked.
    #[serde(flatten)]
    pub activity: Option<Activity>,
}

words! {
    /// What can unlock the daemon, besides the recovery code.
    Protection { Passphrase = "passphrase", Keyring = "keyring" }
}

impl Protection {
    pub fn with_keyring(has_one: bool) -> Self {
        if has_one { Self::Keyring } else { Self::Passphrase }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Passphrase => "the passphrase; the daemon starts locked",
            Self::Keyring => {
                "the system's keyring, so the daemon unlocks by itself; approving still takes the passphrase"
            }
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewKeyView {
    pub recovery_code: String,
    pub protection: Protection,
    /// Why the keyring was not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BackupView {
    pub created_at: Timestamp,
    pub connections: Vec<Name>,
    pub audit: crate::audit::Verification,
    /// Where a restore put the state that was there before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<std::path::PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecretView {
    pub name: Name,
    pub version: u64,
    pub set_at: Option<Timestamp>,
    /// A change of the password at its server is unsettled.
    pub is_rotating: bool,
    /// Nobody has seen it.
    pub is_generated: bool,
    pub used_by: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activity {
    pub connections: usize,
    pub endpoints: usize,
    pub clients: usize,
    /// Requests and sign-ins.
    pub pending: usize,
    /// The endpoints that have a tunnel.
    #[serde(default)]
    pub public: Vec<Name>,
    pub paused: BTreeSet<Pausable>,
    /// Why calls are refused, if the audit cannot be trusted or written.
    pub audit_problem: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SetupView {
    /// Rises with each change of `config`.
    pub revision: u64,
    pub config: Config,
    pub paused: BTreeSet<Pausable>,
    /// For each endpoint, the mode and limits in force for each tool.
    pub tools: BTreeMap<Name, BTreeMap<ToolRef, ToolView>>,
    pub clients: Vec<ClientView>,
    /// Of the connections that have been used since they were set up or the daemon started.
    pub health: BTreeMap<Name, Health>,
    pub secrets: Vec<SecretView>,
    /// For each MCP server, the tools that were last found new, changed or gone.
    #[serde(default)]
    pub unreviewed: BTreeMap<Name, BTreeSet<Name>>,
    /// For each local one, what holds it in.
    #[serde(default)]
    pub containment: BTreeMap<Name, Vec<String>>,
}

/// An MCP server in a registry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Published {
    pub name: String,
    pub version: String,
    pub description: String,
    pub is_deprecated: bool,
    /// As an AI app would have it. None if it is neither on npm or PyPI, nor at a Streamable HTTP URL.
    pub entry: Option<Value>,
}

/// How the last exchange with a server went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Up,
    Down(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pausable {
    Connection(Name),
    Endpoint(Name),
    /// `stop-calls`. It is a pause of its own, so lifting it leaves the others as they were.
    Everything,
}

impl std::fmt::Display for Pausable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Connection(name) => write!(f, "connection `{name}`"),
            Self::Endpoint(name) => write!(f, "endpoint `{name}`"),
            Self::Everything => f.write_str("all calls"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolView {
    pub mode: Mode,
    /// When a temporary bypass ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    pub limits: Limits,
    pub description: String,
    pub params: Vec<ParamView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ParamView {
    pub name: String,
    /// If not, its value is JSON.
    pub is_text: bool,
    pub description: String,
}

/// What logging in to a server showed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkup {
    /// Its name and version.
    pub server: String,
    pub warnings: Vec<String>,
}

/// What a login could do without Gaterook, and which database it reaches.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reach {
    pub is_superuser: bool,
    pub can_write: bool,
    /// Two connections that share one of these lead to one database, or to physical copies of it.
    pub identities: BTreeSet<String>,
    /// Those of the other databases that it can name in a query.
    pub neighbours: BTreeSet<String>,
}

/// A stored secret, found in one of the texts that were asked about.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    pub secret: Name,
    /// Both count from 0.
    pub text: usize,
    pub line: usize,
}

/// A function or procedure on a server, with all its overloads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Routine {
    /// As `schema.name`.
    pub name: String,
    pub definition: String,
    pub digest: String,
}

/// What would become of a call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Explanation {
    pub decision: Verdict,
    pub rule: Rule,
    pub reason: String,
    pub connection: Option<Name>,
    pub class: Option<Class>,
    pub mode: Option<Mode>,
    pub limits: Vec<LimitView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LimitView {
    pub key: String,
    pub value: String,
    /// The level that set it, such as `connection shop`.
    pub source: String,
}

/// What a reviewer relaxes for one action.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allowance {
    pub write_timeout: Option<Period>,
    pub max_rows_changed: Option<u32>,
    /// Bind the number of rows, and not the rows themselves.
    pub ceiling: bool,
    pub without_undo: bool,
}

impl Allowance {
    /// None if it relaxes nothing.
    pub fn describe(&self) -> Option<String> {
        let relaxed = [
            self.write_timeout.map(|time| format!("write_timeout {time}")),
            self.max_rows_changed.map(|rows| format!("max_rows_changed {rows}")),
            self.ceiling.then(|| "a ceiling in place of the rows".into()),
            self.without_undo.then(|| "no undo".into()),
        ];
        relaxed.into_iter().flatten().reduce(|one, other| format!("{one} and {other}")).map(|all| format!("with {all}"))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClientView {
    pub name: Name,
    pub endpoint: Name,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// If it came through a tunnel, it works nowhere else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_in: Option<crate::remote::SignedIn>,
}

impl ClientView {
    pub fn is_valid(&self) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|expiry| Timestamp::now() < expiry)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TokenView {
    pub token: String,
    pub url: String,
    pub expires_at: Timestamp,
}

/// One thing that was, or would be, added, changed or removed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Its path, such as `connections.shop`.
    pub subject: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ChangesView {
    /// The revision that the changes start from.
    pub revision: u64,
    pub changes: Vec<Change>,
    /// Prod endpoints that gain a bypass. Each name must be typed to confirm.
    pub to_confirm: BTreeSet<Name>,
    pub warnings: Vec<String>,
}

/// A stored action, as its reviewer sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RequestView {
    pub id: CallId,
    pub state: State,
    pub client: Name,
    pub endpoint: Name,
    pub connection: Name,
    pub env: Env,
    /// Where the connection leads.
    pub target: String,
    pub tool: String,
    pub arguments: BTreeMap<String, Value>,
    /// The agent's own words, unverified.
    pub note: Option<String>,
    pub class: Class,
    /// Why it has that class.
    pub reason: String,
    pub rule: Rule,
    /// For a change, once it has been worked out.
    pub effect: Option<Preview>,
    /// The change that this would take back.
    pub undoes: Option<CallId>,
    /// Until when it can be undone, once it has committed.
    pub undo_until: Option<Timestamp>,
    /// Covers all that would run, and its effect. An approval quotes it.
    pub digest: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// What the agent is told, once the state is final.
    pub outcome: Option<Value>,
}

impl RequestView {
    /// On prod, a change that cannot be undone takes its connection's name, typed.
    pub fn needs_confirmation(&self, allow: &Allowance) -> bool {
        let can_be_undone = !allow.without_undo && self.effect.as_ref().is_some_and(|effect| effect.no_undo.is_none());
        self.env == Env::Prod && self.class.changes() && self.undoes.is_none() && !can_be_undone
    }

    /// The answer to someone who wants to decide a request that is past deciding.
    pub fn not_waiting(&self) -> Failure {
        let told = self.outcome.as_ref().and_then(|outcome| outcome["message"].as_str());
        let told = told.map_or(String::new(), |message| format!(". The agent is told: {message}"));
        FailureKind::Conflict.because(format!("request {} is {}, and no longer waits{told}", self.id, self.state))
    }
}
