//! A fabric on a thread of its own keeps the contract.

use rustix::thread::{CpuSet, sched_getaffinity};
use transom_fabric::{Fabric, Threaded, keep_near};

use crate::net::{Net, id, noise};

/// The same nodes, each on a thread.
pub fn threaded(net: Net) -> Net {
    let wrap = |node| Box::new(Threaded::new(node).unwrap()) as Box<dyn Fabric>;
    Net::new(net.nodes.into_iter().map(wrap))
}

fn over_tcp(nodes: usize) -> Net {
    threaded(crate::tcp::loopback(nodes))
}

conformance!(over_tcp);

#[test]
fn an_owner_that_does_not_poll_holds_its_peer_back_and_loses_nothing() {
    let (mut net, bytes, mut sent) = (over_tcp(2).linked(), noise(1, 64 << 20), 0);
    let mut refusals = 0;
    while refusals < 200 {
        let taken = net.nodes[0].send(id(1), &bytes[sent..]);
        net.nodes[0].flush();
        (sent, refusals) = (sent + taken, if taken == 0 { refusals + 1 } else { 0 });
        assert!(sent < bytes.len(), "the thread took all of it");
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    net.expect(1, 0, &bytes[..sent]);
}

#[test]
fn a_thread_keeps_to_the_near_cpus_that_it_was_allowed() {
    let allowed = || {
        let set = sched_getaffinity(None).unwrap();
        (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect::<Vec<_>>()
    };
    let before = allowed();
    keep_near(&[usize::MAX]);
    assert_eq!(allowed(), before);
    let last = before[before.len() - 1];
    keep_near(&[last, last + 1]);
    assert_eq!(allowed(), [last]);
    keep_near(&before);
    assert_eq!(allowed(), [last]);
}
