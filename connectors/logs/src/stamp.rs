//! The time at which a line says that it was written.

use crate::fixed;
use crate::json::{Members, is_json};
use gaterook_config::since_1970;
use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::bytes::{Captures, Regex};
use std::sync::LazyLock;

const MONTHS: &str = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec";

/// In order of trust, since the last may be the program's own data.
const FIELDS: &str = "@timestamp @t __REALTIME_TIMESTAMP timestamp time ts t $date time_iso8601 time_local timeMillis \
    asctime datetime date";
/// In minutes east of UTC.
const ZONES: &str = "Z=0 UTC=0 GMT=0 WET=0 WEST=60 BST=60 CET=60 CEST=120 EET=120 EEST=180 SAST=120 MSK=180 HKT=480 \
    SGT=480 AWST=480 JST=540 KST=540 ACST=570 ACDT=630 AEST=600 AEDT=660 NZST=720 NZDT=780 EST=-300 EDT=-240 CDT=-300 \
    MST=-420 MDT=-360 PST=-480 PDT=-420 AKST=-540 AKDT=-480 HST=-600 CST=? IST=? AST=?";
/// How far out of order a file's entries may be: a slow request is logged with its start, and clocks go back an hour.
pub const DISORDER: SignedDuration = SignedDuration::from_mins(65);

/// Each has the groups that `Clock::read` names, or some of them.
static FORMS: LazyLock<[Regex; 8]> = LazyLock::new(|| {
    let zones = Vec::from_iter(zones().map(|(name, _)| name)).join("|");
    let time = format!(
        r"(?<H>\d\d):(?<M>\d\d):(?<S>\d\d)(?:[.,](?<f>\d{{1,9}})\d*)?(?<z> ?(?:{zones})\b| ?[+-]\d\d:?\d\d\b|[+-]\d\d\b)?"
    );
    let iso = format!(
        r"(?:(?<Y>\d{{4}})[-/](?<m>\d\d)[-/](?<d>\d\d)[T _]{time}|(?<s>1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?)\b)"
    );
    [
        // At the start, or after a level or a host's name.
        format!(r#"^(?:[^\s\d{{"][^\s"]{{0,30}} +){{0,2}}?[\[(]?{}"#, iso.replace(r"|(?<s>", r"|^(?<s>")),
        // logfmt.
        format!(r#"^(?:\S+=.*? )??(?:time|ts|t|timestamp)="?{iso}"#),
        // Syslog, and the error log of Apache.
        format!(r"^(?:<\d+>|\[\w{{3}} )?(?<b>{MONTHS}) +(?<d>\d\d?) {time}(?: (?<Y>\d{{4}})\])?"),
        // An access log, and then Redis and Tomcat.
        format!(r"^\S[^\[]{{0,200}}\[(?<d>\d\d)/(?<b>{MONTHS})/(?<Y>\d{{4}}):{time}"),
        format!(r"^(?:\d+:\w |\[)?(?<d>\d\d)[ /-](?<b>{MONTHS})[ /-](?<Y>\d{{4}})[ :]{time}"),
        // glog, which Kubernetes uses.
        format!(r"^[IWEF](?<m>\d\d)(?<d>\d\d) {time}"),
        // java.util.logging.
        format!(r"^(?<b>{MONTHS}) (?<d>\d\d), (?<Y>\d{{4}}) (?<H>\d\d?):(?<M>\d\d):(?<S>\d\d) (?<p>[AP])M "),
        // Logback and Log4j, which give no date. It must stay last.
        r"^(?<H>\d\d):(?<M>\d\d):(?<S>\d\d)[.,](?<f>\d{3}) ".into(),
    ]
    .map(|form| fixed(&form))
});

fn zones() -> impl Iterator<Item = (&'static str, &'static str)> {
    ZONES.split_whitespace().filter_map(|zone| zone.split_once('='))
}

/// What a file's timestamps leave unsaid.
#[derive(Clone)]
pub struct Clock {
    pub zone: TimeZone,
    /// A time with no year, or no date, is the last such before this.
    pub modified: Timestamp,
}

/// A line of JSON is taken to.
pub fn has_time(line: &[u8]) -> bool {
    is_json(line) || FORMS.iter().any(|form| form.is_match(line))
}

pub fn lacks_a_date(line: &[u8]) -> bool {
    FORMS.last().is_some_and(|form| form.is_match(line))
}

impl Clock {
    /// By the first line.
    pub fn time_of(&self, text: &[u8]) -> Option<Timestamp> {
        let line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
        if is_json(line) { self.in_json(&String::from_utf8_lossy(line), 1) } else { self.in_text(line) }
    }

    fn in_text(&self, line: &[u8]) -> Option<Timestamp> {
        FORMS.iter().find_map(|form| self.read(&form.captures(&line[..line.len().min(16 << 10)])?))
    }

    /// A time may itself be an object, as in MongoDB's `{"$date": …}`.
    fn in_json(&self, json: &str, depth: u8) -> Option<Timestamp> {
        let members = Members::of(json);
        FIELDS.split_whitespace().filter_map(|name| members.get(name)).find_map(|value| match value.starts_with('{') {
            true => self.in_json(value, depth.checked_sub(1)?),
            false => self.in_text(value.as_bytes()),
        })
    }

    fn read(&self, found: &Captures<'_>) -> Option<Timestamp> {
        let text = |name| str::from_utf8(found.name(name)?.as_bytes()).ok();
        let number = |name| text(name)?.parse::<i8>().ok();
        if let Some(seconds) = text("s") {
            return since_1970(seconds);
        }
        let nanos = text("f")
            .map_or(Some(0), |digits| Some(digits.parse::<i32>().ok()? * 10_i32.pow(9 - digits.len() as u32)))?;
        let hour = number("H").map(|hour| text("p").map_or(hour, |half| hour % 12 + 12 * i8::from(half == "P")))?;
        let time = Time::new(hour, number("M")?, number("S")?.min(59), nanos).ok()?;
        let on = |date: Date| {
            let (civil, name) = (date.to_datetime(time), text("z").map(str::trim));
            let is_ours = |at: &Timestamp| name.is_none_or(|name| self.zone.to_offset_info(*at).abbreviation() == name);
            self.zone.to_timestamp(civil).ok().filter(is_ours).or_else(|| offset(name?)?.to_timestamp(civil).ok())
        };
        let Some(day) = number("d") else {
            let latest = self.modified.saturating_add(DISORDER).ok()?;
            let today = self.zone.to_datetime(latest).date();
            return on(today).filter(|time| *time <= latest).or_else(|| on(today.yesterday().ok()?));
        };
        let month = number("m").or_else(|| Some((MONTHS.find(text("b")?)? / 4 + 1) as i8))?;
        let in_year = |year| on(Date::new(year, month, day).ok()?);
        if let Some(year) = text("Y") {
            return in_year(year.parse().ok()?);
        }
        let latest = self.modified.saturating_add(SignedDuration::from_hours(48)).ok()?;
        let year = self.zone.to_datetime(latest).year();
        (year - 4..=year).rev().filter_map(in_year).find(|time| *time <= latest)
    }
}

/// None for a name that several zones share.
fn offset(zone: &str) -> Option<Offset> {
    let minutes = match zones().find(|(name, _)| *name == zone) {
        Some((_, minutes)) => minutes.parse().ok()?,
        None => format!("{:0<5}", zone.replace(':', "")).parse().map(|it: i32| it / 100 * 60 + it % 100).ok()?,
    };
    Offset::from_seconds(minutes * 60).ok()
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
            "2026-12-31 06:00:00.000 EST [7] LOG: x",
            "2026-12-31 12:00:00 GET /",
            "Dec 31, 2026 12:00:00 PM org.X log",
            r#"{"order":{"date":"2020-03-01T00:00:00Z"},"date":"2020-03-01T00:00:00Z","time":"2026-12-31T11:00:00Z"}"#,
            r#"{"time":1234567890,"@timestamp":"2026-12-31T11:00:00Z"}"#,
            r#"{"__REALTIME_TIMESTAMP": "1798714800000000"}"#,
            r#"{"time_local":"31/Dec/2026:11:00:00 +0000"}"#,
            r#"{"time_iso8601":"2026-12-31T11:00:00+00:00","cut":"#,
            "E1231 12:00:00.000000 7 x.go:1] x",
        ] {
            assert_eq!(clock.time_of(line.as_bytes()), "2026-12-31T11:00:00Z".parse().ok(), "{line}");
        }
        for line in [
            "\tat 2026-12-31T11:00:00Z",
            "Caused by: it ran out at 2026-12-31T11:00:00Z",
            "id 1798714800",
            "2026-12-31 12:00:00 CST x",
            r#"{"order":{"time":"2020-03-01T00:00:00Z"}}"#,
            "2026-13-31 12:00:00",
        ] {
            assert_eq!(clock.time_of(line.as_bytes()), None, "{line}");
        }
    }
}
