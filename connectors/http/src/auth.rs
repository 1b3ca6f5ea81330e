//! The credential that the gateway adds to a request.

use crate::send::Api;
use gaterook_config::http::Auth;
use gaterook_core::Fault;
use gaterook_net::outbound::{because, whole_body};
use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use std::time::{Duration, Instant};
use url::form_urlencoded::{Serializer, byte_serialize};

pub struct Token {
    value: SecretString,
    good_until: Instant,
}

impl Api {
    /// With the secret that it used.
    pub async fn authorize(&self, request: RequestBuilder) -> Result<(RequestBuilder, Option<SecretString>), Fault> {
        let Some(secret) = self.login.password().await? else { return Ok((request, None)) };
        let request = match &self.auth {
            Auth::Bearer => request.bearer_auth(secret.expose_secret()),
            Auth::Basic => request.basic_auth(&self.login.user, Some(secret.expose_secret())),
            Auth::Header(name) => {
                let mut value = HeaderValue::try_from(secret.expose_secret())
                    .map_err(|_| Fault::Outage("its secret cannot be a header".into()))?;
                value.set_sensitive(true);
                request.header(name, value)
            }
            Auth::OAuth { token_url, client_id, scope } => {
                let mut held = self.token.lock().await;
                let token = match held.take().filter(|token| Instant::now() < token.good_until) {
                    Some(token) => token,
                    None => self.fetch_token(token_url, client_id, scope.as_deref(), &secret).await?,
                };
                request.bearer_auth(held.insert(token).value.expose_secret())
            }
        };
        Ok((request, Some(secret)))
    }

    /// After a 401: whether another credential can be had.
    pub async fn renew(&self, refused: Option<SecretString>) -> bool {
        let Some(refused) = refused else { return false };
        self.token.lock().await.take().is_some() | self.login.has_newer(&refused).await
    }

    /// RFC 6749's client credentials: by Basic, which every server must take, and failing that in the body.
    async fn fetch_token(
        &self,
        url: &str,
        id: &str,
        scope: Option<&str>,
        secret: &SecretString,
    ) -> Result<Token, Fault> {
        let failed = |why: String| Fault::Outage(format!("no token could be had: {why}"));
        let (client, mut why) = (
            self.login.http_client(&url.parse().map_err(|_| failed("token_url is no URL".into()))?, true).await?,
            String::new(),
        );
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        for is_basic in [true, false] {
            let login =
                [("client_id", id), ("client_secret", secret.expose_secret())].into_iter().filter(|_| !is_basic);
            let fields = [("grant_type", "client_credentials")]
                .into_iter()
                .chain(scope.map(|scope| ("scope", scope)))
                .chain(login);
            let form = Serializer::new(String::new()).extend_pairs(fields).finish();
            let mut request = client.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
            if is_basic {
                request = request.basic_auth(encoded(id), Some(encoded(secret.expose_secret())));
            }
            let response = request.send().await.map_err(|cause| failed(because(cause)))?;
            let (status, body) = (response.status(), whole_body(response, 1 << 16).await);
            let body = body.map_err(|cause| failed(because(cause)))?.unwrap_or_default();
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            if let Some(token) = answer["access_token"].as_str().filter(|_| status.is_success()) {
                let (value, lasts) =
                    (SecretString::from(token), answer["expires_in"].as_u64().unwrap_or(300).min(86_400));
                self.login.access.secrets.learn(&value)?;
                return Ok(Token { value, good_until: Instant::now() + Duration::from_secs(lasts) * 9 / 10 });
            }
            why = format!("its server answered {} {}", status.as_u16(), answer["error"].as_str().unwrap_or_default());
        }
        self.login.has_newer(secret).await;
        Err(failed(why))
    }
}
