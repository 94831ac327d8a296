//! Joining a job.

use std::ops::Deref;

use transom_core::Traffic;
use transom_proto::{Session, Ticket};

use crate::runtime::Runtime;
use crate::{Error, Group, Result};

/// This process's membership of a job. It dereferences to the [`Group`] of all ranks.
///
/// The process leaves the job when this and all its groups and windows have been dropped, which
/// waits for every other rank to do the same. One that exits or panics instead counts as lost.
#[derive(Debug)]
pub struct Job(Group);

/// Joins the job that this process was started in, and returns once all its ranks have.
///
/// `transom run`, `srun`, `mpirun` and a Kubernetes Indexed Job are recognised by their
/// environment. A program started alone is a job of one rank.
pub fn join() -> Result<Job> {
    match Ticket::from_env()? {
        Some(ticket) => Job::join_with(&ticket, Session::open(&ticket)?),
        None => Ok(Job(Group::world(Runtime::alone()?))),
    }
}

impl Job {
    /// Joins through a session that the caller has opened, for layers that find their ranks
    /// by other means than the environment.
    pub fn join_with(ticket: &Ticket, session: Session) -> Result<Self> {
        Ok(Self(Group::world(Runtime::join(ticket, session)?)))
    }

    /// The operations that this rank has issued, by kind, path and size.
    pub fn traffic(&self) -> Traffic {
        self.runtime().counters.traffic()
    }

    /// Applies what other ranks have sent to this one's own memory, sooner than its service thread
    /// would. For a loop that waits in another library.
    pub fn progress(&self) {
        self.runtime().progress();
    }

    /// Has every wait call `hook` several times a millisecond, so that another communication
    /// library can make progress. It can be set once, and must not wait for transom itself.
    pub fn set_idle_hook(&self, hook: impl Fn() + Send + Sync + 'static) -> Result<()> {
        let set = self.runtime().idle_hook.set(Box::new(hook));
        set.map_err(|_| Error::invalid("the job has an idle hook already"))
    }
}

impl Deref for Job {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}
