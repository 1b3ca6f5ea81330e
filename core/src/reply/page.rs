//! Masks and bounds a page or an excerpt, and says where the next one starts.

use super::{Limit, Masked, shorten};
use crate::mask::Pass;
use crate::output::Cut;
use crate::{Excerpt, Fault, Heard, Masker, Page, Report};
use serde_json::{Map, Value, json};

/// For the end of the object, with a cursor and the reason for a cut.
const ENDING_BYTES: usize = 250;

impl Masked {
    pub(super) fn page(masker: &Masker, page: Page, limit: Limit) -> Result<Self, Fault> {
        let Page { about, mut cursor, name, entries, cut, .. } = page;
        let mut pass = Pass::new(masker);
        let heading = Self::heading(&mut pass, about);
        let room = limit.room.checked_sub(ENDING_BYTES + heading.json.len()).ok_or_else(|| limit.too_wide())?;
        let full = || format!("the limit of {} bytes was reached", limit.stated);
        let (mut list, mut after_last, count) = (String::new(), None, entries.len());
        let mut why = cut.map(|cut| {
            if cut == Cut::Bytes { full() } else { format!("only {count} are shown; narrow it, or raise `limit`") }
        });
        for (i, mut entry) in entries.into_iter().enumerate() {
            pass.entry(&mut entry);
            let (mut json, mut longest) = (entry.value.to_string(), room);
            // Some of a large entry says more than none.
            while i == 0 && json.len() >= room {
                longest = Some(longest * 3 / 4).filter(|bytes| *bytes >= 8).ok_or_else(|| limit.too_wide())?;
                squeeze(&mut entry.value, longest);
                (json, why) = (entry.value.to_string(), Some(format!("{}, and what ends in … was cut", full())));
            }
            if list.len() + json.len() >= room {
                (cursor, why) = (after_last, why.filter(|why| why.contains('…')).or_else(|| Some(full())));
                break;
            }
            list.extend([if i == 0 { "" } else { "," }, &json]);
            after_last = entry.cursor;
        }
        Ok(heading.and(&Self::fixed(format!(r#"{{"{name}":[{list}]}}"#))).ending(pass, cursor, why))
    }

    pub(super) fn excerpt(masker: &Masker, excerpt: &Excerpt, limit: Limit) -> Result<Self, Fault> {
        let mut length = limit.room;
        loop {
            let mut pass = Pass::new(masker);
            let heading = Self::heading(&mut pass, excerpt.about.clone());
            let (value, end) = pass.excerpt(excerpt, length);
            let shown = heading.and(&Self::fixed(json!({"value": value}).to_string()));
            if shown.json.len() + ENDING_BYTES <= limit.room {
                return Ok(shown.ending(pass, (end < excerpt.length).then(|| end.to_string()), None));
            }
            length = Some(length * 7 / 8).filter(|bytes| *bytes >= 8).ok_or_else(|| limit.too_wide())?;
        }
    }

    /// The parts share the room, the shortest first.
    pub(super) fn report(masker: &Masker, Report { about, mut parts, .. }: Report, limit: Limit) -> Self {
        let (mut pass, mut why) = (Pass::new(masker), None);
        let mut heading = Value::Object(about);
        pass.value(&mut heading);
        let mut longest = limit.room;
        while heading.to_string().len() > limit.room / 3 && longest > 8 {
            longest /= 2;
            squeeze(&mut heading, longest);
        }
        let mut shown = Self::fixed(heading.to_string());
        parts.sort_by_key(|(_, part)| part.seen());
        for (i, (name, Heard { excerpt, is_json, lacks_last_line, .. })) in parts.iter().enumerate() {
            let room = limit.room.saturating_sub(shown.json.len() + ENDING_BYTES / 2) / (parts.len() - i);
            let mut parsed = is_json
                .then(|| serde_json::from_slice(&excerpt.window).ok())
                .flatten()
                .filter(|_| is_exact(&excerpt.window));
            parsed.iter_mut().for_each(|value| pass.value(value));
            let mut member =
                parsed.map(|value: Value| json!({*name: value}).to_string()).filter(|json| json.len() <= room);
            let mut length = room;
            while member.is_none() {
                let (text, end) = pass.excerpt(&readable(excerpt), length);
                member = Some(json!({*name: text}).to_string()).filter(|json| json.len() <= room || length == 0);
                if member.is_some() && end < excerpt.length {
                    why = Some(format!("only its start is shown; the limit is {} bytes", limit.stated));
                }
                length = length * 7 / 8;
            }
            shown = shown.and(&Self::fixed(member.unwrap_or_default()));
            why = why.or(lacks_last_line.then(|| "its unfinished last line is left out".into()));
        }
        shown.ending(pass, None, why)
    }

    fn heading(pass: &mut Pass<'_>, about: Map<String, Value>) -> Self {
        let mut about = Value::Object(about);
        pass.value(&mut about);
        Self::fixed(about.to_string())
    }

    fn ending(self, pass: Pass<'_>, cursor: Option<String>, why: Option<String>) -> Self {
        let ending = match (cursor, why) {
            (None, None) => json!({"truncated": false}),
            (None, Some(why)) => json!({"truncated": true, "truncated_reason": why}),
            (Some(cursor), why) => {
                let why = why.filter(|why| why.contains('…')).unwrap_or("there is more".into());
                json!({"truncated": true, "truncated_reason": format!("{why}; pass `cursor` to go on"), "cursor": cursor})
            }
        };
        Self::of(self.and(&Self::fixed(ending.to_string())).json, pass)
    }
}

/// Whether parsing keeps every number as it is, for any client.
fn is_exact(json: &[u8]) -> bool {
    let (mut digits, mut in_string, mut is_escaped) = (0, false, false);
    json.iter().all(|byte| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        digits = if in_string || !(byte.is_ascii_digit() || *byte == b'.') {
            0
        } else {
            digits + usize::from(*byte != b'.')
        };
        digits <= 15
    })
}

/// A stray byte must not turn a whole log into hex. Each becomes a question mark, so the lengths hold.
fn readable(excerpt: &Excerpt) -> Excerpt {
    let mend =
        |chunk: std::str::Utf8Chunk<'_>| [chunk.valid().as_bytes(), &b"?".repeat(chunk.invalid().len())].concat();
    let window = if excerpt.window.contains(&0) {
        excerpt.window.clone()
    } else {
        excerpt.window.utf8_chunks().flat_map(mend).collect()
    };
    Excerpt { about: Map::new(), window, concealment: excerpt.concealment.clone(), ..*excerpt }
}

/// Cuts what is already masked: each text to this length, and each list or object in proportion.
fn squeeze(value: &mut Value, longest: usize) {
    let most = longest.div_ceil(8);
    match value {
        Value::String(text) => shorten(text, longest),
        Value::Array(items) => {
            if items.len() > most {
                items.splice(most.., ["…".into()]);
            }
            items.iter_mut().for_each(|item| squeeze(item, longest));
        }
        Value::Object(members) => {
            if members.len() > most || members.keys().any(|key| key.len() > longest) {
                let kept = std::mem::take(members).into_iter().filter(|(key, _)| key.len() <= longest).take(most);
                *members = kept.chain([("…".into(), "…".into())]).collect();
            }
            members.values_mut().for_each(|member| squeeze(member, longest));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Concealment, Entry, Output};

    const SECRET: &str = "tr0ub4dor&3é";

    fn render(output: Output) -> Value {
        let masker = Masker::new(&[SECRET.into()], &Default::default(), [0; 16]).unwrap();
        let masked = Masked::result(&masker, output, 1024).unwrap();
        assert!(masked.json.len() <= 1024 - super::super::HEADING_BYTES);
        serde_json::from_str(&masked.json).unwrap()
    }

    #[test]
    fn no_start_of_an_excerpt_shows_part_of_a_secret() {
        for filler in ["é".as_bytes(), b"\xff"] {
            let window = [&filler.repeat(300), SECRET.as_bytes(), &filler.repeat(300)].concat();
            for start in 0..window.len() {
                let (about, length, concealment) = (Map::new(), window.len(), Concealment::None);
                let shown = render(Output::Excerpt(Excerpt {
                    about,
                    window: window.clone(),
                    window_start: 0,
                    start,
                    length,
                    concealment,
                }));
                let rest = shown["value"].as_str().unwrap().replace("‹secret›", "").replace("‹masked›", "");
                assert_eq!(rest.trim_start_matches("\\x").replace("ff", "").replace('é', ""), "", "{start}");
            }
        }
    }

    #[test]
    fn the_cursor_follows_the_last_entry_that_fits() {
        let mut page = Page::new("all", 100, 1024);
        let entry = |i: usize| Entry {
            cursor: Some(i.to_string()),
            ..json!({"a": "x".repeat(if i == 0 { 9999 } else { 99 })}).into()
        };
        assert!((1..9).all(|i| page.push(1, entry(i))));
        let shown = render(Output::Page(page));
        assert_eq!(shown["cursor"], shown["all"].as_array().unwrap().len().to_string());

        let mut page = Page::new("all", 100, 1024);
        assert!(page.push(9999, entry(0)) && !page.push(1, entry(1)));
        let shown = render(Output::Page(page));
        assert!(shown["cursor"] == "0" && shown["all"][0]["a"].as_str().unwrap().ends_with('…'), "{shown}");
    }
}
