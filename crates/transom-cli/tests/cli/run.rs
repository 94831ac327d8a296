//! `transom run`

use std::fs;

use rustix::process::Signal;

use crate::process::*;
use crate::rank::program;

fn shell(options: &str, script: &str) -> Process {
    Process::start(transom(&format!("run {options} sh -c")).arg(script))
}

#[test]
fn ranks_fill_nodes_in_blocks_quietly_and_leave_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = transom("run -n 5 --nodes 2 --fabric TCP");
    command.current_dir(&folder).env("HOME", folder.path()).env("TMPDIR", folder.path());
    let outcome = Outcome::of(program(&mut command, "leave"));
    assert_eq!((outcome.code, &*outcome.err), (Some(0), ""));
    let nodes = [0, 0, 0, 1, 1].into_iter().enumerate();
    let expected: Vec<_> =
        nodes.map(|(at, node)| format!("rank {at} of 5 on node {node}")).collect();
    assert_eq!(outcome.ranks(), expected);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_rank_may_run_one_program_after_another() {
    let mut command = transom("run -n 3 --nodes 2 sh -c");
    let outcome = Outcome::of(program(command.args([r#""$@" && "$@""#, "sh"]), "leave"));
    assert_eq!((outcome.code, outcome.ranks().len()), (Some(0), 6), "{outcome:#?}");
}

#[test]
fn survivors_report_a_loss_and_the_status_is_that_of_the_rank_lost_first() {
    let outcome = Outcome::of(program(&mut transom("run -n 3 --nodes 2 --keep-going"), "crash"));
    outcome.assert(3, "transom: rank 2 failed with exit status: 3");
    outcome.assert(3, "0 saw 2 go: its process ended");
    outcome.assert(3, "1 saw 2 go: its process ended");
}

#[test]
fn a_ranks_death_is_seen_though_its_child_holds_the_socket() {
    let outcome = Outcome::of(program(&mut transom("run -n 2 --keep-going"), "bequeath"));
    outcome.assert(3, "0 saw 1 go");
}

#[test]
fn nobody_waits_for_a_rank_that_exits_without_joining() {
    let mut command = transom("run -n 3 --nodes 2 --keep-going sh -c");
    command.args([r#"[ "$TRANSOM_RANK" = 2 ] || exec "$@""#, "sh"]);
    let outcome = Outcome::of(program(&mut command, "leave"));
    assert_eq!(outcome.err.matches("rank 2 exited before every rank had joined").count(), 2);
    outcome.assert(1, "failed");
}

#[test]
fn a_failure_ends_even_ranks_that_ignore_sigterm_unless_told_to_keep_going() {
    let script = |nap| format!("[ $TRANSOM_RANK = 1 ] && kill -9 $$; trap '' TERM; {nap}");
    let ended = shell("-n 2", &script("exec sleep 600"));
    let spared = shell("-n 2 --keep-going", &script("sleep 5; echo rank finished"));
    ended.finish().assert(137, "rank 1 failed with signal: 9");
    let spared = spared.finish();
    assert_eq!((spared.code, spared.ranks()), (Some(137), vec!["rank finished"]));
}

#[test]
fn signals_reach_every_rank() {
    let script =
        "trap 'echo rank usr1' USR1; trap 'exit 7' TERM; echo rank up; while :; do sleep 0.1; done";
    let mut job = shell("-n 2", script);
    assert_eq!([job.rank_line(), job.rank_line()], ["rank up"; 2]);
    job.signal(Signal::USR1);
    assert_eq!([job.rank_line(), job.rank_line()], ["rank usr1"; 2]);
    job.signal(Signal::TERM);
    job.finish().assert(7, "failed");
}

#[test]
fn a_ranks_children_end_with_it() {
    let mut job = shell("-n 1", "sleep 600 & echo rank $!; wait");
    let sleeper = job.rank_line()["rank ".len()..].parse().unwrap();
    job.signal(Signal::TERM);
    job.finish().assert(143, "signal: 15");
    eventually(|| !is_running(sleeper));
}

#[test]
fn a_job_under_nohup_survives_a_hang_up() {
    let script = "kill -HUP $PPID $$; sleep 0.2";
    Outcome::of(isolated("nohup").args([BINARY, "run", "-n", "2", "sh", "-c", script]))
        .assert(0, "");
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let mut job = Process::start(program(&mut transom("run -n 2 --nodes 2"), "stay"));
    let _ = [job.rank_line(), job.rank_line()];
    let family = children(job.pid());
    assert_eq!(family.len(), 4);
    job.signal(Signal::KILL);
    eventually(|| !family.iter().copied().any(is_running));
}

#[test]
fn ranks_are_bound_to_different_cores_unless_told_otherwise() {
    let cpus = |options| {
        let outcome =
            shell(options, "echo rank $(grep Cpus_allowed_list /proc/self/status)").finish();
        outcome.ranks().into_iter().map(String::from).collect::<Vec<_>>()
    };
    let (bound, free) = (cpus("-n 2"), cpus("-n 2 --no-bind"));
    assert_eq!(free[0], free[1]);
    assert_eq!(bound[0] != bound[1], rustix::thread::sched_getaffinity(None).unwrap().count() > 1);
}

#[test]
fn the_program_transom_is_this_binary_and_takes_its_own_flags() {
    let outcome = Outcome::of(transom("run -n 1 transom --version").env("PATH", ""));
    assert_eq!(outcome.out, format!("transom {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_job_that_cannot_start_says_why() {
    for (arguments, code, words) in [
        ("run -n 2 /no/such/program", 127, "cannot run /no/such/program"),
        ("run -n 2 /dev/null", 126, "Permission denied"),
        ("run -n 0 true", 2, "0 is not in 1..=4096"),
        ("run -n 2 --nodes 3 true", 1, "3 nodes need at least 3 ranks"),
        ("run -n 2 --fabric udp true", 2, "choose verbs, ofi or tcp"),
    ] {
        Outcome::of(&mut transom(arguments)).assert(code, words);
    }
    let missing = Outcome::of(transom("run -n 1 true").env("TRANSOM_AGENT", "/no/such/socket"));
    missing.assert(1, "no agent answers at /no/such/socket");
    let mut command = transom("run -n 2 --nodes 2 --fabric verbs");
    let outcome = Outcome::of(program(command.env("TRANSOM_DEVICES", "no_such_0"), "leave"));
    assert_eq!(outcome.err.matches("the verbs fabric is unavailable").count(), 2, "{outcome:#?}");
}

#[test]
fn a_job_starts_though_status_queries_reach_its_private_agents_first() {
    use transom_proto::{Session, private};
    let query = |socket: String| Session::connect_private(&socket)?.status();
    std::thread::scope(|scope| {
        let starts = scope.spawn(|| {
            (0..10).for_each(|_| Outcome::of(&mut transom("run -n 8 --nodes 8 true")).assert(0, ""))
        });
        while !starts.is_finished() {
            private::sockets().unwrap().into_iter().for_each(|socket| drop(query(socket)));
        }
    });
}
