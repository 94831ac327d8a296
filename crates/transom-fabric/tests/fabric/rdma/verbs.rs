//! Verbs on the lab's three Soft-RoCE devices.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use transom_fabric::{FabricError, GidType, Kind, Rail, Settings, discover};
use transom_shm::Segment;

use crate::conformance;
use crate::net::{Net, contents, id, noise, read, write};

/// Runs a command now, and another when dropped.
struct Fault(&'static str);

impl Fault {
    fn new(cause: &str, mend: &'static str) -> Self {
        assert!(std::path::Path::new("/sys/class/net/switch").exists(), "this is not the lab");
        run(cause);
        Self(mend)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        run(self.0);
    }
}

fn run(command: &str) {
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
}

fn rails() -> Vec<Rail> {
    discover(Kind::Verbs, &Settings::default()).unwrap()
}

fn lab(nodes: usize) -> Net {
    Net::on(&rails(), nodes)
}

fn only(device: &str) -> Result<Vec<Rail>, FabricError> {
    discover(Kind::Verbs, &Settings { devices: vec![device.into()], ..Settings::default() })
}

fn total(counter: &str) -> u64 {
    let counters = rails().into_iter().map(|rail| rail.port.unwrap().error_counters());
    counters.map(|all| all.into_iter().find(|(name, _)| name == counter).unwrap().1).sum()
}

conformance!(
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    lab
);

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn discovery_finds_each_device_and_its_routable_gid() {
    let found = rails();
    assert_eq!(found.iter().map(|rail| &rail.device).collect::<Vec<_>>(), ["rxe0", "rxe1", "rxe2"]);
    let (port, route) = (found[1].port.as_ref().unwrap(), found[1].route.unwrap());
    assert_eq!((port.number, &*port.state, &*port.link_layer), (1, "ACTIVE", "Ethernet"));
    assert_eq!((route.gid.index, route.gid.kind, route.mtu), (1, GidType::RoceV2, 4096));
    assert_eq!(route.gid.address.to_ipv4_mapped(), Some([10, 77, 0, 2].into()));
    assert!(found[1].offloaded);

    assert!(matches!(&only("RXE2:1").unwrap()[..], [rail] if rail.device == "rxe2"));
    let error = only("mlx5_0").unwrap_err().to_string();
    assert!(error.contains("\"mlx5_0\"") && error.contains("rxe0:1, rxe1:1"), "{error}");
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn a_stream_never_finds_its_receiver_unready() {
    let mut net = lab(2).linked();
    let (before, bytes) = (total("rcvd_rnr_err"), noise(1, 300_000));
    // Only the sender runs, for long enough to use up whatever it is allowed.
    let mut sent = 0;
    for _ in 0..200 {
        sent += net.nodes[0].send(id(1), &bytes[sent..]);
        net.nodes[0].flush();
        net.nodes[0].poll(&mut |_, event| panic!("{event:?}"));
    }
    net.send(0, 1, &bytes[sent..]);
    net.expect(1, 0, &bytes);
    assert_eq!(total("rcvd_rnr_err"), before);
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn writes_to_adjacent_bytes_share_a_request() {
    let mut net = lab(2).linked();
    let bytes = noise(1, 16_000);
    let (source, target) = (net.region(0, &bytes), net.region(1, &[0; 8000]));
    // Four times what the send queue holds, with no poll to make room.
    for cell in 0..1000 {
        let cell = write(&source, cell * 16, 8, target.remote.offset(cell as u64 * 8));
        assert!(net.nodes[0].post(id(1), &cell));
    }
    net.end(0, 1).posted = 1000;
    net.land(0, 1, &target);
    assert!(contents(&target).chunks(8).eq(bytes.chunks(8).step_by(2)));
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn many_links_that_fail_with_full_queues_overrun_nothing() {
    const NODES: usize = 15;
    let mut net = lab(NODES);
    (1..NODES).for_each(|peer| net.link(0, peer));
    let local = net.region(0, &[0; 8]);
    // Node 0's key means nothing in the others' protection domains.
    for peer in 2..NODES {
        while net.nodes[0].post(id(peer), &read(&local, 0, 8, local.remote)) {}
    }
    net.until(|net| (2..NODES).all(|peer| net.failed(0, peer)));
    for peer in 2..NODES {
        let error = net.end(0, peer).failure.as_ref().unwrap().to_string();
        assert!(error.contains("has not registered"), "{error}");
    }
    net.send(1, 0, b"unharmed");
    net.expect(0, 1, b"unharmed");
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn ends_with_different_mtus_agree_on_the_lower() {
    let _small = Fault::new("ip link set eth1 mtu 1500", "ip link set eth1 mtu 4200");
    assert_eq!(rails()[1].route.unwrap().mtu, 1024);
    conformance::a_completed_write_no_longer_needs_its_source(lab);
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn two_percent_loss_changes_no_result() {
    let before = total("completer_retry_err");
    let _loss =
        Fault::new("tc qdisc add dev port1 root netem loss 2%", "tc qdisc del dev port1 root");
    conformance::random_traffic_among_many_nodes_matches_a_model(lab);
    assert!(total("completer_retry_err") > before, "nothing was sent again");
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn a_partition_fails_the_link_within_five_seconds_and_a_new_one_works_once_it_heals() {
    let mut net = lab(2).linked();
    let partition = Fault::new("ip link set port1 nomaster", "ip link set port1 master switch");
    let start = Instant::now();
    net.send(0, 1, b"anyone there?");
    net.until(|net| net.failed(0, 1));
    assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
    assert!(
        matches!(&net.end(0, 1).failure, Some(FabricError::Lost(why)) if why.contains("retry"))
    );

    drop(partition);
    net.link(0, 1);
    net.send(0, 1, b"back");
    net.expect(1, 0, b"back");
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn a_port_that_goes_down_fails_idle_links_and_serves_new_jobs_when_it_is_back() {
    let rails = rails();
    let mut net = Net::on(&rails, 2).linked();
    let down = Fault::new("ip link set eth1 down", "ip link set eth1 up");
    net.until(|net| net.failed(1, 0));
    assert!(only("rxe1").unwrap_err().to_string().contains("rxe1 port 1: the port is down"));
    assert!(rails[1].open(id(1)).is_err());

    drop(down);
    let deadline = Instant::now() + Duration::from_secs(30);
    while !only("rxe1").is_ok_and(|back| back[0].route == rails[1].route) {
        assert!(Instant::now() < deadline, "the port stays down");
        std::thread::sleep(Duration::from_millis(100));
    }
    for mut net in [Net::on(&rails, 2).linked(), net.linked()] {
        net.send(0, 1, b"back");
        net.expect(1, 0, b"back");
    }
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn the_locked_memory_limit_is_reported_with_the_need_and_the_fix() {
    let registrar = lab(1).nodes[0].registrar();
    // Capabilities belong to this test's thread, but the limit to the whole process.
    let mut sets = capabilities(None).unwrap();
    sets.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, sets).unwrap();
    let usual = getrlimit(Resource::Memlock);
    setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), ..usual }).unwrap();
    let register = |len| registrar.register(Arc::new(Segment::create("test", len).unwrap().0));
    let (small, large) = (register(8192), register(1 << 20));
    setrlimit(Resource::Memlock, usual).unwrap();

    assert!(small.is_ok());
    let error = large.err().unwrap();
    assert!(error.to_string().contains("LimitMEMLOCK"));
    let FabricError::PinLimit { requested, pinned, limit } = error else { panic!("{error}") };
    assert_eq!((requested, pinned, limit), (1 << 20, 8192, 64 << 10));
}
