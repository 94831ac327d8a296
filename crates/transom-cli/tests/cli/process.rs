//! Starting and watching the processes of a test.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_transom");

/// `program`, kept away from any system agent and its configuration.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("TRANSOM_AGENT", "private").env("TRANSOM_BIN", BINARY);
    command.env("TRANSOM_CONFIG", "/dev/null");
    command
}

pub fn transom(arguments: &str) -> Command {
    let mut command = isolated(BINARY);
    command.args(arguments.split_whitespace());
    command
}

/// How a command ended, and what it wrote.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        Process::start(command).finish()
    }

    /// The lines of standard output that start with "rank", sorted.
    pub fn ranks(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.out.lines().filter(|line| line.starts_with("rank ")).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn assert(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.err.contains(words), "{self:#?}");
    }
}

/// A process that is killed if its test ends first.
pub struct Process {
    child: Child,
    out: BufReader<std::process::ChildStdout>,
    err: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let err = tempfile::NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(err.reopen().unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { out: BufReader::new(child.stdout.take().unwrap()), child, err }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of standard output that starts with "rank".
    pub fn rank_line(&mut self) -> String {
        let line = (&mut self.out).lines().map(Result::unwrap).find(|l| l.starts_with("rank "));
        line.unwrap_or_else(|| panic!("it ended with: {}", self.log()))
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.err).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn finish(mut self) -> Outcome {
        eventually(|| self.status().is_some());
        let mut out = String::new();
        self.out.read_to_string(&mut out).unwrap();
        Outcome { code: self.status().unwrap().code(), out, err: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    let is_child = |other: &u32| stat(*other).is_some_and(|fields| fields[1] == pid.to_string());
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
}

pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}

/// The fields of `/proc/PID/stat` from the state on.
fn stat(pid: u32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(')')?.1.split_whitespace().map(Into::into).collect())
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "still waiting after a minute");
        thread::sleep(Duration::from_millis(5));
    }
}
