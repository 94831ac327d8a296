//! One queue pair and the work on it.
//!
//! Requests complete in order, so one signalled completion retires all before it. Transfers
//! and messages have separate shares of the send queue: neither can overrun it or starve the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use ibverbs_sys::{
    self as ffi, ibv_access_flags as Access, ibv_qp_attr_mask as Mask, ibv_qp_state as State,
    ibv_send_flags as Flags, ibv_wc_status as Status, ibv_wr_opcode as Opcode,
};
use transom_core::{NodeId, RemoteAddr};

use super::Sizes;
use super::completions::ENTRY_BYTES;
use super::memory::{Pinned, pin};
use super::raw::{CompletionQueue, Domain, QueuePair, status_name};
use super::route::{Local, Offer, path};
use crate::error::cannot;
use crate::queued::{self, Mailbox, SLOTS, cannot_pin};
use crate::{Direction, FabricError, Kind, Region, Settings, Transfer};

/// No verb reports a device's limit on inline data, so these are tried in turn.
const INLINE_SIZES: [u32; 3] = [220, 96, 32];

/// A long chain is signalled this often, so that its sources are freed as it goes.
const SIGNAL_BYTES: usize = 256 << 10;

/// The highest count that ends: Soft-RoCE takes 7 retries, and all devices 7 RNR retries,
/// to mean for ever.
const RETRIES: u8 = 6;

/// What comes back with a completion: the link, and the request's number on it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tag {
    pub peer: NodeId,
    /// Tells a link from earlier ones to the same peer, whose completions may linger.
    pub generation: u16,
}

impl Tag {
    /// Stands for any receive. Requests are numbered modulo this.
    const RECEIVE: u16 = 1 << 15;

    fn id(self, request: u16) -> u64 {
        u64::from(self.peer.0) << 32 | u64::from(self.generation) << 16 | u64::from(request)
    }

    pub fn of(id: u64) -> Self {
        Self { peer: NodeId((id >> 32) as u32), generation: (id >> 16) as u16 }
    }
}

/// Local bytes of a request.
struct Part {
    region: Arc<Region>,
    lkey: u32,
    offset: usize,
    len: usize,
}

impl Part {
    /// The CPU copies inline data, so that goes by virtual address.
    fn entry(&self, inline: bool) -> ffi::ibv_sge {
        let Region { segment, remote, .. } = &*self.region;
        let base = if inline { segment.as_ptr().expose_provenance() as u64 } else { remote.addr };
        ffi::ibv_sge { addr: base + self.offset as u64, length: self.len as u32, lkey: self.lkey }
    }
}

struct Request {
    opcode: Opcode::Type,
    remote: RemoteAddr,
    len: usize,
    /// How many parts it gathers: one for each transfer merged into it.
    parts: usize,
}

pub(super) struct Link {
    /// First, so that the device stops before any memory is let go.
    pair: QueuePair,
    pub tag: Tag,
    domain: Arc<Domain>,
    sizes: Sizes,
    local: Local,
    first_packet: u32,
    mailbox: Mailbox,
    slots: Arc<Region>,
    /// Everything not yet complete. The device has the first `posted`.
    requests: VecDeque<Request>,
    posted: usize,
    /// The requests' parts, of which the device has the first `parts_posted`.
    parts: VecDeque<Part>,
    parts_posted: usize,
    /// How many requests have completed, ever.
    retired: usize,
    /// How many of `requests` are not messages.
    transfers: usize,
    completed: usize,
    /// Requests posted since the last signalled one.
    unsignalled: usize,
    chain: Chain,
}

/// Room in which to build a chain.
#[derive(Default)]
struct Chain {
    requests: Vec<ffi::ibv_send_wr>,
    entries: Vec<ffi::ibv_sge>,
}

// SAFETY: the pointers in it are used only within the call that writes them.
unsafe impl Send for Chain {}

impl Link {
    pub fn new(
        domain: &Arc<Domain>,
        cq: &Arc<CompletionQueue>,
        local: Local,
        sizes: Sizes,
        tag: Tag,
    ) -> Result<Self, FabricError> {
        let cap = |max_inline_data| ffi::ibv_qp_cap {
            max_send_wr: (sizes.transfers + SLOTS) as u32,
            max_recv_wr: SLOTS as u32,
            max_send_sge: sizes.gather as u32,
            max_recv_sge: 1,
            max_inline_data,
        };
        let create = |inline| QueuePair::new(cq, cap(inline), tag.id(0));
        let pair = INLINE_SIZES
            .into_iter()
            .find_map(|inline| create(inline).ok())
            .map_or_else(|| create(0), Ok)
            .map_err(|e| cannot_pin("create a queue pair", sizes.requests() * ENTRY_BYTES, e))?;
        let init = ffi::ibv_qp_attr {
            qp_state: State::IBV_QPS_INIT,
            pkey_index: local.pkey_index,
            port_num: local.port,
            qp_access_flags: (Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_READ).0,
            ..Default::default()
        };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        pair.modify(init, Mask::IBV_QP_STATE | mask).map_err(cannot("set up a queue pair"))?;
        let mailbox = Mailbox::new()?;
        let mut link = Self {
            slots: pin(domain, mailbox.memory().clone(), Access(0))?,
            pair,
            tag,
            domain: domain.clone(),
            sizes,
            local,
            // Random, so that stray packets of an earlier pair with this number miss.
            first_packet: crate::secret()? as u32 & 0xff_ffff,
            mailbox,
            requests: VecDeque::new(),
            posted: 0,
            parts: VecDeque::new(),
            parts_posted: 0,
            retired: 0,
            transfers: 0,
            completed: 0,
            unsignalled: 0,
            chain: Chain::default(),
        };
        queued::Link::transmit(&mut link)?;
        Ok(link)
    }

    pub fn offer(&self) -> Offer {
        Offer {
            route: self.local.route,
            needs_grh: self.local.needs_grh,
            pair: self.pair.number(),
            first_packet: self.first_packet,
            reads: self.sizes.reads_served,
        }
    }

    pub fn connect(&self, peer: &Offer, settings: &Settings) -> Result<(), FabricError> {
        let (path_mtu, ah_attr) =
            path(&self.local, peer, settings).map_err(|why| Kind::Verbs.unavailable(why))?;
        let to = |qp_state| ffi::ibv_qp_attr {
            qp_state,
            ah_attr,
            path_mtu,
            dest_qp_num: peer.pair,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: self.sizes.reads_served,
            min_rnr_timer: 12, // 0.64 ms. Credits keep it from being used.
            sq_psn: self.first_packet,
            timeout: settings.ack_timeout,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            max_rd_atomic: self.sizes.reads_issued.min(peer.reads),
            ..Default::default()
        };
        let receiving = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let sending = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        [(State::IBV_QPS_RTR, receiving), (State::IBV_QPS_RTS, sending)]
            .into_iter()
            .try_for_each(|(state, mask)| self.pair.modify(to(state), Mask::IBV_QP_STATE | mask))
            .map_err(cannot("find a route to the peer's RDMA address"))
    }

    fn part(&self, region: &Arc<Region>, offset: usize, len: usize) -> Result<Part, FabricError> {
        let pinned = region.record(|it: &Pinned| Arc::ptr_eq(&it.domain, &self.domain))?;
        Ok(Part { region: region.clone(), lkey: pinned.lkey, offset, len })
    }

    /// Acts on a completion, and returns the stream bytes that it brings.
    pub fn complete(&mut self, completion: &ffi::ibv_wc) -> Result<&[u8], FabricError> {
        if let Some((status, vendor)) = completion.error() {
            let hint = match status {
                Status::IBV_WC_RETRY_EXC_ERR => {
                    "; the peer is gone or the network drops its packets"
                }
                Status::IBV_WC_REM_ACCESS_ERR => "; the peer has not registered that memory",
                _ => "",
            };
            let status = status_name(status);
            return Err(FabricError::Lost(format!("{status} (vendor code {vendor:#x}){hint}")));
        }
        let number = completion.wr_id() as u16;
        if number == Tag::RECEIVE {
            return self.mailbox.receive(completion.len());
        }
        let count = usize::from(number.wrapping_sub(self.retired as u16) % Tag::RECEIVE) + 1;
        for request in self.requests.drain(..count) {
            self.parts.drain(..request.parts);
            self.parts_posted -= request.parts;
            if request.opcode == Opcode::IBV_WR_SEND {
                self.mailbox.confirm();
            } else {
                self.transfers -= 1;
                self.completed += request.parts;
            }
        }
        self.posted -= count;
        self.retired += count;
        Ok(&[])
    }

    /// Posts the queued requests as one chain.
    fn post_chain(&mut self) -> io::Result<()> {
        let Chain { requests: chain, entries } = &mut self.chain;
        chain.clear();
        entries.clear();
        // Requests point into this, so it must not move as it fills.
        entries.reserve(self.parts.len() - self.parts_posted);
        let (mut unreported, mut bytes) = (false, 0);
        for request in self.requests.range(self.posted..) {
            let is_read = request.opcode == Opcode::IBV_WR_RDMA_READ;
            let is_message = request.opcode == Opcode::IBV_WR_SEND;
            let inline = !is_read && request.len <= self.pair.granted.max_inline_data as usize;
            let first = entries.len();
            let parts = self.parts.range(self.parts_posted..).take(request.parts);
            entries.extend(parts.map(|part| part.entry(inline)));

            self.unsignalled += 1;
            bytes += request.len;
            unreported |= !is_message;
            let often = if is_message { SLOTS / 2 } else { self.sizes.transfers / 4 };
            let last = self.posted + 1 == self.requests.len();
            let signal = is_read
                || self.unsignalled >= often
                || bytes >= SIGNAL_BYTES
                || (last && unreported);
            let mut flags = if inline { Flags::IBV_SEND_INLINE } else { Flags(0) };
            if signal {
                flags |= Flags::IBV_SEND_SIGNALED;
                (self.unsignalled, unreported, bytes) = (0, false, 0);
            }

            let mut wr = ffi::ibv_send_wr {
                wr_id: self.tag.id((self.retired + self.posted) as u16 % Tag::RECEIVE),
                sg_list: entries.as_mut_ptr().wrapping_add(first),
                num_sge: request.parts as i32,
                opcode: request.opcode,
                send_flags: flags.0,
                ..Default::default()
            };
            wr.wr.rdma.remote_addr = request.remote.addr;
            wr.wr.rdma.rkey = request.remote.key as u32;
            chain.push(wr);
            self.posted += 1;
            self.parts_posted += request.parts;
        }
        // SAFETY: the lists are in `entries`. Each part's range was checked, and `parts` keeps
        // its region until the request has completed or the pair is gone.
        unsafe { self.pair.post_send(chain) }
    }
}

impl queued::Link for Link {
    fn mailbox(&mut self) -> &mut Mailbox {
        &mut self.mailbox
    }

    fn post(&mut self, transfer: &Transfer) -> Result<bool, FabricError> {
        let Transfer { direction, ref local, offset, len, remote } = *transfer;
        transfer.checked(self.sizes.limits)?;
        if u32::try_from(remote.key).is_err() {
            return Err(FabricError::RemoteRange { at: remote, len });
        }
        let part = self.part(local, offset, len)?;
        let opcode = match direction {
            Direction::Write => Opcode::IBV_WR_RDMA_WRITE,
            Direction::Read => Opcode::IBV_WR_RDMA_READ,
        };
        let continued = self.requests.range_mut(self.posted..).next_back().filter(|last| {
            (direction, last.opcode) == (Direction::Write, opcode)
                && last.remote.offset(last.len as u64) == remote
                && last.parts < self.sizes.gather
                && last.len + len <= self.sizes.limits.max_transfer.min(SIGNAL_BYTES)
        });
        if let Some(last) = continued {
            last.len += len;
            last.parts += 1;
        } else if self.transfers < self.sizes.transfers {
            self.requests.push_back(Request { opcode, remote, len, parts: 1 });
            self.transfers += 1;
        } else {
            return Ok(false);
        }
        self.parts.push_back(part);
        Ok(true)
    }

    fn transmit(&mut self) -> Result<(), FabricError> {
        while let Some(slot) = self.mailbox.next_receive() {
            let into = self.part(&self.slots, slot.start, slot.len())?.entry(false);
            // SAFETY: the mailbox leaves the slot alone until it completes, and outlives the pair.
            unsafe { self.pair.post_receive(self.tag.id(Tag::RECEIVE), into) }
                .map_err(cannot("post a receive"))?;
        }
        while let Some(slot) = self.mailbox.next_message() {
            let (opcode, remote, len) = (Opcode::IBV_WR_SEND, RemoteAddr::default(), slot.len());
            self.parts.push_back(self.part(&self.slots, slot.start, len)?);
            self.requests.push_back(Request { opcode, remote, len, parts: 1 });
        }
        self.post_chain().map_err(cannot("post to a queue pair"))
    }

    fn take_completed(&mut self) -> usize {
        mem::take(&mut self.completed)
    }
}
