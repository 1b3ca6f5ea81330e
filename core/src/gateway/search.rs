//! Two tools that stand in for a long list: one finds a tool, and one calls it, under that tool's own mode.

use super::Call;
use crate::catalog::Scope;
use crate::{Arguments, Effect, Kind, Listing, Param, Tool};
use serde_json::{Value, json};

const FOUND: usize = 8;
const QUERY: Param = Param::required("query", Kind::Text { max_bytes: 256 }, "A few words, or a tool's name");
const NAME: Param = Param::required("name", Kind::Text { max_bytes: 64 }, "From search_tools");
const ARGUMENTS: Param = Param::optional("arguments", Kind::Object, "As its schema says");

pub(super) const SEARCH: Tool = Tool {
    name: "search_tools",
    description: "There are too many tools to list. Find those that fit a task, with their schemas, and then use call_tool.",
    effect: Effect::Reads,
    params: &[QUERY],
};
pub(super) const CALL: Tool = Tool {
    name: "call_tool",
    description: "Call a tool that search_tools found. One that changes something may wait for a person.",
    // The tool that it calls has the gateway's own arguments.
    effect: Effect::Reads,
    params: &[NAME, ARGUMENTS],
};

pub(super) fn listings() -> Vec<Listing> {
    vec![Listing::new(&SEARCH, &[]), Listing { effect: Effect::Either, ..Listing::new(&CALL, &[]) }]
}

/// The call that a well-formed `call_tool` stands for.
pub(super) fn unwrapped(mut call: Call) -> Call {
    if call.tool == CALL.name
        && let Ok(given) = Arguments::check(CALL.params.iter(), &call.arguments)
    {
        call.tool = given.text(&NAME).unwrap_or_default().into();
        call.arguments = given.json(&ARGUMENTS).and_then(Value::as_object).cloned().unwrap_or_default();
    }
    call
}

/// The best first. A word counts for more in a name than in a description.
pub(super) fn found(scope: &Scope, given: &Arguments) -> Value {
    let query = given.text(&QUERY).unwrap_or_default().to_lowercase();
    let score = |tool: &Tool| {
        let description = tool.description.to_lowercase();
        let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words
            .map(|word| 3 * usize::from(tool.name.contains(word)) + usize::from(description.contains(word)))
            .sum::<usize>()
            + 100 * usize::from(tool.name == query)
    };
    let mut best: Vec<_> = scope
        .listed()
        .map(|route| (std::cmp::Reverse(score(route.tool)), route.tool.name))
        .filter(|(score, _)| score.0 > 0)
        .collect();
    best.sort();
    best.dedup();
    best.truncate(FOUND);
    let place = |name| best.iter().position(|(_, best)| *best == name);
    let mut listings = scope.listings(|tool| place(tool.name).is_some());
    listings.sort_by_key(|listing| place(listing.name));
    listings
        .into_iter()
        .map(|it| json!({"name": it.name, "description": it.description, "inputSchema": it.schema}))
        .collect()
}
