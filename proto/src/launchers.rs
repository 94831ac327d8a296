//! Reads a ticket from what a launcher puts in the environment.
//!
//! Launchers nest, as mpirun does inside a Slurm job, so the innermost is tried first.
//! transom's own variables override whatever the launcher says.

use std::os::fd::{BorrowedFd, RawFd};

use rustix::net::sockopt::socket_peercred;
use transom_core::Rank;

use crate::{SessionError, Ticket};

type Result<T> = std::result::Result<T, SessionError>;

/// What a launcher can tell.
#[derive(Default)]
struct Launch {
    rank: u32,
    size: u32,
    job: Option<String>,
    secret: Option<String>,
    /// The host of rank 0.
    root: Option<String>,
    one_host: bool,
}

pub(crate) struct Env<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Env<'_> {
    pub fn ticket(&self) -> Result<Option<Ticket>> {
        let launchers = [Self::transom, Self::open_mpi, Self::hydra, Self::slurm, Self::kubernetes];
        let found = launchers.into_iter().find_map(|launcher| launcher(self).transpose());
        let Some(launch) = found.transpose()? else { return Ok(None) };
        let job = self.text("TRANSOM_JOB").or(launch.job);
        let job =
            job.ok_or_else(|| unset("TRANSOM_JOB", "a name that no other running job has"))?;
        let root = self.text("TRANSOM_ROOT").or(launch.root);
        if root.is_none() && !launch.one_host {
            return Err(unset("TRANSOM_ROOT", "the host of rank 0, or its agent's HOST:PORT"));
        }
        Ok(Some(Ticket {
            job,
            secret: self.text("TRANSOM_SECRET").or(launch.secret).unwrap_or_default(),
            rank: Rank(launch.rank),
            size: launch.size,
            one_host: root.is_none(),
            root,
            fabric: self.text("TRANSOM_FABRIC"),
            agent: self.text("TRANSOM_AGENT"),
            node: self.number("TRANSOM_NODE")?,
        }))
    }

    fn transom(&self) -> Result<Option<Launch>> {
        let launch = self.place("TRANSOM_RANK", "TRANSOM_SIZE")?;
        Ok(launch.map(|launch| Launch { one_host: true, ..launch }))
    }

    fn open_mpi(&self) -> Result<Option<Launch>> {
        let Some(launch) = self.place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")? else {
            return Ok(None);
        };
        Ok(Some(Launch {
            job: self.text("PMIX_NAMESPACE").map(|name| format!("mpirun-{name}")),
            secret: self.text("OMPI_MCA_orte_precondition_transports"),
            ..self.spread(launch, "OMPI_COMM_WORLD_LOCAL_SIZE")?
        }))
    }

    /// MPICH's launcher. srun sets `PMI_RANK` too, but not the count of local ranks.
    fn hydra(&self) -> Result<Option<Launch>> {
        let launch = self.text("MPI_LOCALNRANKS").map(|_| self.place("PMI_RANK", "PMI_SIZE"));
        let Some(launch) = launch.transpose()?.flatten() else { return Ok(None) };
        let launch = self.spread(launch, "MPI_LOCALNRANKS")?;
        let proxy = self.number("PMI_FD")?.and_then(|fd| RawFd::try_from(fd).ok()).and_then(|fd| {
            // SAFETY: the launcher opened this descriptor for the process's whole life, and
            // asking a descriptor for its peer changes nothing, whatever it refers to.
            socket_peercred(unsafe { BorrowedFd::borrow_raw(fd) }).ok()
        });
        // One proxy starts all the ranks of a host.
        let here = proxy.map(|proxy| format!("mpirun-{}", proxy.pid.as_raw_nonzero()));
        Ok(Some(Launch { job: if launch.one_host { here } else { self.slurm_step() }, ..launch }))
    }

    fn slurm(&self) -> Result<Option<Launch>> {
        // A batch script has a task number too, but is not a step.
        let launch = self.text("SLURM_STEP_NUM_TASKS");
        let launch = launch.map(|_| self.place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"));
        let Some(launch) = launch.transpose()?.flatten() else { return Ok(None) };
        let one_host = self.number("SLURM_STEP_NUM_NODES")? == Some(1);
        let root = self.first_host("SLURM_STEP_NODELIST").filter(|_| !one_host);
        Ok(Some(Launch { job: self.slurm_step(), root, one_host, ..launch }))
    }

    /// An Indexed Job, whose pods have the host names NAME-INDEX.
    fn kubernetes(&self) -> Result<Option<Launch>> {
        let Some(launch) = self.place("JOB_COMPLETION_INDEX", "TRANSOM_SIZE")? else {
            return Ok(None);
        };
        let suffix = format!("-{}", launch.rank);
        let job = self.text("HOSTNAME").and_then(|host| Some(host.strip_suffix(&suffix)?.into()));
        Ok(Some(Launch { job, one_host: launch.size == 1, ..launch }))
    }

    fn place(&self, rank: &'static str, size: &'static str) -> Result<Option<Launch>> {
        let Some(rank) = self.number(rank)? else { return Ok(None) };
        let size = self.number(size)?.ok_or_else(|| unset(size, "the number of ranks"))?;
        Ok(Some(Launch { rank, size, ..Launch::default() }))
    }

    /// Where an mpirun has put its ranks. Inside a Slurm job it starts on the first node.
    fn spread(&self, launch: Launch, local_size: &'static str) -> Result<Launch> {
        let one_host = self.number(local_size)? == Some(launch.size);
        let root = self.first_host("SLURM_JOB_NODELIST").filter(|_| !one_host);
        Ok(Launch { root, one_host, ..launch })
    }

    fn slurm_step(&self) -> Option<String> {
        Some(format!("slurm-{}.{}", self.text("SLURM_JOB_ID")?, self.text("SLURM_STEP_ID")?))
    }

    /// The first host of a Slurm list such as `rack[1-2]n[08-11,15],login`.
    fn first_host(&self, variable: &str) -> Option<String> {
        let (list, mut host) = (self.text(variable)?, String::new());
        let mut rest = list.as_str();
        while let Some((prefix, after)) = rest.split_once('[').filter(|(at, _)| !at.contains(',')) {
            let (ranges, after) = after.split_once(']')?;
            host.extend([prefix, ranges.split([',', '-']).next()?]);
            rest = after;
        }
        Some(host + rest.split(',').next()?)
    }

    fn text(&self, variable: &str) -> Option<String> {
        (self.0)(variable).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn number(&self, variable: &'static str) -> Result<Option<u32>> {
        let Some(text) = self.text(variable) else { return Ok(None) };
        let problem = format!("is {text:?}, which is not a whole number");
        text.parse().map(Some).map_err(|_| SessionError::Environment { variable, problem })
    }
}

fn unset(variable: &'static str, meaning: &str) -> SessionError {
    SessionError::Environment { variable, problem: format!("is not set; set it to {meaning}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Option<Ticket>> {
        let pairs = || variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        Env(&|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into())).ticket()
    }

    fn place(variables: &str) -> (String, u32, u32, Option<String>) {
        let ticket = read(variables).unwrap().unwrap();
        (ticket.job, ticket.rank.0, ticket.size, ticket.root)
    }

    const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=8
        SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[09-10] SLURM_JOB_NODELIST=n[08-11]";

    #[test]
    fn a_plain_shell_and_a_batch_script_are_alone() {
        assert_eq!(read("").unwrap(), None);
        assert_eq!(read("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8").unwrap(), None);
    }

    #[test]
    fn a_slurm_step_meets_at_its_first_node_whatever_its_mpi_plugin() {
        let expected = ("slurm-7.2".into(), 3, 8, Some("n09".into()));
        assert_eq!(place(STEP), expected);
        assert_eq!(place(&format!("{STEP} PMI_RANK=3 PMI_SIZE=8")), expected);
    }

    #[test]
    fn an_mpirun_inside_slurm_gives_the_rank() {
        let open_mpi = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=3
            PMIX_NAMESPACE=99";
        let hydra = "PMI_RANK=5 PMI_SIZE=6 MPI_LOCALNRANKS=3";
        let root = Some("n08".to_owned());
        assert_eq!(place(&format!("{STEP} {open_mpi}")), ("mpirun-99".into(), 5, 6, root.clone()));
        assert_eq!(place(&format!("{STEP} {hydra}")), ("slurm-7.2".into(), 5, 6, root));
    }

    #[test]
    fn an_indexed_job_is_named_after_its_pods() {
        let pod = "JOB_COMPLETION_INDEX=12 HOSTNAME=heat-2-12 TRANSOM_SIZE=16 TRANSOM_ROOT=r.svc";
        assert_eq!(place(pod), ("heat-2".into(), 12, 16, Some("r.svc".into())));
    }

    #[test]
    fn what_a_launcher_cannot_tell_is_asked_for_by_name() {
        for (variables, named) in [
            ("JOB_COMPLETION_INDEX=1 HOSTNAME=a-1", "TRANSOM_SIZE is not set"),
            ("JOB_COMPLETION_INDEX=1 HOSTNAME=a-1 TRANSOM_SIZE=2", "TRANSOM_ROOT is not set"),
            ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1", "TRANSOM_JOB is not set"),
            ("TRANSOM_RANK=-1", "TRANSOM_RANK is \"-1\""),
        ] {
            let error = read(variables).unwrap_err().to_string();
            assert!(error.starts_with(named), "{error}");
        }
    }

    #[test]
    fn the_first_host_of_a_list_keeps_its_zeros_and_suffix() {
        for (list, first) in [
            ("a", "a"),
            ("a-1,b[2-3]", "a-1"),
            ("n[007,009-011]-ib,m", "n007-ib"),
            ("rack[1-2]n[08-11],login", "rack1n08"),
        ] {
            assert_eq!(Env(&|_| Some(list.into())).first_host("").unwrap(), first);
        }
    }

    #[test]
    fn a_ticket_survives_the_environment() {
        let ticket = Ticket {
            job: "heat".into(),
            secret: Ticket::random_secret(),
            rank: Rank(2),
            size: 3,
            root: Some("[::1]:9".into()),
            fabric: Some("tcp".into()),
            agent: Some("@a".into()),
            node: Some(1),
            one_host: false,
        };
        let variables = ticket.to_env();
        let get = |name: &str| variables.iter().find(|pair| pair.0 == name)?.1.clone();
        assert_eq!(Env(&get).ticket().unwrap(), Some(ticket));
    }

    #[test]
    fn a_root_may_leave_out_its_port() {
        let roots = ["h", "h:7", "::1", "[::1]", "[::1]:7"].map(crate::split_root);
        assert_eq!(
            roots,
            [("h", None), ("h", Some(7)), ("::1", None), ("::1", None), ("::1", Some(7))]
        );
    }
}
