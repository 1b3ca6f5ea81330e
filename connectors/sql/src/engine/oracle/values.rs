//! Oracle sends values in binary. Numbers keep every digit, and times are in ISO order whatever the session's NLS.

use crate::engine::{MAX_ROW_BYTES, row_too_large};
use gaterook_core::{Cell, Fault};
use oracledb::{JsonValue, Lob, OracleIntervalDS, OracleIntervalYM, OracleTimestamp, Row};
use std::io::Read;

pub enum Owned {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
}

impl Owned {
    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Bool(truth) => Cell::Bool(*truth),
            Self::Number(digits) => digits.parse().map_or(Cell::Text(digits), Cell::Integer),
            Self::Text(text) => Cell::Text(text),
            Self::Bytes(bytes) => Cell::Bytes(bytes),
        }
    }

    pub fn into_text(self) -> Option<String> {
        if let Self::Number(text) | Self::Text(text) = self { Some(text) } else { None }
    }
}

pub fn of(mut row: Row) -> Result<Vec<Owned>, Fault> {
    let mut room = MAX_ROW_BYTES;
    (0..row.columns().len()).map(|i| value(&mut row, i, &mut room)).collect()
}

fn value(row: &mut Row, i: usize, room: &mut usize) -> Result<Owned, Fault> {
    let (kind, type_name) = (row.columns()[i].db_type(), row.columns()[i].data_type());
    let unreadable = |cause: &dyn std::fmt::Display| {
        Fault::Rejected(format!(
            "a value of type {type_name} cannot be read ({cause}); convert it to text in the query"
        ))
    };
    let text = |value: Option<String>| value.map(Owned::Text);
    let value = match kind.name().trim_start_matches("DB_TYPE_") {
        "NUMBER" | "BINARY_INTEGER" => row.take::<Option<String>>(i).map(|digits| digits.map(Owned::Number)),
        "BOOLEAN" => row.take::<Option<bool>>(i).map(|truth| truth.map(Owned::Bool)),
        "BINARY_FLOAT" => row.take::<Option<f32>>(i).map(|real| text(real.map(|real| format!("{real:?}")))),
        "BINARY_DOUBLE" => row.take::<Option<f64>>(i).map(|real| text(real.map(|real| format!("{real:?}")))),
        "INTERVAL_DS" => row.take::<Option<OracleIntervalDS>>(i).map(|span| text(span.map(interval))),
        "INTERVAL_YM" => row.take::<Option<OracleIntervalYM>>(i).map(|span| text(span.map(interval))),
        "RAW" | "LONG_RAW" => row.take::<Option<Vec<u8>>>(i).map(|bytes| bytes.map(Owned::Bytes)),
        "JSON" => row.take::<Option<JsonValue>>(i).map(|value| text(value.as_ref().map(json))),
        lob @ ("CLOB" | "NCLOB" | "BLOB") => {
            let Some(source) = row.take::<Option<Lob>>(i).map_err(|cause| unreadable(&cause))? else {
                return Ok(Owned::Null);
            };
            let bytes = read_lob(source, room).map_err(|cause| unreadable(&cause))?.ok_or_else(row_too_large)?;
            return Ok(if lob == "BLOB" {
                Owned::Bytes(bytes)
            } else {
                Owned::Text(String::from_utf8_lossy(&bytes).into())
            });
        }
        _ if kind.is_date_type() => row.take::<Option<OracleTimestamp>>(i).map(|at| text(at.as_ref().map(moment))),
        _ => row.take::<Option<String>>(i).map(text),
    };
    Ok(value.map_err(|cause| unreadable(&cause))?.unwrap_or(Owned::Null))
}

/// None if it is larger than the room. The driver needs a buffer with space for a whole character.
fn read_lob(mut lob: Lob, room: &mut usize) -> std::io::Result<Option<Vec<u8>>> {
    let (mut bytes, mut buffer) = (Vec::new(), vec![0; 256 << 10]);
    loop {
        let length = lob.read(&mut buffer)?;
        let Some(left) = room.checked_sub(length) else { return Ok(None) };
        if length == 0 {
            return Ok(Some(bytes));
        }
        *room = left;
        bytes.extend(&buffer[..length]);
    }
}

/// The driver gives a time with a zone in UTC.
fn moment(at: &OracleTimestamp) -> String {
    let fraction = format!(".{:09}", at.nanoseconds());
    let (date, time) = (
        format!("{:04}-{:02}-{:02}", at.year(), at.month(), at.day()),
        format!("{:02}:{:02}:{:02}", at.hour(), at.minute(), at.second()),
    );
    format!(
        "{date} {time}{}{}",
        fraction.trim_end_matches('0').trim_end_matches('.'),
        if at.is_utc() { " +00:00" } else { "" }
    )
}

/// The driver gives each part of a negative interval its own sign, the fraction too.
fn interval(span: impl ToString) -> String {
    let text = span.to_string();
    let sign = if text.contains('-') { "-" } else { "" };
    match text.replace('-', "").split_once('.') {
        Some((whole, fraction)) => format!("{sign}{whole}.{fraction:0>10}"),
        None => format!("{sign}{}", text.replace('-', "")),
    }
}

fn json(value: &JsonValue) -> String {
    let string = |text: &str| serde_json::Value::from(text).to_string();
    match value {
        JsonValue::Null => "null".into(),
        JsonValue::Boolean(truth) => truth.to_string(),
        JsonValue::Number(number) => number.to_string(),
        JsonValue::BinaryFloat(real) => format!("{real:?}"),
        JsonValue::BinaryDouble(real) => format!("{real:?}"),
        JsonValue::String(text) => string(text),
        JsonValue::Timestamp(at) => string(&moment(at)),
        JsonValue::IntervalDS(span) => string(&interval(span)),
        JsonValue::IntervalYM(span) => string(&interval(span)),
        JsonValue::Raw(bytes) | JsonValue::JsonId(bytes) => string(&data_encoding::HEXUPPER.encode(bytes)),
        JsonValue::Vector(vector) => string(&format!("{vector:?}")),
        JsonValue::JsonArray(items) => format!("[{}]", items.iter().map(json).collect::<Vec<_>>().join(",")),
        JsonValue::JsonObject(members) => {
            let mut members: Vec<_> =
                members.iter().map(|(key, member)| format!("{}:{}", string(key), json(member))).collect();
            members.sort();
            format!("{{{}}}", members.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_numbers_are_exact() {
        assert_eq!(moment(&OracleTimestamp::new_date(1987, 3, 10)), "1987-03-10 00:00:00");
        assert_eq!(
            moment(&OracleTimestamp::new_utc_timestamp(2025, 3, 9, 2, 30, 0, 1000)),
            "2025-03-09 02:30:00.000001 +00:00"
        );
        assert_eq!(interval(OracleIntervalDS::new(0, 0, 0, -1, -5_000_000)), "-P0DT0H0M1.005000000S");
        assert_eq!(interval(OracleIntervalYM::new(-1, -2)), "-P1Y2M");
        let large = JsonValue::Number("12345678901234567890.5".parse().unwrap());
        assert_eq!(json(&JsonValue::JsonObject([("a\"".into(), large)].into())), r#"{"a\"":12345678901234567890.5}"#);
    }
}
