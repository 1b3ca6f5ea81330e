//! Vault and OpenBao: the KV engine in both its versions.

use super::{Error, ask, client, variable};
use gaterook_config::{Password, Reference, VaultLogin, read_text};
use gaterook_core::{Learnt, sha256};
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::Mutex;

pub struct VaultAccess {
    pub login: VaultLogin,
    /// The token, or the AppRole's secret id.
    pub proof: Option<SecretString>,
}

#[derive(Default)]
pub struct Vault {
    /// The AppRole's token, under a digest of the login that got it. It is shared, as a secret id may work only once.
    session: Mutex<Option<(String, SecretString)>>,
}

struct Server<'a> {
    http: Client,
    login: &'a VaultLogin,
}

impl Vault {
    pub async fn fetch(
        &self,
        reference: &Reference,
        access: Option<&VaultAccess>,
        learnt: &Learnt,
    ) -> Result<SecretString, Error> {
        let VaultAccess { login, proof } = match access {
            Some(access) => access,
            None => &VaultAccess::from_variables()?,
        };
        let server = Server::new(login)?;
        proof.iter().try_for_each(|proof| learnt.add(proof)).map_err(Error::new)?;
        let Some(role) = &login.role_id else {
            return server.read(reference, &proof.clone().unwrap_or_default()).await;
        };

        let pass = json!({"role_id": role, "secret_id": proof.as_ref().map(ExposeSecret::expose_secret)});
        let who = sha256(json!([login, pass]).to_string().as_bytes());
        let mut session = self.session.lock().await;
        if let Some((_, token)) = session.as_ref().filter(|(holder, _)| *holder == who) {
            match server.read(reference, token).await {
                Err(Error::Status(StatusCode::FORBIDDEN, _)) => {}
                answer => return answer,
            }
        }
        let path = format!("auth/{}/login", login.approle_mount.as_deref().unwrap_or("approle"));
        let answer = ask(server.request(Method::POST, &path).json(&pass), complaint).await;
        let answer = answer.map_err(|error| Error::new(format_args!("the AppRole login failed: {error}")))?;
        let token = SecretString::from(answer["auth"]["client_token"].as_str().unwrap_or_default());
        learnt.add(&token).map_err(Error::new)?;
        server.read(reference, &session.insert((who, token)).1).await
    }
}

impl VaultAccess {
    fn from_variables() -> Result<Self, Error> {
        let get = |name| variable(&[&format!("VAULT_{name}"), &format!("BAO_{name}")]);
        let (address, token) = get("ADDR").zip(get("TOKEN").map(SecretString::from)).ok_or_else(|| {
            Error::new("the configuration has no [vault], and the daemon no VAULT_ADDR and VAULT_TOKEN")
        })?;
        let ca = get("CACERT").map(|file| read_text(std::fs::File::open(file)).map_err(|e| e.at("VAULT_CACERT")));
        let login = VaultLogin {
            address,
            namespace: get("NAMESPACE"),
            ca: ca.transpose().map_err(Error::new)?,
            token: Some(Password::Given(token.clone())),
            ..VaultLogin::default()
        };
        login.validate().map_err(Error::new)?;
        Ok(Self { login, proof: Some(token) })
    }
}

impl<'a> Server<'a> {
    fn new(login: &'a VaultLogin) -> Result<Self, Error> {
        // Plain HTTP is allowed only on this machine, and a proxy would carry it off.
        let mut http = if login.address.starts_with("https") { client() } else { client().no_proxy() };
        if let Some(ca) = &login.ca {
            http = http.tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes()).map_err(Error::caused_by)?);
        }
        Ok(Self { http: http.build().map_err(Error::caused_by)?, login })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/v1/{path}", self.login.address.trim_end_matches('/')));
        self.login.namespace.iter().fold(request, |request, namespace| request.header("X-Vault-Namespace", namespace))
    }

    async fn read(&self, reference: &Reference, token: &SecretString) -> Result<SecretString, Error> {
        let mut token =
            HeaderValue::from_str(token.expose_secret()).map_err(|_| Error::new("the token is malformed"))?;
        token.set_sensitive(true);
        let get = async |path: &str| loop {
            match ask(self.request(Method::GET, path).header("X-Vault-Token", &token), complaint).await {
                // A standby has yet to hear of a new token.
                Err(Error::Status(StatusCode::PRECONDITION_FAILED, _)) => {
                    tokio::time::sleep(Duration::from_millis(250)).await
                }
                answer => break answer,
            }
        };
        // As `vault kv get` does. Any token that may read the secret may ask this.
        let engine = get(&format!("sys/internal/ui/mounts/{}", reference.path)).await?["data"].take();
        let (mount, version) = (engine["path"].as_str().unwrap_or_default(), reference.version.as_deref());
        // It may start with the namespaces above the login's.
        let mut ends = std::iter::successors(Some(mount), |mount| Some(mount.split_once('/')?.1));
        let mount = ends.find(|end| !end.is_empty() && reference.path.starts_with(end)).unwrap_or(mount);
        let secret = match (engine["type"].as_str(), engine["options"]["version"].as_str()) {
            (Some("kv"), Some("2")) => {
                let name = reference.path.strip_prefix(mount).ok_or_else(|| Error::new("it names only a mount"))?;
                let read = async |name| get(&format!("{mount}data/{name}?version={}", version.unwrap_or("0"))).await;
                // People also write the path as the HTTP API has it.
                let answer = match (read(name).await, name.strip_prefix("data/")) {
                    (Err(Error::Status(..)), Some(name)) => read(name).await,
                    (answer, _) => answer,
                };
                answer?["data"]["data"].take()
            }
            (Some("kv" | "generic"), _) if version.is_some() => return Err(Error::new("KV 1 keeps no versions")),
            (Some("kv" | "generic"), _) => get(&reference.path).await?["data"].take(),
            _ => return Err(Error::new("it is not in a KV engine")),
        };
        if secret.is_object() { Ok(secret.to_string().into()) } else { Err(Error::new("it holds no data")) }
    }
}

fn complaint(answer: &Value) -> &Value {
    &answer["errors"][0]
}
