//! Child processes that never outlive the launcher.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};

use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, kill_process_group, set_parent_process_death_signal,
};
use rustix::thread::{CpuSet, sched_setaffinity};

/// A process that is killed when this is dropped, or when the thread that started it dies.
pub struct Child(process::Child);

impl Child {
    pub fn spawn(mut command: Command, cpus: Option<CpuSet>) -> io::Result<Self> {
        let launcher = getpid();
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(launcher) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            Ok(cpus.map_or(Ok(()), |cpus| sched_setaffinity(None, &cpus))?)
        };
        // SAFETY: `prepare` makes system calls and nothing else: it takes no lock and
        // allocates no memory, so it may run between fork and exec.
        unsafe { command.pre_exec(prepare) }.spawn().map(Self)
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }

    /// Signals the process, and its children too if it leads a process group.
    pub fn signal(&mut self, signal: Signal) {
        // Until it is reaped its number cannot be reused.
        if let Ok(None) = self.status() {
            let pid = Pid::from_child(&self.0);
            let _ = kill_process_group(pid, signal).or_else(|_| kill_process(pid, signal));
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.wait();
    }
}
