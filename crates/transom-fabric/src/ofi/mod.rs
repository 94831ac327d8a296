//! Whatever libfabric offers, through reliable unconnected endpoints.
//!
//! Each link has an endpoint of its own, since closing one is the only way that libfabric gives
//! to stop a transfer.

mod domain;
mod link;
mod raw;

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use transom_core::NodeId;
use transom_ofi_sys as ffi;

use self::domain::{Domain, Endpoint, Memory, Name};
use self::link::Link;
use self::raw::{Facts, Info};
use crate::error::cannot;
use crate::queued::{Links, SLOT};
use crate::timer::Timer;
use crate::{Event, Fabric, FabricError, Kind, Limits, Rail, Registrar, Settings, Transfer};

/// The providers that drive a device. The rest use sockets.
const OFFLOADED: [&str; 5] = ["verbs", "efa", "cxi", "opx", "psm2"];

/// Short enough that some transfer completes well within a link's patience.
const MOST_BYTES: usize = 4 << 20;

/// How soon to wake when the provider gives no signal: it has turned work away or has no
/// descriptor. And how soon to look for a stalled link.
const RETRY: Duration = Duration::from_millis(1);
const WATCH: Duration = Duration::from_millis(500);

const MAGIC: &[u8; 8] = b"transfi1";

fn is_offloaded(facts: &Facts) -> bool {
    OFFLOADED.contains(&facts.core())
}

/// What could carry links, best first. Devices come with their own addresses, and socket
/// providers take the node's.
fn candidates(offloaded: bool, settings: &Settings) -> Result<Vec<(Facts, Info)>, FabricError> {
    let found = Info::find((!offloaded).then_some(settings.address))?;
    let suits = |facts: &Facts| {
        let named = |name: &String| {
            [facts.core(), &facts.provider].iter().any(|known| known.eq_ignore_ascii_case(name))
        };
        is_offloaded(facts) == offloaded
            && settings.provider.as_ref().is_none_or(named)
            && facts.max_message >= SLOT
            // Local memory would have to be registered again for each link's endpoint.
            && !facts.needs(ffi::FI_MR_ENDPOINT | ffi::FI_MR_LOCAL)
    };
    Ok(found.into_iter().map(|info| (info.facts(), info)).filter(|(it, _)| suits(it)).collect())
}

/// The devices of the best provider.
pub(crate) fn discover(settings: &Settings) -> Result<Vec<Rail>, FabricError> {
    let ports = crate::ports();
    let port = |device: &str| ports.iter().find(|port| port.device == device);
    let mut found = candidates(true, settings)?;
    found.retain(|(facts, _)| settings.selects(&facts.device, port(&facts.device)));
    if found.is_empty() && settings.devices.is_empty() {
        found = candidates(false, settings)?;
    }
    let Some((best, _)) = found.first() else {
        let provider =
            settings.provider.as_ref().map_or(String::new(), |name| format!(" {name:?}"));
        let place = match &settings.devices[..] {
            [] => format!("at {}", settings.address),
            devices => format!("on {devices:?}"),
        };
        return Err(Kind::Ofi.unavailable(format!(
            "no provider{provider} offers reliable one-sided transfers {place}; \
             `fi_info -t FI_EP_RDM -c FI_RMA` lists those that do"
        )));
    };
    let rail = |(facts, _): &(Facts, Info)| Rail {
        offloaded: is_offloaded(facts),
        port: port(&facts.device).cloned(),
        ..Rail::new(Kind::Ofi, facts.device.clone(), &facts.provider, settings)
    };
    let mut rails: Vec<_> =
        found.iter().map(rail).filter(|it| it.network == best.provider).collect();
    rails.sort_by(|a, b| a.device.cmp(&b.device));
    rails.dedup_by(|a, b| a.device == b.device);
    Ok(rails)
}

pub(crate) struct Ofi {
    links: Links<Link>,
    /// The links to visit in a poll. Kept for its capacity.
    visits: Vec<NodeId>,
    memory: Memory,
    limits: Limits,
    local_cpus: Vec<usize>,
    /// Watches the timer and every endpoint.
    epoll: OwnedFd,
    timer: Timer,
}

impl Ofi {
    pub(crate) fn open(rail: &Rail) -> Result<Self, FabricError> {
        Self::open_with(rail, |facts| facts.needs(ffi::FI_MR_ENDPOINT))
    }

    fn open_with(rail: &Rail, one_target: fn(&Facts) -> bool) -> Result<Self, FabricError> {
        let (_, info) = candidates(rail.offloaded, &rail.settings)?
            .into_iter()
            .find(|(facts, _)| facts.provider == rail.network && facts.device == rail.device)
            .ok_or_else(|| Kind::Ofi.unavailable(format!("{} is down", rail.device)))?;
        let domain = Arc::new(Domain::open(info)?);
        let target = one_target(&domain.facts).then(|| Endpoint::open(&domain, 1));
        let target = target.transpose().map_err(cannot("open a libfabric endpoint"))?.map(Arc::new);
        let epoll =
            epoll::create(epoll::CreateFlags::CLOEXEC).map_err(cannot("create an epoll"))?;
        let fabric = Self {
            links: Links::new(),
            visits: Vec::new(),
            limits: Limits { max_transfer: domain.facts.max_message.min(MOST_BYTES) },
            local_cpus: rail.port.iter().flat_map(|port| port.local_cpus.clone()).collect(),
            memory: Memory { target, domain },
            timer: Timer::new(&epoll, 0).map_err(cannot("create a timer"))?,
            epoll,
        };
        fabric.memory.target.iter().try_for_each(|target| fabric.watch(target))?;
        Ok(fabric)
    }

    fn watch(&self, endpoint: &Endpoint) -> Result<(), FabricError> {
        let add = |fd| epoll::add(&self.epoll, fd, EventData::new_u64(0), EventFlags::IN);
        endpoint.wait_fd().map_or(Ok(()), add).map_err(cannot("watch an endpoint"))
    }

    /// What an offer starts with. Ends that differ in it cannot read each other's addresses.
    fn preamble(&self) -> Vec<u8> {
        let Facts { provider, address_format, .. } = &self.memory.domain.facts;
        [&MAGIC[..], &address_format.to_le_bytes(), provider.as_bytes()].concat()
    }
}

impl Fabric for Ofi {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn local_cpus(&self) -> Vec<usize> {
        self.local_cpus.clone()
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        Arc::new(self.memory.clone())
    }

    fn offer(&mut self, peer: NodeId) -> Result<Vec<u8>, FabricError> {
        let link = Link::new(&self.memory, self.limits)?;
        let names = link.names().map_err(cannot("get an endpoint's address"))?;
        self.watch(&link.endpoint)?;
        self.links.insert(peer, link);
        Ok([&self.preamble(), bytemuck::bytes_of(&names)].concat())
    }

    fn connect(&mut self, peer: NodeId, offer: &[u8]) -> Result<(), FabricError> {
        let names = offer
            .strip_prefix(&self.preamble()[..])
            .and_then(|names| bytemuck::try_pod_read_unaligned::<[Name; 2]>(names).ok())
            // An address may be a C string.
            .filter(|names| names.iter().all(|name| name.ends_with(&[0])));
        let (link, names) = self.links.get(peer).zip(names).ok_or(FabricError::BadOffer(peer))?;
        link.connect(&names).map_err(cannot("resolve the peer's address"))
    }

    fn disconnect(&mut self, peer: NodeId) {
        self.links.remove(peer);
    }

    fn send(&mut self, peer: NodeId, bytes: &[u8]) -> usize {
        self.links.send(peer, bytes)
    }

    fn post(&mut self, peer: NodeId, transfer: &Transfer) -> bool {
        self.links.post(peer, transfer)
    }

    fn flush(&mut self) {
        self.links.flush();
    }

    fn poll(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool {
        // Reading a queue is what drives a provider with manual progress, so all are read.
        if let Some(target) = &self.memory.target
            && let Err(error) = target.poll(&mut [MaybeUninit::uninit()])
        {
            tracing::warn!("a peer's transfer failed: {error}");
        }
        let mut worked = false;
        self.visits.extend(self.links.iter().map(|(peer, _)| peer));
        for peer in self.visits.drain(..) {
            let received = |bytes: &[u8]| events(peer, Event::Received(bytes));
            worked |= self.links.update(peer, |link| link.poll(received)).unwrap_or(true);
        }
        self.links.report(events) || worked
    }

    fn arm(&mut self) -> bool {
        let failed = self.links.flush();
        let links = || self.links.iter().map(|(_, link)| link);
        let endpoints = || links().map(|link| &link.endpoint).chain(self.memory.target.as_deref());
        let wait = if links().any(Link::is_blocked) || endpoints().any(|it| it.wait_fd().is_none())
        {
            Some(RETRY)
        } else {
            links().any(Link::is_busy).then_some(WATCH)
        };
        !failed && endpoints().all(Endpoint::arm) && self.timer.set(wait).is_ok()
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }
}

#[cfg(test)]
mod tests {
    use transom_shm::Segment;

    use super::*;
    use crate::Direction;

    /// No provider that runs without hardware asks for this, so it is forced on one.
    #[test]
    fn transfers_reach_a_peer_that_serves_all_its_memory_from_one_endpoint() {
        let settings = Settings { provider: Some("tcp".into()), ..Settings::default() };
        let rail = discover(&settings).unwrap().remove(0);
        let mut ends = [0, 1].map(|_| Ofi::open_with(&rail, |_| true).unwrap());
        let peer = NodeId(0);
        let offers = ends.each_mut().map(|end| end.offer(peer).unwrap());
        let [local, remote] = [0, 1].map(|end| {
            ends[end].connect(peer, &offers[1 - end]).unwrap();
            ends[end].memory.register(Segment::create("test", 1).unwrap().0.into()).unwrap()
        });
        remote.segment.write(0, &[7]).unwrap();
        // Its link's own endpoint is gone, so only the shared one can answer.
        ends[1].disconnect(peer);

        let direction = Direction::Read;
        let read = Transfer { direction, local, offset: 0, len: 1, remote: remote.remote };
        assert!(ends[0].post(peer, &read));
        let mut outcome = None;
        while outcome.is_none() {
            for end in &mut ends {
                end.poll(&mut |_, event| outcome = Some(format!("{event:?}")));
            }
        }
        let mut byte = [0];
        read.local.segment.read(0, &mut byte).unwrap();
        assert_eq!((outcome.as_deref(), byte), (Some("Completed(1)"), [7]));
    }
}
