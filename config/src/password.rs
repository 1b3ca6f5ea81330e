use crate::{Invalid, Name};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A connection's `password` or `client_key`.
#[derive(Debug, Clone)]
pub enum Password {
    /// `secret:NAME`, a secret that is in the vault.
    Stored(Name),
    /// The password itself, on its way to the vault. An empty one means that the login needs none.
    Given(SecretString),
}

impl Password {
    pub fn stored(&self) -> Option<&Name> {
        if let Self::Stored(name) = self { Some(name) } else { None }
    }

    fn from_text(text: String) -> Result<Self, Invalid> {
        const OUTSIDE_STORES: [&str; 5] = ["env:", "file:", "vault://", "aws-sm://", "gcp-sm://"];
        if let Some(name) = text.strip_prefix("secret:") {
            return name.parse().map(Self::Stored);
        }
        match OUTSIDE_STORES.iter().find(|prefix| text.starts_with(**prefix)) {
            Some(prefix) => Err(Invalid(format!(
                "{prefix} references are not supported; if the password really starts so, put it in the URL"
            ))),
            None => Ok(Self::Given(text.into())),
        }
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stored(a), Self::Stored(b)) => a == b,
            (Self::Given(a), Self::Given(b)) => a.expose_secret() == b.expose_secret(),
            _ => false,
        }
    }
}

/// A given password travels as `{"given": …}`, so that one which looks like a reference is not taken for one.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Given { given: String },
}

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Stored(name) => Spelling::Text(format!("secret:{name}")),
            Self::Given(password) => Spelling::Given { given: password.expose_secret().into() },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Spelling::deserialize(deserializer) {
            Ok(Spelling::Text(text)) => Self::from_text(text).map_err(de::Error::custom),
            Ok(Spelling::Given { given }) => Ok(Self::Given(given.into())),
            Err(_) => Err(de::Error::custom("a password must be in quotes")),
        }
    }
}
