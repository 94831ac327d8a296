//! Agents on loopback, and the ranks of jobs among them.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use transom_agent::{Agent, Config, Running};
use transom_core::{Loss, Rank};
use transom_proto::{Cause, Joined, Session, SessionError, Ticket};
use transom_shm::Board;

/// Defaults, on a socket that no other agent has.
pub fn config() -> Config {
    let socket = format!("@transom-test-{}", Ticket::random_secret());
    Config { socket, join_timeout: Duration::from_secs(40), ..Config::default() }
}

pub fn start(config: Config) -> Running {
    Agent::bind(config).unwrap().spawn().unwrap()
}

pub fn agents<const N: usize>() -> [Running; N] {
    std::array::from_fn(|_| start(config()))
}

/// The tickets of a new job, given each rank's agent.
pub fn tickets(places: &[&Running]) -> Vec<Ticket> {
    let job = Ticket {
        job: "test".into(),
        secret: Ticket::random_secret(),
        size: places.len() as u32,
        root: Some(places[0].address()),
        ..Ticket::default()
    };
    let ticket = |(rank, agent): (u32, &&Running)| Ticket {
        rank: Rank(rank),
        agent: Some(agent.socket().into()),
        ..job.clone()
    };
    (0..).zip(places).map(ticket).collect()
}

#[derive(Debug)]
pub struct Member {
    pub session: Session,
    pub joined: Joined,
    pub board: Board,
}

impl Member {
    pub fn join(ticket: &Ticket) -> Result<Self, SessionError> {
        let session = Session::open(ticket)?;
        let joined = session.join(ticket)?;
        let here = |rank: &Rank| joined.nodes[rank.index()] == joined.nodes[ticket.rank.index()];
        let locals: Vec<_> = (0..ticket.size).map(Rank).filter(here).collect();
        let wake = joined.wake.try_clone().unwrap();
        let board = Board::open(joined.board.as_fd(), wake, ticket.size, &locals).unwrap();
        Ok(Self { session, joined, board })
    }

    /// Waits until this rank's node knows that `rank` is lost.
    pub fn loss_of(&self, rank: u32) -> Loss {
        eventually(|| self.board.loss(Rank(rank)).is_some());
        self.board.loss(Rank(rank)).unwrap()
    }
}

/// Does `work` on all at once.
pub fn on_each<T: Sync, R: Send>(all: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = all.iter().map(|one| scope.spawn(|| work(one))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn try_join(tickets: &[Ticket]) -> Vec<Result<Member, SessionError>> {
    on_each(tickets, Member::join)
}

pub fn join<const N: usize>(tickets: &[Ticket]) -> [Member; N] {
    let members: Vec<_> = try_join(tickets).into_iter().map(Result::unwrap).collect();
    members.try_into().unwrap()
}

pub fn job<const N: usize>(places: [&Running; N]) -> [Member; N] {
    join(&tickets(&places))
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, SessionError>, expected: Cause, words: &str) {
    match outcome.map(drop) {
        Err(SessionError::Refused { cause, reason }) if cause == expected => {
            assert!(reason.contains(words), "{reason:?} lacks {words:?}");
        }
        other => panic!("expected {expected:?}, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_all_refused(tickets: &[Ticket], expected: Cause, words: &str) {
    for outcome in try_join(tickets) {
        assert_refused(outcome, expected, words);
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The value of one series, or 0 if the agent does not show it.
pub fn metric(agent: &Running, series: &str) -> u64 {
    let text = agent.metrics();
    text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0)
}

pub fn held(agent: &Running, resource: &str) -> u64 {
    metric(agent, &format!("transom_resources_held{{resource=\"{resource}\"}}"))
}

/// Waits until the agent holds nothing for anyone.
#[track_caller]
pub fn assert_releases_everything(agent: &Running) {
    let resources = ["pinned-bytes", "heap-bytes", "segments", "connections", "jobs"];
    eventually(|| resources.iter().all(|resource| held(agent, resource) == 0));
}
