//! SQL Server sends values in binary. These are the texts that its own clients show for them.

use gaterook_core::{Cell, Fault};
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use tiberius::time::{DateTime2, Time};
use tiberius::{ColumnData, ColumnType};

pub fn type_name(of: ColumnType) -> &'static str {
    use ColumnType::*;
    match of {
        Null => "null",
        Bit | Bitn => "bit",
        Int1 => "tinyint",
        Int2 => "smallint",
        Int4 | Intn => "int",
        Int8 => "bigint",
        Float4 => "real",
        Float8 | Floatn => "float",
        Money | Money4 => "money",
        Decimaln | Numericn => "decimal",
        Datetime4 => "smalldatetime",
        Datetime | Datetimen => "datetime",
        Daten => "date",
        Timen => "time",
        Datetime2 => "datetime2",
        DatetimeOffsetn => "datetimeoffset",
        Guid => "uniqueidentifier",
        BigVarBin | BigBinary | Image | Udt => "varbinary",
        BigVarChar | BigChar | Text => "varchar",
        NVarchar | NChar | NText => "nvarchar",
        Xml => "xml",
        SSVariant => "sql_variant",
    }
}

/// Gives the value's cell to `take`.
pub fn with_cell<T>(of: ColumnType, value: &ColumnData<'_>, take: impl FnOnce(Cell<'_>) -> T) -> Result<T, Fault> {
    /// The driver makes a float of money, which below this still has all four decimals.
    const EXACT_MONEY: f64 = 1e11;
    let text = match value {
        ColumnData::U8(Some(n)) => return Ok(take(Cell::Integer((*n).into()))),
        ColumnData::I16(Some(n)) => return Ok(take(Cell::Integer((*n).into()))),
        ColumnData::I32(Some(n)) => return Ok(take(Cell::Integer((*n).into()))),
        ColumnData::I64(Some(n)) => return Ok(take(Cell::Integer(*n))),
        ColumnData::Bit(Some(bit)) => return Ok(take(Cell::Bool(*bit))),
        ColumnData::String(Some(text)) => return Ok(take(Cell::Text(text))),
        ColumnData::Binary(Some(bytes)) => return Ok(take(Cell::Bytes(bytes))),
        ColumnData::F64(Some(money)) if type_name(of) == "money" => match money.abs() < EXACT_MONEY {
            true => format!("{money:.4}"),
            false => {
                return Err(Fault::Rejected(
                    "a money value is too large to read exactly; cast it to decimal(19, 4)".into(),
                ));
            }
        },
        ColumnData::F32(Some(real)) => format!("{real:?}"),
        ColumnData::F64(Some(real)) => format!("{real:?}"),
        ColumnData::Numeric(Some(number)) if number.scale() == 0 => number.value().to_string(),
        ColumnData::Numeric(Some(number)) => number.to_string(),
        ColumnData::Guid(Some(guid)) => guid.to_string().to_uppercase(),
        ColumnData::Xml(Some(xml)) => xml.to_string(),
        ColumnData::DateTime(Some(at)) => {
            // In three-hundredths of a second.
            let (ticks, days) = (i64::from(at.seconds_fragments()), i64::from(at.days()));
            format!("{}.{:03}", after(1900, days, ticks / 300)?.strftime("%F %T"), (ticks % 300 * 10 + 1) / 3)
        }
        ColumnData::SmallDateTime(Some(at)) => {
            after(1900, at.days().into(), i64::from(at.seconds_fragments()) * 60)?.strftime("%F %T").to_string()
        }
        ColumnData::Date(Some(day)) => after(1, day.days().into(), 0)?.strftime("%F").to_string(),
        ColumnData::Time(Some(time)) => format!("{}{}", after(1, 0, split(*time).0)?.strftime("%T"), split(*time).1),
        ColumnData::DateTime2(Some(at)) => moment(*at, 0)?,
        // It is sent in UTC.
        ColumnData::DateTimeOffset(Some(at)) => {
            let (sign, minutes) = (if at.offset() < 0 { '-' } else { '+' }, at.offset().unsigned_abs());
            format!("{} {sign}{:02}:{:02}", moment(at.datetime2(), at.offset().into())?, minutes / 60, minutes % 60)
        }
        _ => return Ok(take(Cell::Null)),
    };
    Ok(take(Cell::Text(&text)))
}

fn after(year: i16, days: i64, seconds: i64) -> Result<DateTime, Fault> {
    let since = SignedDuration::from_secs(days * 86_400 + seconds);
    date(year, 1, 1).at(0, 0, 0, 0).checked_add(since).map_err(|_| Fault::Rejected("a date is out of range".into()))
}

/// Whole seconds, and the text of the fraction.
fn split(time: Time) -> (i64, String) {
    let (digits, per_second) = (usize::from(time.scale().min(7)), 10_u64.pow(time.scale().min(7).into()));
    let fraction = if digits == 0 { String::new() } else { format!(".{:0digits$}", time.increments() % per_second) };
    ((time.increments() / per_second) as i64, fraction)
}

fn moment(at: DateTime2, offset_minutes: i64) -> Result<String, Fault> {
    let (seconds, fraction) = split(at.time());
    Ok(format!("{}{fraction}", after(1, at.date().days().into(), seconds + offset_minutes * 60)?.strftime("%F %T")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use tiberius::numeric::Numeric;
    use tiberius::time::{Date, DateTime, DateTimeOffset, SmallDateTime};

    #[test]
    fn values_are_exact() {
        let text = |of, value| with_cell(of, &value, |cell| format!("{cell:?}")).map_err(|fault| fault.to_string());
        let last = DateTime2::new(Date::new(3_652_058), Time::new(863_999_999_999, 7));
        let noon = DateTime2::new(Date::new(730_119), Time::new(3600, 0));
        for (value, shown) in [
            (ColumnData::DateTime2(Some(last)), "9999-12-31 23:59:59.9999999"),
            (ColumnData::DateTimeOffset(Some(DateTimeOffset::new(noon, -330))), "1999-12-31 19:30:00 -05:30"),
            (ColumnData::DateTime(Some(DateTime::new(-53_690, 299))), "1753-01-01 00:00:00.997"),
            (ColumnData::SmallDateTime(Some(SmallDateTime::new(1, 61))), "1900-01-02 01:01:00"),
            (ColumnData::Date(Some(Date::new(0))), "0001-01-01"),
            (ColumnData::Time(Some(Time::new(61_005, 3))), "00:01:01.005"),
            (ColumnData::Numeric(Some(Numeric::new_with_scale(-50, 3))), "-0.050"),
            (
                ColumnData::Numeric(Some(Numeric::new_with_scale(10_i128.pow(37), 0))),
                "10000000000000000000000000000000000000",
            ),
        ] {
            assert_eq!(text(ColumnType::Null, value), Ok(format!("Text({shown:?})")));
        }
        assert_eq!(text(ColumnType::Money, ColumnData::F64(Some(15.01))), Ok(r#"Text("15.0100")"#.into()));
        assert!(text(ColumnType::Money, ColumnData::F64(Some(9.2e14))).is_err());
    }
}
