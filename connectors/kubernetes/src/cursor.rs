//! Where a list goes on. The server's own token holds an object's name, so it stays here, and the agent gets a handle.

use crate::api::Request;
use gaterook_core::{Fault, digest};
use parking_lot::Mutex;
use std::collections::VecDeque;

const KEPT: usize = 512;
pub const EXPIRED: &str = "the `cursor` has expired, or is not one of this list; start again without it";

/// The start of one of the server's chunks.
#[derive(Clone)]
pub enum Start {
    Now,
    /// The first chunk, as it was at this resourceVersion.
    Snapshot(String),
    Continue(String),
}

#[derive(Default)]
pub struct Cursors(Mutex<VecDeque<(String, Start)>>);

impl Start {
    pub fn of(&self, list: Request) -> Request {
        match self {
            Self::Now => list,
            Self::Snapshot(version) => list.with("resourceVersion", version).with("resourceVersionMatch", "Exact"),
            Self::Continue(token) => list.with("continue", token),
        }
    }
}

impl Cursors {
    /// A cursor is this, a dot, and how many entries to pass over. `list` tells one list from another.
    pub fn keep(&self, list: &str, start: &Start) -> String {
        let text = match start {
            Start::Now => "",
            Start::Snapshot(text) | Start::Continue(text) => text,
        };
        let (handle, mut all) = (short(list) + &short(text), self.0.lock());
        all.retain(|(other, _)| *other != handle);
        all.push_front((handle.clone(), start.clone()));
        all.truncate(KEPT);
        handle
    }

    pub fn find(&self, list: &str, cursor: Option<&str>) -> Result<(Start, usize), Fault> {
        let Some(cursor) = cursor else { return Ok((Start::Now, 0)) };
        let found = cursor.split_once('.').filter(|_| cursor.starts_with(&short(list))).and_then(|(handle, skip)| {
            let start = self.0.lock().iter().find(|(other, _)| other == handle)?.1.clone();
            Some((start, skip.parse().ok()?))
        });
        found.ok_or_else(|| Fault::Invalid(EXPIRED.into()))
    }
}

fn short(text: &str) -> String {
    digest(&[text.as_bytes()]).chars().take(12).collect()
}
