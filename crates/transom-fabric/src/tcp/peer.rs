//! One link's socket, from the handshake on.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use transom_core::NodeId;

use super::door::turn_away;
use super::link::Link;
use super::outcome;
use super::wire::{Greeting, Offer};
use crate::error::cannot;
use crate::exposed::Exposed;
use crate::{Event, FabricError};

/// How long the other end may leave a dial, data or a probe unanswered.
const SILENCE: Duration = Duration::from_secs(20);

enum Stage {
    /// No socket yet. Holds this end's offer.
    Offered(Offer),
    /// The greeting goes as soon as the socket has connected.
    Dialling(TcpStream, Greeting, u128),
    /// Waits for this countersign, of which some bytes may have come.
    Greeted(TcpStream, u128, Vec<u8>),
    Up(TcpStream),
    /// Stands in while one stage turns into the next.
    Down,
}

pub(super) struct Peer {
    id: NodeId,
    stage: Stage,
    pub link: Link,
    /// What epoll reports of a link that is up. With nothing, it does not know the socket.
    watched: EventFlags,
    /// Whether the fabric's list of links to visit has this one.
    pub listed: bool,
    /// A failure met outside a poll, for the next one to report.
    pub failure: Option<FabricError>,
}

impl Peer {
    pub fn new(id: NodeId, offer: Offer) -> Self {
        let (stage, link) = (Stage::Offered(offer), Link::default());
        Self { id, stage, link, watched: EventFlags::IN, listed: false, failure: None }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up(_))
    }

    /// This end's offer, until the link has a socket.
    pub fn offered(&self) -> Option<Offer> {
        if let Stage::Offered(offer) = self.stage { Some(offer) } else { None }
    }

    fn key(&self) -> EventData {
        EventData::new_u64(self.id.0.into())
    }

    pub fn dial(&mut self, from: NodeId, to: Offer, epoll: BorrowedFd<'_>) -> io::Result<()> {
        let family = match to.address {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = TcpStream::from(net::socket_with(family, SocketType::STREAM, flags, None)?);
        tune(&socket)?;
        match net::connect(&socket, &to.address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno.into()),
        }
        epoll::add(epoll, &socket, self.key(), EventFlags::OUT)?;
        self.stage = Stage::Dialling(socket, Greeting { from, token: to.token }, to.countersign);
        Ok(())
    }

    /// Takes the socket that brought this link's token.
    pub fn admit(
        &mut self,
        mut socket: TcpStream,
        countersign: u128,
        epoll: BorrowedFd<'_>,
    ) -> io::Result<()> {
        tune(&socket)?;
        socket.write_all(&countersign.to_le_bytes())?;
        epoll::modify(epoll, &socket, self.key(), EventFlags::IN)?;
        self.stage = Stage::Up(socket);
        Ok(())
    }

    /// Takes the handshake's next step or applies what has arrived, and returns whether
    /// there was any work.
    pub fn receive(
        &mut self,
        epoll: BorrowedFd<'_>,
        exposed: &Exposed,
        buffer: &mut [u8],
        events: &mut dyn FnMut(Event<'_>),
    ) -> Result<bool, FabricError> {
        let Stage::Up(socket) = &self.stage else { return self.shake_hands(epoll).map(|()| true) };
        self.link.receive(socket, exposed, buffer, events).inspect_err(|error| {
            if let FabricError::Protocol(_) = error {
                turn_away(socket, error);
            }
        })
    }

    fn shake_hands(&mut self, epoll: BorrowedFd<'_>) -> Result<(), FabricError> {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Down) {
            Stage::Dialling(mut socket, greeting, countersign) => {
                // A new socket has room for a greeting, and reports a failed dial here.
                socket.write_all(&greeting.encode()).map_err(cannot("reach the peer"))?;
                epoll::modify(epoll, &socket, self.key(), EventFlags::IN)
                    .map_err(cannot("watch a socket"))?;
                Stage::Greeted(socket, countersign, Vec::new())
            }
            Stage::Greeted(mut socket, countersign, mut heard) => {
                let mut part = [0; size_of::<u128>()];
                let got = outcome(socket.read(&mut part[heard.len()..]))?.unwrap_or(0);
                heard.extend_from_slice(&part[heard.len()..][..got]);
                match heard[..].try_into().map(u128::from_le_bytes) {
                    Ok(heard) if heard == countersign => Stage::Up(socket),
                    Ok(_) => {
                        turn_away(&socket, "it gave the wrong countersign");
                        return Err(FabricError::Protocol("the wrong countersign".into()));
                    }
                    Err(_) => Stage::Greeted(socket, countersign, heard),
                }
            }
            stage => stage,
        };
        Ok(())
    }

    /// Sends what the socket will take, and returns whether it took anything.
    pub fn transmit(&mut self, epoll: BorrowedFd<'_>, exposed: &Exposed) -> bool {
        let (Stage::Up(socket), None) = (&self.stage, &self.failure) else { return false };
        let moved = self.link.outbox.drain(socket, exposed);
        self.watch(epoll, !self.watched.is_empty());
        moved.unwrap_or_else(|error| {
            self.failure = Some(error);
            true
        })
    }

    /// Takes what it has room for of the stream. A long piece goes straight to the socket.
    pub fn stream(&mut self, bytes: &[u8]) -> usize {
        let socket = if let Stage::Up(socket) = &self.stage { Some(socket) } else { None };
        self.link.outbox.stream(bytes, socket)
    }

    /// Has epoll report the link, if it is up, or forget it.
    pub fn watch(&mut self, epoll: BorrowedFd<'_>, on: bool) {
        let Stage::Up(socket) = &self.stage else { return };
        let mut wanted = EventFlags::empty();
        wanted.set(EventFlags::IN, on);
        wanted.set(EventFlags::OUT, on && !self.link.outbox.is_empty());
        let changed = match std::mem::replace(&mut self.watched, wanted) {
            watched if watched == wanted => Ok(()),
            _ if !on => epoll::delete(epoll, socket),
            watched if watched.is_empty() => epoll::add(epoll, socket, self.key(), wanted),
            _ => epoll::modify(epoll, socket, self.key(), wanted),
        };
        self.failure = self.failure.take().or(changed.map_err(cannot("watch a socket")).err());
    }

    /// Whether the next poll has something to report.
    pub fn has_news(&self) -> bool {
        self.failure.is_some() || self.link.has_completed() || self.link.outbox.has_new_room()
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // BBR spreads a burst over time, at a rate that it underestimates for traffic that comes and
    // goes. Linux lets every process choose Reno.
    if sockopt::tcp_congestion(socket)?.starts_with("bbr") {
        sockopt::set_tcp_congestion(socket, "reno")?;
    }
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, SILENCE / 2)?;
    sockopt::set_tcp_keepintvl(socket, SILENCE / 10)?;
    Ok(sockopt::set_tcp_user_timeout(socket, SILENCE.as_millis() as u32)?)
}
