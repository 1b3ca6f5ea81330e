//! How severe an entry says that it is.

use gaterook_config::words;
use regex::bytes::Regex;
use std::sync::LazyLock;

words! {
    Level { Debug = "debug", Info = "info", Warn = "warn", Error = "error", Fatal = "fatal" }
}

/// The numbers are pino's and Bunyan's.
const NAMES: [(Level, &str); 5] = [
    (Level::Debug, "trace|debug|dbg|trc|verbose|10|20"),
    (Level::Info, "information|info|inf|notice|30"),
    (Level::Warn, "warning|warn|wrn|40"),
    (Level::Error, "error|err|severe|50"),
    (Level::Fatal, "fatal|ftl|critical|crit|alert|emergency|emerg|panic|60"),
];

/// In order of trust: a field, syslog's priority, glog's letter, an access log's status, and a word near the start.
static FORMS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let words =
        Vec::from_iter(NAMES.iter().flat_map(|(_, names)| names.split('|')).filter(|name| name.len() > 2)).join("|");
    [
        r#"(?i)\b(?:level|lvl|severity|levelname|loglevel|log_level)\\?"?\s*[:=]\s*\\?"?(\w+)"#.into(),
        r"^<(\d{1,3})>".into(),
        r"^([IWEF])\d{4} ".into(),
        r#"HTTP/[\d.]+" ([1-5])\d\d "#.into(),
        format!(r"^({0})\b|^[^{{].{{0,120}}?\b({0})\b|(?i:[\[:]({words})\]|(?:^|: )({words}):)", words.to_uppercase()),
    ]
    .map(|form: String| Regex::new(&format!("(?-u){form}")).expect("a fixed pattern"))
});

impl Level {
    pub fn named(name: &str) -> Option<Self> {
        NAMES
            .iter()
            .find(|(_, names)| names.split('|').any(|it| it.eq_ignore_ascii_case(name)))
            .map(|(level, _)| *level)
    }

    /// By the entry's first line.
    pub fn of(entry: &[u8]) -> Option<Self> {
        let line = &entry[..memchr::memchr(b'\n', entry).unwrap_or(entry.len()).min(16 << 10)];
        let said =
            |form: usize| str::from_utf8(FORMS[form].captures(line)?.iter().skip(1).flatten().next()?.as_bytes()).ok();
        let by_priority = |priority: &str| {
            use Level::*;
            Some([Fatal, Fatal, Fatal, Error, Warn, Info, Info, Debug][priority.parse::<usize>().ok()? % 8])
        };
        let by_letter = |letter| match letter {
            "F" => Self::Fatal,
            "E" | "5" => Self::Error,
            "W" | "4" => Self::Warn,
            _ => Self::Info,
        };
        (said(0).and_then(Self::named))
            .or_else(|| said(1).and_then(by_priority))
            .or_else(|| said(2).or_else(|| said(3)).map(by_letter))
            .or_else(|| said(4).and_then(Self::named))
    }

    /// A regular expression that every line of this level or worse matches.
    pub fn clue(self) -> String {
        let names = NAMES.iter().filter(|(level, _)| *level >= self).flat_map(|(_, names)| names.split('|'));
        let (words, numbers): (Vec<_>, Vec<_>) = names.partition(|name| name.len() > 2);
        let (letters, statuses) = if self >= Self::Warn { ("WEF", "45") } else { ("IWEF", "1-5") };
        format!(
            r#"(?-u)(?i:{})|[:=]\s*\\?"?(?:{})(?:[,}}"\\\s]|$)|<\d{{1,3}}>|[{letters}]\d{{4}} |" [{statuses}]\d\d "#,
            words.join("|"),
            numbers.join("|")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_say_a_level_is_read_and_fits_its_clue() {
        for (line, level) in [
            (r#"{"msg":"ERROR budget","level":"warning"}"#, Some(Level::Warn)),
            (r#"{"level":50,"msg":"x"}"#, Some(Level::Error)),
            (r#"{"msg":"an ERROR"}"#, None),
            ("ts=1 lvl=crit msg=x", Some(Level::Fatal)),
            ("<11>Jan  4 12:00:00 web app: x", Some(Level::Error)),
            ("W0104 12:00:00.000000 1 x.go:1] y", Some(Level::Warn)),
            (r#"::1 - - [04/Jan/2027:12:00:00 +0000] "GET /ERROR HTTP/1.1" 200 5"#, Some(Level::Info)),
            (r#"::1 - - [04/Jan/2027:12:00:00 +0000] "GET / HTTP/2.0" 502 5"#, Some(Level::Error)),
            ("2027-01-04 12:00:00 INFO no ERROR here", Some(Level::Info)),
            ("ERROR: INFO is missing", Some(Level::Error)),
            ("2027/01/04 12:00:00 [error] 7#7: x", Some(Level::Error)),
            ("Jan  4 12:00:00 web sshd[7]: error: kex", Some(Level::Error)),
            ("2027-01-04 12:00:00 there was no error\nFATAL", None),
        ] {
            assert_eq!(Level::of(line.as_bytes()), level, "{line}");
            assert!(level.is_none_or(|level| Regex::new(&level.clue()).unwrap().is_match(line.as_bytes())), "{line}");
        }
    }
}
