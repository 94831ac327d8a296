//! Jobs that other launchers start, whose ranks start their own agents.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::process::*;
use crate::rank::program;

const ON_ONE_NODE: [&str; 3] =
    ["rank 0 of 3 on node 0", "rank 1 of 3 on node 0", "rank 2 of 3 on node 0"];

#[test]
#[ignore = "needs MPICH and Open MPI"]
fn both_mpiruns_start_a_job() {
    let open_mpi = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo";
    for launcher in ["mpirun.mpich -hosts 127.0.0.1", open_mpi] {
        let mut command = isolated("env");
        command.args(launcher.split(' ')).args(["-n", "3"]);
        let outcome = Outcome::of(program(&mut command, "leave"));
        assert_eq!((outcome.code, outcome.ranks()), (Some(0), ON_ONE_NODE.into()), "{outcome:#?}");
    }
}

/// Starts three ranks with what `variables` gives for each, and returns what they print.
fn start(variables: impl Fn(u32) -> String) -> Vec<String> {
    let ranks = [2, 1, 0].map(|rank| {
        let mut command = isolated("env");
        Process::start(program(command.args(variables(rank).split_whitespace()), "leave"))
    });
    let outcomes = ranks.map(Process::finish);
    outcomes.iter().for_each(|outcome| assert_eq!(outcome.code, Some(0), "{outcome:#?}"));
    outcomes.iter().rev().flat_map(Outcome::ranks).map(Into::into).collect()
}

#[test]
fn the_ranks_of_a_slurm_step_share_one_agent_which_ends_with_them() {
    let step = format!(
        "SLURM_JOB_ID={} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=1",
        std::process::id()
    );
    assert_eq!(start(|rank| format!("{step} SLURM_PROCID={rank}")), ON_ONE_NODE);
    let job = format!("slurm-{}.0", std::process::id());
    let name =
        transom_proto::private::socket_name(&transom_proto::Ticket { job, ..Default::default() });
    eventually(|| !std::fs::read_to_string("/proc/net/unix").unwrap().contains(&name));
}

#[test]
fn pods_with_no_secret_meet_by_the_one_in_their_shared_home() {
    let home = tempfile::tempdir().unwrap();
    let root = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let lines = start(|rank| {
        format!(
            "HOME={} HOSTNAME=heat{}-{rank} JOB_COMPLETION_INDEX={rank} TRANSOM_SIZE=3 \
             TRANSOM_ROOT={root} TRANSOM_NODE={rank}",
            home.path().display(),
            root.port()
        )
    });
    assert_eq!(lines, [0, 1, 2].map(|rank| format!("rank {rank} of 3 on node {rank}")));
    let secret = home.path().join(".transom/secret").metadata().unwrap();
    assert_eq!(secret.permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_rank_that_cannot_find_the_binary_says_how_to_name_it() {
    let mut command = isolated("env");
    command.args(["TRANSOM_BIN=/no/such", "TRANSOM_RANK=0", "TRANSOM_SIZE=1", "TRANSOM_JOB=lost"]);
    Outcome::of(program(&mut command, "leave"))
        .assert(1, "cannot start a private agent from /no/such");
}
