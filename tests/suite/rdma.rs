//! The same tests over verbs, fewer and smaller, since the lab's processors are emulated.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::faults::{Fault, strike};
use crate::harness::{Cluster, Fabric, seeds, together};
use crate::{
    atomics, datatypes, epochs, failures, groups, misuse, paths, progress, races, windows,
};
use crate::{model, resources};

/// Each rank has a neighbour on its own node or on another, and two nodes have one rank.
pub const NODES: [usize; 4] = [0, 0, 1, 2];

/// The tests that depend most on the fabric.
pub const SELECTION: &[fn()] = &[
    datatypes::one_block_indexed_types_keep_their_offsets_in_an_accumulate,
    datatypes::a_strided_get_has_its_data_when_its_request_ends_with_no_flush,
    datatypes::an_accumulate_through_irregular_blocks_changes_exactly_their_cells,
    datatypes::a_section_can_be_put_back_with_a_negative_stride,
    atomics::fetch_adds_from_the_owner_its_node_and_afar_each_get_a_different_value,
    atomics::atomic_reads_around_a_replace_see_before_and_after_with_no_flush,
    atomics::a_flushed_put_is_seen_whole_by_the_targets_loads_and_a_third_ranks_gets,
    atomics::at_each_signal_the_whole_slot_holds_what_was_put_with_it,
    atomics::sizes_on_both_sides_of_each_power_of_two_read_back_exactly,
    epochs::a_request_completes_whether_it_is_tested_timed_or_awaited,
    epochs::an_exclusive_lock_keeps_out_both_writers_and_readers,
    groups::a_split_orders_ranks_by_key_and_its_windows_use_its_own_numbers,
    paths::each_operation_is_counted_on_the_path_that_its_memory_allows,
    windows::ranks_may_expose_different_sizes_and_nothing,
    progress::a_signal_arrives_while_the_other_ranks_are_already_freeing,
    misuse::the_last_bytes_can_be_written_and_an_offset_that_wraps_cannot,
    misuse::a_put_to_detached_memory_is_refused,
];

fn lab() -> Cluster {
    Cluster::over(Fabric::Verbs, 3)
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn operations_give_the_same_results_over_verbs() {
    let cluster = lab();
    together(&cluster, &NODES, SELECTION);
    cluster.job(&NODES, races::indexed_exchange).env("TRANSOM_CHECK", "races").run();
    progress::absent_target(&cluster, &[0, 0, 1], "sleep");
    cluster.settle();
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn losses_are_named_and_leave_nothing_pinned_over_verbs() {
    let cluster = lab();
    failures::kill_a_rank(&cluster, &NODES, failures::outlive_a_rank);
    failures::replace_a_target(&cluster, &[0, 1]);
    failures::abandon_a_get(&cluster, &[0, 1]);
    failures::cut_a_link(&cluster);
    cluster.settle();
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn a_column_takes_about_as_many_packets_as_its_bytes_fill() {
    let counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts";
    let sent = || fs::read_to_string(counter).unwrap().trim().parse().unwrap();
    let packets = paths::cost_of_a_column(&lab(), sent);
    // Its bytes fill 64. Acknowledgements and any resends count too.
    assert!((64..1024).contains(&packets), "{packets}");
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn random_programs_agree_with_the_model_over_verbs() {
    let cluster = lab();
    seeds(1).for_each(|seed| model::random_job(&cluster, seed, 6, ""));
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn random_faults_cause_no_hang_no_wrong_value_and_no_leak_over_verbs() {
    let mut cluster = lab();
    let faults = [Fault::KillRank, Fault::KillAgent, Fault::StopRank, Fault::CutLink];
    for seed in seeds(4) {
        strike(&mut cluster, seed, faults[seed as usize % 4]);
        cluster.settle();
    }
}

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn past_the_locked_memory_limit_every_ranks_error_gives_the_limit_the_need_and_the_fix() {
    let cluster = Cluster::with(Fabric::Verbs, 2, |agent| {
        let limit = || {
            let bytes = Some(32 << 20);
            setrlimit(Resource::Memlock, Rlimit { current: bytes, maximum: bytes })?;
            Ok(remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK)?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { agent.pre_exec(limit) };
    });
    let job = cluster.job(&[0, 1], |job| {
        resources::ask_too_much(
            job,
            33 << 20,
            &["pin 34603008 bytes", "lock 33554432", "ulimit -l"],
        )
    });
    job.run();
    cluster.settle();
}

/// It needs no device, but a kernel whose control groups it may change.
#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn past_a_control_groups_memory_limit_every_rank_gets_an_error_and_none_is_killed() {
    assert!(fs::exists("/sys/class/net/switch").unwrap(), "this is not the lab's guest");
    let cluster = lab();
    let mount = Command::new("mount").args(["-t", "cgroup2", "none", "/sys/fs/cgroup"]).status();
    assert!(mount.unwrap().success());
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    fs::create_dir("/sys/fs/cgroup/job").unwrap();
    fs::write("/sys/fs/cgroup/job/memory.max", "64M").unwrap();
    let job = cluster.job(&[0, 1], |job| {
        fs::write("/sys/fs/cgroup/job/cgroup.procs", "0").unwrap();
        resources::ask_too_much(job, 65 << 20, &["limit of 67108864 bytes", "job/memory.max"])
    });
    job.run();
}
