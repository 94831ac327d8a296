//! One-sided communication for InfiniBand and RoCE clusters.
//!
//! The ranks of a job [`join`] it and make [`Window`]s together. Inside an [`Epoch`] any of them
//! can put to, get from and accumulate into the others' memory, with no call at the other end.
//! The model is MPI's. Every range and epoch is checked, and every wait ends.
//!
//! ```
//! let job = transom::join()?;
//! let window = job.allocate::<u32>(1)?;
//! window.fence(|epoch| epoch.put(job.neighbour(1), 0, &job.rank().0))?;
//! assert_eq!(window.local().load(0)?, job.neighbour(-1).0);
//! # Ok::<(), transom::Error>(())
//! ```
//!
//! Start the program with `transom run -n 4 PROGRAM`, `srun` or `mpirun`.
//!
//! | To | Use |
//! |---|---|
//! | compute on plain slices between exchanges | [`Group::fence_window`] |
//! | use locks, signals or exchanges with neighbours | [`Group::allocate`] |
//! | expose memory that you have already | [`Group::create`], [`Group::create_in`], [`Group::dynamic_window`] |
//! | index one array across ranks | [`Group::global_array`] |
//! | move strided or scattered data | [`Datatype`] and [`shaped`] |
//! | open and close epochs with separate calls | [`raw`] |

mod buffers;
mod endpoint;
mod error;
mod global_array;
mod group;
mod job;
mod memory;
pub mod raw;
mod runtime;
#[cfg(feature = "ndarray")]
mod section;
mod window;

pub use buffers::{Destination, InWindow, Place, Shaped, Source, shaped};
pub use bytemuck::Pod;
pub use error::{Error, ErrorKind, Result};
pub use global_array::GlobalArray;
pub use group::Group;
pub use job::{Job, join};
pub use memory::Buffer;
pub use raw::Signal;
#[cfg(feature = "ndarray")]
pub use section::Section;
pub use transom_core::{
    ComplexF32, ComplexF64, ComplexLongDouble, DoubleInt, FloatInt, LongDouble, LongDoubleInt,
    LongInt, ShortInt, TwoDouble, TwoInt, TwoReal,
};
pub use transom_core::{
    Datatype, DatatypeError, Element, Kind, Loss, MAX_DATATYPE_BLOCKS, MAX_DATATYPE_DEPTH, NodeId,
    Op, OpError, Order, Path, Rank, Scalar, Tally, Traffic,
};
pub use transom_proto::SessionError;
pub use transom_shm::{LockMode, SIGNALS};
pub use window::{
    Attachment, DynamicWindow, Epoch, Exposure, Fence, FenceWindow, OwnedWindow, Passive, Request,
    Started, Storage, View, Window,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
mod guide {}

/// An element must be as large as its scalar. These two programs differ in nothing else.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Small(u8);
/// impl transom::Element for Small {
///     const SCALAR: transom::Scalar = transom::Scalar::U8;
/// }
/// let job = transom::join().unwrap();
/// let window = job.allocate(8).unwrap();
/// window.fence(|e| e.fetch_and_op(job.rank(), 0, transom::Op::Sum, Small(1))).unwrap();
/// ```
///
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Small(u8);
/// impl transom::Element for Small {
///     const SCALAR: transom::Scalar = transom::Scalar::U64;
/// }
/// let job = transom::join().unwrap();
/// let window = job.allocate(8).unwrap();
/// window.fence(|e| e.fetch_and_op(job.rank(), 0, transom::Op::Sum, Small(1))).unwrap();
/// ```
#[cfg(doctest)]
mod element_size {}
