//! What the direct path keeps for each thread. It is one variable, because in a shared library
//! finding each costs a call.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// How many threads of a process can have a number of their own at once.
pub(crate) const NUMBERS: usize = 15;

pub(crate) struct This {
    /// Its number, or [`NUMBERS`] while it has none of its own.
    pub number: Cell<usize>,
    /// What it has stored to windows since its last fence; see [`order`](crate::order).
    pub stored: Cell<usize>,
}

/// A bit for each number that a thread has.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// Gives a number back when its thread ends.
struct Number(usize);

impl Number {
    fn take() -> Self {
        let lowest_free = |taken: usize| taken.trailing_ones() as usize;
        let take = |taken| (lowest_free(taken) < NUMBERS).then(|| taken | 1 << lowest_free(taken));
        Self(TAKEN.try_update(AcqRel, Acquire, take).map_or(NUMBERS, lowest_free))
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        with(|this| this.number.set(NUMBERS));
        TAKEN.fetch_and(!(1 << self.0), Release);
    }
}

thread_local! {
    static THIS: This = const { This { number: Cell::new(NUMBERS), stored: Cell::new(0) } };
    static NUMBER: Number = Number::take();
}

#[inline(always)]
pub(crate) fn with<T>(use_it: impl FnOnce(&This) -> T) -> T {
    THIS.with(use_it)
}

/// See [`This::number`]. loom's threads share one, and differ by their ranks.
#[inline(always)]
pub(crate) fn number() -> usize {
    if cfg!(loom) { 0 } else { with(|this| this.number.get()) }
}

#[inline(always)]
pub(crate) fn has_number() -> bool {
    number() < NUMBERS
}

/// Gives this thread a number, if one was free when it first asked.
pub(crate) fn take_number() {
    let number = NUMBER.try_with(|number| number.0).unwrap_or(NUMBERS);
    with(|this| this.number.set(number));
}
