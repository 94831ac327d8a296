//! Starting an agent that serves one job.
//!
//! The agent's socket has an abstract name made from the job's secret. Whoever binds that
//! name starts the agent and hands it the socket, so the kernel holds the election, nobody
//! polls for readiness, and no file is left behind.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use blake2::{Blake2s256, Digest};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::{SessionError, Ticket, socket_address, split_root};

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
    let hash = digest("transom socket", &[ticket.job.as_bytes(), ticket.secret.as_bytes()]);
    let name = u128::from_le_bytes(*hash.first_chunk().expect("32 bytes"));
    format!("{}{name:032x}-{}", socket_prefix(), ticket.node.unwrap_or(0))
}

fn socket_prefix() -> String {
    format!("@transom-{}-", geteuid().as_raw())
}

/// The sockets of this user's private agents on this machine.
pub fn sockets() -> io::Result<BTreeSet<String>> {
    let (table, prefix) = (fs::read("/proc/net/unix")?, socket_prefix());
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| line.split_whitespace().nth(7));
    Ok(names.filter(|name| name.starts_with(&prefix)).map(Into::into).collect())
}

/// The host and port of the job's root, if that is a private agent. Without a port of its
/// own, the job's name picks one below the kernel's ephemeral range.
pub(crate) fn root(ticket: &Ticket) -> Option<(&str, u16)> {
    let (host, port) = split_root(ticket.root.as_ref()?);
    let [low, high, ..] = digest("transom port", &[ticket.job.as_bytes()]);
    Some((host, port.unwrap_or(20_000 + u16::from_le_bytes([low, high]) % 12_000)))
}

/// The secret for jobs whose launcher gives none, made on first use in the user's home,
/// which a cluster's nodes share.
fn users_secret() -> Result<String, SessionError> {
    let path = env::home_dir().unwrap_or_default().join(".transom/secret");
    let read = || {
        if !path.exists() {
            fs::create_dir_all(path.with_file_name(""))?;
            let draft = path.with_extension(&Ticket::random_secret()[..16]);
            let mut file =
                fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            writeln!(file, "{}", Ticket::random_secret()).and_then(|()| file.sync_all())?;
            // Nodes race to make it. A link appears whole, and only the first one does.
            let _ = fs::hard_link(&draft, &path);
            fs::remove_file(draft)?;
        }
        let secret = fs::read_to_string(&path)?.trim().to_owned();
        if fs::metadata(&path)?.permissions().mode() & 0o077 != 0 || secret.is_empty() {
            return Err(io::Error::other("it is empty or open to other users, so delete it"));
        }
        Ok(secret)
    };
    read().map_err(|error: io::Error| SessionError::Environment {
        variable: "TRANSOM_SECRET",
        problem: format!("is not set, and {} will not do: {error}", path.display()),
    })
}

/// Claims the socket of `ticket`'s private agent, and returns the command that serves it, or
/// `None` if another process was first.
///
/// The agent ends when it has no clients, so the caller's connection comes with the command.
/// One made later could find that a passing status query had been the first and last client.
pub fn claim(
    binary: &Path,
    ticket: &Ticket,
) -> Result<Option<(Command, UnixStream)>, SessionError> {
    let socket = socket_name(ticket);
    let listener = match UnixListener::bind_addr(&socket_address(&socket)?) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => return Ok(None),
        claimed => claimed?,
    };
    let root = root(ticket);
    let host = match root.and_then(|(host, _)| host.parse::<IpAddr>().ok()) {
        Some(ip) if ip.is_loopback() => ip,
        _ if ticket.one_host || (ticket.node.is_some() && root.is_none()) => {
            Ipv4Addr::LOCALHOST.into()
        }
        Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    // Any host's agent may turn out to be the root, so each takes the root's port.
    let port = root.filter(|_| ticket.node.unwrap_or(0) == 0).map_or(0, |(_, port)| port);
    let key = match &*ticket.secret {
        "" if ticket.one_host => Ticket::random_secret(),
        "" => users_secret()?,
        secret => secret.into(),
    };
    let mut command = Command::new(binary);
    command.args(["agent", "--private", "--listen", &SocketAddr::new(host, port).to_string()]);
    if let Some(node) = ticket.node {
        command.args(["--device-index", &node.to_string()]);
    }
    command.env("TRANSOM_SECRET", key).env_remove("LD_PRELOAD");
    // In a group of its own, it outlasts a signal that is meant for the ranks.
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).process_group(0);
    Ok(Some((command, reach(&socket)?)))
}

/// Connects to `ticket`'s private agent, after starting it if no other rank has.
pub(crate) fn connect(ticket: &Ticket) -> Result<UnixStream, SessionError> {
    let binary = binary();
    let Some((mut command, stream)) = claim(&binary, ticket)? else {
        return reach(&socket_name(ticket));
    };
    let mut agent = command.spawn().map_err(|source| SessionError::Spawn { binary, source })?;
    thread::Builder::new().name("transom-reaper".into()).spawn(move || agent.wait())?;
    Ok(stream)
}

pub(crate) fn reach(socket: &str) -> Result<UnixStream, SessionError> {
    let stream = UnixStream::connect_addr(&socket_address(socket)?)?;
    // Anyone may bind an abstract name, and the secret is for this user's agent alone.
    let owner = socket_peercred(&stream).map_err(io::Error::from)?.uid;
    if owner != geteuid() {
        let source = io::Error::other(format!("user {} holds that socket", owner.as_raw()));
        return Err(SessionError::Unreachable { socket: socket.into(), source });
    }
    Ok(stream)
}

/// `TRANSOM_BIN`, else `transom` beside this program, else the one on `PATH`.
fn binary() -> PathBuf {
    let beside =
        || Some(env::current_exe().ok()?.with_file_name("transom")).filter(|p| p.is_file());
    env::var_os("TRANSOM_BIN").map(PathBuf::from).or_else(beside).unwrap_or("transom".into())
}
