//! One side of a walk: a cursor over real memory, and the regular groups ahead of it.

use transom_core::plan::{Cursor, Lengths, Places, Row};

use super::Side;
use super::cpu::{LINE, prefetch};
use super::track::{AHEAD, Track};

/// The most blocks in a row that is taken as a record.
pub const RECORD_FIELDS: usize = 32;

/// One side of a walk.
pub struct Walker<'a> {
    base: *mut u8,
    pub cursor: Cursor<'a>,
}

impl<'a> Walker<'a> {
    #[inline(always)]
    pub fn new(side: &Side<'a>) -> Self {
        Self { base: side.base, cursor: side.layout.runs(side.skip) }
    }

    /// The length and stride of this row's blocks, and the bytes left in it, if it is a loop.
    pub fn strided(&self) -> Option<(usize, isize, usize)> {
        let (row, (index, done)) = (self.cursor.row().0, self.cursor.block());
        let (Lengths::Equal(len), Places::Stride(stride)) = (row.lens, row.places) else {
            return None;
        };
        Some((len, stride, row.size - index * len - done))
    }

    /// Moves on by `count` blocks of this row, to the same place in a block.
    pub fn slide(&mut self, count: usize) {
        let done = self.cursor.block().1;
        self.cursor.pass_blocks(count);
        self.cursor.pass_bytes(done);
    }

    /// The blocks of `len` bytes that lie ahead, at most `most`: the rest of a row of such
    /// blocks, or else cuts of the current run.
    #[inline(always)]
    pub fn blocks(&self, len: usize, most: usize) -> (Track<'a>, usize) {
        let ((row, origin), (index, _)) = (self.cursor.row(), self.cursor.block());
        if self.is_at_block_of(len) {
            let track = Track { base: self.base, places: row.places }.moved(index, origin);
            return (track, most.min(row.count - index));
        }
        let (offset, run) = self.cursor.run();
        (Track::strided(self.base.wrapping_offset(offset), len.cast_signed()), fit(most, len, run))
    }

    #[inline(always)]
    fn is_at_block_of(&self, len: usize) -> bool {
        self.cursor.row().0.lens == Lengths::Equal(len) && self.cursor.block().1 == 0
    }

    /// Moves past `count` of what [`blocks`](Self::blocks) gave.
    #[inline(always)]
    pub fn pass(&mut self, count: usize, len: usize) {
        if self.is_at_block_of(len) {
            self.cursor.pass_blocks(count);
        } else {
            self.cursor.pass_bytes(count * len);
        }
    }

    /// Prefetches the next row, if it is short blocks far apart, which hardware does not foresee.
    #[inline(always)]
    pub fn prefetch_next_row<const WRITE: bool>(&self) {
        let ((row, _), (origin, places, ahead)) = (self.cursor.row(), self.cursor.rows());
        if let (Places::Stride(stride), Lengths::Equal(..=LINE)) = (row.places, row.lens)
            && stride.unsigned_abs() > 2 * LINE
            && ahead.len() > 1
            && row.count <= 2 * AHEAD
        {
            let next =
                self.base.wrapping_offset(origin).wrapping_offset(places.at(ahead.start + 1));
            (0..row.count)
                .for_each(|block| prefetch::<WRITE>(next.wrapping_offset(row.places.at(block))));
        }
    }

    /// The packed positions of the ragged blocks that lie wholly ahead in this row.
    #[inline(always)]
    pub fn starts(&self) -> Option<&'a [usize]> {
        match (self.cursor.row().0.lens, self.cursor.block()) {
            (Lengths::Ragged(starts), (index, 0)) => Some(&starts[index..]),
            _ => None,
        }
    }

    /// The base and offsets of the blocks that `starts` describes: this row's own if it is
    /// ragged, or else cuts of the current run.
    #[inline(always)]
    pub fn ragged(&self, starts: &'a [usize]) -> (*mut u8, &'a [isize]) {
        match self.cursor.row() {
            (&Row { places: Places::List(offsets), .. }, origin) if self.starts().is_some() => {
                (self.base.wrapping_offset(origin), &offsets[self.cursor.block().0..])
            }
            _ => {
                let run = self.base.wrapping_offset(self.cursor.run().0);
                (run.wrapping_sub(starts[0]), bytemuck::cast_slice(starts))
            }
        }
    }

    /// The row, if there are more such rows ahead than it has blocks, and those are few.
    #[inline(always)]
    pub fn record(&self) -> Option<Row<'a>> {
        let row = self.cursor.row().0;
        (self.cursor.rows().2.len() > row.count && row.count <= RECORD_FIELDS).then_some(*row)
    }

    /// The records like `record` that lie ahead, at most `most`: rows of the same lengths,
    /// with their fields' places, or else blocks that hold the fields packed.
    pub fn records(&self, record: &Row, most: usize) -> (Track<'a>, usize, Option<Places<'a>>) {
        let (row, (origin, places, ahead)) = (self.cursor.row().0, self.cursor.rows());
        if (row.count, row.lens) == (record.count, record.lens) && !ahead.is_empty() {
            let track = Track { base: self.base, places }.moved(ahead.start, origin);
            return (track, most.min(ahead.len()), Some(row.places));
        }
        let (track, count) = self.blocks(record.size, most);
        (track, count, None)
    }
}

/// How many blocks of `len` bytes fit in `room`, at most `most`. Seldom divides.
#[inline(always)]
pub fn fit(most: usize, len: usize, room: usize) -> usize {
    if most.checked_mul(len).is_some_and(|all| all <= room) { most } else { room / len }
}

/// A walker's place in its row, small enough to stay in registers.
pub struct Head<'a, const WRITE: bool> {
    track: Track<'a>,
    lens: Lengths<'a>,
    count: usize,
    index: usize,
    pub at: *mut u8,
    pub left: usize,
}

impl<'a, const WRITE: bool> Head<'a, WRITE> {
    #[inline(always)]
    pub fn new(walker: &Walker<'a>) -> Self {
        let ((row, origin), (offset, left)) = (walker.cursor.row(), walker.cursor.run());
        let track = Track { base: walker.base.wrapping_offset(origin), places: row.places };
        let (index, at) = (walker.cursor.block().0, walker.base.wrapping_offset(offset));
        Self { track, lens: row.lens, count: row.count, index, at, left }
    }

    /// Moves on by `len` bytes, and says whether the row has more.
    #[inline(always)]
    pub fn pass(&mut self, len: usize) -> bool {
        if len < self.left {
            (self.at, self.left) = (self.at.wrapping_add(len), self.left - len);
            return true;
        }
        self.index += 1;
        if self.index == self.count {
            return false;
        }
        self.left = self.lens.at(self.index);
        self.at = self.track.visit::<WRITE>(self.index, 0);
        true
    }

    #[inline(always)]
    pub fn store(self, walker: &mut Walker) {
        walker.cursor.pass_blocks(self.index - walker.cursor.block().0);
        if self.index < self.count {
            walker.cursor.pass_bytes(self.lens.at(self.index) - self.left);
        }
    }
}
