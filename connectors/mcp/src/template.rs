//! Fills in the secrets that a setting stands for.

use gaterook_config::mcp::Mcp;
use gaterook_config::{Invalid, Password};
use gaterook_core::{Fault, Secrets};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeMap;

pub struct Revealed(pub BTreeMap<String, SecretString>);

pub fn stands_for(name: &str) -> String {
    format!("${{{name}}}")
}

/// A header that looks secret must not lie in the configuration.
pub fn check_plain(mcp: &Mcp) -> Result<(), Invalid> {
    let is_exposed = |(name, value): &(&String, &String)| {
        gaterook_core::is_sensitive_name(name) && !(value.contains("${") || value.is_empty() || value.starts_with('/'))
    };
    match mcp.variables.iter().chain(&mcp.headers).find(is_exposed) {
        Some((name, _)) => Err(Invalid(format!(
            "{name} would not be kept secret; put it in `mcp.secrets`, and write ${{NAME}} for it"
        ))),
        None => Ok(()),
    }
}

impl Revealed {
    pub async fn of(wanted: &BTreeMap<String, Option<Password>>, secrets: &dyn Secrets) -> Result<Self, Fault> {
        let mut all = BTreeMap::new();
        for (name, password) in wanted.iter().filter_map(|(name, password)| Some((name, password.as_ref()?))) {
            let secret = secrets.reveal(password).await?;
            // A server that is given a database's URL may show the password alone.
            if let Some(inner) = secret.expose_secret().parse::<url::Url>().ok().as_ref().and_then(url::Url::password) {
                secrets.learn(&inner.into())?;
            }
            all.insert(name.clone(), secret);
        }
        Ok(Self(all))
    }

    pub fn fill(&self, text: &str) -> String {
        let mut pieces = text.split("${");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |filled, piece| {
            match piece.split_once('}').and_then(|(name, rest)| Some((self.0.get(name)?, rest))) {
                Some((secret, rest)) => filled + secret.expose_secret() + rest,
                None => filled + "${" + piece,
            }
        })
    }
}
