//! Control messages: any bytes are framed or refused, and a real agent survives any requests.

#![no_main]

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

use transom_agent::{Agent, Config, Running};
use transom_proto::frame::{MAX_FDS, Reader, Writer};
use transom_proto::local::{self, request::Body};
use transom_proto::{Ticket, Versions, peer, socket_address};
use transom_shm::Segment;

static AGENT: LazyLock<Running> = LazyLock::new(|| {
    let socket = format!("@transom-fuzz-{}", Ticket::random_secret());
    // A request that waits for other ranks is soon refused.
    let config = Config { socket, join_timeout: Duration::from_millis(2), ..Config::default() };
    Agent::bind(config).unwrap().spawn().unwrap()
});
static SEGMENT: LazyLock<OwnedFd> = LazyLock::new(|| Segment::create("fuzz", 4096).unwrap().1);

/// A socket on which `bytes` arrive, and then the end.
fn arriving(bytes: &[u8]) -> UnixStream {
    let (mut there, here) = UnixStream::pair().unwrap();
    there.write_all(bytes).unwrap();
    here
}

fn reader() -> Reader {
    Reader::new(1 << 24, MAX_FDS)
}

/// Sends the requests among `frames` to the agent, for as long as it listens.
fn converse(frames: &UnixStream) -> io::Result<()> {
    let (mut request, _) = reader().read::<local::Request>(frames)?;
    let agent = UnixStream::connect_addr(&socket_address(AGENT.socket())?).expect("it serves");
    let (welcome, _) = reader().read::<local::Welcome>(&agent).expect("it answers");
    assert_eq!(welcome.refusal, None, "earlier connections were never released");
    Writer::new(&local::Hello { versions: Some(Versions::OURS) }, &[]).write(&agent)?;
    loop {
        let mut fds = Vec::new();
        match &mut request.body {
            // The agent would dial whatever host the fuzzer had made up.
            Some(Body::Join(join) | Body::Absent(join)) => join.root.clear(),
            Some(Body::Share(_)) => fds.push(SEGMENT.as_fd()),
            // It would rightly stop serving.
            Some(Body::Upgrade(_)) => return agent.shutdown(Shutdown::Both),
            _ => {}
        }
        Writer::new(&request, &fds).write(&agent)?;
        reader().read::<local::Reply>(&agent)?;
        (request, _) = reader().read(frames)?;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = reader().read::<peer::Envelope>(arriving(bytes));
    let _ = reader().read::<local::Reply>(arriving(bytes));
    // The same bytes with one-byte lengths, which the fuzzer gets right more often.
    let (mut input, mut frames) = (transom_fuzz::Input(bytes), Vec::new());
    while !input.is_empty() {
        let len = input.byte().into();
        let body = input.bytes(len);
        frames.extend((body.len() as u32).to_le_bytes().iter().chain(body));
    }
    let _ = converse(&arriving(&frames));
});
