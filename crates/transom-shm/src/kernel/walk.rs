//! Walks two layouts together, and hands a kernel the largest regular groups it can find.
//!
//! There are three kinds of group. *Blocks* of one length are the common case; a long run
//! on one side is cut to match the other. *Records*, short rows repeated many times, are
//! taken a field at a time, which turns them into blocks. What is left is *zipped* run by run.

use transom_core::plan::{Cursor, Lengths, Places, Row};

use super::Side;
use super::cpu::prefetch;

/// How many entries of an index list to prefetch ahead.
const AHEAD: usize = 16;

/// The most blocks in a row that is taken as a record.
const RECORD_FIELDS: usize = 32;

/// Records are taken in tiles of about this size, which stay in the first-level cache.
const TILE_BYTES: usize = 4096;

/// What a walk does to the bytes. Each method's caller vouches for the memory it names.
pub trait Kernel {
    /// Handles `count` blocks of `len` bytes.
    unsafe fn blocks(&self, to: &Track, from: &Track, count: usize, len: usize);

    /// Calls [`zip`].
    unsafe fn zip(&self, to: &mut Walker, from: &mut Walker, left: &mut usize);
}

/// The addresses of a series of blocks.
#[derive(Clone, Copy)]
pub struct Track<'a> {
    pub base: *mut u8,
    pub places: Places<'a>,
}

impl<'a> Track<'a> {
    #[inline(always)]
    pub fn strided(base: *mut u8, stride: isize) -> Self {
        Self { base, places: Places::Stride(stride) }
    }

    /// The same track, from entry `first` on and `offset` bytes further.
    #[inline(always)]
    fn moved(&self, first: usize, offset: isize) -> Self {
        let base = self.base.wrapping_offset(offset);
        match self.places {
            Places::Stride(stride) => {
                Self::strided(base.wrapping_offset(self.places.at(first)), stride)
            }
            Places::List(offsets) => Self { base, places: Places::List(&offsets[first..]) },
        }
    }

    /// The address of block `index`. In a list, also prefetches a later block of `len` bytes.
    #[inline(always)]
    fn visit<const WRITE: bool>(&self, index: usize, len: usize) -> *mut u8 {
        if let Places::List(offsets) = self.places
            && let Some(&later) = offsets.get(index + AHEAD)
        {
            let later = self.base.wrapping_offset(later);
            prefetch::<WRITE>(later);
            if len > 8 {
                prefetch::<WRITE>(later.wrapping_add(len - 1));
            }
        }
        self.base.wrapping_offset(self.places.at(index))
    }
}

/// Calls `block` with each of `count` pairs of addresses, in a loop made for their kinds.
#[inline(always)]
pub fn each(
    to: &Track,
    from: &Track,
    count: usize,
    len: usize,
    block: impl Fn(*mut u8, *const u8),
) {
    let (to, from) = (*to, *from);
    macro_rules! visit_all {
        () => {
            for index in 0..count {
                block(to.visit::<true>(index, len), from.visit::<false>(index, len));
            }
        };
    }
    match (to.places, from.places) {
        (Places::Stride(_), Places::Stride(_)) => visit_all!(),
        (Places::Stride(_), Places::List(_)) => visit_all!(),
        (Places::List(_), Places::Stride(_)) => visit_all!(),
        (Places::List(_), Places::List(_)) => visit_all!(),
    }
}

/// One side of a walk.
pub struct Walker<'a> {
    base: *mut u8,
    cursor: Cursor<'a>,
}

impl<'a> Walker<'a> {
    /// The blocks of `len` bytes that lie ahead, at most `most`: the rest of a row of such
    /// blocks, or else cuts of the current run.
    #[inline(always)]
    fn blocks(&self, len: usize, most: usize) -> (Track<'a>, usize) {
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
    fn pass(&mut self, count: usize, len: usize) {
        if self.is_at_block_of(len) {
            self.cursor.pass_blocks(count);
        } else {
            self.cursor.pass_bytes(count * len);
        }
    }

    /// The row, if there are more such rows ahead than it has blocks, and those are few.
    #[inline(always)]
    fn record(&self) -> Option<Row<'a>> {
        let row = self.cursor.row().0;
        (self.cursor.rows().2.len() > row.count && row.count <= RECORD_FIELDS).then_some(*row)
    }

    /// The records like `record` that lie ahead, at most `most`: rows of the same lengths,
    /// with their fields' places, or else blocks that hold the fields packed.
    fn records(&self, record: &Row, most: usize) -> (Track<'a>, usize, Option<Places<'a>>) {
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
fn fit(most: usize, len: usize, room: usize) -> usize {
    if most.checked_mul(len).is_some_and(|all| all <= room) { most } else { room / len }
}

/// Applies `kernel` to `left` packed bytes of both sides, or until one ends.
///
/// # Safety
///
/// Those bytes must be valid for what the kernel does.
#[inline(always)]
pub unsafe fn walk(kernel: &impl Kernel, to: &Side, from: &Side, mut left: usize) {
    let mut to = Walker { base: to.base, cursor: to.layout.runs(to.skip) };
    let mut from = Walker { base: from.base, cursor: from.layout.runs(from.skip) };
    loop {
        let (to_run, from_run) = (to.cursor.run().1, from.cursor.run().1);
        let len = to_run.min(from_run).min(left);
        if len == 0 {
            return;
        }
        if let Some(record) = to.record().or_else(|| from.record())
            // SAFETY: the caller's promise.
            && unsafe { records(kernel, &mut to, &mut from, &record, &mut left) }
        {
            continue;
        }
        let (to_row, from_row) = (to.cursor.row().0, from.cursor.row().0);
        match (to_row.lens, from_row.lens) {
            (Lengths::Equal(a), Lengths::Equal(b))
                if to_run == from_run || a.max(b) / 4 >= a.min(b) =>
            {
                let most = fit(to_row.count.max(from_row.count), len, left);
                let (to_track, most) = to.blocks(len, most);
                let (from_track, count) = from.blocks(len, most);
                // SAFETY: these blocks are among the `left` bytes ahead on both sides.
                unsafe { kernel.blocks(&to_track, &from_track, count, len) };
                left -= count * len;
                if left == 0 {
                    return;
                }
                to.pass(count, len);
                from.pass(count, len);
            }
            // SAFETY: the caller's promise.
            _ => unsafe { kernel.zip(&mut to, &mut from, &mut left) },
        }
    }
}

/// Handles the records ahead a field at a time, if both sides have enough of them.
unsafe fn records<'a>(
    kernel: &impl Kernel,
    to: &mut Walker<'a>,
    from: &mut Walker<'a>,
    record: &Row,
    left: &mut usize,
) -> bool {
    let (to_track, most, to_fields) = to.records(record, *left / record.size);
    let (from_track, count, from_fields) = from.records(record, most);
    if count <= record.count {
        return false;
    }
    let tile = (TILE_BYTES / record.size).clamp(32, 128);
    for first in (0..count).step_by(tile) {
        let mut packed = 0;
        for field in 0..record.count {
            let offset = |fields: Option<Places>| fields.map_or(packed, |places| places.at(field));
            let to = to_track.moved(first, offset(to_fields));
            let from = from_track.moved(first, offset(from_fields));
            let len = record.lens.at(field);
            // SAFETY: each block is one field of a record within the `left` bytes ahead.
            unsafe { kernel.blocks(&to, &from, tile.min(count - first), len) };
            packed += len.cast_signed();
        }
    }
    for (side, fields) in [(to, to_fields), (from, from_fields)] {
        match fields {
            Some(_) => side.cursor.pass_rows(count),
            None => side.pass(count, record.size),
        }
    }
    *left -= count * record.size;
    true
}

/// A walker's place in its row, small enough to stay in registers.
struct Head<'a, const WRITE: bool> {
    track: Track<'a>,
    lens: Lengths<'a>,
    count: usize,
    index: usize,
    at: *mut u8,
    left: usize,
}

impl<'a, const WRITE: bool> Head<'a, WRITE> {
    #[inline(always)]
    fn new(walker: &Walker<'a>) -> Self {
        let ((row, origin), (offset, left)) = (walker.cursor.row(), walker.cursor.run());
        let track = Track { base: walker.base.wrapping_offset(origin), places: row.places };
        let (index, at) = (walker.cursor.block().0, walker.base.wrapping_offset(offset));
        Self { track, lens: row.lens, count: row.count, index, at, left }
    }

    /// Moves on by `len` bytes, and says whether the row has more.
    #[inline(always)]
    fn pass(&mut self, len: usize) -> bool {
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
    fn store(self, walker: &mut Walker) {
        walker.cursor.pass_blocks(self.index - walker.cursor.block().0);
        if self.index < self.count {
            walker.cursor.pass_bytes(self.lens.at(self.index) - self.left);
        }
    }
}

/// Calls `run` on each stretch that is contiguous on both sides, until a row or `left` ends.
#[inline(always)]
pub fn zip(
    to: &mut Walker,
    from: &mut Walker,
    left: &mut usize,
    run: impl Fn(*mut u8, *const u8, usize),
) {
    let (mut a, mut b, mut rest) = (Head::<true>::new(to), Head::<false>::new(from), *left);
    loop {
        let len = a.left.min(b.left).min(rest);
        run(a.at, b.at, len);
        rest -= len;
        if !(a.pass(len) & b.pass(len)) || rest == 0 {
            break;
        }
    }
    a.store(to);
    b.store(from);
    *left = rest;
}
