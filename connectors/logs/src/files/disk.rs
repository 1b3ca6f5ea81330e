//! The little that a search needs of a file system, and this machine's.

use crate::backend::Work;
use gaterook_core::Fault;
use jiff::Timestamp;
use rustix::fs::{Mode, OFlags};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub trait Disk: Send + Sync {
    /// Before each listing.
    fn connect(&self, _work: &Work) -> Result<(), Fault> {
        Ok(())
    }

    fn names_in(&self, directory: &Path, work: &Work) -> Result<Vec<String>, Trouble>;

    /// The path with every link resolved, and what is there.
    fn resolve(&self, path: &Path, work: &Work) -> Result<(PathBuf, Stat), Trouble>;

    /// A path that is already resolved. The answer tells of the file that was opened.
    fn open(&self, path: &Path, work: &Work) -> Result<(Box<dyn Opened>, Stat), Trouble>;
}

pub trait Opened: Send {
    fn fill(&self, buffer: &mut [u8], offset: u64, work: &Work) -> Result<(), Trouble>;
}

#[derive(Clone, Copy)]
pub struct Stat {
    pub is_file: bool,
    pub is_directory: bool,
    pub length: u64,
    pub modified: Timestamp,
    /// SFTP does not tell.
    pub inode: Option<(u64, u64)>,
}

pub enum Trouble {
    Missing,
    /// With this file alone, so the others can still be searched.
    File(String),
    Call(Fault),
}

impl Trouble {
    pub fn rotated() -> Self {
        Self::File("it was rotated meanwhile, so some of it is missing; search again".into())
    }

    /// Notes what is wrong with one file, or gives the fault that ends the call.
    pub fn note(self, name: impl std::fmt::Display, work: &mut Work) -> Result<(), Fault> {
        let why = match self {
            Self::Missing => "it does not exist".into(),
            Self::File(why) => why,
            Self::Call(fault) => return Err(fault),
        };
        work.skipped.insert(format!("{name}: {why}"));
        Ok(())
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Missing,
            _ => Self::File(error.to_string()),
        }
    }
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Call(fault)
    }
}

pub struct Local;

impl Disk for Local {
    fn names_in(&self, directory: &Path, _: &Work) -> Result<Vec<String>, Trouble> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn resolve(&self, path: &Path, _: &Work) -> Result<(PathBuf, Stat), Trouble> {
        let real = fs::canonicalize(path)?;
        let stat = stat(&fs::symlink_metadata(&real)?)?;
        Ok((real, stat))
    }

    fn open(&self, path: &Path, _: &Work) -> Result<(Box<dyn Opened>, Stat), Trouble> {
        // It may have become a link or a pipe since it was listed.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?);
        let stat = stat(&file.metadata()?)?;
        Ok((Box::new(file), stat))
    }
}

impl Opened for File {
    fn fill(&self, buffer: &mut [u8], offset: u64, _: &Work) -> Result<(), Trouble> {
        self.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Trouble::rotated(),
            _ => error.into(),
        })
    }
}

fn stat(metadata: &Metadata) -> io::Result<Stat> {
    Ok(Stat {
        is_file: metadata.is_file(),
        is_directory: metadata.is_dir(),
        length: metadata.len(),
        modified: metadata.modified()?.try_into().map_err(io::Error::other)?,
        inode: Some((metadata.dev(), metadata.ino())),
    })
}
