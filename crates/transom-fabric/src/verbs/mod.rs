//! InfiniBand and RoCE: one reliable queue pair to a link, one protection domain to a job.

mod completions;
mod link;
mod memory;
mod raw;
mod route;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use transom_core::NodeId;

use self::completions::Completions;
use self::link::{Link, Tag};
use self::raw::{Context, Domain, Subject};
use self::route::{Local, Offer};
use crate::error::cannot;
use crate::queued::{Links, SLOTS};
use crate::{Event, Fabric, FabricError, Kind, Limits, Port, Rail, Registrar, Settings, Transfer};

/// The deepest send queue and the longest gather list worth their memory.
const MOST_TRANSFERS: usize = 240;
const MOST_GATHERED: usize = 8;

/// A fabric that never sleeps looks for asynchronous events once in this many polls.
const POLLS_PER_LOOK: u32 = 1 << 14;

/// What the epoll set reports.
const CHANNEL: u64 = 0;
const ASYNC_EVENTS: u64 = 1;

pub(crate) fn discover(settings: &Settings) -> Result<Vec<Rail>, FabricError> {
    let ports = crate::ports();
    let why = match settings {
        Settings { service_level: level @ 16.., .. } => {
            Some(format!("service level {level} is not from 0 to 15"))
        }
        Settings { ack_timeout: timeout @ (0 | 32..), .. } => {
            Some(format!("acknowledgement timeout {timeout} is not from 1 to 31"))
        }
        _ if ports.is_empty() => Some("this node has no RDMA device; load its driver".into()),
        Settings { devices, .. } => {
            let unknown = devices.iter().find(|name| !ports.iter().any(|p| p.is_named(name)));
            unknown
                .map(|name| format!("no device is named {name:?}; {}", crate::port::listed(&ports)))
        }
    };
    if let Some(why) = why {
        return Err(Kind::Verbs.unavailable(why));
    }
    let (mut rails, mut problems) = (Vec::new(), Vec::new());
    for port in ports.into_iter().filter(|port| settings.selects(&port.device, Some(port))) {
        match open_port(&port, settings) {
            Ok((_, Local { route, .. })) => rails.push(Rail {
                port: Some(port.clone()),
                route: Some(route),
                offloaded: true,
                ..Rail::new(Kind::Verbs, port.device, route::network(route.gid), settings)
            }),
            Err(problem) => problems.push(problem),
        }
    }
    if rails.is_empty() {
        return Err(Kind::Verbs.unavailable(problems.join(". ")));
    }
    problems.iter().for_each(|problem| tracing::info!("skipping {problem}"));
    Ok(rails)
}

fn open_port(port: &Port, settings: &Settings) -> Result<(Context, Local), String> {
    Context::open(&port.device)
        .map_err(|error| error.to_string())
        .and_then(|context| Local::query(&context, port.number, settings).map(|it| (context, it)))
        .map_err(|why| format!("{} port {}: {why}", port.device, port.number))
}

/// The shape of every link, within what the device reports.
#[derive(Clone, Copy)]
struct Sizes {
    limits: Limits,
    /// The transfers' share of the send queue.
    transfers: usize,
    gather: usize,
    reads_issued: u8,
    reads_served: u8,
}

impl Sizes {
    fn of(context: &Context, local: &Local) -> Option<Self> {
        let device = &context.attributes;
        let room = (device.max_qp_wr as usize).min(device.max_cqe as usize);
        let reads = |most: i32| (most > 0).then(|| most.try_into().unwrap_or(u8::MAX));
        Some(Self {
            // Some providers keep a request's length in a signed 32-bit number.
            limits: Limits { max_transfer: local.max_message.min(1 << 30) },
            transfers: room.checked_sub(2 * SLOTS).filter(|&room| room > 0)?.min(MOST_TRANSFERS),
            gather: MOST_GATHERED.min(device.max_sge as usize),
            reads_issued: reads(device.max_qp_init_rd_atom)?,
            reads_served: reads(device.max_qp_rd_atom)?,
        })
    }

    /// The most requests on a link, receives included.
    fn requests(&self) -> usize {
        self.transfers + 2 * SLOTS
    }
}

pub(crate) struct Verbs {
    links: Links<Link>,
    completions: Completions,
    /// Watches the completion channel and the device's asynchronous events.
    epoll: OwnedFd,
    domain: Arc<Domain>,
    local: Local,
    sizes: Sizes,
    settings: Settings,
    local_cpus: Vec<usize>,
    generation: u16,
    polls: u32,
}

impl Verbs {
    pub(crate) fn open(port: &Port, settings: &Settings) -> Result<Self, FabricError> {
        let (context, local) = open_port(port, settings).map_err(|e| Kind::Verbs.unavailable(e))?;
        let sizes = Sizes::of(&context, &local).ok_or_else(|| {
            Kind::Verbs.unavailable(format!("{} lacks reads, or its queues are tiny", port.device))
        })?;
        let domain = Domain::new(context).map_err(cannot("create a protection domain"))?;
        let watch = || {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let add = |fd, key| epoll::add(&epoll, fd, EventData::new_u64(key), EventFlags::IN);
            add(domain.channel_fd(), CHANNEL)?;
            add(domain.context.async_fd(), ASYNC_EVENTS)?;
            io::Result::Ok(epoll)
        };
        Ok(Self {
            links: Links::new(),
            completions: Completions::default(),
            epoll: watch().map_err(cannot("watch the device"))?,
            domain: Arc::new(domain),
            local,
            sizes,
            settings: settings.clone(),
            local_cpus: port.local_cpus.clone(),
            generation: 0,
            polls: 0,
        })
    }

    fn fail(&mut self, peer: NodeId, why: &str) {
        self.links.update(peer, |_| Err::<(), _>(FabricError::Lost(why.into())));
    }

    fn fail_all(&mut self, why: &str) {
        for peer in self.links.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.fail(peer, why);
        }
    }

    fn check_queues(&mut self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.fail_all(&format!("a completion queue failed: {error}"));
        }
    }

    fn is_current(&mut self, tag: Tag) -> bool {
        self.links.get(tag.peer).is_some_and(|link| link.tag == tag)
    }

    /// Empties what makes the descriptor readable.
    fn clear_wakeups(&mut self) {
        let mut ready = [MaybeUninit::uninit(); 2];
        let now = Timespec::default();
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut ready, Some(&now)) else { return };
        for event in ready {
            match event.data.u64() {
                CHANNEL => self.domain.clear_notification(),
                _ => self.take_async_events(),
            }
        }
    }

    fn take_async_events(&mut self) {
        while let Some(event) = self.domain.context.next_event() {
            let why = format!("this node's device reports: {}", event.name);
            match event.subject {
                Subject::FailedPair(id) if self.is_current(Tag::of(id)) => {
                    self.fail(Tag::of(id).peer, &why);
                }
                Subject::FailedDevice => self.fail_all(&why),
                Subject::FailedPort(port) if port == self.local.port => self.fail_all(&why),
                Subject::ChangedPort(port) if port == self.local.port => {
                    match Local::query(&self.domain.context, port, &self.settings) {
                        Ok(local) => self.local = local,
                        Err(problem) => tracing::warn!("{why}, but {problem}"),
                    }
                }
                _ => tracing::debug!("{why}"),
            }
        }
    }
}

impl Fabric for Verbs {
    fn limits(&self) -> Limits {
        self.sizes.limits
    }

    fn local_cpus(&self) -> Vec<usize> {
        self.local_cpus.clone()
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        Arc::new(self.domain.clone())
    }

    fn offer(&mut self, peer: NodeId) -> Result<Vec<u8>, FabricError> {
        // Older news of the port must not fail this link, and may change its address.
        self.take_async_events();
        self.generation = self.generation.wrapping_add(1);
        let tag = Tag { peer, generation: self.generation };
        let cq = self.completions.seat(&self.domain, self.sizes.requests())?;
        let link = Link::new(&self.domain, cq, self.local, self.sizes, tag)?;
        let offer = link.offer().encode();
        self.links.insert(peer, link);
        Ok(offer)
    }

    fn connect(&mut self, peer: NodeId, offer: &[u8]) -> Result<(), FabricError> {
        let ends = self.links.get(peer).zip(Offer::decode(offer));
        let (link, offer) = ends.ok_or(FabricError::BadOffer(peer))?;
        link.connect(&offer, &self.settings)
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
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_LOOK) {
            self.take_async_events();
        }
        let outcome = self.completions.poll();
        self.check_queues(outcome);
        let worked = !self.completions.polled.is_empty();
        for completion in self.completions.polled.drain(..) {
            let tag = Tag::of(completion.wr_id());
            self.links.update(tag.peer, |link| {
                if link.tag == tag
                    && let bytes @ [_, ..] = link.complete(&completion)?
                {
                    events(tag.peer, Event::Received(bytes));
                }
                Ok(())
            });
        }
        self.links.report(events) || worked
    }

    fn arm(&mut self) -> bool {
        // Clearing the last wakeup here keeps its cost off the path of the work that caused it.
        self.clear_wakeups();
        let outcome = self.completions.arm();
        self.check_queues(outcome);
        !self.links.flush() && self.completions.polled.is_empty()
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }
}
