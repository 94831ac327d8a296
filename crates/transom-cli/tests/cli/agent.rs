//! `transom agent` and `transom keygen`

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{TempDir, tempdir};
use transom_proto::Session;

use crate::process::*;
use crate::rank::program;

pub fn socket(folder: &TempDir) -> String {
    folder.path().join("agent.sock").to_str().unwrap().into()
}

pub fn agent(folder: &TempDir, options: &str) -> Process {
    let agent = Process::start(transom(&format!("agent {options} --socket")).arg(socket(folder)));
    eventually(|| agent.log().contains("serving"));
    agent
}

fn run(folder: &TempDir, options: &str, plot: &str) -> Process {
    let mut command = transom(&format!("run {options}"));
    Process::start(program(command.env("TRANSOM_AGENT", socket(folder)), plot))
}

/// A launcher for one rank, on the agent in `folder`.
pub fn rank_on(folder: &TempDir, root: &TempDir, job: &str, rank: usize, size: usize) -> Command {
    let mut command = isolated("env");
    command.env("TRANSOM_ROOT", Session::connect(&socket(root)).unwrap().address());
    command.env("TRANSOM_JOB", job).env("TRANSOM_SECRET", "s").env("TRANSOM_AGENT", socket(folder));
    command.env("TRANSOM_RANK", rank.to_string()).env("TRANSOM_SIZE", size.to_string());
    command
}

fn check(folder: &TempDir, file: &str, flags: &str) -> Command {
    fs::write(folder.path().join("agent.toml"), file).unwrap();
    let mut command = transom(&format!("agent --check --config agent.toml {flags}"));
    command.current_dir(folder);
    command
}

#[test]
fn flags_override_the_environment_which_overrides_the_file() {
    let folder = tempdir().unwrap();
    let file =
        "\u{feff}socket = 'file'\r\n\r\njoin-timeout = 1\r\nnode-timeout = 1.5\r\nlog = 'WARN'\r\n";
    let mut command = check(&folder, file, "--socket flag");
    let outcome =
        Outcome::of(command.env("TRANSOM_SOCKET", "env").env("TRANSOM_JOIN_TIMEOUT", "2"));
    for line in ["socket: flag\n", "join-timeout: 2s\n", "node-timeout: 1.5s\n"] {
        assert!(outcome.out.contains(line), "{outcome:#?}");
    }
}

#[test]
fn a_bad_setting_names_its_line_and_its_fix() {
    let folder = tempdir().unwrap();
    for (line, words) in [
        ("sockit = 'a'", "unknown field `sockit`"),
        ("node-timeout = -1", "from 0.1 to"),
        ("metrics = 9477", "give HOST:PORT"),
        ("service-level = 16", "from 0 to 15"),
        ("log-format = 'xml'", "text or json"),
    ] {
        let outcome = Outcome::of(&mut check(&folder, &format!("# first\n{line}\n"), ""));
        outcome.assert(1, words);
        outcome.assert(1, "line 2");
    }
    Outcome::of(&mut check(&folder, "listen = '0.0.0.0:1'", "")).assert(1, "transom keygen");
}

#[test]
fn a_key_is_private_never_overwritten_and_refused_once_others_can_read_it() {
    let folder = tempdir().unwrap();
    let keygen = || Outcome::of(transom("keygen key").current_dir(&folder));
    let load = || Outcome::of(&mut check(&folder, "key-file = 'key'", ""));
    let path = folder.path().join("key");
    keygen().assert(0, "");
    let key = fs::read_to_string(&path).unwrap();
    keygen().assert(1, "File exists");
    assert!(load().out.contains("peers: 0.0.0.0:7477"));
    fs::write(&path, format!("\u{feff}{}\r\n\r\n", key.trim().to_uppercase())).unwrap();
    load().assert(0, "");
    fs::write(&path, &key[2..]).unwrap();
    load().assert(1, "64 hexadecimal digits");
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    load().assert(1, "mode 0640");
}

#[test]
fn run_uses_the_system_agent_whose_logs_keep_names_as_text() {
    let folder = tempdir().unwrap();
    for (format, name) in [("text", r#"name="a\u{1b}b""#), ("JSON", r#""name":"a\u001bb""#)] {
        let agent = agent(&folder, &format!("--log-format {format}"));
        run(&folder, "-n 2 --name a\u{1b}b", "leave").finish().assert(0, "");
        assert!(agent.log().contains(name) && !agent.log().contains('\u{1b}'), "{}", agent.log());
    }
}

#[test]
fn sigterm_drains_and_removes_the_socket() {
    let folder = tempdir().unwrap();
    let mut agent = agent(&folder, "");
    let mut job = run(&folder, "-n 1", "stay");
    job.rank_line();
    agent.signal(Signal::TERM);
    eventually(|| agent.log().contains("draining"));
    run(&folder, "-n 1", "leave").finish().assert(1, "is shutting down");
    assert_eq!(agent.status(), None);
    drop(job);
    agent.finish().assert(0, "ended");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_second_agent_takes_over_only_when_told_to() {
    let folder = tempdir().unwrap();
    let mut old = agent(&folder, "");
    let mut job = run(&folder, "-n 1", "stay");
    job.rank_line();
    Outcome::of(transom("agent --socket").arg(socket(&folder))).assert(1, "--upgrade");
    let _new = agent(&folder, "--upgrade");
    run(&folder, "-n 2", "leave").finish().assert(0, "");
    assert_eq!((old.status(), job.status()), (None, None));
    drop(job);
    old.finish().assert(0, "draining");
    run(&folder, "-n 2", "leave").finish().assert(0, "");
}

#[test]
fn the_service_manager_hears_of_readiness_health_a_successor_and_the_drain() {
    let folder = tempdir().unwrap();
    let (path, config) = (folder.path().join("notify"), folder.path().join("agent.toml"));
    let (manager, (heard, messages)) = (UnixDatagram::bind(&path).unwrap(), mpsc::channel());
    thread::spawn(move || {
        let mut buffer = [0; 256];
        while let Ok(len) = manager.recv(&mut buffer) {
            let _ = heard.send(String::from_utf8_lossy(&buffer[..len]).into_owned());
        }
    });
    let hear = |words: &str| loop {
        let message = messages.recv_timeout(Duration::from_secs(60)).unwrap();
        if message.contains(words) {
            break message;
        }
    };
    let ready = || hear("READY=1").lines().next().unwrap()["MAINPID=".len()..].parse::<u32>();
    fs::write(&config, "").unwrap();
    let mut command = isolated("sh");
    command.args(["-c", r#"WATCHDOG_PID=$$ exec "$TRANSOM_BIN" agent --socket "$0""#]);
    command.env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "60000");
    let mut old = Process::start(command.arg(socket(&folder)).env("TRANSOM_CONFIG", &config));
    assert_eq!(ready(), Ok(old.pid()));
    let mut job = run(&folder, "-n 1", "stay");
    job.rank_line();

    fs::write(&config, "broken").unwrap();
    old.signal(Signal::USR2);
    eventually(|| old.log().contains("the new agent ended with exit status: 1"));
    fs::write(&config, "").unwrap();
    old.signal(Signal::USR2);
    let new = ready().unwrap();
    assert_eq!((children(old.pid()), job.status()), (vec![new], None));
    drop(job);
    eventually(|| old.status().is_some());
    messages.try_iter().for_each(drop);
    (0..3).for_each(|_| drop(hear("WATCHDOG=1")));

    let mut job = run(&folder, "-n 1", "stay");
    job.rank_line();
    kill_process(Pid::from_raw(new as i32).unwrap(), Signal::TERM).unwrap();
    hear("STOPPING=1");
    drop(job);
    eventually(|| !is_running(new));
}

#[test]
fn a_frozen_node_is_lost_and_a_frozen_rank_is_not() {
    let folders = [(); 2].map(|()| tempdir().unwrap());
    let agents = folders.each_ref().map(|folder| agent(folder, "--node-timeout 1"));
    let mut ranks = [0, 1].map(|rank| {
        Process::start(program(&mut rank_on(&folders[rank], &folders[0], "j", rank, 2), "stay"))
    });
    ranks.iter_mut().for_each(|rank| drop(rank.rank_line()));
    ranks[1].signal(Signal::STOP);
    thread::sleep(Duration::from_secs(2));
    assert_eq!(ranks[0].status(), None);
    agents[1].signal(Signal::STOP);
    let [survivor, _frozen] = ranks;
    survivor.finish().assert(1, "0 saw 1 go: its node's agent died or fell silent");
}

#[test]
fn killed_jobs_leave_the_agent_with_the_descriptors_and_mappings_that_it_had() {
    let folder = tempdir().unwrap();
    let agent = agent(&folder, "");
    let proc = format!("/proc/{}", agent.pid());
    let usage = || {
        let maps = fs::read_to_string(format!("{proc}/maps")).unwrap();
        (fs::read_dir(format!("{proc}/fd")).unwrap().count(), maps.matches("memfd").count())
    };
    let before = usage();
    for _ in 0..25 {
        let mut job = run(&folder, "-n 4", "stay");
        job.rank_line();
        assert_ne!(usage(), before);
    }
    eventually(|| usage() == before);
    let limits = fs::read_to_string(format!("{proc}/limits")).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let files: Vec<_> = files.split_whitespace().collect();
    assert_eq!(files[0], files[1], "the soft limit is raised to the hard one");
}
