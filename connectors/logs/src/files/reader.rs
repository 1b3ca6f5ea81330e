//! An open log, unpacked if it was gzipped, read from its end in stretches of whole entries.

use super::disk::{Disk, Opened, Trouble};
use super::entries::Layout;
use super::listing::Listed;
use crate::backend::Work;
use crate::stamp::{Clock, DISORDER};
use flate2::write::MultiGzDecoder;
use jiff::Timestamp;
use memchr::{memchr, memrchr};
use std::fs::File;
use std::io::Write;
use std::ops::Range;

pub const SMALL_STRETCH: u64 = 32 << 10;
/// A longer entry is split between lines, and a longer line is cut.
const MAX_ENTRY_BYTES: u64 = 1 << 20;
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
const ENDING_BYTES: u64 = 512;

pub struct Reader {
    file: Box<dyn Opened>,
    pub length: u64,
    pub layout: Layout,
    /// As it was when it was opened.
    pub ending: Ending,
    /// Why the rest of it cannot be read.
    pub damage: Option<Trouble>,
    /// A gzip can only be read forwards, so it goes to a temporary file first. With it, how much of it has.
    unpacking: Option<(MultiGzDecoder<File>, u64)>,
}

/// The last bytes that a file had. One that was emptied and has grown again has others in their place.
#[derive(Default)]
pub struct Ending {
    start: u64,
    bytes: Vec<u8>,
}

/// What is in the buffer.
#[derive(Default)]
pub struct Stretch {
    pub start: u64,
    /// Where in the buffer it is.
    pub within: Range<usize>,
    pub is_cut: bool,
    /// It may start with a later piece of a line.
    pub lacks_its_start: bool,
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
        let (layout, ending) = Default::default();
        let mut reader = Self { file, length: then.length, layout, ending, damage: None, unpacking: None };
        reader.ending = reader.end(work)?;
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
        if let Some((mut decoder, done)) = self.unpacking.take() {
            let packed = match self.read(done..self.length.min(done + (256 << 10)), work) {
                Ok(packed) => packed,
                Err(trouble) => {
                    self.unpacking = Some((decoder, done));
                    return Err(trouble);
                }
            };
            let (is_all, done) = (packed.is_empty(), done + packed.len() as u64);
            let outcome = if is_all { decoder.try_finish() } else { decoder.write_all(packed) };
            if decoder.get_ref().metadata()?.len() > MAX_UNPACKED_BYTES {
                return Err(Trouble::File("it unpacks to over 4 GiB".into()));
            } else if outcome.is_ok() && !is_all {
                self.unpacking = Some((decoder, done));
                return Ok(false);
            }
            // What came before any damage is good.
            _ = decoder.flush();
            let file = decoder.get_ref().try_clone()?;
            (self.length, self.file, self.ending) = (file.metadata()?.len(), Box::new(file), Ending::default());
            self.damage =
                outcome.err().map(|cause| Trouble::File(format!("it could not be unpacked to its end: {cause}")));
        }
        let head = self.read(0..self.length.min(SMALL_STRETCH), work)?.to_vec();
        self.layout = Layout::of(&head, self.read(self.length.saturating_sub(SMALL_STRETCH / 4)..self.length, work)?);
        Ok(true)
    }

    fn end(&self, work: &mut Work) -> Result<Ending, Trouble> {
        let start = self.length.saturating_sub(ENDING_BYTES);
        Ok(Ending { start, bytes: self.read(start..self.length, work)?.into() })
    }

    /// It leaves the buffer alone.
    pub fn has(&self, ending: &Ending, work: &Work) -> Result<bool, Trouble> {
        let mut now = vec![0; ending.bytes.len()];
        self.file.fill(&mut now, ending.start, work)?;
        Ok(now == ending.bytes)
    }

    /// Whether what has just been read is of the file that was opened.
    pub fn verify(&self, work: &Work) -> Result<(), Trouble> {
        self.has(&self.ending, work)?.then_some(()).ok_or_else(Trouble::rotated)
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
            let sure = if from == 0 { Some(0) } else { self.layout.first_start(text) };
            let any = || memchr(b'\n', &text[..text.len() - 1]).map(|at| at + 1).filter(|_| size >= MAX_ENTRY_BYTES);
            match sure.or_else(any) {
                Some(first) => {
                    let (start, lacks_its_start) = (from + first as u64, sure.is_none() && self.layout.is_wrapped);
                    return Ok(Stretch { start, within: first..text.len(), is_cut: false, lacks_its_start });
                }
                None if size < MAX_ENTRY_BYTES => size = MAX_ENTRY_BYTES.min(size * 4),
                None => {
                    let start = self.line_start(from, work)?;
                    let length = self.read(start..start + MAX_ENTRY_BYTES, work)?.len();
                    return Ok(Stretch {
                        start,
                        within: 0..length,
                        is_cut: start + MAX_ENTRY_BYTES < end,
                        lacks_its_start: false,
                    });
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
        while end - low > MAX_ENTRY_BYTES && !self.layout.lacks_dates {
            let middle = low.midpoint(end);
            let text = self.read(middle..middle + SMALL_STRETCH, work)?;
            let start = self.layout.first_start(text).filter(|start| memchr(b'\n', &text[*start..]).is_some());
            match start.filter(|start| {
                self.layout.line(&text[*start..]).time(clock).is_some_and(|it| it.duration_since(time) > DISORDER)
            }) {
                Some(start) => end = middle + start as u64,
                None => low = middle,
            }
        }
        Ok(end)
    }
}
