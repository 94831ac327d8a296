//! A simulated network, as unkind as the [`Fabric`] contract allows.
//!
//! Writes complete early and land late, in any order. Reads sample their target at any moment
//! before they complete. Streams are cut anywhere and pass writes. News of a write is held back
//! until a read completes or the queue is full. One seed and one order of calls give one history.
//!
//! ```
//! use transom_core::NodeId;
//! use transom_fabric::sim::{Network, Profile};
//! use transom_fabric::Event;
//!
//! let network = Network::new(7);
//! let [mut a, mut b] = [0, 1].map(|node| network.fabric(NodeId(node), Profile::default()));
//! let (from_a, from_b) = (a.offer(NodeId(1))?, b.offer(NodeId(0))?);
//! a.connect(NodeId(1), &from_b)?;
//! b.connect(NodeId(0), &from_a)?;
//!
//! a.send(NodeId(1), b"hello");
//! a.flush();
//! while network.advance() {}
//! let mut heard = Vec::new();
//! b.poll(&mut |_, event| {
//!     if let Event::Received(bytes) = event {
//!         heard.extend_from_slice(bytes);
//!     }
//! });
//! assert_eq!(heard, b"hello");
//! # Ok::<(), transom_fabric::FabricError>(())
//! ```

mod adapter;
mod world;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use transom_core::NodeId;

use self::adapter::Adapter;
use self::world::World;
use crate::Fabric;

/// How one rail of one node behaves. Every size must be at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Each trip takes from one to two times this.
    pub latency: Duration,
    /// A write lands from half to all of this after it has left, and so after it may have completed.
    pub landing: Duration,
    /// The most bytes in a transfer.
    pub max_transfer: usize,
    /// The most transfers on a link that have not been reported complete.
    pub queue: usize,
    /// The most stream bytes on a link that the peer has not polled.
    pub stream_room: usize,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            latency: Duration::from_micros(2),
            landing: Duration::from_micros(100),
            max_transfer: 4096,
            queue: 8,
            stream_room: 8192,
        }
    }
}

/// What a node has asked of the network, over all its rails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Ends of links connected.
    pub connections: u64,
    /// Flushes that carried stream bytes, once for each link.
    pub messages: u64,
    /// The bytes in those.
    pub stream_bytes: u64,
    /// Writes flushed.
    pub writes: u64,
    /// Reads flushed.
    pub reads: u64,
    /// The bytes in those writes and reads.
    pub transfer_bytes: u64,
}

struct Shared {
    world: Mutex<World>,
    /// When time began, if it is real.
    epoch: Option<Instant>,
    /// Tells the clock thread that the agenda has changed.
    changed: Condvar,
}

/// A handle on one simulated network. Any two of its fabrics can be linked.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

impl Network {
    /// A network in virtual time: nothing happens until [`Network::advance`] is called.
    pub fn new(seed: u64) -> Self {
        Self::starting(seed, None)
    }

    /// A network that runs by itself until the clock is dropped. Its fabrics have a
    /// [`Fabric::wake_fd`], so engines on real threads can sleep.
    pub fn in_real_time(seed: u64) -> (Self, Clock) {
        let network = Self::starting(seed, Some(Instant::now()));
        let driven = network.clone();
        let thread = Some(thread::spawn(move || driven.keep_time()));
        (network.clone(), Clock { network, thread })
    }

    fn starting(seed: u64, epoch: Option<Instant>) -> Self {
        let world = Mutex::new(World::new(seed));
        Self(Arc::new(Shared { world, epoch, changed: Condvar::new() }))
    }

    /// The world, brought up to date if time is real.
    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.world.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(epoch) = self.0.epoch {
            world.run_until(epoch.elapsed());
        }
        world
    }

    fn keep_time(&self) {
        loop {
            let world = self.world();
            if world.stopped {
                return;
            }
            let wait = world.next_due().map_or(Duration::MAX, |due| due - world.now);
            drop(self.0.changed.wait_timeout(world, wait));
        }
    }

    /// Opens one rail of `node`. Call it again, with another profile, for another rail.
    pub fn fabric(&self, node: NodeId, profile: Profile) -> Box<dyn Fabric> {
        Box::new(Adapter::new(self.clone(), node, profile))
    }

    /// Moves virtual time on to the next thing that happens, or returns `false` if nothing will.
    pub fn advance(&self) -> bool {
        let mut world = self.world();
        world.next_due().map(|due| world.run_until(due)).is_some()
    }

    /// Moves virtual time on by `step`.
    pub fn advance_by(&self, step: Duration) {
        let mut world = self.world();
        let until = world.now + step;
        world.run_until(until);
    }

    /// The time since the network was made.
    pub fn now(&self) -> Duration {
        self.world().now
    }

    /// Fails both ends of every link that now joins `a` and `b`.
    pub fn cut(&self, a: NodeId, b: NodeId) {
        self.world().cut(a, b);
    }

    /// What `node` has asked of the network so far.
    pub fn counts(&self, node: NodeId) -> Counts {
        self.world().counts.get(&node).copied().unwrap_or_default()
    }
}

/// The thread that runs a network in real time.
pub struct Clock {
    network: Network,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Clock {
    fn drop(&mut self) {
        self.network.world().stopped = true;
        self.network.0.changed.notify_one();
        // If it panicked, it has said so already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
