//! `transom doctor`

use std::net::TcpListener;
use std::process::Command;

use transom_proto::{Session, Ticket};

use crate::process::{Outcome, Process, eventually, transom};

/// Asserts the exit status, and that some line has the verdict and all of `words`.
#[track_caller]
fn assert_finds(outcome: &Outcome, code: i32, verdict: &str, words: &[&str]) {
    let says = |line: &str| line.starts_with(verdict) && words.iter().all(|it| line.contains(it));
    assert!(outcome.code == Some(code) && outcome.out.lines().any(says), "{words:?}: {outcome:#?}");
}

/// Two doctors that name each other, as nodes 0 and 1 of this machine.
fn pair(addresses: [&str; 2], adjust: impl Fn(usize, &mut Command)) -> [Outcome; 2] {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let secret = Ticket::random_secret();
    let start = |node: usize| {
        let mut command = transom(&format!("doctor --peer {}:{port}", addresses[1 - node]));
        command.env("TRANSOM_ADDRESS", addresses[node]).env("TRANSOM_NODE", node.to_string());
        adjust(node, command.env("TRANSOM_SECRET", &secret));
        Process::start(&mut command)
    };
    [0, 1].map(start).map(Process::finish)
}

#[test]
fn a_node_with_only_tcp_can_run_jobs() {
    let outcome = Outcome::of(&mut transom("doctor"));
    assert_finds(&outcome, 0, "ok", &["tcp", "127.0.0.1 wrote and read 1048576 bytes"]);
    assert_finds(&outcome, 0, "ok", &["agent", "has just run a job"]);
    assert_finds(&outcome, 0, "Jobs can run over", &["tcp."]);
    if cfg!(feature = "ofi") {
        assert_finds(&outcome, 0, "ok", &["ofi", "(provider ", "wrote and read"]);
    }
}

#[test]
fn a_fabric_that_is_asked_for_and_cannot_be_had_is_a_failure() {
    let outcome = Outcome::of(transom("doctor --fabric verbs").env("TRANSOM_DEVICES", "absent0"));
    assert_finds(&outcome, 1, "FAILED", &["verbs does not work"]);
    assert_finds(&outcome, 1, "", &["the verbs fabric is unavailable: "]);
}

#[test]
fn a_system_agent_is_healthy_until_it_has_gone() {
    let socket = format!("@transom-test-{}", Ticket::random_secret());
    let agent = Process::start(&mut transom(&format!("agent --socket {socket}")));
    eventually(|| Session::connect(&socket).is_ok());
    let doctor = || Outcome::of(transom("doctor").env("TRANSOM_AGENT", &socket));
    let healthy = doctor();
    assert_finds(&healthy, 0, "ok", &[&socket, "ran a job", "reach it at 127.0.0.1:"]);
    assert_finds(&healthy, 0, "", &["memory", "the agent may lock"]);
    drop(agent);
    assert_finds(&doctor(), 1, "FAILED", &["agent", &socket]);
}

#[test]
fn two_doctors_run_a_job_together() {
    let addresses = ["127.0.0.1", "127.0.0.2"];
    let outcomes = pair(addresses, |_, doctor| _ = doctor.args(["--fabric", "tcp"]));
    assert_finds(&outcomes[0], 0, "ok", &["peer", "on 127.0.0.2 by TCP"]);
    assert_finds(&outcomes[1], 0, "ok", &["peer", "on 127.0.0.1 by TCP"]);
}

#[test]
fn a_peer_that_is_this_node_or_never_comes_is_a_failure() {
    let itself = Outcome::of(&mut transom("doctor --peer 127.0.0.1"));
    assert_finds(&itself, 1, "FAILED", &["127.0.0.1 is this node"]);
    let strangers = pair(["127.0.0.1", "127.0.0.2"], |node, doctor| {
        doctor.env("TRANSOM_SECRET", format!("secret {node}")).env("TRANSOM_JOIN_TIMEOUT", "1");
    });
    strangers.iter().for_each(|outcome| assert_finds(outcome, 1, "FAILED", &["peer"]));
}

mod rdma {
    use super::*;
    use crate::process::{BINARY, isolated};

    /// libfabric is slow to start in the guest, so only one test lets it find a provider.
    fn verbs_only(doctor: &mut Command) -> &mut Command {
        doctor.env("FI_PROVIDER", "none")
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn healthy_devices_move_bytes_and_a_port_that_is_down_is_named_with_its_fix() {
        // A device of its own, so that no other test waits for a port to come back.
        let script = "ip link add spare0 type veth peer name spare1 && \
            rdma link add rxe9 type rxe netdev spare0 && \"$0\" doctor; status=$?; \
            rdma link delete rxe9; ip link delete spare0; exit $status";
        assert!(std::path::Path::new("/sys/class/net/switch").exists(), "this is not the lab");
        let mut doctor = isolated("sh");
        doctor.args(["-c", script, BINARY]).env("TRANSOM_DEVICES", "rxe0,rxe1,rxe9");
        let outcome = Outcome::of(&mut doctor);
        assert_finds(&outcome, 0, "ok", &["rxe0:1", "GID 1 = 10.77.0.1, MTU 4096", "on rxe1:1"]);
        assert_finds(&outcome, 0, "ok", &["rxe1:1 (provider verbs;ofi_rxm)", "on rxe0:1"]);
        assert_finds(&outcome, 0, "-", &["rxe2:1 is ACTIVE", "left out"]);
        assert_finds(&outcome, 0, "WARNING", &["rxe9 port 1: the port is down; check its cable"]);
        assert_finds(&outcome, 0, "Jobs can run over verbs, ofi, tcp. Warnings: 1.", &[]);
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn a_small_locked_memory_limit_leaves_tcp_and_is_named_with_its_fix() {
        let mut doctor = isolated("prlimit");
        doctor.args(["--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", BINARY, "doctor"]);
        let outcome = Outcome::of(verbs_only(&mut doctor));
        assert_finds(&outcome, 0, "WARNING", &["may lock only 65536 bytes", "ulimit -Hl"]);
        assert_finds(&outcome, 0, "WARNING", &["rxe0:1", "cannot pin 131072 bytes"]);
        assert_finds(&outcome, 0, "Jobs can run over tcp.", &[]);
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn two_doctors_reach_each_other_by_rdma() {
        let outcomes = pair(["10.77.0.1", "10.77.0.2"], |node, doctor| {
            verbs_only(doctor).env("TRANSOM_DEVICES", format!("rxe{node}"));
        });
        assert_finds(&outcomes[0], 0, "ok", &["rxe0:1", "bytes on itself"]);
        assert_finds(&outcomes[0], 0, "ok", &["peer", "on 10.77.0.2 by RDMA"]);
        assert_finds(&outcomes[1], 0, "ok", &["peer", "on 10.77.0.1 by RDMA"]);
    }
}
