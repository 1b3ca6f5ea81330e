//! The audit as CSV.

use gaterook_api::audit::Record;
use serde_json::{Value, json};

/// Keys of a record's JSON. `detail` takes whatever else it has.
const COLUMNS: [&str; 20] = [
    "seq",
    "at",
    "id",
    "kind",
    "client",
    "endpoint",
    "connection",
    "tool",
    "class",
    "decision",
    "rule",
    "state",
    "reason",
    "error",
    "micros",
    "rows_changed",
    "masked",
    "trace",
    "digest",
    "arguments",
];

pub fn heading() -> String {
    // Without the mark, Excel reads UTF-8 as another encoding.
    format!("\u{feff}{},detail", COLUMNS.join(","))
}

pub fn rows(records: &[Record]) -> Result<Vec<u8>, csv::Error> {
    // All in quotes, as some spreadsheets also split on a semicolon or a tab.
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    for record in records {
        let Value::Object(mut fields) = json!(record) else { continue };
        let mut row: Vec<_> = COLUMNS.iter().map(|column| fields.shift_remove(*column).unwrap_or_default()).collect();
        row.push(if fields.is_empty() { Value::Null } else { fields.into() });
        csv.write_record(row.into_iter().map(cell))?;
    }
    csv.into_inner().map_err(|error| error.into_error().into())
}

/// An apostrophe goes before text that a spreadsheet would take for a formula, a number, a date or a truth value.
fn cell(value: Value) -> String {
    let Value::String(text) = value else {
        return if value.is_null() { String::new() } else { gaterook_api::show::json(&value) };
    };
    let is_word = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_value = text.chars().all(|c| c.is_ascii_digit() || "eE.,:/-+% ".contains(c))
        || ["true", "false"].contains(&&*text.to_lowercase());
    format!("{}{}", if is_word && !is_value { "" } else { "'" }, gaterook_api::show::visible(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        for text in ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "＝1", "12e34", "007", "1-2", "TRUE"] {
            assert_eq!(cell(text.into()), format!("'{text}"));
        }
        assert_eq!([json!("sql_query"), json!(12), json!({"a": "=1"})].map(cell), ["sql_query", "12", r#"{"a":"=1"}"#]);
    }
}
