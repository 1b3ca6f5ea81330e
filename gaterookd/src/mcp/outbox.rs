//! What is on its way to a bridge. Replies that are ready together leave in one write, and a client that does not
//! read them is not listened to either, so that they cannot pile up.

use parking_lot::Mutex;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

const MAX_UNSENT_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Outbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    unsent: Mutex<Vec<u8>>,
    filled: Notify,
    emptied: Notify,
}

impl Outbox {
    /// Runs until the other side has gone.
    pub async fn deliver(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            self.0.filled.notified().await;
            let lines = std::mem::take(&mut *self.0.unsent.lock());
            self.0.emptied.notify_one();
            stream.write_all(&lines).await?;
        }
    }

    pub async fn has_room(&self) {
        while self.0.unsent.lock().len() > MAX_UNSENT_BYTES {
            self.0.emptied.notified().await;
        }
    }
}

impl AsyncWrite for Outbox {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.unsent.lock().extend_from_slice(bytes);
        self.0.filled.notify_one();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
