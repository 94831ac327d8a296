//! What the data engine needs from a network, and how little it may assume.
//!
//! A link to a peer carries a reliable, ordered byte stream each way, and one-sided
//! writes and reads of registered memory. The only order among them is this:
//!
//! - Transfers on one link complete in the order posted.
//! - A write's completion frees its source. It does not mean that the bytes have landed.
//! - When a read completes, every write posted earlier on that link has landed.
//!
//! So a write may pass an earlier read, and stream bytes may pass a write.

use std::any::Any;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use transom_core::{NodeId, RemoteAddr};
use transom_shm::Segment;

use crate::FabricError;

/// What one device can do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes in one [`Transfer`].
    pub max_transfer: usize,
}

/// A fabric's own record of a registration. Dropping it ends remote access.
pub trait Registration: Any + Send + Sync {}

/// A whole segment, registered with one fabric.
pub struct Region {
    /// Declared before `segment`, so that the device lets go before the memory is unmapped.
    pub registration: Box<dyn Registration>,
    /// The memory.
    pub segment: Arc<Segment>,
    /// How peers name its first byte.
    pub remote: RemoteAddr,
}

impl Region {
    /// The fabric's own record, if it is a `T` that `is_ours` accepts.
    pub(crate) fn record<T: Any>(&self, is_ours: impl Fn(&T) -> bool) -> Result<&T, FabricError> {
        let registration: &dyn Any = &*self.registration;
        registration.downcast_ref().filter(|it| is_ours(it)).ok_or(FabricError::ForeignRegion)
    }
}

/// Registers memory with a fabric. Pinning is slow, so this is used off the engine's thread.
pub trait Registrar: Send + Sync {
    /// Opens `segment` to the fabric's peers until the region is dropped.
    fn register(&self, segment: Arc<Segment>) -> Result<Arc<Region>, FabricError>;
}

/// Which way a transfer's bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From local to remote memory.
    Write,
    /// From remote to local memory.
    Read,
}

/// One one-sided operation on contiguous bytes.
#[derive(Clone)]
pub struct Transfer {
    /// Write or read.
    pub direction: Direction,
    /// The local memory. The fabric holds it until the device is done with it.
    pub local: Arc<Region>,
    /// Where in `local` the bytes start.
    pub offset: usize,
    /// How many bytes: from 1 to [`Limits::max_transfer`].
    pub len: usize,
    /// Where they are on the peer.
    pub remote: RemoteAddr,
}

impl Transfer {
    /// The first local byte, once the length and the local range have been checked.
    pub(crate) fn checked(&self, limits: Limits) -> Result<*mut u8, FabricError> {
        let Self { offset, len, .. } = *self;
        let (segment, max) = (&self.local.segment, limits.max_transfer);
        segment
            .range(offset, len)
            .filter(|_| (1..=max).contains(&len))
            .ok_or(FabricError::LocalRange { offset, len, size: segment.size(), max })
    }
}

/// Something that happened on a link.
#[derive(Debug)]
pub enum Event<'a> {
    /// The next bytes of the peer's stream, cut anywhere.
    Received(&'a [u8]),
    /// This many more transfers have completed. A fabric may hold back news of a write
    /// until a later read completes or its queue needs the room.
    Completed(usize),
    /// The link is gone, with everything in flight on it. No event follows.
    Failed(FabricError),
}

/// One job's use of one device. No call blocks, and no input from a peer panics.
pub trait Fabric: Send {
    /// What the device can do.
    fn limits(&self) -> Limits;

    /// The CPUs nearest the device. Empty if none is nearer than another.
    fn local_cpus(&self) -> Vec<usize> {
        Vec::new()
    }

    /// The means to register memory with this fabric.
    fn registrar(&self) -> Arc<dyn Registrar>;

    /// Makes this end of a link, and returns what `peer` must pass to [`Fabric::connect`].
    /// Offers travel over the agents' authenticated control connections.
    fn offer(&mut self, peer: NodeId) -> Result<Vec<u8>, FabricError>;

    /// Joins this end, made by [`Fabric::offer`], to the peer's. Both ends call it, in
    /// either order, and neither sends or posts until both have.
    fn connect(&mut self, peer: NodeId, offer: &[u8]) -> Result<(), FabricError>;

    /// Ends the link. On return the device no longer touches memory on its behalf.
    fn disconnect(&mut self, peer: NodeId);

    /// Queues a prefix of `bytes` on the stream to `peer`, and returns its length.
    /// After a short count, room appears during some later [`Fabric::poll`].
    fn send(&mut self, peer: NodeId, bytes: &[u8]) -> usize;

    /// Queues a transfer, or returns `false` if the queue is full or the link is gone.
    /// A transfer outside registered memory, at either end, fails the link.
    fn post(&mut self, peer: NodeId, transfer: &Transfer) -> bool;

    /// Hands the device everything queued by `send` and `post`, in as few calls as it can.
    fn flush(&mut self);

    /// Reports what has happened, serves peers where that takes the CPU, and returns
    /// whether there was any work.
    fn poll(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool;

    /// Prepares to sleep. After `true`, [`Fabric::wake_fd`] becomes readable as soon as
    /// `poll` has work. `false` means that it has work already.
    fn arm(&mut self) -> bool;

    /// The descriptor to sleep on, or `None` for a fabric that runs in virtual time.
    fn wake_fd(&self) -> Option<BorrowedFd<'_>>;
}
