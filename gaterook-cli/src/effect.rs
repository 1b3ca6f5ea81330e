//! A change's effect, for a person to read.

use crate::show;
use crate::terminal::one_line;
use gaterook_api::effect::{Count, Field, Impact, Preview, Sample};

pub fn describe(preview: &Preview, is_an_undo: bool) -> String {
    let several_steps = preview.impacts.iter().any(|impact| impact.step > 0) && !is_an_undo;
    let mut lines = vec![format!("Effect, as of {}:", show::time(preview.at))];
    for impact in preview.impacts.iter().filter(|impact| !impact.cascade || impact.count.known() != Some(0)) {
        let step = if several_steps { format!("{}. ", impact.step + 1) } else { String::new() };
        lines.push(format!("  {step}{}", summary(impact, preview.can_bind_rows())));
        lines.extend(impact.samples.iter().map(|row| format!("      {}", sample(row))));
        let more = impact.count.known().unwrap_or(0).saturating_sub(impact.samples.len() as u64);
        lines.extend((more > 0 && !impact.samples.is_empty()).then(|| format!("      and {more} more")));
    }
    let mut say = |label: &str, text: &str| lines.push(format!("  {label:<10}{}", one_line(text, 1000)));
    preview.unknown.iter().for_each(|doubt| say("UNKNOWN", doubt));
    if !preview.triggers.is_empty() {
        say(
            "Triggers",
            &format!("{}; what they do is not counted, and is not reverted by undo", preview.triggers.join(", ")),
        );
    }
    preview.warnings.iter().for_each(|warning| say("WARNING", warning));
    if preview.impacts.iter().any(|impact| impact.fingerprint.is_some()) && preview.can_bind_rows() {
        say("Guard", "it rolls back unless these very rows still match, with these old values");
    }
    if let Some(most) = preview.most_uncounted {
        say("Guard", &format!("it rolls back if it changes more than {most} rows that were not counted here"));
    }
    match &preview.no_undo {
        _ if is_an_undo => {}
        None => say("Undo", "possible"),
        Some(why) => say("WARNING", &format!("it CANNOT BE UNDONE: {why}")),
    }
    lines.join("\n")
}

fn summary(impact: &Impact, binds_rows: bool) -> String {
    let Impact { verb, count, out_of, .. } = impact;
    let rows = if count.known() == Some(1) { "row" } else { "rows" };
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

fn sample(Sample { key, fields }: &Sample) -> String {
    let field = |Field { name, before, after }: &Field| {
        let values: Vec<_> = before.iter().chain(after).map(|value| one_line(value, 60)).collect();
        format!("{} {}", one_line(name, 64), values.join(" → "))
    };
    let fields = if fields.is_empty() {
        "no value changes".into()
    } else {
        fields.iter().map(field).collect::<Vec<_>>().join(", ")
    };
    key.as_ref().map_or(fields.clone(), |key| format!("{}: {fields}", one_line(key, 100)))
}
