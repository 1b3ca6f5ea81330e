//! The messages that open a connection.

use crate::engine::Login;
use gaterook_net::Stream;
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The lexer depends on these, so a session on which one changes is ended.
pub const PINNED: [(&str, &str); 2] = [("client_encoding", "UTF8"), ("standard_conforming_strings", "on")];

/// Reaches the server, with TLS as the mode asks.
pub async fn dial(login: &Login) -> io::Result<Stream> {
    const SSL_REQUEST: u32 = 80877103;
    let mut stream = login.dial(&login.target).await?;
    let Some(host) = login.tls_host() else { return Ok(stream) };
    stream.write_all(&packet(SSL_REQUEST, &[])).await?;
    match stream.read_u8().await? {
        b'S' => login.secure(host, stream).await,
        b'N' => login.go_without_tls().map(|()| stream),
        _ => Err(io::Error::other("what answers there is not PostgreSQL")),
    }
}

/// The time zone and date style are left to the server.
pub fn greeting(login: &Login) -> Vec<u8> {
    const PROTOCOL_3: u32 = 3 << 16;
    let given = [
        ("user", Some(login.user.as_str())),
        ("application_name", login.option("application_name").or(Some("gaterook"))),
        ("database", login.server.database.as_deref()),
        ("options", login.option("options")),
    ];
    let parameters = given.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(PINNED);
    packet(
        PROTOCOL_3,
        (parameters.map(|(key, value)| format!("{key}\0{value}\0")).collect::<String>() + "\0").as_bytes(),
    )
}

/// Asks the server to stop a session's query. Closing the socket alone would leave it running.
pub async fn cancel(login: &Login, key: &[u8]) -> io::Result<()> {
    const CANCEL_REQUEST: u32 = 80877102;
    let mut stream = dial(login).await?;
    stream.write_all(&packet(CANCEL_REQUEST, key)).await?;
    stream.flush().await?;
    // The server's only answer is to hang up, once it has acted.
    let _ = stream.read_u8().await;
    Ok(())
}

fn packet(code: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat()
}
