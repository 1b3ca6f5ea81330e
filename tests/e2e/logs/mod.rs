//! Logs: one contract for every back end, and then what is particular to each.

mod contract;
mod files;
mod kept;
mod shapes;
mod stand_ins;
mod stores;

use crate::harness::Agent;
use serde_json::{Value, json};

fn messages(page: &Value) -> Vec<String> {
    let entries = page["entries"].as_array().unwrap_or_else(|| panic!("{page}"));
    entries.iter().map(|entry| entry["message"].as_str().unwrap().into()).collect()
}

/// The messages of every page.
fn search(agent: &mut Agent, mut arguments: Value) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        let page = agent.call("logs_search", arguments.clone());
        all.extend(messages(&page));
        match page.get("cursor") {
            Some(cursor) => arguments["cursor"] = cursor.clone(),
            None => return all,
        }
    }
}

fn find(agent: &mut Agent, query: &str) -> Vec<String> {
    search(agent, json!({"query": query}))
}

/// The first tag of this kind in a text.
fn tag(text: &str, kind: &str) -> String {
    gaterook_core::markers(text).find(|tag| tag.contains(kind)).unwrap_or_else(|| panic!("no tag in {text}")).into()
}
