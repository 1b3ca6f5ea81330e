//! The messages that open a connection.

use super::wire::{ServerError, Wire};
use crate::engine::Login;
use crate::engine::relay::outage;
use bytes::BytesMut;
use gaterook_core::Fault;
use gaterook_net::Stream;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The lexer depends on these, so a session on which one changes is ended.
pub const PINNED: [(&str, &str); 2] = [("client_encoding", "UTF8"), ("standard_conforming_strings", "on")];

/// Reaches the server, with TLS as the mode asks.
async fn dial(login: &Login) -> io::Result<Stream> {
    let mut stream = login.dial(&login.target).await?;
    let Some(host) = login.tls_host() else { return Ok(stream) };
    send(&mut stream, frontend::ssl_request).await?;
    match stream.read_u8().await? {
        b'S' => login.secure(host, stream).await,
        b'N' => login.go_without_tls().map(|()| stream),
        _ => Err(io::Error::other("what answers there is not PostgreSQL")),
    }
}

/// The time zone and date style are left to the server.
pub async fn log_in(login: &Login, password: &[u8]) -> Result<Wire, Fault> {
    let given = [
        ("user", Some(login.user.as_str())),
        ("application_name", login.option("application_name").or(Some("gaterook"))),
        ("database", login.server.database.as_deref()),
        ("options", login.option("options")),
    ];
    let parameters = Vec::from_iter(given.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(PINNED));
    let (mut wire, mut scram) = (Wire::new(dial(login).await.map_err(outage)?), None::<ScramSha256>);
    wire.send(|out| frontend::startup_message(parameters, out)).await?;
    loop {
        match (wire.receive().await?, &mut scram) {
            (Message::ErrorResponse(error), _) => return Err(Fault::Outage(ServerError::from(error).message)),
            (Message::AuthenticationCleartextPassword, None) => {
                wire.send(|out| frontend::password_message(password, out)).await?
            }
            (Message::AuthenticationMd5Password(asked), None) => {
                let hash = md5_hash(login.user.as_bytes(), password, asked.salt());
                wire.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            (Message::AuthenticationSasl(_), scram @ None) => {
                let first = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported())).message();
                wire.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out)).await?;
            }
            (Message::AuthenticationSaslContinue(challenge), Some(scram)) => {
                scram.update(challenge.data()).map_err(outage)?;
                wire.send(|out| frontend::sasl_response(scram.message(), out)).await?;
            }
            // Until the server has proved that it knows the password too, the login is not over.
            (Message::AuthenticationSaslFinal(proof), Some(exchange)) => {
                exchange.finish(proof.data()).map_err(outage)?;
                scram = None;
            }
            (Message::AuthenticationOk, None) => {}
            (Message::ReadyForQuery(_), None) => return Ok(wire),
            _ => return Err(Fault::Outage("the server asks for a login other than by password or certificate".into())),
        }
    }
}

/// Asks the server to stop a session's query. Closing the socket alone would leave it running.
pub async fn cancel(login: &Login, (process, secret): (i32, i32)) -> io::Result<()> {
    let mut stream = dial(login).await?;
    send(&mut stream, |out| frontend::cancel_request(process, secret, out)).await?;
    // The server's only answer is to hang up, once it has acted.
    let _ = stream.read_u8().await;
    Ok(())
}

async fn send(stream: &mut Stream, write: impl FnOnce(&mut BytesMut)) -> io::Result<()> {
    let mut message = BytesMut::new();
    write(&mut message);
    stream.write_all(&message).await?;
    stream.flush().await
}
