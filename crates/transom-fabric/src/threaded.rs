//! Runs a fabric on a thread of its own, so that several rails work at once.
//!
//! Work and news pass through a desk, which is never locked across a call to the device. The
//! thread holds the fabric for a whole round, and the calls that make and end links take it too.
//! So once `disconnect` returns, nothing of the link is left at the desk or in the thread's hands.
//!
//! Each side notes at the desk that it will sleep, and the other rings it after leaving something.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use transom_core::NodeId;
use transom_shm::{Pace, Paused};

use crate::{Event, Fabric, FabricError, Limits, Registrar, Transfer};

/// How long the thread stays awake after its last work.
const PATIENCE: Duration = Duration::from_micros(50);

/// The most that may wait at the desk for one link.
const WAITING_BYTES: usize = 64 << 10;
const WAITING_TRANSFERS: usize = 256;

/// With this many received bytes unread, the thread stops polling, which holds its peers back.
const UNREAD_BYTES: usize = 1 << 20;

/// Keeps the calling thread to those of `cpus` that it may use now, unless there are none.
pub fn keep_near(cpus: &[usize]) {
    let (allowed, mut near) = (sched_getaffinity(None).unwrap_or_default(), CpuSet::new());
    let usable = cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu));
    usable.for_each(|&cpu| near.set(cpu));
    if near.count() > 0
        && let Err(error) = sched_setaffinity(None, &near)
    {
        tracing::warn!(?cpus, %error, "cannot keep a thread near its device");
    }
}

/// What a link's owner has queued, and the fabric has not taken.
#[derive(Default)]
struct Waiting {
    bytes: Vec<u8>,
    transfers: VecDeque<Transfer>,
}

enum News {
    Received(Vec<u8>),
    Completed(usize),
    Failed(FabricError),
    /// A full queue has room again.
    Room,
}

#[derive(Default)]
struct Desk {
    /// Every link that has neither failed nor ended.
    links: BTreeMap<NodeId, Waiting>,
    /// The links with anything waiting.
    busy: Vec<NodeId>,
    news: Vec<(NodeId, News)>,
    unread: usize,
    /// Whether the owner has changed anything since the thread's round began.
    changed: bool,
    owner_sleeps: bool,
    thread_sleeps: bool,
    stopped: bool,
}

impl Desk {
    /// The queues of a live link, noted as having work.
    fn link(&mut self, peer: NodeId) -> Option<&mut Waiting> {
        let link = self.links.get_mut(&peer)?;
        if !self.busy.contains(&peer) {
            self.busy.push(peer);
        }
        self.changed = true;
        Some(link)
    }

    /// Queues with `fabric` what it will take, and returns whether it took any.
    fn hand_over(&mut self, fabric: &mut dyn Fabric) -> bool {
        let mut took = false;
        self.busy.retain(|&peer| {
            let Some(Waiting { bytes, transfers }) = self.links.get_mut(&peer) else {
                return false;
            };
            let before = (bytes.len(), transfers.len());
            if !bytes.is_empty() {
                bytes.drain(..fabric.send(peer, bytes));
            }
            while transfers.pop_front_if(|transfer| fabric.post(peer, transfer)).is_some() {}
            if (bytes.len(), transfers.len()) != before {
                took = true;
                let was_full = before.0 == WAITING_BYTES || before.1 == WAITING_TRANSFERS;
                self.news.extend(was_full.then_some((peer, News::Room)));
            }
            !(bytes.is_empty() && transfers.is_empty())
        });
        took
    }
}

struct Shared {
    /// Taken before `desk`.
    fabric: Mutex<Box<dyn Fabric>>,
    desk: Mutex<Desk>,
    owner_bell: OwnedFd,
    thread_bell: OwnedFd,
}

fn ring(bell: &OwnedFd) {
    // It fails only if the count is full, and then the sleeper has been woken already.
    let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
}

impl Shared {
    /// Moves work to the fabric and news from it, and returns whether there was any.
    fn round(&self) -> bool {
        let (mut fabric, mut desk) = (self.fabric.lock(), self.desk.lock());
        (desk.changed, desk.thread_sleeps) = (false, false);
        let (mut worked, listens) = (desk.hand_over(&mut **fabric), desk.unread < UNREAD_BYTES);
        drop(desk);
        fabric.flush();
        worked |= listens && fabric.poll(&mut |peer, event| self.note(peer, event));
        let mut desk = self.desk.lock();
        if !desk.news.is_empty() && mem::take(&mut desk.owner_sleeps) {
            ring(&self.owner_bell);
        }
        worked
    }

    fn note(&self, peer: NodeId, event: Event<'_>) {
        let mut desk = self.desk.lock();
        let news = match event {
            Event::Received(bytes) => {
                desk.unread += bytes.len();
                News::Received(bytes.into())
            }
            Event::Completed(count) => News::Completed(count),
            Event::Failed(error) => {
                desk.links.remove(&peer);
                News::Failed(error)
            }
        };
        desk.news.push((peer, news));
    }

    /// Works until stopped. `bell` watches the thread's bell, and `both` the fabric as well.
    fn run(&self, bell: &OwnedFd, both: &OwnedFd) {
        let mut pace = Pace::new(PATIENCE);
        while !self.desk.lock().stopped {
            if self.round() {
                pace.reset();
            } else if pace.pause() == Paused::Tired {
                let idle = self.fabric.lock().arm();
                let mut desk = self.desk.lock();
                let listens = desk.unread < UNREAD_BYTES;
                desk.thread_sleeps = !desk.changed && !desk.stopped && (idle || !listens);
                if desk.thread_sleeps {
                    drop(desk);
                    // An interruption only means one more round.
                    let watched = if listens { both } else { bell };
                    let _ = epoll::wait(watched, &mut [MaybeUninit::uninit(); 2], None);
                }
            }
        }
    }
}

/// A fabric that has a thread of its own, near its device.
pub struct Threaded {
    shared: Arc<Shared>,
    limits: Limits,
    thread: Option<JoinHandle<()>>,
}

impl Threaded {
    /// Starts the thread of `fabric`, which must run in real time.
    pub fn new(fabric: Box<dyn Fabric>) -> io::Result<Self> {
        let new_bell = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let (owner_bell, thread_bell) = (new_bell()?, new_bell()?);
        let watch_bell = || {
            let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            // Each write is an edge, so this bell is never read.
            let edges = EventFlags::IN | EventFlags::ET;
            epoll::add(&set, &thread_bell, EventData::new_u64(0), edges).map(|()| set)
        };
        let (bell, both) = (watch_bell()?, watch_bell()?);
        let wake = fabric.wake_fd().ok_or(io::ErrorKind::Unsupported)?;
        epoll::add(&both, wake, EventData::new_u64(0), EventFlags::IN)?;

        let (limits, cpus) = (fabric.limits(), fabric.local_cpus());
        let (fabric, desk) = (Mutex::new(fabric), Mutex::default());
        let shared = Arc::new(Shared { fabric, desk, owner_bell, thread_bell });
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("rail".into()).spawn(move || {
            keep_near(&cpus);
            theirs.run(&bell, &both);
        })?;
        Ok(Self { shared, limits, thread: Some(thread) })
    }

    /// Changes the fabric and the desk between two of the thread's rounds.
    fn between_rounds<T>(&mut self, change: impl FnOnce(&mut dyn Fabric, &mut Desk) -> T) -> T {
        let (mut fabric, mut desk) = (self.shared.fabric.lock(), self.shared.desk.lock());
        let outcome = change(&mut **fabric, &mut desk);
        desk.changed = true;
        drop((desk, fabric));
        self.flush();
        outcome
    }
}

impl Fabric for Threaded {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn local_cpus(&self) -> Vec<usize> {
        self.shared.fabric.lock().local_cpus()
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        self.shared.fabric.lock().registrar()
    }

    fn offer(&mut self, peer: NodeId) -> Result<Vec<u8>, FabricError> {
        self.disconnect(peer);
        self.between_rounds(|fabric, desk| {
            fabric.offer(peer).inspect(|_| _ = desk.links.insert(peer, Waiting::default()))
        })
    }

    fn connect(&mut self, peer: NodeId, offer: &[u8]) -> Result<(), FabricError> {
        self.between_rounds(|fabric, _| fabric.connect(peer, offer))
    }

    fn disconnect(&mut self, peer: NodeId) {
        self.between_rounds(|fabric, desk| {
            fabric.disconnect(peer);
            desk.links.remove(&peer);
            desk.news.retain(|(from, _)| *from != peer);
        });
    }

    fn send(&mut self, peer: NodeId, bytes: &[u8]) -> usize {
        self.shared.desk.lock().link(peer).map_or(0, |link| {
            let len = bytes.len().min(WAITING_BYTES - link.bytes.len());
            link.bytes.extend_from_slice(&bytes[..len]);
            len
        })
    }

    fn post(&mut self, peer: NodeId, transfer: &Transfer) -> bool {
        let mut desk = self.shared.desk.lock();
        let link = desk.link(peer).filter(|link| link.transfers.len() < WAITING_TRANSFERS);
        link.map(|link| link.transfers.push_back(transfer.clone())).is_some()
    }

    fn flush(&mut self) {
        let mut desk = self.shared.desk.lock();
        if desk.changed && mem::take(&mut desk.thread_sleeps) {
            drop(desk);
            ring(&self.shared.thread_bell);
        }
    }

    fn poll(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool {
        let mut desk = self.shared.desk.lock();
        let (news, was_deaf) = (mem::take(&mut desk.news), desk.unread >= UNREAD_BYTES);
        (desk.unread, desk.owner_sleeps) = (0, false);
        desk.changed |= was_deaf;
        drop(desk);
        if was_deaf {
            self.flush();
        }
        let worked = !news.is_empty();
        for (peer, news) in news {
            match news {
                News::Received(bytes) => events(peer, Event::Received(&bytes)),
                News::Completed(count) => events(peer, Event::Completed(count)),
                News::Failed(error) => events(peer, Event::Failed(error)),
                News::Room => {}
            }
        }
        worked
    }

    fn arm(&mut self) -> bool {
        self.flush();
        // Clears the last wakeup, if there was one.
        let _ = rustix::io::read(&self.shared.owner_bell, &mut [0; 8]);
        let mut desk = self.shared.desk.lock();
        desk.owner_sleeps = desk.news.is_empty();
        desk.owner_sleeps
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.shared.owner_bell.as_fd())
    }
}

impl Drop for Threaded {
    fn drop(&mut self) {
        self.between_rounds(|_, desk| desk.stopped = true);
        // A panic there has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
