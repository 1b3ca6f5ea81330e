//! Stack traces, and whatever else a program prints over several lines.

use crate::fixed;
use crate::json::is_json;
use crate::level::Level;
use regex::bytes::Regex;
use std::sync::LazyLock;

const PANIC: &str = r"panic: |fatal error: |thread '.*' .*panicked at ";
const UNCAUGHT: &str = r"Exception in thread ";
const TRACEBACK: &str = r"Traceback \(most recent";
const EXCEPTION: &str = r"[\w.$]+(?:Error|Exception)(?::|\s*$)";
/// Every trace has a line that this matches.
pub const CLUE: &str = "Exception|Traceback|Error|panic|fatal";

macro_rules! starts {
    ($line:expr, $($form:tt)*) => {{
        static FORM: LazyLock<Regex> = LazyLock::new(|| fixed(&format!("^(?:{})", format_args!($($form)*))));
        FORM.is_match($line)
    }};
}

/// How severe the trace in an entry is, if it has one.
pub fn level(entry: &[u8]) -> Option<Level> {
    entry.split(|byte| *byte == b'\n').find_map(|line| match () {
        _ if starts!(line, "{PANIC}") => Some(Level::Fatal),
        _ => starts!(line, "{UNCAUGHT}|{TRACEBACK}|{EXCEPTION}").then_some(Level::Error),
    })
}

/// Rsyslog writes a tab as `#011`.
pub fn is_indented(line: &[u8]) -> bool {
    matches!(line, [b' ' | b'\t', ..] | [b'#', b'0', b'1', b'1', ..])
}

/// Whether a line belongs with the one above, if their words tell. `said` is the level of the one above.
pub fn goes_on(line: &[u8], above: &[u8], said: impl Fn() -> Option<Level>) -> Option<bool> {
    // A program logs an error and then its trace. After any other entry, a trace is news of its own.
    let reports_it = || !is_json(above) && !starts!(above, "{EXCEPTION}") && said().is_none_or(|it| it >= Level::Warn);
    let is_of_go = || starts!(above, r"goroutine \d|\t|#011");
    Some(match () {
        _ if Level::leads(line) => false,
        _ if is_indented(line) => true,
        _ if starts!(line, r"\s*$|[}}\])]|Caused by|During handling|The above exception|goroutine \d|\[signal ") => {
            true
        }
        _ if starts!(line, r"stack backtrace:|note: run with") || starts!(above, r"thread '.*panicked at .*:\s*$") => {
            true
        }
        _ if starts!(line, "{PANIC}|{UNCAUGHT}") => false,
        _ if starts!(line, "{TRACEBACK}") => !is_indented(above) && reports_it(),
        // Python names the exception last.
        _ if starts!(above, "  ")
            && !starts!(above, " +at ")
            && starts!(line, r"(?:\w+\.)*[A-Z][a-z]+[A-Z]\w*(?:: |\s*$)|Exception\b") =>
        {
            true
        }
        _ if starts!(line, "{EXCEPTION}") => is_indented(above) || reports_it(),
        _ if starts!(line, r"\S+\(.*\)\s*$|created by |exit status \d|\.\.\.") && is_of_go() => true,
        _ => return None,
    })
}
