//! `transom status` and `transom top`, on jobs that span two agents.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::agent::{agent, rank_on, socket};
use crate::process::*;
use crate::stuck::program;

/// The nodes "east", with ranks 0 and 1 of each job, and "west", with ranks 2 and 3.
struct Cluster {
    ranks: Vec<Process>,
    agents: [Process; 2],
    folders: [TempDir; 2],
}

impl Cluster {
    fn new() -> Self {
        let folders = [(); 2].map(|()| tempdir().unwrap());
        let options = |name| format!("--node-name {name} --node-timeout 600");
        let agents = [agent(&folders[0], &options("east")), agent(&folders[1], &options("west"))];
        Self { ranks: Vec::new(), agents, folders }
    }

    fn start(mut self, plot: &str, ranks: &[usize]) -> Self {
        for &rank in ranks {
            let mut command = rank_on(&self.folders[rank / 2], &self.folders[0], plot, rank, 4);
            self.ranks.push(Process::start(program(&mut command, plot)));
        }
        self
    }

    fn running(plot: &str) -> Self {
        Self::new().start(plot, &[0, 1, 2, 3])
    }

    fn status(&self, node: usize, options: &str) -> Outcome {
        Outcome::of(transom(&format!("status {options} --agent")).arg(socket(&self.folders[node])))
    }

    /// Waits until `node` says all of `lines`, where `*` stands for a time.
    #[track_caller]
    fn says(&self, node: usize, lines: &[&str]) {
        shows(|| self.status(node, "").out, lines);
    }

    fn json(&self) -> Value {
        serde_json::from_str::<Value>(&self.status(1, "--json").out).unwrap()["jobs"][0].take()
    }
}

/// Waits until `screen` has a line for each pattern, in which `*` stands for anything.
#[track_caller]
fn shows(screen: impl Fn() -> String, patterns: &[&str]) {
    let fits = |line: &str, pattern: &str| {
        pattern.split('*').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    let mut last = String::new();
    eventually(|| {
        let text = screen();
        assert!(!text.contains('\u{1b}'), "{text:?}");
        if text != last {
            println!("{text}");
        }
        last = text;
        std::thread::sleep(std::time::Duration::from_millis(100));
        patterns.iter().all(|pattern| last.lines().any(|line| fits(line, pattern)))
    });
}

#[test]
fn a_lock_cycle_and_a_shared_holder_are_named_from_either_node() {
    let cluster = Cluster::running("cycle");
    let lines = [
        "deadlock: rank 0 waits for rank 3, which waits for rank 0",
        r#"rank 0 has waited * s for the lock on rank 3 in window "grid", held by rank 3"#,
        r#"rank 2 has waited * s for the lock on rank 2 in window "grid", held by rank 1"#,
        "culprit: rank 1 (process",
        "shared lock on rank 2 * held by rank 1",
        "exclusive lock on rank 0 * held by rank 0",
        r#"window "grid": 4.0 KiB on ranks 0-3"#,
    ];
    (0..2).for_each(|node| cluster.says(node, &lines));
    let job = cluster.json();
    assert_eq!((&job["deadlocks"], &job["culprits"]), (&json!([[0, 3]]), &json!([1])));
}

#[test]
fn the_rank_that_missed_a_fence_is_named_but_never_one_on_a_silent_node() {
    let cluster = Cluster::running("fence");
    let culprit = format!(r#"culprit: rank 2 (process {} on "west") is"#, cluster.ranks[2].pid());
    let wait = "ranks 0-1, 3 have waited * s at a fence in window *, not yet reached by rank 2";
    cluster.says(0, &[&culprit, wait]);
    assert_eq!(cluster.json()["culprits"], json!([2]));
    assert_eq!(
        [cluster.status(0, "fence").code, cluster.status(0, "other").code],
        [0, 1].map(Some)
    );

    cluster.agents[1].signal(Signal::STOP);
    let text = cluster.status(0, "").out;
    assert!(text.contains(r#"no report from node "west""#) && !text.contains("culprit"), "{text}");
}

#[test]
fn a_fence_of_a_smaller_group_blames_only_its_members() {
    let cluster = Cluster::running("group");
    cluster.says(0, &[r#"rank 3 has waited * s at a fence in window "half""#, "culprit: rank 2"]);
    assert_eq!(cluster.json()["culprits"], json!([2]));
}

#[test]
fn ranks_that_have_not_posted_or_completed_are_named() {
    let cluster = Cluster::running("post");
    cluster.says(0, &["rank 2 has waited * for rank 3 to post", "culprit: rank 3"]);
    cluster.says(0, &["rank 1 has waited * for rank 2 to complete"]);
}

#[test]
fn a_rank_on_another_node_that_has_not_posted_is_named() {
    Cluster::running("post").says(1, &["rank 0 has waited * for rank 3 to post"]);
}

#[test]
fn a_job_that_is_not_yet_whole_names_its_missing_ranks() {
    let cluster = Cluster::new().start("fence", &[0, 2]);
    cluster.says(0, &["not yet joined: ranks 1, 3"]);
    cluster.says(1, &["not on this node: ranks 0-1, 3; ask at the root"]);
}

/// A terminal of its own, in a tmux server of its own.
struct Terminal(TempDir);

impl Terminal {
    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("tmux"));
        String::from_utf8(tmux.args(arguments).output().expect("install tmux").stdout).unwrap()
    }

    #[track_caller]
    fn shows(&self, patterns: &[&str]) {
        shows(|| self.tmux(&["capture-pane", "-p"]), patterns);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn top_follows_jobs_keys_and_resizes_and_gives_the_terminal_back() {
    let (cluster, terminal) = (Cluster::new(), Terminal(tempdir().unwrap()));
    let script = r#"a=$(stty -g); "$0" top --agent "$1"; echo "exit $?"; [ "$a" = "$(stty -g)" ] && echo sane; read a"#;
    let at = socket(&cluster.folders[0]);
    terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "30", "sh", "-c", script, BINARY, &at]);
    terminal.shows(&["No job to show"]);

    let cluster = cluster.start("busy", &[0, 1, 2, 3]);
    terminal.shows(&[
        "> busy * 4 * KiB * running",
        "shm * KiB",
        "tcp * KiB",
        "east > west * up * KiB",
    ]);
    terminal.shows(&[r"grid\u{1b} * 4 * 4.0 KiB"]);
    let _cluster = cluster.start("cycle", &[0, 1, 2, 3]);
    terminal.shows(&["> busy", "cycle * 0 B * deadlock"]);
    terminal.tmux(&["send-keys", "Down"]);
    terminal.shows(&["> cycle", "deadlock: rank 0 waits for rank 3"]);

    terminal.tmux(&["resize-window", "-x", "3", "-y", "2"]);
    terminal.shows(&["┌ ┐"]);
    terminal.tmux(&["resize-window", "-x", "80", "-y", "24"]);
    terminal.shows(&[&format!("└{}┘", "─".repeat(78)), "deadlock: rank 0"]);
    terminal.tmux(&["send-keys", "q"]);
    terminal.shows(&["exit 0", "sane"]);
    Outcome::of(&mut transom("top")).assert(1, "use `transom status`");
}
