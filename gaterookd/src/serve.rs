//! The daemon's life: claim the home, listen, and stop cleanly.

use crate::daemon::Daemon;
use crate::vault::SlotKind;
use crate::{admin, failed, logging, mcp, store};
use gaterook_api::{Failure, FailureKind, Home};
use secrecy::SecretString;
use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};

/// How long a running change may delay the daemon's exit before it is rolled back.
const PATIENCE: Duration = Duration::from_secs(30);
/// Time for the last replies and cancellations to be sent.
const FAREWELL: Duration = Duration::from_millis(100);

/// A keyring may be waiting for a person, and the daemon serves meanwhile.
const KEYRING_WAIT: Duration = Duration::from_secs(3);

pub fn run(home: Home, listen: SocketAddr, passphrase: Option<SecretString>) -> Result<(), Failure> {
    if !listen.ip().is_loopback() {
        return Err(FailureKind::Usage.because("--listen must be a loopback address, as tokens travel without TLS"));
    }
    store::must_exist(&home)?;
    let _claim = claim(&home)?;
    logging::start();
    // One thread: a hop between threads costs more than anything that a call does here.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed("start"))?;
    let served = runtime.block_on(serve(&home, listen, passphrase));
    for socket in [home.admin_socket(), home.agent_socket()] {
        let _ = std::fs::remove_file(socket);
    }
    runtime.shutdown_background();
    served
}

async fn serve(home: &Home, listen: SocketAddr, passphrase: Option<SecretString>) -> Result<(), Failure> {
    let listen_for = |kind| signal(kind).map_err(failed("listen for signals"));
    let (mut terminate, mut interrupt) = (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);

    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}

        }
    };

    let cannot_listen = || failed(format!("listen on {listen} (choose another with --listen)"));
    let http = TcpListener::bind(listen).await.map_err(cannot_listen())?;
    let address = http.local_addr().map_err(cannot_listen())?;
    let daemon = Daemon::new(home.clone(), format!("http://{address}/mcp"))?;
    let (admin, agents) = (bind(&home.admin_socket())?, bind(&home.agent_socket())?);
    match passphrase {
        Some(passphrase) => {
            let keys = daemon.doorman.admit(SlotKind::Passphrase, passphrase).await?;
            daemon.unlock(keys).await?;
        }
        None => {
            let daemon = daemon.clone();
            let unlocking = tokio::spawn(async move {
                if let Err(why) = daemon.unlock_by_keyring().await {
                    tracing::warn!("locked: calls are refused until `gaterook unlock`, as {why}");
                }
            });
            let _ = tokio::time::timeout(KEYRING_WAIT, unlocking).await;
        }
    }
    tracing::info!("serving {} at {}/ENDPOINT and through `gaterook bridge`", home.path().display(), daemon.mcp_url);
    tokio::spawn(admin::serve(admin, daemon.clone()));
    tokio::spawn(mcp::serve_http(http, address, daemon.clone()));
    tokio::spawn(mcp::serve_socket(agents, daemon.clone()));

    told_to_stop().await;
    tracing::info!("stopping; a running change has {} s to finish, or until a second signal", PATIENCE.as_secs());
    daemon.close(async { drop(tokio::time::timeout(PATIENCE, told_to_stop()).await) }, FAREWELL).await;
    Ok(())
}

/// Checks that the home is private, and holds it against other daemons for as long as the result lives.
pub fn claim(home: &Home) -> Result<File, Failure> {
    let path = home.path().display();
    let directory = home.path().metadata().map_err(failed(format_args!("open {path}")))?;
    if directory.uid() != rustix::process::geteuid().as_raw() {
        return Err(FailureKind::Refused.because(format!("{path} belongs to another user")));
    }
    if directory.mode() & 0o077 != 0 {
        return Err(FailureKind::Refused.because(format!("other users can enter {path}; close it with chmod 700")));
    }
    let lock = File::create(home.lock()).map_err(failed(format_args!("write in {path}")))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(FailureKind::Conflict.because(format!("a daemon already serves {path}"))),
        Err(TryLockError::Error(cause)) => Err(failed(format_args!("lock {path}"))(cause)),
    }
}

fn bind(socket: &Path) -> Result<UnixListener, Failure> {
    // The home is claimed, so a socket there was left by a crash.
    let _ = std::fs::remove_file(socket);
    UnixListener::bind(socket).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::InvalidInput => {
            FailureKind::Invalid.because(format!("{} is too long for a socket; use a shorter home", socket.display()))
        }
        _ => failed(format_args!("listen on {}", socket.display()))(cause),
    })
}

/// The user at the other end of a socket, if that is the daemon's own.
pub fn own_user(stream: &tokio::net::UnixStream) -> Option<u32> {
    stream.peer_cred().ok().map(|peer| peer.uid()).filter(|uid| *uid == rustix::process::geteuid().as_raw())
}
