//! Checks each message, from a rank or from another node, and takes it where it belongs.

use std::sync::Arc;
use std::time::Duration;

use transom_core::wire::{self, BindGroup, Done, Header, Malformed, Tag, TransferCommand, Unbind};
use transom_core::{NodeId, Rank};
use transom_fabric::Direction;
use transom_shm::{Board, Meeting};

use super::Report;
use super::client::{Client, Message};
use super::groups::Groups;
use super::link::Links;
use super::segments::Segments;
use super::stats::{PeerStats, Stats};
use super::targets::{Context, Targets};
use super::transfers::Waiter;

/// The most messages taken from one ring in one step, so that no rank shuts out the others.
const TURN: usize = 32;

/// A request to send this much may be a piece of something longer.
const PIECE: usize = 64 << 10;

/// Where the job's ranks are.
struct Places {
    here: NodeId,
    nodes: Vec<NodeId>,
}

impl Places {
    /// The node of a rank, which must be another node.
    fn peer_of(&self, rank: Rank) -> Result<NodeId, Malformed> {
        let node = self.nodes.get(rank.index()).filter(|&&node| node != self.here);
        node.copied().ok_or(Malformed("a rank that is not on another node"))
    }
}

pub(super) struct Router {
    pub node: NodeId,
    places: Places,
    board: Board,
    /// By party; `None` once lost.
    clients: Vec<Option<Client>>,
    targets: Targets,
    pub groups: Groups,
    pub links: Links,
    pub segments: Arc<Segments>,
    pub reports: Vec<Report>,
    pub stats: Arc<Stats>,
    /// Whether the latest request is one whose rank is likely to wait for the answer.
    pub awaited: bool,
    /// Whether a batch has come from another node since this was cleared.
    pub served: bool,
    /// More bytes than honest peers, within their credit, can make this node hold.
    overdraft: usize,
    /// The private copy of a rank's message.
    message: Vec<u8>,
}

impl Router {
    pub fn new(
        node: NodeId,
        nodes: Vec<NodeId>,
        node_count: usize,
        board: Board,
        segments: Arc<Segments>,
    ) -> Self {
        let locals = board.ranks().len();
        let peers = (0..node_count).map(|_| PeerStats::default()).collect();
        Self {
            node,
            overdraft: (1 << 30) + 4 * locals * nodes.len() * wire::credit(nodes.len()),
            places: Places { here: node, nodes },
            clients: (0..locals).map(|party| Some(Client::new(&board, party))).collect(),
            board,
            targets: Targets::default(),
            groups: Groups::default(),
            links: Links::new(node_count),
            segments,
            reports: Vec::new(),
            stats: Arc::new(Stats { peers, ..Stats::default() }),
            message: Vec::new(),
            awaited: false,
            served: false,
        }
    }

    pub fn drop_client(&mut self, rank: Rank) {
        if let Some(party) = self.board.party(rank) {
            self.clients[party] = None;
            self.targets.forget(rank);
        }
    }

    fn expel(&mut self, party: usize, cause: &str) {
        if self.clients[party].is_some() {
            let rank = self.board.ranks()[party];
            self.drop_client(rank);
            self.reports.push(Report::BadClient { rank, cause: cause.into() });
        }
    }

    pub fn expel_all(&mut self, cause: &str) {
        (0..self.clients.len()).for_each(|party| self.expel(party, cause));
    }

    pub fn hear_clients(&mut self) -> bool {
        let (mut message, mut worked) = (std::mem::take(&mut self.message), false);
        for party in 0..self.clients.len() {
            match self.hear_client(party, &mut message) {
                Ok(heard) => worked |= heard,
                Err(garbage) => self.expel(party, garbage.0),
            }
        }
        self.message = message;
        worked
    }

    fn hear_client(&mut self, party: usize, copy: &mut Vec<u8>) -> Result<bool, Malformed> {
        let mut heard = 0;
        while heard < TURN && (self.pass_answer(party)? || self.hear_request(party, copy)?) {
            heard += 1;
        }
        Ok(heard > 0)
    }

    /// Sends an owner's next reply back to the origin, and returns whether there was one.
    fn pass_answer(&mut self, party: usize) -> Result<bool, Malformed> {
        let Some(client) = &mut self.clients[party] else { return Ok(false) };
        let Some(reply @ Message { header, .. }) = client.answer()? else { return Ok(false) };
        if header.tag != Tag::Reply as u8 || header.target != self.board.ranks()[party] {
            return Err(Malformed("an answer that is not its own reply"));
        }
        if let Some(link) = self.links.to(self.places.peer_of(header.origin)?) {
            if link.outgoing.len() > self.overdraft {
                return Err(Malformed("more replies than were asked for"));
            }
            reply.pass_on(&mut link.outgoing)?;
        }
        client.finish_answer();
        Ok(true)
    }

    /// Carries out a rank's next request, or returns `false` if there is none or it must wait.
    /// A request for a link that has failed is dropped: the rank learns of the loss from the board.
    fn hear_request(&mut self, party: usize, copy: &mut Vec<u8>) -> Result<bool, Malformed> {
        let Some(client) = &mut self.clients[party] else { return Ok(false) };
        let Some(request @ Message { header, .. }) = client.request()? else { return Ok(false) };
        if header.tag != Tag::Batch as u8 {
            self.awaited = false;
            request.copy_to(copy);
            if !self.obey(party, copy)? {
                return Ok(false);
            }
        } else if header.origin != self.board.ranks()[party] {
            return Err(Malformed("a batch in another rank's name"));
        } else if let Some(link) = self.links.to(self.places.peer_of(header.target)?) {
            let behind = header.flags & Header::AFTER_TRANSFERS != 0
                && link.transfers.waiters().any(|waiter| waiter == (party, header.stream));
            if behind || link.outgoing.is_congested() {
                return Ok(false);
            }
            request.pass_on(&mut link.outgoing)?;
            self.awaited = header.flags & Header::UNHURRIED == 0 && link.outgoing.len() < PIECE;
        }
        self.clients[party].iter_mut().for_each(Client::finish_request);
        Ok(true)
    }

    /// Carries out a request that is for the agent itself, or returns `false` if it must wait.
    fn obey(&mut self, party: usize, message: &[u8]) -> Result<bool, Malformed> {
        let (rank, mut rest) = (self.board.ranks()[party], message);
        match Tag::of(message)? {
            tag @ (Tag::Write | Tag::Read) => {
                let command: TransferCommand = wire::take(&mut rest)?;
                let peer = self.places.peer_of(command.target)?;
                let Some(link) = self.links.to(peer) else {
                    self.abandon([(party, command.stream)]);
                    return Ok(true);
                };
                if link.transfers.is_congested() {
                    return Ok(false);
                }
                let direction = if tag == Tag::Write { Direction::Write } else { Direction::Read };
                let local = self.segments.regions(command.local.segment)?;
                link.transfers.add(party, direction, &command, local, link.outgoing.totals().1)?;
                let PeerStats { written, read, .. } = &self.stats.peers[peer.index()];
                self.awaited = tag == Tag::Read || command.len < PIECE as u64;
                if tag == Tag::Write { written } else { read }.add(command.len as usize);
            }
            Tag::Arrive => self.groups.arrive(wire::take(&mut rest)?, &self.board, &mut self.links),
            tag => {
                self.bind(rank, tag, rest)?;
                let bound = (Tag::Bound as u64).to_le_bytes();
                self.clients[party].iter_mut().for_each(|client| client.reply(&bound));
            }
        }
        Ok(true)
    }

    fn bind(&mut self, rank: Rank, tag: Tag, mut rest: &[u8]) -> Result<(), Malformed> {
        match tag {
            Tag::BindWindow => self.targets.bind(rank, wire::take(&mut rest)?, &self.segments)?,
            Tag::UnbindWindow => {
                self.targets.unbind(rank, wire::take::<Unbind>(&mut rest)?.id as u32)
            }
            Tag::BindGroup => {
                let BindGroup { meeting, group, nodes, .. } = wire::take(&mut rest)?;
                let list =
                    wire::take_bytes(&mut rest, nodes as u32 as usize * size_of::<NodeId>())?;
                let nodes: Vec<NodeId> = bytemuck::pod_collect_to_vec(list);
                let segment = self.segments.memory(meeting.segment)?;
                let meeting = Meeting::at(&segment, meeting.offset as usize, 0)
                    .filter(|_| nodes.is_sorted_by(|a, b| a < b))
                    .ok_or(Malformed("an invalid group"))?;
                self.groups.bind(group, meeting, nodes, self.node)?;
            }
            Tag::UnbindGroup => self.groups.unbind(wire::take::<Unbind>(&mut rest)?.id),
            _ => return Err(Malformed("a message that only an agent sends")),
        }
        Ok(())
    }

    /// Takes the next bytes of the stream from `peer`.
    pub fn receive(&mut self, peer: NodeId, bytes: &[u8], now: Duration) -> Result<(), Malformed> {
        let Some(link) = self.links.to(peer) else { return Ok(()) };
        self.stats.peers[peer.index()].received.add(bytes.len());
        let mut incoming = std::mem::take(&mut link.incoming);
        incoming.feed(bytes, |message| self.deliver(peer, message, now))?;
        self.links
            .to(peer)
            .into_iter()
            .for_each(|link| link.incoming = std::mem::take(&mut incoming));
        Ok(())
    }

    fn deliver(&mut self, peer: NodeId, message: &[u8], now: Duration) -> Result<(), Malformed> {
        let tag = Tag::of(message)?;
        if tag == Tag::Step {
            return self.groups.step(wire::take(&mut &*message)?, &self.board, &mut self.links);
        }
        let Header { origin, target, .. } = wire::take(&mut &*message)?;
        let (from, to) = match tag {
            Tag::Batch => (origin, target),
            Tag::Reply => (target, origin),
            _ => return Err(Malformed("a message that only a rank sends")),
        };
        let party = self.board.party(to).filter(|_| self.places.peer_of(from) == Ok(peer));
        let owner = self.clients[party.ok_or(Malformed("a misaddressed message"))?].as_mut();
        let Some(link) = self.links.to(peer) else { return Ok(()) };
        let backlog = owner.as_ref().map_or(0, |client| client.backlog());
        if backlog + link.outgoing.len() + self.targets.parked_bytes() > self.overdraft {
            return Err(Malformed("more than its credit allows"));
        }
        if tag == Tag::Reply {
            owner.into_iter().for_each(|client| client.reply(message));
            return Ok(());
        }
        self.served = true;
        let back = &mut link.outgoing;
        self.targets.receive(message, Context { board: &self.board, owner, back, now })
    }

    /// Notes completions on a route to `peer`, and tells ranks of the transfers that are done.
    pub fn complete(&mut self, peer: NodeId, route: usize, count: usize) {
        let Some(link) = self.links.to(peer) else { return };
        link.transfers.complete(route, count, |waiter| tell(&mut self.clients, waiter, Tag::Done));
    }

    /// Tells ranks of transfers that will never be done.
    pub fn abandon(&mut self, waiters: impl IntoIterator<Item = Waiter>) {
        waiters.into_iter().for_each(|waiter| tell(&mut self.clients, waiter, Tag::Failed));
    }

    pub fn retry_parked(&mut self, now: Duration) -> bool {
        let mut worked = false;
        for key @ (target, _, origin) in self.targets.parked() {
            let (board, peer) = (&self.board, self.places.nodes[origin.index()]);
            let owner = board.party(target).and_then(|party| self.clients[party].as_mut());
            let back = self.links.to(peer).map(|link| &mut link.outgoing);
            match self.targets.retry(key, back.map(|back| Context { board, owner, back, now })) {
                Ok(moved) => worked |= moved,
                Err(garbage) => self.links.fail(peer, Some(garbage.into())),
            }
        }
        worked
    }

    pub fn tend_clients(&mut self, now: Duration) -> bool {
        let clients = self.clients.iter_mut().flatten();
        clients.fold(false, |news, client| client.tend(&self.board, now) | news)
    }

    /// Brings the figures that are not running totals up to date.
    pub fn sample(&self) {
        let (stats, links) = (&self.stats, || self.links.open());
        stats
            .peers
            .iter()
            .zip(self.links.states())
            .for_each(|(peer, state)| peer.state.set(state as usize));
        stats.parked_streams.set(self.targets.parked().len());
        stats.parked_bytes.set(self.targets.parked_bytes());
        stats.link_backlog.set(links().map(|link| link.outgoing.len()).sum());
        stats.rank_backlog.set(self.clients.iter().flatten().map(Client::backlog).sum());
        let queued = (stats.link_backlog.get() + stats.rank_backlog.get()) as usize;
        stats.heap_bytes.set(queued + self.targets.heap_bytes() + self.groups.heap_bytes());
        stats.transfers.set(links().map(|link| link.transfers.waiters().count()).sum());
    }

    /// Asks ranks for a wakeup, and returns how soon to look again regardless.
    pub fn arm(&mut self) -> Option<Duration> {
        self.board.bell(self.board.agent()).arm();
        self.clients.iter_mut().flatten().for_each(|client| _ = client.rouse(&self.board));
        self.targets.watch(&self.board)
    }
}

fn tell(clients: &mut [Option<Client>], (party, stream): Waiter, outcome: Tag) {
    if let Some(client) = &mut clients[party] {
        client.reply(bytemuck::bytes_of(&Done { tag: outcome as u32, stream }));
    }
}
