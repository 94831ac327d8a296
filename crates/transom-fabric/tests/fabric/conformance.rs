//! The trait's promises. Each test takes a way to make a number of unlinked nodes.

use std::sync::Arc;
use std::time::Duration;

use transom_core::RemoteAddr;
use transom_fabric::{FabricError, Transfer};

use crate::net::{Net, contents, id, noise, read, write};

type Make = fn(usize) -> Net;

/// Declares the whole suite as tests of the fabric that `$make` opens.
macro_rules! conformance {
    ($(#[$attribute:meta])? $make:ident) => {
        conformance! { @all [$(#[$attribute])?] $make;
            streams_arrive_whole_and_in_order_both_ways
            a_stream_that_is_not_flushed_or_read_pushes_back
            a_read_proves_that_earlier_writes_have_landed
            reads_fetch_exactly_their_range
            a_full_queue_of_writes_makes_room_by_itself
            a_completed_write_no_longer_needs_its_source
            random_traffic_among_many_nodes_matches_a_model
            a_transfer_past_the_target_fails_the_link_and_changes_nothing
            a_transfer_past_its_local_region_fails_the_link
            a_dropped_regions_key_never_reaches_new_memory
            local_memory_of_another_job_is_refused
            a_disconnected_link_lets_go_of_memory_and_fails_its_peer
            a_link_can_be_made_again_after_it_fails
            bad_offers_are_refused
            an_idle_fabric_sleeps_until_there_is_work
        }
    };
    (@all $attributes:tt $make:ident; $($name:ident)*) => {
        $(conformance! { @one $attributes $make; $name })*
    };
    (@one [$($attribute:tt)*] $make:ident; $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            crate::conformance::$name($make);
        }
    };
}

pub fn streams_arrive_whole_and_in_order_both_ways(make: Make) {
    let mut net = make(2).linked();
    let (there, back) = (noise(1, 1_500_000), noise(2, 1_500_000));
    let (mut rng, mut sent) = (fastrand::Rng::with_seed(3), 0);
    while sent < there.len() {
        let scale = rng.u32(..19);
        let end = there.len().min(sent + rng.usize(1..=1 << scale));
        net.send(0, 1, &there[sent..end]);
        net.send(1, 0, &back[sent..end]);
        sent = end;
    }
    net.expect(1, 0, &there);
    net.expect(0, 1, &back);
}

pub fn a_stream_that_is_not_flushed_or_read_pushes_back(make: Make) {
    let mut net = make(2).linked();
    let bytes = noise(1, 2 << 20);
    let taken = net.nodes[0].send(id(1), &bytes);
    assert!(taken < bytes.len());
    net.send(0, 1, &bytes[taken..]);
    net.expect(1, 0, &bytes);
}

const SIZES: [usize; 9] = [1, 8, 63, 600, 4095, 4096, 4097, 12289, 1 << 20];

pub fn a_read_proves_that_earlier_writes_have_landed(make: Make) {
    let mut net = make(2).linked();
    for len in SIZES {
        let bytes = noise(len as u64, len + 3);
        let (source, target) = (net.region(0, &bytes), net.region(1, &vec![0; len + 10]));
        net.post(0, 1, &write(&source, 3, len, target.remote.offset(5)));
        net.land(0, 1, &target);
        assert!(contents(&target) == [&[0; 5], &bytes[3..], &[0; 5]].concat(), "{len} bytes");
    }
}

pub fn reads_fetch_exactly_their_range(make: Make) {
    let mut net = make(2).linked();
    for len in SIZES {
        let bytes = noise(len as u64, len + 3);
        let (source, into) = (net.region(0, &bytes), net.region(1, &vec![0; len + 10]));
        net.post(1, 0, &read(&into, 5, len, source.remote.offset(3)));
        net.complete(1, 0);
        assert!(contents(&into) == [&[0; 5], &bytes[3..], &[0; 5]].concat(), "{len} bytes");
    }
}

pub fn a_full_queue_of_writes_makes_room_by_itself(make: Make) {
    let mut net = make(2).linked();
    let bytes = noise(1, 3000 * 8);
    let (source, target) = (net.region(0, &bytes), net.region(1, &vec![0; bytes.len()]));
    let mut refusals = 0;
    // Backwards and then forwards, since a fabric may merge neighbours.
    for offset in (0..1500).rev().chain(1500..3000).map(|cell| cell * 8) {
        let cell = write(&source, offset, 8, target.remote.offset(offset as u64));
        if net.nodes[0].post(id(1), &cell) {
            net.end(0, 1).posted += 1;
        } else {
            refusals += 1;
            net.post(0, 1, &cell);
        }
    }
    net.land(0, 1, &target);
    assert!(refusals > 0 && contents(&target) == bytes);
}

pub fn a_completed_write_no_longer_needs_its_source(make: Make) {
    let mut net = make(2).linked();
    let (source, target) = (net.region(0, &[7; 2000]), net.region(1, &[0; 2000]));
    let rest = net.region(1, &[0; 8]);
    net.post(0, 1, &write(&source, 0, 2000, target.remote));
    let pieces = net.end(0, 1).posted;
    while net.end(0, 1).completed < pieces {
        net.post(0, 1, &write(&source, 0, 8, rest.remote));
    }
    source.segment.write(0, &[9; 2000]).unwrap();
    net.land(0, 1, &target);
    assert_eq!(contents(&target), [7; 2000]);
}

pub fn random_traffic_among_many_nodes_matches_a_model(make: Make) {
    const NODES: usize = 5;
    const SIZE: usize = 40_000;
    let mut net = make(NODES);
    let pairs = || (0..NODES).flat_map(|a| (0..NODES).map(move |b| (a, b))).filter(|(a, b)| a != b);
    pairs().filter(|(a, b)| a < b).for_each(|(a, b)| net.link(b, a));
    let mut rng = fastrand::Rng::with_seed(7);
    // Each direction has a constant source and a changing sink at either end.
    let mut lanes: Vec<_> = pairs()
        .map(|(from, to)| {
            let sources = [from, to].map(|node| net.region(node, &noise(rng.u64(..), SIZE)));
            let sinks = [to, from].map(|node| net.region(node, &[0; SIZE]));
            (from, to, sources, sinks, [vec![0; SIZE], vec![0; SIZE]], Vec::new())
        })
        .collect();
    for round in 0..4 {
        for (from, to, sources, sinks, models, stream) in &mut lanes {
            // Nothing orders transfers that overlap, so those of one round do not.
            let mut at = 0;
            while at < SIZE - 5000 {
                let scale = rng.u32(..13);
                let (len, kind) = (rng.usize(1..=1 << scale), rng.usize(..3));
                let origin = rng.usize(..SIZE - len);
                let mut bytes = vec![0; len];
                sources[kind % 2].segment.read(origin, &mut bytes).unwrap();
                let transfer = match kind {
                    0 => write(&sources[0], origin, len, sinks[0].remote.offset(at as u64)),
                    1 => read(&sinks[1], at, len, sources[1].remote.offset(origin as u64)),
                    _ => {
                        net.send(*from, *to, &bytes);
                        stream.extend(bytes);
                        continue;
                    }
                };
                net.post(*from, *to, &transfer);
                models[kind][at..at + len].copy_from_slice(&bytes);
                at += len + rng.usize(..2);
            }
        }
        for (from, to, _, sinks, models, stream) in &mut lanes {
            net.land(*from, *to, &sinks[0]);
            assert!(sinks.each_ref().map(|sink| contents(sink)) == *models, "round {round}");
            net.expect(*to, *from, &std::mem::take(stream));
        }
    }
}

/// Posts `bad` with a read of `good` behind it, and waits for the link to fail.
fn fails(net: &mut Net, bad: &Transfer, good: RemoteAddr) -> FabricError {
    net.link(0, 1);
    let scratch = net.region(0, &[0]);
    net.post(0, 1, bad);
    net.post(0, 1, &read(&scratch, 0, 1, good));
    net.until(|net| net.failed(0, 1));
    assert!(net.end(0, 1).completed < 2, "the read behind a bad transfer completed");
    assert!(!net.nodes[0].post(id(1), bad));
    assert_eq!(net.nodes[0].send(id(1), b"late"), 0);
    net.nodes[1].disconnect(id(0));
    net.end(0, 1).failure.take().unwrap()
}

pub fn a_transfer_past_the_target_fails_the_link_and_changes_nothing(make: Make) {
    let mut net = make(2);
    let (local, target) = (net.region(0, &[1; 64]), net.region(1, &[2; 64]));
    let wrong_key = RemoteAddr { key: target.remote.key ^ 0x55, ..target.remote };
    for remote in [target.remote.offset(57), target.remote.offset(u64::MAX - 3), wrong_key] {
        for transfer in [write, read] {
            fails(&mut net, &transfer(&local, 0, 8, remote), target.remote);
            assert_eq!((contents(&local), contents(&target)), (vec![1; 64], vec![2; 64]));
        }
    }
}

pub fn a_transfer_past_its_local_region_fails_the_link(make: Make) {
    let mut net = make(2);
    let (local, target) = (net.region(0, &[1; 64]), net.region(1, &[2; 64]));
    for transfer in [write, read] {
        let error = fails(&mut net, &transfer(&local, 57, 8, target.remote), target.remote);
        assert!(matches!(error, FabricError::LocalRange { offset: 57, len: 8, size: 64, .. }));
        assert_eq!((contents(&local), contents(&target)), (vec![1; 64], vec![2; 64]));
    }
}

pub fn a_dropped_regions_key_never_reaches_new_memory(make: Make) {
    let mut net = make(2);
    let (source, old) = (net.region(0, &[1; 64]), net.region(1, &[0; 64]));
    let stale = old.remote;
    drop(old);
    let new = net.region(1, &[0; 64]);
    fails(&mut net, &write(&source, 0, 64, stale), new.remote);
    assert_eq!(contents(&new), [0; 64]);
}

pub fn local_memory_of_another_job_is_refused(make: Make) {
    let mut net = make(2);
    let (foreign, target) = (make(1).region(0, &[1; 8]), net.region(1, &[0; 8]));
    let error = fails(&mut net, &write(&foreign, 0, 8, target.remote), target.remote);
    assert!(matches!(error, FabricError::ForeignRegion));
}

pub fn a_disconnected_link_lets_go_of_memory_and_fails_its_peer(make: Make) {
    let mut net = make(2).linked();
    let (here, there) = (net.region(0, &[0; 64]), net.region(1, &[1; 64]));
    net.land(0, 1, &there);
    net.post(0, 1, &read(&here, 0, 64, there.remote));
    net.nodes[0].flush();
    net.nodes[0].disconnect(id(1));
    assert_eq!(Arc::strong_count(&here), 1);
    here.segment.write(0, &[5; 64]).unwrap();

    net.post(1, 0, &write(&there, 0, 64, here.remote));
    net.post(1, 0, &read(&there, 0, 1, here.remote));
    net.until(|net| net.failed(1, 0));
    assert_eq!(Arc::strong_count(&there), 1);
    assert_eq!(contents(&here), [5; 64]);
    assert!(!net.failed(0, 1), "an event followed the disconnection");
}

pub fn a_link_can_be_made_again_after_it_fails(make: Make) {
    let mut net = make(3);
    net.link(0, 2);
    let (source, target) = (net.region(0, &[1; 64]), net.region(1, &[0; 64]));
    fails(&mut net, &write(&source, 0, 8, target.remote.offset(64)), target.remote);

    net.link(1, 0);
    net.post(0, 1, &write(&source, 0, 64, target.remote));
    net.land(0, 1, &target);
    assert_eq!(contents(&target), [1; 64]);
    for peer in [1, 2] {
        net.send(peer, 0, b"still here");
        net.expect(0, peer, b"still here");
    }
}

pub fn bad_offers_are_refused(make: Make) {
    let mut net = make(2);
    let good = net.nodes[1].offer(id(0)).unwrap();
    let unasked = net.nodes[0].connect(id(1), &good);
    assert!(matches!(unasked, Err(FabricError::BadOffer(peer)) if peer == id(1)));
    for bad in [&[], &good[..3], &noise(1, good.len())[..], &noise(2, 10_000)] {
        net.nodes[0].offer(id(1)).unwrap();
        assert!(matches!(net.nodes[0].connect(id(1), bad), Err(FabricError::BadOffer(_))));
    }
}

pub fn an_idle_fabric_sleeps_until_there_is_work(make: Make) {
    let mut net = make(2).linked();
    for _ in 0..3 {
        net.send(0, 1, b"wake up");
        net.expect(1, 0, b"wake up");
        let settled = (0..100).any(|_| {
            !net.step()
                && net.nodes.iter_mut().all(|node| node.arm())
                && !net.sleep(Duration::from_millis(50))
        });
        assert!(settled, "an idle fabric keeps waking");
    }
}
