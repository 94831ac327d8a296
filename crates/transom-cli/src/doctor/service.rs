//! The agent's health, and how much memory it may lock.

use std::fs;
use std::os::unix::net::UnixStream;

use anyhow::Context;
use rustix::net::sockopt::socket_peercred;
use rustix::thread::CapabilitySet;
use transom_fabric::Kind;
use transom_proto::{PRIVATE, SYSTEM_SOCKET, Session, socket_address};

use super::{Findings, jobs};

/// Less than this does not hold the windows of a modest job.
const ENOUGH: u64 = 1 << 30;

/// Checks the agent that jobs would use, and returns its name as a ticket has it.
pub fn check(findings: &mut Findings, configured: Option<&str>) -> String {
    let named = std::env::var("TRANSOM_AGENT").ok().filter(|socket| !socket.is_empty());
    let socket = named.or(configured.map(Into::into)).unwrap_or_else(|| {
        if matches!(Session::system(), Ok(None)) { PRIVATE } else { SYSTEM_SOCKET }.into()
    });
    match (jobs::alone(&socket), &*socket) {
        (Ok(_), PRIVATE) => findings.ok("agent", "each job starts its own; one has just run a job"),
        (Ok(address), _) => {
            findings.ok(
                "agent",
                format_args!("{socket} ran a job, and other agents reach it at {address}"),
            );
        }
        (Err(error), _) => {
            findings.fail("agent", format_args!("{error}"));
            return socket;
        }
    }
    match lockable(&socket) {
        Ok(None) => findings.ok("memory", "the agent may lock any amount"),
        Ok(Some(limit)) if limit >= ENOUGH || !Kind::Ofi.has_devices() => {
            findings.ok("memory", format_args!("the agent may lock {limit} bytes"));
        }
        Ok(Some(limit)) => {
            let fix = match &*socket {
                PRIVATE => "raise `ulimit -Hl`, by memlock in /etc/security/limits.conf",
                _ => "set LimitMEMLOCK=infinity in its service unit",
            };
            let need = "and RDMA must lock every window";
            findings.warn(
                "memory",
                format_args!("the agent may lock only {limit} bytes, {need}; {fix}"),
            );
        }
        Err(error) => {
            findings.note("memory", format_args!("cannot see the agent's limit: {error}"))
        }
    }
    socket
}

/// How many bytes the agent may lock, if there is a limit. A private agent has this process's.
fn lockable(socket: &str) -> anyhow::Result<Option<u64>> {
    let process = match socket {
        PRIVATE => "self".into(),
        _ => socket_peercred(UnixStream::connect_addr(&socket_address(socket)?)?)?.pid.to_string(),
    };
    let field = |file: &str, name: &str| -> anyhow::Result<String> {
        let text = fs::read_to_string(format!("/proc/{process}/{file}"))?;
        let value =
            text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        Ok(value.with_context(|| format!("{file} has no {name}"))?.into())
    };
    let capabilities = u64::from_str_radix(&field("status", "CapEff:")?, 16)?;
    let exempt = CapabilitySet::from_bits_retain(capabilities).contains(CapabilitySet::IPC_LOCK);
    Ok(field("limits", "Max locked memory")?.parse().ok().filter(|_| !exempt))
}
