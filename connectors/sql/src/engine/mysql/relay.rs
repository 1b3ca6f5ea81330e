//! A relay between sqlx and the server, on the daemon's own thread, for what sqlx cannot do itself:
//!
//! - It always asks for several statements in one query, and for IGNORE_SPACE, which changes the SQL mode.
//! - It has TLS of its own, where Gaterook has one for every server.
//! - It buffers a row of any size, so one over the limit ends the link.
//! - It keeps the columns of an empty result, and which columns are binary, to itself, so they are noted here.

use super::columns::{Column, length_encoded};
use crate::engine::Login;
use gaterook_net::Stream;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

const BUFFER_BYTES: usize = 32 << 10;
/// A packet of this length, 16 MiB, is continued in another.
const FULL_PACKET: usize = 0xff_ffff;

const IGNORE_SPACE: u32 = 1 << 8;
const SSL: u32 = 1 << 11;
const MULTI_STATEMENTS: u32 = 1 << 16;
const DEPRECATE_EOF: u32 = 1 << 24;
const OK: u8 = 0;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;

/// What the relay has seen pass from the server. It is up to date before sqlx gets the same bytes.
#[derive(Default)]
pub struct Seen {
    /// The columns of each result of the latest query. One that has no rows has none.
    pub results: VecDeque<Vec<Column>>,
    awaited: Awaited,
    pub remark: Vec<u8>,
    pub row_too_large: bool,
    pub closed: bool,
}

#[derive(Default, Clone, Copy)]
enum Awaited {
    #[default]
    Nothing,
    Result,
    Columns(u64),
    Rows,
}

impl Seen {
    /// To be called before each query whose rows come as text.
    pub fn expect_results(&mut self) {
        self.results.clear();
        self.awaited = Awaited::Result;
    }

    fn note(&mut self, packet: &[u8]) -> Option<()> {
        self.awaited = match (self.awaited, *packet.first()?) {
            (Awaited::Nothing, _) | (_, ERROR) => Awaited::Nothing,
            (Awaited::Result, first) => {
                self.results.push_back(Vec::new());
                // It follows two counts, the status, the number of warnings and its own length.
                let remark = length_encoded(&packet[1..]).and_then(|(_, rest)| length_encoded(rest)?.1.get(5..));
                self.remark = remark.filter(|_| first == OK).unwrap_or_default().into();
                if first == OK { after_result(packet)? } else { Awaited::Columns(length_encoded(packet)?.0) }
            }
            (Awaited::Columns(left), _) => {
                self.results.back_mut()?.push(Column::parse(packet)?);
                if left > 1 { Awaited::Columns(left - 1) } else { Awaited::Rows }
            }
            (Awaited::Rows, END) => after_result(packet)?,
            (Awaited::Rows, _) => Awaited::Rows,
        };
        Some(())
    }
}

/// A result ends with two counts and then the server's status.
fn after_result(packet: &[u8]) -> Option<Awaited> {
    const MORE_RESULTS: u8 = 8;
    let status = length_encoded(length_encoded(&packet[1..])?.1)?.1.first()?;
    Some(if status & MORE_RESULTS == 0 { Awaited::Nothing } else { Awaited::Result })
}

struct Packet {
    number: u8,
    body: Vec<u8>,
}

impl Packet {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let header = from.read_u32_le().await?;
        let length = header as usize & FULL_PACKET;
        let mut body = vec![0; Some(length).filter(|length| (1..BUFFER_BYTES).contains(length)).ok_or_else(not_mysql)?];
        from.read_exact(&mut body).await?;
        Ok(Self { number: (header >> 24) as u8, body })
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let header = self.body.len() as u32 | u32::from(self.number) << 24;
        to.write_all(&[&header.to_le_bytes(), self.body.as_slice()].concat()).await?;
        to.flush().await
    }
}

fn not_mysql() -> io::Error {
    io::Error::other("what answers there is not MySQL 5.7 or MariaDB 10.2, or later")
}

/// Carries the login, and returns the way to the server.
pub async fn log_in(driver: &mut UnixStream, login: &Login, password: &str) -> io::Result<Stream> {
    let mut server = login.dial(&login.target).await?;
    let greeting = Packet::read(&mut server).await?;
    let offers = |greeting: &[u8]| {
        let after_version = greeting.iter().position(|byte| *byte == 0).filter(|_| greeting[0] == 10)?;
        let [a, b, _, _, _, c, d] = *greeting.get(after_version + 14..)?.first_chunk()?;
        Some(u32::from_le_bytes([a, b, c, d])).filter(|offers| offers & DEPRECATE_EOF != 0)
    };
    if let Some(message) = greeting.body.strip_prefix(&[ERROR]) {
        return Err(io::Error::other(String::from_utf8_lossy(message.get(2..).unwrap_or_default())));
    }
    let offers = offers(&greeting.body).ok_or_else(not_mysql)?;
    if login.tls_host().is_some() && offers & SSL == 0 {
        login.go_without_tls()?;
    }
    greeting.write(driver).await?;

    let (mut answer, tls_host) = (Packet::read(driver).await?, login.tls_host().filter(|_| offers & SSL != 0));
    let wants = answer.body.first_chunk_mut().ok_or_else(not_mysql)?;
    *wants = (u32::from_le_bytes(*wants) & !(IGNORE_SPACE | MULTI_STATEMENTS | SSL) | tls_host.map_or(0, |_| SSL))
        .to_le_bytes();
    if let Some(host) = tls_host {
        Packet { number: answer.number, body: answer.body.iter().copied().take(32).collect() }
            .write(&mut server)
            .await?;
        server = login.secure(host, server).await?;
        answer.number += 1;
    }
    answer.write(&mut server).await?;

    let is_secure = tls_host.is_some() || login.server.host.starts_with('/');
    loop {
        let packet = Packet::read(&mut server).await?;
        // caching_sha2_password wants the password itself. sqlx does not know that the link is secure.
        if packet.body == [1, 4] && is_secure {
            Packet { number: packet.number.wrapping_add(1), body: format!("{password}\0").into() }
                .write(&mut server)
                .await?;
            continue;
        }
        packet.write(driver).await?;
        match packet.body[..] {
            [OK | ERROR, ..] => return Ok(server),
            [1, 3] => {}
            _ => Packet::read(driver).await?.write(&mut server).await?,
        }
    }
}

/// Runs until either side closes.
pub async fn relay(mut driver: UnixStream, server: Stream, seen: Arc<Mutex<Seen>>) {
    let ((mut from_driver, mut to_driver), (mut from_server, mut to_server)) =
        (driver.split(), tokio::io::split(server));
    let down = async {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while from_server.read_buf(&mut buffer).await? > 0 {
            let (whole, next) = scan(&buffer, &mut seen.lock()).ok_or_else(not_mysql)?;
            to_driver.write_all(&buffer[..whole]).await?;
            if next > FULL_PACKET + 3 {
                seen.lock().row_too_large = true;
                break;
            }
            buffer.drain(..whole);
            buffer.shrink_to(next.max(BUFFER_BYTES));
            buffer.reserve_exact(next.saturating_sub(buffer.len()));
        }
        Ok(0)
    };
    let ended = tokio::select! {
        biased;
        ended = down => ended,
        ended = tokio::io::copy(&mut from_driver, &mut to_server) => ended,
    };
    if let Err(cause) = ended {
        tracing::debug!("a MySQL link ended: {cause}");
    }
    seen.lock().closed = true;
}

/// Notes the whole packets at the start of `bytes`. Returns their length, and that of the next if it is known.
fn scan(bytes: &[u8], seen: &mut Seen) -> Option<(usize, usize)> {
    let mut at = 0;
    while let Some(&[a, b, c, _]) = bytes.get(at..at + 4) {
        let length = u32::from_le_bytes([a, b, c, 0]) as usize + 4;
        let Some(packet) = bytes.get(at + 4..at + length) else { return Some((at, length)) };
        seen.note(packet)?;
        at += length;
    }
    Some((at, 0))
}
