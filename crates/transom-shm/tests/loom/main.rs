//! Has loom run the shared structures through their interleavings: `tests/run loom`.
//!
//! What a structure guards is a [`Guarded`] value, so a missing ordering is a reported race.
#![cfg(loom)]

mod doorbell;
mod hatch;
mod lock;
mod ring;

use loom::cell::Cell;
use loom::sync::Arc;
use loom::thread::{self, JoinHandle};

/// A plain value. loom fails the test if a write to it is not ordered against another access.
#[derive(Default)]
struct Guarded(Cell<u64>);

impl Guarded {
    fn get(&self) -> u64 {
        self.0.get()
    }

    fn increment(&self) {
        self.0.set(self.0.get() + 1);
    }
}

/// Checks every run of `test` in which threads are preempted up to three times.
fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}

fn spawn<S: 'static, R: 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> R + 'static,
) -> JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

fn spin_until(mut done: impl FnMut() -> bool) {
    while !done() {
        thread::yield_now();
    }
}
