//! The directories that an agent may name a file in.

use gaterook_config::{Invalid, read_text};
use rustix::fs::{CWD, Mode, OFlags, openat};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Roots(pub Vec<PathBuf>);

impl Roots {
    /// The path with its links resolved. The error does not tell a missing file from one that is out of bounds.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Invalid> {
        let is_inside =
            |file: &Path| self.0.iter().flat_map(|root| root.canonicalize()).any(|root| file.starts_with(root));
        let file = path.canonicalize().ok().filter(|file| path.is_absolute() && is_inside(file) && file.is_file());
        file.ok_or_else(|| {
            Invalid::new("that is not the whole path of a file under the roots that the operator allows")
        })
    }

    /// None if there is no such file.
    pub fn read(&self, path: &Path) -> Result<Option<String>, Invalid> {
        if path.symlink_metadata().is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        // A step at a time, so that no link can be slipped in after the check.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let root = openat(CWD, "/", flags, Mode::empty());
        let file =
            self.resolve(path)?.iter().skip(1).fold(root, |within, part| openat(within?, part, flags, Mode::empty()));
        read_text(file.map(Into::into).map_err(Into::into)).map(Some)
    }
}
