//! Google Cloud's Secret Manager, with the application default credentials.

use super::{Error, ask, client, decode, variable};
use gaterook_config::Reference;
use gcp_auth::TokenProvider;
use secrecy::SecretString;
use std::sync::Arc;
use tokio::sync::OnceCell;

#[derive(Default)]
pub struct Google(OnceCell<Arc<dyn TokenProvider>>);

impl Google {
    pub async fn fetch(&self, reference: &Reference) -> Result<SecretString, Error> {
        let provider = self.0.get_or_try_init(gcp_auth::provider).await.map_err(Error::caused_by)?;
        let token =
            provider.token(&["https://www.googleapis.com/auth/cloud-platform"]).await.map_err(Error::caused_by)?;
        let (host, location) = match &reference.region {
            Some(region) => (format!("secretmanager.{region}.rep"), format!("/locations/{region}")),
            None => ("secretmanager".into(), String::new()),
        };
        let service = variable(&["CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER"]);
        let service = service.unwrap_or_else(|| format!("https://{host}.googleapis.com"));
        let (project, secret) = reference.path.split_once('/').unwrap_or_default();
        let url = format!(
            "{}/v1/projects/{project}{location}/secrets/{secret}/versions/{}:access",
            service.trim_end_matches('/'),
            reference.version.as_deref().unwrap_or("latest")
        );
        let request = client().build().map_err(Error::caused_by)?.get(url).bearer_auth(token.as_str());
        decode(&ask(request, |answer| &answer["error"]["message"]).await?["payload"]["data"])
    }
}
