//! The levels that bear on a call's limits. The tightest wins, and can be named.

use gaterook_api::LimitView;
use gaterook_config::{Config, Env, Limits, Overrides};

#[derive(Clone)]
pub(crate) struct Levels {
    pub limits: Limits,
    /// Widest first.
    sources: Vec<(String, Overrides)>,
}

impl Levels {
    pub fn policy(config: &Config, env: Env) -> Self {
        let limits = config.policy(env);
        let edited = (format!("{env} policy"), config.policies.get(&env).copied().unwrap_or_default());
        Self { limits, sources: vec![edited, (format!("{env} default"), limits.into())] }
    }

    pub fn and(mut self, source: String, level: Overrides) -> Self {
        self.limits = self.limits.tightened_by(&level);
        self.sources.push((source, level));
        self
    }

    pub fn and_all(self, other: &Self) -> Self {
        other.sources.iter().cloned().fold(self, |levels, (source, level)| levels.and(source, level))
    }

    pub fn view(&self) -> Vec<LimitView> {
        let view = |(key, value): (&str, String)| {
            let source = self.sources.iter().find(|(_, level)| level.sets(key, &self.limits));
            LimitView { key: key.into(), value, source: source.map(|(name, _)| name.clone()).unwrap_or_default() }
        };
        self.limits.entries().into_iter().map(view).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config as Cases, RngSeed};

    /// Each key's values, tightest first. The defaults are among them.
    const LADDERS: [(&str, &[&str]); 13] = [
        ("calls_per_minute", &["1", "60", "120", "999"]),
        ("max_concurrent", &["1", "4", "8", "99"]),
        ("max_rows", &["1", "200", "1000", "9999"]),
        ("max_result_bytes", &["1024", "32768", "99999"]),
        ("timeout", &["1s", "10s", "30s", "9m"]),
        ("write_timeout", &["1s", "1m", "5m", "9m"]),
        ("max_rows_changed", &["1", "100", "1000", "10000", "99999"]),
        ("schema_changes", &["deny", "approval"]),
        ("approval_window", &["1s", "10m", "9h"]),
        ("approval_wait", &["0s", "20s", "45s"]),
        ("mask_personal_data", &["true", "false"]),
        ("undo_window", &["1s", "7days", "30days"]),
        ("max_undo_bytes", &["0", "67108864", "99999999"]),
    ];

    proptest! {
        #![proptest_config(Cases { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() })]

        #[test]
        fn a_policy_may_loosen_and_no_lower_level_can(
            env in proptest::sample::select(Env::ALL),
            rungs in proptest::array::uniform4(proptest::array::uniform13(0..8_usize)),
        ) {
            let [policy, lower @ ..] = rungs.map(|rungs| {
                let mut level = Overrides::default();
                for ((key, ladder), rung) in LADDERS.iter().zip(rungs) {
                    level.set(&format!("{key}={}", ladder.get(rung).unwrap_or(&""))).unwrap();
                }
                level
            });
            let top = Levels::policy(&Config { policies: [(env, policy)].into(), ..Config::default() }, env);
            let all = lower.iter().enumerate().fold(top, |levels, (i, level)| levels.and(format!("level {}", i + 1), *level));

            prop_assert_eq!(all.view().len(), LADDERS.len());
            for (k, limit) in all.view().into_iter().enumerate() {
                let (ladder, default) = (LADDERS[k].1, &Limits::defaults(env).entries()[k].1);
                let top = match rungs[0][k] {
                    rung if rung < ladder.len() => (rung, format!("{env} policy")),
                    _ => (ladder.iter().position(|value| value == default).unwrap(), format!("{env} default")),
                };
                let levels = std::iter::once(top).chain((1..4).map(|i| (rungs[i][k], format!("level {i}"))));
                let (rung, source) = levels.min_by_key(|(rung, _)| *rung).unwrap();
                prop_assert_eq!((limit.value.as_str(), limit.source), (ladder[rung], source));
            }
        }
    }
}
