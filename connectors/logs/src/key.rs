//! A private key that was logged a line at a time, and so parted from the heading that gives it away.

use crate::fixed;
use regex::bytes::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// At the end of a line or of a string. With more words after it, it is only being talked about.
static EDGE: LazyLock<Regex> =
    LazyLock::new(|| fixed(r#"(?m)-----(BEGIN|END) [A-Z0-9 ]{0,24}PRIVATE KEY[A-Z ]{0,6}-----(?:["'\\]|\s*$)"#));
static RUN: LazyLock<Regex> = LazyLock::new(|| fixed(r"[A-Za-z0-9+/]{62,}=*"));
static BASE64: LazyLock<Regex> = LazyLock::new(|| fixed(r"^\s*[A-Za-z0-9+/]+=*\s*$"));

/// Whether it is a key's first line or its last, and not a whole key.
fn is_edge(line: &[u8], which: &[u8]) -> bool {
    EDGE.captures(line).is_some_and(|found| &found[1] == which)
        && memchr::memmem::find_iter(line, b"PRIVATE KEY").count() == 1
}

/// Base64 of the width that PEM, OpenSSH or MIME wrap it to, at the end of a line or of a string.
fn full_lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    RUN.find_iter(text).map(|run| run.range()).filter(|run| {
        let count = |test: fn(&u8) -> bool| text[run.clone()].iter().filter(|byte| test(byte)).count();
        let capitals = count(u8::is_ascii_uppercase);
        // Two in five random characters are capitals, and one in 64 is a slash.
        let is_a_path = capitals < 16 && (text[run.start] == b'/' || count(|byte| *byte == b'/') > 3);
        [64, 70, 76].contains(&run.len())
            && text.get(run.end).is_none_or(|next| b"\"'\\\r\n".contains(next))
            && capitals > 0
            && count(u8::is_ascii_lowercase) > 0
            && !is_a_path
    })
}

pub fn goes_on(line: &[u8], above: &[u8]) -> bool {
    let is_full = |line| full_lines(line).next().is_some();
    let is_random = || above.len() >= 16 && above.iter().any(u8::is_ascii_uppercase) && BASE64.is_match(above);
    is_edge(line, b"END")
        || BASE64.is_match(line) && (is_edge(above, b"BEGIN") || is_random())
        || is_full(line) && is_edge(above, b"BEGIN")
}

/// What may be of a key whose heading is in another entry.
pub fn parts(text: &[u8]) -> Vec<Range<usize>> {
    let line_end = |from: usize| memchr::memchr(b'\n', &text[from..]).map_or(text.len(), |at| from + at);
    // The last line of a key is shorter.
    let with_the_next = |run: Range<usize>| {
        let next = text.len().min(line_end(run.end) + 1);
        if BASE64.is_match(&text[next..line_end(next)]) { run.start..line_end(next) } else { run }
    };
    let has_a_heading = |end: usize| memchr::memmem::find(&text[..end], b"-----BEGIN ").is_some();
    let headless =
        EDGE.find(text).filter(|edge| edge.as_bytes().starts_with(b"-----END") && !has_a_heading(edge.start()));
    full_lines(text).map(with_the_next).chain(headless.map(|end| 0..end.start())).collect()
}
