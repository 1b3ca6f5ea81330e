//! A change's effect, for a person to read.

use super::{exact, one_line, time};
use crate::effect::{Count, Field, Impact, Preview, Sample, Unit, Verb};
use gaterook_config::words;

pub fn describe(preview: &Preview, is_an_undo: bool) -> String {
    let mut lines = vec![format!("Effect, as of {}:", time(preview.at))];
    for (summary, impact) in impacts(preview, is_an_undo) {
        lines.push(format!("  {summary}"));
        lines.extend(
            impact.samples.iter().map(|row| sample(row, impact)).chain(more(impact)).map(|row| format!("      {row}")),
        );
    }
    lines.extend(remarks(preview, is_an_undo).into_iter().map(|(label, text)| format!("  {label:<10}{text}")));
    lines.join("\n")
}

words! {
    Label { Unknown = "UNKNOWN", Warning = "WARNING", Triggers = "Triggers", Guard = "Guard", Undo = "Undo" }
}

/// Those that are worth showing, each with a line that sums it up.
pub fn impacts(preview: &Preview, is_an_undo: bool) -> impl Iterator<Item = (String, &Impact)> {
    let several_steps = preview.impacts.iter().any(|impact| impact.step > 0) && !is_an_undo;
    preview.impacts.iter().filter(|impact| !impact.cascade || impact.count.known() != Some(0)).map(move |impact| {
        let step = if several_steps { format!("{}. ", impact.step + 1) } else { String::new() };
        (step + &summary(impact, impact.is_few() || is_an_undo), impact)
    })
}

pub fn more(impact: &Impact) -> Option<String> {
    let more = impact.count.known()?.saturating_sub(impact.samples.len() as u64);
    (more > 0 && !impact.samples.is_empty()).then(|| format!("and {more} more"))
}

pub fn remarks(preview: &Preview, is_an_undo: bool) -> Vec<(Label, String)> {
    let mut remarks = Vec::new();
    let mut say = |label, text: &str| remarks.push((label, one_line(text, 1000)));
    preview.unknown.iter().for_each(|doubt| say(Label::Unknown, doubt));
    if !preview.triggers.is_empty() {
        let triggers = preview.triggers.join(", ");
        say(Label::Triggers, &format!("{triggers}; what they do is not counted, and is not reverted by undo"));
    }
    preview.warnings.iter().for_each(|warning| say(Label::Warning, warning));
    let mut old = impacts(preview, is_an_undo).filter(|(_, impact)| impact.verb != Verb::Insert);
    if preview.impacts.iter().any(|impact| impact.unit == Some(Unit::Object)) {
        say(Label::Guard, "it is refused if the object changes in any way before it runs");
    } else if preview.impacts.iter().any(|impact| impact.fingerprint.is_some()) {
        let which = if old.all(|(_, it)| it.fingerprint.is_some()) {
            ""
        } else {
            "where it shows an exact count and no ceiling, "
        };
        let noun = preview.noun();
        say(Label::Guard, &format!("{which}it rolls back unless these very {noun}s and old values still match"));
    }
    if let Some(most) = preview.most_uncounted {
        say(Label::Guard, &format!("it rolls back if it changes more than {most} rows that were not counted here"));
    }
    match &preview.no_undo {
        _ if is_an_undo => {}
        None if preview.triggers.is_empty() => say(Label::Undo, "possible"),
        None => say(Label::Undo, "possible, unless what the triggers do stands in its way"),
        Some(why) => say(Label::Warning, &format!("it CANNOT BE UNDONE: {why}")),
    }
    remarks
}

fn summary(impact: &Impact, binds_rows: bool) -> String {
    let Impact { verb, count, out_of, .. } = impact;
    let rows = format!("{}{}", impact.noun(), if count.known() == Some(1) { "" } else { "s" });
    let out_of = if *out_of == Count::Unknown { String::new() } else { format!(", out of {out_of}") };
    let cascade = if impact.cascade { ", by cascade" } else { "" };
    let ceiling =
        count.ceiling().filter(|_| !binds_rows).map_or(String::new(), |most| format!("; it rolls back above {most}"));
    format!(
        "{} {count} {rows} of {}{out_of}{cascade}{ceiling}",
        verb.as_str().to_uppercase(),
        one_line(&impact.target, 130)
    )
}

fn sample(Sample { key, fields }: &Sample, impact: &Impact) -> String {
    // An object has a sample for each value that changes, and that value is all that there is to judge.
    let width = |of_a_row| if impact.unit == Some(Unit::Object) { 300 } else { of_a_row };
    let field = |Field { name, before, after }: &Field| {
        let values: Vec<_> = before.iter().chain(after).map(|value| exact(value, width(60))).collect();
        format!("{} {}", one_line(name, width(64)), values.join(" → "))
    };
    let fields = fields.iter().map(field).reduce(|one, other| format!("{one}, {other}"));
    let fields = fields.or_else(|| (impact.verb == Verb::Update).then(|| "no value changes".into()));
    key.iter().map(|key| exact(key, width(100))).chain(fields).collect::<Vec<_>>().join(": ")
}
