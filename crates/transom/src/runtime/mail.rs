//! Ordered bytes from one rank to another, on which collectives are built.

use transom_core::Rank;
use transom_core::wire::{Code, MAILBOX};
use transom_shm::WaitKind;

use super::{Runtime, Wait};
use crate::Result;
use crate::endpoint::StreamId;

impl Runtime {
    /// The stream to the mailbox of a rank of the job.
    pub fn mailbox(&self, rank: Rank) -> StreamId {
        let open = || self.endpoint.lock().outbound.open(rank, MAILBOX, self.rank, rank);
        *self.mailboxes.lock().entry(rank).or_insert_with(open)
    }

    /// Sends `bytes` under the address `group`. Fails if any of `needs` is lost meanwhile.
    pub fn send_mail(&self, to: Rank, group: u64, mut bytes: &[u8], needs: &[Rank]) -> Result<()> {
        let stream = self.mailbox(to);
        while !bytes.is_empty() {
            self.when_ready(stream, needs, |endpoint| {
                let (piece, rest) =
                    bytes.split_at(bytes.len().min(endpoint.outbound.max_payload(stream)));
                endpoint.outbound.push_control(stream, Code::Mail, 0, group, piece);
                bytes = rest;
            })?;
        }
        Ok(())
    }

    /// Fills `room` with the next bytes that `from` sent under the address `group`.
    pub fn read_mail(
        &self,
        from: Rank,
        group: u64,
        mut room: &mut [u8],
        needs: &[Rank],
    ) -> Result<()> {
        self.wait(Wait::on(WaitKind::Collective, needs).for_peer(from), |endpoint| {
            endpoint.inbox.served.mailbox.read(group, from, &mut room);
            room.is_empty().then_some(())
        })
    }
}
