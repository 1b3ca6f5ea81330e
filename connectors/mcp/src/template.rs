//! Fills in the secrets that a setting stands for.

use gaterook_config::mcp::Mcp;
use gaterook_config::{Invalid, Password};
use gaterook_core::{Fault, Secrets};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeMap;

pub struct Revealed(pub BTreeMap<String, SecretString>);

/// A header that looks secret must not lie in the configuration.
pub fn check_plain(mcp: &Mcp) -> Result<(), Invalid> {
    let is_exposed = |(name, value): &(&String, &String)| {
        let is_harmless =
            value.contains("${") || value.starts_with('/') || ["", "true", "false"].contains(&value.as_str());
        gaterook_core::is_sensitive_name(name) && !is_harmless
    };
    match mcp.variables.iter().chain(&mcp.headers).find(is_exposed) {
        Some((name, _)) => Err(Invalid(format!(
            "{name} would not be kept secret; give it with `--secret NAME` or in `mcp.secrets`, and write ${{NAME}} for it"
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

#[cfg(test)]
mod tests {
    use super::*;
    use gaterook_config::{Env, import};

    #[test]
    fn what_is_refused_in_the_clear_is_imported_as_a_secret() {
        let names = "PGPASSWORD SSH_PASSPHRASE MYSQL_PWD DBPASS APITOKEN LICENSEKEY SECRET_KEY_BASE TOKEN2 TOKEN_OLD \
            API_KEYS CLIENT_KEY_DATA AMZ_SIGNATURE sig CVV";
        for name in names.split(' ') {
            let plain = Mcp { variables: [(name.into(), "abc".into())].into(), ..Mcp::default() };
            assert!(check_plain(&plain).unwrap_err().0.contains("--secret"), "{name}");
            let entry = serde_json::json!({"command": "a", "env": {name: "abc", "USE_TOKEN": "true"}});
            let mcp = import::server(&entry, Env::Dev, &mut |_, _| Err(Invalid::new("unset"))).unwrap().mcp;
            assert_eq!((mcp.secrets.len(), check_plain(&mcp).is_ok()), (1, true), "{name}");
        }
    }
}
