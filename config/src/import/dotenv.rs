//! `.env` files. Shells, Compose and the dotenv libraries each read them a little differently.

use super::{MAX_VALUE_BYTES, Setting, TOO_LONG, UNSET, Variables, placeholder};
use crate::Invalid;
use std::collections::HashMap;

const QUOTE_IT: &str = "put the value in single quotes, as the database expects it";

pub fn parse(text: &str, variables: &Variables) -> Result<Vec<Setting>, Invalid> {
    let (mut settings, mut known) = (Vec::new(), HashMap::new());
    let (mut rest, mut number) = (text, 1);
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let bare = line.trim_start();
        let bare = bare
            .strip_prefix("export")
            .filter(|after| after.starts_with(char::is_whitespace))
            .unwrap_or(bare)
            .trim_start();
        let (key, after) =
            bare.split_at(bare.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)).unwrap_or(bare.len()));
        let mut length = line.len();
        match after.trim_start().strip_prefix('=').or(after.strip_prefix(": ")).filter(|_| !key.is_empty()) {
            Some(value) => {
                let (mut setting, start) = (Setting::new(key, number, ""), line.len() - value.len());
                length = start + read(&rest[start..], &mut setting, &Scope { known: &known, variables })?;
                known.insert(key.to_owned(), setting.clone());
                settings.push(setting);
            }
            None if !bare.starts_with('#')
                && ["://", "password", "_pass"].iter().any(|sign| bare.to_lowercase().contains(sign)) =>
            {
                return Err(Setting::new("", number, "").error("expected NAME=value"));
            }
            None => {}
        }
        (number, rest) = (number + rest[..length].matches('\n').count(), &rest[length..]);
    }
    Ok(settings)
}

/// Reads the value that `text` starts with. Returns its length, to the end of its last line.
fn read(text: &str, setting: &mut Setting, scope: &Scope<'_>) -> Result<usize, Invalid> {
    let line_end = |from: usize| text[from..].find('\n').map_or(text.len(), |end| from + end + 1);
    let start = text.len() - text.trim_start_matches(|c: char| c.is_whitespace() && c != '\n').len();
    let Some(quote @ ('\'' | '"')) = text[start..].chars().next() else {
        let line = &text[..line_end(0)];
        let value = line[..[" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min().unwrap_or(line.len())].trim();
        let expanded = match value {
            _ if value.contains('\\') => {
                Err(format!("a backslash outside quotes is read in different ways; {QUOTE_IT}"))
            }
            _ if value.starts_with(['`', '“', '‘', '„']) => {
                Err(format!("it starts with a mark that only looks like a quote; {QUOTE_IT}"))
            }
            _ => scope.expand(value, 0),
        };
        (setting.text, setting.doubt) = (expanded.as_deref().unwrap_or(value).into(), expanded.err());
        return Ok(line.len());
    };
    let mut is_escaped = false;
    let closes = |c| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && c == '\\' && quote == '"';
        !was_escaped && c == quote
    };
    let close = start + 1 + text[start + 1..].find(closes).ok_or_else(|| setting.error("its quote is never closed"))?;
    let (value, after) = (&text[start + 1..close], text[close + 1..line_end(close)].trim());
    if value.contains('\n') && !(after.is_empty() || after.starts_with('#')) {
        return Err(setting.error("its quote is never closed"));
    }
    let expanded = match quote {
        _ if !(after.is_empty() || after.starts_with('#')) => Err("more follows its closing quote".into()),
        _ if value.contains('\n') => Err("its value runs over several lines; is a closing quote missing?".into()),
        '"' => scope.expand(value, 0),
        _ => Ok(value.into()),
    };
    (setting.text, setting.doubt) = (expanded.as_deref().unwrap_or(value).into(), expanded.err());
    Ok(line_end(close))
}

struct Scope<'a> {
    /// The file's own earlier settings.
    known: &'a HashMap<String, Setting>,
    variables: &'a Variables,
}

impl Scope<'_> {
    fn get(&self, name: &str) -> Option<Result<String, String>> {
        let own =
            self.known.get(name).map(|setting| setting.value().map(String::from).map_err(|e| format!("it uses {e}")));
        own.or_else(|| self.variables.get(name).cloned().map(Ok))
    }

    /// A `$` that names nothing is itself: nobody means half of a password to vanish.
    fn expand(&self, mut text: &str, depth: u8) -> Result<String, String> {
        let mut value = String::new();
        while let Some(at) = text.find(['$', '\\']) {
            value += &text[..at];
            let (mark, after) = text[at..].split_at(1);
            let name = &after[..after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len())];
            let (piece, rest) = match (mark, after.chars().next()) {
                _ if depth > 8 || value.len() > MAX_VALUE_BYTES => return Err(TOO_LONG.into()),
                ("\\", Some('"' | '\\' | '$')) => (after[..1].into(), &after[1..]),
                ("\\", Some('n' | 'r' | 't' | 'a' | 'b' | 'f' | 'v' | '\'' | '`')) | ("$", Some('$' | '(')) => {
                    return Err(format!("programs read its $$, $( or backslash in different ways; {QUOTE_IT}"));
                }
                ("$", Some('{')) => {
                    let (name, default, rest) =
                        placeholder(&text[at..]).ok_or_else(|| format!("its ${{ is never closed; {QUOTE_IT}"))?;
                    let default = default.and_then(|default| default.strip_prefix('-'));
                    let set = self.get(name).filter(|value| default.is_none() || *value != Ok(String::new()));
                    (
                        set.or_else(|| default.map(|default| self.expand(default, depth + 1)))
                            .unwrap_or(Err(UNSET.into()))?,
                        rest,
                    )
                }
                ("$", _) => match self.get(name) {
                    Some(set) if self.known.contains_key(name) || name.len() == text.len() - 1 && value.is_empty() => {
                        (set?, &after[name.len()..])
                    }
                    Some(_) => {
                        return Err(format!("a $ in it may be itself or a variable; write ${{NAME}}, or {QUOTE_IT}"));
                    }
                    None if name.contains('_') && name == name.to_uppercase() => {
                        return Err(format!("{UNSET}; if the $ is itself, {QUOTE_IT}"));
                    }
                    None => (mark.into(), after),
                },
                _ => (mark.into(), after),
            };
            (value, text) = (value + &piece, rest);
        }
        Ok(value + text)
    }
}
