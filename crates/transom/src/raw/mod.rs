//! Windows as MPI has them: untyped, with epochs that separate calls open and close.
//!
//! The safe API, the C API and the layer under MPI programs are all built on this. Ranges,
//! ranks and epochs are checked here. What is left to the caller, and makes operations `unsafe`,
//! is that its own buffers are valid for as long as an operation uses them.

mod access;
mod active;
mod create;
mod direct;
mod dynamic;
mod early;
mod epochs;
mod passive;
mod races;
mod remote;
mod request;
mod signal;
mod stall;
mod target;
mod window;

pub use active::Assert;
pub use create::Flavor;
pub use dynamic::Attached;
pub use signal::Signal;
pub use target::Part;
pub use transom_core::Layout;
use transom_core::Rank;
use transom_shm::kernel::Side;
pub use window::Window;

pub use crate::endpoint::Ticket;
pub use crate::memory::Block;

/// A buffer of the caller's.
#[derive(Clone, Copy, Debug)]
pub struct Local<'a> {
    /// The address that the layout's offsets count from.
    pub base: *mut u8,
    /// Where the data lies.
    pub layout: Layout<'a>,
    /// Whether data to be sent stays as it is until the operation is complete. If not, the call
    /// has finished reading it when it returns.
    pub lasting: bool,
}

impl<'a> Local<'a> {
    /// A buffer that may change as soon as the call returns.
    #[inline(always)]
    pub fn new(base: *const u8, layout: Layout<'a>) -> Self {
        Self { base: base.cast_mut(), layout, lasting: false }
    }

    /// `len` contiguous bytes that may change as soon as the call returns.
    #[inline(always)]
    pub fn bytes(base: *const u8, len: usize) -> Self {
        Self::new(base, Layout::bytes(len))
    }

    #[inline(always)]
    pub(crate) fn side(self, skip: usize) -> Side<'a> {
        Side { base: self.base, layout: self.layout, skip }
    }
}

/// Some of a target's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// The target.
    pub rank: Rank,
    /// Where the layout's offsets count from: in the target's displacement units, or for a
    /// dynamic window an address.
    pub displacement: usize,
    /// Where the data lies.
    pub layout: Layout<'a>,
}
