//! Serves the one-sided calls of an unmodified MPI program, and leaves the rest to its own MPI
//! library, the *host*.
//!
//! This crate holds all of the logic. A preloadable library for one family of hosts is
//! [`export!`] with that family's handle type and [`Abi`]. Nothing is linked against a host or
//! compiled from its headers: its functions are found in the running program, so one build
//! serves every library of a family, whatever its file is called and however it was loaded.

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("handles are passed to the host as 64-bit little-endian words");

mod abi;
mod barrier;
mod datatypes;
mod exports;
mod failure;
mod host;
mod layer;
mod memory;
mod requests;
mod symbol;
mod table;
mod window;

pub use abi::{Abi, Handle, RawHandle};
pub use barrier::barrier;
pub use datatypes::{before_freeing, before_renaming};
pub use failure::{Failure, Outcome, explain};
pub use layer::{finalize, init, split_by_node};
pub use memory::{alloc_mem, free_mem};
pub use requests::{Patience, complete, complete_some, release};
pub use symbol::Symbol;
pub use window::{Data, Memory, Target, Window, forget_groups};
