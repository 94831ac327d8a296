//! Whatever a peer sends to the TCP fabric, it changes only memory that is registered.

#![no_main]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use transom_core::NodeId;
use transom_fabric::{Direction, Event, Kind, Settings, Transfer, discover};
use transom_fuzz::{GUARD, Input};
use transom_shm::Segment;

const PEER: NodeId = NodeId(0);
/// The rest of the segment's page is its guard.
const SIZE: usize = 1000;
const PAGE: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let rail = discover(Kind::Tcp, &Settings::default()).unwrap().remove(0);
    let mut fabric = rail.open(NodeId(1)).unwrap();
    let segment = Arc::new(Segment::create("fuzz", SIZE).unwrap().0);
    let guard = segment.as_ptr().wrapping_add(SIZE);
    // SAFETY: a mapping covers whole pages.
    unsafe { guard.write_bytes(GUARD, PAGE - SIZE) };
    let region = fabric.registrar().register(segment).unwrap();

    // An offer is 8 bytes of magic, two secrets of 16, and a loopback address as text.
    let offer = fabric.offer(PEER).unwrap();
    let mut socket = TcpStream::connect(str::from_utf8(&offer[40..]).unwrap()).unwrap();
    // A reset leaves no port in TIME_WAIT.
    rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
    socket.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();

    let mut bytes = input.spoil([&offer[..8], &[0; 4], &offer[8..24]].concat());
    let (mut posted, mut completed, mut failed) = (0, 0, false);
    loop {
        let cut = usize::from(input.byte()).min(bytes.len());
        for piece in [&bytes[..cut], &bytes[cut..]] {
            // The fabric may have hung up, or may have nothing to say.
            let _ = (socket.write(piece), socket.read(&mut [0; PAGE]));
            fabric.flush();
            while fabric.poll(&mut |_, event| {
                assert!(!failed, "an event followed a failure");
                match event {
                    Event::Received(_) => {}
                    Event::Completed(count) => completed += count,
                    Event::Failed(_) => failed = true,
                }
            }) {}
        }
        if failed || input.is_empty() {
            break;
        }
        let (kind, len, offset) = (input.byte() % 7, input.word(), input.word());
        if kind < 5 {
            let header = [u64::from(kind) | len << 32, offset, region.remote.key];
            let body = input.bytes(if kind == 3 { 0 } else { len as usize });
            bytes = input.spoil([bytemuck::bytes_of(&header), body].concat());
        } else {
            let direction = if kind == 5 { Direction::Read } else { Direction::Write };
            let (local, remote) = (region.clone(), region.remote);
            let (offset, len) = (offset as usize, len as usize);
            let transfer = Transfer { direction, local, offset, len, remote };
            posted += usize::from(fabric.post(PEER, &transfer));
            bytes.clear();
        }
    }
    assert!(completed <= posted);
    // SAFETY: as above, and `region` keeps the mapping.
    assert!(unsafe { std::slice::from_raw_parts(guard, PAGE - SIZE) } == [GUARD; PAGE - SIZE]);
});
