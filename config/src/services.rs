//! The daemon's own ways out, and every place in the configuration that can hold a secret.

use crate::{Config, Invalid, Password, Store};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

/// How the daemon tells of a request that waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    /// A program and its arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Whoever has such a URL can post to it, so it is kept as a password is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Password>,
}

/// A Vault or OpenBao server, with a token or an AppRole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultLogin {
    pub address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The certificates to trust, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Password>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_id: Option<Password>,
    /// Where AppRole is mounted, if not at `approle`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approle_mount: Option<String>,
}

/// A key of the configuration that can hold a secret.
pub struct Holder<'a> {
    /// Its table, as in `connections.shop`.
    pub place: String,
    /// What a secret that is given there is stored as.
    pub name: String,
    /// All that decides who receives it. This text is a stored format.
    pub destination: String,
    pub password: &'a mut Option<Password>,
}

/// A holder that holds something.
pub struct Use {
    pub place: String,
    pub destination: String,
    pub password: Password,
}

impl Config {
    /// Only the daemon's own ways out.
    pub fn services(&self) -> Self {
        Self { audit: self.audit.clone(), notify: self.notify.clone(), vault: self.vault.clone(), ..Self::default() }
    }

    pub fn uses(&self) -> Vec<Use> {
        let mut copy = Self { connections: self.connections.clone(), ..self.services() };
        let held =
            |Holder { place, destination, password, .. }| Some(Use { place, destination, password: password.take()? });
        copy.holders().into_iter().filter_map(held).collect()
    }

    pub fn holders(&mut self) -> Vec<Holder<'_>> {
        let mut holders = Vec::new();
        // Whoever controls a bastion decides where the traffic goes.
        let route =
            |to| self.bastions(to).map(|(_, bastion)| format!("\0{}", bastion.destination())).collect::<String>();
        let routes: Vec<_> = self.connections.values().map(route).collect();
        let mut add = |place: &str, name: String, destination: &str, password| {
            holders.push(Holder { place: place.into(), name, destination: destination.into(), password });
        };
        for ((name, connection), route) in self.connections.iter_mut().zip(routes) {
            let (place, destination) = (format!("connections.{name}"), connection.destination() + &route);
            add(&place, name.to_string(), &destination, &mut connection.password);
            add(&place, format!("{name}_client-key"), &destination, &mut connection.client_key);
            for (key, secret) in &mut connection.mcp.secrets {
                add(&place, format!("{name}_{}", key.to_lowercase()), &destination, secret);
            }
        }
        if let Some(export) = self.audit.as_mut().and_then(|audit| audit.export.as_mut()) {
            let destination = export.destination();
            for (header, secret) in &mut export.secret_headers {
                add("audit.export", format!("audit-export_{}", header.to_lowercase()), &destination, secret);
            }
        }
        if let Some(notify) = &mut self.notify {
            add("notify", "notify-webhook".into(), "webhook", &mut notify.webhook);
        }
        if let Some(VaultLogin { address, ca, token, secret_id, .. }) = &mut self.vault {
            let destination = format!("vault\0{address}\0{}", ca.as_deref().unwrap_or_default());
            add("vault", "vault-token".into(), &destination, token);
            add("vault", "vault-secret-id".into(), &destination, secret_id);
        }
        holders
    }
}

/// Nobody can overhear what is sent there, and the URL itself can be shown.
pub(crate) fn is_private(url: &Url) -> bool {
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    url.password().is_none() && (url.scheme() == "https" || url.scheme() == "http" && is_local)
}

impl Notify {
    pub fn validate(&self) -> Result<(), Invalid> {
        let is_http = |url: &str| Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        if self.command.first().is_some_and(|program| !program.starts_with('/')) {
            return Err(Invalid::new("notify.command must start with a program's whole path, as in /usr/bin/wall"));
        } else if matches!(&self.webhook, Some(Password::Given(url)) if !is_http(url.expose_secret())) {
            return Err(Invalid::new("notify.webhook must be an https or http URL"));
        }
        Ok(())
    }
}

impl VaultLogin {
    pub fn proof(&self) -> Option<&Password> {
        self.token.as_ref().or(self.secret_id.as_ref())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let is_in_vault =
            |secret: &Option<Password>| matches!(secret, Some(Password::Outside(it)) if it.store == Store::Vault);
        if !Url::parse(&self.address).is_ok_and(|url| is_private(&url)) {
            Err(Invalid::new("Vault's address must be an https URL, or http on this machine"))
        } else if self.token.is_some() == self.role_id.is_some() || (self.secret_id.is_some() && self.role_id.is_none())
        {
            Err(Invalid::new("Vault needs either a `token`, or a `role_id` with its `secret_id`"))
        } else if is_in_vault(&self.token) || is_in_vault(&self.secret_id) {
            Err(Invalid::new("the login to Vault cannot be kept in Vault"))
        } else {
            Ok(())
        }
    }
}
