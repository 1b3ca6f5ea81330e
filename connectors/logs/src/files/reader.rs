//! An open log, unpacked if it was gzipped, read from its end in stretches of whole entries.

use super::disk::{Disk, Opened, Trouble};
use super::entries::{Layout, heading};
use super::listing::Listed;
use super::stamp::Clock;
use crate::backend::Work;
use flate2::write::MultiGzDecoder;
use jiff::{SignedDuration, Timestamp};
use memchr::{memchr, memrchr};
use std::fs::File;
use std::io::Write;
use std::ops::Range;

pub const SMALL_STRETCH: u64 = 32 << 10;
/// A longer entry is split between lines, and a longer line is cut.
const MAX_ENTRY_BYTES: u64 = 1 << 20;
const MAX_UNPACKED_BYTES: u64 = 4 << 30;

pub struct Reader {
    file: Box<dyn Opened>,
    pub length: u64,
    pub layout: Layout,
    /// A gzip can only be read forwards, so it goes to a temporary file first. With it, how much of it has.
    unpacking: Option<(MultiGzDecoder<File>, u64)>,
}

/// What is in the buffer.
pub struct Stretch {
    pub start: u64,
    /// Where in the buffer it is.
    pub within: Range<usize>,
    pub is_cut: bool,
}

impl Reader {
    pub fn open(disk: &dyn Disk, listed: &Listed, work: &mut Work) -> Result<Self, Trouble> {
        let ((file, now), then) = (disk.open(&listed.real, work)?, listed.stat);
        let is_the_same = now.inode == then.inode
            && (now.length > then.length || now.modified == then.modified || now.inode.is_some());
        if !is_the_same
            || !now.is_file
            || now.length < then.length
            || disk.resolve(&listed.real, work)?.0 != listed.real
        {
            return Err(Trouble::rotated());
        }
        let mut reader = Self { file, length: then.length, layout: Layout::Untimed, unpacking: None };
        match reader.read(0..reader.length.min(2), work)? {
            [0x1f, 0x8b] => reader.unpacking = Some((MultiGzDecoder::new(tempfile::tempfile()?), 0)),
            [0xff, 0xfe] | [0xfe, 0xff] => {
                return Err(Trouble::File("it is UTF-16, and only UTF-8 is searched".into()));
            }
            _ => {}
        }
        Ok(reader)
    }

    /// Does a little more of what must come before a search. True once that is all done.
    pub fn prepare(&mut self, work: &mut Work) -> Result<bool, Trouble> {
        let damaged = |cause: std::io::Error| Trouble::File(format!("it could not be unpacked: {cause}"));
        if let Some((_, done)) = self.unpacking.as_ref().filter(|(_, done)| *done < self.length) {
            let packed = self.read(*done..self.length.min(done + (256 << 10)), work)?;
            let Some((decoder, done)) = &mut self.unpacking else { return Ok(false) };
            decoder.write_all(packed).map_err(damaged)?;
            *done += packed.len() as u64;
            return match decoder.get_ref().metadata()?.len() > MAX_UNPACKED_BYTES {
                true => Err(Trouble::File("it unpacks to over 4 GiB".into())),
                false => Ok(false),
            };
        } else if let Some((decoder, _)) = self.unpacking.take() {
            let file = decoder.finish().map_err(damaged)?;
            (self.length, self.file) = (file.metadata()?.len(), Box::new(file));
        }
        for sample in [self.length.saturating_sub(SMALL_STRETCH / 4), 0] {
            if self.layout == Layout::Untimed {
                self.layout = Layout::of(self.read(sample..self.length.min(sample + SMALL_STRETCH), work)?);
            }
        }
        Ok(true)
    }

    pub fn read<'a>(&self, range: Range<u64>, work: &'a mut Work) -> Result<&'a [u8], Trouble> {
        let (mut buffer, length) = (std::mem::take(&mut work.buffer), (range.end - range.start) as usize);
        buffer.resize(length.max(buffer.len()), 0);
        self.file.fill(&mut buffer[..length], range.start, work)?;
        work.buffer = buffer;
        Ok(&work.buffer[..length])
    }

    /// About `size` bytes of whole entries that end at `end`.
    pub fn stretch_before(&self, end: u64, mut size: u64, work: &mut Work) -> Result<Stretch, Trouble> {
        loop {
            let from = end.saturating_sub(size);
            let text = self.read(from..end, work)?;
            let mut first = if from == 0 { Some(0) } else { self.layout.next_start(text, 0) };
            if size >= MAX_ENTRY_BYTES {
                first = first.or_else(|| memchr(b'\n', &text[..text.len() - 1]).map(|at| at + 1));
            }
            match first {
                Some(first) => {
                    return Ok(Stretch { start: from + first as u64, within: first..text.len(), is_cut: false });
                }
                None if size < MAX_ENTRY_BYTES => size = MAX_ENTRY_BYTES.min(size * 4),
                None => {
                    let start = self.line_start(from, work)?;
                    let length = self.read(start..start + MAX_ENTRY_BYTES, work)?.len();
                    return Ok(Stretch { start, within: 0..length, is_cut: start + MAX_ENTRY_BYTES < end });
                }
            }
        }
    }

    /// Of the line that `at` is in, or that starts there.
    pub fn line_start(&self, mut at: u64, work: &mut Work) -> Result<u64, Trouble> {
        let mut size = 1;
        while at > 0 {
            work.budget.check()?;
            let from = at.saturating_sub(size);
            if let Some(found) = memrchr(b'\n', self.read(from..at, work)?) {
                return Ok(from + found as u64 + 1);
            }
            (at, size) = (from, MAX_ENTRY_BYTES.min(size << 10));
        }
        Ok(0)
    }

    /// The start of an entry from which on all is later than `time`, found by halving.
    pub fn end_for(&self, time: Timestamp, mut end: u64, clock: &Clock, work: &mut Work) -> Result<u64, Trouble> {
        let mut low = 0;
        while end - low > MAX_ENTRY_BYTES {
            let middle = low.midpoint(end);
            let text = self.read(middle..middle + SMALL_STRETCH, work)?;
            let start = self.layout.next_start(text, 0).filter(|start| memchr(b'\n', &text[*start..]).is_some());
            match start.filter(|start| {
                clock.time_of(&heading(&text[*start..])).is_some_and(|it| it.duration_since(time) > DISORDER)
            }) {
                Some(start) => end = middle + start as u64,
                None => low = middle,
            }
        }
        Ok(end)
    }
}

/// How far out of order a file's entries may be: a slow request is logged with its start, and clocks go back an hour.
pub const DISORDER: SignedDuration = SignedDuration::from_mins(65);
