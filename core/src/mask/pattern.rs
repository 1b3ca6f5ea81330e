//! An operator's own pattern.

use gaterook_config::Invalid;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Capture, Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition,
};
use std::ops::Range;

/// How far past one match a longer one is looked for. Unbounded, that search could cross the text for each match.
const LOOK_AHEAD: usize = 512;

pub(super) struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, Invalid> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Invalid(cause.to_string().lines().last().unwrap_or_default().replace("error: ", ""))
        };
        // With Unicode classes, matching is a hundred times slower.
        let tree =
            ParserBuilder::new().unicode(false).utf8(false).multi_line(true).line_terminator(0).build().parse(pattern);
        let confined = within_a_cell(tree.map_err(|cause| invalid(&cause))?).to_string();
        let regex = RegexBuilder::new(&confined)
            .line_terminator(0)
            .size_limit(1 << 20)
            .build()
            .map_err(|cause| invalid(&cause))?;
        if regex.is_match(b"") { Err(Invalid::new("the pattern matches empty text")) } else { Ok(Self(regex)) }
    }

    pub fn find(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            let mut end = self.0.shortest_match_at(text, Some(from).filter(|from| *from < text.len())?)? + LOOK_AHEAD;
            loop {
                let found = self.0.find_at(&text[..end.min(text.len())], from)?;
                if end >= text.len() || found.end() + LOOK_AHEAD <= end {
                    from = found.end().max(from + 1);
                    return Some(found.range());
                }
                end += found.len() + LOOK_AHEAD;
            }
        })
    }
}

/// Cells are separated by NUL, which a class such as `[^ ]` would otherwise run through.
fn within_a_cell(tree: Hir) -> Hir {
    match tree.into_kind() {
        HirKind::Class(Class::Bytes(mut class)) => {
            class.difference(&ClassBytes::new([ClassBytesRange::new(0, 0)]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Class(Class::Unicode(mut class)) => {
            class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\0', '\0')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Repetition(repeated) => {
            Hir::repetition(Repetition { sub: within_a_cell(*repeated.sub).into(), ..repeated })
        }
        HirKind::Capture(Capture { sub, .. }) => within_a_cell(*sub),
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(within_a_cell).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.into_iter().map(within_a_cell).collect()),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Empty => Hir::empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_whole_and_stays_in_its_cell() {
        let found = |pattern, text: &str| Pattern::new(pattern).unwrap().find(text.as_bytes()).collect::<Vec<_>>();
        assert_eq!(found("sid-[^ ]+", "sid-é\0b\0sid-c"), [0..6, 9..14]);
        assert_eq!(found(r"(?i)^a\d$", "A1\0a23\0a4"), [0..2, 7..9]);
        assert_eq!(found("(?:xy)+", &format!("{} xy", "xy".repeat(5000))), [0..10_000, 10_001..10_003]);
    }
}
