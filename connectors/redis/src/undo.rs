//! Puts keys back as the server dumped them, if they are still as the change left them.

use crate::change::{SHOWN_MEMBERS, describe, impact, transact, ttl};
use crate::link::{Error, Link, next, on_key, parse};
use crate::snapshot::{Extras, Kind, Snapshot, digest_of};
use crate::tools::Redis;
use crate::topology::on_link;
use async_trait::async_trait;
use data_encoding::BASE64;
use gaterook_api::effect::{Field, Preview, Sample, Verb};
use gaterook_core::{Action, Budget, Fault, Output, Permit, bytes_of, digest, text_or_hex};
use jiff::Timestamp;
use redis::{Value, cmd};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Image {
    pub database: i64,
    pub keys: Vec<Saved>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    key: String,
    /// In Base64. None if there was no such key.
    dump: Option<String>,
    /// These are times in milliseconds, by this machine's clock.
    expiry: Option<i64>,
    expiry_after: Option<i64>,
    digest_after: String,
    /// A digest of the key's extras, if the change left it any.
    #[serde(default)]
    extras_after: Option<String>,
    /// For the preview of the undo.
    #[serde(default)]
    glimpse: Option<Snapshot>,
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn digest_extras(extras: &Extras) -> Option<String> {
    let parts: Vec<_> = extras.iter().flat_map(|(name, value)| [name.as_slice(), value.as_bytes()]).collect();
    (!parts.is_empty()).then(|| digest(&parts))
}

impl Saved {
    /// `before` is the key with its dump, if it exists, and `extras` are those that the change will leave it.
    pub fn new(key: &[u8], before: Option<(&Snapshot, Vec<u8>)>, extras: &Extras) -> Self {
        let (before, dump) = before.unzip();
        Self {
            key: text_or_hex(key),
            dump: dump.map(|dump| BASE64.encode(&dump)),
            expiry: before.and_then(|key| key.outline.ttl_ms).map(|ms| now().saturating_add_unsigned(ms)),
            expiry_after: None,
            digest_after: String::new(),
            extras_after: digest_extras(extras),
            glimpse: before.map(|key| key.glimpse(SHOWN_MEMBERS)),
        }
    }

    pub fn key(&self) -> Vec<u8> {
        bytes_of(&self.key)
    }

    /// From the key read whole, and then its PTTL.
    pub fn note_result(&mut self, kind: &Kind, replies: &mut impl Iterator<Item = Value>) -> Result<(), Error> {
        const NO_KEY: i64 = -2;
        let (members, ttl_ms) = (kind.members(next(replies)?)?, next::<i64>(replies)?);
        self.expiry_after = (ttl_ms >= 0).then(|| now().saturating_add(ttl_ms));
        self.digest_after = digest_of(if ttl_ms == NO_KEY { &Kind::None } else { kind }, &members, ttl_ms >= 0);
        Ok(())
    }

    async fn is_as_left(&self, link: &mut Link, key: &Snapshot) -> Result<bool, Error> {
        /// The two clocks, and the time that a reply takes.
        const LEEWAY_MS: u64 = 2000;
        if key.outline.kind == Kind::None && self.expiry_after.is_some_and(|expiry| expiry <= now()) {
            return Ok(true);
        }
        let expiry = key.outline.ttl_ms.map(|ms| now().saturating_add_unsigned(ms));
        Ok(key.digest() == self.digest_after
            && expiry.zip(self.expiry_after).is_none_or(|(is, was)| is.abs_diff(was) <= LEEWAY_MS)
            && key.extras(link, &self.key()).await?.is_some_and(|extras| digest_extras(&extras) == self.extras_after))
    }

    fn ttl_ms(&self) -> Option<u64> {
        self.expiry.map(|expiry| (expiry - now()).max(1) as u64)
    }
}

impl Image {
    /// How each key stands now.
    async fn check(&self, link: &mut Link) -> Result<Vec<Snapshot>, Error> {
        let mut found = Vec::new();
        for saved in &self.keys {
            let key = Snapshot::within(link, &saved.key(), 2).await?;
            if saved.expiry.is_some_and(|expiry| expiry <= now()) {
                return Err(Fault::Rejected(format!("{} would have expired by now", saved.key)).into());
            } else if !saved.is_as_left(link, &key).await? {
                return Err(Fault::Rejected(format!("{} has changed since", saved.key)).into());
            }
            found.push(key);
        }
        Ok(found)
    }

    pub async fn restore(&self, link: &mut Link, budget: &Budget) -> Result<(), Error> {
        let watch = cmd("WATCH").arg(self.keys.iter().map(Saved::key).collect::<Vec<_>>()).take();
        let checked = async { Ok(async { link.ask::<()>(&watch).await.and(self.check(link).await) }.await) };
        budget.limit(checked).await??;
        let command =
            |saved: &Saved| match saved.dump.as_ref().map(|dump| BASE64.decode(dump.as_bytes()).unwrap_or_default()) {
                Some(dump) => {
                    on_key("RESTORE", &saved.key()).arg(saved.ttl_ms().unwrap_or(0)).arg(dump).arg("REPLACE").take()
                }
                None => on_key("UNLINK", &saved.key()),
            };
        let replies = transact(link, self.keys.iter().map(command).collect(), budget).await?;
        replies.into_iter().try_for_each(parse::<()>).map_err(|error| match (Fault::from(error), self.keys.len()) {
            (fault, 1) => fault.into(),
            (fault, _) => Fault::Partial(fault.to_string()).into(),
        })
    }
}

pub struct Undo {
    pub redis: Arc<Redis>,
    pub image: Image,
}

impl Undo {
    fn place(&self) -> crate::topology::Place {
        self.redis.topology.place_of(&self.image.keys.first().map(Saved::key).unwrap_or_default(), self.image.database)
    }
}

#[async_trait]
impl Action for Undo {
    async fn preview(&self, _: &Budget) -> Result<Preview, Fault> {
        let found = on_link!(self.redis.topology, self.place(), |link| self.image.check(link).await);
        let sample = |(saved, now): (&Saved, &Snapshot)| {
            let field =
                |name: &str, before, after| Field { name: name.into(), before: Some(before), after: Some(after) };
            let shown = |key| describe(&self.redis.rules, &saved.key(), key);
            let unseen = if saved.dump.is_some() { "as it was before the change" } else { "absent" };
            let value = field("value", shown(now), saved.glimpse.as_ref().map_or(unseen.into(), shown));
            Sample {
                key: Some(saved.key.clone()),
                fields: vec![value, field("ttl", ttl(now.outline.ttl_ms), ttl(saved.ttl_ms()))],
            }
        };
        let mut impact = impact(self.image.database, Verb::Update, found.len() as u64);
        impact.samples = self.image.keys.iter().zip(&found).map(sample).collect();
        Ok(Preview { impacts: vec![impact], ..Preview::default() })
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        on_link!(self.redis.topology, self.place(), |link| self.image.restore(link, &permit).await);
        Ok(Output::changed(self.image.keys.len() as u64))
    }
}
