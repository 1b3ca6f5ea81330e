//! AWS's credentials, and a signed call in its JSON protocol.

pub use aws_credential_types::Credentials;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use std::time::{Duration, SystemTime};
use tokio::sync::{Mutex, OnceCell};

pub struct Service<'a> {
    pub url: &'a str,
    pub name: &'a str,
    pub region: &'a str,
    pub credentials: Credentials,
}

type Error = Box<dyn std::error::Error + Send + Sync>;

/// What the AWS CLI would use on this machine.
#[derive(Default)]
pub struct Ambient {
    config: OnceCell<SdkConfig>,
    provider: OnceCell<DefaultCredentialsChain>,
    /// Getting temporary ones can take a call to another service.
    held: Mutex<Option<Credentials>>,
}

impl Ambient {
    pub async fn config(&self) -> &SdkConfig {
        self.config.get_or_init(aws_config::load_from_env).await
    }

    /// Taking on a role needs some region, so `region` stands in where the machine names none.
    pub async fn credentials(&self, region: &str) -> Result<Credentials, Error> {
        let region = self.config().await.region().cloned().unwrap_or_else(|| Region::new(region.to_owned()));
        let provider = self.provider.get_or_init(|| DefaultCredentialsChain::builder().region(region).build()).await;
        let (mut held, soon) = (self.held.lock().await, SystemTime::now() + Duration::from_secs(60));
        let good = match held.take().filter(|held| held.expiry().is_some_and(|end| end > soon)) {
            Some(held) => held,
            None => provider.provide_credentials().await?,
        };
        Ok(held.insert(good).clone())
    }
}

impl Service<'_> {
    pub fn request(self, client: &Client, target: &str, body: &Value) -> Result<RequestBuilder, Error> {
        let (identity, body) = (self.credentials.into(), body.to_string());
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", target)];
        let signer = SigningParams::builder().identity(&identity).region(self.region).name(self.name);
        let signer = signer.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
        let signable =
            SignableRequest::new("POST", self.url, headers.into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let signed = sign(signable, &signer.into())?;
        let headers = headers.into_iter().chain(signed.output().headers());
        Ok(headers.fold(client.post(self.url).body(body), |request, (name, value)| request.header(name, value)))
    }
}

/// The service's own words in an error.
pub fn complaint(error: &Value) -> &Value {
    error.get("Message").or(error.get("message")).unwrap_or(&error["__type"])
}
