//! AWS Secrets Manager, with the credentials and region that the AWS CLI would use.

use super::{Error, ask, client, decode, variable};
use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use gaterook_config::Reference;
use secrecy::SecretString;
use serde_json::json;
use std::time::SystemTime;
use tokio::sync::OnceCell;

const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "secretsmanager.GetSecretValue")];

#[derive(Default)]
pub struct Aws(OnceCell<SdkConfig>);

impl Aws {
    pub async fn fetch(&self, reference: &Reference) -> Result<SecretString, Error> {
        let config = self.0.get_or_init(aws_config::load_from_env).await;
        let in_arn = reference.path.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2));
        let region = reference.region.as_deref().or(in_arn).or(config.region().map(AsRef::as_ref));
        let region = region.filter(|region| region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
        let region = region.ok_or_else(|| Error::new("no region is set; add one as in ?region=eu-west-1"))?;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = variable(&["AWS_ENDPOINT_URL_SECRETS_MANAGER"]).or(config.endpoint_url().map(Into::into));
        let url = url.unwrap_or_else(|| format!("https://secretsmanager.{region}.{domain}/"));

        let mut body = json!({"SecretId": reference.path});
        if let Some(version) = &reference.version {
            let is_id = version.len() >= 32 && version.contains(|c: char| c.is_ascii_digit());
            body[if is_id { "VersionId" } else { "VersionStage" }] = json!(version);
        }
        let body = body.to_string();

        let provider = config.credentials_provider().ok_or_else(|| Error::new("the daemon has no AWS credentials"))?;
        let identity = provider.provide_credentials().await.map_err(Error::caused_by)?.into();
        let signer = SigningParams::builder().identity(&identity).region(region).name("secretsmanager");
        let signer = signer.time(SystemTime::now()).settings(SigningSettings::default()).build().map_err(Error::new)?;
        let signable = SignableRequest::new("POST", &url, HEADERS.into_iter(), SignableBody::Bytes(body.as_bytes()));
        let signed = signable.and_then(|request| sign(request, &signer.into())).map_err(Error::caused_by)?;

        let request = client().build().map_err(Error::caused_by)?.post(&url).body(body);
        let headers = HEADERS.into_iter().chain(signed.output().headers());
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let answer = ask(request, |error| error.get("Message").or(error.get("message")).unwrap_or(&error["__type"]));
        let answer = answer.await?;
        answer["SecretString"].as_str().map_or_else(|| decode(&answer["SecretBinary"]), |text| Ok(text.into()))
    }
}
