use crate::{Invalid, Name, Reference, Store};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::str::FromStr;

/// A password, a key or a token, as the configuration gives it.
#[derive(Debug, Clone)]
pub enum Password {
    /// `secret:NAME`, a secret that is in the vault.
    Stored(Name),
    /// Fetched when it is needed.
    Outside(Reference),
    /// The password itself, on its way to the vault. An empty one means that the login needs none.
    Given(SecretString),
}

impl Password {
    pub fn stored(&self) -> Option<&Name> {
        if let Self::Stored(name) = self { Some(name) } else { None }
    }
}

impl FromStr for Password {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match (text.strip_prefix("secret:"), Store::of(text)) {
            (Some(name), _) => name.parse().map(Self::Stored),
            (_, Some(_)) => text.parse().map(Self::Outside),
            _ => Ok(Self::Given(text.into())),
        }
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stored(a), Self::Stored(b)) => a == b,
            (Self::Outside(a), Self::Outside(b)) => a == b,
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
            Self::Outside(reference) => Spelling::Text(reference.to_string()),
            Self::Given(password) => Spelling::Given { given: password.expose_secret().into() },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Spelling::deserialize(deserializer) {
            Ok(Spelling::Text(text)) => text.parse().map_err(de::Error::custom),
            Ok(Spelling::Given { given }) => Ok(Self::Given(given.into())),
            Err(_) => Err(de::Error::custom("a password must be in quotes")),
        }
    }
}
