//! A few nodes on one fabric, driven from one thread.
//!
//! It sleeps whenever no node has work, so every test also checks for lost wakeups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use transom_core::{NodeId, RemoteAddr};
use transom_fabric::{Direction, Event, Fabric, FabricError, Rail, Region, Transfer};
use transom_shm::Segment;

/// Generous, for a loaded machine or an emulated one.
const PATIENCE: Duration = Duration::from_secs(60);

/// What one end of a link has done and seen.
#[derive(Default)]
pub struct End {
    pub received: Vec<u8>,
    pub posted: usize,
    pub completed: usize,
    pub failure: Option<FabricError>,
}

pub struct Net {
    pub nodes: Vec<Box<dyn Fabric>>,
    ends: BTreeMap<(usize, usize), End>,
    /// Moves virtual time on, and returns whether anything was still to happen.
    pub clock: Option<Box<dyn FnMut() -> bool>>,
}

pub fn id(node: usize) -> NodeId {
    NodeId(node as u32)
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.segment.size()];
    region.segment.read(0, &mut bytes).unwrap();
    bytes
}

pub fn write(local: &Arc<Region>, offset: usize, len: usize, remote: RemoteAddr) -> Transfer {
    Transfer { direction: Direction::Write, local: local.clone(), offset, len, remote }
}

pub fn read(local: &Arc<Region>, offset: usize, len: usize, remote: RemoteAddr) -> Transfer {
    Transfer { direction: Direction::Read, ..write(local, offset, len, remote) }
}

impl Net {
    pub fn new(nodes: impl IntoIterator<Item = Box<dyn Fabric>>) -> Self {
        Self { nodes: nodes.into_iter().collect(), ends: BTreeMap::new(), clock: None }
    }

    /// `count` nodes, which take the rails in turn.
    pub fn on(rails: &[Rail], count: usize) -> Self {
        Self::new((0..count).map(|node| rails[node % rails.len()].open(id(node)).unwrap()))
    }

    pub fn link(&mut self, a: usize, b: usize) {
        let from_a = self.nodes[a].offer(id(b)).unwrap();
        let from_b = self.nodes[b].offer(id(a)).unwrap();
        self.nodes[a].connect(id(b), &from_b).unwrap();
        self.step();
        self.nodes[b].connect(id(a), &from_a).unwrap();
        self.ends.extend([((a, b), End::default()), ((b, a), End::default())]);
    }

    pub fn linked(mut self) -> Self {
        self.link(0, 1);
        self
    }

    pub fn end(&mut self, at: usize, to: usize) -> &mut End {
        self.ends.entry((at, to)).or_default()
    }

    pub fn region(&self, node: usize, bytes: &[u8]) -> Arc<Region> {
        let (segment, _) = Segment::create("test", bytes.len()).unwrap();
        segment.write(0, bytes).unwrap();
        self.nodes[node].registrar().register(Arc::new(segment)).unwrap()
    }

    /// Flushes and polls every node once, and returns whether any had work.
    pub fn step(&mut self) -> bool {
        let mut worked = false;
        for (at, node) in self.nodes.iter_mut().enumerate() {
            node.flush();
            worked |= node.poll(&mut |peer, event| {
                let end = self.ends.entry((at, peer.index())).or_default();
                assert!(end.failure.is_none(), "{event:?} followed {:?}", end.failure);
                match event {
                    Event::Received(bytes) => end.received.extend_from_slice(bytes),
                    Event::Completed(count) => end.completed += count,
                    Event::Failed(error) => end.failure = Some(error),
                }
                assert!(end.completed <= end.posted);
            });
        }
        worked
    }

    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !done(self) {
            let awake = self.step() || !self.nodes.iter_mut().all(|node| node.arm());
            if !(awake || self.sleep(PATIENCE)) || Instant::now() > deadline {
                let failures = self.ends.iter().map(|(link, end)| (link, &end.failure));
                panic!("nothing more happens; failures: {:?}", failures.collect::<Vec<_>>());
            }
        }
    }

    /// Sleeps on the armed nodes, and returns whether one woke.
    pub fn sleep(&mut self, limit: Duration) -> bool {
        if let Some(clock) = &mut self.clock {
            return clock();
        }
        let fds = self.nodes.iter().map(|node| node.wake_fd().unwrap());
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        poll(&mut fds, Some(&Timespec::try_from(limit).unwrap())) != Ok(0)
    }

    pub fn send(&mut self, from: usize, to: usize, mut bytes: &[u8]) {
        self.until(|net| {
            bytes = &bytes[net.nodes[from].send(id(to), bytes)..];
            bytes.is_empty()
        });
    }

    /// Posts a transfer of any length, in pieces that the fabric takes, unless the link fails.
    pub fn post(&mut self, from: usize, to: usize, whole: &Transfer) {
        let max = self.nodes[from].limits().max_transfer;
        for start in (0..whole.len).step_by(max) {
            let piece = Transfer {
                offset: whole.offset + start,
                len: max.min(whole.len - start),
                remote: whole.remote.offset(start as u64),
                ..whole.clone()
            };
            self.until(|net| net.nodes[from].post(id(to), &piece) || net.failed(from, to));
            self.end(from, to).posted += 1;
        }
    }

    pub fn failed(&mut self, at: usize, to: usize) -> bool {
        self.end(at, to).failure.is_some()
    }

    /// Waits for everything posted, of which the last must be a read.
    pub fn complete(&mut self, from: usize, to: usize) {
        self.until(|net| net.end(from, to).completed == net.end(from, to).posted);
    }

    /// Waits until every write has landed, by reading a byte behind them.
    pub fn land(&mut self, from: usize, to: usize, target: &Region) {
        let scratch = self.region(from, &[0]);
        self.post(from, to, &read(&scratch, 0, 1, target.remote));
        self.complete(from, to);
    }

    /// Waits for the stream to bring `bytes`, and nothing else.
    pub fn expect(&mut self, at: usize, from: usize, bytes: &[u8]) {
        self.until(|net| net.end(at, from).received.len() >= bytes.len());
        assert!(std::mem::take(&mut self.end(at, from).received) == bytes);
    }
}
