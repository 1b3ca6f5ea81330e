//! A relay between sqlx and the server, on the daemon's own thread, for what sqlx cannot do itself:
//!
//! - sqlx forces the time zone to UTC and reads `PG*` variables, so its start-up message is replaced.
//! - It buffers a row of any size, so one over the limit ends the link.
//! - It keeps the cancel key, the columns of an empty result and the command tag to itself, so they are noted here.

use super::startup::PINNED;
use crate::engine::MAX_ROW_BYTES;
use gaterook_net::Stream;
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

const BUFFER_BYTES: usize = 32 << 10;

/// What the relay has seen pass from the server. It is up to date before sqlx gets the same bytes.
#[derive(Default)]
pub struct Seen {
    pub cancel_key: Vec<u8>,
    /// Of the latest result that has rows, or could have.
    pub columns: Option<Vec<Column>>,
    /// Of the latest statement, such as `UPDATE 3`.
    pub tag: Vec<u8>,
    pub in_transaction: bool,
    pub row_too_large: bool,
    /// The server would no longer read text as the lexer does.
    pub misreads: bool,
    pub closed: bool,
}

pub struct Column {
    pub name: String,
    pub type_oid: u32,
}

/// Runs until either side closes.
pub async fn relay(mut driver: UnixStream, server: Stream, startup: Vec<u8>, seen: Arc<Mutex<Seen>>) {
    let ((mut from_driver, to_driver), (from_server, mut to_server)) = (driver.split(), tokio::io::split(server));
    let up = async {
        let length = from_driver.read_u32().await?.saturating_sub(4);
        tokio::io::copy(&mut (&mut from_driver).take(length.into()), &mut tokio::io::sink()).await?;
        to_server.write_all(&startup).await?;
        to_server.flush().await?;
        tokio::io::copy(&mut from_driver, &mut to_server).await.map(drop)
    };
    let ended = tokio::select! {
        biased;
        ended = down(from_server, to_driver, &seen) => ended,
        ended = up => ended,
    };
    if let Err(cause) = ended {
        tracing::debug!("a PostgreSQL link ended: {cause}");
    }
    seen.lock().closed = true;
}

async fn down(
    mut server: impl AsyncRead + Unpin,
    mut driver: impl AsyncWrite + Unpin,
    seen: &Mutex<Seen>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while server.read_buf(&mut buffer).await? > 0 {
        let (whole, next) = scan(&buffer, &mut seen.lock());
        driver.write_all(&buffer[..whole]).await?;
        if next > MAX_ROW_BYTES {
            seen.lock().row_too_large = true;
            break;
        }
        buffer.drain(..whole);
        buffer.shrink_to(next.max(BUFFER_BYTES));
        buffer.reserve_exact(next.saturating_sub(buffer.len()));
    }
    Ok(())
}

/// Notes the whole messages at the start of `bytes`. Returns their length, and that of the next if it is known.
fn scan(bytes: &[u8], seen: &mut Seen) -> (usize, usize) {
    let mut at = 0;
    while let Some(&[kind, a, b, c, d]) = bytes.get(at..at + 5) {
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).max(4) + 1;
        let Some(body) = bytes.get(at + 5..at + length) else { return (at, length) };
        match kind {
            b'T' => seen.columns = columns(body),
            b'C' => body.clone_into(&mut seen.tag),
            b'Z' => seen.in_transaction = body != b"I",
            b'S' => {
                let value = |key: &str| body.strip_prefix(key.as_bytes())?.strip_prefix(b"\0")?.strip_suffix(b"\0");
                seen.misreads |=
                    PINNED.iter().any(|(key, pinned)| value(key).is_some_and(|now| now != pinned.as_bytes()));
            }
            b'K' => seen.cancel_key = body.into(),
            _ => {}
        }
        at += length;
    }
    (at, 0)
}

/// A RowDescription is a count, then for each column its name and 18 bytes, of which 6 to 9 are the type.
fn columns(body: &[u8]) -> Option<Vec<Column>> {
    let (mut rest, mut columns) = (body.get(2..)?, Vec::new());
    while let Some(end) = rest.iter().position(|byte| *byte == 0) {
        let type_oid = u32::from_be_bytes(rest.get(end + 7..end + 11)?.try_into().ok()?);
        columns.push(Column { name: String::from_utf8_lossy(&rest[..end]).into(), type_oid });
        rest = rest.get(end + 19..)?;
    }
    Some(columns)
}
