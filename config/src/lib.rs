//! The declarative model: what an operator can configure, its defaults, and how a file becomes it.

mod address;
mod file;
pub mod http;
pub mod import;
mod kind;
pub mod kubernetes;
mod limits;
pub mod logs;
pub mod mcp;
mod model;
mod moment;
mod name;
pub mod openapi;
mod password;
mod path;
mod period;
#[cfg(test)]
mod property_tests;
mod reference;
mod services;
mod spellings;
pub mod ssh;
mod telemetry;

pub use address::{Address, Product, Server};
pub use file::{bare, read_text};
pub use kind::Kind;
pub use limits::{Limits, Overrides, SchemaChanges};
pub use model::{AuditSettings, Config, Connection, Endpoint, Env, Mode, command_line};
pub use moment::{moment, since_1970};
pub use name::{Name, ToolRef, suggest};
pub use password::Password;
pub use path::Path;
pub use period::Period;
pub use reference::{Reference, Store};
pub use services::{Holder, Notify, Use, VaultLogin};
pub use telemetry::{Export, Metrics};

/// Why some configuration was refused. It never holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Says where in the configuration the fault is.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// Stores a type as the text that its `Display` writes and its `FromStr` reads.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Defines an enum whose variants are spelled the same in files, in JSON and on the command line.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $type:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type { $($(#[$doc])* $variant),+ }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::ALL.iter().copied().find(|word| word.as_str() == text).ok_or_else(|| {
                    let hint = $crate::suggest(text, Self::WORDS.iter().copied());
                    $crate::Invalid(format!("expected one of {}{hint}", Self::WORDS.join(", ")))
                })
            }
        }

        $crate::serde_as_text!($type);
    };
}
