//! The changes that an agent can ask for. Each is one command, built from typed arguments.

use crate::link::on_key;
use crate::snapshot::{Kind, Pair};
use crate::tools::KEY;
use gaterook_config::words;
use gaterook_core::{Arguments, Fault, Kind as Type, Param, bytes_of};
use redis::Cmd;
use serde_json::Value;

words! {
    /// As Redis names them.
    Name {
        Set = "set", IncrBy = "incrby", HSet = "hset", HDel = "hdel", LPush = "lpush", RPush = "rpush", LRem = "lrem",
        SAdd = "sadd", SRem = "srem", ZAdd = "zadd", ZRem = "zrem", XAdd = "xadd", XDel = "xdel", Del = "del",
        Expire = "expire", Persist = "persist", Rename = "rename",
    }
}

const MAX_ITEMS: usize = 1000;
/// Some 30,000 years. The server refuses a time that overflows.
const MAX_TTL_SECONDS: u64 = 1_000_000_000_000;
pub const OPERATION: Param =
    Param::required("operation", Type::Choice(Name::WORDS), "As the Redis command of that name");
pub const VALUE: Param =
    Param::optional("value", Type::Text { max_bytes: 1 << 20 }, "For set, incrby, and lrem, which removes every match")
        .taking_integers();
pub const VALUES: Param =
    Param::optional("values", Type::Texts, "Members, fields or ids: for hdel, lpush, rpush, sadd, srem, zrem, xdel");
pub const FIELDS: Param =
    Param::optional("fields", Type::Object, "Field to string for hset and xadd; member to score for zadd");
pub const TTL: Param =
    Param::optional("ttl_seconds", Type::Count { least: 1 }, "For expire, and for set, which without it ends any TTL");
pub const NEW_KEY: Param = Param::optional("new_key", Type::Text { max_bytes: 8192 }, "For rename. It must not exist");

pub struct Operation {
    pub name: Name,
    pub key: Vec<u8>,
    /// The fields with their values, or else each value alone.
    pub items: Vec<Pair>,
    pub ttl_seconds: Option<u64>,
    pub new_key: Option<Vec<u8>>,
}

impl Operation {
    pub fn new(arguments: &Arguments) -> Result<Self, Fault> {
        let invalid = |why: &str| Fault::Invalid(why.into());
        let name: Name = arguments
            .text(&OPERATION)
            .unwrap_or_default()
            .parse()
            .map_err(|_| invalid("there is no such operation"))?;
        let needed: &[Param] = match name {
            Name::Set | Name::IncrBy | Name::LRem => &[VALUE],
            Name::HSet | Name::ZAdd | Name::XAdd => &[FIELDS],
            Name::Del | Name::Persist => &[],
            Name::Expire => &[TTL],
            Name::Rename => &[NEW_KEY],
            _ => &[VALUES],
        };
        arguments.expect(
            name.as_str(),
            &[VALUE, VALUES, FIELDS, TTL, NEW_KEY],
            needed,
            if name == Name::Set { &[TTL] } else { &[] },
        )?;

        let values =
            arguments.json(&VALUES).and_then(Value::as_array).into_iter().flatten().chain(arguments.json(&VALUE));
        let item = |value: &str| match name {
            Name::IncrBy => integer(value.as_bytes()).map(|_| value.into()).ok_or("incrby takes an integer as `value`"),
            Name::XDel => stream_id(value).map(String::into_bytes).ok_or("xdel takes ids, as in 1700000000000-0"),
            _ => Ok(bytes_of(value)),
        };
        let items = values.filter_map(Value::as_str).map(|value| Ok((item(value)?, Vec::new())));
        let mut items: Vec<Pair> = items.collect::<Result<_, &str>>().map_err(invalid)?;
        for (field, value) in arguments.json(&FIELDS).and_then(Value::as_object).into_iter().flatten() {
            let text = match value {
                Value::String(text) if name != Name::ZAdd || text.parse::<f64>().is_ok_and(|score| !score.is_nan()) => {
                    text.clone()
                }
                Value::Number(number) if name == Name::ZAdd || !number.is_f64() => number.to_string(),
                _ if name == Name::ZAdd => return Err(invalid("each score in `fields` must be a number")),
                _ => {
                    return Err(invalid(
                        "each value in `fields` must be a string or an integer; quote a fraction, so that its digits are kept",
                    ));
                }
            };
            items.push((bytes_of(field), bytes_of(&text)));
        }
        if items.len() > MAX_ITEMS
            || items.is_empty() && needed.iter().any(|it| [VALUES.name, FIELDS.name].contains(&it.name))
        {
            return Err(Fault::Invalid(format!("{name} takes from 1 to {MAX_ITEMS} members")));
        } else if arguments.count(&TTL).is_some_and(|seconds| seconds > MAX_TTL_SECONDS) {
            return Err(Fault::Invalid(format!("`ttl_seconds` can be at most {MAX_TTL_SECONDS}")));
        }
        let (key, new_key) =
            (bytes_of(arguments.text(&KEY).unwrap_or_default()), arguments.text(&NEW_KEY).map(bytes_of));
        Ok(Self { name, key, items, ttl_seconds: arguments.count(&TTL), new_key })
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::once(self.key.as_slice()).chain(self.new_key.as_deref())
    }

    /// The type of key that it is for, if not for any.
    pub fn kind(&self) -> Option<Kind> {
        Some(match self.name {
            Name::Set | Name::IncrBy => Kind::String,
            Name::HSet | Name::HDel => Kind::Hash,
            Name::LPush | Name::RPush | Name::LRem => Kind::List,
            Name::SAdd | Name::SRem => Kind::Set,
            Name::ZAdd | Name::ZRem => Kind::Zset,
            Name::XAdd | Name::XDel => Kind::Stream,
            Name::Del | Name::Expire | Name::Persist | Name::Rename => return None,
        })
    }

    pub fn names_fields(&self) -> bool {
        matches!(self.name, Name::HSet | Name::HDel | Name::XAdd)
    }

    pub fn adds(&self) -> bool {
        matches!(
            self.name,
            Name::Set | Name::IncrBy | Name::HSet | Name::LPush | Name::RPush | Name::SAdd | Name::ZAdd | Name::XAdd
        )
    }

    pub fn command(&self) -> Cmd {
        let name = match self.name {
            // It frees a large key without blocking the server.
            Name::Del => "unlink",
            Name::Rename => "renamenx",
            name => name.as_str(),
        };
        let mut command = on_key(name, &self.key);
        command.arg((self.name == Name::XAdd).then_some("*")).arg((self.name == Name::LRem).then_some(0));
        for (first, second) in &self.items {
            match self.name {
                Name::ZAdd => command.arg(second).arg(first),
                Name::HSet | Name::XAdd => command.arg(first).arg(second),
                _ => command.arg(first),
            };
        }
        command
            .arg(self.ttl_seconds.filter(|_| self.name == Name::Set).map(|_| "EX"))
            .arg(self.ttl_seconds)
            .arg(&self.new_key)
            .take()
    }

    /// The command that shows how one of its members stands now, however large the key is.
    pub fn look_at(&self, member: &[u8]) -> Option<Cmd> {
        let (name, more): (_, &[&[u8]]) = match self.name {
            Name::HSet | Name::HDel => ("HGET", &[]),
            Name::SAdd | Name::SRem => ("SISMEMBER", &[]),
            Name::ZAdd | Name::ZRem => ("ZSCORE", &[]),
            Name::LRem => ("LPOS", &[b"COUNT", b"0"]),
            Name::XDel => ("XRANGE", &[member]),
            _ => return None,
        };
        Some(on_key(name, &self.key).arg(member).arg(more).take())
    }
}

/// Only as Redis reads one: no plus sign, and no leading zero.
pub fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.parse::<i64>().ok().filter(|number| number.to_string().as_bytes() == text)
}

/// In full, as XDEL reads it. To XRANGE, a bare time would mean every entry of that millisecond.
fn stream_id(text: &str) -> Option<String> {
    let (time, sequence) = text.split_once('-').unwrap_or((text, "0"));
    Some(format!("{}-{}", time.parse::<u64>().ok()?, sequence.parse::<u64>().ok()?))
}
