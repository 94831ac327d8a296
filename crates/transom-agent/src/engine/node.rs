//! One step of the engine: hear the ranks, hear the network, retry what is parked, and send.

use std::sync::Arc;
use std::time::Duration;

use transom_core::wire::WORLD;
use transom_core::{NodeId, Rank};
use transom_fabric::{Event, Fabric};
use transom_shm::{Board, Segment};

use super::handshake::{Handshake, LinkError};
use super::link::Failure;
use super::router::Router;
use super::segments::{Regions, Segments};
use super::{Report, Route, Stats};

/// How often a busy engine measures its queues.
const SAMPLING: Duration = Duration::from_millis(10);

/// What the control plane tells an engine.
#[derive(Debug)]
pub enum Command {
    /// Another node's [`Report::Signal`].
    Signal(NodeId, Vec<u8>),
    /// Signals may have been lost: send them all again.
    ResendSignals,
    /// Stop serving a rank, if it is on this node.
    RankLost(Rank),
    /// End the link to a node.
    NodeLost(NodeId),
}

/// What the last step meant for the ranks on this node.
#[derive(Clone, Copy, Default)]
pub(super) struct News {
    /// A rank's rings changed.
    pub told: bool,
    /// A rank sent something, and is likely to wait for the answer.
    pub awaited: bool,
    /// Something came from another node, which may have ended a wait.
    pub heard: bool,
    /// It was more than answers to them.
    pub served: bool,
}

/// The engine's state, with no thread and no clock.
pub struct Node {
    router: Router,
    fabrics: Vec<Box<dyn Fabric>>,
    routes: Vec<Vec<Route>>,
    /// Where the reads that prove writes land.
    scratch: Regions,
    sampled: Duration,
    news: News,
}

impl Node {
    /// The engine of `node`, given the node of each rank, and by node the rails that lead there.
    pub fn new(
        node: NodeId,
        nodes: Vec<NodeId>,
        board: Board,
        fabrics: Vec<Box<dyn Fabric>>,
        routes: Vec<Vec<Route>>,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let segments = Segments::new(fabrics.iter().map(|fabric| fabric.registrar()).collect());
        let scratch = segments.register(&Arc::new(Segment::create("transom-proof", 1)?.0))?;
        let (world, everywhere) = (board.meeting(), (0..routes.len() as u32).map(NodeId).collect());
        let mut router = Router::new(node, nodes, routes.len(), board, Arc::new(segments));
        router.groups.bind(WORLD, world, everywhere, node)?;
        Ok(Self {
            router,
            fabrics,
            routes,
            scratch,
            sampled: Duration::ZERO,
            news: News::default(),
        })
    }

    /// The table in which the job's memory must be registered before ranks refer to it.
    pub fn segments(&self) -> &Arc<Segments> {
        &self.router.segments
    }

    /// Its figures.
    pub fn stats(&self) -> &Arc<Stats> {
        &self.router.stats
    }

    /// Takes what the control plane must hear.
    pub fn reports(&mut self) -> impl Iterator<Item = Report> {
        self.router.reports.drain(..)
    }

    /// Obeys the control plane.
    pub fn command(&mut self, command: Command) {
        let Router { links, reports, node: here, .. } = &mut self.router;
        match command {
            Command::Signal(peer, _) if peer == *here => {}
            Command::Signal(peer, signal) => {
                let Some(link) = links.to(peer) else { return };
                let (routes, fabrics) = (&self.routes[peer.index()], &mut self.fabrics);
                let heard = handshake(&mut link.handshake, peer, routes, fabrics, reports)
                    .and_then(|handshake| handshake.hear(&signal, routes, fabrics, reports));
                heard.unwrap_or_else(|error| links.fail(peer, Some(error)));
            }
            Command::ResendSignals => {
                let handshakes = links.open().filter_map(|link| link.handshake.as_ref());
                handshakes.for_each(|handshake| handshake.announce(reports));
            }
            Command::RankLost(rank) => self.router.drop_client(rank),
            Command::NodeLost(peer) => links.fail(peer, None),
        }
    }

    /// Drops every rank on this node, with its windows and what waits for them.
    pub fn expel_all(&mut self, cause: &str) {
        self.router.expel_all(cause);
    }

    /// Does all the work that is ready at time `now`, and returns whether there was any.
    pub fn step(&mut self, now: Duration) -> bool {
        // Requests leave before the network is polled, which can cost a system call.
        let mut worked = self.router.hear_clients() | self.transmit(now);
        let heard = self.hear_network(now) | self.router.retry_parked(now);
        worked |= heard | self.transmit(now);
        let awaited = std::mem::take(&mut self.router.awaited);
        let told = self.router.tend_clients(now);
        // A fabric that serves transfers itself reports only that it worked.
        let served = std::mem::take(&mut self.router.served) || heard && !told;
        self.news = News { told, awaited, heard, served };
        worked |= told;
        while let Some(Failure { peer: node, error, unfinished }) = self.router.links.next_failure()
        {
            self.routes[node.index()].iter().for_each(|to| self.fabrics[to.ours].disconnect(node));
            // Only now is the device sure to have finished with their memory.
            self.router.abandon(unfinished.waiters());
            let report = error.map(|error| Report::LinkLost { node, cause: error.to_string() });
            self.router.reports.extend(report);
            worked = true;
        }
        if now > self.sampled + SAMPLING {
            self.sampled = now;
            self.router.sample();
        }
        worked
    }

    pub(super) fn news(&self) -> News {
        self.news
    }

    /// Prepares to sleep. Returns how long it may last if neither the board's eventfd nor a
    /// fabric's descriptor ends it: zero if work has turned up, `None` for no limit.
    pub fn arm(&mut self, now: Duration) -> Option<Duration> {
        let limit = self.router.arm();
        let worked = self.step(now) | self.transmit(Duration::MAX);
        self.router.sample();
        let idle = !worked && self.fabrics.iter_mut().all(|fabric| fabric.arm());
        if idle { limit } else { Some(Duration::ZERO) }
    }

    fn hear_network(&mut self, now: Duration) -> bool {
        let Self { router, fabrics, routes, .. } = self;
        let mut worked = false;
        for (rail, fabric) in fabrics.iter_mut().enumerate() {
            worked |= fabric.poll(&mut |peer, event| {
                let heard: Result<(), LinkError> = match event {
                    Event::Received(bytes) => router.receive(peer, bytes, now).map_err(Into::into),
                    Event::Completed(count) => {
                        let route =
                            routes[peer.index()].iter().position(|route| route.ours == rail);
                        route
                            .map(|route| router.complete(peer, route, count))
                            .ok_or(LinkError::NoRoute)
                    }
                    Event::Failed(error) => Err(error.into()),
                };
                heard.unwrap_or_else(|error| router.links.fail(peer, Some(error)));
            });
        }
        worked
    }

    fn transmit(&mut self, now: Duration) -> bool {
        let Self { router: Router { links, reports, stats, .. }, fabrics, routes, scratch, .. } =
            self;
        let mut worked = false;
        links.visit_busy(|peer, link| {
            let routes = &routes[peer.index()];
            if !handshake(&mut link.handshake, peer, routes, fabrics, reports)?.is_done() {
                return Ok(false);
            }
            let transfers = link.transfers.has_work();
            let now = if transfers { Duration::MAX } else { now };
            let sent = link.outgoing.send(peer, &mut *fabrics[routes[0].ours], now);
            stats.peers[peer.index()].sent.add(sent);
            worked |= sent > 0;
            if transfers {
                let (sent, _) = link.outgoing.totals();
                worked |= link.transfers.post(peer, routes, fabrics, scratch, sent);
            }
            Ok(link.outgoing.len() > 0 || link.transfers.has_work())
        });
        if worked {
            fabrics.iter_mut().for_each(|fabric| fabric.flush());
        }
        worked
    }
}

/// A link's handshake, begun now if need be.
fn handshake<'a>(
    slot: &'a mut Option<Handshake>,
    peer: NodeId,
    routes: &[Route],
    fabrics: &mut [Box<dyn Fabric>],
    reports: &mut Vec<Report>,
) -> Result<&'a mut Handshake, LinkError> {
    match slot {
        Some(handshake) => Ok(handshake),
        None => Ok(slot.insert(Handshake::begin(peer, routes, fabrics, reports)?)),
    }
}
