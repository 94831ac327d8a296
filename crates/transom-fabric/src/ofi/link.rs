//! One endpoint and the work on it.
//!
//! libfabric orders a read behind a write only where they overlap, and completions not at all.
//! So a write completes on delivery, and completions are put back in the order posted: by the
//! time a read is reported, every earlier write has landed.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use transom_core::RemoteAddr;
use transom_ofi_sys as ffi;

use super::domain::{Endpoint, Memory, Name, Pinned};
use super::raw::check;
use crate::error::cannot;
use crate::queued::{self, Mailbox, SLOTS};
use crate::{Direction, FabricError, Limits, Region, Transfer};

/// The most transfers on a link, if the provider's queue is that deep.
const MOST_TRANSFERS: usize = 112;

/// Providers redial a lost peer for ever, so a link fails when its work stalls for this long.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Operation {
    Receive,
    Send,
    Transfer(Direction, RemoteAddr),
}

struct Request {
    operation: Operation,
    region: Arc<Region>,
    bytes: Range<usize>,
    /// The length in its completion, once that has come.
    done: Option<usize>,
}

/// Requests that retire in order.
struct Lane {
    /// Scratch space that the provider owns while a request is out. Its address names the
    /// request: number `n` has the one at `n` modulo the length.
    contexts: Box<[UnsafeCell<ffi::fi_context2>]>,
    /// The provider has the first `submitted`.
    requests: VecDeque<Request>,
    submitted: usize,
    retired: usize,
}

// SAFETY: only the provider looks inside a context.
unsafe impl Send for Lane {}

impl Lane {
    fn new(depth: usize) -> Self {
        let contexts = (0..depth).map(|_| UnsafeCell::default()).collect();
        Self { contexts, requests: VecDeque::new(), submitted: 0, retired: 0 }
    }

    fn push(&mut self, operation: Operation, region: &Arc<Region>, bytes: Range<usize>) {
        self.requests.push_back(Request { operation, region: region.clone(), bytes, done: None });
    }

    /// Notes a completion, if it is of this lane.
    fn complete(&mut self, completion: &ffi::fi_cq_msg_entry) {
        let depth = self.contexts.len();
        let offset = completion.op_context.addr().wrapping_sub(self.contexts.as_ptr().addr());
        let slot = offset / size_of::<ffi::fi_context2>();
        if slot < depth {
            self.requests[(slot + depth - self.retired % depth) % depth].done =
                Some(completion.len);
        }
    }

    /// Forgets the oldest request if it has completed, and returns the length in its completion.
    fn retire(&mut self) -> Option<usize> {
        let len = self.requests.pop_front_if(|oldest| oldest.done.is_some())?.done;
        self.submitted -= 1;
        self.retired += 1;
        len
    }

    fn is_blocked(&self) -> bool {
        self.submitted < self.requests.len()
    }

    /// Offers requests to the provider until it has no room.
    fn submit(&mut self, endpoint: &Endpoint, peer: ffi::fi_addr_t) -> Result<(), FabricError> {
        while let Some(Request { operation, region, bytes, .. }) = self.requests.get(self.submitted)
        {
            let context =
                self.contexts[(self.retired + self.submitted) % self.contexts.len()].get();
            let mut descriptor = region.record(|_: &Pinned| true)?.descriptor();
            let iov_base = region.segment.as_ptr().wrapping_add(bytes.start).cast();
            let message = ffi::fi_msg {
                msg_iov: &ffi::iovec { iov_base, iov_len: bytes.len() },
                desc: &mut descriptor,
                iov_count: 1,
                addr: peer,
                context: context.cast(),
                data: 0,
            };
            // SAFETY: the bytes were checked to lie in the region. This lane keeps the region and
            // the context until the request has completed or the endpoint is closed.
            match check(unsafe { start(endpoint, *operation, &message, bytes.len()) }) {
                Ok(_) => self.submitted += 1,
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => break,
                Err(error) => return Err(FabricError::Lost(error.to_string())),
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// The `len` bytes and the context that `message` names must stay valid until it completes.
unsafe fn start(endpoint: &Endpoint, what: Operation, message: &ffi::fi_msg, len: usize) -> isize {
    let (endpoint, flags) = (endpoint.raw.as_ptr(), ffi::FI_COMPLETION);
    // SAFETY: promised by the caller.
    unsafe {
        match what {
            Operation::Receive => ffi::fi_recvmsg(endpoint, message, flags),
            Operation::Send => ffi::fi_sendmsg(endpoint, message, flags),
            Operation::Transfer(direction, RemoteAddr { addr, key }) => {
                let ffi::fi_msg { msg_iov, desc, iov_count, addr: peer, context, data } = *message;
                let rma = ffi::fi_msg_rma {
                    msg_iov,
                    desc,
                    iov_count,
                    addr: peer,
                    rma_iov: &ffi::fi_rma_iov { addr, len, key },
                    rma_iov_count: 1,
                    context,
                    data,
                };
                match direction {
                    Direction::Read => ffi::fi_readmsg(endpoint, &rma, flags),
                    Direction::Write => {
                        ffi::fi_writemsg(endpoint, &rma, flags | ffi::FI_DELIVERY_COMPLETE)
                    }
                }
            }
        }
    }
}

pub(super) struct Link {
    /// First, so that the provider stops before any memory is let go.
    pub endpoint: Endpoint,
    memory: Memory,
    limits: Limits,
    /// Where messages go, and where transfers go.
    peer: Option<[ffi::fi_addr_t; 2]>,
    mailbox: Mailbox,
    slots: Arc<Region>,
    receives: Lane,
    sends: Lane,
    transfers: Lane,
    completed: usize,
    /// Since when polls have found work outstanding and none of it completing.
    stalled: Option<Instant>,
}

/// `FI_ADDR_UNSPEC`.
const ANYONE: ffi::fi_addr_t = u64::MAX;

impl Link {
    pub fn new(memory: &Memory, limits: Limits) -> Result<Self, FabricError> {
        let depth = memory.domain.facts.send_queue.saturating_sub(SLOTS).clamp(1, MOST_TRANSFERS);
        let mailbox = Mailbox::new()?;
        let mut link = Self {
            endpoint: Endpoint::open(&memory.domain, depth + 2 * SLOTS)
                .map_err(cannot("open a libfabric endpoint"))?,
            memory: memory.clone(),
            limits,
            peer: None,
            slots: memory.pin(mailbox.memory().clone(), ffi::FI_SEND | ffi::FI_RECV)?,
            mailbox,
            receives: Lane::new(SLOTS),
            sends: Lane::new(SLOTS),
            transfers: Lane::new(depth),
            completed: 0,
            stalled: None,
        };
        queued::Link::transmit(&mut link)?;
        Ok(link)
    }

    /// The endpoints at which this end takes messages, and transfers.
    pub fn names(&self) -> std::io::Result<[Name; 2]> {
        let target = self.memory.target.as_deref().unwrap_or(&self.endpoint);
        Ok([self.endpoint.name()?, target.name()?])
    }

    pub fn connect(&mut self, [messages, transfers]: &[Name; 2]) -> std::io::Result<()> {
        let first = self.endpoint.learn(messages)?;
        let second = if transfers == messages { first } else { self.endpoint.learn(transfers)? };
        self.peer = Some([first, second]);
        Ok(())
    }

    /// Whether the provider has turned work away, to be offered again.
    pub fn is_blocked(&self) -> bool {
        [&self.receives, &self.sends, &self.transfers].into_iter().any(Lane::is_blocked)
    }

    /// Whether it waits for the peer.
    pub fn is_busy(&self) -> bool {
        !(self.sends.requests.is_empty() && self.transfers.requests.is_empty())
    }

    /// Drives the provider, passes on stream bytes, and returns whether anything completed.
    pub fn poll(&mut self, mut received: impl FnMut(&[u8])) -> Result<bool, FabricError> {
        let mut room = [MaybeUninit::uninit(); 32];
        let completions =
            self.endpoint.poll(&mut room).map_err(|error| FabricError::Lost(error.to_string()))?;
        for lane in [&mut self.receives, &mut self.sends, &mut self.transfers] {
            completions.iter().for_each(|completion| lane.complete(completion));
        }
        while let Some(len) = self.receives.retire() {
            if let bytes @ [_, ..] = self.mailbox.receive(len)? {
                received(bytes);
            }
        }
        while self.sends.retire().is_some() {
            self.mailbox.confirm();
        }
        while self.transfers.retire().is_some() {
            self.completed += 1;
        }
        if !completions.is_empty() || !self.is_busy() {
            self.stalled = None;
        } else if self.stalled.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(FabricError::Lost(format!("the peer has not answered for {PATIENCE:?}")));
        }
        Ok(!completions.is_empty())
    }
}

impl queued::Link for Link {
    fn mailbox(&mut self) -> &mut Mailbox {
        &mut self.mailbox
    }

    fn post(&mut self, transfer: &Transfer) -> Result<bool, FabricError> {
        let Transfer { direction, ref local, offset, len, remote } = *transfer;
        transfer.checked(self.limits)?;
        local.record(|it: &Pinned| Arc::ptr_eq(&it.memory.domain, &self.memory.domain))?;
        let has_room = self.transfers.requests.len() < self.transfers.contexts.len();
        if has_room {
            self.transfers.push(
                Operation::Transfer(direction, remote),
                local,
                offset..offset + len,
            );
        }
        Ok(has_room)
    }

    fn transmit(&mut self) -> Result<(), FabricError> {
        while let Some(slot) = self.mailbox.next_receive() {
            self.receives.push(Operation::Receive, &self.slots, slot);
        }
        self.receives.submit(&self.endpoint, ANYONE)?;
        let Some([messages, transfers]) = self.peer else { return Ok(()) };
        while !self.receives.is_blocked()
            && let Some(slot) = self.mailbox.next_message()
        {
            self.sends.push(Operation::Send, &self.slots, slot);
        }
        self.transfers.submit(&self.endpoint, transfers)?;
        self.sends.submit(&self.endpoint, messages)
    }

    fn take_completed(&mut self) -> usize {
        mem::take(&mut self.completed)
    }
}
