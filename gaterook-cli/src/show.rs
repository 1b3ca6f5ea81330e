//! Requests, records and changes, for a person to read.

use crate::terminal::{aligned, one_line, quoted, table};
use gaterook_api::audit::{Event, Record, Verification};
use gaterook_api::{Change, RequestView, State};
use gaterook_config::Env;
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

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The arguments on one line: the longest says the most.
pub fn gist<'a>(arguments: impl Iterator<Item = &'a Value>) -> String {
    one_line(&arguments.map(plain).max_by_key(String::len).unwrap_or_default(), 70)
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
        let length = Some(shown.lines().count()).filter(|lines| *lines > 15);
        let warning =
            length.map_or(String::new(), |lines| format!("\nThe {name} above is {lines} lines long; read it all."));
        lines.push(format!("{name}:\n{shown}{warning}"));
    }
    lines.extend(request.effect.as_ref().map(|effect| crate::effect::describe(effect, request.undoes.is_some())));
    lines.extend(request.outcome.as_ref().map(|outcome| format!("Outcome:\n{}", quoted(&outcome.to_string()))));
    lines.join("\n")
}

/// How an approved request came out.
pub fn outcome(request: &RequestView) -> String {
    let outcome = request.outcome.as_ref().unwrap_or(&Value::Null);
    let detail = match (outcome["rows_changed"].as_u64(), outcome["message"].as_str()) {
        (Some(rows), _) => format!(": {} changed", count(rows, "row")),
        (_, Some(message)) => format!(": {}", one_line(message, 700)),
        _ => String::new(),
    };
    let steps = std::iter::once(outcome).chain(outcome["statements"].as_array().into_iter().flatten());
    let rows: String =
        steps.filter(|step| step.get("rows").is_some()).map(|step| format!("\n{}", result(step))).collect();
    let undo = request
        .undo_until
        .map(|until| format!("\n`gaterook undo {}` takes it back, until {}.", request.id, time(until)));
    format!("Request {} is {}{detail}{rows}{}", request.id, request.state, undo.unwrap_or_default())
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

pub fn records<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    table(["#", "TIME", "CALL", "WHAT"], records.into_iter().map(record_row), "There are no such records.")
}

pub fn record_row(record: &Record) -> [String; 4] {
    [record.seq.to_string(), time(record.at), record.id.map_or("-".into(), |id| id.to_string()), summary(&record.event)]
}

fn summary(event: &Event) -> String {
    let because =
        |reason: &Option<String>| reason.as_ref().map_or(String::new(), |why| format!(": {}", one_line(why, 80)));
    match event {
        Event::Call(call) => {
            let on = call.connection.as_ref().map_or(String::new(), |connection| format!("{connection}."));
            let arguments = call.arguments.as_object().into_iter().flatten().filter(|(name, _)| *name != "note");
            let (tool, gist) = (one_line(&call.tool, 46), gist(arguments.map(|(_, value)| value)));
            format!("{} {on}{tool} [{}] {gist}", call.client, call.decision)
        }
        Event::Request(step) if step.state == State::Running => {
            format!("approved by {}{}", step.by, because(&step.reason))
        }
        Event::Previewed { effect, can_be_undone, .. } => {
            format!("effect: {}{}", one_line(&list(effect), 200), if *can_be_undone { "" } else { "; no undo" })
        }
        Event::Committing { undo_bytes, .. } => {
            format!(
                "about to commit{}",
                undo_bytes.map_or(String::new(), |bytes| format!(", with {bytes} bytes kept for undo"))
            )
        }
        Event::Undone { undo } => format!("undone by {undo}"),
        Event::Notified { to } => format!("shown to {to}"),
        Event::Pruned { through, .. } => format!("retention pruned the records up to {through}"),
        Event::Request(step) => format!("{} by {}{}", step.state, step.by, because(&step.reason)),
        Event::Result(result) => {
            let changed = result.rows_changed.map_or(String::new(), |rows| format!(", {} changed", count(rows, "row")));
            let took = micros(result.micros);
            format!("result: {} in {took}, {} bytes{changed}{}", result.state, result.bytes, because(&result.error))
        }
        Event::Setup { changes, .. } => format!("set-up: {}", one_line(&list(changes.iter().map(signed)), 100)),
        Event::Daemon { what, detail } => format!("daemon: {what}{}", because(detail)),
        Event::Damage { findings } => format!("DAMAGE: {}", one_line(&list(findings), 100)),
        Event::Acknowledged { findings } => format!("acknowledged: {}", one_line(&list(findings), 100)),
        Event::Unreadable => "UNREADABLE; run `gaterook audit verify`".into(),
    }
}

/// Each record in full.
pub fn story(records: &[Record]) -> String {
    let (mut lines, mut approved) = (Vec::new(), None);
    for record in records {
        let asked = records.first().filter(|first| first.id.is_some() && first.seq < record.seq);
        let after = asked.map_or(String::new(), |asked| {
            format!(" (+{})", micros(record.at.duration_since(asked.at).as_micros().max(0) as u64))
        });
        lines.push(format!("#{} {}{after}  {}", record.seq, time(record.at), summary(&record.event)));
        let mut field = |name: &str, value: Option<String>| {
            lines.extend(value.map(|value| format!("  {name:<9}{}", one_line(&value, 2100))));
        };
        match &record.event {
            Event::Call(call) => {
                field("Call", record.id.map(|id| format!("{id}, through endpoint {}", call.endpoint)));
                field("Trace", call.trace.map(|trace| trace.to_string()));
                field("Class", call.class.map(|class| class.to_string()));
                field("Rule", Some(call.rule.to_string()));
                field("Reason", call.reason.clone());
                field("Digest", call.digest.clone());
                match call.arguments.as_object() {
                    Some(arguments) => lines.extend(
                        arguments.iter().map(|(name, v)| format!("  {}:\n{}", one_line(name, 64), quoted(&plain(v)))),
                    ),
                    None => lines.push(quoted(&plain(&call.arguments))),
                }
            }
            Event::Request(step) => {
                field("Reason", step.reason.clone());
                let check = match approved {
                    _ if step.state == State::Running => "",
                    Some(digest) if Some(digest) == step.digest.as_ref() => " (what ran is what was approved)",
                    Some(_) => " (NOT THE ONE THAT WAS APPROVED)",
                    None => "",
                };
                field("Digest", step.digest.as_ref().map(|digest| format!("{digest}{check}")));
                approved = step.digest.as_ref();
            }
            Event::Result(result) => {
                field("Result", Some(format!("SHA-256 {}, {} masked", result.digest, count(result.masked, "value"))));
                field("Error", result.error.clone());
            }
            Event::Setup { changes: made, .. } => lines.push(changes(made)),
            Event::Damage { findings } | Event::Acknowledged { findings } => {
                lines.extend(findings.iter().map(|finding| format!("  {finding}")));
            }
            Event::Previewed { digest, .. } => field("Digest", Some(digest.clone())),
            Event::Committing { transaction, .. } => field("Xid", transaction.clone()),
            Event::Undone { .. }
            | Event::Notified { .. }
            | Event::Pruned { .. }
            | Event::Daemon { .. }
            | Event::Unreadable => {}
        }
    }
    lines.join("\n")
}

pub fn verification(verification: &Verification) -> String {
    let records = count(verification.records, "record");
    let heading = match (verification.ok, verification.acknowledged.is_empty()) {
        (true, true) => format!("The audit is intact: {records}, each signed and linked, up to the signed head."),
        (true, false) => format!("The audit is intact apart from what was acknowledged: {records}."),
        (false, _) => format!("The audit was ALTERED. Of {records}:"),
    };
    let findings = verification.findings.iter().map(|finding| format!("\n  {finding}"));
    let acknowledged = verification.acknowledged.iter().map(|finding| format!("\n  (acknowledged) {finding}"));
    std::iter::once(heading).chain(findings).chain(acknowledged).collect()
}
