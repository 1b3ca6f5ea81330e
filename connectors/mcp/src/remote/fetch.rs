//! Fetches what a server or an operator pointed to, through the outbound guard.

use gaterook_net::Login;
use gaterook_net::outbound::because;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response};
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest};
use std::sync::Arc;
use std::time::Duration;
use url::Url;

const MAX_BYTES: usize = 4 << 20;
const WAIT: Duration = Duration::from_secs(20);

pub struct Fetcher {
    pub login: Arc<Login>,
    /// Another host that the operator named.
    pub named: Option<Url>,
}

pub fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

impl Fetcher {
    /// It follows no redirect.
    pub async fn fetch(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, OAuthHttpClientError> {
        let (request, own) = (reqwest::Request::try_from(request)?, self.login.base_url()?);
        let url = request.url();
        let is_named = self
            .named
            .iter()
            .chain([&own])
            .any(|named| named.host() == url.host() || is_loopback(named) && is_loopback(url));
        if url.scheme() != "https" && !(is_named && own.scheme() == "http") {
            return Err(format!("{} is not on HTTPS", url.origin().ascii_serialization()).into());
        }
        let client = self.login.http_client(url, is_named).await?;
        let fetch = async {
            let (head, body) = Response::from(client.execute(request).await.map_err(because)?).into_parts();
            Ok(Response::from_parts(head, Limited::new(body, MAX_BYTES).collect().await?.to_bytes().into()))
        };
        tokio::time::timeout(WAIT, fetch).await?
    }
}

impl OAuthHttpClient for Fetcher {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(self.fetch(request.request))
    }
}
