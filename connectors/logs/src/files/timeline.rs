//! The times in a stretch, for entries whose own say too little.

use super::entries::{Layout, lines};
use crate::stamp::Clock;
use jiff::Timestamp;

/// Each line that has a time, by its start.
pub struct Timeline(Vec<(usize, Timestamp)>);

impl Timeline {
    /// Where times have no dates, each line is dated by the one below it, and the clock is left at the first.
    pub fn new(text: &[u8], layout: &Layout, clock: &mut Clock) -> Self {
        let mut times = Vec::from_iter(Vec::from_iter(lines(text)).into_iter().rev().filter_map(|(at, line)| {
            let time = layout.line(line).time(clock)?;
            clock.modified = if layout.lacks_dates { time } else { clock.modified };
            Some((at, time))
        }));
        times.reverse();
        Self(times)
    }

    pub fn at(&self, at: usize) -> Option<Timestamp> {
        self.0.binary_search_by_key(&at, |(start, _)| *start).ok().map(|i| self.0[i].1)
    }

    /// The nearest above and below.
    pub fn around(&self, at: usize) -> (Option<Timestamp>, Option<Timestamp>) {
        let (above, below) = self.0.split_at(self.0.partition_point(|(start, _)| *start < at));
        (above.last().map(|(_, time)| *time), below.first().map(|(_, time)| *time))
    }
}
