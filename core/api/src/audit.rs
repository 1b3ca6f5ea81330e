//! The audit's records. Their JSON is a stored format: add optional fields and variants, and rename nothing.

use crate::{CallId, Change, Class, Rule, State, TraceId, Verdict};
use gaterook_config::{Name, words};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record<E = Event> {
    pub seq: u64,
    pub at: Timestamp,
    /// The call that this is a step of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<CallId>,
    #[serde(flatten)]
    pub event: E,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// Written before anything runs.
    Call(Receipt),
    /// A waiting request was first put before a reviewer.
    Notified {
        to: Actor,
    },
    /// A waiting change's effect was worked out.
    Previewed {
        /// What an approval must now quote.
        digest: String,
        /// Such as `update 3 orders`. No row's values are kept.
        effect: Vec<String>,
        can_be_undone: bool,
    },
    /// Written and synced before COMMIT is sent.
    Committing {
        /// By which the server can later say what became of it.
        #[serde(skip_serializing_if = "Option::is_none")]
        transaction: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        undo_bytes: Option<usize>,
    },
    /// The undo of this call was committed.
    Undone {
        undo: CallId,
    },
    /// A stored action changed state.
    Request(Move),
    /// How a call that ran came out.
    Result(Completion),
    Setup {
        generation: u64,
        changes: Vec<Change>,
    },
    Daemon {
        what: Happening,
        #[serde(skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
    },
    /// The audit itself was found altered.
    Damage {
        findings: Vec<Finding>,
    },
    Acknowledged {
        findings: Vec<Finding>,
    },
    /// Retention removed every record up to this one.
    Pruned {
        through: u64,
        /// Of the set-up at the time, as its own record may be gone.
        generation: u64,
    },
    /// Stands in for a stored record whose text cannot be read. It is never written.
    Unreadable,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub client: Name,
    pub endpoint: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Name>,
    pub tool: String,
    /// Masked.
    pub arguments: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    pub decision: Verdict,
    pub rule: Rule,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Of a stored action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Move {
    pub state: State,
    pub by: Actor,
    /// When the state is `running`, the digest that the reviewer quoted; after that, of what ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    /// Gave the passphrase.
    Operator {
        uid: u32,
    },
    /// Reached the admin socket, and gave no passphrase.
    Local {
        uid: u32,
    },
    Agent,
    Daemon,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator { uid } => write!(f, "the operator (uid {uid})"),
            Self::Local { uid } => write!(f, "a local user (uid {uid}, no passphrase)"),
            Self::Agent => f.write_str("the agent"),
            Self::Daemon => f.write_str("the daemon"),
        }
    }
}

/// Describes a result without holding it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Completion {
    pub state: State,
    pub micros: u64,
    pub bytes: usize,
    /// SHA-256 of the text that the client was given.
    pub digest: String,
    /// How many values were masked.
    pub masked: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_changed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

words! {
    Happening {
        Created = "created",
        Unlocked = "unlocked",
        Stopped = "stopped",
        WrongPassphrase = "wrong-passphrase",
        PassphraseReset = "passphrase-reset",
        PassphraseChanged = "passphrase-changed",
        KeyringOn = "keyring-on",
        KeyringOff = "keyring-off",
        KeyRotated = "key-rotated",
        Restored = "restored",
        ClockSetBack = "clock-set-back",
        TunnelStarted = "tunnel-started",
        TunnelStopped = "tunnel-stopped",
        SignInAsked = "sign-in-asked",
        SignInApproved = "sign-in-approved",
        SignInDenied = "sign-in-denied",
        /// A spent code or refresh token came back, and its client was revoked.
        Replayed = "credential-replayed",
    }
}

/// One way in which the audit is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "finding", rename_all = "snake_case")]
pub enum Finding {
    /// `now` is a digest of what stands there, so that a second edit is a new finding.
    Edited {
        seq: u64,
        now: String,
    },
    Deleted {
        first: u64,
        last: u64,
    },
    CutTail {
        first: u64,
        last: u64,
    },
    /// The database is whole, but ends before the signed head.
    OlderDatabase {
        first: u64,
        last: u64,
    },
    /// A genuine record that does not follow the one before it, or is not the one that the head signs.
    Spliced {
        seq: u64,
    },
    /// The head is missing or forged, so a cut after record `after` would not show.
    NoHead {
        after: u64,
    },
    OlderSetup {
        stored: u64,
        recorded: u64,
    },
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let records = |first, last| match first == last {
            true => format!("record {first} is"),
            false => format!("records {first} to {last} are"),
        };
        match self {
            Self::Edited { seq, .. } => write!(f, "record {seq} was edited"),
            Self::Deleted { first, last } => write!(f, "{} missing: deleted from the chain", records(first, last)),
            Self::CutTail { first, last } => write!(f, "the tail was cut: {} missing", records(first, last)),
            Self::OlderDatabase { first, last } => {
                write!(f, "an older database was swapped in: {} missing", records(first, last))
            }
            Self::Spliced { seq } => write!(f, "record {seq} comes from another copy of this audit"),
            Self::NoHead { after } => {
                write!(f, "the signed head is missing or forged, so records after {after} may have been cut")
            }
            Self::OlderSetup { stored, recorded } => {
                write!(f, "the set-up was rolled back to generation {stored} from {recorded}")
            }
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verification {
    /// True if there are no findings but acknowledged ones.
    pub ok: bool,
    pub records: u64,
    pub findings: Vec<Finding>,
    pub acknowledged: Vec<Finding>,
}
