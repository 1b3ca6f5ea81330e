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
