//! A file for each noun.

pub mod approval;
pub mod audit;
pub mod backup;
pub mod client;
pub mod config;
pub mod connection;
pub mod daemon;
pub mod endpoint;
mod export;
pub mod import;
pub mod init;
pub mod insights;
mod install;
pub mod key;
mod kubernetes;
pub mod mcp;
mod openapi;
pub mod playground;
pub mod secret;
mod sign_in;
mod ssh;
pub mod tunnel;

use crate::Done;
use crate::context::Context;
use gaterook_api::routes::{Pause, Resume};
use gaterook_api::{Failure, FailureKind, Pausable};
use gaterook_config::{Name, Overrides};
use std::collections::BTreeMap;

fn find<'a, T>(kind: &str, all: &'a mut BTreeMap<Name, T>, name: &Name) -> Result<&'a mut T, Failure> {
    let missing = Failure::missing(kind, name, all.keys());
    all.get_mut(name).ok_or(missing)
}

fn must_be_new<T>(kind: &str, all: &BTreeMap<Name, T>, name: &Name) -> Done {
    match all.contains_key(name) {
        true => Err(FailureKind::Conflict.because(format!("{kind} `{name}` exists; change it with `{kind} edit`"))),
        false => Ok(()),
    }
}

fn set_limits(limits: &mut Overrides, settings: &[String]) -> Done {
    settings.iter().try_for_each(|setting| limits.set(setting)).map_err(|e| FailureKind::Usage.because(e.at("--limit")))
}

pub fn pause(context: &Context, what: Pausable) -> Done {
    context.call(&Pause { what: what.clone() })?;
    context.done(format_args!("Paused {what}."))
}

pub fn resume(context: &Context, what: Pausable) -> Done {
    context.call(&Resume { what: what.clone() })?;
    context.done(format_args!("Resumed {what}."))
}
