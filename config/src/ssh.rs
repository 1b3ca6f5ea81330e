//! What an SSH connection has besides its URL.

use crate::{Name, words};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

words! {
    RunbookEffect { Read = "read", Change = "change" }
}

/// A saved command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runbook {
    pub effect: RunbookEffect,
    /// The program and its arguments, with `{NAME}` for a parameter.
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<Name, Parameter>,
}

/// One with no default must be given. A boolean is false unless it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Parameter {
    Enum {
        values: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        default: Option<String>,
    },
    Integer {
        min: i64,
        max: i64,
        #[serde(skip_serializing_if = "Option::is_none")]
        default: Option<i64>,
    },
    String {
        /// A regular expression that must match all of it.
        pattern: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        default: Option<String>,
    },
    Boolean {
        /// The argument that it adds when true. Without one, it is the word true or false.
        #[serde(skip_serializing_if = "Option::is_none")]
        flag: Option<String>,
    },
}
