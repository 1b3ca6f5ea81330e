//! The daemon's life: claim the home, listen, and stop cleanly.

use crate::daemon::Daemon;
use crate::vault::SlotKind;
use crate::{admin, failed, logging, mcp, store};
use gaterook_api::{Failure, FailureKind, Home};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use secrecy::SecretString;
use std::fs::{File, Permissions, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};

/// How long a running change may delay the daemon's exit before it is rolled back.
const PATIENCE: Duration = Duration::from_secs(30);
/// Time for the last replies and cancellations to be sent.
const FAREWELL: Duration = Duration::from_millis(100);

/// The most that macOS allows.
const MAX_OPEN_FILES: u64 = 10_240;

/// A keyring may be waiting for a person, and the daemon serves meanwhile.
const KEYRING_WAIT: Duration = Duration::from_secs(3);

pub fn run(home: Home, listen: SocketAddr, passphrase: Option<SecretString>) -> Result<(), Failure> {
    if !listen.ip().is_loopback() {
        return Err(FailureKind::Usage.because("--listen must be a loopback address, as tokens travel without TLS"));
    }
    store::must_exist(&home)?;
    let _claim = claim(&home)?;
    if home.is_shared() {
        check_shared(home.sockets())?;
    }
    logging::start();
    // Each session takes a descriptor, and a shell's usual limit is 1,024 or less.
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.current.map(|now| now.max(wanted)), ..files });
    // One thread: a hop between threads costs more than anything that a call does here.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed("start"))?;
    let served = runtime.block_on(serve(&home, listen, passphrase));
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
    let daemon = Daemon::new(home.clone(), address)?;
    let (admin, agents) = (bind(&home.admin_socket())?, bind(&home.agent_socket())?);
    for socket in [home.admin_socket(), home.agent_socket()].iter().filter(|_| home.is_shared()) {
        std::fs::set_permissions(socket, Permissions::from_mode(0o660)).map_err(failed("share the sockets"))?;
    }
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

    // With no service manager to tell, these do nothing.
    sd_notify::notify(&[NotifyState::Ready]).map_err(failed("tell systemd"))?;
    told_to_stop().await;
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    tracing::info!("stopping; a running change has {} s to finish, or until a second signal", PATIENCE.as_secs());
    daemon.close(async { drop(tokio::time::timeout(PATIENCE, told_to_stop()).await) }, FAREWELL).await;
    for socket in [home.admin_socket(), home.agent_socket()] {
        let _ = std::fs::remove_file(socket);
    }
    Ok(())
}

/// Checks that the home is private, and holds it against other daemons for as long as the result lives.
pub fn claim(home: &Home) -> Result<File, Failure> {
    let path = home.path().display();
    let directory = home.path().metadata().map_err(failed(format_args!("open {path}")))?;
    if directory.uid() != own_uid() {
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
    if std::os::unix::net::UnixStream::connect(socket).is_ok() {
        return Err(FailureKind::Conflict.because(format!("a daemon already listens on {}", socket.display())));
    }
    // What is there was left by a crash.
    let _ = std::fs::remove_file(socket);
    UnixListener::bind(socket).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::InvalidInput => {
            FailureKind::Invalid.because(format!("{} is too long for a socket; use a shorter home", socket.display()))
        }
        _ => failed(format_args!("listen on {}", socket.display()))(cause),
    })
}

/// Only the daemon may put a socket there, as the passphrase is sent to it.
fn check_shared(directory: &Path) -> Result<(), Failure> {
    let found = directory.metadata().map_err(failed(format_args!("open {}", directory.display())))?;
    match found.uid() == own_uid() && found.mode() & 0o022 == 0 {
        true => Ok(()),
        false => Err(FailureKind::Refused
            .because(format!("{} must be the daemon's, and closed to others' writes", directory.display()))),
    }
}

pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether a socket's peer may speak. A shared socket's mode has already kept out all but the daemon's group.
pub fn admits(home: &Home, uid: u32) -> bool {
    home.is_shared() || uid == own_uid()
}
