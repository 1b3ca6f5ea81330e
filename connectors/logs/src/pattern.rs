//! Text or a regular expression, which matches only where the reader can see.
//!
//! Were a match inside a masked value to count, the value could be guessed a letter at a time. So a match must lie in
//! a gap between masked values. It is then a match in the unmasked line too, so what a quick first search of such lines
//! finds or misses never shows.

use gaterook_core::{Fault, Recalled};
use regex_automata::Input;
use regex_automata::meta::{Config, Regex};
use regex_automata::util::syntax;
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};
use std::ops::Range;

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_WORDS: usize = 8;

#[derive(Clone)]
pub struct Pattern {
    /// Every match holds one of these, in some case. With none, nothing is known.
    pub words: Vec<String>,
    /// The values of its tags. They must never reach the agent.
    pub values: Vec<String>,
    hir: Hir,
    regex: Regex,
}

impl Pattern {
    pub fn text(text: &str, tags: &[Recalled]) -> Result<Self, Fault> {
        if let Some(tag) = tags.iter().find(|tag| tag.rule.is_some()) {
            return Err(Fault::Invalid(format!(
                "{} is a masked column's value, which a log would show in the clear; search for the row's id instead",
                tag.marker
            )));
        } else if text.contains(['\n', '\r']) {
            return Err(Fault::Invalid("`query` is looked for within one line, so it cannot hold a line break".into()));
        }
        // In a URL, a value is percent-encoded.
        let either = |c: char| match c.is_ascii_alphanumeric() {
            true => c.to_string(),
            false => {
                let encoded =
                    percent_encoding::percent_encode(c.to_string().as_bytes(), percent_encoding::NON_ALPHANUMERIC)
                        .to_string();
                format!("(?:{}|{encoded})", regex_syntax::escape(&c.to_string()))
            }
        };
        let (mut expression, mut plain) = (regex_syntax::escape(text), text.to_owned());
        for Recalled { marker, value, .. } in tags {
            expression =
                expression.replace(&regex_syntax::escape(marker), &String::from_iter(value.chars().map(either)));
            plain = plain.replace(marker, value);
        }
        let values = tags.iter().map(|tag| tag.value.clone()).collect();
        Ok(Self { words: Vec::from_iter(longest_word(&plain)), values, ..Self::regex(&format!("(?i){expression}"))? })
    }

    pub fn regex(expression: &str) -> Result<Self, Fault> {
        let invalid =
            |why: String| Fault::Invalid(format!("`query` is not a regular expression that can be used: {why}"));
        let hir = syntax::parse_with(expression, &syntax::Config::new().utf8(false)).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => {
                invalid(format!("{}, at character {}", error.kind(), error.span().start.column))
            }
            regex_syntax::Error::Translate(error) => invalid(error.kind().to_string()),
            other => invalid(other.to_string()),
        })?;
        let config = Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES)).utf8_empty(false);
        let regex = Regex::builder().configure(config).build_from_hir(&hir);
        let regex = regex.map_err(|_| invalid("it is too large; repeat less".into()))?;
        let words = required(&hir).filter(|words| words.len() <= MAX_WORDS).unwrap_or_default();
        Ok(Self { words, values: Vec::new(), hir, regex })
    }

    /// An expression that matches each line in which this may, though the line still has its header and its break.
    pub fn loosely(&self) -> String {
        loosened(&self.hir).to_string()
    }

    /// Where it first matches, within one line and outside all that is hidden.
    pub fn find(&self, raw: &[u8], hidden: &[Range<usize>]) -> Option<usize> {
        let (mut hidden, mut start) = (hidden, 0);
        for whole_line in raw.split(|byte| *byte == b'\n') {
            let line = whole_line.strip_suffix(b"\r").unwrap_or(whole_line);
            let end = start + line.len();
            hidden = &hidden[hidden.partition_point(|range| range.end <= start)..];
            let mut from = start;
            for stop in hidden.iter().take_while(|range| range.start < end).chain([&(end..end)]) {
                // The span keeps `^` and `$` from matching at the edges of a gap.
                let gap = (from <= stop.start).then(|| Input::new(line).span(from - start..stop.start - start));
                if let Some(found) = gap.and_then(|gap| self.regex.find(gap)) {
                    return Some(start + found.start());
                }
                from = stop.end;
            }
            start += whole_line.len() + 1;
        }
        None
    }
}

fn loosened(hir: &Hir) -> Hir {
    match hir.kind() {
        HirKind::Look(Look::Start | Look::StartLF | Look::StartCRLF) => Hir::empty(),
        HirKind::Look(Look::End | Look::EndLF) => Hir::look(Look::EndCRLF),
        HirKind::Capture(capture) => loosened(&capture.sub),
        HirKind::Repetition(it) => Hir::repetition(Repetition { sub: loosened(&it.sub).into(), ..*it }),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(loosened).collect()),
        HirKind::Alternation(ways) => Hir::alternation(ways.iter().map(loosened).collect()),
        _ => hir.clone(),
    }
}

/// Letters and digits alone, which no store reads as syntax. A field's name is passed over, as few stores search those.
fn longest_word(text: &str) -> Option<String> {
    let values = text.split('"').zip(text.split('"').skip(1).chain([""])).filter(|(_, next)| !next.starts_with(':'));
    let words = values.flat_map(|(part, _)| part.split(|c: char| !c.is_ascii_alphanumeric()));
    words.filter(|word| word.len() > 2).max_by_key(|word| word.len()).map(|word| word[..word.len().min(24)].into())
}

fn required(hir: &Hir) -> Option<Vec<String>> {
    match hir.kind() {
        HirKind::Literal(literal) => longest_word(&String::from_utf8_lossy(&literal.0)).map(|word| vec![word]),
        HirKind::Capture(capture) => required(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => required(&repetition.sub),
        HirKind::Concat(parts) => {
            parts.iter().filter_map(required).max_by_key(|words| words.iter().map(String::len).min())
        }
        HirKind::Alternation(ways) => Some(ways.iter().map(required).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}

/// A regular expression for the word in any case, in the syntax that all stores share.
pub fn in_any_case(word: &str) -> String {
    let either = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_uppercase(), c.to_ascii_lowercase()),
        false => c.into(),
    };
    word.chars().map(either).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_match_holds_one_of_the_words() {
        for (regex, words) in [
            (r"timeout after \d+ms", "timeout"),
            ("(refused|reset) by", "fused set"),
            ("(optional)?.*x", ""),
            ("timeout|.", ""),
            (r#""status":5\d\d"#, ""),
            ("(?i)timeout", ""),
        ] {
            let found = Pattern::regex(regex).unwrap().words;
            assert!(found.len() == words.split_whitespace().count(), "{regex}: {found:?}");
            assert!(
                found.iter().zip(words.split(' ')).all(|(found, word)| found.ends_with(word)),
                "{regex}: {found:?}"
            );
        }
    }

    #[test]
    fn nothing_matches_in_across_or_by_the_edge_of_what_is_hidden() {
        let (raw, hidden) = (b"a pw=xyz b\r\nkey=12\n34 c", [5..8, 16..21]);
        let find = |regex| Pattern::regex(regex).unwrap().find(raw, &hidden);
        assert_eq!([" b$", "^key", "c$", "pw="].map(find), [Some(8), Some(12), Some(22), Some(2)]);
        for regex in ["x", "=.", "pw.*b", "=$", "^ b", r"\d", "^ c", r"b\s+key"] {
            assert_eq!(find(regex), None, "{regex}");
        }
    }
}
