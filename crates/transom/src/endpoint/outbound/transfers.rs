//! Asks the agent for RDMA writes and reads, in place or through staging memory.

use transom_core::Keys;
use transom_core::wire::{self, Place, Tag, TransferCommand};
use transom_shm::kernel::{self, Side};

use super::Outbound;
use crate::endpoint::stream::Transfer;
use crate::endpoint::{Landing, StreamId};
use crate::memory::{Block, FreeList};

impl Outbound {
    pub fn has_staging(&self) -> bool {
        self.staging.is_some()
    }

    pub fn offer_staging(&mut self, block: Block) {
        let free = FreeList::new(block.size());
        self.staging.get_or_insert((block, free));
    }

    pub fn can_stage(&self, len: usize) -> bool {
        self.staging.as_ref().is_some_and(|(_, free)| free.has(len))
    }

    /// Starts an RDMA write or read of `len` bytes at `local`, which is registered.
    pub fn transfer(&mut self, id: StreamId, tag: Tag, local: Place, len: usize, remote: Keys) {
        self.start(id, tag, local, remote, Transfer { staged: None, len, landing: None });
    }

    /// Starts one through staging memory, unless there is no room.
    /// It is a read if `fetch` numbers an operation.
    ///
    /// # Safety
    ///
    /// `local` must be valid for reads now, or as [`Landing::new`] says.
    pub unsafe fn stage(
        &mut self,
        id: StreamId,
        fetch: u64,
        local: Side<'_>,
        len: usize,
        remote: Keys,
    ) -> Option<()> {
        let (block, free) = self.staging.as_mut()?;
        let offset = free.take(len)?;
        let (tag, landing) = if fetch == 0 {
            let room = Side::packed(block.as_ptr().wrapping_add(offset), len);
            // SAFETY: the free list gave the room, and the caller vouches for the source.
            unsafe { kernel::copy(room, local, len) };
            (Tag::Write, None)
        } else {
            // SAFETY: the caller's promise.
            (Tag::Read, Some(unsafe { Landing::new(fetch, local) }))
        };
        let place = block.start.place(offset as isize);
        self.start(id, tag, place, remote, Transfer { staged: Some(offset), len, landing });
        Some(())
    }

    fn start(&mut self, id: StreamId, tag: Tag, local: Place, remote: Keys, transfer: Transfer) {
        let stream = &mut self.streams[id.0 as usize];
        let (target, len) = (stream.header.target, transfer.len as u64);
        let command = TransferCommand { tag: tag as u32, stream: id.0, target, local, len, remote };
        let fill = |mut room: &mut [u8]| wire::put(&mut room, &command);
        self.channels[stream.channel].ask(&self.board, size_of_val(&command), fill);
        stream.transfers.push_back(transfer);
    }
}
