//! Keeps what an agent or a server wrote as text, on any terminal.

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Starts each line of others' text.
pub const BAR: &str = "  │ ";
/// Starts the rest of such a line, where it was too long.
pub const BROKEN_BAR: &str = "  ┆ ";

/// JSON that is safe on a terminal too.
pub fn json<T: Serialize + ?Sized>(value: &T) -> String {
    let units = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    escape(&serde_json::json!(value).to_string(), units)
}

pub fn visible(text: &str) -> String {
    escape(text, |c| format!("\\u{{{:x}}}", u32::from(c)))
}

/// Spells out each character that could move the cursor, reorder a line, or not show at all.
fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let is_hidden = |c: char| {
        let formats = matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{3164}')
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
            || matches!(c, '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}' | '\u{fe00}'..='\u{fe0f}')
            || matches!(c, '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}')
            || matches!(c, '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}');
        formats || ((c.is_control() || c.is_whitespace()) && !matches!(c, ' ' | '\n' | '\t'))
    };
    text.chars().fold(String::with_capacity(text.len()), |mut shown, c| {
        if is_hidden(c) {
            shown += &spell(c);
        } else {
            shown.push(c);
        }
        shown
    })
}

/// Others' text on one line, so that it cannot pass for a line of ours.
pub fn one_line(text: &str, max_width: usize) -> String {
    exact(&text.split_whitespace().take(max_width + 1).collect::<Vec<_>>().join(" "), max_width)
}

/// The same for a value, in which white space counts.
pub fn exact(text: &str, max_width: usize) -> String {
    let text = visible(text).replace('\n', r"\n").replace('\t', r"\t");
    if text.width() <= max_width {
        return text;
    }
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width < max_width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Others' text in full, behind a bar.
pub fn quoted(text: &str) -> String {
    format!("{BAR}{}", visible(&text.replace("\r\n", "\n").replace('\t', "    ")).replace('\n', &format!("\n{BAR}")))
}

/// Cuts a line to fit, after a space where one is near. Nothing is dropped, and there is at least one piece.
pub fn pieces(line: &str, first_width: usize, later_width: usize) -> impl Iterator<Item = &str> {
    let (mut rest, mut room) = (Some(line), first_width);
    std::iter::from_fn(move || {
        let (text, mut width) = (rest.take()?, 0);
        // Some terminals give a combining mark a cell of its own.
        let overflows = |(at, c): &(usize, char)| {
            width += c.width().unwrap_or(0).max(1);
            width > room && *at > 0
        };
        let Some((end, _)) = text.char_indices().find(overflows) else { return Some(text) };
        let end = text[..end].rfind(' ').map(|space| space + 1).filter(|after| after * 2 > end).unwrap_or(end);
        (rest, room) = (Some(&text[end..]), later_width);
        Some(&text[..end])
    })
}

/// Columns that line up. With no rows, `empty` is all that there is to say.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>, empty: &str) -> String {
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).map(Vec::from).collect();
    if rows.len() == 1 { empty.into() } else { aligned(&rows) }
}

pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |i| rows.iter().filter_map(|row| row.get(i)).map(|cell: &String| cell.width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn others_text_cannot_steer_the_terminal_or_start_a_line() {
        assert_eq!(visible("a\x1b[2K\r\u{202e}\u{9b}\u{fe0f}é\n"), "a\\u{1b}[2K\\u{d}\\u{202e}\\u{9b}\\u{fe0f}é\n");
        assert_eq!(one_line("a\n\nb\x07 日本語", 13), "a b\\u{7} 日…");
        assert_eq!(quoted("a\r\nApprove? y"), "  │ a\n  │ Approve? y");
        assert_eq!(pieces("one two 日本語語x", 6, 7).collect::<Vec<_>>(), ["one ", "two ", "日本語", "語x"]);
    }
}
