//! Colours, NULs and a byte order mark. Between a name and its value, they would hide a password from the masker.

use crate::fixed;
use regex::bytes::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

static NOISE: LazyLock<Regex> = LazyLock::new(|| fixed(r"\x1b\[[0-9;:?]*[A-Za-z]|\x1b\(B|\\+u001[bB]\[[0-9;]*m|\x00+"));

/// A byte order mark does not count, since it can only start a line.
pub fn has_noise(text: &[u8]) -> bool {
    memchr::memchr3(0x1b, 0, b'\\', text).is_some_and(|first| NOISE.is_match(&text[first..]))
}

pub fn without_noise(line: &[u8]) -> Cow<'_, [u8]> {
    let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
    if has_noise(line) { NOISE.replace_all(line, &[][..]) } else { line.into() }
}

/// With each place at which noise parted a word.
pub fn with_seams(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut clean, mut seams) = (Vec::<u8>::new(), Vec::new());
    for piece in NOISE.split(text) {
        if [clean.last(), piece.first()].iter().all(|byte| byte.is_some_and(u8::is_ascii_alphanumeric)) {
            seams.push(clean.len());
        }
        clean.extend(piece);
    }
    (clean, seams)
}
