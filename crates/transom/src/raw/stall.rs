//! Ends a wait for ranks that have gone on to free the window, and so will never end it.
//!
//! Such a rank does not know who is waiting, so a wait that has stalled asks.

use std::time::{Duration, Instant};

use transom_core::Rank;
use transom_core::wire::Code;
use transom_shm::WaitKind;

use super::window::Window;
use crate::runtime::STALL;
use crate::{ErrorKind, Result};

/// How long to wait for one answer before going back to the real wait.
const ANSWER: Duration = Duration::from_millis(100);

impl Window {
    /// Waits until `done`, which any of `peers` may bring about through this rank's control block.
    #[inline]
    pub(super) fn await_peers(
        &self,
        kind: WaitKind,
        needs: &[Rank],
        peers: impl IntoIterator<Item = Rank>,
        deadline: Option<Instant>,
        done: impl Fn() -> bool,
    ) -> Result<()> {
        let terms = self.waiting(kind, needs).watching(self.own_control().watchers());
        let mut hopeful = peers.into_iter().peekable();
        let mut began = None;
        while !done() {
            let waited = self
                .runtime
                .wait(terms.until(deadline).or_stalled(began), |_| done().then_some(()));
            match waited {
                Err(error)
                    if error.is_timeout() && deadline.is_none_or(|end| Instant::now() < end) => {}
                waited => return waited.map_err(|error| self.fail(error)),
            }
            began = began.or(Instant::now().checked_sub(STALL));
            while let Some(rank) = hopeful.next_if(|&rank| self.is_freeing(rank)) {
                // What a rank sent before it began to free has been applied.
                if hopeful.peek().is_none() && !done() {
                    return Err(self.fail(ErrorKind::Freed { rank }));
                }
            }
        }
        Ok(())
    }

    fn is_freeing(&self, rank: Rank) -> bool {
        if let Some(control) = &self.at(rank).control {
            return control.is_closed();
        }
        let mut probe = self.probe.lock();
        let &mut (asked, stream) = probe.get_or_insert_with(|| {
            let stream = self.new_stream(rank);
            self.runtime.endpoint.lock().outbound.push_control(stream, Code::Probe, 0, 0, &[]);
            (rank, stream)
        });
        let terms =
            self.waiting(WaitKind::Flush, self.member(asked)).until(Some(Instant::now() + ANSWER));
        let Ok(fault) = self.runtime.complete(stream, terms, |out| out.send(stream)) else {
            return false;
        };
        *probe = None;
        self.runtime.endpoint.lock().outbound.close(stream);
        asked == rank && fault.is_some()
    }
}
