//! Every word that reaches the terminal passes here, since much of it was written by an agent or a server.

use crate::failed;
use gaterook_api::Failure;
use secrecy::SecretString;
use serde::Serialize;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

static PRINTED: AtomicBool = AtomicBool::new(false);

/// A result, on stdout.
pub fn print(text: impl Display) {
    write_out(&visible(&text.to_string()));
}

pub fn print_json<T: Serialize + ?Sized>(value: &T) {
    let units = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    write_out(&escape(&serde_json::json!(value).to_string(), units));
}

pub fn has_printed() -> bool {
    PRINTED.load(Ordering::Relaxed)
}

fn write_out(text: &str) {
    PRINTED.store(true, Ordering::Relaxed);
    match writeln!(std::io::stdout(), "{text}") {
        Ok(()) => {}
        // As under `head`: the reader has all that it wants.
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(cause) => {
            remark(format_args!("gaterook: cannot write the result: {cause}"));
            std::process::exit(1)
        }
    }
}

/// Anything else, on stderr.
pub fn remark(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", visible(&text.to_string()));
}

fn visible(text: &str) -> String {
    escape(text, |c| format!("\\u{{{:x}}}", u32::from(c)))
}

/// Spells out each character that could move the cursor, reorder a line, or not show at all.
fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let is_hidden = |c: char| {
        let formats = matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{3164}')
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
            || matches!(c, '\u{ffa0}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}');
        formats || (c.is_control() && c != '\n' && c != '\t')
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
    let text = visible(&text.split_whitespace().collect::<Vec<_>>().join(" "));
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

/// Others' text in full, behind a bar. It is wrapped here, since a line that the terminal wrapped would lose its bar.
pub fn quoted(text: &str) -> String {
    let columns = rustix::termios::tcgetwinsize(std::io::stderr()).map_or(0, |size| usize::from(size.ws_col));
    let room = if columns < 20 { usize::MAX } else { columns - 5 };
    let mut lines = Vec::new();
    for line in visible(&text.replace("\r\n", "\n").replace('\t', "    ")).split('\n') {
        let (mut part, mut width) = (String::from("  │ "), 0);
        for c in line.chars() {
            let c_width = c.width().unwrap_or(0);
            if width + c_width > room {
                lines.push(std::mem::replace(&mut part, "  ┆ ".into()));
                width = 0;
            }
            part.push(c);
            width += c_width;
        }
        lines.push(part);
    }
    lines.join("\n")
}

/// Columns that line up. With no rows, `empty` is all that there is to say.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>, empty: &str) -> String {
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    if rows.len() == 1 {
        return empty.into();
    }
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The terminal itself, so that stdin stays free for input.
fn open() -> Option<File> {
    File::options().read(true).write(true).open("/dev/tty").ok().filter(|_| std::io::stderr().is_terminal())
}

pub fn is_present() -> bool {
    open().is_some()
}

/// None if there is no terminal.
pub fn ask(question: &str) -> Result<Option<String>, Failure> {
    let Some(mut terminal) = open() else { return Ok(None) };
    // What was typed before the question was shown is no answer to it.
    let _ = rustix::termios::tcflush(&terminal, rustix::termios::QueueSelector::IFlush);
    let mut answer = String::new();
    let asked =
        write!(terminal, "{}", visible(question)).and_then(|()| BufReader::new(terminal).read_line(&mut answer));
    match asked.map_err(failed("use the terminal"))? {
        0 => Err(gaterook_api::FailureKind::Failed.because("there was no answer")),
        _ => Ok(Some(answer.trim().into())),
    }
}

/// None if there is no terminal.
pub fn ask_secret(question: &str) -> Result<Option<SecretString>, Failure> {
    let ask =
        |_| rpassword::prompt_password(visible(question)).map(SecretString::from).map_err(failed("use the terminal"));
    open().map(ask).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn others_text_cannot_steer_the_terminal_or_start_a_line() {
        assert_eq!(visible("a\x1b[2K\r\u{202e}\u{9b}é\n"), "a\\u{1b}[2K\\u{d}\\u{202e}\\u{9b}é\n");
        assert_eq!(one_line("a\n\nb\x07 日本語", 13), "a b\\u{7} 日…");
        assert_eq!(quoted("a\r\nApprove? y"), "  │ a\n  │ Approve? y");
    }
}
