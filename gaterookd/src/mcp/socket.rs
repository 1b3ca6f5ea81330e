//! The socket that bridges connect to: a hello with the client's grant, and then MCP as on stdio.

use super::outbox::Outbox;
use super::{Handler, Session};
use crate::daemon::Daemon;
use crate::serve::admits;
use crate::setup::Credential;
use axum::serve::Listener;
use gaterook_api::agent::{Hello, Wants, Welcome};
use gaterook_api::{Failure, FailureKind, MAX_MESSAGE_BYTES};
use gaterook_config::Period;
use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage, serve_directly_with_ct};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

const HELLO_BYTES: u64 = 1024;
const HELLO_WAIT: Duration = Duration::from_secs(5);
const TOKEN_LIFE: Period = Period::seconds(15 * 60);

pub async fn serve(mut listener: UnixListener, daemon: Arc<Daemon>) {
    loop {
        // axum's accept waits out a shortage of descriptors.
        let (stream, _) = Listener::accept(&mut listener).await;
        if let Some(uid) = stream.peer_cred().ok().map(|peer| peer.uid()).filter(|uid| admits(&daemon.home, *uid)) {
            tokio::spawn(converse(stream, uid, daemon.clone()));
        }
    }
}

async fn converse(stream: UnixStream, uid: u32, daemon: Arc<Daemon>) -> io::Result<()> {
    let (read, mut write) = stream.into_split();
    let (mut read, mut hello) = (BufReader::new(read), Vec::new());
    tokio::time::timeout(HELLO_WAIT, (&mut read).take(HELLO_BYTES).read_until(b'\n', &mut hello)).await??;
    let (welcome, session) =
        greet(&daemon, uid, &hello).await.unwrap_or_else(|failure| (Welcome::Refused(failure), None));
    write.write_all(format!("{}\n", serde_json::to_string(&welcome)?).as_bytes()).await?;
    let Some(session) = session else { return Ok(()) };

    let (gone, outbox) = (CancellationToken::new(), Outbox::default());
    let _cancel_at_end = gone.clone().drop_guard();
    let lines = AsyncRwTransport::new_server(read, outbox.clone()).with_max_line_length(MAX_MESSAGE_BYTES + 1);
    let transport = Lines { lines, outbox: outbox.clone(), gone: gone.clone() };
    let service = serve_directly_with_ct(Handler::Stream(session.clone()), transport, None, gone);
    let peer = service.peer().clone();
    // Only a client that sent `initialize` may be told unasked. The others subscribe.
    let tell = async || peer.peer_info().is_some() && peer.notify_tool_list_changed().await.is_ok();
    tokio::select! {
        _ = outbox.deliver(write) => {}
        _ = service.waiting() => {}
        () = session.watch_tools(&tell) => {}
    }
    Ok(())
}

async fn greet(daemon: &Daemon, uid: u32, hello: &[u8]) -> Result<(Welcome, Option<Session>), Failure> {
    let hello: Hello =
        serde_json::from_slice(hello).map_err(|_| FailureKind::Invalid.because("the hello is malformed"))?;
    let unlocked = daemon.unlocked()?;
    let (client, view) = unlocked.setup.identify(Credential::Grant(&hello.grant, uid)).ok_or_else(|| {
        FailureKind::Refused.because(
            "this client's access was revoked, has expired or is another user's; ask the operator for new access",
        )
    })?;
    Ok(match hello.wants {
        Wants::Token => {
            (Welcome::Token(unlocked.setup.issue_token(&view.name, TOKEN_LIFE, &daemon.mcp_url).await?), None)
        }
        Wants::Session => {
            let session = Session { gateway: unlocked.gateway.clone(), client };
            (Welcome::Session { tools: serde_json::json!(session.tools()) }, Some(session))
        }
    })
}

struct Lines<T> {
    lines: T,
    outbox: Outbox,
    /// Cancels a client's calls as soon as it has gone. Left alone, rmcp would let them run on for seconds.
    gone: CancellationToken,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Lines<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.lines.send(item)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        self.outbox.has_room().await;
        let message = self.lines.receive().await;
        if message.is_none() {
            self.gone.cancel();
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.lines.close().await
    }
}
