//! Starts the ranks of a job, talks to them, and sees them end.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use transom::Rank;
use transom_proto::Ticket;

use super::process::Process;
use super::{Body, Cluster, eventually, rank, watchdog};

#[must_use]
pub struct Launch<'c> {
    cluster: &'c Cluster,
    nodes: Vec<usize>,
    env: Vec<(&'static str, String)>,
}

impl<'c> Launch<'c> {
    pub fn new(cluster: &'c Cluster, nodes: &[usize], bodies: &[Body]) -> Self {
        Self { cluster, nodes: nodes.into(), env: vec![(rank::BODIES, rank::name(bodies))] }
    }

    /// Sets a variable for every rank, over what the launcher would give it.
    pub fn env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    pub fn start(self) -> Running {
        let Self { cluster: Cluster { agents, fabric, .. }, nodes, env } = self;
        let job = Ticket {
            job: "test".into(),
            secret: Ticket::random_secret(),
            size: nodes.len() as u32,
            root: Some(agents[nodes[0]].address.clone()),
            fabric: Some(fabric.name()),
            ..Ticket::default()
        };
        let spawn = |(rank, &node): (u32, &usize)| {
            let agent = Some(agents[node].socket.clone());
            let ticket = Ticket { rank: Rank(rank), agent, ..job.clone() }.to_env();
            let (ours, theirs) = UnixStream::pair().unwrap();
            ours.set_read_timeout(Some(watchdog())).unwrap();
            let mut command = Process::command(&std::env::current_exe().unwrap());
            command.envs(ticket.into_iter().filter_map(|(name, value)| Some((name, value?))));
            command.envs(env.clone()).stdin(OwnedFd::from(theirs));
            (Process::spawn(command), ours)
        };
        let (ranks, lines) = (0..).zip(&nodes).map(spawn).unzip();
        Running { ranks, lines, nodes }
    }

    /// Runs the job to a successful end, and returns each rank's output.
    pub fn run(self) -> Vec<String> {
        self.start().finish()
    }
}

pub struct Running {
    pub ranks: Vec<Process>,
    lines: Vec<UnixStream>,
    nodes: Vec<usize>,
}

impl Running {
    /// The next thing that a rank [tells](super::tell).
    pub fn hear(&self, rank: usize) -> String {
        rank::read_line(&self.lines[rank]).unwrap_or_else(|error| panic!("rank {rank}: {error}"))
    }

    /// Waits until each of `ranks` has told `word`.
    pub fn expect(&self, ranks: impl IntoIterator<Item = usize>, word: &str) {
        ranks.into_iter().for_each(|rank| assert_eq!(self.hear(rank), word, "from rank {rank}"));
    }

    /// Gives `ranks` something to [hear](super::hear).
    pub fn tell(&self, ranks: impl IntoIterator<Item = usize>, word: &str) {
        ranks.into_iter().for_each(|rank| writeln!(&self.lines[rank], "{word}").unwrap());
    }

    /// Waits until every rank has succeeded or been killed by the test, and returns their output.
    pub fn finish(self) -> Vec<String> {
        let ended = || {
            let ended = self.ranks.iter().all(|rank| rank.status().is_some());
            assert!(!self.ranks.iter().any(Process::has_failed), "a rank failed");
            ended.then_some(())
        };
        // A job that still prints may only be slow, so it gets two more tries.
        let (mut printed, mut tries) = (0, 0);
        while eventually(ended).is_none() {
            let before = printed;
            (printed, tries) = (self.ranks.iter().map(|rank| rank.output().len()).sum(), tries + 1);
            assert!(printed > before && tries < 3, "the job hangs");
        }
        self.ranks.iter().map(Process::output).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The rank that failed first may be the last to say why.
            std::thread::sleep(std::time::Duration::from_millis(200));
            for (rank, (process, node)) in self.ranks.iter().zip(&self.nodes).enumerate().take(8) {
                process.show(&format!("rank {rank} on node {node}"));
            }
        }
    }
}
