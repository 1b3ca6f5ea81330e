//! Every word that reaches the terminal passes here, since much of it was written by an agent or a server.

use crate::failed;
use gaterook_api::Failure;
use gaterook_api::show::{BAR, BROKEN_BAR, json, pieces, visible};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use std::convert::Infallible;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static PRINTED: AtomicBool = AtomicBool::new(false);

/// A result, on stdout.
pub fn print(text: impl Display) {
    write_out(format!("{}\n", fitted(text)).as_bytes());
}

pub fn print_json<T: Serialize + ?Sized>(value: &T) {
    write_out(format!("{}\n", json(value)).as_bytes());
}

pub fn has_printed() -> bool {
    PRINTED.load(Ordering::Relaxed)
}

/// For what has been through [`visible`] or [`json`] already, or is for no terminal.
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
    let _ = writeln!(std::io::stderr(), "{}", fitted(text));
}

pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| remark(format_args!("warning: {warning}")));
}

/// Others' text is wrapped here, since a line that the terminal wrapped would lose its bar.
fn fitted(text: impl Display) -> String {
    let columns = rustix::termios::tcgetwinsize(std::io::stderr()).map_or(0, |size| usize::from(size.ws_col));
    let fit = |line: &str| match line.strip_prefix(BAR).filter(|_| columns >= 20) {
        Some(words) => {
            let parts: Vec<_> = pieces(words, columns - 5, columns - 5).collect();
            format!("{BAR}{}", parts.join(&format!("\n{BROKEN_BAR}")))
        }
        None => line.into(),
    };
    visible(&text.to_string()).split('\n').map(fit).collect::<Vec<_>>().join("\n")
}

/// The terminal itself, so that stdin stays free for input.
fn open() -> Option<File> {
    let is_attended = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
    File::options().read(true).write(true).open("/dev/tty").ok().filter(|_| is_attended)
}

/// None if there is no terminal.
pub fn ask(question: &str) -> Result<Option<String>, Failure> {
    let Ok(answer) = ask_unless(question, || None::<Infallible>)?;
    Ok(answer)
}

pub fn is_yes(answer: &str) -> bool {
    matches!(answer.to_lowercase().as_str(), "y" | "yes")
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

/// For a secret that is being chosen, where a slip would go unseen. None if there is no terminal.
pub fn ask_twice(question: &str, check: fn(&SecretString) -> crate::Done) -> Result<Option<SecretString>, Failure> {
    let Some(first) = ask_secret(question)? else { return Ok(None) };
    check(&first)?;
    match ask_secret("Once more: ")?.is_some_and(|second| second.expose_secret() == first.expose_secret()) {
        true => Ok(Some(first)),
        false => Err(gaterook_api::FailureKind::Invalid.because("the two differ")),
    }
}
