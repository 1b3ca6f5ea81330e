//! YAML, flattened to dotted keys as Spring does it.

use super::Setting;
use crate::Invalid;
use std::collections::HashMap;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

/// Aliases can multiply a small file.
const MAX_COPIED_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 32;
const NOT_TEXT: &str = "YAML does not read its value as the text that is written; put it in quotes";

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    lines: Vec<&'a str>,
    anchors: HashMap<usize, Vec<Setting>>,
    copied: usize,
}

pub fn parse(text: &str) -> Result<Vec<Vec<Setting>>, Invalid> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        lines: text.lines().collect(),
        anchors: HashMap::new(),
        copied: 0,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => {}
            (event, line) => documents.push(reader.node(event, line, 0)?),
        }
    }
}

impl Reader<'_> {
    fn next(&mut self) -> Result<(Event, usize), Invalid> {
        // The parser's own message can quote a character of a password.
        let wrong = |error: yaml_rust2::ScanError| {
            let cause = error.info().split([':', '`', '\'']).next().unwrap_or_default().trim();
            Invalid(format!(
                "line {}: it is not valid YAML ({cause}); a value with a mark such as @, * or : needs quotes",
                error.marker().line()
            ))
        };
        self.parser.next_token().map(|(event, at)| (event, at.line())).map_err(wrong)
    }

    /// Its settings, each with a key from here on.
    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<Vec<Setting>, Invalid> {
        let (anchor, settings) = match event {
            _ if depth > MAX_DEPTH => {
                return Err(Invalid(format!("line {line}: it is nested more than {MAX_DEPTH} deep")));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain = style == TScalarStyle::Plain;
                let is_swallowed =
                    is_plain && text.is_empty() && (anchor > 0 || tag.is_some() || self.has_only_a_comment(line));
                let is_tagged = tag.as_ref().is_some_and(|tag| tag.suffix != "str");
                let is_other =
                    is_swallowed || is_tagged || text.contains('\n') || is_plain && tag.is_none() && is_respelt(&text);
                (anchor, vec![Setting { doubt: is_other.then(|| NOT_TEXT.into()), ..Setting::new("", line, text) }])
            }
            Event::Alias(anchor) => (0, self.anchors.get(&anchor).cloned().unwrap_or_default()),
            Event::SequenceStart(anchor, _) => {
                let mut items = self.members(false, depth)?;
                items.iter_mut().filter(|item| item.key.is_empty()).for_each(|item| item.doubt = Some(NOT_TEXT.into()));
                (anchor, items)
            }
            Event::MappingStart(anchor, _) => match self.members(true, depth)? {
                // As in `password: {abc}`.
                members if members.iter().all(|it| it.text.is_empty()) && self.is_only_braced(line) => {
                    (anchor, vec![Setting { doubt: Some(NOT_TEXT.into()), ..Setting::new("", line, "") }])
                }
                members => (anchor, members),
            },
            _ => (0, Vec::new()),
        };
        self.copied += settings.iter().map(|setting| setting.key.len() + setting.text.len() + 16).sum::<usize>();
        if self.copied > MAX_COPIED_BYTES {
            return Err(Invalid(format!("line {line}: the file expands to too many settings")));
        } else if anchor > 0 {
            self.anchors.insert(anchor, settings.clone());
        }
        Ok(settings)
    }

    fn members(&mut self, have_keys: bool, depth: usize) -> Result<Vec<Setting>, Invalid> {
        let (mut merged, mut own) = (Vec::new(), Vec::new());
        loop {
            let (mut event, line) = self.next()?;
            let mut key = String::new();
            match event {
                Event::MappingEnd | Event::SequenceEnd | Event::StreamEnd => return Ok([merged, own].concat()),
                _ if have_keys => {
                    key = self.node(event, line, depth + 1)?.pop().map(|key| key.text).unwrap_or_default();
                    event = self.next()?.0;
                }
                _ => {}
            }
            let settings = self.node(event, line, depth + 1)?.into_iter();
            let under = |setting: Setting| Setting {
                key: format!("{key}.{}", setting.key).trim_matches('.').into(),
                ..setting
            };
            if key == "<<" { merged.extend(settings) } else { own.extend(settings.map(under)) }
        }
    }

    fn is_only_braced(&self, line: usize) -> bool {
        let value =
            self.lines.get(line.wrapping_sub(1)).and_then(|line| line.split_once(':')?.1.trim().strip_prefix('{'));
        value.is_some_and(|value| value.len() > 1 && value.contains('}') && !value.contains(": "))
    }

    /// As in `password: #abc`.
    fn has_only_a_comment(&self, line: usize) -> bool {
        let comment = self
            .lines
            .get(line.wrapping_sub(1))
            .and_then(|line| line.split_once(':')?.1.trim_start().strip_prefix('#'));
        comment.is_some_and(|comment| !comment.starts_with(' '))
    }
}

/// Whether YAML 1.1 takes it for a number, a truth value or null that is spelt otherwise, as 0123 is 83.
fn is_respelt(text: &str) -> bool {
    let is_a_number = text.replace('_', "").parse::<f64>().is_ok_and(f64::is_finite)
        || ["0x", "0b"].iter().any(|base| {
            text.strip_prefix(base).is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
        });
    let is_plain = text == "0" || (!text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit()));
    (is_a_number && !is_plain)
        || ["yes", "no", "on", "off", "null", "~"].iter().any(|word| word.eq_ignore_ascii_case(text))
}
