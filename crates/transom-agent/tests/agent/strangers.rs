//! Connections that send garbage, too much, or nothing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use transom_agent::Running;
use transom_proto::frame::Writer;
use transom_proto::local::Hello;
use transom_proto::{SessionError, Versions, socket_address};

use crate::cluster::*;

fn client(agent: &Running) -> UnixStream {
    UnixStream::connect_addr(&socket_address(agent.socket()).unwrap()).unwrap()
}

fn dropped(agent: &Running, from: &str) -> u64 {
    metric(agent, &format!("transom_dropped_connections_total{{from=\"{from}\"}}"))
}

fn until_closed(mut stream: impl Read) {
    // A reset is a close too.
    let _ = stream.read_to_end(&mut Vec::new());
}

#[test]
fn garbage_and_silence_are_dropped_and_counted_while_jobs_go_on() {
    let [a, b] = agents();
    let members = job([&a, &b]);
    let inputs: [&[u8]; 4] = [b"", b"GET / HTTP/1.1\r\n\r\n", &[255; 64], &[0, 1, 0, 0, 255]];
    let connections = inputs.map(|bytes| {
        let (mut client, mut peer) = (client(&a), TcpStream::connect(a.address()).unwrap());
        client.write_all(bytes).unwrap();
        peer.write_all(bytes).unwrap();
        (client, peer)
    });
    assert_eq!(job([&a, &b])[0].joined.nodes.len(), 2);
    for (client, peer) in connections {
        until_closed(client);
        until_closed(peer);
    }
    eventually(|| (dropped(&a, "client"), dropped(&a, "peer")) == (4, 4));
    assert_eq!(members.each_ref().map(|member| member.board.losses()), [0, 0]);
}

#[test]
fn ends_with_no_common_version_part_with_both_ranges() {
    let ([agent], future) = (agents(), Versions { oldest: 98, newest: 99 });
    let stream = client(&agent);
    Writer::new(&Hello { versions: Some(future) }, &[]).write(&stream).unwrap();
    until_closed(stream);
    eventually(|| dropped(&agent, "client") == 1);
    let error = Versions::agree(Some(future));
    assert!(matches!(error, Err(SessionError::Version { theirs, .. }) if theirs == future));
    assert_eq!(
        Versions::agree(Some(Versions { oldest: 1, newest: 99 })).unwrap(),
        Versions::OURS.newest
    );
}

#[test]
fn an_agent_that_is_its_jobs_root_under_another_name_does_not_count_as_a_stranger() {
    let [agent] = agents();
    let alias = agent.address().replace("127.0.0.1", "localhost");
    for _ in 0..100 {
        let mut tickets = tickets(&[&agent; 4]);
        tickets.iter_mut().for_each(|ticket| ticket.root = Some(alias.clone()));
        for member in join::<4>(&tickets) {
            member.session.leave().unwrap();
        }
    }
    assert_releases_everything(&agent);
    assert_eq!(dropped(&agent, "peer"), 0);
}
