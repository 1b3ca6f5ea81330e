//! Other MCP servers: how one is run, and how its tools differ from those that were reviewed.

use super::{list, one_line, plain, quoted, source};
use crate::SetupView;
use gaterook_config::mcp::{Offer, Pins, ToolClass};
use gaterook_config::{Connection, Name};
use serde_json::Value;
use similar::TextDiff;

pub(super) fn facts(setup: &SetupView, name: &Name, connection: &Connection) -> Vec<(&'static str, String)> {
    let mcp = &connection.mcp;
    let of_class =
        |class| mcp.names(name, mcp.pins().iter().filter(|(_, pin)| pin.class == class).map(|(tool, _)| tool));
    let mut facts = Vec::new();
    if let Some(tools) = setup.unreviewed.get(name) {
        facts.push(("WITHHELD", format!("{}; see `gaterook mcp review {name}`", list(tools))));
    }
    if connection.is_mcp() {
        facts.extend([
            ("reads", list(of_class(ToolClass::Read).values())),
            ("changes", list(of_class(ToolClass::Write).values())),
        ]);
    }
    facts.extend(mcp.variables.iter().map(|(key, value)| ("variable", format!("{key}={value}"))));
    facts.extend(mcp.headers.iter().map(|(key, value)| ("header", format!("{key}: {value}"))));
    facts.extend(mcp.secrets.iter().map(|(key, secret)| ("secret", format!("{key}, {}", source(secret.as_ref())))));
    facts.extend(setup.containment.get(name).into_iter().flatten().map(|line| ("contained", line.clone())));
    facts
}

/// All that decides what a command can do, whole. None for any other connection.
pub fn launch(connection: &Connection) -> Option<String> {
    let (mcp, mut lines) = (&connection.mcp, vec![connection.target()]);
    lines.extend(mcp.variables.iter().map(|(key, value)| format!("  with {key}={value:?}")));
    lines.extend(mcp.secrets.keys().map(|key| format!("  with the secret {key}")));
    lines.extend(mcp.directory.iter().map(|path| format!("  in {}", path.display())));
    lines.extend(mcp.read.iter().map(|path| format!("  reading {}", path.display())));
    lines.extend(mcp.write.iter().map(|path| format!("  writing {}", path.display())));
    lines.push(match (mcp.sandbox, mcp.network) {
        (false, _) => "  with NO SANDBOX".into(),
        (true, network) => format!("  in a sandbox, with {} network", if network { "the" } else { "no" }),
    });
    connection.url.is_command().then(|| quoted(&lines.join("\n")))
}

/// For each tool that is new, changed, gone or unusable: its name, and what a reviewer reads.
pub fn differences<'a>(pins: &'a Pins, offer: &'a Offer) -> Vec<(&'a String, String)> {
    let gone = pins
        .keys()
        .filter(|name| !offer.contains_key(*name))
        .map(|name| (name, format!("{} is gone.", one_line(name, 200))));
    let differing =
        offer.iter().filter(|(name, offered)| pins.get(*name).is_none_or(|pin| pin.definition != offered.definition));
    let told = differing.map(|(name, offered)| {
        let (shown, now) = (one_line(name, 200), text(&offered.definition));
        let claim = if offered.definition["annotations"]["readOnlyHint"] == true {
            " Its server claims that it only reads."
        } else {
            ""
        };
        let told = match (&offered.problem, pins.get(name)) {
            (Some(problem), _) => format!("{shown} cannot be offered: {}.", one_line(problem, 400)),
            (None, None) => format!("{shown} is new.{claim}\n{}", quoted(&now)),
            (None, Some(pin)) => {
                let before = text(&pin.definition);
                let diff = TextDiff::from_lines(&before, &now).unified_diff().missing_newline_hint(false).to_string();
                format!("{shown} has changed.{claim}\n{}", quoted(diff.trim_end()))
            }
        };
        (name, told)
    });
    told.chain(gone).collect()
}

/// Every word of a definition, in few lines: one for each member, and one for each argument.
fn text(definition: &Value) -> String {
    let (mut definition, mut lines) = (definition.clone(), Vec::new());
    definition.sort_all_objects();
    let arguments = definition
        .pointer_mut("/inputSchema")
        .and_then(Value::as_object_mut)
        .and_then(|schema| schema.shift_remove("properties"));
    lines.extend(definition["description"].as_str().map(String::from));
    lines.extend(
        arguments
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, schema)| format!("argument {name}: {schema}")),
    );
    let rest = definition
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !["name", "description"].contains(&key.as_str()));
    lines.extend(rest.map(|(key, value)| format!("{key}: {}", plain(value))));
    lines.join("\n")
}

/// A result's text, with a word for each other block.
pub(super) fn relayed(result: &Value) -> String {
    let block =
        |block: &Value| block["text"].as_str().map_or_else(|| format!("({})", plain(&block["type"])), Into::into);
    result["content"]
        .as_array()
        .map_or_else(|| format!("{result:#}"), |blocks| Vec::from_iter(blocks.iter().map(block)).join("\n"))
}
