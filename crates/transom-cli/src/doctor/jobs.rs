//! Real jobs, through the agents that a user's would have.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fmt, thread};

use anyhow::{Context, bail, ensure};
use transom::{Job, LockMode, Path, Rank};
use transom_agent::DEFAULT_PORT;
use transom_fabric::Kind;
use transom_proto::{Session, Ticket, split_root};

use super::{SIZE, pattern};

/// How long the other node's doctor has to turn up.
const PATIENCE: Duration = Duration::from_secs(120);

pub const TCP: &str = "TCP";

/// Runs a job of one rank, and returns where other agents reach its agent.
pub fn alone(agent: &str) -> anyhow::Result<String> {
    let (secret, agent) = (Ticket::random_secret(), Some(agent.into()));
    let ticket = Ticket {
        job: "doctor".into(),
        secret,
        size: 1,
        agent,
        one_host: true,
        ..Ticket::default()
    };
    let session = Session::open(&ticket)?;
    let address = session.address().into();
    exchange(&Job::join_with(&ticket, session)?)?;
    Ok(address)
}

/// What a job with another node came to.
pub struct Exchanged {
    peer: IpAddr,
    /// What carried the bytes.
    pub path: &'static str,
}

impl fmt::Display for Exchanged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a job wrote and read {SIZE} bytes on {} by {}", self.peer, self.path)
    }
}

/// Runs a job with the doctor at `peer`. The one with the lower address is rank 0.
pub fn with_peer(
    peer: &str,
    ours: Option<IpAddr>,
    agent: String,
    fabric: Option<Kind>,
) -> anyhow::Result<Exchanged> {
    let (host, port) = split_root(peer.trim());
    let found = (host, DEFAULT_PORT).to_socket_addrs().ok().and_then(|mut all| all.next());
    let found = found.with_context(|| format!("cannot find the host {host:?}; check its name"))?;
    let theirs = found.ip();
    let ours = ours.map_or_else(|| source_for(found), Ok)?;
    ensure!(ours != theirs, "{theirs} is this node; name the other one");

    let (first, second) = (ours.min(theirs), ours.max(theirs));
    let variable = |name| env::var(name).ok();
    let ticket = Ticket {
        job: format!("doctor {first} {second}"),
        secret: variable("TRANSOM_SECRET").unwrap_or_default(),
        rank: Rank((ours == second).into()),
        size: 2,
        root: Some(port.map_or(first.to_string(), |port| SocketAddr::new(first, port).to_string())),
        fabric: fabric.map(|kind| kind.name().into()),
        agent: Some(agent),
        node: variable("TRANSOM_NODE")
            .map(|n| n.parse())
            .transpose()
            .context("TRANSOM_NODE is not a number")?,
        one_host: false,
    };
    eprintln!("waiting for `transom doctor --peer {ours}` on {theirs}");
    let (joined, waited) = mpsc::channel();
    let session = Session::open(&ticket)?;
    thread::spawn(move || drop(joined.send(Job::join_with(&ticket, session))));
    let Ok(job) = waited.recv_timeout(PATIENCE) else {
        bail!(
            "no doctor joined from {theirs} in {PATIENCE:?}; run `transom doctor --peer {ours}` \
             there, and let the two nodes connect to each other's ports"
        );
    };
    let job = job?;
    exchange(&job)?;
    let path = match (job.traffic().on(Path::Tcp).bytes, fabric) {
        (1.., _) => TCP,
        // Its provider may well use sockets.
        (0, Some(Kind::Ofi)) => "libfabric",
        (0, _) => "RDMA",
    };
    Ok(Exchanged { peer: theirs, path })
}

/// The address from which this node would reach `peer`. Nothing is sent.
fn source_for(peer: SocketAddr) -> anyhow::Result<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(peer).with_context(|| format!("this node has no route to {}", peer.ip()))?;
    Ok(socket.local_addr()?.ip())
}

/// Puts a pattern to the next rank, reads it back, and checks what the last rank put here.
fn exchange(job: &Job) -> anyhow::Result<()> {
    let (window, next) = (job.allocate::<u8>(SIZE)?, job.neighbour(1));
    let (sent, mut back) = (pattern(job.rank().index()), vec![0; SIZE]);
    window.lock(next, LockMode::Exclusive, |epoch| {
        epoch.put(next, 0, &sent[..])?;
        epoch.flush(next)?;
        epoch.read(next, 0, &mut back[..])
    })?;
    job.barrier()?;
    let intact = back == sent && window.local().to_vec() == pattern(job.neighbour(-1).index());
    ensure!(intact, "the bytes changed on the way; check the devices and their drivers");
    Ok(window.free()?)
}
