//! Takes the replies to batches, transfers and binds, and chases those that are late.

use slab::Slab;
use transom_core::wire::{self, Done, Header, Tag};
use transom_shm::Slip;

use super::Outbound;
use crate::endpoint::TRUSTED;
use crate::endpoint::stream::Stream;

#[inline]
fn absorb(streams: &mut Slab<Stream>, mut reply: &[u8]) {
    let header: Header = wire::take(&mut reply).expect(TRUSTED);
    streams[header.stream as usize].absorb(header, reply);
}

impl Outbound {
    /// Wakes the service threads of ranks that have batches of ours waiting: all of them if
    /// `insist`, and otherwise those that are slow to take urgent ones.
    pub fn nudge(&mut self, insist: bool) {
        for channel in &mut self.channels {
            if channel.party != self.board.agent() && channel.is_neglected(insist) {
                self.board.service_bell(channel.party).ring();
            }
        }
    }

    #[inline]
    pub fn poll(&mut self) -> bool {
        let mut worked = false;
        for index in 0..self.channels.len() {
            let channel = &self.channels[index];
            if channel.awaited > 0 || channel.requests.backlog() > 0 {
                worked |= self.poll_channel(index);
            }
        }
        worked
    }

    pub(super) fn poll_channel(&mut self, index: usize) -> bool {
        let Self { channels, streams, staging, binds, board, .. } = self;
        let channel = &mut channels[index];
        let (mut taken, sent) = (0, channel.requests.catch_up());
        if channel.at_hatch && channel.hatch.is_answered() {
            channel.at_hatch = false;
            if let Some(reply @ [_, ..]) = channel.hatch.reply(&mut Slip::default()) {
                absorb(streams, bytemuck::cast_slice(reply));
                channel.count_reply();
                taken += 1;
            }
        }
        while channel.awaited > 0
            && !channel.at_hatch
            && let Some(entry) = channel.replies.peek().expect(TRUSTED)
        {
            entry.prefetch();
            // SAFETY: the producer is a rank of this job or its agent.
            let mut message = unsafe { entry.bytes() };
            taken += 1;
            match Tag::of(message).expect(TRUSTED) {
                Tag::Reply => absorb(streams, message),
                Tag::Bound => binds.1 += 1,
                tag => {
                    let Done { stream, .. } = wire::take(&mut message).expect(TRUSTED);
                    let start =
                        staging.as_ref().map_or(std::ptr::null(), |(block, _)| block.as_ptr());
                    let used = streams[stream as usize].finish_transfer(tag == Tag::Done, start);
                    staging
                        .iter_mut()
                        .zip(used)
                        .for_each(|((_, free), (at, len))| free.give(at, len));
                }
            }
            channel.replies.pop();
            channel.count_reply();
        }
        // The server may be asleep for want of room, but only if more replies are due.
        if sent || taken > 0 && channel.awaited > 0 {
            board.wake(channel.party);
        }
        sent || taken > 0
    }
}
