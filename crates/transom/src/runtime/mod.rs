//! Everything that one process keeps for one job.

mod mail;
mod report;
mod threads;
mod wait;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::os::fd::AsFd;
use transom_core::{Loss, NodeId, Path, Rank};
use transom_proto::{Session, Ticket};
use transom_shm::{Board, BriefLock, Counters, Notices, WaitKind};
pub(crate) use wait::{STALL, Wait};

use crate::endpoint::{Endpoint, StreamId};
use crate::memory::Heap;
use crate::{Error, Result};

/// Called now and then by every wait.
pub(crate) type IdleHook = Box<dyn Fn() + Send + Sync>;

pub(crate) struct Runtime {
    pub rank: Rank,
    /// The node of each rank.
    pub nodes: Vec<NodeId>,
    /// By node: whether an RDMA fabric reaches it.
    rdma: Vec<bool>,
    pub board: Board,
    pub party: usize,
    pub counters: Counters,
    pub notices: Notices,
    pub heap: Heap,
    pub endpoint: BriefLock<Endpoint>,
    pub check_races: bool,
    pub idle_hook: OnceLock<IdleHook>,
    /// Memory that the failure of a collective left in doubt: others may still reach it.
    pub quarantine: Mutex<Vec<Box<dyn Send>>>,
    /// `None` for a program that was started alone.
    session: Option<Arc<Session>>,
    mailboxes: Mutex<FxHashMap<Rank, StreamId>>,
    serials: AtomicU32,
    /// How many losses have been noticed, and when the last was.
    noticed: Mutex<(u32, Instant)>,
    service: std::sync::Once,
    stopped: AtomicBool,
}

/// Whether `TRANSOM_CHECK` asks for the race checker.
fn check_races() -> Result<bool> {
    match std::env::var("TRANSOM_CHECK").unwrap_or_default().trim() {
        "" => Ok(false),
        check if check.eq_ignore_ascii_case("races") => Ok(true),
        check => {
            Err(Error::invalid(format!("TRANSOM_CHECK is {check:?}; the only check is \"races\"")))
        }
    }
}

impl Runtime {
    /// The runtime of a job of one rank, which needs no agent.
    pub fn alone() -> Result<Arc<Self>> {
        let (board, _) = Board::create(1, &[Rank(0)])?;
        Self::new(Rank(0), vec![NodeId(0)], vec![false], board, None)
    }

    pub fn join(ticket: &Ticket, session: Session) -> Result<Arc<Self>> {
        let joined = session.join(ticket)?;
        let here = joined.nodes[ticket.rank.index()];
        let ranks = (0..ticket.size).map(Rank);
        let locals: Vec<_> = ranks.filter(|rank| joined.nodes[rank.index()] == here).collect();
        let board = Board::open(joined.board.as_fd(), joined.wake, ticket.size, &locals)?;
        let session = Arc::new(session);
        threads::watch(session.clone(), board.clone(), ticket.rank)?;
        Self::new(ticket.rank, joined.nodes, joined.rdma, board, Some(session))
    }

    fn new(
        rank: Rank,
        nodes: Vec<NodeId>,
        rdma: Vec<bool>,
        board: Board,
        session: Option<Arc<Session>>,
    ) -> Result<Arc<Self>> {
        let party = board.party(rank).expect("a rank is on its own node");
        report::at_exit(rank, board.counters(party));
        Ok(Arc::new(Self {
            rank,
            party,
            counters: board.counters(party),
            notices: board.notices(party),
            heap: Heap::new(session.clone(), board.ranks().len()),
            endpoint: BriefLock::new(Endpoint::new(&board, party, nodes.len())),
            check_races: check_races()?,
            idle_hook: OnceLock::new(),
            quarantine: Mutex::default(),
            mailboxes: Mutex::default(),
            serials: AtomicU32::new(1),
            noticed: Mutex::new((0, Instant::now())),
            service: std::sync::Once::new(),
            stopped: AtomicBool::new(false),
            nodes,
            rdma,
            board,
            session,
        }))
    }

    /// A number for a window or a group, never 0 and never used before by this rank.
    pub fn serial(&self) -> u32 {
        self.serials.fetch_add(1, Relaxed)
    }

    /// The node of a rank of the job.
    #[inline]
    pub fn node_of(&self, rank: Rank) -> NodeId {
        self.nodes[rank.index()]
    }

    /// Whether a rank of the job is on this node.
    #[inline]
    pub fn is_near(&self, rank: Rank) -> bool {
        self.node_of(rank) == self.node_of(self.rank)
    }

    /// What batches to a rank of the job count as.
    pub fn batch_path(&self, rank: Rank) -> Path {
        match (self.is_near(rank), self.rdma[self.node_of(rank).index()]) {
            (true, _) => Path::Inbox,
            (false, true) => Path::RdmaBatch,
            (false, false) => Path::Tcp,
        }
    }

    /// Sends the agent a bind or an unbind, and waits until it has taken effect.
    pub fn bind(&self, message: &[u8]) -> Result<()> {
        let number = self.endpoint.lock().outbound.bind(message);
        self.wait(Wait::on(WaitKind::Collective, &[]), |endpoint| {
            endpoint.outbound.is_bound(number).then_some(())
        })
    }

    /// Ends this rank's part in the job. Unless `clean`, the others are told that it is lost.
    pub fn leave(&self, clean: bool) {
        self.stop_service();
        match &self.session {
            // If the agent is gone there is nobody to tell.
            Some(session) if clean => _ = session.leave(),
            Some(session) => session.close(),
            None => {}
        }
        if !clean {
            self.board.mark_lost(self.rank, Loss::Exited);
        }
    }
}
