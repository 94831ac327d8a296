//! How jobs come together, and how they fail to.

use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use transom_agent::{Config, Devices, HostDevices, Key, Port, Running};
use transom_core::{NodeId, Rank};
use transom_fabric::{FabricError, Kind};
use transom_proto::{Cause, Session, SessionError, Ticket};

use crate::cluster::*;

/// TCP, and sockets that pass for each of these kinds.
struct Posing(&'static [Kind]);

impl Devices for Posing {
    fn discover(&self, kind: Kind, address: IpAddr) -> Result<Vec<Port>, FabricError> {
        if kind != Kind::Tcp && !self.0.contains(&kind) {
            return Err(FabricError::Unavailable { kind, why: "no such device".into() });
        }
        let ports = HostDevices::default().discover(Kind::Tcp, address)?;
        Ok(ports.into_iter().map(|port| Port { kind, offloaded: true, ..port }).collect())
    }
}

fn with_devices(kinds: &'static [Kind]) -> Running {
    start(Config { devices: Arc::new(Posing(kinds)), ..config() })
}

fn impatient() -> Running {
    start(Config { join_timeout: Duration::from_secs(2), ..config() })
}

#[test]
fn nodes_are_numbered_by_their_lowest_rank() {
    let [a, b, c] = agents();
    for member in job([&c, &a, &c, &b, &a]) {
        assert_eq!(member.joined.nodes, [0, 1, 0, 2, 1].map(NodeId));
    }
}

#[test]
fn sixteen_agents_form_one_job() {
    let agents: [_; 16] = agents();
    for member in job(agents.each_ref()) {
        assert_eq!(member.joined.nodes, (0..16).map(NodeId).collect::<Vec<_>>());
    }
}

#[test]
fn one_agent_seats_256_ranks() {
    let [agent] = agents();
    let members = job([&agent; 256]);
    assert_eq!(held(&agent, "connections"), 256);
    drop(members);
    assert_releases_everything(&agent);
}

#[test]
fn a_job_on_one_agent_needs_no_reachable_root() {
    let ([agent], deaf) = (agents(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut tickets = tickets(&[&agent; 3]);
    tickets.iter_mut().for_each(|t| t.root = Some(deaf.local_addr().unwrap().to_string()));
    let [first, _, _] = join(&tickets);
    assert_eq!(first.joined.nodes, [NodeId(0); 3]);
}

#[test]
fn an_agent_knows_itself_as_root_under_another_name() {
    let [a, b] = agents();
    let mut tickets = tickets(&[&a, &a, &b]);
    tickets.iter_mut().for_each(|t| t.root = Some(a.address().replace("127.0.0.1", "localhost")));
    thread::scope(|scope| {
        let later = scope.spawn(|| join::<2>(&tickets[1..]));
        eventually(|| held(&a, "jobs") == 1 && held(&b, "jobs") == 1);
        assert_eq!(Member::join(&tickets[0]).unwrap().joined.nodes, [0, 0, 1].map(NodeId));
        later.join().unwrap();
    });
}

#[test]
fn the_node_of_rank_0_coordinates_though_it_cannot_reach_the_root() {
    let ([a, b], closed) = (agents(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr());
    let mut tickets = tickets(&[&a, &b]);
    tickets[0].root = Some(closed.unwrap().to_string());
    assert_eq!(join::<2>(&tickets)[1].joined.nodes, [0, 1].map(NodeId));
}

#[test]
fn each_pair_of_nodes_takes_the_best_fabric_that_both_have() {
    let [a, b, c] = [&[Kind::Verbs, Kind::Ofi][..], &[Kind::Ofi], &[]].map(with_devices);
    let rdma = job([&a, &b, &c]).map(|member| member.joined.rdma);
    assert_eq!(rdma, [[false, true, false], [true, false, false], [false; 3]]);
}

#[test]
fn a_fabric_asked_for_in_any_case_is_used_or_refused_on_every_rank() {
    let [a, b, c] = [&[Kind::Verbs][..], &[Kind::Verbs], &[]].map(with_devices);
    let asking = |places: &[&Running], names: &[&str]| {
        let ask =
            |(ticket, name): (Ticket, &&str)| Ticket { fabric: Some((*name).into()), ..ticket };
        tickets(places).into_iter().zip(names).map(ask).collect::<Vec<_>>()
    };
    assert_eq!(join::<2>(&asking(&[&a, &b], &["TCP", "tcp"]))[0].joined.rdma, [false; 2]);
    let lacking = "on the node of rank 1, the verbs fabric is unavailable: no such device";
    assert_all_refused(&asking(&[&a, &c], &["Verbs"; 2]), Cause::Fabric, lacking);
    assert_all_refused(&asking(&[&c], &["verbs"]), Cause::Fabric, "no such device");
    assert_all_refused(&asking(&[&a, &b], &["tcp", "verbs"]), Cause::Mismatch, "fabric");
    assert_all_refused(&asking(&[&a], &["udp"]), Cause::Invalid, "no fabric \"udp\"");
}

#[test]
fn a_duplicate_rank_fails_the_job_for_early_and_late_ranks() {
    let [a, b] = agents();
    for twin in [&a, &b] {
        let mut tickets = tickets(&[&a, twin, &b]);
        tickets[1].rank = Rank(0);
        assert_all_refused(&tickets[..2], Cause::DuplicateRank, "as rank 0");
        assert_all_refused(&tickets[2..], Cause::DuplicateRank, "as rank 0");
    }
}

#[test]
fn a_running_job_turns_away_a_second_rank_unharmed() {
    let [a, b, c] = agents();
    let tickets = tickets(&[&a, &b]);
    let members: [_; 2] = join(&tickets);
    for agent in [&a, &b, &c] {
        let twin = Ticket { agent: Some(agent.socket().into()), ..tickets[1].clone() };
        assert_refused(Member::join(&twin), Cause::DuplicateRank, "already has all its ranks");
    }
    assert_eq!(members.each_ref().map(|member| member.board.losses()), [0, 0]);
}

#[test]
fn disagreeing_sizes_fail_and_a_second_attempt_succeeds() {
    let [a, b] = agents();
    let right = tickets(&[&a, &b]);
    let wrong = [right[0].clone(), Ticket { size: 3, ..right[1].clone() }];
    assert_all_refused(&wrong, Cause::Mismatch, "size");
    assert_eq!(join::<2>(&right)[0].joined.nodes.len(), 2);
}

#[test]
fn impossible_tickets_are_refused_with_their_numbers() {
    let [agent] = agents();
    let good = tickets(&[&agent]).remove(0);
    for (ticket, words) in [
        (Ticket { rank: Rank(1), ..good.clone() }, "no rank 1 in a job of 1"),
        (Ticket { size: 0, ..good.clone() }, "not 0"),
        (Ticket { size: u32::MAX, ..good.clone() }, "not 4294967295"),
        (Ticket { job: "x".repeat(257), ..good.clone() }, "257 bytes"),
    ] {
        assert_refused(Member::join(&ticket), Cause::Invalid, words);
    }
}

#[test]
fn a_rank_that_dies_while_waiting_fails_the_others() {
    let [a, b] = agents();
    let tickets = tickets(&[&a, &b, &b]);
    let doomed = Session::open(&tickets[0]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| doomed.join(&tickets[0]));
        let waiting = scope.spawn(|| Member::join(&tickets[1]));
        eventually(|| held(&a, "jobs") == 1);
        doomed.close();
        assert_refused(waiting.join().unwrap(), Cause::Lost, "rank 0 exited");
    });
    assert_refused(Member::join(&tickets[2]), Cause::Lost, "rank 0 exited");
}

#[test]
fn a_timeout_names_the_missing_ranks() {
    let agent = impatient();
    let tickets = tickets(&[&agent; 6]);
    let present = [tickets[0].clone(), tickets[2].clone()];
    assert_all_refused(
        &present,
        Cause::Timeout,
        "4 of 6 ranks did not join within 2s (missing: 1, 3-5)",
    );
    assert_releases_everything(&agent);
}

#[test]
fn another_secret_is_another_job() {
    let agent = impatient();
    let mut tickets = tickets(&[&agent; 2]);
    tickets[1].secret.push('x');
    assert_all_refused(&tickets, Cause::Timeout, "1 of 2");
}

#[test]
fn agents_with_neither_key_nor_secret_trust_no_peer() {
    let (a, b) = (impatient(), impatient());
    let mut tickets = tickets(&[&a, &b]);
    tickets.iter_mut().for_each(|ticket| ticket.secret.clear());
    assert_all_refused(&tickets, Cause::Timeout, "1 of 2");
}

#[test]
fn only_agents_with_the_same_key_form_a_job() {
    let [a, b, c] = ["ours", "ours", "theirs"].map(|key| {
        let listen = Some("127.0.0.1:0".parse().unwrap());
        start(Config { key: Some(Key::from_secret(key)), listen, ..config() })
    });
    assert_eq!(job([&a, &b])[0].joined.nodes.len(), 2);
    assert_refused(Member::join(&tickets(&[&a, &c])[1]), Cause::Unreachable, "same key-file");
    eventually(|| metric(&a, r#"transom_dropped_connections_total{from="peer"}"#) > 0);
}

#[test]
fn a_missing_agent_is_named() {
    let socket = config().socket;
    let error = Session::open(&Ticket { agent: Some(socket.clone()), ..Ticket::default() });
    assert!(
        matches!(error, Err(SessionError::Unreachable { socket: named, .. }) if named == socket)
    );
}

#[test]
fn a_rank_that_has_left_waits_for_its_next_job() {
    let [a, b] = agents();
    let tickets = tickets(&[&a, &a, &b]);
    thread::scope(|scope| {
        for ticket in &tickets {
            scope.spawn(move || {
                for _ in 0..20 {
                    let member = Member::join(ticket).unwrap();
                    assert_eq!(member.board.losses(), 0);
                    member.session.leave().unwrap();
                }
            });
        }
    });
}
