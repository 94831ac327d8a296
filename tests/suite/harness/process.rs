//! The processes that tests start, which never outlive them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use escargot::CargoBuild;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

/// The `transom` under test. Cargo does not build another package's program for a test.
pub static TRANSOM: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("TRANSOM_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let fabrics = [("verbs", cfg!(feature = "verbs")), ("ofi", cfg!(feature = "ofi"))];
        let features = fabrics.map(|(name, wanted)| if wanted { name } else { "" }).join(" ");
        let cargo = CargoBuild::new().package("transom-cli").bin("transom").features(features);
        cargo.current_release().run().unwrap().path().into()
    })
});

/// What a process holds, by the kernel's account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdings {
    pub descriptors: usize,
    pub shared_mappings: usize,
    pub pinned_kib: u64,
}

/// One of the sizes in the `status` of the process at `proc`, in KiB.
pub fn status_kib(proc: &Path, field: &str) -> u64 {
    let status = fs::read_to_string(proc.join("status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

impl Holdings {
    pub fn of(proc: &Path) -> Self {
        Self {
            descriptors: fs::read_dir(proc.join("fd")).unwrap().count(),
            shared_mappings: fs::read_to_string(proc.join("maps"))
                .unwrap()
                .matches("memfd:")
                .count(),
            pinned_kib: status_kib(proc, "VmPin"),
        }
    }
}

pub struct Process {
    child: Mutex<Child>,
    pub pid: Pid,
    output: File,
    killed: AtomicBool,
}

impl Process {
    /// A command that none of the caller's settings for transom reach.
    pub fn command(program: &Path) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars() {
            if name.starts_with("TRANSOM_") && !name.starts_with("TRANSOM_TEST_") {
                command.env_remove(name);
            }
        }
        command
    }

    pub fn spawn(mut command: Command) -> Self {
        let output = tempfile::tempfile().unwrap();
        command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { pid: Pid::from_child(&child), child: child.into(), output, killed: false.into() }
    }

    pub fn proc(&self) -> PathBuf {
        format!("/proc/{}", self.pid.as_raw_nonzero()).into()
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    /// Whether it has ended badly, and not by [`Process::kill`].
    pub fn has_failed(&self) -> bool {
        self.status().is_some_and(|status| !status.success()) && !self.killed.load(Relaxed)
    }

    fn signal(&self, signal: Signal) {
        // Until it is reaped its number cannot be reused.
        if self.status().is_none() {
            kill_process(self.pid, signal).unwrap();
        }
    }

    /// Returns once the process is gone.
    pub fn kill(&self) {
        self.killed.store(self.status().is_none(), Relaxed);
        self.signal(Signal::KILL);
        self.child.lock().unwrap().wait().unwrap();
    }

    /// Returns once none of its threads can run.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let runs = |task: fs::DirEntry| {
            let status = fs::read_to_string(task.path().join("status"));
            status.is_ok_and(|text| !text.contains("(stopped)") && !text.contains("(zombie)"))
        };
        let tasks = || fs::read_dir(self.proc().join("task")).into_iter().flatten().flatten();
        super::eventually(|| (!tasks().any(runs)).then_some(())).expect("it stops");
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// All that it has written.
    pub fn output(&self) -> String {
        let mut bytes = vec![0; self.output.metadata().unwrap().len() as usize];
        self.output.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Prints its state, its first panic and its last lines.
    pub fn show(&self, name: &str) {
        let (output, status) = (self.output(), self.status());
        let lines: Vec<_> = output.lines().collect();
        let status = status.map_or("still running".into(), |status| status.to_string());
        let (earlier, last) = lines.split_at(lines.len().saturating_sub(25));
        let panic = earlier.iter().skip_while(|line| !line.contains("panicked")).take(4);
        let shown: Vec<_> = panic.chain(last).copied().collect();
        eprintln!("---- {name}, {status}\n{}", shown.join("\n"));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
