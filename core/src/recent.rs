use crate::{Fault, Freshness};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

const KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_ENTRIES: usize = 10_000;

/// What a server's catalogue said a moment ago.
pub struct Recent<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K: Clone + Eq + Hash, V: Clone> Recent<K, V> {
    /// What is known of each key. `ask` gets those that must be asked about, and answers in their order.
    pub async fn recall<F: Future<Output = Result<Vec<V>, Fault>>>(
        &self,
        keys: impl Iterator<Item = K>,
        freshness: Freshness,
        ask: impl FnOnce(Vec<K>) -> F,
    ) -> Result<Vec<(K, V)>, Fault> {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for key in keys {
            match self.0.lock().get(&key).filter(|(_, at)| freshness == Freshness::Recent && at.elapsed() < KEPT_FOR) {
                Some((value, _)) => known.push((key, value.clone())),
                None => unknown.push(key),
            }
        }
        if !unknown.is_empty() {
            let answers = ask(unknown.clone()).await?;
            let mut entries = self.0.lock();
            if entries.len() >= MAX_ENTRIES {
                entries.clear();
            }
            for (key, value) in unknown.into_iter().zip(answers) {
                entries.insert(key.clone(), (value.clone(), Instant::now()));
                known.push((key, value));
            }
        }
        Ok(known)
    }

    pub fn forget(&self, key: &K) {
        self.0.lock().remove(key);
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
