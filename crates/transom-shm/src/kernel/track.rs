//! The groups of blocks that a walk hands to a kernel, and the loops over them.

use transom_core::plan::Places;

use super::cpu::prefetch;

/// How many entries of an index list to prefetch ahead: enough to cover the wait for a line
/// that another core holds.
pub const AHEAD: usize = 64;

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
    pub fn moved(&self, first: usize, offset: isize) -> Self {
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
    pub fn visit<const WRITE: bool>(&self, index: usize, len: usize) -> *mut u8 {
        if let Places::List(offsets) = self.places
            && let Some(&later) = offsets.get(index + AHEAD)
        {
            prefetch_block::<WRITE>(self.base.wrapping_offset(later), len);
        }
        self.base.wrapping_offset(self.places.at(index))
    }
}

/// Prefetches the first and last lines of a block.
#[inline(always)]
fn prefetch_block<const WRITE: bool>(at: *const u8, len: usize) {
    prefetch::<WRITE>(at);
    if len > 8 {
        prefetch::<WRITE>(at.wrapping_add(len - 1));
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

/// Blocks of different lengths: a base and a list of offsets for each side.
pub struct Ragged<'a> {
    pub to: (*mut u8, &'a [isize]),
    pub from: (*mut u8, &'a [isize]),
    /// Each block's packed position, and the end of the last.
    pub starts: &'a [usize],
}

impl Ragged<'_> {
    /// Calls `block` with each pair of addresses and the length.
    #[inline(always)]
    pub fn each(&self, block: impl Fn(*mut u8, *const u8, usize)) {
        let Self { to: (to, to_offsets), from: (from, from_offsets), starts } = *self;
        let count = starts.len() - 1;
        let (to_offsets, from_offsets) = (&to_offsets[..count], &from_offsets[..count]);
        for index in 0..count {
            if let Some(&later) = to_offsets.get(index + AHEAD) {
                prefetch::<true>(to.wrapping_offset(later));
                prefetch::<false>(from.wrapping_offset(from_offsets[index + AHEAD]));
            }
            let (to, from) =
                (to.wrapping_offset(to_offsets[index]), from.wrapping_offset(from_offsets[index]));
            block(to, from, starts[index + 1] - starts[index]);
        }
    }
}
