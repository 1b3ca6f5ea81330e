//! One connection to one server. Only one call uses it at a time, and dropping it closes it.

use gaterook_core::Fault;
use gaterook_net::{Login, Meter, Target};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, Value, cmd};
use secrecy::{ExposeSecret, SecretString};
use std::collections::HashMap;
use tokio_util::task::AbortOnDropHandle;

/// The most that one exchange may bring.
const MAX_REPLY_BYTES: usize = 32 << 20;
pub const TOO_MUCH: &str = "its members are too large to fetch: over 32 MiB at once";

pub struct Link {
    connection: MultiplexedConnection,
    meter: Meter,
    _driver: AbortOnDropHandle<()>,
    /// What HELLO said. A server older than 6 says nothing.
    hello: HashMap<String, Value>,
}

#[derive(Debug)]
pub enum Error {
    /// The key is on this other node.
    Moved(String),
    /// The link is dead, or its server is no longer the one to ask.
    Lost(String),
    Fault(Fault),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Moved(_) => Self::Outage("the cluster is moving keys; try again".into()),
            Error::Lost(why) => Self::Outage(why),
            Error::Fault(fault) => fault,
        }
    }
}

impl Link {
    pub async fn open(
        login: &Login,
        target: &Target,
        database: i64,
        password: Option<SecretString>,
    ) -> Result<Self, Fault> {
        let outage = |cause: &dyn std::fmt::Display| Fault::Outage(cause.to_string());
        let mut stream = login.dial(target).await.map_err(|cause| outage(&cause))?;
        if let (Target::Tcp { host, .. }, Some(_)) = (target, login.tls_host()) {
            stream = login.secure(host, stream).await.map_err(|cause| outage(&cause))?;
        }
        let mut info = RedisConnectionInfo::default().set_db(database).set_skip_set_lib_name();
        if let Some(password) = password.filter(|it| !it.expose_secret().is_empty() || !login.user.is_empty()) {
            info = info.set_password(password.expose_secret());
            if !login.user.is_empty() {
                info = info.set_username(&login.user);
            }
        }
        let ((stream, meter), config) =
            (Meter::on(stream, MAX_REPLY_BYTES), AsyncConnectionConfig::new().set_response_timeout(None));
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&info, stream, config).await.map_err(|cause| outage(&cause))?;
        let mut link =
            Self { connection, meter, _driver: AbortOnDropHandle::new(tokio::spawn(driver)), hello: HashMap::new() };
        match link.ask(cmd("HELLO").arg(2).arg("SETNAME").arg("gaterook")).await {
            Ok(hello) => link.hello = hello,
            Err(Error::Fault(Fault::Rejected(_))) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(link)
    }

    pub fn fact(&self, name: &str) -> String {
        self.hello.get(name).and_then(|value| parse(value.clone()).ok()).unwrap_or_default()
    }

    pub async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Error> {
        parse(self.all([command.clone()]).await?.pop().unwrap_or_default())
    }

    /// In one round trip. An error that the server answers with stays among the replies.
    pub async fn all(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>, Error> {
        let mut pipeline = Pipeline::new();
        commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        self.meter.take();
        self.connection.send_packed_commands(&pipeline, 0, pipeline.len()).await.map_err(|cause| {
            match self.meter.is_over() {
                true => Fault::Rejected(TOO_MUCH.into()).into(),
                false => Error::Lost(cause.to_string()),
            }
        })
    }
}

pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T, Error> {
    let Value::ServerError(error) = &reply else {
        // The library's own message would repeat the reply.
        return T::from_redis_value(reply)
            .map_err(|_| Fault::Rejected("the server's answer has an unexpected form".into()).into());
    };
    let words = format!("{} {}", error.code(), error.details().unwrap_or_default());
    Err(match error.code() {
        "MOVED" => Error::Moved(words.rsplit(' ').next().unwrap_or_default().into()),
        "ASK" | "TRYAGAIN" => {
            Fault::Rejected("the key is being moved to another node; try again shortly".into()).into()
        }
        "NOAUTH" | "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" | "BUSY" | "READONLY" => Error::Lost(words),
        _ => Fault::Rejected(words).into(),
    })
}

/// The next of several replies.
pub fn next<T: FromRedisValue>(replies: &mut impl Iterator<Item = Value>) -> Result<T, Error> {
    parse(replies.next().unwrap_or_default())
}

pub fn on_key(name: &str, key: &[u8]) -> Cmd {
    let mut command = Cmd::new();
    name.split(' ').for_each(|word| _ = command.arg(word));
    command.arg(key).take()
}

/// Whether the login may run a command. It is only queued, and then dropped.
pub async fn may(link: &mut Link, command: Cmd) -> Result<Result<(), String>, Error> {
    // Were MULTI refused, the command would run.
    link.ask::<()>(&cmd("MULTI")).await?;
    Ok(match link.all([command, cmd("DISCARD")]).await?.first() {
        Some(Value::ServerError(error)) if error.code() != "MOVED" => Err(error.details().unwrap_or_default().into()),
        _ => Ok(()),
    })
}
