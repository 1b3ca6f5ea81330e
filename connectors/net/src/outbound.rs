//! The guard on where HTTP may go. It checks the addresses that are dialled, so no name or redirect gets round it.

use crate::{Login, Tls, TlsMode};
use gaterook_config::{Address, Invalid};
use gaterook_core::Fault;
use reqwest::dns::{Name, Resolve, Resolving};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use url::{Host, Url};

#[derive(Debug, Clone, Copy)]
pub struct Guard {
    /// The operator named this host, so it may be private or on this machine.
    pub is_named: bool,
    /// It is asked for on the port on which the daemon itself listens.
    pub is_own_port: bool,
}

#[derive(Debug, PartialEq)]
enum Range {
    Public,
    Private,
    ThisMachine,
    Blocked,
}

fn range(ip: IpAddr) -> Range {
    match ip.to_canonical() {
        IpAddr::V4(ip) => match ip.octets() {
            // Link-local, then the metadata services of Alibaba, Azure and Oracle, then multicast and reserved.
            [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] | [224..=255, ..] => {
                Range::Blocked
            }
            [0 | 127, ..] => Range::ThisMachine,
            [10, ..]
            | [172, 16..32, ..]
            | [192, 168, ..]
            | [100, 64..128, ..]
            | [198, 18 | 19, ..]
            | [192, 0, 0, _] => Range::Private,
            _ => Range::Public,
        },
        IpAddr::V6(ip) => match ip.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Range::ThisMachine,
            // These carry an IPv4 address: the old compatible form, NAT64 and 6to4.
            [0, 0, 0, 0, 0, 0, high, low] | [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
                range(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            // Link-local, multicast and Teredo, then the metadata services of AWS and Google.
            [0xfe80..0xfec0 | 0xff00..=0xffff, ..] | [0x2001, 0, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => {
                Range::Blocked
            }
            [0xfc00..0xfe00 | 0xfec0..0xff00, ..] => Range::Private,
            _ => Range::Public,
        },
    }
}

impl Guard {
    pub fn check(self, ip: IpAddr) -> Result<(), String> {
        match range(ip) {
            Range::Blocked => {
                Err(format!("{ip} is a link-local, metadata or reserved address, which is always blocked"))
            }
            Range::ThisMachine if self.is_own_port => Err("that is Gaterook's own port".into()),
            Range::ThisMachine | Range::Private if !self.is_named => {
                Err(format!("{ip} is a private address that the operator has not named"))
            }
            _ => Ok(()),
        }
    }

    /// A URL that holds an address is dialled with no lookup, so every URL must pass this before it is asked for.
    pub fn check_url(self, url: &Url) -> Result<(), String> {
        match url.host() {
            _ if !["http", "https"].contains(&url.scheme()) => Err("it is not an HTTP URL".into()),
            Some(Host::Ipv4(ip)) => self.check(ip.into()),
            Some(Host::Ipv6(ip)) => self.check(ip.into()),
            _ => Ok(()),
        }
    }

    /// For a URL that belongs to no connection. The system's CAs vouch for its host.
    pub async fn get(self, url: &Url, patience: Duration) -> Result<reqwest::Response, String> {
        self.check_url(url)?;
        let tls = Tls::new(TlsMode::VerifyFull, None).map_err(|invalid| invalid.0)?;
        let client = self.client(tls.config(None).map_err(|cause| cause.to_string())?, patience);
        client.timeout(patience).build().map_err(because)?.get(url.clone()).send().await.map_err(because)
    }

    /// One that follows no redirect, repeats no request, and heeds no proxy setting.
    fn client(self, tls: rustls::ClientConfig, connect_timeout: Duration) -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .dns_resolver(self)
            .tls_backend_preconfigured(tls)
            .connect_timeout(connect_timeout)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_proxy()
            .user_agent("gaterook")
    }
}

impl Login {
    /// With no user and no options.
    pub fn base_url(&self) -> Result<Url, Invalid> {
        let mut bare = self.server.clone();
        (bare.user, bare.options) = (None, Default::default());
        Address::Server(bare).to_string().parse().map_err(|_| Invalid::new("the URL's host is not valid"))
    }

    pub fn guard(&self, url: &Url, is_named: bool) -> Guard {
        Guard { is_named, is_own_port: url.port_or_known_default() == self.access.own_port }
    }

    /// The connection's CA and certificate are only for hosts that the operator named.
    pub async fn http_client(&self, url: &Url, is_named: bool) -> Result<reqwest::Client, Fault> {
        let guard = self.guard(url, is_named);
        guard.check_url(url).map_err(Fault::Rejected)?;
        let tls = match is_named && self.tls.mode != TlsMode::Disable {
            true => self.tls_config().await,
            false => {
                Tls::new(TlsMode::VerifyFull, None).map_err(std::io::Error::other).and_then(|tls| tls.config(None))
            }
        };
        let client = guard.client(tls.map_err(|cause| Fault::Outage(cause.to_string()))?, self.connect_timeout);
        client.build().map_err(|cause| Fault::Outage(because(cause)))
    }
}

/// The root of an error, without the URL, which may hold a secret.
pub fn because(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |error| error.source());
    causes.last().map(|root| crate::tls::in_plain_words(root).unwrap_or_else(|| root.to_string())).unwrap_or_default()
}

/// None if it is longer than `most`, once it is decoded.
pub async fn whole_body(mut response: reqwest::Response, most: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > most {
            return Ok(None);
        }
        body.extend(chunk);
    }
    Ok(Some(body))
}

/// A library's own message is seldom more than "error sending request".
pub fn causes(error: &dyn std::error::Error) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)).join(": ")
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = *self;
        Box::pin(async move {
            let found: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|address| guard.check(address.ip()))?;
            Ok(Box::new(found.into_iter()) as Box<dyn Iterator<Item = SocketAddr> + Send>)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_range_is_known_in_every_spelling() {
        let passes = |host: &str, is_named, is_own_port| {
            Guard { is_named, is_own_port }.check_url(&format!("http://{host}/").parse().unwrap()).is_ok()
        };
        let blocked = "169.254.169.254 2852039166 0xa9.0xfe.0251.254 [::ffff:169.254.169.254] [64:ff9b::a9fe:a9fe] \
                       [2002:a9fe:a9fe::] [fe80::1] [fd00:ec2::254] 100.100.100.200 168.63.129.16 224.0.0.1 255.255.255.255";
        for host in blocked.split_whitespace() {
            assert!(!passes(host, true, false), "{host}");
        }
        for host in "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 [fd12::1] [::ffff:10.0.0.1]".split(' ') {
            assert!(passes(host, true, true) && !passes(host, false, false), "{host}");
        }
        for host in "127.1 0.0.0.0 [::1] [::] [::ffff:127.0.0.1]".split(' ') {
            assert!(passes(host, true, false) && !passes(host, true, true) && !passes(host, false, false), "{host}");
        }
        assert!(["172.32.0.1", "203.0.113.7", "[2001:db8::1]"].iter().all(|host| passes(host, false, true)));
    }
}
