//! What the daemon says, for a person to read. The CLI and the dashboard share it.

mod audit;
pub mod effect;
pub mod mcp;
pub mod remote;
mod text;

pub use audit::{record_row, records, story, summary, verification};
pub use text::{BAR, BROKEN_BAR, aligned, exact, json, one_line, pieces, quoted, table, visible};

use crate::{Change, ClientView, Explanation, Pausable, RequestView, SetupView, State};
use gaterook_config::kubernetes::Kubernetes;
use gaterook_config::{Connection, Env, Name, Password, command_line};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use std::collections::BTreeSet;

pub fn time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

pub fn until(at: Timestamp) -> String {
    match at.duration_since(Timestamp::now()).as_secs() {
        ..=0 => "now".into(),
        seconds @ ..120 => format!("in {seconds} s"),
        seconds @ ..7200 => format!("in {} min", (seconds + 30) / 60),
        _ => format!("at {}", time(at)),
    }
}

pub fn micros(micros: u64) -> String {
    match micros as f64 / 1000.0 {
        ms @ ..1000.0 => format!("{ms:.1} ms"),
        ms => format!("{:.1} s", ms / 1000.0),
    }
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

pub fn env(env: Env) -> &'static str {
    if env == Env::Prod { "PROD" } else { env.as_str() }
}

pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The arguments on one line: the longest says the most.
pub fn gist<'a>(arguments: impl IntoIterator<Item = (&'a String, &'a Value)>, width: usize) -> String {
    let values = arguments.into_iter().filter(|(name, _)| *name != "note").map(|(_, value)| value);
    let longest = values.max_by_key(|value| value.as_str().map_or(0, str::len)).map(plain).unwrap_or_default();
    one_line(&longest, width)
}

/// A request on one line. A statement speaks for itself.
pub fn action(RequestView { tool, arguments, reason, .. }: &RequestView, width: usize) -> String {
    if arguments.contains_key("sql") && tool.starts_with("sql_") {
        gist(arguments, width)
    } else if tool == "k8s_change" {
        // No one argument says what it does.
        one_line(reason.trim_start_matches("it would "), width)
    } else {
        one_line(&format!("{tool} {}", gist(arguments, width)), width)
    }
}

/// All that a notification says. It holds only names that the operator chose.
pub fn headline(request: &RequestView) -> String {
    let RequestView { client, connection, .. } = request;
    let what = if request.class.changes() { "a change to" } else { "a read of" };
    format!("Gaterook: {client} waits for you to review {what} {connection} ({})", env(request.env))
}

pub fn request(request: &RequestView) -> String {
    let RequestView { id, state, client, endpoint, connection, target, tool, class, rule, digest, .. } = request;
    let expiry =
        if *state == State::Pending { format!(", expires {}", until(request.expires_at)) } else { String::new() };
    let mut lines = vec![
        format!("Request {id} ({state}{expiry})"),
        format!("  From    client {client}, through endpoint {endpoint}"),
        format!("  On      {connection} ({}) {target}", env(request.env)),
        format!("  Tool    {tool}, by rule {rule}"),
        format!("  Class   {class}: {}", one_line(&request.reason, 2000)),
        format!("  Digest  {digest}"),
    ];
    if let Some(note) = &request.note {
        lines.push(format!("The agent's note (its own words, unverified):\n{}", quoted(note)));
    }
    for (name, value) in &request.arguments {
        let text = plain(value);
        let shown = quoted(&text);
        // A statement can push its own start off the screen.
        let length =
            Some(shown.lines().map(|line| line.len().div_ceil(100)).sum::<usize>()).filter(|lines| *lines > 15);
        let warning =
            length.map_or(String::new(), |lines| format!("\nThe {name} above is {lines} lines long; read it all."));
        lines.push(format!("{name}:\n{shown}{warning}"));
    }
    lines.extend(request.effect.as_ref().map(|effect| effect::describe(effect, request.undoes.is_some())));
    lines.extend(request.outcome.as_ref().map(|outcome| format!("Outcome:\n{}", quoted(&outcome.to_string()))));
    lines.join("\n")
}

/// How an approved request came out.
pub fn outcome(request: &RequestView) -> String {
    let outcome = request.outcome.as_ref().unwrap_or(&Value::Null);
    let detail = match (outcome["rows_changed"].as_u64(), outcome["message"].as_str()) {
        (Some(rows), _) => format!(": {} changed", count(rows, request.effect.as_ref().map_or("row", |it| it.noun()))),
        _ if outcome["relayed"].is_object() => format!("\n{}", quoted(&mcp::relayed(&outcome["relayed"]))),
        (_, Some(message)) => format!(": {}", one_line(message, 700)),
        _ => String::new(),
    };
    let steps = std::iter::once(outcome).chain(outcome["statements"].as_array().into_iter().flatten());
    let rows: String =
        steps.filter(|step| step.get("rows").is_some()).map(|step| format!("\n{}", result(step))).collect();
    let undo = request
        .undo_until
        .map(|until| format!("\n`gaterook undo {}` takes it back, until {}.", request.id, time(until)));
    format!("Request {} ({}){detail}{rows}{}", request.id, request.state, undo.unwrap_or_default())
}

/// A tool's result: its rows as a table, if it has any, and the rest as JSON.
pub fn result(result: &Value) -> String {
    let Some((columns, rows)) = result["columns"].as_array().zip(result["rows"].as_array()) else {
        return format!("{result:#}");
    };
    let cell = |value: &Value| if value.is_null() { "NULL".into() } else { one_line(&plain(value), 120) };
    let lines = std::iter::once(columns).chain(rows.iter().filter_map(Value::as_array));
    let cut = result["truncated_reason"].as_str().map_or(String::new(), |why| format!("; {why}"));
    let changed = result["rows_changed"].as_u64().map_or(String::new(), |rows| format!("; {rows} changed"));
    let table = aligned(&lines.map(|line| line.iter().map(cell).collect()).collect::<Vec<_>>());
    format!("{table}\n({}{changed}{cut})", count(rows.len(), "row"))
}

fn signed(Change { subject, before, after }: &Change) -> String {
    match (before, after) {
        (None, _) => format!("+ {subject}"),
        (_, None) => format!("- {subject}"),
        _ => format!("~ {subject}"),
    }
}

pub fn changes(changes: &[Change]) -> String {
    let mut lines = Vec::new();
    for change @ Change { before, after, .. } in changes {
        lines.push(signed(change));
        let keys: BTreeSet<_> =
            before.iter().chain(after).filter_map(Value::as_object).flat_map(|o| o.keys()).collect();
        for key in keys {
            let [old, new] = [before, after].map(|side| side.as_ref().map(|side| &side[key]).filter(|v| !v.is_null()));
            let shown = |value: Option<&Value>| value.map_or("unset".into(), |value| one_line(&value.to_string(), 400));
            match before {
                _ if old == new => {}
                None => lines.push(format!("    {key} = {}", shown(new))),
                Some(_) if after.is_none() => lines.push(format!("    {key} was {}", shown(old))),
                Some(_) => lines.push(format!("    {key} = {} (was {})", shown(new), shown(old))),
            }
        }
    }
    if lines.is_empty() { "Nothing changes.".into() } else { lines.join("\n") }
}

pub fn state(setup: &SetupView, what: Pausable) -> &'static str {
    if setup.paused.contains(&what) {
        "paused"
    } else if setup.paused.contains(&Pausable::Everything) {
        "stopped"
    } else {
        "active"
    }
}

/// Where a password is, and never what it is.
pub fn source(password: Option<&Password>) -> String {
    match password {
        Some(Password::Stored(name)) => format!("in the vault, as secret:{name}"),
        Some(Password::Outside(reference)) => reference.to_string(),
        Some(Password::Given(_)) => "given".into(),
        None => "none".into(),
    }
}

/// The code that a connection runs on this machine, whole, for the operator's consent.
pub fn launch(connection: &Connection) -> Option<String> {
    let Some(exec) = &connection.kubernetes.exec else { return mcp::launch(connection) };
    let mut lines = vec![command_line(&exec.command)];
    lines.extend(exec.variables.iter().map(|(key, value)| format!("  with {key}={value:?}")));
    lines.extend(exec.cluster_config.iter().map(|config| format!("  with the settings {config}")));
    lines.push("  with NO SANDBOX".into());
    lines.push(format!("  for a credential that is sent to {}", connection.url));
    Some(quoted(&lines.join("\n")))
}

pub fn connection(setup: &SetupView, name: &Name, connection: &Connection) -> String {
    let endpoints = setup.config.endpoints.iter().filter(|(_, endpoint)| endpoint.connections.contains(name));
    let limits = setup.config.policy(connection.env).tightened_by(&connection.limits).entries();
    let mut lines = vec![
        format!("Connection {name} ({}, {})", env(connection.env), state(setup, Pausable::Connection(name.clone()))),
        format!("  {:<20}{}", if connection.url.is_command() { "command" } else { "url" }, connection.target()),
        format!("  {:<20}{}", "password", source(connection.password.as_ref())),
        format!("  {:<20}{}", "endpoints", list(endpoints.map(|(name, _)| name))),
    ];
    lines.extend(connection.ca.as_ref().map(|_| format!("  {:<20}{}", "ca", "its own, in place of the system's")));
    lines.extend(
        connection.client_cert.as_ref().map(|_| format!("  {:<20}{}", "client_cert", "its key is in the vault")),
    );
    lines.extend(connection.roots.iter().map(|root| format!("  {:<20}{}", "root", root.display())));
    lines.extend(
        mcp::facts(setup, name, connection)
            .into_iter()
            .map(|(key, fact)| format!("  {key:<20}{}", one_line(&fact, 2000))),
    );
    lines.extend(connection.host_keys.iter().map(|key| format!("  {:<20}{key}", "host key")));
    lines.extend(
        connection
            .runbooks
            .iter()
            .map(|(name, it)| format!("  {:<20}{name} ({}): {}", "runbook", it.effect, it.command.join(" "))),
    );
    if let Some(http) = &connection.http {
        let rules = [("allow", &http.allow), ("deny", &http.deny), ("reads", &http.reads), ("writes", &http.writes)];
        lines.extend(rules.iter().flat_map(|(key, rules)| rules.iter().map(move |rule| format!("  {key:<20}{rule}"))));
        lines.extend(
            http.operations.iter().map(|(name, it)| format!("  {:<20}{name}: {} {}", "operation", it.method, it.path)),
        );
    }
    let Kubernetes { kinds, exec } = &connection.kubernetes;
    lines.extend(connection.is_kubernetes().then(|| format!("  {:<20}{}", "namespaces", list(&connection.scope))));
    lines.extend((!kinds.is_empty()).then(|| format!("  {:<20}{}", "kinds", list(kinds))));
    lines.extend(
        exec.iter().map(|it| format!("  {:<20}{}", "credential plugin", exact(&command_line(&it.command), 2000))),
    );
    lines.extend(connection.trust.keys().map(|routine| format!("  {:<20}{routine}", "trust")));
    let rules = [("allow", &connection.allow), ("deny", &connection.deny), ("mask", &connection.mask)];
    lines.extend(
        rules.iter().filter(|(_, rules)| !rules.is_empty()).map(|(key, rules)| format!("  {key:<20}{}", list(*rules))),
    );
    lines.extend(limits.into_iter().map(|(key, value)| format!("  {key:<20}{value}")));
    lines.join("\n")
}

pub fn client_state(client: &ClientView) -> String {
    match (client.revoked_at, client.expires_at) {
        (Some(_), _) => "revoked".into(),
        _ if !client.is_valid() => "expired".into(),
        (_, Some(expiry)) => format!("expires {}", until(expiry)),
        _ => "active".into(),
    }
}

pub fn explanation(explanation: &Explanation) -> String {
    let Explanation { decision, rule, reason, connection, class, mode, limits } = explanation;
    let facts = [
        ("Decision", Some(format!("{decision}, by rule {rule}"))),
        ("Because", Some(one_line(reason, 600))),
        ("Connection", connection.as_ref().map(Name::to_string)),
        ("Class", class.map(|class| class.to_string())),
        ("Mode", mode.map(|mode| mode.to_string())),
    ];
    let facts: String = facts.into_iter().filter_map(|(name, value)| Some(format!("{name:<12}{}\n", value?))).collect();
    let limits = limits.iter().map(|limit| [limit.key.clone(), limit.value.clone(), limit.source.clone()]);
    format!("{facts}\n{}", table(["LIMIT", "VALUE", "FROM"], limits, ""))
}
