//! One SSH session to a host whose key is pinned. It is made at the first call, and again once it has dropped.

use async_trait::async_trait;
use gaterook_config::{Connection, Invalid, Server};
use gaterook_core::Fault;
use gaterook_net::{Access, Login, Stream, Target, Tunnel};
use russh::client::{self, Config, Handle, Handler, Msg};
use russh::keys::{Algorithm, HashAlg, PublicKeyOrCertificate};
use russh::{Channel, ChannelMsg};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;

pub type Session = Handle<Pinning>;

pub struct Host {
    pub login: Arc<Login>,
    pub agent: Option<PathBuf>,
    pins: Vec<String>,
    keepalive: Duration,
    session: Mutex<Option<Arc<Session>>>,
}

/// Decides on the server's key, which comes before any credential is sent.
pub struct Pinning {
    pins: Vec<String>,
    /// As `TYPE SHA256:…`.
    shown: Arc<parking_lot::Mutex<Option<String>>>,
}

impl Handler for Pinning {
    type Error = russh::Error;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        let key = key.public_key();
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        *self.shown.lock() = Some(format!("{} {fingerprint}", key.algorithm()));
        Ok(self.pins.iter().any(|pin| pin.rsplit(' ').next() == Some(&fingerprint)))
    }
}

pub fn tunnel(server: &Server, connection: &Connection, access: Access) -> Result<Arc<dyn Tunnel>, Invalid> {
    Ok(Arc::new(Host::new(server, connection, access)?))
}

impl Host {
    pub fn new(server: &Server, connection: &Connection, access: Access) -> Result<Self, Invalid> {
        let (login, pins) =
            (Login::new(server, connection, access)?.taking(&["keepalive"])?, connection.host_keys.clone());
        let is_a_pin = |pin: &String| {
            pin.rsplit(' ').next().and_then(|it| it.strip_prefix("SHA256:")).is_some_and(|it| it.len() == 43)
        };
        let Ok(seconds @ 1..=3600) = login.option("keepalive").map_or(Ok(15), str::parse) else {
            return Err(Invalid::new("keepalive must be from 1 to 3600 seconds"));
        };
        if login.user.is_empty() || server.database.is_some() {
            return Err(Invalid::new("the URL must name a user and no path, as in ssh://deploy@web1"));
        } else if !pins.iter().all(is_a_pin) {
            return Err(Invalid::new("a host key is a fingerprint as `ssh-keygen -l` prints it, starting SHA256:"));
        }
        let (agent, keepalive) = (connection.ssh_agent.clone(), Duration::from_secs(seconds));
        Ok(Self { login, agent, pins, keepalive, session: Mutex::default() })
    }

    /// With the first key that the server showed, if it got that far. It shows one key at a time, so it is asked first
    /// for a type that is pinned, and then for each other type if some pin does not say its own.
    pub async fn greet(&self, pins: &[String]) -> (Result<Session, String>, Option<String>) {
        let is_of = |kind: &Algorithm, key: &str| {
            key.starts_with(if kind.clone().is_rsa() { "ssh-rsa" } else { kind.as_str() })
        };
        let (mut kinds, mut first) = (Config::default().preferred.key.into_owned(), None);
        kinds.sort_by_key(|kind| !pins.iter().any(|pin| is_of(kind, pin)));
        loop {
            let (mut config, shown) = (Config::default(), Arc::<parking_lot::Mutex<Option<String>>>::default());
            (config.preferred.key, config.keepalive_interval, config.keepalive_max) =
                (kinds.clone().into(), Some(self.keepalive), 2);
            let greet = async {
                let stream = self.login.dial(&self.login.target).await.map_err(|cause| cause.to_string())?;
                let pinning = Pinning { pins: pins.to_vec(), shown: shown.clone() };
                client::connect_stream(Arc::new(config), stream, pinning).await.map_err(|cause| cause.to_string())
            };
            let (session, shown) = (greet.await, shown.lock().take());
            first = first.or(shown.clone());
            let tried = kinds.extract_if(.., |kind| shown.as_ref().is_some_and(|key| is_of(kind, key))).count();
            if session.is_ok() || tried == 0 || pins.iter().all(|pin| pin.contains(' ')) {
                return (session, first);
            }
        }
    }

    pub async fn fresh(&self) -> Result<Session, Fault> {
        let open = |password| async move {
            let mut session = match self.greet(&self.pins).await {
                (Ok(session), _) => session,
                (Err(_), Some(key)) if self.pins.is_empty() => {
                    return Err(Fault::Outage(format!(
                        "its host key, {key}, is not pinned yet; see `gaterook connection pin`"
                    )));
                }
                (Err(_), Some(key)) if !self.pins.iter().any(|pin| key.ends_with(pin.as_str())) => {
                    return Err(Fault::Outage(format!("its HOST KEY HAS CHANGED to {key}, so no credential was sent")));
                }
                (Err(why), _) => return Err(Fault::Outage(why)),
            };
            self.log_in(&mut session, &password).await.map(|()| session)
        };
        self.login.attempt(open).await
    }

    /// For a command, or to a target. Opening one does nothing yet, so it is safe to try again on a new session.
    pub async fn channel(&self, to: Option<&Target>) -> Result<Channel<Msg>, Fault> {
        let (mut spent, mut has_failed) = (None::<Arc<Session>>, false);
        loop {
            let (session, is_new) = {
                let mut held = self.session.lock().await;
                match held
                    .take()
                    .filter(|it| !it.is_closed() && spent.as_ref().is_none_or(|spent| !Arc::ptr_eq(spent, it)))
                {
                    Some(session) => (held.insert(session).clone(), false),
                    None => (held.insert(Arc::new(self.fresh().await?)).clone(), true),
                }
            };
            let open = async {
                match to {
                    None => session.channel_open_session().await,
                    Some(Target::Tcp { host, port }) => {
                        session.channel_open_direct_tcpip(host, (*port).into(), "127.0.0.1", 0).await
                    }
                    Some(Target::Unix(path)) => session.channel_open_direct_streamlocal(path).await,
                }
            };
            // An old session that is silent must leave time to make a new one.
            let why = match tokio::time::timeout(self.login.connect_timeout / if is_new { 1 } else { 3 }, open).await {
                Ok(Ok(channel)) => return Ok(channel),
                // A server runs only so many commands on one session. This one lives on until they end.
                Ok(Err(russh::Error::ChannelOpenFailure(_))) if to.is_none() && !is_new => {
                    spent = Some(session);
                    continue;
                }
                Ok(Err(russh::Error::ChannelOpenFailure(why))) => {
                    let what = to.map_or("run a command".into(), |to| format!("reach {to}"));
                    return Err(Fault::Outage(format!("{} answers, but cannot {what} ({why:?})", self.login.target)));
                }
                Ok(Err(cause)) => cause.to_string(),
                Err(_) => "no answer came".into(),
            };
            spent = Some(session);
            if is_new || std::mem::replace(&mut has_failed, true) {
                return Err(Fault::Outage(format!("{}: {why}", self.login.target)));
            }
        }
    }
}

#[async_trait]
impl Tunnel for Host {
    async fn open(&self, target: &Target) -> io::Result<Stream> {
        match self.channel(Some(target)).await {
            Ok(channel) => Ok(Box::new(channel.into_stream())),
            Err(Fault::Outage(why)) => Err(io::Error::other(format!("its bastion: {why}"))),
            Err(fault) => Err(io::Error::other(fault)),
        }
    }

    async fn files(&self) -> io::Result<Stream> {
        let mut channel = self.channel(None).await.map_err(|fault| match fault {
            Fault::Outage(why) => io::Error::other(why),
            fault => io::Error::other(fault),
        })?;
        channel.request_subsystem(true, "sftp").await.map_err(io::Error::other)?;
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Success) => return Ok(Box::new(channel.into_stream())),
                Some(ChannelMsg::Failure) | None => return Err(io::Error::other("its SSH server does not offer SFTP")),
                Some(_) => {}
            }
        }
    }
}
