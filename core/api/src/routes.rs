//! The admin API: each route is a POST of one JSON request to the Unix socket.

use crate::audit::{Finding, Record, Verification};
use crate::remote::{Carrier, SignInView, TunnelView};
use crate::search::{Cursor, Filter, Insights, Page};
use crate::{
    Allowance, CallId, ChangesView, Checkup, ClientView, Explanation, Pausable, Published, Reach, RequestView, Routine,
    SetupView, Sighting, StatusView, TokenView,
};
use gaterook_config::mcp::Offer;
use gaterook_config::{Config, Name, Period, ToolRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};

pub trait Route: Serialize + DeserializeOwned + Send + 'static {
    const PATH: &str;
    const ACCESS: Access;
    type Response: Serialize + DeserializeOwned;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Can only show that the daemon is up, or make it safer.
    Open,
    /// Needs the operator passphrase.
    Operator,
    /// Needs the recovery code in its place.
    Recovery,
}

macro_rules! routes {
    ($($(#[$doc:meta])* $access:ident $path:literal $request:ident { $($fields:tt)* } -> $response:ty;)+) => {
        pub const ALL: &[(&str, Access)] = &[$(($path, Access::$access)),+];

        $(
            $(#[$doc])*
            #[derive(Serialize, Deserialize)]
            #[serde(deny_unknown_fields)]
            pub struct $request { $($fields)* }

            impl Route for $request {
                const PATH: &str = $path;
                const ACCESS: Access = Access::$access;
                type Response = $response;
            }
        )+
    };
}

routes! {
    Open "/v1/status" Status {} -> StatusView;
    Operator "/v1/unlock" Unlock {} -> StatusView;
    /// Unlocks, and replaces a forgotten passphrase.
    Recovery "/v1/recover" Recover { pub new_passphrase: String } -> StatusView;
    Operator "/v1/key/passphrase" ChangePassphrase { pub new: String } -> StatusView;
    Operator "/v1/key/keyring" UseKeyring { pub on: bool } -> StatusView;
    /// Answers with each new audit record as a line of JSON, for as long as the caller listens.
    Operator "/v1/events" Watch {} -> Record;

    Operator "/v1/setup" ShowSetup {} -> SetupView;
    Operator "/v1/config/apply" Apply {
        pub config: Config,
        /// Remove what `config` does not mention.
        pub prune: bool,
        /// Only report what would change.
        pub dry_run: bool,
        /// Refuse if the configuration has moved on from this revision.
        pub revision: Option<u64>,
        pub confirmed: BTreeSet<Name>,
    } -> ChangesView;
    Operator "/v1/connection/test" TestConnection { pub name: Name } -> Checkup;
    Operator "/v1/connection/host-key" ShowHostKey { pub name: Name } -> String;
    Operator "/v1/connection/routine" ShowRoutine { pub connection: Name, pub name: String } -> Routine;
    /// With no `new`, the daemon makes one up, and nobody ever sees it.
    Operator "/v1/connection/rotate-password" RotatePassword { pub connection: Name, pub new: Option<String> } -> ChangesView;
    /// Starts the server, if it is a local one.
    Operator "/v1/mcp/offer" ShowOffer { pub name: Name } -> Offer;
    /// Answers with the page on which to sign in.
    Operator "/v1/mcp/sign-in/start" StartSignIn { pub name: Name, pub redirect_uri: String } -> String;
    Operator "/v1/mcp/sign-in/finish" FinishSignIn { pub name: Name, pub callback: String } -> ();
    Operator "/v1/mcp/registry" SearchRegistry { pub registry: String, pub text: String } -> Vec<Published>;
    Operator "/v1/secret/set" SetSecret { pub name: Name, pub value: String, pub must_exist: bool } -> ChangesView;
    Operator "/v1/secret/remove" RemoveSecret { pub name: Name } -> ChangesView;
    /// A connection that has no login, or whose server cannot be asked, answers null.
    Operator "/v1/doctor/logins" ExamineLogins {} -> BTreeMap<Name, Result<Option<Reach>, String>>;
    Operator "/v1/doctor/secrets" FindSecrets { pub texts: Vec<String> } -> Vec<Sighting>;
    /// Answers with a sentence for each thing that is wrong with the audit's export or with metrics.
    Operator "/v1/doctor/export" ExamineExport {} -> Vec<String>;
    Open "/v1/pause" Pause { pub what: Pausable } -> ();
    Operator "/v1/resume" Resume { pub what: Pausable } -> ();

    /// Starts a bypass that lapses by itself, or with no `period` ends one.
    Operator "/v1/mode/bypass" Bypass { pub endpoint: Name, pub tool: ToolRef, pub period: Option<Period> } -> ChangesView;
    /// Decides a call without running it.
    Operator "/v1/explain" Explain { pub call: Trial } -> Explanation;
    /// Makes a call as an endpoint's playground client, and answers with what an agent would get.
    Operator "/v1/call" Play { pub call: Trial } -> Played;

    /// Answers with the grant, which is never shown again.
    Operator "/v1/client/add" AddClient { pub name: Name, pub endpoint: Name, pub ttl: Option<Period> } -> String;
    Operator "/v1/client/revoke" RevokeClient { pub name: Name } -> ();
    Operator "/v1/client/token" IssueToken { pub name: Name, pub ttl: Period } -> TokenView;

    Operator "/v1/approval/list" ListRequests { pub all: bool } -> Vec<RequestView>;
    /// Waits for the effect to be worked out, and with `refresh` works it out again.
    Operator "/v1/approval/show" ShowRequest { pub id: CallId, #[serde(default)] pub refresh: bool } -> RequestView;
    /// Answers once the action has run.
    Operator "/v1/approval/approve" Approve { pub id: CallId, pub digest: String, #[serde(default)] pub allow: Allowance, pub confirmed: Option<Name> } -> RequestView;
    /// Makes a request that would take a change back. It is approved or denied like any other.
    Operator "/v1/undo" ProposeUndo { pub id: CallId } -> RequestView;
    /// Refuses a request or a sign-in.
    Open "/v1/approval/deny" Deny { pub id: CallId, pub reason: Option<String> } -> ();
    Operator "/v1/approval/sign-ins" ListSignIns {} -> Vec<SignInView>;
    /// Lets an app in, given the code on its page. With no `name`, its client gets the one that was shown.
    Operator "/v1/approval/consent" Consent { pub id: CallId, pub code: String, pub name: Option<Name> } -> ClientView;

    /// Answers once the public address has been found to lead here.
    Operator "/v1/tunnel/start" StartTunnel {
        pub endpoint: Name,
        pub carrier: Carrier,
        /// The public origin, unless the carrier is to pick one.
        pub url: Option<String>,
        /// Of the listener on loopback.
        pub port: Option<u16>,
        pub wait: Period,
        /// Private origins from which apps' metadata documents may be fetched.
        pub metadata_origins: Vec<String>,
    } -> TunnelView;
    /// Checks each address again.
    Operator "/v1/tunnel/list" ListTunnels { pub endpoint: Option<Name> } -> Vec<TunnelView>;
    Operator "/v1/tunnel/stop" StopTunnel { pub endpoint: Name } -> ();

    Operator "/v1/audit/list" ListAudit { #[serde(default)] pub filter: Filter, pub from: Cursor, pub limit: u32 } -> Page;
    Operator "/v1/insights" ShowInsights { pub filter: Filter } -> Insights;
    /// One call's records, oldest first.
    Operator "/v1/audit/show" ShowAudit { pub of: AuditKey } -> Vec<Record>;
    Operator "/v1/audit/verify" VerifyAudit {} -> Verification;
    /// Answers with the number of the record that a head from elsewhere names, or fails if the audit lacks it.
    Operator "/v1/audit/check-head" CheckHead { pub head: String } -> u64;
    /// Accepts the findings that were shown, so that calls can run again.
    Operator "/v1/audit/acknowledge" Acknowledge { pub findings: Vec<Finding> } -> Verification;
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    pub endpoint: Name,
    pub tool: String,
    pub arguments: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
pub struct Played {
    pub result: Value,
    pub is_error: bool,
}

/// A call, or a record by its number.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AuditKey {
    Seq(u64),
    Call(CallId),
}

impl std::str::FromStr for AuditKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let call = text.parse().map(Self::Call);
        call.or_else(|_| text.parse().map(Self::Seq)).map_err(|_| "expected a call's id or a record's number")
    }
}
