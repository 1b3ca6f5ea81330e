//! All that is drawn passes here, since much of it was written by an agent or a server.

use super::style::LABEL_WIDTH;
use gaterook_api::show::{BAR, BROKEN_BAR, pieces, visible};
use ratatui::text::{Line, Span};

pub fn inert(mut line: Line<'static>) -> Line<'static> {
    for span in line.spans.iter_mut().filter(|span| !span.content.bytes().all(|byte| (b' '..=b'~').contains(&byte))) {
        span.content = visible(&span.content).replace(['\n', '\t'], " ").into();
    }
    line
}

/// Every character, in lines that fit. What is carried over keeps its bar or its indent, so it cannot pass for a new line.
pub fn wrapped(lines: Vec<Line<'static>>, width: usize) -> Vec<Line<'static>> {
    let mut all = Vec::new();
    for line in lines.into_iter().map(inert) {
        let text = line.to_string();
        let is_labelled =
            line.spans.len() > 1 && line.spans[0].content.len() == LABEL_WIDTH && line.spans[0].content.ends_with(' ');
        let hang = match text.len() - text.trim_start().len() {
            _ if text.starts_with(BAR) => BROKEN_BAR.into(),
            _ if is_labelled => " ".repeat(LABEL_WIDTH),
            0 if text.starts_with('#') => " ".repeat(4),
            0 => String::new(),
            indent => " ".repeat(indent.min(width / 3) + 2),
        };
        let mut spans = line.spans.iter().map(|span| (&*span.content, span.style));
        let mut rest = spans.next().unwrap_or_default();
        for (i, piece) in pieces(&text, width, width - hang.chars().count()).enumerate() {
            let (mut parts, mut wanted) = (Vec::from_iter((i > 0).then(|| Span::raw(hang.clone()))), piece.len());
            while wanted > 0 {
                let (part, later) = rest.0.split_at(wanted.min(rest.0.len()));
                parts.push(Span::styled(part.to_owned(), rest.1));
                wanted -= part.len();
                rest = if later.is_empty() { spans.next().unwrap_or_default() } else { (later, rest.1) };
            }
            all.push(Line::from(parts).style(line.style));
        }
    }
    all
}
