//! One node's fabric on a simulated network.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use transom_core::NodeId;

use super::world::{EndId, News, Station};
use super::{Network, Profile};
use crate::exposed::Exposed;
use crate::{Event, Fabric, FabricError, Limits, Registrar, Transfer};

const MAGIC: &[u8; 8] = b"transim1";

pub(super) struct Adapter {
    network: Network,
    node: NodeId,
    station: usize,
    limits: Limits,
    exposed: Exposed,
    links: BTreeMap<NodeId, EndId>,
    unflushed: BTreeSet<EndId>,
    wake: Option<Arc<OwnedFd>>,
}

impl Adapter {
    pub fn new(network: Network, node: NodeId, profile: Profile) -> Self {
        let exposed = Exposed::default();
        let station = {
            let (exposed, news) = (exposed.clone(), VecDeque::new());
            let stations = &mut network.world().stations;
            stations.push(Station { node, profile, exposed, news, sleeper: None });
            stations.len() - 1
        };
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let wake = network.0.epoch.map(|_| eventfd(0, flags).expect("out of descriptors").into());
        let limits = Limits { max_transfer: profile.max_transfer };
        let (links, unflushed) = Default::default();
        Self { network, node, station, limits, exposed, links, unflushed, wake }
    }

    /// The end of the link to `peer`, noted for the next flush.
    fn touch(&mut self, peer: NodeId) -> Option<EndId> {
        let id = *self.links.get(&peer)?;
        self.unflushed.insert(id);
        Some(id)
    }
}

impl Fabric for Adapter {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        Arc::new(self.exposed.clone())
    }

    fn offer(&mut self, peer: NodeId) -> Result<Vec<u8>, FabricError> {
        self.disconnect(peer);
        let id = self.network.world().add_end(self.station, peer);
        self.links.insert(peer, id);
        Ok([*MAGIC, id.to_le_bytes()].concat())
    }

    fn connect(&mut self, peer: NodeId, offer: &[u8]) -> Result<(), FabricError> {
        let mut world = self.network.world();
        let other = offer.strip_prefix(MAGIC).and_then(|id| id.try_into().ok());
        let end = self.links.get(&peer).and_then(|id| world.ends.get_mut(id));
        let (end, other) = end.zip(other).ok_or(FabricError::BadOffer(peer))?;
        end.other = Some(EndId::from_le_bytes(other));
        world.counts.entry(self.node).or_default().connections += 1;
        Ok(())
    }

    fn disconnect(&mut self, peer: NodeId) {
        if let Some(id) = self.links.remove(&peer) {
            self.network.world().ends.remove(&id);
        }
    }

    fn send(&mut self, peer: NodeId, bytes: &[u8]) -> usize {
        self.touch(peer).map_or(0, |id| self.network.world().send(id, bytes))
    }

    fn post(&mut self, peer: NodeId, transfer: &Transfer) -> bool {
        let Some(id) = self.touch(peer) else { return false };
        let mut world = self.network.world();
        match self.exposed.check_own(&transfer.local).and(transfer.checked(self.limits)) {
            Ok(_) => world.post(id, transfer),
            Err(error) => {
                world.fail(id, error);
                false
            }
        }
    }

    fn flush(&mut self) {
        if !self.unflushed.is_empty() {
            let mut world = self.network.world();
            mem::take(&mut self.unflushed).into_iter().for_each(|id| world.flush(id));
            self.network.0.changed.notify_one();
        }
    }

    fn poll(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool {
        let mut world = self.network.world();
        let news = mem::take(&mut world.stations[self.station].news);
        news.iter().for_each(|(_, id, news)| world.acknowledge(*id, news));
        drop(world);
        let worked = !news.is_empty();
        for (peer, id, news) in news {
            match news {
                _ if self.links.get(&peer) != Some(&id) => {}
                News::Received(bytes) => events(peer, Event::Received(&bytes)),
                News::Completed(0) => {}
                News::Completed(count) => events(peer, Event::Completed(count)),
                News::Failed(error) => {
                    self.links.remove(&peer);
                    events(peer, Event::Failed(error));
                }
            }
        }
        worked
    }

    fn arm(&mut self) -> bool {
        let station = &mut self.network.world().stations[self.station];
        // Clears the last wakeup, if there was one.
        let _ = self.wake.as_ref().map(|wake| rustix::io::read(wake, &mut [0; 8]));
        station.sleeper = self.wake.clone();
        station.news.is_empty()
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.wake.as_ref().map(AsFd::as_fd)
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        let mut world = self.network.world();
        self.links.values().for_each(|id| drop(world.ends.remove(id)));
        let station = &mut world.stations[self.station];
        (station.news, station.sleeper) = Default::default();
    }
}
