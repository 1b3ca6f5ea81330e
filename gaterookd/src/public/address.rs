//! A public address, and the proof that it leads to this very listener.

use super::nonce;
use gaterook_net::outbound::{Guard, because, whole_body};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

const PATIENCE: Duration = Duration::from_secs(5);

/// HTTPS, a host and perhaps a port.
#[derive(Clone, PartialEq)]
pub struct Origin(Url);

impl std::str::FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" && is_bare(url));
        url.map(Self).ok_or("expected https:// and a host with no path, as in https://mcp.example.com")
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl Origin {
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn has(&self, url: &Url) -> bool {
        self.0.origin() == url.origin()
    }
}

/// Gets a small document through the outbound guard.
pub async fn fetch(url: &Url, is_named: bool, own_port: u16) -> Result<Vec<u8>, String> {
    let guard = Guard { is_named, is_own_port: url.port_or_known_default() == Some(own_port) };
    let response = guard.get(url, PATIENCE).await?;
    if response.status() != 200 {
        return Err(format!("it answered {}", response.status()));
    }
    whole_body(response, 8 << 10).await.map_err(because)?.ok_or_else(|| "its answer is over 8 KiB".into())
}

/// The answer is not in the question, so no server that echoes can give it.
pub struct Proof {
    pub path: String,
    pub answer: String,
    own_port: u16,
}

impl Proof {
    pub fn new(own_port: u16) -> Self {
        Self { path: format!("/check/{}", nonce()), answer: nonce(), own_port }
    }

    pub async fn check(&self, origin: &Origin) -> Result<(), String> {
        let mut url = origin.0.clone();
        url.set_path(&self.path);
        let why = match fetch(&url, true, self.own_port).await {
            Ok(answer) if answer == self.answer.as_bytes() => return Ok(()),
            Ok(_) => "something else answers there".into(),
            // The advice is for a connection's URL.
            Err(why) => why.replace("give its CA with sslrootcert=FILE", "name its CA in the daemon's SSL_CERT_FILE"),
        };
        Err(format!("{origin} does not lead here: {why}"))
    }

    pub async fn check_until(&self, origin: &Origin, deadline: Instant) -> Result<(), String> {
        let mut last = format!("{origin} gave no answer in time");
        let keep_trying = async {
            // The name is new, and a resolver that is asked too early remembers that it did not exist.
            if origin.host().ends_with(".trycloudflare.com") {
                sleep(PATIENCE).await;
            }
            while let Err(why) = self.check(origin).await {
                last = why;
                sleep(Duration::from_millis(500)).await;
            }
        };
        timeout_at(deadline, keep_trying).await.map_err(|_| last)
    }
}
