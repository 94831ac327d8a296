//! The fabric that every node has: one socket to a link, with the CPU as the device.

mod door;
mod link;
mod outbox;
mod peer;
mod wire;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem::{self, MaybeUninit};
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{Timespec, epoll};
use transom_core::NodeId;

pub use self::door::dropped_connections;
use self::door::{DOOR, Door, turn_away};
use self::peer::Peer;
use self::wire::Offer;
use crate::error::cannot;
use crate::exposed::Exposed;
use crate::{
    Event, Fabric, FabricError, Kind, Limits, Rail, Registrar, Settings, Transfer, secret,
};

const LIMITS: Limits = Limits { max_transfer: 1 << 30 };

/// The most transfers in flight on a link.
const DEPTH: usize = 1024;

/// Up to this many links, trying each socket is cheaper than asking epoll first.
const FEW_LINKS: usize = 2;

/// How many polls in a row may skip epoll, and so the door.
const DIRECT_POLLS: u32 = 1024;

/// After this many of those, epoll forgets the links. Telling it of each packet adds a tenth to
/// the cost of sending one.
const WATCHED_POLLS: u32 = 64;

pub(crate) fn discover(settings: &Settings) -> Result<Vec<Rail>, FabricError> {
    let address = settings.address;
    let refuse = |why: &dyn std::fmt::Display| {
        let fix = "give the address at which other nodes reach this one";
        Kind::Tcp.unavailable(format!("cannot use {address}: {why}; {fix}"))
    };
    if address.is_unspecified() {
        return Err(refuse(&"peers cannot dial it"));
    }
    TcpListener::bind((address, 0)).map_err(|error| refuse(&error))?;
    Ok(vec![Rail::new(Kind::Tcp, address.to_string(), "ip", settings)])
}

/// The bytes that a call on a socket moved, or `None` if it would have blocked.
fn outcome(result: io::Result<usize>) -> Result<Option<usize>, FabricError> {
    match result {
        Ok(0) => Err(FabricError::Lost("the peer closed the connection".into())),
        Ok(moved) => Ok(Some(moved)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(FabricError::Lost(error.to_string())),
    }
}

pub(crate) struct Tcp {
    node: NodeId,
    epoll: OwnedFd,
    door: Door,
    exposed: Exposed,
    peers: BTreeMap<NodeId, Peer>,
    /// The links with bytes to flush or news to report.
    listed: Vec<NodeId>,
    /// The links that a poll visits, and whether to receive on each. Kept for its capacity.
    visits: Vec<(NodeId, bool)>,
    /// Where headers and stream bytes are received, for all links.
    buffer: Box<[u8]>,
    /// How many more polls may skip epoll.
    direct_polls: u32,
    /// Whether epoll knows every link.
    watching: bool,
}

impl Tcp {
    pub(crate) fn open(address: IpAddr, node: NodeId) -> Result<Self, FabricError> {
        let epoll =
            epoll::create(epoll::CreateFlags::CLOEXEC).map_err(cannot("create an epoll"))?;
        Ok(Self {
            node,
            door: Door::open(address, &epoll).map_err(cannot("listen for data connections"))?,
            epoll,
            exposed: Exposed::default(),
            peers: BTreeMap::new(),
            listed: Vec::new(),
            visits: Vec::new(),
            buffer: vec![0; 256 << 10].into(),
            direct_polls: 0,
            watching: true,
        })
    }

    /// The link to `id`, noted for the next flush or poll.
    fn list(&mut self, id: NodeId) -> Option<&mut Peer> {
        let peer = self.peers.get_mut(&id).filter(|peer| peer.failure.is_none())?;
        if !mem::replace(&mut peer.listed, true) {
            self.listed.push(id);
        }
        Some(peer)
    }

    fn watch_links(&mut self, on: bool) {
        if mem::replace(&mut self.watching, on) != on {
            for (&id, peer) in &mut self.peers {
                peer.watch(self.epoll.as_fd(), on);
                self.listed.extend(peer.failure.is_some().then_some(id));
            }
        }
    }

    /// Serves the door if epoll says so, and plans a visit to each link that it names.
    fn ask_epoll(&mut self) -> bool {
        let mut ready = [MaybeUninit::uninit(); 64];
        // Only a signal can fail this, and the next poll asks again.
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()))
        else {
            return false;
        };
        let keys = ready.iter().map(|event| event.data.u64());
        let links = keys.clone().filter_map(|key| key.try_into().ok());
        self.visits.extend(links.map(|id| (NodeId(id), true)));
        let knocked = keys.clone().any(|key| key == DOOR);
        if knocked {
            self.answer_door();
        }
        knocked
    }

    fn answer_door(&mut self) {
        let awaited = self.peers.range(..self.node).filter(|(_, peer)| peer.offered().is_some());
        let awaited: Vec<_> = awaited.map(|(&id, _)| id).collect();
        let epoll = self.epoll.as_fd();
        let answered = self.door.answer(epoll, awaited.len(), |greeting, socket| {
            let peer = self.peers.get_mut(&greeting.from);
            match peer.and_then(|peer| Some((peer.offered()?, peer))) {
                Some((offer, peer)) if offer.token == greeting.token => {
                    let admitted = peer.admit(socket, offer.countersign, epoll);
                    peer.failure = admitted.map_err(cannot("answer the peer")).err();
                    self.visits.push((greeting.from, false));
                }
                _ => turn_away(&socket, "it gave the wrong token"),
            }
        });
        if let Err(error) = answered {
            tracing::warn!("cannot accept a data connection: {error}");
            for id in awaited {
                if let Some(peer) = self.list(id).filter(|peer| !peer.is_up()) {
                    let error = io::Error::new(error.kind(), error.to_string());
                    peer.failure = Some(cannot("accept the peer's connection")(error));
                }
            }
        }
    }

    /// Makes the planned visits, and returns whether there was any work.
    fn visit(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool {
        self.visits.extend(self.listed.drain(..).map(|id| (id, false)));
        let (epoll, mut worked) = (self.epoll.as_fd(), false);
        for (id, readable) in self.visits.drain(..) {
            let Some(peer) = self.peers.get_mut(&id) else { continue };
            peer.listed = false;
            if readable {
                let events = &mut |event: Event<'_>| events(id, event);
                match peer.receive(epoll, &self.exposed, &mut self.buffer, events) {
                    Ok(received) => worked |= received,
                    Err(error) => _ = peer.failure.get_or_insert(error),
                }
            }
            worked |= peer.transmit(epoll, &self.exposed) | peer.has_news();
            peer.link.outbox.room_told();
            if let completed @ 1.. = peer.link.take_completed() {
                events(id, Event::Completed(completed));
            }
            if let Some(error) = peer.failure.take() {
                self.peers.remove(&id);
                events(id, Event::Failed(error));
            }
        }
        worked
    }
}

impl Fabric for Tcp {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        Arc::new(self.exposed.clone())
    }

    fn offer(&mut self, peer: NodeId) -> Result<Vec<u8>, FabricError> {
        let offer = Offer { address: self.door.address, token: secret()?, countersign: secret()? };
        self.peers.insert(peer, Peer::new(peer, offer));
        Ok(offer.encode())
    }

    fn connect(&mut self, id: NodeId, offer: &[u8]) -> Result<(), FabricError> {
        match (self.peers.get_mut(&id), Offer::decode(offer)) {
            (Some(_), Some(_)) if id < self.node => Ok(()),
            (Some(peer), Some(offer)) if id > self.node && peer.offered().is_some() => {
                peer.dial(self.node, offer, self.epoll.as_fd()).map_err(cannot("dial the peer"))
            }
            _ => Err(FabricError::BadOffer(id)),
        }
    }

    fn disconnect(&mut self, peer: NodeId) {
        self.peers.remove(&peer);
    }

    fn send(&mut self, peer: NodeId, bytes: &[u8]) -> usize {
        self.list(peer).map_or(0, |peer| peer.stream(bytes))
    }

    fn post(&mut self, peer: NodeId, transfer: &Transfer) -> bool {
        let own = self.exposed.check_own(&transfer.local);
        self.list(peer).is_some_and(|peer| {
            own.and_then(|()| peer.link.post(transfer)).unwrap_or_else(|error| {
                peer.failure = Some(error);
                false
            })
        })
    }

    fn flush(&mut self) {
        self.listed.retain(|id| {
            self.peers.get_mut(id).is_some_and(|peer| {
                peer.transmit(self.epoll.as_fd(), &self.exposed);
                peer.listed = peer.has_news();
                peer.listed
            })
        });
    }

    fn poll(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool {
        if self.peers.len() <= FEW_LINKS && self.peers.values().all(Peer::is_up) {
            self.visits.extend(self.peers.keys().map(|&id| (id, true)));
            let worked = self.visit(events);
            self.direct_polls = self.direct_polls.saturating_sub(1);
            if self.direct_polls == DIRECT_POLLS - WATCHED_POLLS {
                self.watch_links(false);
            }
            if worked || self.direct_polls > 0 {
                return worked;
            }
        } else {
            self.watch_links(true);
        }
        self.direct_polls = DIRECT_POLLS;
        self.ask_epoll() | self.visit(events)
    }

    fn arm(&mut self) -> bool {
        // The door may be what ends the sleep.
        self.direct_polls = 0;
        self.flush();
        self.watch_links(true);
        self.listed.is_empty()
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }
}
