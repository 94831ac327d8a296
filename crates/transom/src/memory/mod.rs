//! Memory that other ranks and devices can reach: where it comes from, and how it is found.

mod buffer;
mod free_list;
mod headroom;
mod heap;

pub use buffer::Buffer;
pub(crate) use buffer::bytes_for;
pub(crate) use free_list::FreeList;
pub use heap::Block;
pub(crate) use heap::{Heap, Mapping, Pointer, Published};
