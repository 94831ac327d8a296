//! A rank's connection to the agent of its node.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::thread::{CpuSet, sched_getaffinity};
use transom_core::{Keys, NodeId, Rank, RemoteAddr, SegmentId};

use crate::frame::{MAX_FDS, Reader, Writer, malformed};
use crate::local::{self, reply, request};
use crate::{MAX_REPLY, SessionError, Ticket, Versions, private, status};

/// Where the system agent listens unless told otherwise.
pub const SYSTEM_SOCKET: &str = "/run/transom/agent.sock";

/// In place of an agent's socket, asks for a private agent even if a system one runs.
pub const PRIVATE: &str = "private";

const WELCOME_TIMEOUT: Duration = Duration::from_secs(60);
/// How often to try a private agent that was just starting or just ending.
const PRIVATE_ATTEMPTS: u32 = 8;

/// The address of a socket given as a path, or as `@` and an abstract name.
pub fn socket_address(socket: &str) -> io::Result<SocketAddr> {
    match socket.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(socket),
    }
}

/// What a rank learns once its job is whole.
#[derive(Debug)]
pub struct Joined {
    /// The node of each rank.
    pub nodes: Vec<NodeId>,
    /// For each node, whether this one reaches it by verbs or ofi rather than tcp.
    pub rdma: Vec<bool>,
    /// The job's shared page on this node.
    pub board: OwnedFd,
    /// The eventfd that wakes this node's engine.
    pub wake: OwnedFd,
}

/// A connection to an agent. Calls block, and take turns if several threads make them.
/// Dropping a session that has joined a job and not left it marks its rank as lost.
#[derive(Debug)]
pub struct Session {
    stream: UnixStream,
    /// Held from a request until its reply.
    reader: Mutex<Reader>,
    address: String,
    /// The agent was started by a rank of this job.
    private: bool,
    closed: AtomicBool,
}

impl Session {
    /// Connects to the agent that `ticket` names, else to the system agent, else to a
    /// private one, which it starts if no other rank has.
    pub fn open(ticket: &Ticket) -> Result<Self, SessionError> {
        if let Some(socket) = ticket.agent.as_ref().filter(|socket| *socket != PRIVATE) {
            return Self::connect(socket);
        }
        if ticket.node.is_none()
            && ticket.agent.is_none()
            && let Some(session) = Self::system()?
        {
            return Ok(session);
        }
        let mut attempt = 1;
        loop {
            match private::connect(ticket).and_then(Self::greet) {
                Err(SessionError::AgentLost(error))
                    if attempt < PRIVATE_ATTEMPTS && error.kind() != ErrorKind::TimedOut =>
                {
                    thread::sleep(Duration::from_millis(1 << attempt));
                    attempt += 1;
                }
                outcome => return outcome.map(|session| Self { private: true, ..session }),
            }
        }
    }

    /// Connects to the agent at [`SYSTEM_SOCKET`], or returns `None` if none runs there.
    pub fn system() -> Result<Option<Self>, SessionError> {
        match Self::connect(SYSTEM_SOCKET) {
            Err(SessionError::Unreachable { source, .. })
                if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Connects to the agent at `socket`: a path, or `@` and an abstract name.
    pub fn connect(socket: &str) -> Result<Self, SessionError> {
        let stream = socket_address(socket).and_then(|at| UnixStream::connect_addr(&at));
        let unreachable = |source| SessionError::Unreachable { socket: socket.into(), source };
        Self::greet(stream.map_err(unreachable)?)
    }

    /// Connects to one of this user's private agents, from [`private::sockets`].
    pub fn connect_private(socket: &str) -> Result<Self, SessionError> {
        Self::greet(private::reach(socket)?)
    }

    /// Opens a session on a connection that has been made already.
    pub fn greet(stream: UnixStream) -> Result<Self, SessionError> {
        // An agent that turns us away may close first. Its reason can still be read.
        let _ = Writer::new(&local::Hello { versions: Some(Versions::OURS) }, &[]).write(&stream);
        let mut reader = Reader::new(MAX_REPLY, MAX_FDS);
        stream.set_read_timeout(Some(WELCOME_TIMEOUT))?;
        let (welcome, _) = reader.read::<local::Welcome>(&stream).map_err(|error| {
            let silent = format!("it has not answered in {WELCOME_TIMEOUT:?}");
            let timed_out = error.kind() == ErrorKind::WouldBlock;
            if timed_out { io::Error::new(ErrorKind::TimedOut, silent) } else { error }
        })?;
        stream.set_read_timeout(None)?;
        Versions::agree(welcome.versions)?;
        if let Some(refusal) = welcome.refusal {
            return Err(refusal.into());
        }
        Ok(Self {
            stream,
            reader: reader.into(),
            address: welcome.address,
            private: false,
            closed: false.into(),
        })
    }

    /// Where other agents reach this one. Rank 0's is the job's [`Ticket::root`].
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Takes this rank's place in the job, and waits until every rank has done so.
    pub fn join(&self, ticket: &Ticket) -> Result<Joined, SessionError> {
        let mut join = local::Join::from(ticket);
        if self.private
            && let Some((host, port)) = private::root(ticket)
        {
            join.root = format!("[{host}]:{port}");
        }
        let allowed = sched_getaffinity(None).unwrap_or_default();
        join.cpus = (0..CpuSet::MAX_CPU as u32).filter(|&cpu| allowed.is_set(cpu as _)).collect();
        let pidfd = pidfd_open(getpid(), PidfdFlags::empty()).ok();
        let pidfd = pidfd.as_ref().map(AsFd::as_fd);
        let (reply, fds) = self.call(request::Body::Join(join), pidfd.as_slice())?;
        let (reply::Body::Joined(joined), Ok([board, wake])) = (reply, <[_; 2]>::try_from(fds))
        else {
            return Err(unexpected());
        };
        let nodes = joined.nodes.into_iter().map(NodeId).collect();
        Ok(Joined { nodes, rdma: joined.rdma, board, wake })
    }

    /// For launchers: says that `ticket`'s process has ended, so that ranks that would wait
    /// for it to join get an error instead. This must be the agent at the job's root.
    /// Returns the rank that the running job lost first, if it has lost any.
    pub fn report_exit(&self, ticket: &Ticket) -> Result<Option<Rank>, SessionError> {
        let (reply, _) = self.call(request::Body::Absent(ticket.into()), &[])?;
        Ok(if let reply::Body::FirstLost(rank) = reply { Some(Rank(rank)) } else { None })
    }

    /// For a new agent: makes this one finish its jobs and accept no more, and returns its
    /// listening sockets.
    pub fn take_over(&self) -> Result<Vec<OwnedFd>, SessionError> {
        Ok(self.call(request::Body::Upgrade(local::Done {}), &[])?.1)
    }

    /// This user's jobs that have ranks on the agent's node, or for root all users' jobs.
    pub fn status(&self) -> Result<status::Jobs, SessionError> {
        let (reply, _) = self.call(request::Body::Status(local::Done {}), &[])?;
        if let reply::Body::Jobs(jobs) = reply { Ok(jobs) } else { Err(unexpected()) }
    }

    /// Opens a sealed segment to the job: to ranks on this node through [`Session::fetch`],
    /// and to other nodes by the keys.
    pub fn share(&self, segment: BorrowedFd<'_>) -> Result<(SegmentId, Keys), SessionError> {
        let (reply, _) = self.call(request::Body::Share(local::Share {}), &[segment])?;
        let reply::Body::Shared(shared) = reply else { return Err(unexpected()) };
        let mut keys = Keys::default();
        for (slot, key) in keys.iter_mut().zip(shared.keys) {
            *slot = RemoteAddr { addr: key.addr, key: key.key };
        }
        Ok((SegmentId(shared.segment), keys))
    }

    /// The descriptors of segments that ranks of this job have shared on this node.
    pub fn fetch(&self, segments: &[SegmentId]) -> Result<Vec<OwnedFd>, SessionError> {
        let mut all = Vec::with_capacity(segments.len());
        for some in segments.chunks(MAX_FDS) {
            let fetch = local::Fetch { segments: some.iter().map(|id| id.0).collect() };
            all.extend(self.call(request::Body::Fetch(fetch), &[])?.1);
        }
        if all.len() == segments.len() { Ok(all) } else { Err(unexpected()) }
    }

    /// Withdraws a shared segment. Ranks that have mapped it keep their mappings.
    pub fn release(&self, segment: SegmentId) -> Result<(), SessionError> {
        self.call(request::Body::Release(local::Release { segment: segment.0 }), &[]).map(drop)
    }

    /// Ends the session after the job's last barrier, so that the rank does not count as lost.
    pub fn leave(&self) -> Result<(), SessionError> {
        self.closed.store(true, Ordering::SeqCst);
        let outcome = self.call(request::Body::Leave(local::Leave { linger: self.private }), &[]);
        self.close();
        outcome.map(drop)
    }

    /// Hangs up, which interrupts any call. A rank that has not left counts as lost.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        // Fails only if the connection has already ended.
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// Blocks until the session ends, and returns whether the agent ended it rather than
    /// [`Session::leave`] or [`Session::close`]. Other calls go on meanwhile.
    pub fn wait_for_hangup(&self) -> bool {
        while poll(&mut [PollFd::new(&self.stream, PollFlags::RDHUP)], None).is_err() {}
        !self.closed.load(Ordering::SeqCst)
    }

    fn call(
        &self,
        body: request::Body,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(reply::Body, Vec<OwnedFd>), SessionError> {
        let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        let sent = Writer::new(&local::Request { body: Some(body) }, fds).write(&self.stream);
        let reply = sent.and_then(|()| reader.read::<local::Reply>(&self.stream));
        // After half a frame, later replies could not be told apart.
        let (reply, fds) = reply.inspect_err(|_| drop(self.stream.shutdown(Shutdown::Both)))?;
        match reply.body.ok_or_else(unexpected)? {
            reply::Body::Refusal(refusal) => Err(refusal.into()),
            body => Ok((body, fds)),
        }
    }
}

fn unexpected() -> SessionError {
    malformed("its reply does not fit the request").into()
}

impl From<&Ticket> for local::Join {
    fn from(ticket: &Ticket) -> Self {
        Self {
            job: ticket.job.clone(),
            secret: ticket.secret.clone(),
            rank: ticket.rank.0,
            size: ticket.size,
            root: ticket.root.clone().unwrap_or_default(),
            fabric: ticket.fabric.clone().unwrap_or_default(),
            cpus: Vec::new(),
        }
    }
}
