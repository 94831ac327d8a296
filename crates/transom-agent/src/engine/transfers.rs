//! Turns ranks' transfers to one node into RDMA writes and reads, and knows when they have landed.
//!
//! A write's completion says nothing about the target's memory, but a read's says that every
//! write before it on its rail has landed. So a run of writes is followed by a one-byte read,
//! and a transfer is done when each rail that it used has completed a read at or after its
//! last piece there.

use std::collections::VecDeque;

use transom_core::wire::{Malformed, TransferCommand};
use transom_core::{Keys, MAX_RAILS, NodeId, RemoteAddr};
use transom_fabric::{Direction, Fabric, Transfer};

use super::Route;
use super::segments::Regions;

/// The smallest piece that is worth a rail of its own.
const MIN_STRIPE: usize = 32 << 10;
/// A link with this many transfers unfinished takes no more.
const CONGESTED: usize = 4096;

/// Who is waiting for a transfer: a rank's party, and its number for the stream.
pub(super) type Waiter = (usize, u32);

struct Job {
    waiter: Waiter,
    direction: Direction,
    local: Regions,
    offset: usize,
    len: usize,
    remote: Keys,
    /// How much of the link's byte stream was queued before it.
    behind: u64,
    /// The bytes posted so far.
    posted: usize,
    /// By route: the number of its last piece there.
    last_piece: [u64; MAX_RAILS],
}

/// The work posted on one route, numbered from 1.
#[derive(Default)]
struct Lane {
    posted: u64,
    completed: u64,
    /// The numbers of the reads that have not completed.
    reads: VecDeque<u64>,
    /// Everything up to this number has landed.
    landed: u64,
    /// A byte of the last piece, if that was a write.
    unproved: Option<RemoteAddr>,
}

impl Lane {
    fn post(&mut self, peer: NodeId, fabric: &mut dyn Fabric, transfer: &Transfer) -> bool {
        if !fabric.post(peer, transfer) {
            return false;
        }
        self.posted += 1;
        self.unproved = (transfer.direction == Direction::Write).then_some(transfer.remote);
        self.reads.extend(self.unproved.is_none().then_some(self.posted));
        true
    }
}

#[derive(Default)]
pub(super) struct Transfers {
    jobs: VecDeque<Job>,
    /// How many of the jobs are wholly posted.
    posted: usize,
    lanes: [Lane; MAX_RAILS],
    /// The route for the next stripe.
    turn: usize,
}

impl Transfers {
    pub fn is_congested(&self) -> bool {
        self.jobs.len() >= CONGESTED
    }

    pub fn waiters(&self) -> impl Iterator<Item = Waiter> {
        self.jobs.iter().map(|job| job.waiter)
    }

    pub fn has_work(&self) -> bool {
        self.posted < self.jobs.len() || self.lanes.iter().any(|lane| lane.unproved.is_some())
    }

    pub fn add(
        &mut self,
        party: usize,
        direction: Direction,
        command: &TransferCommand,
        local: Regions,
        behind: u64,
    ) -> Result<(), Malformed> {
        let (offset, len) = (command.local.offset as usize, command.len as usize);
        if len == 0 || local.iter().any(|region| region.segment.range(offset, len).is_none()) {
            return Err(Malformed("a transfer outside its segment"));
        }
        let (waiter, remote) = ((party, command.stream), command.remote);
        let last_piece = Default::default();
        let job =
            Job { waiter, direction, local, offset, len, remote, behind, posted: 0, last_piece };
        self.jobs.push_back(job);
        Ok(())
    }

    /// Posts what the fabrics will take, and returns whether they took any. The reads that
    /// prove writes land in `scratch`. A transfer follows the stream bytes that were queued before
    /// it, of which `sent` have gone, so that a fabric that keeps order keeps the ranks' order.
    pub fn post(
        &mut self,
        peer: NodeId,
        routes: &[Route],
        fabrics: &mut [Box<dyn Fabric>],
        scratch: &Regions,
        sent: u64,
    ) -> bool {
        let total = |lanes: &[Lane]| lanes.iter().map(|lane| lane.posted).sum::<u64>();
        let before = total(&self.lanes);
        // Proof that is overdue goes first, or steady writes would keep it out for ever.
        self.prove(peer, routes, fabrics, scratch);
        while self.jobs.get(self.posted).is_some_and(|job| job.behind <= sent)
            && self.post_piece(peer, routes, fabrics)
        {}
        self.prove(peer, routes, fabrics, scratch);
        total(&self.lanes) > before
    }

    fn post_piece(
        &mut self,
        peer: NodeId,
        routes: &[Route],
        fabrics: &mut [Box<dyn Fabric>],
    ) -> bool {
        let Some(job) = self.jobs.get_mut(self.posted) else { return false };
        let index = if job.len < MIN_STRIPE { 0 } else { self.turn % routes.len() };
        let Route { ours, theirs } = routes[index];
        let stripe = job.len.div_ceil(routes.len()).max(MIN_STRIPE);
        let piece = Transfer {
            direction: job.direction,
            local: job.local[ours].clone(),
            offset: job.offset + job.posted,
            len: (job.len - job.posted).min(stripe).min(fabrics[ours].limits().max_transfer),
            remote: job.remote[theirs].offset(job.posted as u64),
        };
        if !self.lanes[index].post(peer, &mut *fabrics[ours], &piece) {
            return false;
        }
        job.last_piece[index] = self.lanes[index].posted;
        job.posted += piece.len;
        self.posted += usize::from(job.posted == job.len);
        self.turn = index + 1;
        true
    }

    fn prove(
        &mut self,
        peer: NodeId,
        routes: &[Route],
        fabrics: &mut [Box<dyn Fabric>],
        scratch: &Regions,
    ) {
        for (lane, route) in self.lanes.iter_mut().zip(routes) {
            if let Some(remote) = lane.unproved {
                let local = scratch[route.ours].clone();
                let proof =
                    Transfer { direction: Direction::Read, local, offset: 0, len: 1, remote };
                lane.post(peer, &mut *fabrics[route.ours], &proof);
            }
        }
    }

    /// Notes `count` completions on a route, and reports the transfers that are done, in order.
    pub fn complete(&mut self, route: usize, count: usize, mut done: impl FnMut(Waiter)) {
        let lane = &mut self.lanes[route];
        lane.completed += count as u64;
        while let Some(read) = lane.reads.pop_front_if(|read| *read <= lane.completed) {
            lane.landed = read;
        }
        let landed = |job: &mut Job| {
            job.posted == job.len
                && job.last_piece.iter().zip(&self.lanes).all(|(&last, lane)| last <= lane.landed)
        };
        while let Some(job) = self.jobs.pop_front_if(landed) {
            self.posted -= 1;
            done(job.waiter);
        }
    }
}
