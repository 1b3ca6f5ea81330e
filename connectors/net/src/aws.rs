//! A signed call in AWS's JSON protocol.

use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use std::time::SystemTime;

pub struct Service<'a> {
    pub url: &'a str,
    pub name: &'a str,
    pub region: &'a str,
    pub credentials: &'a SharedCredentialsProvider,
}

type Error = Box<dyn std::error::Error + Send + Sync>;

impl Service<'_> {
    pub async fn request(&self, client: &Client, target: &str, body: &Value) -> Result<RequestBuilder, Error> {
        let (identity, body) = (self.credentials.provide_credentials().await?.into(), body.to_string());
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
