use crate::{Invalid, serde_as_text};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A length of time, written like `30s` or `1h 30m`. At most a year, so adding one to a clock cannot overflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(Duration);

impl Period {
    const MAX: Duration = Duration::from_secs(366 * 24 * 3600);

    pub const fn seconds(seconds: u16) -> Self {
        Self(Duration::from_secs(seconds as u64))
    }

    pub const fn hours(hours: u8) -> Self {
        Self(Duration::from_secs(hours as u64 * 3600))
    }

    pub const fn get(self) -> Duration {
        self.0
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match humantime::parse_duration(text) {
            // To humantime, M is months. Someone who types 15M means minutes, and must not get more than a year.
            Ok(_) if text.contains('M') => Err(Invalid::new("write minutes with a small m, such as \"15m\"")),
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err(Invalid::new("a length of time can be at most a year")),
            Err(_) => Err(Invalid::new("expected a length of time with its unit, such as \"30s\", \"10m\" or \"2h\"")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

serde_as_text!(Period);
