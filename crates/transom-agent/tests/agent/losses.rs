//! What survivors learn when ranks, agents and connections die.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use transom_agent::Config;
use transom_core::{Loss, Rank};

use crate::cluster::*;

/// Relays one connection to `target`. Once the flag is set it swallows every byte, and never
/// hangs up.
fn relay(target: String) -> (String, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, cut) = (listener.local_addr().unwrap(), Arc::new(AtomicBool::new(false)));
    let flag = cut.clone();
    thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(target).unwrap());
        let copy = |mut from: &TcpStream, mut to: &TcpStream| {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = from.read(&mut bytes) {
                if !flag.load(Ordering::SeqCst) {
                    let _ = to.write_all(&bytes[..len]);
                }
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| copy(&near, &far));
            copy(&far, &near);
        });
    });
    (address.to_string(), cut)
}

#[test]
fn a_hang_up_loses_the_rank_on_every_node_and_leaving_does_not() {
    let [a, b, c] = agents();
    let [first, leaver, victim, neighbour, last] = job([&a, &b, &b, &b, &c]);
    let bystanders = job([&a, &b]);
    leaver.session.leave().unwrap();
    assert!(!leaver.session.wait_for_hangup());
    drop(victim);
    for survivor in [first, neighbour, last].each_ref() {
        assert_eq!(survivor.loss_of(2), Loss::Exited);
        assert_eq!(survivor.board.losses(), 1);
    }
    assert_eq!(bystanders.each_ref().map(|member| member.board.losses()), [0, 0]);
}

#[test]
fn a_dead_agent_loses_all_its_ranks_and_they_know() {
    let [a, b, c] = agents();
    let [first, orphan, _other, last] = job([&a, &b, &b, &c]);
    drop(b);
    assert!(orphan.session.wait_for_hangup());
    for survivor in [&first, &last] {
        assert_eq!([1, 2].map(|rank| survivor.loss_of(rank)), [Loss::NodeLost; 2]);
        assert_eq!(survivor.board.losses(), 2);
    }
}

#[test]
fn survivors_regroup_each_time_the_coordinator_dies() {
    let [a, b, c, d, e] = agents();
    let [_a, _b, _c, fourth, victim, last] = job([&a, &b, &c, &d, &e, &e]);
    drop(a);
    assert_eq!([&fourth, &last].map(|member| member.loss_of(0)), [Loss::NodeLost; 2]);
    drop((b, c));
    assert_eq!([&fourth, &last].map(|member| member.loss_of(2)), [Loss::NodeLost; 2]);
    drop(victim);
    assert_eq!(fourth.loss_of(4), Loss::Exited);
    assert_eq!([&fourth, &last].map(|member| member.board.losses()), [4, 4]);
    drop((fourth, last));
    assert_releases_everything(&d);
    assert_releases_everything(&e);
}

#[test]
fn a_node_cut_off_from_the_coordinator_is_left_behind_by_all() {
    let node_timeout = Duration::from_secs(1);
    let [a, b, c] = [(); 3].map(|()| start(Config { node_timeout, ..config() }));
    let (mut tickets, (address, cut)) = (tickets(&[&a, &b, &c]), relay(a.address()));
    tickets[2].root = Some(address);
    let [first, second, cut_off] = join(&tickets);
    thread::sleep(2 * node_timeout);
    assert_eq!(first.board.losses(), 0, "heartbeats keep an idle node alive");

    cut.store(true, Ordering::SeqCst);
    for member in [&first, &second] {
        assert_eq!(member.loss_of(2), Loss::NodeLost);
    }
    cut_off.loss_of(0);
    cut_off.loss_of(1);
    assert_eq!([first.board.loss(Rank(1)), second.board.loss(Rank(0))], [None; 2]);
    drop((first, second, cut_off));
    [a, b, c].iter().for_each(assert_releases_everything);
}
