//! Text that is a table, as CSV or with tabs: the columns whose headings give them away.

use super::{Kind, Masker, Span, byte_at, is_sensitive_name, run_end};

const MAX_HEADING_BYTES: usize = 4096;

pub(super) fn find(text: &[u8], masker: &Masker, spans: &mut Vec<Span>) -> Option<()> {
    let mut at = memchr::memchr2(b'\n', 0, &text[..text.len().min(MAX_HEADING_BYTES)]).filter(|end| text[*end] != 0)?;
    let heading = str::from_utf8(&text[..at]).ok().filter(|line| !line.contains(['{', '=', ':']))?;
    let separator = ['\t', ';', ','].into_iter().find(|separator| heading.contains(*separator))?;
    let kind = |name: &str| match name.trim_matches(['"', ' ', '\r', '\u{feff}']) {
        name if masker.is_field(name.as_bytes()) => Some(Kind::Field),
        // More words than that are a sentence.
        name => (name.split(' ').count() <= 3 && is_sensitive_name(name)).then_some(Kind::Secret),
    };
    let (kinds, mut column): (Vec<_>, _) = (heading.split(separator).map(kind).collect(), 0);
    kinds.iter().flatten().next()?;
    while byte_at(text, at) != 0 {
        column = if text[at] == b'\n' { 0 } else { column + 1 };
        let start = at + 1;
        at = start;
        while byte_at(text, at) == b'"' {
            at = memchr::memchr2(b'"', 0, &text[at + 1..])
                .map_or(text.len(), |length| at + 1 + length + usize::from(text[at + 1 + length] != 0));
        }
        at = run_end(text, at, |byte| ![separator as u8, b'\n', 0].contains(&byte));
        spans.extend(kinds.get(column).copied().flatten().map(|kind| Span { range: start..at, kind }));
    }
    Some(())
}
