//! What a relay in front of a driver needs.

use gaterook_core::Fault;
use std::io;
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;
use tokio::net::UnixListener;

/// sqlx takes an address and not a stream, so a relay listens for it once, where only this user can.
pub fn private_socket(name: &str) -> io::Result<(TempDir, UnixListener)> {
    // TMPDIR can be too long for a socket's path.
    let directory = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in("/tmp")?;
    UnixListener::bind(directory.path().join(name)).map(|listener| (directory, listener))
}

pub fn outage(error: impl Into<sqlx::Error>) -> Fault {
    Fault::Outage(match error.into() {
        sqlx::Error::Database(error) => error.message().into(),
        sqlx::Error::Io(cause) => cause.to_string(),
        other => other.to_string(),
    })
}
