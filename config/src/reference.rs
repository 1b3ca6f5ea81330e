//! A secret that is kept elsewhere. No error here repeats the text, which may be a password that only looks like one.

use crate::{Invalid, serde_as_text, words};
use std::fmt;
use std::str::FromStr;

words! {
    Store { Env = "env:", File = "file:", Vault = "vault://", Aws = "aws-sm://", Google = "gcp-sm://" }
}

/// Written `STORE PATH?version=V&region=R#KEY`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub store: Store,
    pub path: String,
    pub version: Option<String>,
    pub region: Option<String>,
    /// Of a secret that is a JSON object.
    pub key: Option<String>,
}

impl Store {
    pub fn of(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|store| text.starts_with(store.as_str()))
    }

    fn example(self) -> &'static str {
        match self {
            Self::Env => "env:SHOP_PASSWORD",
            Self::File => "file:/whole/path",
            Self::Vault => "vault://secret/shop?version=2#password",
            Self::Aws => "aws-sm://prod/shop?region=eu-west-1&version=AWSPREVIOUS#password",
            Self::Google => "gcp-sm://PROJECT/SECRET?version=2#password",
        }
    }
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let store =
            Store::of(text).ok_or_else(|| Invalid::new("expected env:, file:, vault://, aws-sm:// or gcp-sm://"))?;
        let malformed = || {
            Invalid(format!(
                "expected a reference like {}; if the password really starts so, put it in the URL",
                store.example()
            ))
        };
        let rest = &text[store.as_str().len()..];
        let (rest, key) = rest.split_once('#').map_or((rest, None), |(rest, key)| (rest, Some(key.to_owned())));
        let (path, options) = rest.split_once('?').unwrap_or((rest, ""));
        let path = if store == Store::File { path.strip_prefix("//").unwrap_or(path) } else { path };
        let mut reference = Self { store, path: path.into(), version: None, region: None, key };

        let is_made_of = |text: &str, marks: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (place, value) = match (option.split_once('=').filter(|(_, value)| is_made_of(value, "-_")), store) {
                (Some(("version", value)), Store::Vault | Store::Aws | Store::Google) => {
                    (&mut reference.version, value)
                }
                (Some(("region", value)), Store::Aws | Store::Google) => (&mut reference.region, value),
                _ => return Err(malformed()),
            };
            *place = Some(value.into());
        }
        let parts: Vec<_> = path.split('/').collect();
        let is_a_path = match store {
            Store::Env => is_made_of(path, "_"),
            Store::File => path.starts_with('/') && !path.contains(char::is_control),
            Store::Vault => {
                parts.len() > 1 && parts.iter().all(|part| is_made_of(part, "-_.@+ ") && !part.starts_with(".."))
            }
            Store::Aws => is_made_of(path, "/_+=.@-:!"),
            Store::Google => parts.len() == 2 && parts.iter().all(|part| is_made_of(part, "-_:")),
        };
        if is_a_path && reference.key.as_deref() != Some("") && text.len() <= 2048 {
            Ok(reference)
        } else {
            Err(malformed())
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.store, self.path)?;
        let options = [("region", &self.region), ("version", &self.version)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)));
        options.zip(['?', '&']).try_for_each(|((name, value), mark)| write!(f, "{mark}{name}={value}"))?;
        self.key.iter().try_for_each(|key| write!(f, "#{key}"))
    }
}

serde_as_text!(Reference);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_reads_back_and_a_bad_one_is_not_repeated() {
        for text in Store::ALL
            .iter()
            .map(|store| store.example())
            .chain(["aws-sm://arn:aws:secretsmanager:eu-west-1:1:secret:rds!db-1"])
        {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), text);
        }
        for text in [
            "env:can-ary",
            "file:canary",
            "env:CANARY?version=1",
            "vault://canary",
            "vault://a/../canary",
            "gcp-sm://a/b?canary=1",
        ] {
            assert!(!text.parse::<Reference>().unwrap_err().0.to_lowercase().contains("ary"), "{text}");
        }
    }
}
