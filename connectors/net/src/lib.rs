//! How a connector reaches a server. Drivers are kept away from the network, so that TLS is decided in one place
//! and no ambient setting changes it.

pub mod aws;
mod login;
mod metered;
pub mod outbound;
mod socks;
mod tls;

pub use login::{Access, Login};
pub use metered::{Meter, Metered};
pub use socks::Socks;
pub use tls::{Identity, Tls, TlsMode};

use gaterook_config::Server;
use std::io;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// A way to servers from somewhere else.
#[async_trait::async_trait]
pub trait Tunnel: Send + Sync {
    async fn open(&self, target: &Target) -> io::Result<Stream>;

    /// The SFTP server of the host itself.
    async fn files(&self) -> io::Result<Stream>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Tcp { host: String, port: u16 },
    Unix(String),
}

impl Target {
    /// `socket` names the server's socket, given its directory and port.
    pub fn of(server: &Server, socket: impl FnOnce(&str, u16) -> String) -> Self {
        let port = server.port_or_default();
        match server.host.starts_with('/') {
            true => Self::Unix(socket(&server.host, port)),
            false => Self::Tcp { host: server.host.clone(), port },
        }
    }

    async fn connect(&self) -> io::Result<Stream> {
        Ok(match self {
            Self::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Self::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        })
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}
