//! The simulated fabric keeps the contract, and takes every liberty that the contract allows.

use std::cell::RefCell;
use std::time::Duration;

use transom_fabric::sim::{Clock, Counts, Network, Profile};

use crate::net::{Net, contents, id, read, write};

fn on(network: &Network, profile: Profile, nodes: usize) -> Net {
    let mut net = Net::new((0..nodes).map(|node| network.fabric(id(node), profile)));
    let network = network.clone();
    net.clock = Some(Box::new(move || network.advance()));
    net
}

fn seeded(seed: u64) -> Net {
    on(&Network::new(seed), Profile::default(), 2).linked()
}

mod usual {
    use super::*;

    fn make(nodes: usize) -> Net {
        on(&Network::new(1), Profile::default(), nodes)
    }

    conformance!(make);
}

mod cramped {
    use super::*;

    fn make(nodes: usize) -> Net {
        let (latency, landing) = (Duration::ZERO, Duration::ZERO);
        let profile = Profile { latency, landing, max_transfer: 100, queue: 1, stream_room: 100 };
        on(&Network::new(2), profile, nodes)
    }

    conformance!(make);
}

mod in_real_time {
    use super::*;

    // Each clock runs until its test's thread ends.
    thread_local!(static CLOCKS: RefCell<Vec<Clock>> = RefCell::default());

    fn make(nodes: usize) -> Net {
        let (network, clock) = Network::in_real_time(3);
        CLOCKS.with_borrow_mut(|clocks| clocks.push(clock));
        Net::new((0..nodes).map(|node| network.fabric(id(node), Profile::default())))
    }

    conformance!(make);
}

#[test]
fn a_write_completes_and_is_passed_by_the_stream_long_before_it_lands() {
    let network = Network::new(1);
    let profile = Profile { landing: Duration::from_millis(50), queue: 1, ..Profile::default() };
    let mut net = on(&network, profile, 2).linked();
    let (source, target) = (net.region(0, &[1; 8]), net.region(1, &[0; 8]));
    net.post(0, 1, &write(&source, 0, 8, target.remote));
    net.send(0, 1, b"done");
    net.expect(1, 0, b"done");
    net.complete(0, 1);
    network.advance_by(Duration::from_millis(24));
    assert_eq!(contents(&target), [0; 8]);
    network.advance_by(Duration::from_millis(26));
    assert_eq!(contents(&target), [1; 8]);
}

#[test]
fn news_of_a_write_waits_for_a_read() {
    let mut net = seeded(1);
    let (source, target) = (net.region(0, &[1; 8]), net.region(1, &[0; 8]));
    net.post(0, 1, &write(&source, 0, 8, target.remote));
    while net.step() || net.sleep(Duration::ZERO) {}
    assert_eq!((contents(&target), net.end(0, 1).completed), (vec![1; 8], 0));
    net.land(0, 1, &target);
}

/// What a read saw between a write of 1 and a write of 2, and what was left in the end.
fn race(seed: u64) -> (u8, u8) {
    let mut net = seeded(seed);
    let (local, target) = (net.region(0, &[9, 1, 2]), net.region(1, &[0]));
    net.post(0, 1, &write(&local, 1, 1, target.remote));
    net.post(0, 1, &read(&local, 0, 1, target.remote));
    net.post(0, 1, &write(&local, 2, 1, target.remote));
    net.land(0, 1, &target);
    (contents(&local)[0], contents(&target)[0])
}

#[test]
fn one_seed_gives_one_history_and_others_differ() {
    let histories = || (0..100).map(race).collect::<Vec<_>>();
    let first = histories();
    assert_eq!(first, histories());
    for seen in [0, 1, 2] {
        assert!(first.iter().any(|history| history.0 == seen), "no read saw {seen}");
    }
    assert!(first.iter().any(|history| history.1 == 1), "no write passed another");
}

#[test]
fn a_cut_fails_both_ends_and_no_other_link() {
    let network = Network::new(1);
    let mut net = on(&network, Profile::default(), 3).linked();
    net.link(0, 2);
    network.cut(id(1), id(0));
    net.until(|net| net.failed(0, 1) && net.failed(1, 0));
    net.send(0, 2, b"hello");
    net.expect(2, 0, b"hello");
}

#[test]
fn a_thousand_nodes_exchange_in_ten_rounds_and_are_counted() {
    const NODES: usize = 1024;
    let (network, profile) = (Network::new(1), Profile::default());
    let mut net = on(&network, profile, NODES);
    for round in 0..10 {
        let pairs = || (0..NODES).map(|node| (node, node ^ 1 << round));
        let offers: Vec<_> = pairs().map(|(a, b)| net.nodes[a].offer(id(b)).unwrap()).collect();
        pairs().for_each(|(a, b)| net.nodes[a].connect(id(b), &offers[b]).unwrap());
        pairs().for_each(|(a, b)| net.send(a, b, &a.to_le_bytes()));
        net.step();
        network.advance_by(2 * profile.latency);
        pairs().for_each(|(a, b)| net.expect(a, b, &b.to_le_bytes()));
    }
    let counts = Counts { connections: 10, messages: 10, stream_bytes: 80, ..Counts::default() };
    assert!((0..NODES).all(|node| network.counts(id(node)) == counts));
    assert_eq!(network.now(), 20 * profile.latency);
}

#[test]
fn transfers_are_counted_at_their_origin() {
    let network = Network::new(1);
    let mut net = on(&network, Profile::default(), 2).linked();
    let (source, target) = (net.region(0, &[1; 5000]), net.region(1, &[0; 5000]));
    net.post(0, 1, &write(&source, 0, 5000, target.remote));
    net.land(0, 1, &target);
    let idle = Counts { connections: 1, ..Counts::default() };
    assert_eq!(network.counts(id(0)), Counts { writes: 2, reads: 1, transfer_bytes: 5001, ..idle });
    assert_eq!(network.counts(id(1)), idle);
}
