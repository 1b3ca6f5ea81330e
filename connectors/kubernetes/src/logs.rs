//! A container's log, newest first, so that a cut loses the oldest lines.

use crate::api::{Answer, Request};
use crate::tools::Cluster;
use async_trait::async_trait;
use gaterook_core::{Action, Budget, Entry, Fault, Masker, Output, Permit};
use gaterook_net::outbound::because;
use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::json;
use std::collections::VecDeque;
use std::sync::Arc;

/// Read before those that were asked for, so that a trace or a key which starts earlier is seen whole.
const CONTEXT_LINES: usize = 200;
const MAX_HELD_BYTES: usize = 4 << 20;
/// So that a log whose every line is indented is not one entry.
const MAX_TRACE_BYTES: usize = 8 << 10;
/// A line is kept this far past what could be shown, since the end of one that is cut is hidden.
const MARGIN: usize = 64 << 10;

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
    is_cut: bool,
}

/// The last lines of a stream.
struct Tail {
    lines: VecDeque<Line>,
    most: usize,
    longest: usize,
    bytes: usize,
    /// How many lines came, and the time of the first.
    count: usize,
    first: Option<Timestamp>,
}

impl Place {
    pub fn parse(cursor: &str) -> Result<Self, Fault> {
        let place = cursor.split_once('+').and_then(|(time, nth)| Some(Self(time.parse().ok()?, nth.parse().ok()?)));
        place.ok_or_else(|| Fault::Invalid("that is not a `cursor` that k8s_logs gave".into()))
    }
}

impl Tail {
    /// False at the line `end`, which is left out.
    fn push(&mut self, raw: &[u8], end: Option<Place>) -> bool {
        let (is_cut, raw) = (raw.len() >= self.longest, String::from_utf8_lossy(raw));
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
        self.lines.push_back(Line { place, text, is_cut });
        (self.count, self.first) = (self.count + 1, self.first.or(place.map(|place| place.0)));
        while self.lines.len() > self.most || self.bytes > MAX_HELD_BYTES && self.lines.len() > 1 {
            self.bytes -= self.lines.pop_front().map_or(0, |line| line.text.len());
        }
        true
    }

    /// The newest first, up to the one with the `wanted`th line; and whether there are older ones.
    fn entries(&self, wanted: usize, masker: &Masker) -> (Vec<Line>, bool) {
        let lines = &self.lines;
        let all = Vec::from_iter(
            lines.iter().map(|it| gaterook_logs::Line::new(it.text.as_bytes(), it.place.map(|place| place.0))),
        );
        let (mut starts, mut bytes) = (Vec::new(), 0);
        for i in 0..all.len() {
            if i == 0 || bytes >= MAX_TRACE_BYTES || all[i].continues(&all[i - 1]) != Some(true) {
                starts.push(i);
                bytes = 0;
            }
            bytes += lines[i].text.len();
        }
        let (mut entries, mut end) = (Vec::new(), all.len());
        while let Some(start) = starts.pop().filter(|_| all.len() - end < wanted) {
            let is_cut = lines[end - 1].is_cut;
            let text = gaterook_logs::shown(gaterook_logs::Line::join(&all[start..end]), is_cut, masker);
            entries.push(Line { place: lines[start].place, text, is_cut });
            end = start;
        }
        (entries, end > 0 || self.count >= self.most || self.count > all.len())
    }
}

impl Logs {
    async fn entries(&self, permit: &Permit) -> Result<(Vec<Line>, bool), Fault> {
        let wanted = self.limit.min(permit.limits.max_rows.into()) as usize;
        // The server counts only from the end, which moves, so an earlier page is found by reading from the start.
        if self.cursor.is_none() {
            let tail = self.read(wanted, true, permit).await?;
            let (entries, has_more) = tail.entries(wanted, &permit.masker);
            // A place counts the lines that share its time, so the first of those must have been read.
            let are_counted = entries.iter().flat_map(|entry| entry.place).all(|place| Some(place.0) > tail.first);
            if are_counted || tail.count < tail.most {
                return Ok((entries, has_more));
            }
        }
        Ok(self.read(wanted, false, permit).await?.entries(wanted, &permit.masker))
    }

    async fn read(&self, wanted: usize, only_the_end: bool, budget: &Budget) -> Result<Tail, Fault> {
        let (most, longest) = (wanted + CONTEXT_LINES, budget.limits.max_result_bytes as usize + MARGIN);
        let mut tail = Tail { lines: VecDeque::new(), most, longest, bytes: 0, count: 0, first: None };
        let request = self.request.clone().with("timestamps", true).with_any("tailLines", only_the_end.then_some(most));
        let mut response = self.cluster.api.open(&request).await?;
        if response.status() == StatusCode::NO_CONTENT {
            return Err(Fault::Rejected("the pod is on no node yet, so it has no log; see its events".into()));
        } else if !response.status().is_success() {
            return Err(Answer::read(response).await?.fault());
        }
        let mut line = Vec::new();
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
        let (entries, has_more) = permit.limit(self.entries(&permit)).await?;
        let mut page = permit.page("entries", Some(entries.len() as u64));
        for Line { place, text, .. } in entries {
            let (bytes, cursor) = (text.len(), place.map(|Place(time, nth)| format!("{time}+{nth}")));
            let time = place.map(|Place(time, _)| format!("{time:.3}"));
            if !page.push(bytes, Entry { cursor: cursor.clone(), ..json!({"time": time, "message": text}).into() }) {
                break;
            }
            page.cursor = cursor.filter(|_| has_more);
        }
        Ok(Output::Page(page))
    }
}
