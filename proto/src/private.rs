//! Starting an agent that serves one job.
//!
//! The agent's socket has an abstract name made from the job's secret. Whoever binds that
//! name starts the agent and hands it the socket, so the kernel holds the election, nobody
//! polls for readiness, and no file is left behind.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use blake2::{Blake2s256, Digest};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::{SessionError, Ticket, socket_address};

/// A hash of `parts` that reveals none of them, and differs for each `purpose`.
pub fn digest(purpose: &str, parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Blake2s256::new();
    for part in [purpose.as_bytes()].iter().chain(parts) {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

/// The socket of the private agent that serves `ticket`.
pub fn socket_name(ticket: &Ticket) -> String {
    let uid = geteuid().as_raw().to_le_bytes();
    let hash = digest("transom socket", &[&uid, ticket.job.as_bytes(), ticket.secret.as_bytes()]);
    let name = u128::from_le_bytes(*hash.first_chunk().expect("32 bytes"));
    format!("@transom-{name:032x}-{}", ticket.node.unwrap_or(0))
}

/// Claims the socket of `ticket`'s private agent, and returns the command that serves it.
/// The agent ends once its clients have come and gone.
pub fn command(binary: &Path, ticket: &Ticket) -> io::Result<Command> {
    let listener = UnixListener::bind_addr(&socket_address(&socket_name(ticket))?)?;
    let host = if ticket.one_host { "127.0.0.1" } else { "0.0.0.0" };
    let mut command = Command::new(binary);
    command.args(["agent", "--private", "--listen", &format!("{host}:0")]);
    if let Some(node) = ticket.node {
        command.args(["--device-index", &node.to_string()]);
    }
    command.env("TRANSOM_SECRET", &ticket.secret).env_remove("LD_PRELOAD");
    // In a group of its own, it outlasts a signal that is meant for the ranks.
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).process_group(0);
    Ok(command)
}

/// Connects to `ticket`'s private agent, after starting it if no other rank has.
pub(crate) fn connect(ticket: &Ticket) -> Result<UnixStream, SessionError> {
    let binary = binary();
    let socket = socket_name(ticket);
    let command = match command(&binary, ticket) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => None,
        claimed => Some(claimed?),
    };
    let stream = UnixStream::connect_addr(&socket_address(&socket)?)?;
    if let Some(mut command) = command {
        let mut agent = command.spawn().map_err(|source| SessionError::Spawn { binary, source })?;
        thread::Builder::new().name("transom-reaper".into()).spawn(move || agent.wait())?;
    }
    // Anyone may bind an abstract name, and the secret is for this user's agent alone.
    let owner = socket_peercred(&stream).map_err(io::Error::from)?.uid;
    if owner != geteuid() {
        let source = io::Error::other(format!("user {} holds that socket", owner.as_raw()));
        return Err(SessionError::Unreachable { socket, source });
    }
    Ok(stream)
}

/// `TRANSOM_BIN`, else `transom` beside this program, else the one on `PATH`.
fn binary() -> PathBuf {
    let beside =
        || Some(env::current_exe().ok()?.with_file_name("transom")).filter(|p| p.is_file());
    env::var_os("TRANSOM_BIN").map(PathBuf::from).or_else(beside).unwrap_or("transom".into())
}
