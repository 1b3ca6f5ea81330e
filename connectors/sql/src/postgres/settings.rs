use gaterook_config::{Connection, Env, Invalid, Name, Password, Server, suggest};
use gaterook_core::{Fault, Secrets};
use gaterook_net::{Stream, Target, Tls, TlsMode};
use secrecy::SecretString;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const OPTIONS: [&str; 5] = ["application_name", "channel_binding", "connect_timeout", "options", "sslmode"];

/// A connection's settings, checked.
pub struct Settings {
    pub target: Target,
    pub user: String,
    pub connect_timeout: Duration,
    tls: Tls,
    /// What the server is told at start-up. The time zone and date style are left to it.
    parameters: Vec<(&'static str, String)>,
    password: Option<Name>,
    secrets: Arc<dyn Secrets>,
}

impl Settings {
    pub fn new(server: &Server, connection: &Connection, secrets: Arc<dyn Secrets>) -> Result<Self, Invalid> {
        if let Some(key) = server.options.keys().find(|key| !OPTIONS.contains(&key.as_str())) {
            // The key is not repeated: it may be the end of a password with an unescaped & in it.
            let (known, hint) = (OPTIONS.join(", "), suggest(key, OPTIONS));
            return Err(Invalid(format!("the URL has an option that is not one of {known} and sslrootcert{hint}")));
        }
        let option = |key| server.options.get(key).map(String::as_str);
        if !matches!(option("channel_binding"), None | Some("disable" | "prefer")) {
            return Err(Invalid::new("channel_binding cannot be required; use sslmode=verify-full in its place"));
        }
        let mode = match option("sslmode") {
            Some(mode) => mode.parse().map_err(|e: Invalid| e.at("sslmode"))?,
            None if connection.ca.is_some() || (connection.env == Env::Prod && !server.is_local()) => {
                TlsMode::VerifyFull
            }
            None => TlsMode::Prefer,
        };
        let connect_timeout = match option("connect_timeout").map_or(Ok(5), str::parse) {
            Ok(seconds @ 1..=300) => Duration::from_secs(seconds),
            _ => return Err(Invalid::new("connect_timeout must be from 1 to 300 seconds")),
        };
        let user = server.user.clone();
        let user = user.ok_or_else(|| Invalid::new("the URL names no user, as in postgres://app@localhost/shop"))?;
        let mut parameters = vec![
            ("user", user.clone()),
            ("application_name", option("application_name").unwrap_or("gaterook").into()),
            // The lexer depends on these two.
            ("client_encoding", "UTF8".into()),
            ("standard_conforming_strings", "on".into()),
        ];
        parameters.extend(server.database.clone().map(|database| ("database", database)));
        parameters.extend(option("options").map(|options| ("options", options.into())));
        Ok(Self {
            target: Target::of(server, 5432, |directory, port| format!("{directory}/.s.PGSQL.{port}")),
            user,
            connect_timeout,
            tls: Tls::new(mode, connection.ca.as_deref())?,
            parameters,
            password: match &connection.password {
                Some(Password::Stored(name)) => Some(name.clone()),
                _ => None,
            },
            secrets,
        })
    }

    pub fn password(&self) -> Result<SecretString, Fault> {
        self.password.as_ref().map_or(Ok(SecretString::default()), |name| self.secrets.reveal(name))
    }

    /// Reaches the server, with TLS as the mode asks.
    pub async fn dial(&self) -> io::Result<Stream> {
        const SSL_REQUEST: u32 = 80877103;
        let mut stream = self.target.connect().await?;
        let Target::Tcp { host, .. } = &self.target else { return Ok(stream) };
        if self.tls.mode == TlsMode::Disable {
            return Ok(stream);
        }
        stream.write_all(&packet(SSL_REQUEST, &[])).await?;
        match stream.read_u8().await? {
            b'S' => self.tls.handshake(host, stream).await,
            b'N' if self.tls.mode == TlsMode::Prefer => Ok(stream),
            b'N' => Err(io::Error::other(format!("the server offers no TLS, and sslmode is {}", self.tls.mode))),
            _ => Err(io::Error::other("what answers there is not PostgreSQL")),
        }
    }

    pub fn startup_packet(&self) -> Vec<u8> {
        const PROTOCOL_3: u32 = 3 << 16;
        let pairs: String = self.parameters.iter().map(|(key, value)| format!("{key}\0{value}\0")).collect();
        packet(PROTOCOL_3, (pairs + "\0").as_bytes())
    }
}

/// The form of a connection's first message: its length, a code, and a body.
pub fn packet(code: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat()
}
