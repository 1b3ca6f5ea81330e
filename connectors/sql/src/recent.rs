use gaterook_core::Freshness;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

const KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_ENTRIES: usize = 10_000;

/// What a server's catalogue said a moment ago.
pub struct Recent<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    pub fn get(&self, key: &K, freshness: Freshness) -> Option<V> {
        let entries = self.0.lock();
        entries
            .get(key)
            .filter(|(_, at)| freshness == Freshness::Recent && at.elapsed() < KEPT_FOR)
            .map(|(value, _)| value.clone())
    }

    pub fn put(&self, key: K, value: V) {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, (value, Instant::now()));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
