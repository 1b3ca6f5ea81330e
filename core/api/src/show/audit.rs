//! The audit's records.

use super::{changes, count, gist, list, micros, one_line, plain, quoted, signed, table, time};
use crate::State;
use crate::audit::{Event, Record, Verification};

pub fn records<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    table(["#", "TIME", "CALL", "WHAT"], records.into_iter().map(record_row), "There are no such records.")
}

pub fn record_row(record: &Record) -> [String; 4] {
    [record.seq.to_string(), time(record.at), record.id.map_or("-".into(), |id| id.to_string()), summary(&record.event)]
}

pub fn summary(event: &Event) -> String {
    let because =
        |reason: &Option<String>| reason.as_ref().map_or(String::new(), |why| format!(": {}", one_line(why, 80)));
    match event {
        Event::Call(call) => {
            let on = call.connection.as_ref().map_or(String::new(), |connection| format!("{connection}."));
            let (tool, gist) = (one_line(&call.tool, 46), gist(call.arguments.as_object().into_iter().flatten(), 70));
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
            let changed = result.rows_changed.map_or(String::new(), |rows| format!(", {rows} changed"));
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
            Event::Daemon { detail, .. } => field("Detail", detail.clone()),
            Event::Undone { .. } | Event::Notified { .. } | Event::Pruned { .. } | Event::Unreadable => {}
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
