//! What a process must know to join its job.

use std::fmt;

use transom_core::Rank;

use crate::SessionError;
use crate::launchers::Env;

/// A process's place in a job, as its launcher gave it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Ticket {
    /// The job's name, as logs and metrics show it.
    pub job: String,
    /// Known only to the job's ranks. It keeps jobs apart, and keys their private agents.
    /// If it is empty, private agents on several hosts use the file `~/.transom/secret`.
    pub secret: String,
    /// This process's rank.
    pub rank: Rank,
    /// The number of ranks.
    pub size: u32,
    /// Rank 0's agent, as HOST or HOST:PORT. `None` means that it is this rank's agent too.
    pub root: Option<String>,
    /// The fabric to use between nodes, by name. `None` takes the best.
    pub fabric: Option<String>,
    /// The agent's socket: a path, `@` and an abstract name, or [`PRIVATE`](crate::PRIVATE).
    /// `None` takes the system agent if there is one, and otherwise a private one.
    pub agent: Option<String>,
    /// Stands this rank on one of several nodes on a single machine. Each has a private
    /// agent, and the RDMA device with its number.
    pub node: Option<u32>,
    /// Every rank is on this machine, so a private agent listens on loopback only.
    pub one_host: bool,
}

impl Ticket {
    /// A name for a job that was given none: the program's, and this process's number.
    pub fn name_after(program: &std::path::Path) -> String {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        format!("{name:.48}-{}", std::process::id())
    }

    /// The ticket that this process's launcher gave it, or `None` if it was started alone.
    pub fn from_env() -> Result<Option<Self>, SessionError> {
        Env(&|name| std::env::var(name).ok()).ticket()
    }

    /// The variables from which [`Ticket::from_env`] makes this ticket. `None` means unset.
    pub fn to_env(&self) -> [(&'static str, Option<String>); 8] {
        [
            ("TRANSOM_JOB", Some(self.job.clone())),
            ("TRANSOM_SECRET", Some(self.secret.clone())),
            ("TRANSOM_RANK", Some(self.rank.to_string())),
            ("TRANSOM_SIZE", Some(self.size.to_string())),
            ("TRANSOM_ROOT", self.root.clone()),
            ("TRANSOM_FABRIC", self.fabric.clone()),
            ("TRANSOM_AGENT", self.agent.clone()),
            ("TRANSOM_NODE", self.node.map(|node| node.to_string())),
        ]
    }

    /// 256 random bits in hexadecimal, fit to be a job's secret.
    pub fn random_secret() -> String {
        let mut bytes = [0; 32];
        let flags = rustix::rand::GetRandomFlags::empty();
        rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, flags))
            .expect("every supported kernel has getrandom");
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// The host of a root address, and its port if it names one.
pub fn split_root(root: &str) -> (&str, Option<u16>) {
    let bare_ipv6 = root.parse::<std::net::Ipv6Addr>().is_ok();
    let split = root.rsplit_once(':').filter(|_| !bare_ipv6);
    let split = split.and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    let (host, port) = split.unwrap_or((root, None));
    (host.trim_matches(['[', ']']), port)
}

/// Leaves out the secret.
impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {} in job {:?}", self.rank, self.size, self.job)
    }
}
