//! An agent's life: it opens its sockets, accepts connections, and drains.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use transom_core::NodeId;
use transom_proto::Ticket;
use transom_proto::frame::malformed;

use crate::coordinator::{self, Origin};
use crate::devices::survey;
use crate::job::Command;
use crate::link::{Link, Wire};
use crate::metrics::Metrics;
use crate::quota::Ledger;
use crate::sockets::{self, Sockets};
use crate::state::{HANDSHAKE_TIMEOUT, Stage, State, Tag};
use crate::{Config, StartError, client, http};

/// The most connections at once on each port that have not yet proved that they have the key.
const MAX_STRANGERS: usize = 512;
const MAX_SCRAPERS: usize = 64;

/// An agent whose sockets are open. Connections wait until it serves.
pub struct Agent {
    state: Arc<State>,
    regroup: TcpListener,
}

impl Agent {
    /// A system agent, which serves every user.
    pub fn bind(config: Config) -> Result<Self, StartError> {
        Self::new(Sockets::bind(&config)?, config, false)
    }

    /// A system agent that takes the sockets of the running one, which finishes its jobs.
    pub fn take_over(config: Config) -> Result<Self, StartError> {
        Self::new(Sockets::take_over(&config)?, config, false)
    }

    /// An agent that serves this user alone on `socket`, and ends once its clients have come
    /// and gone.
    pub fn private(config: Config, socket: UnixListener) -> Result<Self, StartError> {
        Self::new(Sockets::around(socket, &config)?, config, true)
    }

    fn new(sockets: Sockets, config: Config, private: bool) -> Result<Self, StartError> {
        let listen = sockets.peers.local_addr().map_err(StartError::Os)?;
        let regroup = sockets::listen(SocketAddr::new(listen.ip(), 0))?;
        let state = State {
            private,
            instance: u64::from_str_radix(&Ticket::random_secret()[..16], 16).expect("hex digits"),
            salt: Ticket::random_secret(),
            listen,
            regroup_port: regroup.local_addr().map_err(StartError::Os)?.port(),
            sockets: Mutex::new(Some(sockets)),
            stage: watch::Sender::new(Stage::Serving),
            work: watch::Sender::new(()),
            clients: watch::Sender::new(()),
            jobs: Mutex::default(),
            coordinators: Default::default(),
            ledger: Ledger::new(config.quotas),
            metrics: Metrics::new(&config.node_name),
            config,
        };
        Ok(Self { state: Arc::new(state), regroup })
    }

    /// Where metrics are served, with the port that the kernel chose.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.state.sockets.lock().as_ref()?.metrics.as_ref()?.local_addr().ok()
    }

    /// Follows the agent through its life.
    pub fn stage(&self) -> watch::Receiver<Stage> {
        self.state.stage.subscribe()
    }

    /// Serves until `drain` completes or a new agent takes over, and then until the last job
    /// has ended. It needs a current-thread runtime, whose end ends whatever still runs.
    pub async fn serve(self, drain: impl Future<Output = ()>) -> Result<(), StartError> {
        let (state, metrics) = (&self.state, self.metrics_address().map(|at| at.to_string()));
        let fds = state.sockets.lock().as_ref().expect("not yet passed on").duplicate();
        let mut fds = fds.map_err(StartError::Os)?.into_iter();
        let ranks = UnixListener::from(fds.next().expect("the ranks' socket"));
        let ranks = ranks.set_nonblocking(true).and(tokio::net::UnixListener::from_std(ranks));
        let ranks = ranks.map_err(StartError::Os)?;
        let peers = fds.next().expect("the peers' socket").into();
        let regroup = self.regroup.try_clone().map_err(StartError::Os)?;
        info!(socket = state.config.socket, peers = state.address(), metrics, "serving");

        let devices = state.config.devices.clone();
        if !state.private && !devices.installed().is_empty() {
            // The operator should hear of unusable devices now, and not from the first job.
            let ip = state.fixed_ip().unwrap_or(Ipv4Addr::LOCALHOST.into());
            tokio::task::spawn_blocking(move || drop(survey(&*devices, None, ip)));
        }

        let (first, has_served) = oneshot::channel();
        let accept_ranks = async {
            let mut first = Some(first);
            loop {
                let (stream, _) = retry(|| ranks.accept()).await;
                tokio::spawn(client::serve(state.clone(), stream, state.clients.subscribe()));
                first.take().map(|first| first.send(()));
            }
        };
        let accept_scrapers = async {
            let Some(fd) = fds.next() else { return Ok(()) };
            accept(state, fd.into(), MAX_SCRAPERS, http::serve).await
        };
        let until_replaced = async {
            let accept_peers = accept(state, peers, MAX_STRANGERS, serve_peer);
            let mut stage = state.stage.subscribe();
            tokio::select! {
                biased;
                _ = stage.wait_for(|stage| *stage == Stage::Replaced) => {}
                Err(error) = accept_peers => return error,
                Err(error) = accept_scrapers => return error,
                () = accept_ranks => {}
            }
            std::future::pending().await
        };
        let until_drained = async {
            let mut stage = state.stage.subscribe();
            tokio::select! {
                () = drain => state.advance(Stage::Draining),
                _ = stage.wait_for(|stage| *stage != Stage::Serving) => {}
            }
            state.work.closed().await;
        };
        let until_unused = async {
            let _ = has_served.await;
            while !(state.clients.is_closed() && state.work.is_closed()) {
                state.clients.closed().await;
                state.work.closed().await;
            }
        };
        tokio::select! {
            error = until_replaced => Err(StartError::Os(error)),
            Err(error) = accept(state, regroup, MAX_STRANGERS, serve_peer) => {
                Err(StartError::Os(error))
            }
            () = until_drained => Ok(()),
            () = until_unused, if state.private => Ok(()),
        }
    }

    /// Serves on a thread of its own.
    pub fn spawn(self) -> Result<Running, StartError> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(StartError::Os)?;
        let state = self.state.clone();
        let (stop, stopped) = oneshot::channel::<()>();
        let thread = thread::Builder::new().name("transom-agent".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    outcome = self.serve(std::future::pending()) => outcome,
                    _ = stopped => Ok(()),
                }
            })
        });
        Ok(Running { state, stop: Some(stop), thread: Some(thread.map_err(StartError::Os)?) })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(_still_ours) = self.state.sockets.lock().take()
            && !self.state.private
        {
            sockets::unlink(&self.state.config.socket);
        }
    }
}

/// An agent on its own thread. Dropping this ends it at once, as a crash would.
pub struct Running {
    state: Arc<State>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<(), StartError>>>,
}

impl Running {
    /// Where ranks reach it.
    pub fn socket(&self) -> &str {
        &self.state.config.socket
    }

    /// Where other agents reach it.
    pub fn address(&self) -> String {
        self.state.address()
    }

    /// What `/metrics` would show.
    pub fn metrics(&self) -> String {
        self.state.metrics.render(&self.state.ledger)
    }

    /// Makes it refuse new jobs, and end with the last one.
    pub fn drain(&self) {
        self.state.advance(Stage::Draining);
    }

    /// Whether it has ended.
    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(Ok(Err(error))) = self.thread.take().map(JoinHandle::join) {
            warn!("{error}");
        }
    }
}

/// Accepts a connection, and waits out a lack of descriptors.
async fn retry<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Runs `serve` on each connection, while fewer than `limit` of them hold their permit.
async fn accept<F: Future<Output = ()> + Send + 'static>(
    state: &Arc<State>,
    listener: TcpListener,
    limit: usize,
    serve: fn(Arc<State>, TcpStream, OwnedSemaphorePermit) -> F,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let permits = Arc::new(Semaphore::new(limit));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = retry(|| listener.accept()).await;
        tokio::spawn(serve(state.clone(), stream, permit));
    }
    Ok(())
}

/// Authenticates another agent, and hands its link to the job that it calls for.
async fn serve_peer(state: Arc<State>, stream: TcpStream, stranger: OwnedSemaphorePermit) {
    let (Ok(ours), Ok(theirs)) = (stream.local_addr(), stream.peer_addr()) else { return };
    let handshake = async {
        let (wire, attach) = timeout(HANDSHAKE_TIMEOUT, Wire::accept(&state, stream)).await??;
        let tag = Tag::try_from(&*attach.job).map_err(malformed)?;
        io::Result::Ok((wire, tag, attach.rejoin))
    };
    let (wire, tag, rejoin) = match handshake.await {
        Ok(accepted) => accepted,
        Err(error) => return state.metrics.dropped("peer", &theirs.to_string(), &error),
    };
    // Without a key the handshake proves nothing, so the caller stays a stranger.
    let _stranger = state.config.key.is_none().then_some(stranger);
    if wire.peer.instance == state.instance {
        // One of our own jobs has just learnt that its root is this agent.
        return;
    }
    let (near, far) = Link::pair();
    if let Some(node) = rejoin {
        let Some(job) = state.jobs.lock().get(&tag).cloned() else { return };
        let _ = job.send(Command::Rejoin(NodeId(node), near));
    } else {
        let (ours, theirs) = (ours.ip().to_canonical(), theirs.ip().to_canonical());
        coordinator::attach(&state, tag, near, Origin::Remote { ours, theirs });
    }
    wire.carry(state, far).await;
}
