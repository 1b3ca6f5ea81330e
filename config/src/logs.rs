//! What a connection to logs has besides its URL and scope.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    /// Of timestamps in files that name no zone, as in `Europe/Berlin`. By default it is the daemon's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Loki's `X-Scope-OrgID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// In OpenSearch and Elasticsearch, if they are not `@timestamp` and `message`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_field: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_field: Option<String>,
    /// For CloudWatch at a host that does not name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Log in to AWS or Google as their own command-line tool would on the daemon's machine, and not with a `password`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambient_credentials: bool,
}
