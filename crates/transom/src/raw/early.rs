//! Lets short puts of a started epoch go without waiting for the post of a target on this node.
//!
//! They travel with the epoch's end, as one batch that waits in the target's inbox. That saves a
//! trip between cores where the put needs a batch anyway. Where ranks share a core it lets each
//! run several epochs for one turn on it. Any other operation waits for the post after all.

use transom_core::Path;
use transom_core::wire::{Code, Record};

use super::access::Operation;
use super::epochs::State;
use super::window::Window;
use super::{Remote, Ticket};
use crate::endpoint::{Entry, Haste};

impl Window {
    /// Adds the operation to the batch of early puts, if it can be one.
    ///
    /// # Safety
    ///
    /// The operation's data must be valid for reads.
    #[inline]
    pub(super) unsafe fn put_early(
        &self,
        operation: &Operation<'_>,
        at: &Remote<'_>,
        offset: usize,
    ) -> Option<Ticket> {
        let (target, start) = (self.at(at.rank), at.layout.as_run()?);
        let waits = || matches!(target.state(), State::Invited | State::Early);
        let suits = waits()
            && operation.code == Code::Put
            && operation.len > 0
            && !operation.followed
            && (target.base.is_null() || transom_shm::core_is_shared())
            && at.rank != self.group.rank()
            && !(self.dynamic || self.runtime.check_races || target.control.as_ref()?.is_closed());
        let _epochs = suits.then(|| self.epochs.lock()).filter(|_| waits())?;
        let (stream, outbound) = (self.stream(at.rank), &mut self.runtime.endpoint.lock().outbound);
        if !outbound.can_hold(stream, operation.len) {
            return None;
        }
        if target.state() == State::Invited {
            outbound.set_gate(stream, target.take_post());
            target.set_state(State::Early);
        }
        let record =
            Record::new(Code::Put, offset.wrapping_add_signed(start) as u64, operation.len);
        let payload = operation.data.side(0);
        let entry = Entry { code: Code::Put, record, shape: None, payload, landing: None };
        // SAFETY: the caller's promise.
        unsafe { outbound.push(stream, entry, Haste::Unhurried) };
        self.counters.count(operation.kind, Path::Inbox, operation.len);
        Some(outbound.stream(stream).ticket(0))
    }
}
