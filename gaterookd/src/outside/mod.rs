//! Fetches secrets that are kept elsewhere. No error here holds any part of one.

mod aws;
mod google;
mod vault;

pub use vault::VaultAccess;

use gaterook_config::{Reference, Store, bare, read_text};
use gaterook_core::Learnt;
use reqwest::{ClientBuilder, RequestBuilder, StatusCode};
use rustix::fs::{Mode, OFlags};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use std::time::Duration;
use zeroize::Zeroizing;

const PATIENCE: Duration = Duration::from_secs(8);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Outside {
    pub learnt: Learnt,
    vault: vault::Vault,
    aws: aws::Aws,
    google: google::Google,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it answered {0}{1}")]
    Status(StatusCode, String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    fn new(why: impl ToString) -> Self {
        Self::Other(why.to_string())
    }

    fn caused_by(error: impl std::error::Error) -> Self {
        Self::Other(gaterook_net::outbound::causes(&error))
    }
}

impl Outside {
    /// From now on the secret is masked.
    pub async fn fetch(&self, reference: &Reference, vault: Option<&VaultAccess>) -> Result<SecretString, Error> {
        let fetch = async {
            match reference.store {
                Store::Env | Store::File => return self.read(reference),
                Store::Vault => self.vault.fetch(reference, vault, &self.learnt).await,
                Store::Aws => self.aws.fetch(reference).await,
                Store::Google => self.google.fetch(reference).await,
            }
            .and_then(|whole| self.take(&whole, reference))
        };
        let late = |_| Error::new(format_args!("no answer came in {} s", PATIENCE.as_secs()));
        tokio::time::timeout(PATIENCE, fetch).await.map_err(late)?
    }

    /// For a variable or a file, which takes no time.
    pub fn read(&self, reference: &Reference) -> Result<SecretString, Error> {
        let whole = match reference.store {
            Store::Env => std::env::var(&reference.path).map_err(|_| Error::new("the daemon has no such variable"))?,
            // Opened so, a pipe cannot hold up the daemon.
            Store::File => {
                let file = rustix::fs::open(&reference.path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
                read_text(file.map(Into::into).map_err(Into::into)).map_err(Error::new)?
            }
            _ => return Err(Error::new("it is not on this machine")),
        };
        self.take(&whole.into(), reference)
    }

    fn take(&self, whole: &SecretString, reference: &Reference) -> Result<SecretString, Error> {
        let secret = pick(whole.expose_secret(), reference)?;
        self.learnt.add(&secret).map_err(Error::new)?;
        Ok(secret)
    }
}

fn pick(whole: &str, reference: &Reference) -> Result<SecretString, Error> {
    let is_local = matches!(reference.store, Store::Env | Store::File);
    let key = reference.key.as_deref();
    let secret = match serde_json::from_str(bare(whole)) {
        Ok(Value::Object(mut object)) if key.is_some() || !is_local => {
            let key = key.unwrap_or("password");
            match object.remove(key) {
                Some(Value::String(text)) => text,
                Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
                Some(_) => return Err(Error::new(format_args!("its `{key}` is not text"))),
                None => return Err(Error::new(format_args!("it has no key `{key}`; name the right one after a #"))),
            }
        }
        _ if key.is_some() => return Err(Error::new("it is not a JSON object, so it has no keys")),
        _ => whole.into(),
    };
    let secret = SecretString::from(secret);
    let secret = bare(secret.expose_secret());
    if secret.is_empty() { Err(Error::new("it is empty")) } else { Ok(secret.into()) }
}

/// A redirect would take a token along to another host.
fn client() -> ClientBuilder {
    ClientBuilder::new().redirect(reqwest::redirect::Policy::none())
}

/// `complaint` finds the service's own words in an answer that is not a success.
async fn ask(request: RequestBuilder, complaint: fn(&Value) -> &Value) -> Result<Value, Error> {
    let (mut response, mut body) = (request.send().await.map_err(Error::caused_by)?, Zeroizing::new(Vec::new()));
    while let Some(chunk) = response.chunk().await.map_err(Error::caused_by)? {
        body.extend(chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(Error::new("its answer is over 1 MiB"));
        }
    }
    match serde_json::from_slice(&body) {
        Ok(answer) if response.status().is_success() => Ok(answer),
        Err(_) if response.status().is_success() => Err(Error::new("its answer is not JSON")),
        answer => {
            let words = complaint(&answer.unwrap_or_default()).as_str().map(|it| gaterook_api::show::one_line(it, 300));
            Err(Error::Status(response.status(), words.map_or(String::new(), |words| format!(": {words}"))))
        }
    }
}

fn decode(base64: &Value) -> Result<SecretString, Error> {
    let bytes = base64.as_str().and_then(|text| data_encoding::BASE64.decode(text.as_bytes()).ok());
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map(Into::into).ok_or_else(|| Error::new("it is not text"))
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_is_the_key_that_was_named_or_else_the_whole() {
        for (reference, whole, secret) in [
            ("file:/a", "\u{feff} pw \r\n", Some(" pw ")),
            ("file:/a", r#"{"password":"a"}"#, Some(r#"{"password":"a"}"#)),
            ("file:/a#pw", "\u{feff}{\"pw\": \"a\\n\"}\r\n", Some("a")),
            ("aws-sm://a", r#"{"username":"a","password":123}"#, Some("123")),
            ("aws-sm://a", "1.50", Some("1.50")),
            ("aws-sm://a", r#"{"password":1.50}"#, None),
            ("aws-sm://a", r#"{"pw":"a"}"#, None),
            ("env:A#pw", "pw", None),
            ("env:A", "", None),
        ] {
            let picked = pick(whole, &reference.parse().unwrap()).ok();
            assert_eq!(picked.as_ref().map(ExposeSecret::expose_secret), secret, "{reference} {whole}");
        }
    }
}
