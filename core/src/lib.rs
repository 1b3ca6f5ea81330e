//! The one path that every call takes. This crate knows no driver, database or socket.
//!
//! [`Gateway`] is the path. It reads a [`Catalog`], asks [`decide`], records through [`Audit`] and [`Approvals`], and
//! hands a [`Permit`] to a [`Connector`]. Whatever comes back leaves as [`Masked`] text.

mod breaker;
mod bytes;
mod catalog;
mod clock;
mod connector;
mod decision;
mod gateway;
mod ledger;
mod levels;
mod mask;
mod output;
mod page;
mod permit;
mod recent;
mod reply;
mod request;
mod schema;
mod terms;
mod throttle;
mod tool;

pub use breaker::Breaker;
pub use bytes::{bytes_of, text_or_hex};
pub use catalog::{Catalog, Client, ClientId, Overlay, PLAYGROUND, Upstream};
pub use clock::{Clocks, time_at_least};
pub use connector::{Action, Connector, Fate, Fault, Freshness, McpServer, Plan, Secrets};
pub use decision::{Decision, Standing, decide};
pub use gateway::{Call, Gateway, UnknownTool};
pub use ledger::{Approvals, Audit, Durable, Image, ImageState, Selection, StoreError, Submitted};
pub use mask::{
    Learnt, MASKED, Masker, Recalled, SECRET, is_sensitive_name, is_weak_secret, markers, sensitive_name_pattern,
};
pub use output::{Cell, Concealment, Output, Step, Table};
pub use page::{Entry, Excerpt, Heard, Page, Report};
pub use permit::{Budget, Permit, Prepared, Progress};
pub use recent::Recent;
pub use reply::{Masked, Reply};
pub use request::{MAX_WAITING, Request, Stage};
pub use schema::Schema;
pub use terms::{Capture, Tally, Terms, beyond};
pub use tool::{Arguments, Effect, Kind, Listing, Param, Tool, kept};

/// SHA-256 of several fields, each with its length so that no two lists share a digest.
pub fn digest(fields: &[&[u8]]) -> String {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for field in fields {
        context.update(&(field.len() as u64).to_be_bytes());
        context.update(field);
    }
    data_encoding::HEXLOWER.encode(context.finish().as_ref())
}

/// SHA-256, in hex.
pub fn sha256(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    ring::rand::generate(&ring::rand::SystemRandom::new())
        .map(ring::rand::Random::expose)
        .expect("the operating system has a random number generator")
}
