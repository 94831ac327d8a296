//! The agent's listening sockets: claiming them, passing them on, and clearing up.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use transom_proto::frame::malformed;
use transom_proto::{Session, SessionError, socket_address};

use crate::{Config, StartError};

/// The listeners that pass from one agent to the next.
pub(crate) struct Sockets {
    pub ranks: UnixListener,
    pub peers: TcpListener,
    pub metrics: Option<TcpListener>,
}

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener, StartError> {
    let failed = |reason| StartError::Listen { address: address.to_string(), reason };
    let listener = TcpListener::bind(address).map_err(failed)?;
    // Every node of a job calls at once. The kernel cuts this down to its own limit.
    rustix::net::listen(&listener, i32::MAX).map_err(|errno| failed(errno.into()))?;
    Ok(listener)
}

impl Sockets {
    /// Opens every socket afresh.
    pub fn bind(config: &Config) -> Result<Self, StartError> {
        config.peer_address()?;
        let ranks = claim(&config.socket)?;
        Self::around(ranks, config).inspect_err(|_| unlink(&config.socket))
    }

    /// Opens the sockets other than `ranks`.
    pub fn around(ranks: UnixListener, config: &Config) -> Result<Self, StartError> {
        let peers = listen(config.peer_address()?)?;
        Ok(Self { ranks, peers, metrics: config.metrics.map(listen).transpose()? })
    }

    /// Takes the sockets of the running agent, or opens them if none runs.
    pub fn take_over(config: &Config) -> Result<Self, StartError> {
        let peers = config.peer_address()?;
        let old = match Session::connect(&config.socket) {
            Err(SessionError::Unreachable { .. }) => return Self::bind(config),
            old => old.map_err(StartError::Upgrade)?,
        };
        // Whatever can fail is tried first, since the old agent does not take its sockets back.
        let fresh = |address| match listen(address) {
            Err(StartError::Listen { reason, .. }) if reason.kind() == ErrorKind::AddrInUse => {
                Ok(None)
            }
            outcome => outcome.map(Some),
        };
        let (new_peers, new_metrics) = (fresh(peers)?, config.metrics.map(fresh).transpose()?);
        let mut fds = old.take_over().map_err(StartError::Upgrade)?.into_iter();
        let ranks = fds.next().ok_or(StartError::Upgrade(malformed("no socket came").into()))?;
        let mut passed: Vec<_> = fds.map(TcpListener::from).collect();
        let mut choose = |new: Option<TcpListener>, address: SocketAddr| {
            let same = |old: &TcpListener| old.local_addr().is_ok_and(|at| at == address);
            let kept = passed.iter().position(same).map(|at| passed.swap_remove(at));
            new.or(kept).map_or_else(|| listen(address), Ok)
        };
        let peers = choose(new_peers, peers)?;
        let metrics = config.metrics.map(|at| choose(new_metrics.flatten(), at)).transpose()?;
        Ok(Self { ranks: ranks.into(), peers, metrics })
    }

    /// Copies of the descriptors, in the order that [`Sockets::take_over`] expects.
    pub fn duplicate(&self) -> io::Result<Vec<OwnedFd>> {
        let all = [self.ranks.as_fd(), self.peers.as_fd()].into_iter();
        all.chain(self.metrics.as_ref().map(AsFd::as_fd))
            .map(|fd| fd.try_clone_to_owned())
            .collect()
    }
}

/// Binds `socket` for every user, in place of one that a dead agent left.
fn claim(socket: &str) -> Result<UnixListener, StartError> {
    let bind = || {
        if socket.starts_with('@') {
            return UnixListener::bind_addr(&socket_address(socket)?);
        }
        let folder = Path::new(socket).parent().filter(|folder| !folder.is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // Of two agents that start together, the second must not take the first's for stale.
        let lock = File::open(folder)?;
        lock.lock()?;
        if let Ok(found) = fs::symlink_metadata(socket) {
            if !found.file_type().is_socket() {
                return Err(io::Error::other("something other than a socket is there"));
            }
            if UnixStream::connect(socket).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
            {
                fs::remove_file(socket)?;
            }
        }
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        Ok(listener)
    };
    bind().map_err(|reason| match reason.kind() {
        ErrorKind::AddrInUse => StartError::InUse(socket.into()),
        _ => StartError::Listen { address: socket.into(), reason },
    })
}

/// Removes the file of a socket that this agent still listens on.
pub(crate) fn unlink(socket: &str) {
    if !socket.starts_with('@') {
        // A file that cannot be removed is replaced by the next agent.
        let _ = fs::remove_file(socket);
    }
}
