//! Every word that reaches the terminal passes here, since much of it was written by an agent or a server.

use crate::failed;
use gaterook_api::Failure;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use secrecy::SecretString;
use serde::Serialize;
use std::convert::Infallible;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

static PRINTED: AtomicBool = AtomicBool::new(false);

/// A result, on stdout.
pub fn print(text: impl Display) {
    write_out(format!("{}\n", visible(&text.to_string())).as_bytes());
}

pub fn print_json<T: Serialize + ?Sized>(value: &T) {
    write_out(format!("{}\n", json(value)).as_bytes());
}

/// JSON that is safe on a terminal too.
pub fn json<T: Serialize + ?Sized>(value: &T) -> String {
    let units = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    escape(&serde_json::json!(value).to_string(), units)
}

pub fn has_printed() -> bool {
    PRINTED.load(Ordering::Relaxed)
}

/// For what has been through [`visible`] or [`json`] already.
pub fn write_out(text: &[u8]) {
    PRINTED.store(true, Ordering::Relaxed);
    match std::io::stdout().write_all(text) {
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

pub fn visible(text: &str) -> String {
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

/// The terminal itself, so that stdin stays free for input.
fn open() -> Option<File> {
    let is_attended = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
    File::options().read(true).write(true).open("/dev/tty").ok().filter(|_| is_attended)
}

pub fn is_present() -> bool {
    open().is_some()
}

/// None if there is no terminal.
pub fn ask(question: &str) -> Result<Option<String>, Failure> {
    let Ok(answer) = ask_unless(question, || None::<Infallible>)?;
    Ok(answer)
}

/// The same, but it gives up as soon as `moot` has a reason to.
pub fn ask_unless<T>(question: &str, moot: impl Fn() -> Option<T>) -> Result<Result<Option<String>, T>, Failure> {
    let Some(mut terminal) = open() else { return Ok(Ok(None)) };
    // What was typed before the question was shown is no answer to it.
    let _ = rustix::termios::tcflush(&terminal, rustix::termios::QueueSelector::IFlush);
    write!(terminal, "{}", visible(question)).map_err(failed("use the terminal"))?;
    let second = Timespec { tv_sec: 1, tv_nsec: 0 };
    while poll(&mut [PollFd::new(&terminal, PollFlags::IN)], Some(&second)) == Ok(0) {
        if let Some(reason) = moot() {
            let _ = writeln!(terminal);
            // An answer on its way to this question must not land on the next.
            std::thread::sleep(std::time::Duration::from_secs(2));
            return Ok(Err(reason));
        }
    }
    let mut answer = String::new();
    match BufReader::new(terminal).read_line(&mut answer).map_err(failed("use the terminal"))? {
        0 => Err(gaterook_api::FailureKind::Failed.because("there was no answer")),
        _ => Ok(Ok(Some(answer.trim().into()))),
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
