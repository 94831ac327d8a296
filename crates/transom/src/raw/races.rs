//! With `TRANSOM_CHECK=races`, enters each access in its target's ledger before making it.
//!
//! A target empties its ledger at a fence and at the end of an exposure epoch, so every conflict
//! in those epochs is found. In passive-target epochs an origin takes its entries out when it
//! completes them, so those are found that were in progress together.

use transom_core::races::{Ledger, Use};
use transom_core::wire::Code;
use transom_core::{Layout, Rank};
use transom_shm::WaitKind;

use super::access::Operation;
use super::window::Window;
use super::{Local, Remote, Ticket};
use crate::Result;

/// The most ranges in one record, so that it fits any ring.
const RANGES: usize = 256;

impl Window {
    #[cold]
    pub(super) fn claim(
        &self,
        operation: &Operation<'_>,
        at: &Remote<'_>,
        offset: usize,
    ) -> Result<()> {
        // The lock or the post must come first, or this would meet the previous epoch's entries.
        self.drain(at.rank)?;
        let usage = match operation.code {
            Code::Put => Use::Write,
            Code::Get => Use::Read,
            Code::AtomicGet => Use::AtomicRead,
            _ => Use::AtomicWrite,
        };
        self.enter(at.rank, usage, offset, at.layout, operation.len)?;
        if !matches!(operation.code, Code::Get | Code::AtomicGet) && operation.data.lasting {
            self.claim_buffer(Use::Read, operation.data, operation.len)?;
        }
        if operation.code.fetches() {
            self.claim_buffer(Use::Write, operation.result, operation.len)?;
        }
        Ok(())
    }

    /// The ticket of an operation that is over. The checker must hear of a wait for it, which
    /// [`Ticket::DONE`] would skip.
    pub(super) fn finished(&self, rank: Rank, code: Code) -> Ticket {
        if !self.runtime.check_races {
            return Ticket::DONE;
        }
        self.stream(rank);
        Ticket { target: Some(rank), fetch: code.fetches().into(), ..Ticket::DONE }
    }

    /// Enters a buffer of the caller's, if it is in the window.
    fn claim_buffer(&self, usage: Use, buffer: Local<'_>, len: usize) -> Result<()> {
        let own = self.own_part();
        let offset = buffer.base.addr().wrapping_sub(own.base.addr());
        if offset.wrapping_add_signed(buffer.layout.span().start) >= own.size {
            return Ok(());
        }
        self.enter(self.group.rank(), usage, offset, buffer.layout, len)
    }

    fn enter(
        &self,
        rank: Rank,
        usage: Use,
        offset: usize,
        layout: Layout<'_>,
        mut left: usize,
    ) -> Result<()> {
        let ranges = layout.runs(0).map_while(|(start, len)| {
            let (start, len) = (offset.wrapping_add_signed(start), len.min(left));
            left -= len;
            (len > 0).then_some([start, start.saturating_add(len)])
        });
        let ranges: Vec<_> = ranges.collect();
        ranges.chunks(RANGES).try_for_each(|ranges| {
            self.ask_ledger(rank, Code::Claim, usage as u8, bytemuck::cast_slice(ranges))
        })
    }

    fn ask_ledger(&self, rank: Rank, code: Code, op: u8, payload: &[u8]) -> Result<()> {
        let (needs, number) = (self.member(rank), self.descriptions.get(rank).number);
        let stream = self.runtime.mailbox(needs[0]);
        let answer =
            self.runtime.complete(stream, self.waiting(WaitKind::Flush, needs), |outbound| {
                outbound.push_control(stream, code, op, number.into(), payload);
                outbound.send(stream)
            });
        answer
            .map_err(|error| self.fail(error))?
            .map_or(Ok(()), |fault| Err(self.refusal(rank, fault)))
    }

    /// Takes this rank's entries out of the ledger of `rank`, and those for its buffers.
    #[inline]
    pub(super) fn release_claims(&self, rank: Rank) -> Result<()> {
        if !self.runtime.check_races {
            return Ok(());
        }
        self.ask_ledger(rank, Code::Release, 0, &[]).and(self.release_own_claims())
    }

    /// The same after a wait for one operation. One that fetches completes no put.
    pub(super) fn release_awaited(&self, rank: Rank, fetches: bool) -> Result<()> {
        if !self.runtime.check_races {
            return Ok(());
        }
        self.ask_ledger(rank, Code::Release, fetches.into(), &[]).and(self.release_own_claims())
    }

    #[inline]
    pub(super) fn release_own_claims(&self) -> Result<()> {
        if !self.runtime.check_races {
            return Ok(());
        }
        self.ask_ledger(self.group.rank(), Code::Release, 0, &[])
    }

    /// Gives this rank an empty ledger.
    #[inline]
    pub(super) fn forget_claims(&self) {
        if self.runtime.check_races {
            self.runtime
                .endpoint
                .lock()
                .inbox
                .served
                .mailbox
                .ledgers
                .insert(self.number(), Ledger::default());
        }
    }
}
