//! What the direct path keeps for each thread. It is one variable, because in a shared library
//! finding each costs a call.

use std::cell::Cell;

pub(crate) struct This {
    /// Its table of counters, or `usize::MAX` while it has none of its own.
    pub table: Cell<usize>,
    /// Whether it has stored to a window since its last fence.
    pub stored: Cell<bool>,
}

thread_local! {
    static THIS: This = const { This { table: Cell::new(usize::MAX), stored: Cell::new(false) } };
}

#[inline(always)]
pub(crate) fn with<T>(use_it: impl FnOnce(&This) -> T) -> T {
    THIS.with(use_it)
}
