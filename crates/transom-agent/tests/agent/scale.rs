//! Many real engines on one thread, in virtual time. The test writes to their rings as ranks do.
//!
//! `cargo test -p transom-agent scale -- --nocapture` prints what a fence costs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use transom_agent::engine::{Command, Node, Report, Route};
use transom_core::wire::{Arrive, Place, Tag, TransferCommand, WORLD};
use transom_core::{Keys, NodeId, Rank, SegmentId};
use transom_fabric::sim::{Counts, Network, Profile};
use transom_shm::{Board, Consumer, Producer, Segment};

thread_local!(static HEAP: Cell<usize> = const { Cell::new(0) });

/// Counts the bytes that each thread has allocated and not freed.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.set(HEAP.get().wrapping_add(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.set(HEAP.get().wrapping_sub(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

const MEMORY: SegmentId = SegmentId(1);

struct Host {
    engine: Node,
    board: Board,
    /// By seat.
    rings: Vec<(Producer, Consumer)>,
    memory: Arc<Segment>,
    keys: Keys,
}

struct Cluster {
    network: Network,
    hosts: Vec<Host>,
    /// The file of node 0's board.
    first_board: OwnedFd,
    fences: u64,
}

impl Cluster {
    fn new(nodes: u32, seats: u32, memory: usize) -> Self {
        let (network, mut first_board) = (Network::new(1), None);
        let host = |node: u32| {
            let ranks: Vec<_> = (node * seats..).take(seats as usize).map(Rank).collect();
            let (board, file) = Board::create(nodes * seats, &ranks).unwrap();
            first_board.get_or_insert(file);
            let places = (0..nodes * seats).map(|rank| NodeId(rank / seats)).collect();
            let route = |to| Vec::from_iter((to != node).then_some(Route { ours: 0, theirs: 0 }));
            let fabrics = vec![network.fabric(NodeId(node), Profile::default())];
            let routes = (0..nodes).map(route).collect();
            let engine = Node::new(NodeId(node), places, board.clone(), fabrics, routes).unwrap();
            let memory = Arc::new(Segment::create("test", memory).unwrap().0);
            let keys = engine.segments().add(MEMORY, &memory).unwrap();
            let rings = (0..ranks.len()).map(|seat| board.call(seat, board.agent())).collect();
            Host { engine, board, rings, memory, keys }
        };
        let hosts = (0..nodes).map(host).collect();
        Self { network, hosts, first_board: first_board.unwrap(), fences: 0 }
    }

    /// Lets every engine do all that it can, and then lets everything in flight arrive. Returns
    /// whether anything was in flight.
    fn hop(&mut self) -> bool {
        let mut signals = Vec::new();
        for (from, Host { engine, .. }) in (0..).map(NodeId).zip(&mut self.hosts) {
            while engine.step(self.network.now()) {}
            signals.extend(engine.reports().map(|report| match report {
                Report::Signal { to, bytes } => (to, Command::Signal(from, bytes)),
                other => panic!("node {from} reports {other:?}"),
            }));
        }
        let mut moved = !signals.is_empty();
        signals.into_iter().for_each(|(to, signal)| self.hosts[to.index()].engine.command(signal));
        while self.network.advance() {
            moved = true;
        }
        moved
    }

    /// Takes every rank through a fence, and returns how many hops in a row that took.
    fn fence(&mut self) -> u32 {
        self.fences += 1;
        let number = self.fences;
        for Host { board, rings, .. } in &mut self.hosts {
            let meeting = board.meeting();
            (0..rings.len()).for_each(|seat| meeting.arrive(seat, number, 7));
            let vote = meeting.vote(number, board.ranks());
            let arrive = Arrive { tag: Tag::Arrive as u64, group: WORLD, number, vote };
            assert!(rings[0].0.push(bytemuck::bytes_of(&arrive)));
        }
        let hops = (0..).take_while(|_| self.hop()).count();
        for host in &self.hosts {
            assert_eq!(host.board.meeting().verdict(number).map(|vote| vote.dissent()), Some(None));
        }
        hops as u32
    }

    /// Has a rank start to move 8 bytes between offsets of its node's memory and of another's.
    fn transfer(
        &mut self,
        tag: Tag,
        (node, seat, here): (usize, usize, u64),
        (to, there): (usize, u64),
    ) {
        let command = TransferCommand {
            tag: tag as u32,
            stream: 0,
            target: self.hosts[to].board.ranks()[0],
            local: Place { segment: MEMORY, offset: here },
            len: 8,
            remote: self.hosts[to].keys.map(|key| key.offset(there)),
        };
        assert!(self.hosts[node].rings[seat].0.push(bytemuck::bytes_of(&command)));
    }

    fn word(&self, node: usize, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.hosts[node].memory.read(offset as usize, &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn counts(&self) -> Vec<Counts> {
        (0..self.hosts.len() as u32).map(|node| self.network.counts(NodeId(node))).collect()
    }
}

#[test]
fn fence_depth_grows_as_the_logarithm_of_the_nodes_and_links_only_with_the_nodes_talked_to() {
    const SEATS: usize = 64;
    println!("nodes  ranks  depth  messages/fence  links/node  heap KiB/node  shared KiB/node");
    for nodes in [16usize, 100, 1024] {
        let (heap, depth) = (HEAP.get(), nodes.next_power_of_two().ilog2());
        let mut cluster = Cluster::new(nodes as u32, SEATS as u32, 16 * SEATS);
        assert!(!cluster.hop() && cluster.counts().iter().all(|it| it.connections == 0));

        // The first fence also makes its links.
        cluster.fence();
        let before = cluster.counts();
        let hops = cluster.fence();
        assert_eq!(hops, depth);
        let fenced = cluster.counts();
        let sent = || fenced.iter().zip(&before).map(|(now, then)| now.messages - then.messages);
        assert!(sent().all(|messages| messages == u64::from(depth)));
        let links = fenced.iter().map(|it| it.connections).max().unwrap();
        assert!(links <= 2 * u64::from(depth), "{links}");
        let heap = HEAP.get().wrapping_sub(heap) / nodes;
        let shared = rustix::fs::fstat(&cluster.first_board).unwrap().st_blocks * 512;
        println!(
            "{nodes:5} {:6} {hops:6} {:15} {links:11} {:14} {:16}",
            nodes * SEATS,
            sent().sum::<u64>(),
            heap >> 10,
            shared >> 10,
        );

        // Every rank writes to the node three along, which no fence uses.
        for (node, seat) in (0..nodes).flat_map(|node| (0..SEATS).map(move |seat| (node, seat))) {
            let (here, stamp) = (16 * seat, (node * SEATS + seat) as u64);
            cluster.hosts[node].memory.write(here, &stamp.to_le_bytes()).unwrap();
            let there = ((node + 3) % nodes, here as u64 + 8);
            cluster.transfer(Tag::Write, (node, seat, here as u64), there);
        }
        while cluster.hop() {}
        for (node, (now, then)) in cluster.counts().iter().zip(&fenced).enumerate() {
            assert_eq!(now.connections, then.connections + 2);
            let words =
                (0..SEATS as u64).map(|seat| cluster.word((node + 3) % nodes, 16 * seat + 8));
            assert!(words.eq(((node * SEATS) as u64..).take(SEATS)));
        }
    }
}

#[test]
fn a_transfer_reaches_past_four_gibibytes_at_both_ends() {
    const FAR: u64 = (1 << 32) + 8;
    let mut cluster = Cluster::new(2, 1, FAR as usize + 16);
    cluster.hosts[0].memory.write(FAR as usize, &13u64.to_le_bytes()).unwrap();
    for (tag, here) in [(Tag::Write, FAR), (Tag::Read, FAR + 8)] {
        cluster.transfer(tag, (0, 0, here), (1, FAR));
        while cluster.hop() {}
    }
    assert_eq!([cluster.word(1, FAR), cluster.word(0, FAR + 8)], [13, 13]);
    assert_eq!([cluster.word(1, 8), cluster.word(0, 16)], [0, 0]);
}
