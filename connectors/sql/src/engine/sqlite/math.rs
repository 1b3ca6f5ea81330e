//! The maths functions that SQLite's own shell has. The built-in copy takes them only by an environment variable at
//! build time, which `cargo install` would not set.

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const LOGARITHMS: [(&str, Unary); 4] =
    [("ln", f64::ln), ("log", f64::log10), ("log10", f64::log10), ("log2", f64::log2)];
#[rustfmt::skip]
const UNARY: [(&str, Unary); 16] = [
    ("sin", f64::sin), ("asin", f64::asin), ("sinh", f64::sinh), ("asinh", f64::asinh),
    ("cos", f64::cos), ("acos", f64::acos), ("cosh", f64::cosh), ("acosh", f64::acosh),
    ("tan", f64::tan), ("atan", f64::atan), ("tanh", f64::tanh), ("atanh", f64::atanh),
    ("exp", f64::exp), ("sqrt", f64::sqrt), ("degrees", f64::to_degrees), ("radians", f64::to_radians),
];
const BINARY: [(&str, Binary); 5] = [
    ("pow", f64::powf),
    ("power", f64::powf),
    ("atan2", f64::atan2),
    ("mod", |x, y| x % y),
    ("log", |base, x| if base > 1.0 && x > 0.0 { x.ln() / base.ln() } else { f64::NAN }),
];

/// SQLite takes NaN for NULL.
pub fn add_to(connection: &mut Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING {
        connection.create_scalar_function(name, 1, flags, move |call| {
            Ok(integer(call, 0).map_or_else(|| Value::Real(round(real(call, 0))), Value::Integer))
        })?;
    }
    for (name, log) in LOGARITHMS {
        connection.create_scalar_function(name, 1, flags, move |call| {
            Ok(Some(real(call, 0)).filter(|x| *x > 0.0).map(log))
        })?;
    }
    for (name, function) in UNARY {
        connection.create_scalar_function(name, 1, flags, move |call| Ok(function(real(call, 0))))?;
    }
    for (name, function) in BINARY {
        connection.create_scalar_function(name, 2, flags, move |call| {
            Ok(Some((real(call, 0), real(call, 1)))
                .filter(|(x, y)| !x.is_nan() && !y.is_nan())
                .map(|(x, y)| function(x, y)))
        })?;
    }
    connection.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

fn integer(call: &Context<'_>, at: usize) -> Option<i64> {
    call.get_raw(at).as_i64().ok().or_else(|| call.get_raw(at).as_str().ok()?.trim_ascii().parse().ok())
}

fn real(call: &Context<'_>, at: usize) -> f64 {
    let is_numeral = |text: &&str| text.contains(|c: char| c.is_ascii_digit());
    match call.get_raw(at) {
        ValueRef::Integer(integer) => integer as f64,
        ValueRef::Real(real) => real,
        other => {
            other.as_str().ok().filter(is_numeral).and_then(|text| text.trim_ascii().parse().ok()).unwrap_or(f64::NAN)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_answer_as_sqlite_s_own_do() {
        let mut connection = Connection::open_in_memory().unwrap();
        add_to(&mut connection).unwrap();
        for (call, answer) in [
            ("floor(-1.5)", "-2.0"),
            ("ceil(9007199254740993)", "9007199254740993"),
            ("trunc(' 7 ')", "7"),
            ("ceil('1.2')", "2.0"),
            ("floor('7x')", "NULL"),
            ("exp('inf')", "NULL"),
            ("pow(NULL, 0)", "NULL"),
            ("pow(2, 10)", "1024.0"),
            ("sqrt(-1)", "NULL"),
            ("ln(0)", "NULL"),
            ("log(1000)", "3.0"),
            ("log(2, 8)", "3.0"),
            ("mod(-7, 2)", "-1.0"),
            ("degrees(pi())", "180.0"),
        ] {
            let got: String = connection.query_row(&format!("SELECT quote({call})"), [], |row| row.get(0)).unwrap();
            assert_eq!(got, answer, "{call}");
        }
    }
}
