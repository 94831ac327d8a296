//! TCP on loopback, and how it treats connections that do not behave.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream};

use transom_fabric::{FabricError, Kind, Settings, discover, dropped_connections};

use crate::net::{Net, contents, id, noise, read, write};

pub fn loopback(nodes: usize) -> Net {
    Net::on(&discover(Kind::Tcp, &Settings::default()).unwrap(), nodes)
}

conformance!(loopback);

/// An offer is 8 bytes of magic, two secrets of 16, and the address as text.
const ADDRESS: usize = 40;

fn dial(offer: &[u8], bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(str::from_utf8(&offer[ADDRESS..]).unwrap()).unwrap();
    socket.write_all(bytes).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// What node 0 says to the node that made `offer`.
fn greeting(offer: &[u8]) -> Vec<u8> {
    [&offer[..8], &[0; 4], &offer[8..24]].concat()
}

fn header(kind: u32, len: u32) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &len.to_le_bytes(), &[0; 16]].concat()
}

fn is_closed(mut socket: &TcpStream) -> bool {
    match socket.read(&mut [0; 64]) {
        Ok(got) => got == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

#[test]
fn garbage_and_wrong_tokens_are_dropped_and_counted_and_the_real_peer_still_connects() {
    let mut net = loopback(2);
    let offers = [net.nodes[0].offer(id(1)).unwrap(), net.nodes[1].offer(id(0)).unwrap()];
    let mut wrong_token = greeting(&offers[1]);
    wrong_token[27] ^= 1;
    for bytes in [noise(1, 100), wrong_token] {
        let before = dropped_connections();
        let stranger = dial(&offers[1], &bytes);
        net.until(|_| is_closed(&stranger));
        assert!(dropped_connections() > before);
    }
    net.nodes[0].connect(id(1), &offers[1]).unwrap();
    net.nodes[1].connect(id(0), &offers[0]).unwrap();
    net.send(1, 0, b"hello");
    net.expect(0, 1, b"hello");

    let replay = dial(&offers[1], &greeting(&offers[1]));
    net.until(|_| is_closed(&replay));
    net.send(0, 1, b"again");
    net.expect(1, 0, b"again");
}

#[test]
fn silent_connections_hold_few_descriptors_and_not_for_long() {
    let mut net = loopback(2);
    let offer = net.nodes[1].offer(id(0)).unwrap();
    let silent: Vec<_> = (0..100).map(|_| dial(&offer, &[])).collect();
    while net.step() {}
    assert!(silent.iter().filter(|socket| !is_closed(socket)).count() <= 17);
    net.link(0, 1);
    net.send(0, 1, b"hello");
    net.expect(1, 0, b"hello");
    net.until(|_| silent.iter().all(is_closed));
}

#[test]
fn a_peer_that_sends_bad_frames_loses_its_link() {
    let (stream, read, reply) = (1, 3, 4);
    let frames = |key: u64| {
        [
            header(9, 1),
            header(stream, 0),
            header(stream, u32::MAX),
            [header(reply, 1), vec![0]].concat(),
            // Valid reads, whose replies the peer leaves to pile up.
            [&header(read, 1 << 20)[..16], &key.to_le_bytes()].concat().repeat(1100),
        ]
    };
    for nth in 0..frames(0).len() {
        let mut net = loopback(2);
        let region = net.region(1, &vec![0; 1 << 20]);
        let frame = frames(region.remote.key)[nth].clone();
        let offer = net.nodes[1].offer(id(0)).unwrap();
        let before = dropped_connections();
        let _socket = dial(&offer, &[greeting(&offer), frame].concat());
        net.until(|net| net.failed(1, 0));
        assert!(matches!(net.end(1, 0).failure, Some(FabricError::Protocol(_))));
        assert!(dropped_connections() > before);
    }
}

#[test]
fn frames_may_arrive_a_byte_at_a_time() {
    let mut net = loopback(2);
    let offer = net.nodes[1].offer(id(0)).unwrap();
    let target = net.region(1, &[0; 4]);
    let write = [&header(2, 3)[..16], &target.remote.key.to_le_bytes(), b"abc"].concat();
    let mut socket = dial(&offer, &[]);
    socket.set_nodelay(true).unwrap();
    for byte in [greeting(&offer), write, header(1, 2), b"ok".into()].concat() {
        socket.write_all(&[byte]).unwrap();
        while net.step() {}
    }
    net.expect(1, 0, b"ok");
    assert_eq!(contents(&target), b"abc\0");
}

#[test]
fn nothing_is_sent_to_a_listener_that_lacks_the_countersign() {
    let mut net = loopback(2);
    let impostor = TcpListener::bind("127.0.0.1:0").unwrap();
    let offer = net.nodes[1].offer(id(0)).unwrap();
    let address = impostor.local_addr().unwrap().to_string();
    net.nodes[0].offer(id(1)).unwrap();
    net.nodes[0].connect(id(1), &[&offer[..ADDRESS], address.as_bytes()].concat()).unwrap();
    net.send(0, 1, b"private");
    let (mut socket, _) = impostor.accept().unwrap();
    socket.write_all(&[0; 16]).unwrap();
    net.until(|net| net.failed(0, 1));
    let mut heard = Vec::new();
    socket.read_to_end(&mut heard).unwrap();
    assert_eq!(heard, greeting(&offer));
}

#[test]
fn transfers_larger_than_the_sockets_cross_in_both_directions_at_once() {
    const LEN: usize = 24 << 20;
    let mut net = loopback(2).linked();
    let sources = [0, 1].map(|node| net.region(node, &noise(node as u64, LEN)));
    let sinks = [0, 1].map(|node| net.region(node, &vec![0; 2 * LEN]));
    for (a, b) in [(0, 1), (1, 0)] {
        net.post(a, b, &write(&sources[a], 0, LEN, sinks[b].remote));
        net.post(a, b, &read(&sinks[a], LEN, LEN, sources[b].remote));
    }
    net.complete(0, 1);
    net.complete(1, 0);
    for (a, b) in [(0, 1), (1, 0)] {
        assert!(contents(&sinks[a]) == contents(&sources[b]).repeat(2));
    }
}

#[test]
fn an_address_that_peers_cannot_dial_is_refused_with_the_fix() {
    let settings = Settings { address: Ipv6Addr::UNSPECIFIED.into(), ..Settings::default() };
    let error = discover(Kind::Tcp, &settings).unwrap_err().to_string();
    assert!(error.contains("cannot use ::") && error.contains("give the address"), "{error}");
}
