//! The time at which a line says that it was written.

use gaterook_config::since_1970;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::bytes::{Captures, Regex};
use std::sync::LazyLock;

const MONTHS: &str = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec";

/// Each has the groups that `Clock::read` names, or some of them.
static FORMS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    let time = r"(?<H>\d\d):(?<M>\d\d):(?<S>\d\d)(?:[.,](?<f>\d{1,9})\d*)?(?:(?<z> ?(?:Z|UTC|GMT)\b| ?[+-]\d\d:?\d\d\b|[+-]\d\d\b))?";
    let iso = format!(
        r"(?:(?<Y>\d{{4}})[-/](?<m>\d\d)[-/](?<d>\d\d)[T _]{time}|(?<s>1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?)\b)"
    );
    [
        // At the start, or after a level or a host's name.
        format!(r#"^(?:[^\s\d{{"][^\s"]{{0,30}} +){{0,2}}?[\[(]?{}"#, iso.replace(r"|(?<s>", r"|^(?<s>")),
        // JSON, and then logfmt.
        format!(r#"^\{{.*?"(?:@timestamp|timestamp|time|ts|@t|date|datetime|asctime|\$date)"\s*:\s*"?{iso}"#),
        format!(r#"^(?:\S+=.*? )??(?:time|ts|t|timestamp)="?{iso}"#),
        // Syslog, and the error log of Apache.
        format!(r"^(?:<\d+>|\[\w{{3}} )?(?<b>{MONTHS}) +(?<d>\d\d?) {time}(?: (?<Y>\d{{4}})\])?"),
        // An access log, and then Redis and Tomcat.
        format!(r"^\S[^\[]{{0,200}}\[(?<d>\d\d)/(?<b>{MONTHS})/(?<Y>\d{{4}}):{time}"),
        format!(r"^(?:\d+:\w |\[)?(?<d>\d\d)[ /-](?<b>{MONTHS})[ /-](?<Y>\d{{4}})[ :]{time}"),
        // glog, which Kubernetes uses.
        format!(r"^[IWEF](?<m>\d\d)(?<d>\d\d) {time}"),
    ]
    .map(|form| Regex::new(&format!("(?-u){form}")).expect("a fixed pattern"))
});

/// What a file's timestamps leave unsaid.
#[derive(Clone)]
pub struct Clock {
    pub zone: TimeZone,
    /// A date with no year is the last such before this.
    pub modified: Timestamp,
}

pub fn has_time(line: &[u8]) -> bool {
    FORMS.iter().any(|form| form.is_match(line))
}

impl Clock {
    pub fn time_of(&self, line: &[u8]) -> Option<Timestamp> {
        FORMS.iter().find_map(|form| self.read(&form.captures(line)?))
    }

    fn read(&self, found: &Captures<'_>) -> Option<Timestamp> {
        let text = |name| str::from_utf8(found.name(name)?.as_bytes()).ok();
        let number = |name| text(name)?.parse::<i8>().ok();
        if let Some(seconds) = text("s") {
            return since_1970(seconds);
        }
        let month = number("m").or_else(|| Some((MONTHS.find(text("b")?)? / 4 + 1) as i8))?;
        let nanos = text("f")
            .map_or(Some(0), |digits| Some(digits.parse::<i32>().ok()? * 10_i32.pow(9 - digits.len() as u32)))?;
        let zone = match text("z").map(|zone| zone.trim().replace(':', "")) {
            None => self.zone.clone(),
            Some(zone) if !zone.starts_with(['+', '-']) => TimeZone::UTC,
            Some(zone) => {
                let offset: i32 = format!("{zone:0<5}").parse().ok()?;
                Offset::from_seconds(offset / 100 * 3600 + offset % 100 * 60).ok()?.to_time_zone()
            }
        };
        let in_year = |year| {
            let civil =
                DateTime::new(year, month, number("d")?, number("H")?, number("M")?, number("S")?.min(59), nanos);
            zone.to_timestamp(civil.ok()?).ok()
        };
        if let Some(year) = text("Y") {
            return in_year(year.parse().ok()?);
        }
        let latest = self.modified.saturating_add(SignedDuration::from_hours(48)).ok()?;
        let year = zone.to_datetime(latest).year();
        (year - 4..=year).rev().filter_map(in_year).find(|time| *time <= latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_the_same_instant() {
        let zone = Offset::constant(1).to_time_zone();
        let clock = Clock { zone, modified: "2027-01-04T00:00:00Z".parse().unwrap() };
        for line in [
            "2026-12-31T11:00:00Z x",
            "2026-12-31 12:00:00,000 INFO x",
            "2026-12-31 11:00:00.000 UTC [7] LOG: x",
            "2026-12-31 05:30:00 -0530 x",
            "2026-12-31 13:00:00+02 x",
            "2026/12/31 12:00:00 [error] x",
            "[2026-12-31 12:00:00] local.ERROR: x",
            "I, [2026-12-31T12:00:00.000000 #7]  INFO -- : x",
            "INFO  [main] 2026-12-31 12:00:00 x",
            "<34>1 2026-12-31T11:00:00.000Z web app - - x",
            "1798714800.000 x",
            r#"{"msg":"at 2020-01-01T00:00:00Z","@timestamp":"2026-12-31T12:00:00+01:00"}"#,
            r#"{"level":30,"time":1798714800000}"#,
            r#"{"t":{"$date":"2026-12-31T11:00:00.000+00:00"}}"#,
            r#"level=info msg="a b" ts=2026-12-31T11:00:00Z"#,
            r#"time="2026-12-31T11:00:00Z" level=info"#,
            "Dec 31 12:00:00 web sshd[7]: x",
            "<11>Dec 31 12:00:00 web x",
            "[Thu Dec 31 12:00:00.000000 2026] [core:error] x",
            r#"::1 - - [31/Dec/2026:06:00:00 -0500] "GET / HTTP/1.1" 200 1"#,
            "7:M 31 Dec 2026 12:00:00.000 * x",
            "31-Dec-2026 12:00:00.000 INFO x",
            "E1231 12:00:00.000000 7 x.go:1] x",
        ] {
            assert_eq!(clock.time_of(line.as_bytes()), "2026-12-31T11:00:00Z".parse().ok(), "{line}");
        }
        for line in [
            "\tat 2026-12-31T11:00:00Z",
            "Caused by: it ran out at 2026-12-31T11:00:00Z",
            "id 1798714800",
            "2026-13-31 12:00:00",
        ] {
            assert_eq!(clock.time_of(line.as_bytes()), None, "{line}");
        }
    }
}
