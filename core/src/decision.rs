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
        } else if self.read_only && (self.effect == Effect::Changes || self.mode == Mode::Bypass) {
            Some(Rule::ReadOnlyEndpoint)
        } else if self.paused {
            Some(Rule::Paused)
        } else {
            None
        }
    }
}

pub fn decide(standing: &Standing, class: Class) -> Decision {
    let refusal = standing.barred().or(match class {
        Class::Read => None,
        Class::Forbidden => Some(Rule::Forbidden),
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
