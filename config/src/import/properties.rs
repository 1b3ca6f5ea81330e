//! Java's `.properties`, with Spring's `#---` between documents.

use super::Setting;
use crate::Invalid;

const SPACES: [char; 3] = [' ', '\t', '\x0c'];

pub fn parse(text: &str) -> Result<Vec<Vec<Setting>>, Invalid> {
    let (mut documents, mut current, mut lines) = (Vec::new(), Vec::new(), text.lines().zip(1..));
    while let Some((line, number)) = lines.next() {
        let mut line = line.trim_start_matches(SPACES).to_owned();
        if ["#---", "!---"].contains(&line.trim_end()) {
            documents.push(std::mem::take(&mut current));
        }
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut is_continued = false;
        while line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            is_continued = line.pop().is_some();
            line += lines.next().map_or("", |(next, _)| next.trim_start_matches(SPACES));
        }
        let (key, rest) =
            line.split_at(line.find(|c: char| c.is_whitespace() || c == '=' || c == ':').unwrap_or(line.len()));
        let rest = rest.trim_start();
        let written = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(SPACES);
        let value = unescape(written);
        let is_quoted = ['"', '\'']
            .iter()
            .any(|quote| written.len() > 1 && written.starts_with(*quote) && written.trim_end().ends_with(*quote));
        let doubt = match &value {
            None => Some("Java would drop or refuse a backslash in it; write \\\\ for one"),
            Some(_) if is_quoted => {
                Some("Java keeps quotes as part of a value; take them away, or write \\ before the first")
            }
            Some(value) if value.contains("://") => None,
            Some(_) if is_continued && !written.contains(',') => {
                Some("a backslash at its end joins the next line to it; write \\\\ for one")
            }
            Some(_) if written.trim_end() != written && !written.ends_with("\\ ") => {
                Some("it ends in a space, which Java keeps; take it away, or write \\ before it")
            }
            Some(_) => None,
        };
        current.push(Setting {
            doubt: doubt.map(String::from),
            ..Setting::new(key, number, value.unwrap_or(written.into()))
        });
    }
    documents.push(current);
    Ok(documents)
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut letters) = (Vec::new(), text.chars());
    while let Some(letter) = letters.next() {
        let letter = match if letter == '\\' { letters.next() } else { None } {
            None => letter,
            Some('u') => {
                units.push(u16::from_str_radix(&letters.by_ref().take(4).collect::<String>(), 16).ok()?);
                continue;
            }
            // No password holds a tab or a line break, so \t too was meant as two characters.
            Some(escaped) if escaped.is_alphanumeric() => return None,
            Some(escaped) => escaped,
        };
        units.extend_from_slice(letter.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
