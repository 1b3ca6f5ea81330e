//! Whether a call runs, waits or is refused. A pure function.

use crate::Effect;
use gaterook_api::{Class, Rule, Verdict};
use gaterook_config::{Env, Mode, SchemaChanges};

/// All that the decision depends on, apart from the action's class.
#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub client_valid: bool,
    /// The endpoint or the connection.
    pub paused: bool,
    pub unreviewed: bool,
    pub endpoint_env: Env,
    pub connection_env: Env,
    pub read_only: bool,
    pub mode: Mode,
    pub effect: Effect,
    pub schema_changes: SchemaChanges,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    pub rule: Rule,
}

impl Standing {
    /// The rule that refuses every call, whatever its class. A barred call does not even reach the catalogue.
    pub fn barred(&self) -> Option<Rule> {
        if !self.client_valid {
            Some(Rule::ClientInvalid)
        } else if self.mode == Mode::Off {
            Some(Rule::ModeOff)
        } else if (self.endpoint_env == Env::Prod) != (self.connection_env == Env::Prod) {
            Some(Rule::ProdSeparation)
        } else if self.read_only && (self.effect.only_changes() || self.mode == Mode::Bypass) {
            Some(Rule::ReadOnlyEndpoint)
        } else if self.unreviewed {
            Some(Rule::Unreviewed)
        } else if self.paused {
            Some(Rule::Paused)
        } else {
            None
        }
    }
}

/// `probes_masked` is as in [`crate::Plan`].
pub fn decide(standing: &Standing, class: Class, probes_masked: bool) -> Decision {
    let refusal = standing.barred().or(match class {
        Class::Read => None,
        Class::Forbidden => Some(Rule::Forbidden),
        Class::Unverified if probes_masked => None,
        _ if standing.read_only => Some(Rule::ReadOnlyEndpoint),
        Class::Schema if standing.schema_changes == SchemaChanges::Deny => Some(Rule::SchemaDenied),
        Class::Write | Class::Schema if standing.effect == Effect::Reads => Some(Rule::ReadingTool),
        Class::Unverified | Class::Write | Class::Schema => None,
    });
    let (verdict, rule) = match (refusal, standing.mode) {
        (Some(rule), _) => (Verdict::Refuse, rule),
        (None, Mode::Off) => (Verdict::Refuse, Rule::ModeOff),
        (None, Mode::ReadOnly) if class == Class::Read => (Verdict::Run, Rule::ModeReadOnly),
        (None, Mode::ReadOnly) => (Verdict::Review, Rule::ModeReadOnly),
        (None, Mode::Approval) => (Verdict::Review, Rule::ModeApproval),
        (None, Mode::Bypass) => (Verdict::Run, Rule::ModeBypass),
    };
    Decision { verdict, rule }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    /// The rules as the manual tabulates them. Columns: read, masked filter, unverified, write, schema, forbidden.
    #[rustfmt::skip]
    const TABLE: [(&str, &str); 8] = [
        ("off",                "no     no     no     no     no     no"),
        ("read-only",          "run    review review review review no"),
        ("approval",           "review review review review review no"),
        ("bypass",             "run    run    run    run    run    no"),
        ("read-only endpoint", "-      -      no     no     no     no"),
        ("reading tool",       "-      -      -      no     no     no"),
        ("schema denied",      "-      -      -      -      no     no"),
        ("barred",             "no     no     no     no     no     no"),
    ];
    const COLUMNS: [Class; 6] =
        [Class::Read, Class::Unverified, Class::Unverified, Class::Write, Class::Schema, Class::Forbidden];

    fn by_table(standing: &Standing, column: usize) -> Verdict {
        let cell =
            |row: &str| TABLE.iter().find(|(name, _)| *name == row).unwrap().1.split_whitespace().nth(column).unwrap();
        let one_is_prod =
            [standing.endpoint_env, standing.connection_env].iter().filter(|env| **env == Env::Prod).count() == 1;
        let unfit = standing.read_only && (standing.mode == Mode::Bypass || standing.effect == Effect::Changes);
        let vetoes = [
            ("barred", !standing.client_valid || standing.paused || one_is_prod || unfit),
            ("read-only endpoint", standing.read_only),
            ("reading tool", standing.effect == Effect::Reads),
            ("schema denied", standing.schema_changes == SchemaChanges::Deny),
        ];
        match cell(standing.mode.as_str()) {
            _ if vetoes.iter().any(|(row, applies)| *applies && cell(row) == "no") => Verdict::Refuse,
            "no" => Verdict::Refuse,
            verdict => verdict.parse().unwrap(),
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_decision_is_the_tables(
            (client_valid, paused, read_only) in (proptest::bool::weighted(0.9), proptest::bool::weighted(0.1), any::<bool>()),
            (endpoint_env, connection_env) in (select(Env::ALL), select(Env::ALL)),
            (mode, schema_changes) in (select(Mode::ALL), select(SchemaChanges::ALL)),
            effect in select(&[Effect::Reads, Effect::Changes][..]),
            column in 0..COLUMNS.len(),
        ) {
            let standing = Standing { client_valid, paused, unreviewed: false, endpoint_env, connection_env, read_only, mode, effect, schema_changes };
            prop_assert_eq!(decide(&standing, COLUMNS[column], column == 1).verdict, by_table(&standing, column));
        }
    }
}
