use crate::{Env, Invalid, Period, suggest, words};
use serde::{Deserialize, Serialize};
use std::cmp::{max, min};

words! {
    /// Whether DDL may be proposed at all. Ordered from tightest to loosest, as every limit is.
    SchemaChanges { Deny = "deny", Approval = "approval" }
}

/// Lists each limit once, with the function that picks the tighter of two values.
macro_rules! limits {
    ($(#[doc = $doc:literal] $key:ident: $type:ty, $tighter:path;)+) => {
        /// The limits in force for a call.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Limits { $(#[doc = $doc] pub $key: $type),+ }

        /// The limits that one level of the configuration sets.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Overrides { $(#[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>),+ }

        impl Limits {
            /// Each key, and what it means.
            pub const MEANINGS: &[(&str, &str)] = &[$((stringify!($key), $doc.trim_ascii())),+];

            /// An environment's policy may move a limit either way.
            pub fn replaced_by(self, policy: &Overrides) -> Self {
                Self { $($key: policy.$key.unwrap_or(self.$key)),+ }
            }

            /// Every other level can only tighten it.
            pub fn tightened_by(self, level: &Overrides) -> Self {
                Self { $($key: level.$key.map_or(self.$key, |value| $tighter(self.$key, value))),+ }
            }

            /// Each key with its value, for people to read.
            pub fn entries(&self) -> Vec<(&'static str, String)> {
                vec![$((stringify!($key), self.$key.to_string())),+]
            }
        }

        impl Overrides {
            /// Whether this level gives `key` the value that it has in `limits`.
            pub fn sets(&self, key: &str, limits: &Limits) -> bool {
                $((key == stringify!($key) && self.$key == Some(limits.$key)))||+
            }

            /// The keys for which this level asks more than `above` allows.
            pub fn looser_than(&self, above: &Limits) -> Vec<&'static str> {
                let keys = [$(self.$key.filter(|own| $tighter(above.$key, *own) != *own).map(|_| stringify!($key))),+];
                keys.into_iter().flatten().collect()
            }

            /// Takes `key=value` as typed on a command line. An empty value unsets the key.
            pub fn set(&mut self, setting: &str) -> Result<(), Invalid> {
                let (key, value) = setting.split_once('=').ok_or_else(|| Invalid::new("expected KEY=VALUE"))?;
                match (key.trim(), value.trim()) {
                    $(
                        (stringify!($key), "") => self.$key = None,
                        (stringify!($key), value) => {
                            self.$key = Some(value.parse().map_err(|cause| Invalid(format!("{key}: {cause}")))?);
                        }
                    )+
                    _ => {
                        let keys = [$(stringify!($key)),+];
                        return Err(Invalid(format!("the limits are {}{}", keys.join(", "), suggest(key, keys))));
                    }
                }
                Ok(())
            }
        }

        impl From<Limits> for Overrides {
            fn from(limits: Limits) -> Self {
                Self { $($key: Some(limits.$key)),+ }
            }
        }
    };
}

limits! {
    /// How many calls each client may make in a minute.
    calls_per_minute: u32, min;
    /// How many calls run at once on each connection. More queue until their deadline.
    max_concurrent: u32, min;
    /// The most rows in a result.
    max_rows: u32, min;
    /// The most bytes in a result.
    max_result_bytes: u32, min;
    /// How long a read may run.
    timeout: Period, min;
    /// How long a change may run.
    write_timeout: Period, min;
    /// How many rows one action may change beyond those that were reviewed.
    max_rows_changed: u32, min;
    /// Whether a schema change can be proposed: approval, or deny.
    schema_changes: SchemaChanges, min;
    /// How long a request may wait for a decision.
    approval_window: Period, min;
    /// How long a call is held before it answers "pending".
    approval_wait: Period, min;
    /// Whether email addresses, phone numbers, cards and IBANs are masked.
    mask_personal_data: bool, max;
    /// How long a change can be undone for.
    undo_window: Period, min;
    /// The most bytes of old values that are kept to undo one change.
    max_undo_bytes: u32, min;
}

impl Limits {
    pub fn defaults(env: Env) -> Self {
        let dev = Self {
            calls_per_minute: 120,
            max_concurrent: 8,
            max_rows: 1000,
            max_result_bytes: 32768,
            timeout: Period::seconds(30),
            write_timeout: Period::seconds(300),
            max_rows_changed: 10_000,
            schema_changes: SchemaChanges::Approval,
            approval_window: Period::seconds(600),
            approval_wait: Period::seconds(20),
            mask_personal_data: false,
            undo_window: Period::hours(7 * 24),
            max_undo_bytes: 64 << 20,
        };
        match env {
            Env::Dev => dev,
            Env::Stage => Self { max_rows_changed: 1000, ..dev },
            Env::Prod => Self {
                calls_per_minute: 60,
                max_concurrent: 4,
                max_rows: 200,
                timeout: Period::seconds(10),
                write_timeout: Period::seconds(60),
                max_rows_changed: 100,
                schema_changes: SchemaChanges::Deny,
                mask_personal_data: true,
                ..dev
            },
        }
    }
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let (instant, day) = ("1ms".parse()?, Period::hours(24));
        within("calls_per_minute", self.calls_per_minute, 1, 1_000_000_000)?;
        within("max_concurrent", self.max_concurrent, 1, 256)?;
        within("max_rows", self.max_rows, 1, 1_000_000)?;
        within("max_result_bytes", self.max_result_bytes, 1024, 4 << 20)?;
        within("max_rows_changed", self.max_rows_changed, 1, u32::MAX)?;
        within("max_undo_bytes", self.max_undo_bytes, 0, 512 << 20)?;
        within("timeout", self.timeout, instant, day)?;
        within("write_timeout", self.write_timeout, instant, day)?;
        within("approval_window", self.approval_window, Period::seconds(1), day)?;
        // Several AI apps give up on a call after a minute.
        within("approval_wait", self.approval_wait, Period::seconds(0), Period::seconds(45))
    }
}

fn within<T: Ord + std::fmt::Display>(key: &str, value: Option<T>, least: T, most: T) -> Result<(), Invalid> {
    match value {
        Some(value) if value < least || value > most => {
            Err(Invalid(format!("{key} must be from {least} to {most}, not {value}")))
        }
        _ => Ok(()),
    }
}
