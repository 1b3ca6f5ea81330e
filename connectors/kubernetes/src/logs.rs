//! A container's log, newest first, so that a cut loses the oldest lines.

use crate::api::{Answer, Request};
use crate::tools::Cluster;
use async_trait::async_trait;
use gaterook_core::{Action, Budget, Entry, Excerpt, Fault, Output, Permit};
use gaterook_net::outbound::because;
use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::json;
use std::collections::VecDeque;
use std::sync::Arc;

/// Read before those that were asked for, so that a trace or a key which starts earlier is seen whole.
const CONTEXT_LINES: usize = 200;
const MAX_HELD_BYTES: usize = 4 << 20;
const MAX_TRACE_BYTES: usize = 8 << 10;

pub struct Logs {
    pub cluster: Arc<Cluster>,
    pub request: Request,
    pub limit: u64,
    pub cursor: Option<Place>,
}

/// A line, by its time and by how many lines before it have that time too.
#[derive(Clone, Copy, PartialEq)]
pub struct Place(Timestamp, usize);

struct Line {
    place: Option<Place>,
    text: String,
}

/// The last lines of a stream.
struct Tail {
    lines: VecDeque<Line>,
    most: usize,
    bytes: usize,
}

impl Place {
    pub fn parse(cursor: &str) -> Result<Self, Fault> {
        let place = cursor.split_once('+').and_then(|(time, nth)| Some(Self(time.parse().ok()?, nth.parse().ok()?)));
        place.ok_or_else(|| Fault::Invalid("that is not a `cursor` that k8s_logs gave".into()))
    }
}

impl Line {
    /// A trace is printed at once. The bounds keep a log whose every line is indented from being one entry.
    fn continues(&self, entry: &Self) -> bool {
        let gap = self.place.zip(entry.place).map(|(own, first)| own.0.duration_since(first.0));
        (self.text.starts_with([' ', '\t']) || self.text.starts_with("Caused by: "))
            && gap.is_none_or(|gap| gap.as_secs() < 1)
            && entry.text.len() < MAX_TRACE_BYTES
    }
}

impl Tail {
    /// False at the line `end`, which is left out.
    fn push(&mut self, raw: &[u8], end: Option<Place>) -> bool {
        let raw = String::from_utf8_lossy(raw);
        let raw = raw.trim_end_matches(['\r', '\n']);
        let stamped = raw.split_once(' ').and_then(|(time, text)| Some((time.parse::<Timestamp>().ok()?, text)));
        let place = stamped.map(|(time, _)| {
            let twin =
                self.lines.iter().rev().take(CONTEXT_LINES).find_map(|line| line.place.filter(|it| it.0 == time));
            Place(time, twin.map_or(0, |twin| twin.1 + 1))
        });
        if end.is_some() && place == end {
            return false;
        }
        let text = stamped.map_or(raw, |(_, text)| text).to_owned();
        self.bytes += text.len();
        self.lines.push_back(Line { place, text });
        while self.lines.len() > self.most || self.bytes > MAX_HELD_BYTES && self.lines.len() > 1 {
            self.bytes -= self.lines.pop_front().map_or(0, |line| line.text.len());
        }
        true
    }

    /// Each with how many lines it has. A trace or a private key is one entry, so that it is read and masked whole.
    fn entries(self) -> Vec<(Line, usize)> {
        let (mut entries, mut in_key) = (Vec::<(Line, usize)>::new(), false);
        for line in self.lines {
            let goes_on = in_key || entries.last().is_some_and(|(entry, _)| line.continues(entry));
            if line.text.contains("PRIVATE KEY") {
                in_key = line.text.rfind("-----BEGIN") > line.text.rfind("-----END");
            }
            match entries.last_mut().filter(|_| goes_on) {
                Some((entry, count)) => {
                    entry.text.extend(["\n", &line.text]);
                    *count += 1;
                }
                None => entries.push((line, 1)),
            }
        }
        entries
    }
}

impl Logs {
    async fn read(&self, wanted: usize, budget: &Budget) -> Result<Tail, Fault> {
        let mut tail = Tail { lines: VecDeque::new(), most: wanted + CONTEXT_LINES, bytes: 0 };
        // The server counts only from the end, which moves, so an earlier page is found by reading from the start.
        let request = self
            .request
            .clone()
            .with("timestamps", true)
            .with_any("tailLines", self.cursor.is_none().then_some(tail.most));
        let mut response = self.cluster.api.open(&request).await?;
        if response.status() == StatusCode::NO_CONTENT {
            return Err(Fault::Rejected("the pod is on no node yet, so it has no log; see its events".into()));
        } else if !response.status().is_success() {
            return Err(Answer::read(response).await?.fault());
        }
        // Past what could be shown, by enough to find a secret that the cut runs through.
        let (longest, mut line) = (budget.limits.max_result_bytes as usize + Excerpt::MARGIN, Vec::new());
        while let Some(chunk) =
            response.chunk().await.map_err(|cause| Fault::Rejected(format!("the log broke off: {}", because(cause))))?
        {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend(&piece[..piece.len().min(longest - line.len())]);
                if piece.ends_with(b"\n") && !tail.push(&std::mem::take(&mut line), self.cursor) {
                    return Ok(tail);
                }
            }
        }
        let has_met_cursor = !line.is_empty() && !tail.push(&line, self.cursor);
        if self.cursor.is_some() && !has_met_cursor {
            return Err(Fault::Rejected(
                "the log no longer has the line of that `cursor`; start again without it".into(),
            ));
        }
        Ok(tail)
    }
}

#[async_trait]
impl Action for Logs {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let wanted = self.limit.min(permit.limits.max_rows.into()) as usize;
        let entries = permit.limit(self.read(wanted, &permit)).await?.entries();
        let mut newer = 0;
        let asked = entries.iter().rev().take_while(|(_, lines)| {
            newer += lines;
            newer - lines < wanted
        });
        let mut page = permit.page("entries", Some(asked.count() as u64));
        for (Line { place, text }, _) in entries.into_iter().rev() {
            let (bytes, cursor) = (text.len(), place.map(|Place(time, nth)| format!("{time}+{nth}")));
            let time = place.map(|Place(time, _)| format!("{time:.3}"));
            if !page.push(bytes, Entry { cursor, ..json!({"time": time, "message": text}).into() }) {
                break;
            }
        }
        Ok(Output::Page(page))
    }
}
