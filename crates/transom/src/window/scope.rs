//! Makes sure that no operation outlives the closure whose buffers it borrows.

use std::sync::OnceLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use transom_core::Rank;

use super::Epoch;
use crate::Result;
use crate::raw::{self, Ticket};

/// The operations of one closure that may still write to its buffers. Ending the epoch normally
/// completes them, but not if they went to a target of some other epoch.
#[derive(Debug, Default)]
pub(super) struct Scope {
    latest: OnceLock<Box<Mutex<FxHashMap<Rank, Ticket>>>>,
}

impl Scope {
    #[inline(always)]
    pub fn note(&self, ticket: Ticket) {
        if let Some(target) = ticket.target {
            self.insert(target, ticket);
        }
    }

    fn insert(&self, target: Rank, ticket: Ticket) {
        let mut latest = self.latest.get_or_init(Box::default).lock();
        let known = latest.entry(target).or_insert(ticket);
        known.batches = known.batches.max(ticket.batches);
        known.transfers = known.transfers.max(ticket.transfers);
    }
}

/// Runs `body` and then `close`, even if `body` unwinds. The first failure is returned.
#[inline(always)]
pub(super) fn finally<R>(
    body: impl FnOnce() -> Result<R>,
    close: impl Fn() -> Result<()>,
) -> Result<R> {
    struct OnUnwind<F: Fn() -> Result<()>>(F);

    impl<F: Fn() -> Result<()>> Drop for OnUnwind<F> {
        fn drop(&mut self) {
            // The panic is the news.
            let _ = self.0();
        }
    }

    let guard = OnUnwind(&close);
    let outcome = body();
    std::mem::forget(guard);
    let closed = close();
    outcome.and_then(|value| closed.map(|()| value))
}

/// Runs `body` in an epoch that is open already, and that `close` ends.
#[inline(always)]
pub(crate) fn scoped<'env, T, M, R>(
    window: &raw::Window,
    body: impl for<'e> FnOnce(Epoch<'e, 'env, T, M>) -> Result<R>,
    close: impl Fn() -> Result<()>,
) -> Result<R> {
    let scope = Scope::default();
    let close = || {
        let closed = close();
        if let Some(latest) = scope.latest.get() {
            latest.lock().values().for_each(|ticket| window.outlast(ticket));
        }
        closed
    };
    finally(|| body(Epoch::new(window, &scope)), close)
}
