//! How severe an entry says that it is.

use crate::json::{Members, is_json};
use crate::{fixed, trace};
use gaterook_config::words;
use regex::bytes::Regex;
use std::sync::LazyLock;

words! {
    Level { Debug = "debug", Info = "info", Warn = "warn", Error = "error", Fatal = "fatal" }
}

/// The numbers are pino's and Bunyan's.
const NAMES: [(Level, &str); 5] = [
    (Level::Debug, "trace|debug|dbg|trc|verbose|finest|finer|fine|10|20"),
    (Level::Info, "information|info|inf|notice|30"),
    (Level::Warn, "warning|warn|wrn|40"),
    (Level::Error, "error|err|severe|50"),
    (Level::Fatal, "fatal|ftl|critical|crit|alert|emergency|emerg|dpanic|panic|60"),
];

const FIELDS: &str = "level lvl severity levelname level_name loglevel log_level log.level @level @l";

/// A field, syslog's priority, glog's letter, an access log's status, and a word near the start.
static FORMS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let (words, capitals) = (words(), words().to_uppercase());
    [
        // Outside JSON, a number is a battery's level as often as an entry's.
        r#"(?i)\b(?:level|lvl|severity|levelname|loglevel|log_level)(?:\\?"\s*:\s*\\?"?(\w+)|\s*[:=]\s*\\?"?([a-z]+))"#.into(),
        r"^<(\d{1,3})>".into(),
        r"^([IWEF])\d{4} ".into(),
        r#"HTTP/[\d.]+" ([1-5])\d\d "#.into(),
        format!(
            r"^[\[\d][\d:.,/TZ+\] -]*(?:\t({words})\t| ({words}): )|^({capitals})\b|^[^{{].{{0,120}}?\b({capitals})\b|(?i:[\[:]({words})\]|(?:^|: )({words}):)"
        ),
    ]
    .map(|form: String| fixed(&form))
});
static LEADS: LazyLock<Regex> = LazyLock::new(|| fixed(&format!(r"^ *\[?(?:{})(?:[\s:\]]|$)", words().to_uppercase())));
/// The first of java.util.logging's two lines.
static ABOVE: LazyLock<Regex> = LazyLock::new(|| fixed(r"^\w{3} \d\d, \d{4} [\d:]+ [AP]M \S+(?: \S+)?\s*$"));

fn words() -> String {
    Vec::from_iter(NAMES.iter().flat_map(|(_, names)| names.split('|')).filter(|name| name.len() > 2)).join("|")
}

impl Level {
    pub fn named(name: &str) -> Option<Self> {
        NAMES
            .iter()
            .find(|(_, names)| names.split('|').any(|it| it.eq_ignore_ascii_case(name)))
            .map(|(level, _)| *level)
    }

    /// Whether a line starts with a level.
    pub fn leads(line: &[u8]) -> bool {
        LEADS.is_match(line)
    }

    /// Whether a line leaves its level to the next.
    pub fn comes_below(line: &[u8]) -> bool {
        ABOVE.is_match(line)
    }

    /// By what the entry's first line says, or else by the trace in it.
    pub fn of(entry: &[u8]) -> Option<Self> {
        match entry.split(|byte| *byte == b'\n').find(|line| !Self::comes_below(line))? {
            line if is_json(line) => Self::in_json(&String::from_utf8_lossy(line)),
            line => Self::in_text(&line[..line.len().min(16 << 10)]),
        }
        .or_else(|| trace::level(entry))
    }

    fn in_text(line: &[u8]) -> Option<Self> {
        let found = |form: usize| FORMS[form].captures(line)?.iter().skip(1).flatten().next();
        let said = |form: usize| str::from_utf8(found(form)?.as_bytes()).ok();
        // After a level that stands by itself, a field is part of the message.
        let is_first =
            |field: usize| found(4).is_none_or(|it| it.start() >= field || line[..it.start()].contains(&b'"'));
        (found(0)
            .filter(|field| is_first(field.start()))
            .and_then(|it| Self::named(str::from_utf8(it.as_bytes()).ok()?)))
        .or_else(|| said(1).and_then(Self::by_priority))
        .or_else(|| said(2).or_else(|| said(3)).and_then(Self::by_letter))
        .or_else(|| said(4).and_then(Self::named))
    }

    fn in_json(line: &str) -> Option<Self> {
        let members = Members::of(line);
        let beside = |other: &str, name: &str| members.get(other).and(members.get(name));
        let status = beside("time_local", "status").or(beside("time_iso8601", "status"));
        (FIELDS.split(' ').find_map(|name| Self::named(members.get(name)?)))
            .or_else(|| Self::by_priority(beside("__REALTIME_TIMESTAMP", "PRIORITY")?))
            // MongoDB, and then nginx.
            .or_else(|| Self::by_letter(beside("t", "s").filter(|it| it.starts_with(char::is_uppercase)).or(status)?))
            // ECS keeps it in `log`, and a shipper keeps the whole line there.
            .or_else(|| Self::in_text(members.get("log")?.as_bytes()))
            // Serilog leaves out its default.
            .or_else(|| members.get("@t").map(|_| Self::Info))
    }

    fn by_priority(priority: &str) -> Option<Self> {
        use Level::*;
        Some([Fatal, Fatal, Fatal, Error, Warn, Info, Info, Debug][priority.parse::<usize>().ok()? % 8])
    }

    /// Or by the first digit of a status.
    fn by_letter(word: &str) -> Option<Self> {
        match word.chars().next()? {
            'F' => Some(Self::Fatal),
            'E' | '5' => Some(Self::Error),
            'W' | '4' => Some(Self::Warn),
            'I' | '1'..='3' => Some(Self::Info),
            'D' => Some(Self::Debug),
            _ => None,
        }
    }

    /// A regular expression that some line of every entry of this level or worse matches.
    pub fn clue(self) -> String {
        let names = NAMES.iter().filter(|(level, _)| *level >= self).flat_map(|(_, names)| names.split('|'));
        let (words, numbers): (Vec<_>, Vec<_>) = names.partition(|name| name.len() > 2);
        let (letters, statuses, priorities, serilog) =
            if self >= Self::Warn { ("WEF", "45", "0-4", "") } else { ("DIWEF", "1-5", "0-7", r#"|"@t""#) };
        let members =
            format!(r#""(?i:s"\s*:\s*"[{letters}]|status"\s*:\s*"?[{statuses}]|priority"\s*:\s*"?[{priorities}])"#);
        format!(
            r#"(?-u)(?i:{})|"\s*:\s*\\?"?(?:{})\b|<\d{{1,3}}>|[{letters}]\d{{4}} |" [{statuses}]\d\d |{members}{serilog}|{}"#,
            words.join("|"),
            numbers.join("|"),
            trace::CLUE,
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
            ("2027-01-04 12:00:00 ERROR battery level=10", Some(Level::Error)),
            ("2027-01-04 12:00:00 INFO set level=error", Some(Level::Info)),
            (r#"msg="ERROR budget" level=info"#, Some(Level::Info)),
            ("battery level=10", None),
            (r#"{"battery":{"level":10},"level":"error"}"#, Some(Level::Error)),
            (&format!(r#"{{"msg":"{}","level":"error"}}"#, "x".repeat(20_000)), Some(Level::Error)),
            (r#"{"log":{"level":"warn"}}"#, Some(Level::Warn)),
            (r#"{"__REALTIME_TIMESTAMP": "1799053200000000", "PRIORITY": "3"}"#, Some(Level::Error)),
            (r#"{"time_local":"04/Jan/2027:09:00:00 +0000","status":502}"#, Some(Level::Error)),
            (r#"{"t":{"$date":"2027-01-04T16:00:05Z"},"s":"E"}"#, Some(Level::Error)),
            (r#"{"@t":"2027-01-04T16:00:06Z","@l":"Error"}"#, Some(Level::Error)),
            (r#"{"@t":"2027-01-04T16:00:06Z"}"#, Some(Level::Info)),
            ("2027-01-04T16:00:00.000Z\terror\tno INFO", Some(Level::Error)),
            ("2027-01-04T16:00:01.000Z error: down", Some(Level::Error)),
            ("Jan 04, 2027 9:00:00 AM org.X log\nSEVERE: down", Some(Level::Error)),
            ("panic: boom", Some(Level::Fatal)),
            ("job failed\nTraceback (most recent call last):", Some(Level::Error)),
            ("2027-01-04 12:00:00 there was no error\nFATAL", None),
        ] {
            assert_eq!(Level::of(line.as_bytes()), level, "{line}");
            assert!(level.is_none_or(|level| Regex::new(&level.clue()).unwrap().is_match(line.as_bytes())), "{line}");
        }
    }
}
