//! A point in time, as people type it.

use crate::{Invalid, Period};
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

const FORMS: &str = "expected how long ago, as in 30m or `2 hours ago`; or a time, as in 09:30, `yesterday 14:00`, \
                     `2027-01-04 09:30` or 2027-01-04T09:30:00Z";

/// `zone` is for a time that names none.
pub fn moment(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, Invalid> {
    let text = text.trim();
    let length =
        ["now", "last", "past", "-"].iter().fold(text, |text, word| text.trim_start_matches(word).trim_start());
    match length.trim_end_matches("ago").trim_end() {
        "" if text == "now" => return Ok(now),
        unit @ ("minute" | "hour" | "day" | "week") => return moment(&format!("1 {unit}"), now, zone),
        length if humantime::parse_duration(length).is_ok() => return Ok(now - length.parse::<Period>()?.get()),
        _ => {}
    }
    if let Some(time) = since_1970(text).or_else(|| text.parse().ok()) {
        return Ok(time);
    }
    let text = text.to_ascii_lowercase();
    let in_utc = ["utc", "gmt", "z"].iter().find_map(|name| text.strip_suffix(name));
    let (text, zone) = in_utc.map_or((&*text, zone.clone()), |text| (text.trim_end(), TimeZone::UTC));
    let civil = on_the_calendar(text, zone.to_datetime(now)).ok_or_else(|| Invalid::new(FORMS))?;
    zone.to_ambiguous_timestamp(civil).unambiguous().map_err(|_| {
        Invalid::new("the clocks change then, so that time comes twice or not at all; add its offset, as in +01:00")
    })
}

/// In seconds, or in thousandths, millionths or billionths of one.
pub fn since_1970(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_one =
        [10, 13, 16, 19].contains(&whole.len()) && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Timestamp::from_nanosecond(is_one.then(|| format!("{whole}{fraction:0<9}"))?.get(..19)?.parse().ok()?).ok()
}

fn on_the_calendar(text: &str, now: DateTime) -> Option<DateTime> {
    let clock = |text: &str| match text.trim().trim_start_matches("at ") {
        "" => Some(Time::midnight()),
        text if text.contains(':') && !text.contains(['+', '-']) => {
            text.parse().or_else(|_| format!("0{text}").parse()).ok()
        }
        _ => None,
    };
    let (today, yesterday) = (now.date(), now.date().yesterday().ok()?);
    if let Some((day, rest)) = [(today, "today"), (yesterday, "yesterday")]
        .into_iter()
        .find_map(|(day, word)| Some((day, text.strip_prefix(word)?)))
    {
        return Some(day.to_datetime(clock(rest)?));
    }
    // A time of day alone is the last that the clock showed, or the one that it is about to.
    let last =
        |time: Time| if time.duration_since(now.time()).as_hours() < 1 { today } else { yesterday }.to_datetime(time);
    text.parse().ok().or_else(|| clock(text).filter(|_| !text.is_empty()).map(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_type_a_time_means_one_instant() {
        let (now, zone) =
            ("2027-01-04T12:00:00Z".parse().unwrap(), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        for (ways, instant) in [
            ("now", "2027-01-04T12:00:00Z"),
            ("1h|60m ago|-1h|now-1h|now - 1h|last hour|past 60 minutes|12:00|11:00 UTC|11:00Z", "2027-01-04T11:00:00Z"),
            (
                "9:30|today 09:30|Today at 9:30|2027-01-04 09:30|2027-01-04T09:30+01:00|2027-01-04 08:30:00 UTC",
                "2027-01-04T08:30:00Z",
            ),
            ("23:00|yesterday 23:00|1799013600|1799013600000|1799013600.000", "2027-01-03T22:00:00Z"),
            ("today|2027-01-04", "2027-01-03T23:00:00Z"),
        ] {
            for way in ways.split('|') {
                assert_eq!(moment(way, now, &zone).map(|time| time.to_string()), Ok(instant.into()), "{way}");
            }
        }
        for way in [
            "",
            "ago",
            "soon",
            "15",
            "15M",
            "01/04/2027",
            "25:00",
            "2026-10-25 02:30",
            "9:30 PST",
            "09:30+05:00",
            "today 09:30+05:00",
        ] {
            assert!(moment(way, now, &zone).is_err(), "{way}");
        }
    }
}
