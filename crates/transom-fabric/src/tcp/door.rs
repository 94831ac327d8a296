//! The listener, and the connections that have yet to say who they are.
//!
//! Anyone can connect, so a stranger gets a few seconds and a place in a short queue.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::outcome;
use super::wire::Greeting;
use crate::timer::Timer;

/// How long a connection may stay silent.
const PATIENCE: Duration = Duration::from_secs(5);

/// How many connections may wait beyond those that are expected.
const SPARE_PLACES: usize = 16;

/// The most connections accepted in one poll.
const ACCEPTS: usize = 64;

/// What all of the door's descriptors report to epoll. Links report their node's id.
pub(super) const DOOR: u64 = u64::MAX;

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How many TCP data connections this process has dropped for sending garbage, oversized
/// lengths or nothing.
pub fn dropped_connections() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

/// Logs and counts a connection that is about to be dropped.
pub(super) fn turn_away(socket: &TcpStream, why: impl Display) {
    DROPPED.fetch_add(1, Ordering::Relaxed);
    let from = socket.peer_addr().ok().map(tracing::field::display);
    tracing::warn!(from, "dropped a data connection: {why}");
}

struct Stranger {
    socket: TcpStream,
    deadline: Instant,
    greeting: [u8; Greeting::SIZE],
    filled: usize,
}

pub(super) struct Door {
    listener: TcpListener,
    pub address: SocketAddr,
    /// Fires at the oldest stranger's deadline.
    timer: Timer,
    strangers: VecDeque<Stranger>,
}

/// Edge-triggered, so that a connection that cannot be accepted does not spin the engine.
const LISTEN: EventFlags = EventFlags::IN.union(EventFlags::ET);

impl Door {
    pub fn open(address: IpAddr, epoll: impl AsFd) -> io::Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        listener.set_nonblocking(true)?;
        // Every other node may dial at once. The kernel lowers this to its own limit.
        rustix::net::listen(&listener, i32::MAX)?;
        let timer = Timer::new(&epoll, DOOR)?;
        epoll::add(&epoll, &listener, EventData::new_u64(DOOR), LISTEN)?;
        Ok(Self { address: listener.local_addr()?, listener, timer, strangers: VecDeque::new() })
    }

    /// Accepts and hears newcomers, `expected` of which are due, and passes on each that has
    /// greeted. Its socket is still in `epoll`.
    pub fn answer(
        &mut self,
        epoll: impl AsFd,
        expected: usize,
        mut greeted: impl FnMut(Greeting, TcpStream),
    ) -> io::Result<()> {
        let accepted = self.accept(epoll);
        let now = Instant::now();
        for mut stranger in std::mem::take(&mut self.strangers) {
            match outcome(stranger.socket.read(&mut stranger.greeting[stranger.filled..])) {
                Ok(got) => stranger.filled += got.unwrap_or(0),
                Err(_) => {
                    turn_away(&stranger.socket, "it hung up without a greeting");
                    continue;
                }
            }
            if stranger.filled == Greeting::SIZE {
                match Greeting::decode(&stranger.greeting) {
                    Some(greeting) => greeted(greeting, stranger.socket),
                    None => turn_away(&stranger.socket, "it sent garbage"),
                }
            } else if now >= stranger.deadline {
                turn_away(&stranger.socket, "it sent no greeting in time");
            } else {
                self.strangers.push_back(stranger);
            }
        }
        let excess = self.strangers.len().saturating_sub(expected + SPARE_PLACES);
        for oldest in self.strangers.drain(..excess) {
            turn_away(&oldest.socket, "too many connections are silent");
        }
        self.timer.set(self.strangers.front().map(|oldest| oldest.deadline - now))?;
        accepted
    }

    fn accept(&mut self, epoll: impl AsFd) -> io::Result<()> {
        for _ in 0..ACCEPTS {
            let socket = match self.listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            socket.set_nonblocking(true)?;
            epoll::add(&epoll, &socket, EventData::new_u64(DOOR), EventFlags::IN)?;
            let deadline = Instant::now() + PATIENCE;
            self.strangers.push_back(Stranger { socket, deadline, greeting: [0; _], filled: 0 });
        }
        // More may be waiting: have epoll look again.
        Ok(epoll::modify(&epoll, &self.listener, EventData::new_u64(DOOR), LISTEN)?)
    }
}
