//! The driver buffers a row of any size, so the bytes that it reads for one are counted.

use crate::engine::MAX_ROW_BYTES;
use gaterook_net::Stream;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, ReadBuf, ReadHalf};

/// The bytes since the last row ended.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicUsize>);

pub struct Metered(pub ReadHalf<Stream>, pub Meter);

impl Meter {
    pub fn take(&self) -> usize {
        self.0.swap(0, Ordering::Relaxed)
    }

    pub fn is_over(&self) -> bool {
        self.0.load(Ordering::Relaxed) > MAX_ROW_BYTES
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.1.is_over() {
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        self.1.0.fetch_add(buffer.filled().len() - before, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}
