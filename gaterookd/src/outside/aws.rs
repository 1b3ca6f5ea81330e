//! AWS Secrets Manager, with the credentials and region that the AWS CLI would use.

use super::{Error, ask, client, decode, variable};
use gaterook_config::Reference;
use gaterook_net::aws::{Ambient, Service, complaint};
use gaterook_net::outbound::causes;
use secrecy::SecretString;
use serde_json::json;

#[derive(Default)]
pub struct Aws(Ambient);

impl Aws {
    pub async fn fetch(&self, reference: &Reference) -> Result<SecretString, Error> {
        let in_arn = reference.path.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2));
        let config = self.0.config().await;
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

        let failed = |error: Box<dyn std::error::Error + Send + Sync>| Error::new(causes(&*error));
        let credentials = self.0.credentials(region).await.map_err(failed)?;
        let service = Service { url: &url, name: "secretsmanager", region, credentials };
        let request =
            service.request(&client().build().map_err(Error::caused_by)?, "secretsmanager.GetSecretValue", &body);
        let answer = ask(request.map_err(failed)?, complaint).await?;
        answer["SecretString"].as_str().map_or_else(|| decode(&answer["SecretBinary"]), |text| Ok(text.into()))
    }
}
