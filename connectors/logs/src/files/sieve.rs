//! A quick search for the entries that are worth a closer look. It passes every entry that could match.

use super::entries::{Layout, lines};
use crate::level::Level;
use crate::noise::{has_noise, without_noise};
use crate::pattern::Pattern;
use crate::query::Query;
use gaterook_core::Fault;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkMatch};
use std::io;
use std::ops::Range;

pub struct Sieve(Option<RegexMatcher>);

impl Sieve {
    pub fn new(query: &Query) -> Result<Self, Fault> {
        let expression = query.pattern.as_ref().map(Pattern::loosely).or(query.level.map(Level::clue));
        let build = |it: String| RegexMatcherBuilder::new().multi_line(true).line_terminator(Some(b'\n')).build(&it);
        expression
            .map(build)
            .transpose()
            .map(Self)
            .map_err(|_| Fault::Invalid("`query` is looked for within one line, so it cannot hold a line break".into()))
    }

    pub fn entries(&self, text: &[u8], layout: &Layout) -> io::Result<Vec<Range<usize>>> {
        let Some(matcher) = &self.0 else { return Ok(layout.split(text).collect()) };
        let is_plain = !layout.is_wrapped && !has_noise(text);
        let mut entries = Vec::<Range<usize>>::new();
        for at in if is_plain { matching(matcher, text)? } else { matching_decoded(matcher, text, layout)? } {
            if entries.last().is_none_or(|last| last.end <= at) {
                entries.push(layout.entry_at(text, at));
            }
        }
        Ok(entries)
    }
}

/// The start of each line that matches.
fn matching(matcher: &RegexMatcher, text: &[u8]) -> io::Result<Vec<usize>> {
    let mut starts = Starts(Vec::new());
    SearcherBuilder::new().line_number(false).bom_sniffing(false).build().search_slice(matcher, text, &mut starts)?;
    Ok(starts.0)
}

/// The same, by what a reader would see of each line. A piece of a line always passes, as a match may run over its end.
fn matching_decoded(matcher: &RegexMatcher, text: &[u8], layout: &Layout) -> io::Result<Vec<usize>> {
    let (mut decoded, mut places, mut starts) = (Vec::with_capacity(text.len()), Vec::new(), Vec::new());
    for (at, line) in lines(text) {
        let envelope = layout.envelope(line);
        starts.extend(envelope.as_ref().filter(|it| it.is_partial).map(|_| at));
        places.push((decoded.len(), at));
        decoded.extend(&*without_noise(&envelope.map_or(line.into(), |it| it.payload())));
        decoded.push(b'\n');
    }
    let in_text = |at| places[places.partition_point(|(start, _)| *start <= at) - 1].1;
    starts.extend(matching(matcher, &decoded)?.into_iter().map(in_text));
    starts.sort_unstable();
    Ok(starts)
}

struct Starts(Vec<usize>);

impl Sink for Starts {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.0.push(line.absolute_byte_offset() as usize);
        Ok(true)
    }
}
