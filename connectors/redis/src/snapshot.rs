//! What a key holds, in a form that is equal exactly when the key is.

use crate::link::{Error, Link, next, on_key, parse};
use gaterook_core::{Fault, digest};
use redis::{Cmd, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A larger key is never fetched whole.
const MAX_MEMBERS: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;
pub const TOO_LARGE: &str = "the key has over 10,000 members or 4 MiB, or is of a module's type";

/// A name and its value, or a member and nothing.
pub type Pair = (Vec<u8>, Vec<u8>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    None,
    String,
    Hash,
    List,
    Set,
    Zset,
    Stream,
    #[serde(untagged)]
    Other(String),
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl Kind {
    fn named(name: String) -> Self {
        serde_json::from_value(name.into()).unwrap_or(Self::None)
    }

    /// The command that reads all of such a key.
    pub fn read_whole(&self, key: &[u8]) -> Cmd {
        let (name, arguments): (_, &[&str]) = match self {
            Self::String => ("GET", &[]),
            Self::Hash => ("HGETALL", &[]),
            Self::Set => ("SMEMBERS", &[]),
            Self::List => ("LRANGE", &["0", "-1"]),
            Self::Zset => ("ZRANGE", &["0", "-1", "WITHSCORES"]),
            Self::Stream => ("XRANGE", &["-", "+"]),
            Self::None | Self::Other(_) => ("EXISTS", &[]),
        };
        on_key(name, key).arg(arguments).take()
    }

    /// From the answer to that, sorted where the server's order is by chance. A key that is not there has none.
    pub fn members(&self, whole: Value) -> Result<Vec<Pair>, Error> {
        let bare = |members: Vec<Vec<u8>>| members.into_iter().map(|member| (member, Vec::new())).collect();
        let mut members: Vec<Pair> = match self {
            Self::String => bare(Vec::from_iter(parse::<Option<Vec<u8>>>(whole)?)),
            Self::List | Self::Set => bare(parse(whole)?),
            Self::Hash | Self::Zset => parse(whole)?,
            Self::Stream => {
                let flat = |found| {
                    let (id, pairs) = record(found)?;
                    let parts: Vec<_> = pairs.into_iter().flat_map(<[_; 2]>::from).collect();
                    Ok((id.into(), parts.join(&b' ')))
                };
                parse::<Vec<Value>>(whole)?.into_iter().map(flat).collect::<Result<_, Error>>()?
            }
            Self::None | Self::Other(_) => Vec::new(),
        };
        if matches!(self, Self::Hash | Self::Set) {
            members.sort();
        }
        Ok(members)
    }
}

/// A stream's entry: its id, and its fields.
pub fn record(reply: Value) -> Result<(String, Vec<Pair>), Error> {
    let mut parts = parse::<Vec<Value>>(reply)?.into_iter();
    Ok((next(&mut parts)?, next(&mut parts)?))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub kind: Kind,
    /// A string's bytes, or the number of members.
    pub size: usize,
    pub ttl_ms: Option<u64>,
}

impl Outline {
    pub async fn of(link: &mut Link, key: &[u8]) -> Result<Self, Error> {
        let mut replies = link.all([on_key("TYPE", key), on_key("PTTL", key)]).await?.into_iter();
        let (kind, ttl_ms) = (Kind::named(next(&mut replies)?), next::<i64>(&mut replies)?.try_into().ok());
        let count = match kind {
            Kind::String => "STRLEN",
            Kind::Hash => "HLEN",
            Kind::List => "LLEN",
            Kind::Set => "SCARD",
            Kind::Zset => "ZCARD",
            Kind::Stream => "XLEN",
            Kind::None | Kind::Other(_) => return Ok(Self { kind, size: 0, ttl_ms }),
        };
        Ok(Self { kind, size: link.ask(&on_key(count, key)).await?, ttl_ms })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub outline: Outline,
    /// None if it is too large.
    pub members: Option<Vec<Pair>>,
}

impl Snapshot {
    pub async fn of(link: &mut Link, key: &[u8]) -> Result<Self, Error> {
        Self::within(link, key, 1).await
    }

    /// `slack` times the usual bounds, for a key that a change may have taken past them.
    pub async fn within(link: &mut Link, key: &[u8], slack: usize) -> Result<Self, Error> {
        let outline = Outline::of(link, key).await?;
        let is_small = match outline.kind {
            Kind::None => true,
            Kind::Other(_) => false,
            Kind::String => outline.size <= MAX_BYTES * slack,
            _ if outline.size > MAX_MEMBERS * slack => false,
            // Where that is not allowed, the link's own bound holds.
            _ => {
                link.ask(on_key("MEMORY USAGE", key).arg("SAMPLES").arg(0)).await.unwrap_or(0_usize)
                    <= MAX_BYTES * slack
            }
        };
        let members =
            if is_small { Some(outline.kind.members(link.ask(&outline.kind.read_whole(key)).await?)?) } else { None };
        Ok(Self { outline, members })
    }

    /// Enough to describe it by. A member is kept whole or not at all, as a cut could hide a secret from masking.
    pub fn glimpse(&self, most: usize) -> Self {
        let first = self.members.as_ref().map(|members| &members[..most.min(members.len())]);
        let is_short =
            |first: &&[Pair]| first.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() <= 8192;
        Self { outline: self.outline.clone(), members: first.filter(is_short).map(Vec::from) }
    }

    /// What a restore overwrites besides the members: when each of a hash's fields expires, or where each of a stream's
    /// groups stands. None if the login may not ask.
    pub async fn extras(&self, link: &mut Link, key: &[u8]) -> Result<Option<Extras>, Error> {
        let found = match self.outline.kind {
            Kind::Hash => {
                let expiries = field_expiries(link, key, self.members.as_deref().unwrap_or_default()).await;
                expiries.map(|all| all.into_iter().map(|(name, at)| (name, at.to_string())).collect())
            }
            Kind::Stream => groups(link, key).await,
            _ => Ok(Extras::new()),
        };
        if matches!(found, Err(Error::Fault(_))) { Ok(None) } else { found.map(Some) }
    }

    /// The time to live counts only as being there or not, since it runs down.
    pub fn digest(&self) -> String {
        let Outline { kind, size, ttl_ms } = &self.outline;
        match &self.members {
            Some(members) => digest_of(kind, members, ttl_ms.is_some()),
            None => format!("{kind} {size} {}", ttl_ms.is_some()),
        }
    }
}

pub type Extras = BTreeMap<Vec<u8>, String>;

/// For each of these fields that expires, the time in milliseconds.
pub async fn field_expiries(link: &mut Link, key: &[u8], fields: &[Pair]) -> Result<BTreeMap<Vec<u8>, i64>, Error> {
    let names: Vec<_> = fields.iter().map(|(name, _)| name.clone()).collect();
    let times: Vec<i64> = match link.ask(on_key("HPEXPIRETIME", key).arg("FIELDS").arg(names.len()).arg(&names)).await {
        // Before Redis 7.4 and Valkey 9, no field expires.
        Err(Error::Fault(Fault::Rejected(why))) if why.contains("unknown command") => Vec::new(),
        times => times?,
    };
    Ok(names.into_iter().zip(times).filter(|(_, at)| *at >= 0).collect())
}

async fn groups(link: &mut Link, key: &[u8]) -> Result<Extras, Error> {
    let group = |mut facts: BTreeMap<String, Value>| {
        let mut fact = |name: &str| facts.remove(name).unwrap_or_default();
        let standing = ["consumers", "pending", "last-delivered-id"].map(|name| parse::<String>(fact(name)));
        Ok((parse(fact("name"))?, standing.into_iter().collect::<Result<Vec<_>, _>>()?.join(" ")))
    };
    link.ask::<Vec<_>>(&on_key("XINFO GROUPS", key)).await?.into_iter().map(group).collect()
}

/// Of a key that exists, though it may be an empty stream, or with `Kind::None` of one that does not.
pub fn digest_of(kind: &Kind, members: &[Pair], expires: bool) -> String {
    let heading = if *kind == Kind::None { String::new() } else { format!("{kind} {expires}") };
    let members = members.iter().flat_map(|(name, value)| [name.as_slice(), value]);
    digest(&Vec::from_iter([heading.as_bytes()].into_iter().chain(members)))
}
