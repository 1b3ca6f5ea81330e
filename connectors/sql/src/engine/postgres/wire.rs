//! Messages to and from a server, and what they say of the session.
//!
//! A whole driver would force the time zone to UTC, read `PG*` variables, buffer a row of any size, and keep the cancel
//! key to itself. So this takes only the codec.

use super::startup::PINNED;
use crate::engine::relay::outage;
use crate::engine::{MAX_ROW_BYTES, row_too_large};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use gaterook_core::Fault;
use gaterook_net::Stream;
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const BUFFER_BYTES: usize = 32 << 10;

pub struct Wire {
    stream: Stream,
    received: BytesMut,
    /// The process that the server said it was at login, and the secret for cancelling its query.
    pub cancel_key: (i32, i32),
    pub in_transaction: bool,
    /// The server would no longer read text as the lexer does.
    pub misreads: bool,
    /// Something was sent, and the server has not yet been heard to be ready for more.
    pub busy: bool,
}

#[derive(Default)]
pub struct ServerError {
    pub ends_session: bool,
    pub code: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// In characters, from 1.
    pub position: Option<usize>,
    pub is_of_a_constraint: bool,
    pub routine: String,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            received: BytesMut::new(),
            cancel_key: (0, 0),
            in_transaction: false,
            misreads: false,
            busy: false,
        }
    }

    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<(), Fault> {
        let mut messages = BytesMut::with_capacity(512);
        write(&mut messages).map_err(|cause| Fault::Invalid(cause.to_string()))?;
        self.busy = true;
        self.stream.write_all(&messages).await.map_err(outage)?;
        self.stream.flush().await.map_err(outage)
    }

    /// The next message that is an answer. Those that can come at any time are only noted.
    pub async fn receive(&mut self) -> Result<Message, Fault> {
        loop {
            if Header::parse(&self.received).map_err(outage)?.is_some_and(|next| next.len() as usize > MAX_ROW_BYTES) {
                return Err(row_too_large());
            }
            match Message::parse(&mut self.received).map_err(outage)? {
                None => {
                    self.received.reserve(BUFFER_BYTES / 2);
                    if self.stream.read_buf(&mut self.received).await.map_err(outage)? == 0 {
                        return Err(Fault::Outage("the server closed the connection".into()));
                    }
                }
                Some(Message::ParameterStatus(status)) => {
                    let is_moved = |(key, pinned): &(&str, &str)| {
                        status.name().ok() == Some(key) && status.value().ok() != Some(pinned)
                    };
                    self.misreads |= PINNED.iter().any(is_moved);
                }
                Some(Message::BackendKeyData(key)) => self.cancel_key = (key.process_id(), key.secret_key()),
                Some(Message::NoticeResponse(_) | Message::NotificationResponse(_)) => {}
                Some(message) => {
                    if let Message::ReadyForQuery(ready) = &message {
                        (self.in_transaction, self.busy) = (ready.status() != b'I', false);
                    }
                    // An idle session must not hold on to the room that one large row took.
                    if !self.busy && self.received.is_empty() && self.received.try_reclaim(4 * BUFFER_BYTES) {
                        self.received = BytesMut::new();
                    }
                    return Ok(message);
                }
            }
        }
    }
}

impl From<ErrorResponseBody> for ServerError {
    fn from(body: ErrorResponseBody) -> Self {
        let mut error = Self::default();
        for field in body.fields().iterator().map_while(Result::ok) {
            let text = String::from_utf8_lossy(field.value_bytes()).into_owned();
            match field.type_() {
                // The second is never translated, and comes later. A pooler may send only the first.
                b'S' | b'V' => error.ends_session = text != "ERROR",
                b'C' => error.code = text,
                b'M' => error.message = text,
                b'D' => error.detail = Some(text),
                b'H' => error.hint = Some(text),
                b'P' => error.position = text.parse().ok(),
                b'n' => error.is_of_a_constraint = true,
                b'R' => error.routine = text,
                _ => {}
            }
        }
        error
    }
}
