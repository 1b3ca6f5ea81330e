//! Who may use the admin API. Reaching the socket is not enough, since a coding agent has the operator's shell.

use super::refusal;
use crate::daemon::{Daemon, Unlocked};
use crate::serve::admits;
use crate::vault::{Keys, SlotKind};
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::IncomingStream;
use data_encoding::BASE64;
use gaterook_api::audit::Actor;
use gaterook_api::routes::{self, Access};
use gaterook_api::{Failure, FailureKind, PASSPHRASE_HEADER};
use std::sync::Arc;
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;

/// The uid at the other end.
#[derive(Clone)]
pub struct Peer(Option<u32>);

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|peer| peer.uid()))
    }
}

/// Someone whom the guard let through.
#[derive(Clone)]
pub struct Caller {
    pub daemon: Arc<Daemon>,
    pub actor: Actor,
    pub uid: u32,
    /// Cancelled when it hangs up.
    pub gone: CancellationToken,
    keys: Option<Arc<Keys>>,
}

impl Caller {
    pub fn unlocked(&self) -> Result<&Arc<Unlocked>, Failure> {
        self.daemon.unlocked()
    }

    pub fn keys(&self) -> Result<Arc<Keys>, Failure> {
        self.keys.clone().ok_or_else(needs_passphrase)
    }
}

pub async fn guard(
    State(daemon): State<Arc<Daemon>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let declared = routes::ALL.iter().find(|(path, _)| *path == request.uri().path());
    let access = declared.map_or(Access::Operator, |(_, access)| *access);
    match admit(daemon, peer, access, request.headers_mut().remove(PASSPHRASE_HEADER)).await {
        Ok(caller) => {
            let _on_hanging_up = caller.gone.clone().drop_guard();
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(failure) => refusal(failure),
    }
}

async fn admit(
    daemon: Arc<Daemon>,
    peer: Peer,
    access: Access,
    header: Option<HeaderValue>,
) -> Result<Caller, Failure> {
    let uid = peer
        .0
        .filter(|uid| admits(&daemon.home, *uid))
        .ok_or_else(|| FailureKind::Refused.because("the daemon runs as another user"))?;
    let gone = CancellationToken::new();
    let Some(header) = header else {
        return match access {
            Access::Open => Ok(Caller { daemon, actor: Actor::Local { uid }, uid, gone, keys: None }),
            Access::Operator | Access::Recovery => Err(needs_passphrase()),
        };
    };
    let kind = if access == Access::Recovery { SlotKind::Recovery } else { SlotKind::Passphrase };
    let secret = BASE64.decode(header.as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let keys = daemon.doorman.admit(kind, secret.unwrap_or_default().into()).await;
    daemon.record_wrong_guesses();
    Ok(Caller { daemon, actor: Actor::Operator { uid }, uid, gone, keys: Some(keys?) })
}

fn needs_passphrase() -> Failure {
    FailureKind::Refused.because("this needs the operator passphrase")
}
