//! The settings that every kind of server has, checked.

use crate::{Identity, Stream, Target, Tls, TlsMode, Tunnel};
use gaterook_config::{Connection, Invalid, Password, Product, Server, suggest};
use gaterook_core::{Fault, Secrets};
use secrecy::{ExposeSecret, SecretString};
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// What the daemon lends a connector.
#[derive(Clone)]
pub struct Access {
    pub secrets: Arc<dyn Secrets>,
    pub tunnel: Option<Arc<dyn Tunnel>>,
    /// Where the daemon itself listens.
    pub own_port: Option<u16>,
}

pub struct Login {
    pub server: Server,
    pub target: Target,
    /// Empty if the URL names none.
    pub user: String,
    pub tls: Tls,
    pub ca: Option<String>,
    pub client_cert: Option<String>,
    pub connect_timeout: Duration,
    password: Option<Password>,
    client_key: Option<Password>,
    pub access: Access,
}

impl Login {
    pub fn new(server: &Server, connection: &Connection, access: Access) -> Result<Self, Invalid> {
        let option = |key| server.options.get(key).map(String::as_str);
        let mode = connection.tls_mode().parse().map_err(|e: Invalid| e.at("sslmode"))?;
        let connect_timeout = match option("connect_timeout").map_or(Ok(5), str::parse) {
            Ok(seconds @ 1..=300) => Duration::from_secs(seconds),
            _ => return Err(Invalid::new("connect_timeout must be from 1 to 300 seconds")),
        };
        if mode == TlsMode::Prefer && !server.product.is_sql() {
            return Err(Invalid::new(
                "this kind of server cannot be asked whether it has TLS; set sslmode to disable, require or verify-full",
            ));
        }
        let target = match server.product {
            Product::Postgres => Target::of(server, |directory, port| format!("{directory}/.s.PGSQL.{port}")),
            product if server.host.starts_with('/') && ![Product::MySql, Product::Redis].contains(&product) => {
                return Err(Invalid::new("this kind of server has no Unix socket"));
            }
            _ => Target::of(server, |socket, _| socket.into()),
        };
        Ok(Self {
            server: server.clone(),
            target,
            user: server.user.clone().unwrap_or_default(),
            tls: Tls::new(mode, connection.ca.as_deref())?,
            ca: connection.ca.clone(),
            client_cert: connection.client_cert.clone(),
            connect_timeout,
            password: connection.password.clone(),
            client_key: connection.client_key.clone(),
            access,
        })
    }

    /// Refuses any option but these and those that every server takes.
    pub fn taking(self, own: &[&str]) -> Result<Arc<Self>, Invalid> {
        let known = [own, &["connect_timeout", "sslmode", "sslrootcert", "sslcert", "sslkey"]].concat();
        match self.server.options.keys().find(|key| !known.contains(&key.as_str())) {
            // The key is not repeated: it may be the end of a password with an unescaped & in it.
            Some(key) => Err(Invalid(format!(
                "the URL has an option that is not one of {}{}",
                known.join(", "),
                suggest(key, known.clone())
            ))),
            None => Ok(Arc::new(self)),
        }
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.server.options.get(key).map(String::as_str)
    }

    pub async fn dial(&self, target: &Target) -> io::Result<Stream> {
        match &self.access.tunnel {
            Some(tunnel) => tunnel.open(target).await,
            None => target.connect().await,
        }
    }

    pub async fn password(&self) -> Result<Option<SecretString>, Fault> {
        let Some(password) = &self.password else { return Ok(None) };
        self.access.secrets.reveal(password).await.map(Some)
    }

    /// After a refusal: whether the password has changed since it was fetched.
    pub async fn has_newer(&self, refused: &SecretString) -> bool {
        let Some(password) = &self.password else { return false };
        self.access.secrets.instead_of(password, refused).await.is_some()
    }

    /// The host to check a certificate against, if TLS is to be tried.
    pub fn tls_host(&self) -> Option<&str> {
        match &self.target {
            Target::Tcp { host, .. } if self.tls.mode != TlsMode::Disable => Some(host),
            _ => None,
        }
    }

    /// For when the server says that it has no TLS.
    pub fn go_without_tls(&self) -> io::Result<()> {
        match self.tls.mode {
            TlsMode::Disable | TlsMode::Prefer => Ok(()),
            mode => Err(io::Error::other(format!("the server offers no TLS, and sslmode is {mode}"))),
        }
    }

    pub async fn client_key(&self) -> Result<Option<SecretString>, Fault> {
        let Some(key) = &self.client_key else { return Ok(None) };
        self.access.secrets.reveal(key).await.map(Some)
    }

    pub async fn secure(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        crate::tls::handshake(self.tls_config().await?, host, stream).await
    }

    pub async fn tls_config(&self) -> io::Result<rustls::ClientConfig> {
        let key = self.client_key().await.map_err(io::Error::other)?;
        let pair = self.client_cert.as_deref().zip(key.as_ref());
        self.tls.config(pair.map(|(certificate, key)| Identity { certificate, key: key.expose_secret() }))
    }

    /// Logs in, and once more if the password has changed since it was fetched.
    pub async fn attempt<T, F>(&self, open: impl Fn(SecretString) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let Some(which) = &self.password else { return self.bounded(open(SecretString::default())).await };
        let password = self.access.secrets.reveal(which).await?;
        let refusal = match self.bounded(open(password.clone())).await {
            Ok(session) => return Ok(session),
            Err(refusal) => refusal,
        };
        let other = self.access.secrets.instead_of(which, &password).await.ok_or(refusal)?;
        self.bounded(open(other)).await
    }

    /// Makes any failure an outage.
    async fn bounded<T>(&self, open: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let why = match tokio::time::timeout(self.connect_timeout, open).await {
            Ok(Ok(session)) => return Ok(session),
            Ok(Err(Fault::Outage(why))) => why,
            Ok(Err(fault)) => fault.to_string(),
            Err(_) => format!("no answer in {} s", self.connect_timeout.as_secs()),
        };
        Err(Fault::Outage(format!("cannot log in at {}: {why}", self.target)))
    }
}
