//! Where an app may have its code sent.

use data_encoding::BASE64URL_NOPAD;
use ring::digest::{SHA256, digest};
use url::Url;

const LOOPBACK: [&str; 3] = ["127.0.0.1", "[::1]", "localhost"];

pub struct Redirect {
    pub url: Url,
    /// Equal for two URIs of the same text. On loopback the port may differ, as an app takes any free one (RFC 8252).
    pub fingerprint: String,
}

impl Redirect {
    pub const RULE: &str = "a redirect URI is https, or http on loopback, with no user and no fragment";

    pub fn parse(text: &str) -> Option<Self> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\#".contains(&byte));
        let url =
            Url::parse(text).ok().filter(|url| is_plain && url.username().is_empty() && url.password().is_none())?;
        // The parser lets quotes and the like into a host, which would then be shown as if they were ours.
        let is_a_name = |name: &str| name.len() < 254 && name.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
        let compared = match (url.scheme(), url.host_str()?) {
            ("https", _) if url.domain().is_none_or(is_a_name) => text.into(),
            ("http", host) if LOOPBACK.contains(&host) => {
                let rest = text.strip_prefix("http://")?.strip_prefix(host)?;
                let rest =
                    rest.strip_prefix(':').map_or(rest, |it| it.trim_start_matches(|c: char| c.is_ascii_digit()));
                format!("http://{host}{rest}")
            }
            _ => return None,
        };
        Some(Self { url, fingerprint: BASE64URL_NOPAD.encode(&digest(&SHA256, compared.as_bytes()).as_ref()[..18]) })
    }

    pub fn destination(&self) -> String {
        match self.url.host_str().unwrap_or_default() {
            host if LOOPBACK.contains(&host) => format!("{host}, a program on the browser's computer"),
            host => host.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_text_matches_but_for_a_loopback_port() {
        let same = |a, b| Redirect::parse(a).unwrap().fingerprint == Redirect::parse(b).unwrap().fingerprint;
        assert!(same("http://127.0.0.1/cb", "http://127.0.0.1:5000/cb") && same("http://[::1]:1/", "http://[::1]:2/"));
        assert!(
            !same("http://127.0.0.1/cb", "http://localhost/cb")
                && !same("http://localhost:1/a", "http://localhost:1/b")
        );
        for other in
            ["https://a.example/cb/", "https://a.example:443/cb", "https://A.example/cb", "https://a.example/cb?x"]
        {
            assert!(!same("https://a.example/cb", other), "{other}");
        }
        let refused = "http://a.example/ http://localhost.a.example/ http://localhost:1@a.example/ https://u@a.example/ \
                       https://a.example/#x javascript:alert(1) app://cb https://a.example\\@b.example/ https://a(ok).example/ /cb";
        assert_eq!(refused.split(' ').find(|text| Redirect::parse(text).is_some()), None);
    }
}
