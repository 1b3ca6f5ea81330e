//! For a driver that dials by itself: a SOCKS5 proxy on loopback, with a password of its own, that leads into a tunnel.

use crate::{Target, Tunnel};
use gaterook_core::{random, sha256};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

pub struct Socks {
    pub port: u16,
    /// It is the user's name too.
    pub password: String,
    _listening: AbortOnDropHandle<()>,
}

impl Socks {
    pub async fn start(tunnel: Arc<dyn Tunnel>) -> io::Result<Self> {
        let (listener, password) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, sha256(&random::<32>()));
        let (port, expected) = (listener.local_addr()?.port(), sha256(password.as_bytes()));
        let listen = async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(relay(client, expected.clone(), tunnel.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        Ok(Self { port, password, _listening: AbortOnDropHandle::new(tokio::spawn(listen)) })
    }
}

async fn relay(mut client: TcpStream, expected: String, tunnel: Arc<dyn Tunnel>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let target = tokio::time::timeout(Duration::from_secs(5), greet(&mut client, &expected)).await??;
    let server = tunnel.open(&target).await;
    client.write_all(&[5, if server.is_ok() { 0 } else { 4 }, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server?).await.map(drop)
}

/// RFC 1928, with the login of RFC 1929.
async fn greet(client: &mut TcpStream, expected: &str) -> io::Result<Target> {
    async fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await.map(|_| bytes)
    }
    let (_version, _methods) = (client.read_u8().await?, counted(client).await?);
    client.write_all(&[5, 2]).await?;
    let (_version, _user, password) = (client.read_u8().await?, counted(client).await?, counted(client).await?);
    if sha256(&password) != expected {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    client.write_all(&[1, 0]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [5, 1, 0, 1] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        [5, 1, 0, 3] => String::from_utf8_lossy(&counted(client).await?).into(),
        [5, 1, 0, 4] => Ipv6Addr::from(client.read_u128().await?).to_string(),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    Ok(Target::Tcp { host, port: client.read_u16().await? })
}
