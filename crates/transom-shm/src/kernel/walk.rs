//! Walks two layouts together, and hands a kernel the largest regular groups it can find.
//!
//! A group is a series of blocks whose lengths agree on both sides; a long run on one side
//! is cut to match the other. *Records*, short rows repeated many times, are taken a field
//! at a time, which turns them into such blocks; so are the periods of two unlike loops.
//! What is left is *zipped* run by run.

use transom_core::plan::Places;

use super::Side;
use super::cpu::PAGE;
use super::track::{Ragged, Track};
use super::walker::{Head, RECORD_FIELDS, Walker, fit};

/// Records are taken in tiles of about this size, which stay in the first-level cache.
const TILE_BYTES: usize = 8192;

/// What a walk does to the bytes. Each method's caller vouches for the memory it names.
pub trait Kernel {
    /// Handles `count` blocks of `len` bytes.
    unsafe fn blocks(&self, to: &Track, from: &Track, count: usize, len: usize);

    /// Handles blocks of different lengths.
    unsafe fn ragged(&self, blocks: &Ragged);

    /// Handles one run.
    unsafe fn run(&self, to: *mut u8, from: *const u8, len: usize);
}

/// Applies `kernel` to `len` packed bytes of both sides, or until one ends.
///
/// # Safety
///
/// Those bytes must be valid for what the kernel does.
#[inline(always)]
pub unsafe fn walk(kernel: &impl Kernel, to: &Side, from: &Side, len: usize) {
    // A whole patch to or from one run, or a like patch, is one group and needs no cursors.
    let patch = |side: &Side| {
        let (offset, stride, count, block) = side.layout.as_strided()?;
        let track = Track::strided(side.base.wrapping_offset(offset), stride);
        (count > 1 && side.skip == 0 && count * block == len).then_some((track, count, block))
    };
    let cut = |run, block: usize| Track::strided(run, block.cast_signed());
    let group = match (to.as_run(len), from.as_run(len)) {
        // SAFETY: the caller's promise.
        (Some(to), Some(from)) => return unsafe { kernel.run(to, from, len) },
        (Some(to), None) => {
            patch(from).map(|(from, count, block)| (cut(to, block), from, count, block))
        }
        (None, Some(from)) => {
            patch(to).map(|(to, count, block)| (to, cut(from, block), count, block))
        }
        (None, None) => patch(to)
            .zip(patch(from))
            .filter(|(to, from)| to.1 == from.1)
            .map(|(to, from)| (to.0, from.0, to.1, to.2)),
    };
    // SAFETY: the caller's promise.
    unsafe {
        match group {
            Some((to, from, count, block)) => kernel.blocks(&to, &from, count, block),
            None => walk_cursors(kernel, to, from, len),
        }
    }
}

#[inline(never)]
unsafe fn walk_cursors(kernel: &impl Kernel, to: &Side, from: &Side, mut left: usize) {
    let to = &mut Walker::new(to);
    let from = &mut Walker::new(from);
    loop {
        let (to_run, from_run) = (to.cursor.run().1, from.cursor.run().1);
        let len = to_run.min(from_run).min(left);
        if len == 0 {
            return;
        }
        // Runs that end together, or of which one is much the longer, soon make a group.
        let in_step = to_run == from_run || to_run.max(from_run) / 16 >= len;
        // SAFETY: each step covers some of the `left` bytes that the caller vouches for.
        left -= unsafe {
            if let Some(moved) = records(kernel, to, from, left) {
                moved
            } else if to.starts().or(from.starts()).is_some() {
                ragged(kernel, to, from, left).unwrap_or_else(|| zip(kernel, to, from, left))
            } else if in_step {
                blocks(kernel, to, from, len, left)
            } else {
                periods(kernel, to, from, left).unwrap_or_else(|| zip(kernel, to, from, left))
            }
        };
    }
}

/// Handles the blocks of `len` bytes ahead, at least one. Like the other steps, it covers
/// at most `left` bytes and says how many.
#[inline(always)]
unsafe fn blocks(
    kernel: &impl Kernel,
    to: &mut Walker,
    from: &mut Walker,
    len: usize,
    left: usize,
) -> usize {
    let most = fit(to.cursor.row().0.count.max(from.cursor.row().0.count), len, left);
    let (to_track, most) = to.blocks(len, most);
    let (from_track, count) = from.blocks(len, most);
    to.prefetch_next_row::<true>();
    from.prefetch_next_row::<false>();
    // SAFETY: these blocks are among the `left` bytes ahead on both sides.
    unsafe { kernel.blocks(&to_track, &from_track, count, len) };
    to.pass(count, len);
    from.pass(count, len);
    count * len
}

/// Handles the ragged blocks ahead, if the other side is ragged alike or a long run.
unsafe fn ragged<'a>(
    kernel: &impl Kernel,
    to: &mut Walker<'a>,
    from: &mut Walker<'a>,
    left: usize,
) -> Option<usize> {
    let (starts, room) = match (to.starts(), from.starts()) {
        (Some(starts), None) => (starts, left.min(from.cursor.run().1)),
        (None, Some(starts)) => (starts, left.min(to.cursor.run().1)),
        (starts, _) => (starts?, left),
    };
    let fits = |start: &usize| start - starts[0] <= room;
    let count = if fits(starts.last()?) { starts.len() } else { starts.partition_point(fits) } - 1;
    let starts = &starts[..=count];
    let alike = from
        .starts()
        .is_none_or(|theirs| theirs.as_ptr() == starts.as_ptr() || theirs.starts_with(starts));
    if count < 2 || !alike {
        return None;
    }
    let blocks = Ragged { to: to.ragged(starts), from: from.ragged(starts), starts };
    // SAFETY: these blocks are among the `left` bytes ahead on both sides.
    unsafe { kernel.ragged(&blocks) };
    let size = starts[count] - starts[0];
    for side in [to, from] {
        match side.starts() {
            Some(_) => side.cursor.pass_blocks(count),
            None => side.cursor.pass_bytes(size),
        }
    }
    Some(size)
}

/// Handles the records ahead a field at a time, if both sides have enough of them.
#[inline(always)]
unsafe fn records<'a>(
    kernel: &impl Kernel,
    to: &mut Walker<'a>,
    from: &mut Walker<'a>,
    left: usize,
) -> Option<usize> {
    let record = &to.record().or_else(|| from.record())?;
    let (to_track, most, to_fields) = to.records(record, left / record.size);
    let (from_track, count, from_fields) = from.records(record, most);
    // A tile of rows that all fall in a few cache sets would be fetched anew for each field.
    let collides =
        |track: &Track| matches!(track.places, Places::Stride(by) if by % (PAGE / 4) == 0);
    if count <= record.count || collides(&to_track) || collides(&from_track) {
        return None;
    }
    let fields = (0..record.count).scan(0, |packed, field| {
        let offset = |fields: Option<Places>| fields.map_or(*packed, |places| places.at(field));
        let field = (offset(to_fields), offset(from_fields), record.lens.at(field));
        *packed += field.2.cast_signed();
        Some(field)
    });
    // SAFETY: these records are among the `left` bytes ahead on both sides.
    unsafe { tiles(kernel, (&to_track, &from_track), count, record.size, fields) };
    for (side, fields) in [(to, to_fields), (from, from_fields)] {
        match fields {
            Some(_) => side.cursor.pass_rows(count),
            None => side.pass(count, record.size),
        }
    }
    Some(count * record.size)
}

/// Handles two loops whose blocks differ in length or phase. Their pattern repeats with the
/// least common multiple of the lengths, so each period is a record.
unsafe fn periods(
    kernel: &impl Kernel,
    to: &mut Walker,
    from: &mut Walker,
    left: usize,
) -> Option<usize> {
    let ((to_len, to_stride, to_room), (from_len, from_stride, from_room)) =
        (to.strided()?, from.strided()?);
    let room = left.min(to_room).min(from_room);
    let most = (room / to_len).min(RECORD_FIELDS / 2);
    let to_blocks = (1..=most).find(|blocks| (blocks * to_len).is_multiple_of(from_len))?;
    let size = to_blocks * to_len;
    let (from_blocks, count) = (size / from_len, room / size);
    if from_blocks > RECORD_FIELDS / 2 || count <= to_blocks + from_blocks {
        return None;
    }
    let (mut a, mut b) = (Head::<true>::new(to), Head::<false>::new(from));
    let to_track = Track::strided(a.at, to_stride * to_blocks.cast_signed());
    let from_track = Track::strided(b.at, from_stride * from_blocks.cast_signed());
    let offset =
        |at: *mut u8, track: Track| at.addr().wrapping_sub(track.base.addr()).cast_signed();
    let (mut fields, mut known, mut rest) = ([(0, 0, 0); RECORD_FIELDS + 1], 0, size);
    while rest > 0 {
        let len = a.left.min(b.left).min(rest);
        fields[known] = (offset(a.at, to_track), offset(b.at, from_track), len);
        (known, rest) = (known + 1, rest - len);
        a.pass(len);
        b.pass(len);
    }
    // SAFETY: these periods are among the `left` bytes ahead in both rows.
    unsafe {
        tiles(kernel, (&to_track, &from_track), count, size, fields[..known].iter().copied())
    };
    to.slide(count * to_blocks);
    from.slide(count * from_blocks);
    Some(count * size)
}

/// Handles `count` records of `size` bytes, given each field's two offsets and its length.
unsafe fn tiles(
    kernel: &impl Kernel,
    (to, from): (&Track, &Track),
    count: usize,
    size: usize,
    fields: impl Iterator<Item = (isize, isize, usize)> + Clone,
) {
    let tile = (TILE_BYTES / size).clamp(32, 256);
    for first in (0..count).step_by(tile) {
        for (to_offset, from_offset, len) in fields.clone() {
            let (to, from) = (to.moved(first, to_offset), from.moved(first, from_offset));
            // SAFETY: each block is one field of a record that the caller vouches for.
            unsafe { kernel.blocks(&to, &from, tile.min(count - first), len) };
        }
    }
}

/// Handles each stretch that is contiguous on both sides, until a row or `left` ends.
#[inline(never)]
unsafe fn zip(kernel: &impl Kernel, to: &mut Walker, from: &mut Walker, left: usize) -> usize {
    let (mut a, mut b, mut rest) = (Head::<true>::new(to), Head::<false>::new(from), left);
    loop {
        let len = a.left.min(b.left).min(rest);
        // SAFETY: this run is among the `left` bytes ahead on both sides.
        unsafe { kernel.run(a.at, b.at, len) };
        rest -= len;
        if !(a.pass(len) & b.pass(len)) || rest == 0 {
            break;
        }
    }
    a.store(to);
    b.store(from);
    left - rest
}
