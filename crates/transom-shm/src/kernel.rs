//! Copies and reductions between two layouts, with no pack buffer in between.
//!
//! Kernels reach memory only through raw pointers and unaligned accesses, touch no byte
//! outside the layouts' runs, and take no address or length from the data they move.
//!
//! Where the sides overlap, or the runs of the destination overlap each other, the bytes
//! that end up there are unspecified.

mod arithmetic;
mod cpu;
mod lanes;
mod moves;
#[cfg(target_arch = "x86_64")]
mod streaming;
#[cfg(test)]
mod tests;
mod track;
mod walk;
mod walker;
#[cfg(target_arch = "x86_64")]
mod x87;

use arithmetic::{Combine, Visitor};
use cpu::Level;
pub(crate) use cpu::prefetch;
pub use moves::copy_bytes;
use transom_core::{Layout, Op, Scalar};

/// One side of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// The address that the layout's offsets count from.
    pub base: *mut u8,
    /// Where the data lies.
    pub layout: Layout<'a>,
    /// How many bytes of the data, in packed order, to pass over.
    pub skip: usize,
}

impl Side<'_> {
    /// `len` contiguous bytes at `ptr`.
    #[inline]
    pub fn packed(ptr: *const u8, len: usize) -> Self {
        Self { base: ptr.cast_mut(), layout: Layout::bytes(len), skip: 0 }
    }

    /// The next `len` bytes, if the layout is one run and has them.
    #[inline(always)]
    fn as_run(&self, len: usize) -> Option<*mut u8> {
        let offset = self.layout.as_run()?;
        (len <= self.layout.size().checked_sub(self.skip)?)
            .then(|| self.base.wrapping_offset(offset).wrapping_add(self.skip))
    }
}

/// Moves `len` packed bytes, or fewer if a side ends first. Two single runs may overlap,
/// as for `memmove`.
///
/// # Safety
///
/// The bytes that the move covers must be valid to write in `to` and to read in `from`.
#[inline(always)]
pub unsafe fn copy(to: Side, from: Side, len: usize) {
    // SAFETY: the caller's promise, and the level is this CPU's.
    unsafe {
        match (to.as_run(len), from.as_run(len)) {
            (Some(to), Some(from)) => copy_bytes(to, from, len),
            _ => moves::copy(Level::detect(), &to, &from, len),
        }
    }
}

/// [`copy`] to `len` contiguous bytes that another core has read, as in a ring.
///
/// Many small stores would each fetch their line from that core first, and one long copy need
/// not. So scattered data is gathered in this core's cache on the way, which takes half the time.
///
/// # Safety
///
/// As for [`copy`], and the two must not overlap.
#[inline(always)]
pub unsafe fn pack(to: *mut u8, from: Side, len: usize) {
    #[inline(never)]
    unsafe fn gather(to: *mut u8, from: &Side, len: usize) {
        let mut near = std::mem::MaybeUninit::<[u8; 32 << 10]>::uninit();
        for done in (0..len).step_by(size_of_val(&near)) {
            let (len, near) = (size_of_val(&near).min(len - done), near.as_mut_ptr().cast::<u8>());
            // SAFETY: the promise of `pack`'s caller, and `near` has room for `len` bytes.
            unsafe {
                copy(Side::packed(near, len), Side { skip: from.skip + done, ..*from }, len);
                send(to.add(done), near, len);
            }
        }
    }

    #[inline(never)]
    unsafe fn send(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the promise of `pack`'s caller.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if len >= streaming::LEAST && streaming::pays(to, len) {
                return streaming::copy(to, from, len);
            }
            copy_bytes(to, from, len);
        }
    }

    let long = len >= 4 << 10 && len <= from.layout.size().saturating_sub(from.skip);
    // SAFETY: the caller's promise.
    unsafe {
        match long.then(|| from.as_run(len)) {
            Some(Some(from)) => send(to, from, len),
            Some(None) => gather(to, &from, len),
            None => copy(Side::packed(to, len), from, len),
        }
    }
}

/// Sets `to = to op from` for the scalars in `len` packed bytes, leaving padding alone.
///
/// Does nothing if [`Op::check`] refuses the pair. If `len`, a skip or a run is not whole
/// scalars, the values left in the runs are unspecified.
///
/// # Safety
///
/// As for [`copy`], and `to` must be valid to read as well.
#[inline]
pub unsafe fn reduce(op: Op, scalar: Scalar, to: Side, from: Side, len: usize) {
    // SAFETY: the caller's promise, and the level is this CPU's.
    unsafe {
        if op == Op::Replace && !arithmetic::is_padded(scalar) {
            copy(to, from, len);
        } else {
            lanes::reduce(Level::detect(), op, scalar, &to, &from, len);
        }
    }
}

/// [`reduce`] for one scalar. With constant `op` and `scalar` it is a few instructions.
///
/// # Safety
///
/// `scalar.size()` bytes must be valid to read at `from`, and to read and write at `to`.
#[inline(always)]
pub unsafe fn reduce_one(op: Op, scalar: Scalar, to: *mut u8, from: *const u8) {
    struct Apply(*mut u8, *const u8);

    impl Visitor for Apply {
        type Output = ();

        #[inline(always)]
        fn visit<C: Combine>(self) {
            // SAFETY: the caller of `reduce_one` vouches for one scalar at each pointer.
            unsafe { C::apply(self.0, self.1) }
        }
    }

    if op == Op::Replace && !arithmetic::is_padded(scalar) {
        // SAFETY: the caller's promise.
        unsafe { copy_bytes(to, from, scalar.size()) };
    } else {
        arithmetic::select(op, scalar, Apply(to, from));
    }
}
