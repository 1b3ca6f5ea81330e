//! Where each file ended when a wait began. A file is known by its bytes, since rotation copies and empties it.

use super::disk::{Disk, Stat, Trouble};
use super::listing::Listed;
use super::reader::{Ending, Reader};
use crate::backend::Work;
use gaterook_core::Fault;
use jiff::Timestamp;
use regex::Regex;
use std::sync::{Arc, LazyLock};

/// Each costs a few round trips through SSH. The rest were written longer ago, and are known by inode or name.
const MAX_ENDINGS: usize = 16;
/// A new gzip is unpacked at each look. A larger one takes so long to make that its plain copy is seen first.
const MAX_PACKED_BYTES: u64 = 4 << 20;

static COPY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:[._-]\d+|\.gz)$").expect("a fixed pattern"));

#[derive(Clone, Default)]
pub struct Marks(Arc<[Mark]>);

struct Mark {
    name: Arc<str>,
    stat: Stat,
    ending: Option<Ending>,
}

impl Marks {
    /// Of files that are listed with the newest first.
    pub(super) fn take(disk: &dyn Disk, files: Vec<Listed>, work: &mut Work) -> Result<Self, Fault> {
        let mark = |(i, file): (usize, Listed)| {
            let is_read = i < MAX_ENDINGS && !file.name.ends_with(".gz");
            let ending = match is_read.then(|| Reader::open(disk, &file, work)).transpose() {
                Err(Trouble::Call(fault)) => return Err(fault),
                reader => reader.ok().flatten().map(|reader| reader.ending),
            };
            Ok(Mark { name: file.name, stat: file.stat, ending })
        };
        files.into_iter().enumerate().map(mark).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn may_have_grown(&self, file: &Listed) -> bool {
        let state = |stat: &Stat| (stat.inode, stat.length, stat.modified);
        !self.0.iter().any(|mark| state(&mark.stat) == state(&file.stat))
            && (!file.name.ends_with(".gz") || file.stat.length <= MAX_PACKED_BYTES)
    }

    /// Where what is new in it starts.
    pub(super) fn floor(&self, file: &Listed, reader: &Reader, work: &mut Work) -> Result<u64, Trouble> {
        let mut floor = None;
        for mark in self.0.iter().filter(|mark| (1..=reader.length).contains(&mark.stat.length)) {
            let is_it = match &mark.ending {
                Some(ending) => reader.has(ending, work)?,
                None if file.name.ends_with(".gz") => false,
                None => file.stat.inode.map_or(mark.name == file.name, |inode| mark.stat.inode == Some(inode)),
            };
            floor = floor.max(is_it.then_some(mark.stat.length));
        }
        // A copy of no known file holds old entries, unless it may be of one that was empty.
        let latest = self.0.first().map_or(Timestamp::MIN, |mark| mark.stat.modified);
        let was_empty = |mark: &Mark| mark.stat.length == 0 && file.name.starts_with(&*mark.name);
        let is_new = !COPY.is_match(&file.name) || file.stat.modified >= latest && self.0.iter().any(was_empty);
        Ok(floor.unwrap_or(if is_new { 0 } else { reader.length }))
    }
}
