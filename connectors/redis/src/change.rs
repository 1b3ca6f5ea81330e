//! A change's preview and its guard. The keys are watched, read again and held against the review, and the server runs
//! the change only if nothing has touched them since.

use crate::link::{Error, Link, may, on_key, parse};
use crate::operation::{Name, Operation, integer};
use crate::rules::Rules;
use crate::snapshot::{Extras, Kind, Outline, Pair, Snapshot, TOO_LARGE, field_expiries};
use crate::tools::Redis;
use crate::topology::on_link;
use crate::undo::{Image, Saved, now};
use async_trait::async_trait;
use gaterook_api::effect::{Count, Field, Impact, Preview, Sample, Unit, Verb};
use gaterook_api::show;
use gaterook_core::{
    Action, Budget, Capture, Concealment, Fault, MASKED, Output, Permit, Prepared, Step, beyond, digest, text_or_hex,
};
use redis::{Cmd, Value, cmd};
use std::collections::BTreeMap;
use std::sync::Arc;

pub const SHOWN_MEMBERS: usize = 10;

pub struct Change {
    pub redis: Arc<Redis>,
    pub database: i64,
    pub operation: Operation,
}

/// How things stand before the change.
struct Study {
    key: Snapshot,
    /// For each member that it names, what the key has of it: a value, a score, or in a list how many.
    present: Vec<Option<Vec<u8>>>,
    /// When those of the fields that it sets would have expired. Setting one ends that.
    expiries: BTreeMap<Vec<u8>, i64>,
}

impl Change {
    async fn study(&self, link: &mut Link) -> Result<Study, Error> {
        let operation = &self.operation;
        let key = Snapshot::of(link, &operation.key).await?;
        let refuse = |why: String| Err(Fault::Rejected(why).into());
        match (&key.outline.kind, operation.kind()) {
            (Kind::None, _) if operation.name == Name::Rename => return refuse("there is no such key".into()),
            (Kind::None, _) | (_, None) => {}
            (kind, Some(wanted)) if *kind != wanted => {
                return refuse(format!("{} is for a {wanted}, and this key's type is {kind}", operation.name));
            }
            _ => {}
        }
        if let Some(new) = &operation.new_key
            && link.ask::<u8>(on_key("EXISTS", &operation.key).arg(new)).await? > 1
        {
            return refuse("`new_key` exists; delete it first".into());
        }
        if operation.name == Name::IncrBy && self.sum(&key).is_none() {
            return refuse("the key's value is not an integer, or the sum would overflow".into());
        }
        let expiries = match (operation.name, &key.outline.kind) {
            (Name::HSet, Kind::Hash) => field_expiries(link, &operation.key, &operation.items).await?,
            _ => BTreeMap::new(),
        };
        let present = |reply| match reply {
            Value::Array(found) => Ok((!found.is_empty()).then(|| show::count(found.len(), "time").into())),
            Value::Int(is_member) => Ok((is_member == 1).then(Vec::new)),
            reply => parse(reply),
        };
        let replies = link
            .all(operation.items.iter().filter_map(|(member, _)| operation.look_at(member)).collect::<Vec<_>>())
            .await?;
        Ok(Study { key, expiries, present: replies.into_iter().map(present).collect::<Result<_, _>>()? })
    }

    /// What incrby would leave.
    fn sum(&self, key: &Snapshot) -> Option<i64> {
        let held = key.members.as_ref()?.first().map_or(Some(0), |(text, _)| integer(text))?;
        held.checked_add(integer(&self.operation.items.first()?.0)?)
    }

    fn impact(&self, Study { key, present, expiries }: &Study) -> Impact {
        let (exists, adds) = (key.outline.kind != Kind::None, self.operation.adds());
        let verb = match self.operation.name {
            Name::Del => Verb::Delete,
            _ if adds && !exists => Verb::Insert,
            _ => Verb::Update,
        };
        let seen = serde_json::json!([key.digest(), present, Vec::from_iter(expiries.keys())]).to_string();
        Impact {
            fingerprint: Some(digest(&[seen.as_bytes()])),
            ..impact(self.database, verb, u64::from(exists || adds))
        }
    }

    fn fields(&self, study: &Study) -> Vec<Field> {
        let (Operation { name, key, items, ttl_seconds, new_key }, rules) = (&self.operation, &self.redis.rules);
        let Outline { kind, size, ttl_ms } = &study.key.outline;
        let value = |bytes: &[u8], field: Option<&[u8]>| shown(rules, key, field, bytes);
        let field = |name: &str, before, after| Field { name: name.into(), before, after };
        let whole = (*kind != Kind::None).then(|| describe(rules, key, &study.key));
        let mut fields = match name {
            Name::Del => vec![field("value", whole, None)],
            Name::Set => vec![field("value", whole, Some(value(&items[0].0, None)))],
            Name::IncrBy => {
                vec![field("value", whole, self.sum(&study.key).map(|sum| value(sum.to_string().as_bytes(), None)))]
            }
            Name::Expire | Name::Persist | Name::Rename => vec![field("value", whole, None)],
            _ => {
                let is_named = self.operation.names_fields();
                let member = |(i, (member, new)): (usize, &Pair)| {
                    let (label, within) = if is_named {
                        (text_or_hex(member), Some(member.as_slice()))
                    } else {
                        (value(member, None), None)
                    };
                    let state = |bytes: &[u8]| {
                        if is_named || self.operation.kind() == Some(Kind::Zset) {
                            value(bytes, within)
                        } else if *name == Name::LRem {
                            format!("present {}", text_or_hex(bytes))
                        } else {
                            "present".into()
                        }
                    };
                    let before = study.present.get(i).map(|present| present.as_deref().map_or("absent".into(), state));
                    field(&label, before, Some(if self.operation.adds() { state(new) } else { "absent".into() }))
                };
                let heading = field("members", Some(size.to_string()), None);
                let more = (items.len() > SHOWN_MEMBERS)
                    .then(|| field("and", None, Some(format!("{} more", items.len() - SHOWN_MEMBERS))));
                items.iter().enumerate().take(SHOWN_MEMBERS).map(member).chain(more).chain([heading]).collect()
            }
        };
        if matches!(name, Name::Set | Name::Expire | Name::Persist) && (ttl_ms.is_some() || ttl_seconds.is_some()) {
            fields.push(field(
                "ttl",
                Some(ttl(*ttl_ms)),
                Some(ttl(ttl_seconds.map(|seconds| seconds.saturating_mul(1000)))),
            ));
        }
        let ended = |(name, at): (&Vec<u8>, &i64)| {
            let left = ttl(Some((at - now()).max(0).unsigned_abs()));
            field(&format!("ttl of {}", text_or_hex(name)), Some(left), Some(ttl(None)))
        };
        fields.extend(study.expiries.iter().take(SHOWN_MEMBERS).map(ended));
        fields.extend(new_key.iter().map(|new| field("key", Some(text_or_hex(key)), Some(text_or_hex(new)))));
        fields
    }

    /// Everything up to the change itself. Returns what would undo it, if that is kept.
    async fn guard(&self, link: &mut Link, permit: &Permit) -> Result<(Study, Option<Vec<Saved>>), Error> {
        // Before the watch, which this trial would end.
        let may_restore = self.may_restore(link).await?;
        link.ask::<()>(cmd("WATCH").arg(self.operation.keys().collect::<Vec<_>>())).await?;
        let study = self.study(link).await?;
        let impact = self.impact(&study);
        permit.terms.tally(permit.limits.max_rows_changed).admit(&impact)?;
        let saved = match permit.terms.capture {
            Capture::No => return Ok((study, None)),
            _ if impact.count == Count::Exact(0) => return Ok((study, None)),
            _ => self.save(link, &study, may_restore, permit).await?,
        };
        match (saved, permit.terms.capture) {
            (Err(why), Capture::Promised) => Err(beyond(&format!("it could not be undone, as {why}")).into()),
            (saved, _) => Ok((study, saved.ok())),
        }
    }

    async fn may_restore(&self, link: &mut Link) -> Result<bool, Error> {
        Ok(may(link, on_key("RESTORE", &self.operation.key).arg(0).arg("").take()).await?.is_ok())
    }

    /// What would undo it, or why nothing could.
    async fn save(
        &self,
        link: &mut Link,
        study: &Study,
        may_restore: bool,
        budget: &Budget,
    ) -> Result<Result<Vec<Saved>, String>, Error> {
        let key = &self.operation.key;
        if study.key.members.is_none() {
            return Ok(Err(TOO_LARGE.into()));
        } else if !may_restore {
            return Ok(Err("the login may not run RESTORE".into()));
        }
        // Before the dump: a group that moves on in between then stops the undo, and is not set back by it.
        let Some(mut extras) = study.key.extras(link, key).await? else {
            return Ok(Err("the login may not run XINFO or HPEXPIRETIME".into()));
        };
        let dump = match link.ask::<Option<Vec<u8>>>(&on_key("DUMP", key)).await {
            Err(Error::Fault(_)) => return Ok(Err("the login may not run DUMP".into())),
            dump => dump?,
        };
        if dump.as_ref().is_some_and(|dump| dump.len() * 4 / 3 > budget.limits.max_undo_bytes as usize) {
            return Ok(Err("the key is larger than max_undo_bytes".into()));
        }
        match self.operation.name {
            Name::Del => extras.clear(),
            Name::HSet | Name::HDel => self.operation.items.iter().for_each(|(name, _)| _ = extras.remove(name)),
            _ => {}
        }
        let before = dump.map(|dump| (&study.key, dump));
        Ok(Ok(match &self.operation.new_key {
            Some(new) => vec![Saved::new(key, before, &Extras::new()), Saved::new(new, None, &extras)],
            None => vec![Saved::new(key, before, &extras)],
        }))
    }
}

#[async_trait]
impl Action for Change {
    async fn preview(&self, budget: &Budget) -> Result<Preview, Fault> {
        let topology = &self.redis.topology;
        let (study, no_undo) = on_link!(topology, topology.place_of(&self.operation.key, self.database), |link| {
            let study = self.study(link).await?;
            let may_restore = self.may_restore(link).await?;
            let no_undo = self.save(link, &study, may_restore, budget).await?.err();
            Ok((study, no_undo))
        });
        let mut impact = self.impact(&study);
        let sample = Sample { key: Some(text_or_hex(&self.operation.key)), fields: self.fields(&study) };
        impact.samples.extend((impact.count != Count::Exact(0)).then_some(sample));
        let partly = "the key is too large to read whole, so only its type, its size and the members named are held to this review";
        let warnings = Vec::from_iter(study.key.members.is_none().then(|| partly.into()));
        Ok(Preview { impacts: vec![impact], warnings, no_undo, ..Preview::default() })
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let (topology, operation) = (&self.redis.topology, &self.operation);
        let mut place = topology.place_of(&operation.key, self.database);
        let (mut link, (study, saved)) = permit
            .limit(async {
                loop {
                    let mut link = topology.lease(&mut place).await?;
                    match self.guard(&mut link, &permit).await {
                        Ok(ready) => return Ok((link, ready)),
                        Err(error) => topology.recover(&mut place, error)?,
                    }
                }
            })
            .await?;
        // What the change leaves is read in its own transaction, so that an undo can tell whether it still stands.
        let kind = operation.kind().unwrap_or(study.key.outline.kind.clone());
        let keys = operation.keys().filter(|_| saved.is_some());
        let after = keys.flat_map(|key| [kind.read_whole(key), on_key("PTTL", key)]);
        let commands: Vec<_> = [operation.command()].into_iter().chain(after).collect();
        let mut replies = transact(&mut link, commands, &permit).await?.into_iter();
        let answer: Value = crate::link::next(&mut replies)?;
        let changed = self.impact(&study).count.known().unwrap_or(0);
        if let Some(mut keys) = saved {
            let noted = keys.iter_mut().try_for_each(|key| key.note_result(&kind, &mut replies));
            let image = Image { database: self.database, keys };
            let prepared = Prepared { image: serde_json::to_vec(&image).ok(), transaction: None };
            if (noted.is_err() || permit.prepare(prepared).await.is_err())
                && permit.terms.capture == Capture::Promised
                && image.restore(&mut link, &permit).await.is_ok()
            {
                return Err(Fault::Rejected("Gaterook could not keep what would undo it, so it was put back".into()));
            }
        }
        topology.give_back(&place, link, ());
        let mut returned = None;
        if let (Name::XAdd, Ok(id)) = (operation.name, parse::<String>(answer)) {
            returned = Some(permit.column("id", [id]));
        }
        Ok(Output::Changed(vec![Step { rows_changed: Some(changed), returned }]))
    }
}

/// Runs the commands as one, unless a watched key has changed. Returns their replies.
pub async fn transact(link: &mut Link, commands: Vec<Cmd>, budget: &Budget) -> Result<Vec<Value>, Fault> {
    budget.limit(async { Ok(link.ask::<()>(&cmd("MULTI")).await?) }).await?;
    budget.check()?;
    let sent = budget.limit(async { Ok(link.all(commands.into_iter().chain([cmd("EXEC")])).await?) }).await;
    let mut replies = sent.map_err(|fault| Fault::Unknown(fault.to_string()))?;
    let outcome = replies.pop().unwrap_or_default();
    replies.into_iter().try_for_each(parse::<()>)?;
    match outcome {
        Value::Array(replies) => Ok(replies),
        Value::Nil => Err(beyond("the key changed at the last moment")),
        other => Err(parse::<()>(other)
            .err()
            .map_or(Fault::Unknown("the server's answer was unexpected".into()), Into::into)),
    }
}

pub fn impact(database: i64, verb: Verb, keys: u64) -> Impact {
    Impact { unit: Some(Unit::Key), ..Impact::new(0, format!("database {database}"), verb, Count::Exact(keys)) }
}

fn shown(rules: &Rules, key: &[u8], field: Option<&[u8]>, value: &[u8]) -> String {
    if rules.concealment(key, field) == Concealment::None { text_or_hex(value) } else { MASKED.into() }
}

/// A string, or the first few members of anything else.
pub fn describe(
    rules: &Rules,
    key: &[u8],
    Snapshot { outline: Outline { kind, size, .. }, members }: &Snapshot,
) -> String {
    let member = |(name, value): &Pair| match kind {
        Kind::Hash => format!("{}: {}", text_or_hex(name), shown(rules, key, Some(name), value)),
        Kind::Zset => format!("{} ({})", shown(rules, key, None, name), shown(rules, key, None, value)),
        _ => shown(rules, key, None, name),
    };
    let first = members.iter().flatten().take(SHOWN_MEMBERS).map(member).collect::<Vec<_>>().join(", ");
    match (kind, members) {
        (Kind::None, _) => "absent".into(),
        (Kind::String, Some(_)) => first,
        (Kind::String, None) => format!("a string of {size} bytes"),
        (_, None) => format!("a {kind} of {size}"),
        (_, Some(_)) => format!("a {kind} of {size}: {first}"),
    }
}

pub fn ttl(ms: Option<u64>) -> String {
    ms.map_or("none".into(), |ms| format!("{} s", ms.div_ceil(1000)))
}
