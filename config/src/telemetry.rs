//! Where the audit is exported to, and where metrics are served.

use crate::{Connection, Env, Invalid, Password};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use url::Url;

/// The daemon sets these itself.
const OWN_HEADERS: [&str; 6] =
    ["connection", "content-encoding", "content-length", "content-type", "host", "transfer-encoding"];

/// A collector that takes OTLP logs over HTTP.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub url: String,
    /// The certificates to trust, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Headers whose values are kept as passwords are.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_headers: BTreeMap<String, Option<Password>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    /// Without it, none are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<SocketAddr>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_remote: bool,
}

impl Export {
    /// Where to post. A URL with no path gets the protocol's own.
    pub fn logs_url(&self) -> Result<Url, Invalid> {
        let mut url =
            Url::parse(&self.url).map_err(|_| Invalid::new("`url` must be like https://otel.internal:4318"))?;
        if !crate::services::is_private(&url) {
            return Err(Invalid::new("`url` must be https, or http on this machine, and hold no password"));
        } else if !url.username().is_empty() || url.query().is_some() || url.fragment().is_some() {
            return Err(Invalid::new("`url` takes no user, query or fragment; put a credential in `secret_headers`"));
        } else if url.path() == "/" {
            url.set_path("/v1/logs");
        }
        Ok(url)
    }

    /// The collector as a server to log in to, so that TLS and the outbound guard treat it like any other.
    pub fn connection(&self) -> Result<Connection, Invalid> {
        let server = self.logs_url()?.origin().ascii_serialization().parse()?;
        Ok(Connection { ca: self.ca.clone(), ..Connection::new(server, Env::Prod) })
    }

    /// All that decides who receives its secrets. This text is a stored format.
    pub(crate) fn destination(&self) -> String {
        let origin = self.logs_url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        format!("collector\0{origin}\0{}", self.ca.as_deref().unwrap_or_default())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if self.logs_url()?.scheme() == "http" && self.ca.is_some() {
            return Err(Invalid::new("`ca` goes only with an https URL"));
        }
        let mut seen = BTreeSet::new();
        for name in self.headers.keys().chain(self.secret_headers.keys()).map(|name| name.to_lowercase()) {
            if !(1..=48).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(Invalid::new("a header's name is 1 to 48 letters, digits, - and _"));
            } else if OWN_HEADERS.contains(&name.as_str()) {
                return Err(Invalid(format!("the header `{name}` is set by the daemon")));
            } else if !seen.insert(name.clone()) {
                return Err(Invalid(format!("the header `{name}` is given twice")));
            }
        }
        let is_credential = |name: &&String| {
            ["auth", "key", "token", "secret", "password", "cookie"]
                .iter()
                .any(|word| name.to_lowercase().contains(word))
        };
        if let Some(name) = self.headers.keys().find(is_credential) {
            return Err(Invalid(format!("`{name}` looks like a credential; put it in `secret_headers`")));
        }
        let given = self.secret_headers.iter().filter_map(|(name, value)| match value {
            Some(Password::Given(value)) => Some((name, value.expose_secret())),
            _ => None,
        });
        let mut values = self.headers.iter().map(|(name, value)| (name, value.as_str())).chain(given);
        match values.find(|(_, value)| value.is_empty() || !value.bytes().all(|byte| (b' '..=b'~').contains(&byte))) {
            Some((name, _)) => Err(Invalid(format!("the value of `{name}` must be one line of ASCII, and not empty"))),
            None => Ok(()),
        }
    }
}

impl Metrics {
    pub fn validate(&self) -> Result<(), Invalid> {
        match self.listen {
            Some(address) if address.port() == 0 => Err(Invalid::new("metrics.listen needs a port other than 0")),
            Some(address) if !address.ip().is_loopback() && !self.allow_remote => Err(Invalid::new(
                "metrics.listen is not a loopback address, and metrics have no login or TLS; \
                 to serve them to the network all the same, add allow_remote = true",
            )),
            _ => Ok(()),
        }
    }
}
