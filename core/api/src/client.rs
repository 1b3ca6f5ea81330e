use crate::audit::Record;
use crate::routes::{Route, Watch};
use crate::{Failure, FailureKind, Home};
use data_encoding::BASE64;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use std::os::unix::fs::MetadataExt;
use tokio::net::UnixStream;

/// Carries the passphrase in Base64, as a header cannot hold every character.
pub const PASSPHRASE_HEADER: &str = "gaterook-passphrase";

/// A client of the admin API.
#[derive(Clone)]
pub struct Admin {
    home: Home,
    passphrase: Option<SecretString>,
}

impl Admin {
    pub fn new(home: Home, passphrase: Option<SecretString>) -> Self {
        Self { home, passphrase }
    }

    pub async fn call<R: Route>(&self, request: &R) -> Result<R::Response, Failure> {
        read(self.post(request).await?).await
    }

    pub async fn events(&self) -> Result<Events, Failure> {
        Ok(Events { body: self.post(&Watch {}).await?, buffer: Vec::new() })
    }

    async fn post<R: Route>(&self, request: &R) -> Result<Incoming, Failure> {
        let mut builder = Request::post(R::PATH).header(header::HOST, "gaterook");
        if let Some(passphrase) = &self.passphrase {
            builder = builder.header(PASSPHRASE_HEADER, BASE64.encode(passphrase.expose_secret().as_bytes()));
        }
        let body = Full::new(Bytes::from(serde_json::to_vec(request).map_err(broken)?));
        let request = builder.header(header::CONTENT_TYPE, "application/json").body(body).map_err(broken)?;
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(broken)?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await.map_err(broken)?;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(read(response.into_body()).await?),
        }
    }

    /// The passphrase goes only to a process of the user who owns the socket's directory.
    async fn connect(&self) -> Result<UnixStream, Failure> {
        let stream = UnixStream::connect(self.home.admin_socket()).await.map_err(|e| self.home.unreachable(&e))?;
        let owner = std::fs::metadata(self.home.sockets()).map_err(broken)?.uid();
        if stream.peer_cred().map_err(broken)?.uid() != owner {
            return Err(
                FailureKind::Refused.because("the admin socket is served by a user who does not own its directory")
            );
        }
        Ok(stream)
    }
}

/// The daemon's audit records as they are written.
pub struct Events {
    body: Incoming,
    buffer: Vec<u8>,
}

impl Events {
    /// Fails when the daemon stops, or when this reader has fallen so far behind that it missed records.
    pub async fn next(&mut self) -> Result<Record, Failure> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let record = serde_json::from_slice(&self.buffer[..end]).map_err(broken);
                self.buffer.drain(..=end);
                return record;
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
                _ => return Err(FailureKind::NotRunning.because("the daemon ended the event stream")),
            }
        }
    }
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, Failure> {
    serde_json::from_slice(&body.collect().await.map_err(broken)?.to_bytes()).map_err(broken)
}

fn broken(cause: impl std::fmt::Display) -> Failure {
    FailureKind::Failed.because(format!("the exchange with the daemon failed: {cause}"))
}
