//! What a container runtime wraps each line in: Docker's JSON, or the prefix of the CRI.

use jiff::Timestamp;
use memchr::memmem::rfind;
use std::borrow::Cow;

pub const DOCKER: &[u8] = br#"{"log":""#;

pub struct Envelope<'a> {
    /// 0 for standard output, and 1 for standard error.
    pub stream: usize,
    /// The stream's next line goes on with this one.
    pub is_partial: bool,
    pub is_json: bool,
    time: &'a [u8],
    body: &'a [u8],
}

fn stream(name: &[u8]) -> Option<usize> {
    [b"stdout", b"stderr"].iter().position(|known| *known == name)
}

impl<'a> Envelope<'a> {
    /// It decodes nothing, so it is cheap.
    pub fn of(line: &'a [u8]) -> Option<Self> {
        if line.starts_with(DOCKER) { Self::docker(&line[DOCKER.len() - 1..]) } else { Self::cri(line) }
    }

    fn docker(line: &'a [u8]) -> Option<Self> {
        let around = |text: &'a [u8], mark: &[u8]| rfind(text, mark).map(|at| (&text[..at], &text[at + mark.len()..]));
        let (rest, time) = around(line.trim_ascii_end().strip_suffix(b"\"}")?, br#","time":""#)?;
        let (body, rest) = around(rest, br#","stream":""#)?;
        let (name, rest) = rest.split_at_checked("stdout".len())?;
        // A shipper's record has more members, which a reader wants.
        (rest == b"\"" || rest.starts_with(br#"","attrs":"#)).then_some(())?;
        let escapes =
            body.strip_suffix(b"n\"").map_or(0, |it| it.iter().rev().take_while(|byte| **byte == b'\\').count());
        Some(Self { stream: stream(name)?, is_partial: escapes % 2 == 0, is_json: true, time, body })
    }

    fn cri(line: &'a [u8]) -> Option<Self> {
        let mut parts = line.splitn(4, |byte| *byte == b' ');
        let (time, stream) = (parts.next().filter(|time| time.get(10) == Some(&b'T'))?, stream(parts.next()?)?);
        let is_partial = parts.next().filter(|tag| matches!(tag, [b'P' | b'F']))? == b"P";
        Some(Self { stream, is_partial, is_json: false, time, body: parts.next().unwrap_or_default() })
    }

    pub fn time(&self) -> Option<Timestamp> {
        str::from_utf8(self.time).ok()?.parse().ok()
    }

    /// What the program wrote, less the line break.
    pub fn payload(&self) -> Cow<'a, [u8]> {
        match self.is_json.then(|| serde_json::from_str::<String>(&String::from_utf8_lossy(self.body))) {
            Some(Ok(mut text)) => {
                text.truncate(text.strip_suffix('\n').unwrap_or(&text).len());
                text.into_bytes().into()
            }
            _ => self.body.into(),
        }
    }
}
