//! Another host's files. No command runs there, so nothing that an agent writes meets a shell.

use super::disk::{Disk, Opened, Stat, Trouble};
use crate::backend::Work;
use futures_util::future::try_join_all;
use gaterook_core::Fault;
use gaterook_net::Tunnel;
use jiff::Timestamp;
use parking_lot::Mutex;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error;
use russh_sftp::protocol::{FileAttributes, OpenFlags, SftpHandle, StatusCode};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;

/// Every server takes a read of this size.
const READ_BYTES: usize = 32 << 10;

pub struct Remote {
    tunnel: Arc<dyn Tunnel>,
    session: Mutex<Option<Arc<RawSftpSession>>>,
}

/// A file or a directory that is open.
struct Held {
    session: Arc<RawSftpSession>,
    handle: SftpHandle,
    runtime: Handle,
}

impl Remote {
    pub fn new(tunnel: Arc<dyn Tunnel>) -> Self {
        Self { tunnel, session: Mutex::default() }
    }

    fn ask<T>(
        &self,
        work: &Work,
        question: impl AsyncFnOnce(Arc<RawSftpSession>) -> Result<T, Error>,
    ) -> Result<T, Trouble> {
        let session = self.session.lock().clone().ok_or_else(|| Fault::Outage("it has no SFTP session".into()))?;
        answer(work, question(session))
    }
}

fn answer<T>(work: &Work, question: impl Future<Output = Result<T, Error>>) -> Result<T, Trouble> {
    work.wait(async { Ok(question.await) })?.map_err(|error| match error {
        Error::Status(status) if status.status_code == StatusCode::NoSuchFile => Trouble::Missing,
        Error::Status(status) if status.status_code == StatusCode::Eof => Trouble::rotated(),
        Error::Status(status) => Trouble::File(status.error_message),
        other => Fault::Outage(format!("SFTP failed: {other}")).into(),
    })
}

impl Disk for Remote {
    fn connect(&self, work: &Work) -> Result<(), Fault> {
        let earlier = self.session.lock().clone();
        work.wait(async {
            if let Some(session) = earlier
                && let Ok(Ok(_)) = tokio::time::timeout(Duration::from_secs(2), session.realpath("/")).await
            {
                return Ok(());
            }
            let session =
                RawSftpSession::new(self.tunnel.files().await.map_err(|cause| Fault::Outage(cause.to_string()))?);
            session.init().await.map_err(|cause| Fault::Outage(format!("SFTP did not start: {cause}")))?;
            *self.session.lock() = Some(Arc::new(session));
            Ok(())
        })
    }

    fn names_in(&self, directory: &Path, work: &Work) -> Result<Vec<String>, Trouble> {
        self.ask(work, async |session| {
            let handle = session.opendir(directory.to_string_lossy()).await?.handle;
            let (held, mut names) = (Held { session, handle, runtime: Handle::current() }, Vec::new());
            loop {
                match held.session.readdir(&held.handle).await {
                    Ok(more) => names.extend(more.files.into_iter().map(|file| file.filename)),
                    Err(Error::Status(status)) if status.status_code == StatusCode::Eof => return Ok(names),
                    Err(error) => return Err(error),
                }
            }
        })
    }

    fn resolve(&self, path: &Path, work: &Work) -> Result<(PathBuf, Stat), Trouble> {
        self.ask(work, async |session| {
            let (name, found) =
                tokio::try_join!(session.realpath(path.to_string_lossy()), session.stat(path.to_string_lossy()))?;
            Ok((name.files.first().ok_or(Error::UnexpectedPacket)?.filename.clone().into(), stat(&found.attrs)))
        })
    }

    fn open(&self, path: &Path, work: &Work) -> Result<(Box<dyn Opened>, Stat), Trouble> {
        self.ask(work, async |session| {
            let handle = session.open(path.to_string_lossy(), OpenFlags::READ, FileAttributes::empty()).await?.handle;
            let held = Held { session, handle, runtime: Handle::current() };
            let stat = stat(&held.session.fstat(&held.handle).await?.attrs);
            Ok((Box::new(held) as Box<dyn Opened>, stat))
        })
    }
}

impl Opened for Held {
    fn fill(&self, buffer: &mut [u8], offset: u64, work: &Work) -> Result<(), Trouble> {
        let read = async |mut part: &mut [u8], mut at: u64| {
            while !part.is_empty() {
                let data = self.session.read(&self.handle, at, part.len() as u32).await?.data;
                let filled = part.split_off_mut(..data.len()).filter(|_| !data.is_empty());
                filled.ok_or(Error::UnexpectedPacket)?.copy_from_slice(&data);
                at += data.len() as u64;
            }
            Ok(())
        };
        let parts = buffer.chunks_mut(READ_BYTES).zip((offset..).step_by(READ_BYTES));
        answer(work, try_join_all(parts.map(|(part, at)| read(part, at)))).map(drop)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (session, handle) = (self.session.clone(), self.handle.clone());
        self.runtime.spawn(async move { session.close(handle).await });
    }
}

fn stat(attributes: &FileAttributes) -> Stat {
    let kind = attributes.file_type();
    Stat {
        is_file: kind.is_file(),
        is_directory: kind.is_dir(),
        length: attributes.size.unwrap_or(0),
        modified: Timestamp::from_second(attributes.mtime.unwrap_or(u32::MAX).into()).unwrap_or(Timestamp::MAX),
        inode: None,
    }
}
