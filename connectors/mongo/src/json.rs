//! Extended JSON in both directions, such that what comes out goes back in as the same value.

use bson::{Bson, Document};
use gaterook_core::Fault;
use serde_json::{Value, json};

/// The server's own limit.
const MAX_DEPTH: usize = 100;

pub fn to_bson(name: &str, value: &Value) -> Result<Bson, Fault> {
    let mut value = value.clone();
    let read = mend(&mut value, MAX_DEPTH)
        .and_then(|()| Bson::try_from(value).map_err(|cause| cause.message.unwrap_or_else(|| cause.kind.to_string())));
    read.map_err(|why| Fault::Invalid(format!("`{name}` is not valid Extended JSON: {why}")))
}

pub fn to_document(name: &str, value: &Value) -> Result<Document, Fault> {
    match to_bson(name, value)? {
        Bson::Document(document) => Ok(document),
        _ => Err(Fault::Invalid(format!("`{name}` must be a document, and not a single value"))),
    }
}

/// Takes the forms that people write and the library does not, and refuses those that it would round.
fn mend(value: &mut Value, depth: usize) -> Result<(), String> {
    let depth = depth.checked_sub(1).ok_or("it is nested more than 100 deep")?;
    match value {
        Value::Number(number) if number.is_u64() && !number.is_i64() => {
            Err("an integer is too large for Int64; write it as {\"$numberDecimal\": \"…\"}".into())
        }
        // Left as text, it would silently match nothing.
        Value::String(text) if is_shell_call(text) => Err(
            "the shell's ObjectId() and ISODate() are written {\"$oid\": \"…\"} and {\"$date\": \"…\"}; to match that very text, use $eq".into(),
        ),
        Value::Array(items) => items.iter_mut().try_for_each(|item| mend(item, depth)),
        Value::Object(members) => members.iter_mut().try_for_each(|(key, member)| {
            match (key.as_str(), &*member) {
                ("$date", Value::Number(millis)) => *member = json!({"$numberLong": millis.to_string()}),
                ("$date", Value::String(day)) if is_time(&format!("{day}T00:00:00Z")) => {
                    *member = json!(format!("{day}T00:00:00Z"))
                }
                ("$date", Value::String(time)) if !is_time(time) => {
                    return Err("a $date is a day, or a time with its zone, as in 2027-01-31T09:30:00Z".into());
                }
                ("$eq" | "$ne" | "$literal", Value::String(_)) => return Ok(()),
                ("$numberLong", Value::Number(number)) => *member = json!(number.to_string()),
                _ if key.contains('\0') => return Err("a key holds a NUL".into()),
                _ => {}
            }
            mend(member, depth)
        }),
        _ => Ok(()),
    }
}

fn is_time(text: &str) -> bool {
    bson::DateTime::parse_rfc3339_str(text).is_ok()
}

/// One that the shell would accept.
fn is_shell_call(text: &str) -> bool {
    let Some((name, argument)) = text.strip_suffix(')').and_then(|call| call.split_once('(')) else { return false };
    let argument = argument.trim_matches(['"', '\'', ' ']);
    match name {
        "ObjectId" => argument.is_empty() || bson::oid::ObjectId::parse_str(argument).is_ok(),
        name => ["ISODate", "new Date"].contains(&name),
    }
}

/// The relaxed form, but an Int64 keeps its type, and its digits in a client that reads numbers as doubles.
pub fn from_bson(value: Bson) -> Value {
    match value {
        Bson::Int64(_) => value.into_canonical_extjson(),
        Bson::Array(items) => items.into_iter().map(from_bson).collect(),
        Bson::Document(members) => members.into_iter().map(|(key, member)| (key, from_bson(member))).collect(),
        other => other.into_relaxed_extjson(),
    }
}

/// Whether it stands for one value, as {"$oid": …} does.
pub fn is_scalar(value: &Value) -> bool {
    const TYPES: [&str; 11] = [
        "$oid",
        "$date",
        "$numberInt",
        "$numberLong",
        "$numberDouble",
        "$numberDecimal",
        "$binary",
        "$uuid",
        "$timestamp",
        "$minKey",
        "$maxKey",
    ];
    match value {
        Value::Object(members) => members.len() == 1 && members.keys().all(|key| TYPES.contains(&key.as_str())),
        other => !other.is_array(),
    }
}
