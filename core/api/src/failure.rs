use gaterook_config::{Invalid, Name, suggest};
use serde::{Deserialize, Serialize};

/// Why an operator's request was not carried out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The command line lacks something.
    Usage,
    /// What was given is malformed or breaks a rule.
    Invalid,
    NotFound,
    /// The thing is no longer in the state that the request needs.
    Conflict,
    /// By policy or authentication.
    Refused,
    Locked,
    NotRunning,
    /// The store or an upstream system failed.
    Failed,
}

impl FailureKind {
    pub fn because(self, message: impl ToString) -> Failure {
        Failure { kind: self, message: message.to_string() }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Invalid | Self::NotFound | Self::Conflict | Self::Failed => 1,
            Self::Usage => 2,
            Self::Refused => 3,
            Self::Locked | Self::NotRunning => 4,
        }
    }
}

impl Failure {
    pub fn locked() -> Self {
        FailureKind::Locked.because("the Gaterook daemon is locked; the operator opens it with `gaterook unlock`")
    }

    pub fn missing<'a>(kind: &str, name: &Name, known: impl Iterator<Item = &'a Name>) -> Self {
        let hint = suggest(name.as_str(), known.map(Name::as_str));
        FailureKind::NotFound.because(format!("there is no {kind} `{name}`{hint}"))
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        FailureKind::Invalid.because(invalid)
    }
}
