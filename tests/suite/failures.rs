//! Ranks, agents and links that die or fall silent.
//!
//! Each test prints how soon the survivors knew. None asserts it, as the machine may be loaded.

use std::time::Instant;

use transom::raw::Assert;
use transom::{ErrorKind, Group, Job, LockMode, Loss, Op, Rank, Result};

use crate::harness::{Cluster, Fabric, Running, eventually, hear, placements, tell};

const VICTIM: Rank = Rank(1);

/// In a rank: waits to be killed.
fn doomed() -> Result<()> {
    tell("ready");
    panic!("heard {}", hear());
}

#[track_caller]
fn victim_exited<T>(outcome: Result<T>) {
    refused!(outcome, ErrorKind::PeerLost { rank: VICTIM, loss: Loss::Exited });
}

/// Brings about a failure once all are ready, and waits until `witnesses` have noticed it.
fn strike(job: &Running, witnesses: &[usize], what: &str, blow: impl FnOnce()) {
    job.expect(0..job.ranks.len(), "ready");
    let start = Instant::now();
    blow();
    job.expect(witnesses.iter().copied(), "noticed");
    println!("{what}: known after {:.0?}", start.elapsed());
}

/// Collective among the living. Shows that they can work together in a group of `size`.
fn carry_on(job: &Job, size: usize) -> Result<()> {
    let living = job.survivors()?;
    assert_eq!(living.size(), size);
    pass_round(&living)
}

/// Collective. Each rank puts to the next.
pub fn pass_round(group: &Group) -> Result<()> {
    let (window, next) = (group.allocate::<u32>(1 << 15)?, group.neighbour(1));
    window.fence(|e| e.put(next, 0, &vec![next.0 + 1; 1 << 15]))?;
    assert!(window.local().to_vec() == vec![group.rank().0 + 1; 1 << 15]);
    window.free()
}

/// Each of ranks 0, 2 and 3 is in a different wait for the victim, and then tries all the others.
pub fn outlive_a_rank(job: &Job) -> Result<()> {
    let (mapped, owned) = (job.allocate::<u64>(1)?, job.create(vec![5u64])?);
    let mut fenced = job.fence_window::<u64>(1)?;
    if job.rank() == VICTIM {
        return doomed();
    }
    tell("ready");
    let waits: [&mut dyn FnMut() -> Result<()>; 8] = [
        &mut || job.barrier(),
        &mut || job.all_reduce(Op::Sum, &mut 1),
        &mut || mapped.wait_signal(0, 1).map(drop),
        &mut || mapped.expose(&[VICTIM], |_| Ok(())),
        &mut || mapped.access(&[VICTIM], |e| e.put(VICTIM, 0, &1)),
        &mut || mapped.lock_all(|e| e.put(VICTIM, 0, &1)),
        &mut || owned.lock(VICTIM, LockMode::Shared, |e| e.read(VICTIM, 0, &mut 0)),
        &mut || fenced.epoch(|_| Ok(())),
    ];
    victim_exited(waits[job.rank().index()]());
    tell("noticed");
    waits.into_iter().for_each(|wait| victim_exited(wait()));
    assert_eq!(job.lost(), [VICTIM]);
    refused!(fenced.as_slice(), ErrorKind::Poisoned);
    victim_exited(job.allocate::<u8>(1));
    [fenced.free(), mapped.free(), owned.free().map(drop)].into_iter().for_each(victim_exited);
    carry_on(job, 3)
}

pub fn kill_a_rank(cluster: &Cluster, nodes: &[usize], body: crate::harness::Body) {
    let job = cluster.job(nodes, body).start();
    strike(&job, &[0, 2, 3], &format!("a killed rank, {nodes:?}"), || job.ranks[1].kill());
    job.finish();
}

#[test]
fn every_call_that_needs_a_killed_rank_names_it_and_the_survivors_carry_on() {
    let cluster = Cluster::start(4);
    placements(4).iter().for_each(|nodes| kill_a_rank(&cluster, nodes, outlive_a_rank));
    cluster.settle();
}

pub fn outlive_a_lock_holder(job: &Job) -> Result<()> {
    let (window, target) = (job.allocate::<u64>(1)?, Rank(2));
    if job.rank() == VICTIM {
        return window.lock(target, LockMode::Exclusive, |e| {
            e.flush(target).and_then(|()| job.barrier()).and_then(|()| doomed())
        });
    }
    job.barrier()?;
    tell("ready");
    victim_exited(window.lock(target, LockMode::Exclusive, |e| e.put(target, 0, &1)));
    tell("noticed");
    victim_exited(window.lock_all(|e| e.put(target, 0, &1)));
    carry_on(job, 3)?;
    assert_eq!(window.local().load(0)?, 0);
    Ok(())
}

#[test]
fn those_who_wait_for_a_lock_learn_that_its_holder_was_killed() {
    let cluster = Cluster::start(4);
    placements(4).iter().for_each(|nodes| kill_a_rank(&cluster, nodes, outlive_a_lock_holder));
    cluster.settle();
}

#[test]
fn a_survivor_that_finishes_does_not_fail_a_slower_one() {
    let cluster = Cluster::start(4);
    for _ in 0..5 {
        kill_a_rank(&cluster, &[0, 1, 2, 3], |job| {
            if job.rank() == VICTIM {
                return doomed();
            }
            tell("ready");
            victim_exited(job.barrier());
            tell("noticed");
            // The root's call returns before the others have the data.
            let (living, mut data) = (job.survivors()?, vec![job.rank().0; 1 << 18]);
            living.broadcast(Rank(0), &mut data)?;
            assert!(data == vec![0; 1 << 18]);
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_panics_in_a_job_counts_as_lost() {
    let cluster = Cluster::start(2);
    for nodes in placements(2) {
        let job = cluster.job(&nodes, |job| {
            let window = job.create(vec![0u8])?;
            assert!(job.rank() != VICTIM, "on purpose");
            victim_exited(window.fence(|_| Ok(())));
            tell("noticed");
            Ok(())
        });
        job.start().expect([0], "noticed");
    }
    cluster.settle();
}

/// The test says which ranks this one should find lost, and how; no ranks means its own agent.
pub fn outlive_a_node(job: &Job) -> Result<()> {
    let (window, opposite) = (job.allocate::<u8>(1 << 20)?, job.neighbour(2));
    let round = || window.fence(|e| e.put(opposite, 0, e.local(..1 << 16)));
    round()?;
    tell("ready");
    let error = std::iter::repeat_with(round).find_map(Result::err).unwrap();
    tell("noticed");
    match error.kind() {
        ErrorKind::AgentLost => tell("AgentLost"),
        ErrorKind::PeerLost { rank, loss } => {
            assert_ne!(job.node_of(*rank)?, job.node_of(job.rank())?);
            tell(format!("{loss:?}"));
        }
        _ => return Err(error),
    }
    hear();
    assert!(window.free().is_err());
    match error.kind() {
        ErrorKind::AgentLost => _ = refused!(job.survivors(), ErrorKind::AgentLost),
        _ => carry_on(job, 2)?,
    }
    Ok(())
}

#[test]
fn a_killed_agent_fails_its_own_ranks_and_the_other_node_carries_on() {
    let mut cluster = Cluster::start(2);
    // The first node's agent also coordinates the job.
    for (node, own, others) in [(0, 0..2, 2..4), (1, 2..4, 0..2)] {
        let job = cluster.job(&[0, 0, 1, 1], outlive_a_node).start();
        strike(&job, &[0, 1, 2, 3], "a killed agent", || cluster.agents[node].kill());
        job.expect(own, "AgentLost");
        job.expect(others, "NodeLost");
        job.tell(0..4, "go on");
        job.finish();
        cluster.restart(node);
    }
    cluster.settle();
}

#[test]
fn a_silent_agent_counts_as_a_lost_node_and_each_side_carries_on() {
    let cluster = Cluster::with(Fabric::Tcp, 2, |_| {});
    let job = cluster.job(&[0, 0, 1, 1], outlive_a_node).start();
    strike(&job, &[2, 3], "a silent agent", || cluster.agents[0].stop());
    job.expect(2..4, "NodeLost");
    cluster.agents[0].resume();
    job.expect(0..2, "noticed");
    (0..2).for_each(|rank| assert!(["NodeLost", "LinkLost"].contains(&&*job.hear(rank))));
    job.tell(0..4, "go on");
    job.finish();
    cluster.settle();
}

pub fn cut_a_link(cluster: &Cluster) {
    let job = cluster.job(&[0, 0, 1, 1], outlive_a_node).start();
    let mut cut = None;
    strike(&job, &[0, 1, 2, 3], "a cut link", || cut = Some(cluster.cut(1)));
    (0..4).for_each(|rank| assert!(["NodeLost", "LinkLost"].contains(&&*job.hear(rank))));
    job.tell(0..4, "go on");
    job.finish();
}

#[test]
fn a_cut_link_is_an_error_on_both_sides_and_each_carries_on() {
    let cluster = Cluster::start(2);
    cut_a_link(&cluster);
    cluster.settle();
}

#[test]
fn a_stopped_rank_is_alive_and_stalls_only_those_who_wait_for_it() {
    let cluster = Cluster::with(Fabric::Tcp, 2, |_| {});
    let job = cluster.job(&[0, 0, 1, 1], |job| {
        let (mapped, owned) = (job.allocate::<u32>(1)?, job.create(vec![0u32; 1 << 20])?);
        tell("ready");
        hear();
        match job.rank() {
            VICTIM => {}
            // More than every ring on the way can hold.
            Rank(2) => owned.lock_all(|e| e.put(VICTIM, 0, &vec![7; 1 << 20]))?,
            _ => {
                while hear() == "work" {
                    mapped.lock_all(|e| e.accumulate(VICTIM, 0, Op::Sum, &1))?;
                    owned.lock_all(|e| e.read(Rank(3 - job.rank().0), 0, &mut 0))?;
                    tell("done");
                }
            }
        }
        job.barrier()?;
        assert_eq!(job.lost(), []);
        if job.rank() == VICTIM {
            assert!(mapped.local().load(0)? == 4 && owned.local().to_vec() == vec![7; 1 << 20]);
        }
        Ok(())
    });
    let job = job.start();
    job.expect(0..4, "ready");
    job.ranks[1].stop();
    job.tell(0..4, "go");
    // The second is longer than a node may be silent.
    for pause in [0, 5] {
        std::thread::sleep(std::time::Duration::from_secs(pause));
        job.tell([0, 3], "work");
        job.expect([0, 3], "done");
    }
    job.tell([0, 3], "rest");
    job.ranks[1].resume();
    job.finish();
}

pub fn abandon_a_get(cluster: &Cluster, nodes: &[usize]) {
    let job = cluster.job(nodes, |job| {
        let (window, mut buffer) = (job.create(vec![9u8; 4096])?, [1; 4096]);
        tell("ready");
        hear();
        if job.rank() != VICTIM {
            window.lock_all(|e| {
                let mut request = e.get(VICTIM, 0, &mut buffer)?;
                assert!(!request.wait_timeout(std::time::Duration::from_millis(20))?);
                assert!(!request.test()?);
                request.cancel()?.fill(2);
                tell("gave up");
                e.flush(VICTIM)
            })?;
            assert_eq!(buffer, [2; 4096]);
        }
        Ok(())
    });
    let job = job.start();
    job.expect(0..2, "ready");
    job.ranks[1].stop();
    job.tell(0..2, "go");
    job.expect([0], "gave up");
    job.ranks[1].resume();
    job.finish();
}

#[test]
fn the_late_reply_to_a_get_that_timed_out_leaves_its_buffer_alone() {
    let cluster = Cluster::start(2);
    placements(2).iter().for_each(|nodes| abandon_a_get(&cluster, nodes));
}

pub fn replace_a_target(cluster: &Cluster, nodes: &[usize]) {
    let old = cluster.job(nodes, |job| {
        let (window, ones) = (job.allocate::<u8>(1 << 18)?, vec![1; 1 << 18]);
        if job.rank() == VICTIM {
            return doomed();
        }
        let put = || window.lock_all(|e| e.put(VICTIM, 0, &ones));
        put()?;
        tell("ready");
        victim_exited(std::iter::repeat_with(put).try_for_each(|outcome| outcome));
        tell("noticed");
        hear();
        victim_exited(put());
        Ok(())
    });
    let old = old.start();
    strike(&old, &[0], "a target killed in a put", || old.ranks[1].kill());
    // The new job has the same name, agents, ranks, window numbers and sizes.
    let new = cluster.job(nodes, |job| {
        let window = job.allocate::<u8>(1 << 18)?;
        tell("ready");
        hear();
        assert!(window.local().to_vec() == vec![0; 1 << 18]);
        Ok(())
    });
    let new = new.start();
    new.expect(0..2, "ready");
    old.tell([0], "put again");
    old.finish();
    new.tell(0..2, "look");
    new.finish();
}

#[test]
fn the_handle_of_a_killed_target_cannot_reach_the_one_that_takes_its_place() {
    let cluster = Cluster::start(2);
    placements(2).iter().for_each(|nodes| replace_a_target(&cluster, nodes));
    cluster.settle();
}

#[test]
fn an_access_epoch_that_a_loss_cuts_short_completes_at_none_of_its_targets() {
    let cluster = Cluster::start(4);
    for nodes in placements(4) {
        kill_a_rank(&cluster, &nodes, |job| {
            let (window, origin, target) = (job.create(vec![0u64])?, Rank(0), Rank(2));
            if job.rank() == VICTIM {
                return doomed();
            }
            tell("ready");
            if job.rank() == origin {
                victim_exited(window.access(&[VICTIM, target], |e| {
                    e.read(VICTIM, 0, &mut 0)?;
                    e.put(target, 0, &7)
                }));
            } else if job.rank() == target {
                refused!(window.expose(&[origin], |_| Ok(())), ErrorKind::Freed { rank: Rank(0) });
            }
            tell("noticed");
            carry_on(job, 3)
        });
    }
}

#[test]
fn a_call_after_a_failed_fence_does_not_end_that_fence_for_the_others() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0, 0, 0], |job| {
        let window = job.create(vec![0u8; 1])?;
        let outcome = window.fence(|e| {
            tell("open");
            hear();
            // Rank 1 dies in the closing fence, before it can serve this.
            if job.rank() == Rank(0) { e.put(Rank(1), 0, &1) } else { Ok(()) }
        });
        refused!(outcome, ErrorKind::PeerLost { rank: Rank(1), .. });
        refused!(window.raw().fence(Assert::NO_SUCCEED), ErrorKind::PeerLost { rank: Rank(1), .. });
        refused!(job.barrier(), ErrorKind::PeerLost { rank: Rank(1), .. });
        tell("refused");
        hear();
        Ok(())
    });
    let job = job.start();
    job.expect(0..3, "open");
    job.tell([1], "go");
    let asleep = || cluster.agents[0].metric(&["sleeping_threads", "fence"]) == 1;
    eventually(|| asleep().then_some(())).expect("rank 1 waits in the fence");
    job.ranks[1].kill();
    for rank in [0, 2] {
        job.tell([rank], "go");
        job.expect([rank], "refused");
    }
    job.tell([0, 2], "end");
    job.finish();
}
