//! What an HTTP connection has besides its URL.

use crate::{Name, words};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each rule is a method, or `*`, and a path under the URL's, as in `GET /orders/*`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// How the connection's `password` is sent. It is `basic` by default if the URL has a user, and else `bearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// With none, every GET and HEAD is allowed, and nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
    /// Requests that only read, whatever their method, and those that write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<String>,
    /// Sent with every request. They are not kept secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// More headers that an agent may set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent_headers: Vec<String>,
    /// An operation's path parameter may hold a slash, which is sent as `%2F`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encoded_slashes: bool,
    /// A read may be redirected to a public host elsewhere, which is sent no credential.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub foreign_redirects: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub operations: BTreeMap<Name, Operation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Auth {
    Bearer,
    Basic,
    /// The header's name.
    Header(String),
    /// The password is the client's secret.
    OAuth {
        token_url: String,
        client_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        scope: Option<String>,
    },
}

/// One that is offered as a tool of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub method: String,
    /// With `{NAME}` for each input that is in the path.
    pub path: String,
    pub description: String,
    /// For a JSON body of a special kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
}

words! {
    Place {
        Path = "path",
        /// In the path, where its slashes stay slashes.
        Segments = "segments",
        Query = "query",
        /// In the query, with its items joined by commas.
        List = "list",
        /// In the query, as `name[member]`.
        Deep = "deep",
        Header = "header",
        Body = "body",
        Form = "form",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub name: String,
    pub place: Place,
    pub required: bool,
    /// JSON Schema, as text, since TOML has no null.
    pub schema: String,
}
