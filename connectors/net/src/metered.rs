//! A driver buffers a row or a reply of any size, so the bytes that it reads for one are counted.

use crate::Stream;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, Join, ReadBuf, ReadHalf, WriteHalf};

/// The bytes since the last one ended.
#[derive(Clone)]
pub struct Meter {
    read: Arc<AtomicUsize>,
    most: usize,
}

pub struct Metered(ReadHalf<Stream>, Meter);

impl Meter {
    pub fn on(stream: Stream, most: usize) -> (Join<Metered, WriteHalf<Stream>>, Self) {
        let ((read, write), meter) = (tokio::io::split(stream), Self { read: Arc::default(), most });
        (tokio::io::join(Metered(read, meter.clone()), write), meter)
    }

    pub fn take(&self) -> usize {
        self.read.swap(0, Ordering::Relaxed)
    }

    pub fn is_over(&self) -> bool {
        self.read.load(Ordering::Relaxed) > self.most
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
        self.1.read.fetch_add(buffer.filled().len() - before, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}
