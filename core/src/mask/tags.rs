//! Keyed tags such as `‹email:k3v9q2m7x4bfa›`, and the way back from one to its value.

use super::{MASKED, SECRET};
use crate::ClientId;
use data_encoding::BASE32_DNSSEC;
use gaterook_config::Path;
use parking_lot::Mutex;
use regex::Regex;
use siphasher::sip::SipHasher13;
use std::collections::{HashMap, VecDeque};
use std::hash::Hasher;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// For each client. The oldest results are forgotten first.
const MAX_REMEMBERED_BYTES: usize = 2 << 20;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// A longer value gets a tag, but no way back.
const MAX_VALUE_BYTES: usize = 1024;

/// A pattern's tags are the same everywhere. A field rule's are its own, so that no pattern can mint one.
pub(super) fn hash(key: &[u8; 16], label: &str, rule: Option<&Path>, value: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new_with_key(key);
    // No text holds these two bytes.
    for part in [label].into_iter().chain(rule.iter().flat_map(|rule| rule.parts()).map(String::as_str)) {
        hasher.write(part.as_bytes());
        hasher.write_u8(0xfe);
    }
    hasher.write_u8(0xff);
    hasher.write(value);
    hasher.finish()
}

pub(super) fn write(label: &str, hash: u64, out: &mut String) {
    out.push('‹');
    out.push_str(label);
    out.push(':');
    out.push_str(BASE32_DNSSEC.encode_mut_str(&hash.to_be_bytes(), &mut [0; 13]));
    out.push('›');
}

/// Each marker in the text, whether a tag or not.
pub fn markers(text: &str) -> impl Iterator<Item = &str> {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("{SECRET}|{MASKED}|‹[a-z0-9_-]+:[0-9a-z]{{13}}›")).expect("a fixed pattern")
    });
    text.contains('‹').then(|| MARKER.find_iter(text)).into_iter().flatten().map(|found| found.as_str())
}

/// The tags in one result, with their values end to end. Far more are given than are ever handed back, so this is
/// quick to fill and slow to search.
#[derive(Clone, Default)]
pub(crate) struct Given {
    values: String,
    tags: Vec<(u64, Range<usize>, Option<Path>)>,
}

/// A tag that a client handed back. Its value is for binding as data, and for nothing else.
#[derive(Clone)]
pub struct Recalled {
    pub marker: String,
    pub value: String,
    /// The field rule that made it, if no pattern did.
    pub rule: Option<Path>,
}

#[derive(Default)]
pub(crate) struct Recall(Mutex<HashMap<ClientId, Memory>>);

#[derive(Default)]
struct Memory {
    results: VecDeque<(Instant, Given)>,
    bytes: usize,
}

impl Given {
    pub(super) fn add(&mut self, hash: u64, value: &str, rule: Option<&Path>) {
        if value.len() <= MAX_VALUE_BYTES && self.bytes() < MAX_REMEMBERED_BYTES / 2 {
            self.tags.push((hash, self.values.len()..self.values.len() + value.len(), rule.cloned()));
            self.values.push_str(value);
        }
    }

    pub fn extend(&mut self, more: &Self) {
        more.tags.iter().for_each(|(hash, range, rule)| self.add(*hash, &more.values[range.clone()], rule.as_ref()));
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.values.len() + size_of_val(self.tags.as_slice())
    }
}

impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} tags", self.tags.len())
    }
}

impl Recall {
    pub fn remember(&self, client: ClientId, mut given: Given) {
        if given.tags.is_empty() {
            return;
        }
        given.tags.shrink_to_fit();
        given.values.shrink_to_fit();
        let mut clients = self.0.lock();
        let memory = clients.entry(client).or_default();
        memory.bytes += given.bytes();
        memory.results.push_back((Instant::now(), given));
        memory.forget(Instant::now());
    }

    pub fn recall(&self, client: ClientId, marker: &str) -> Option<Recalled> {
        let code = marker.strip_suffix('›')?.rsplit_once(':')?.1;
        let wanted = u64::from_be_bytes(BASE32_DNSSEC.decode(code.as_bytes()).ok()?.try_into().ok()?);
        self.0.lock().get(&client)?.results.iter().rev().find_map(|(_, given)| {
            let (_, range, rule) = given.tags.iter().find(|(hash, ..)| *hash == wanted)?;
            Some(Recalled { marker: marker.into(), value: given.values[range.clone()].into(), rule: rule.clone() })
        })
    }

    pub fn tidy(&self, now: Instant) {
        self.0.lock().retain(|_, memory| {
            memory.forget(now);
            !memory.results.is_empty()
        });
    }
}

impl Memory {
    fn forget(&mut self, now: Instant) {
        while let Some((_, given)) =
            self.results.pop_front_if(|(at, _)| self.bytes > MAX_REMEMBERED_BYTES || now > *at + REMEMBERED_FOR)
        {
            self.bytes -= given.bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_back_is_for_one_client_and_is_bounded_in_size_and_time() {
        let (recall, client) = (Recall::default(), ClientId(1));
        let marker = |hash| {
            let mut marker = String::new();
            write("email", hash, &mut marker);
            marker
        };
        for hash in 0..5000 {
            let mut given = Given::default();
            given.add(hash, &format!("{hash:01000}"), None);
            recall.remember(client, given);
        }
        assert_eq!(markers(&format!("a‹b› '{}'", marker(4999))).collect::<Vec<_>>(), [marker(4999)]);
        assert!(recall.recall(client, &marker(4999)).unwrap().value.ends_with("04999"));
        assert!(recall.recall(ClientId(2), &marker(4999)).is_none() && recall.recall(client, &marker(0)).is_none());
        recall.tidy(Instant::now() + REMEMBERED_FOR * 2);
        assert!(recall.recall(client, &marker(4999)).is_none());
    }
}
