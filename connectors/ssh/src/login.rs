//! Logs in with the stored key, the agent's keys and the password, in that order.

use crate::host::{Host, Session};
use gaterook_core::Fault;
use russh::client::KeyboardInteractiveAuthResponse as Exchange;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{PrivateKeyWithHashAlg, decode_secret_key};
use secrecy::{ExposeSecret, SecretString};
use std::sync::Arc;

fn failed(cause: impl std::fmt::Display) -> Fault {
    Fault::Outage(cause.to_string())
}

impl Host {
    pub async fn log_in(&self, session: &mut Session, password: &SecretString) -> Result<(), Fault> {
        let (user, mut password, mut tried) =
            (&self.login.user, Some(password.expose_secret()).filter(|it| !it.is_empty()), Vec::new());
        let hash = session.best_supported_rsa_hash().await.map_err(failed)?.flatten();
        let keys = self.login.client_key().await?.unwrap_or_default();
        let keys = keys.expose_secret().split("-----BEGIN").filter(|key| !key.trim().is_empty());
        for pem in keys
            .map(|key| SecretString::from(if key.contains("-----") { format!("-----BEGIN{key}") } else { key.into() }))
        {
            // A key's passphrase is not for the server to see.
            let key = decode_secret_key(pem.expose_secret(), None)
                .or_else(|_| decode_secret_key(pem.expose_secret(), password.take()));
            let key = key.map_err(|_| {
                failed("its key is not a private key, or is encrypted and `password` is not its passphrase")
            })?;
            if session
                .authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(key), hash))
                .await
                .map_err(failed)?
                .success()
            {
                return Ok(());
            }
            tried.push("its key".to_owned());
        }
        if let Some(socket) = &self.agent {
            // An agent's socket often has a new path after each login.
            let agent = match AgentClient::connect_uds(socket).await {
                Ok(agent) => Ok(agent),
                Err(_) => AgentClient::connect_env().await,
            };
            match agent {
                Ok(mut agent) => {
                    for identity in agent.request_identities().await.map_err(failed)? {
                        if let AgentIdentity::PublicKey { key, .. } = identity
                            && session
                                .authenticate_publickey_with(user, key, hash, &mut agent)
                                .await
                                .map_err(failed)?
                                .success()
                        {
                            return Ok(());
                        }
                    }
                    tried.push("the agent's keys".into());
                }
                Err(_) => tried.push(format!("an agent that does not answer at {}", socket.display())),
            }
        }
        if let Some(password) = password {
            if session.authenticate_password(user, password).await.map_err(failed)?.success()
                || ask(session, user, password).await?
            {
                return Ok(());
            }
            tried.push("its password".into());
        }
        Err(failed(format_args!("`{user}` was refused; what was tried: {}", gaterook_api::show::list(tried))))
    }
}

/// Servers with PAM often take a password only as the answer to a question.
async fn ask(session: &mut Session, user: &str, password: &str) -> Result<bool, Fault> {
    let mut exchange = session.authenticate_keyboard_interactive_start(user, None).await.map_err(failed)?;
    for _ in 0..3 {
        let answers = match &exchange {
            Exchange::InfoRequest { prompts, .. }
                if prompts.iter().all(|it| !it.echo && it.prompt.to_lowercase().contains("password")) =>
            {
                vec![password.to_owned(); prompts.len()]
            }
            _ => break,
        };
        exchange = session.authenticate_keyboard_interactive_respond(answers).await.map_err(failed)?;
    }
    Ok(matches!(exchange, Exchange::Success))
}
