use data_encoding::BASE32_DNSSEC;
use gaterook_config::{Invalid, serde_as_text};
use jiff::Timestamp;
use std::fmt;
use std::str::FromStr;

/// Names one call in the audit. If the call waits for a person, this is also its handle.
///
/// 42 bits of time, so that the audit's index only grows at its end, then 38 random bits. Knowing one grants
/// nothing: a handle answers only to the client that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId([u8; 10]);

impl CallId {
    pub fn new(at: Timestamp, random: u64) -> Self {
        let bits = u128::from(at.as_millisecond().unsigned_abs()) << 38 | u128::from(random >> 26);
        let [_, _, _, _, _, _, bytes @ ..] = bits.to_be_bytes();
        Self(bytes)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE32_DNSSEC.encode(&self.0))
    }
}

impl FromStr for CallId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = BASE32_DNSSEC.decode(text.trim().as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Invalid::new("an id is 16 letters and digits"))
    }
}

serde_as_text!(CallId);

/// The id of a distributed trace, as in W3C Trace Context.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TraceId(u128);

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for TraceId {
    type Err = Invalid;

    /// Takes the id alone, or a whole `traceparent`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_hex = |part: &str, length| part.len() == length && part.bytes().all(|byte| byte.is_ascii_hexdigit());
        let id = match text.trim().splitn(5, '-').collect::<Vec<_>>()[..] {
            [id] => id,
            ["00", _, _, _, _] | ["ff", ..] => "",
            [version, id, parent, flags, ..] if is_hex(version, 2) && is_hex(parent, 16) && is_hex(flags, 2) => id,
            _ => "",
        };
        let id = u128::from_str_radix(id, 16).ok().filter(|number| is_hex(id, 32) && *number != 0);
        id.map(Self).ok_or_else(|| Invalid::new("a trace id is 32 hex digits, or a whole traceparent"))
    }
}

serde_as_text!(TraceId);
