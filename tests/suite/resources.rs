//! Limits are refused by name, and what a job takes it gives back.

use std::path::Path;
use std::time::{Duration, Instant};

use transom::{ErrorKind, Group, Job, Op, Rank, Result};

use crate::failures::pass_round;
use crate::faults::{Fault, strike};
use crate::harness::{
    Cluster, Holdings, eventually, everywhere, hear, setting, short_or_full, status_kib, tell,
};
use crate::model::random_job;

fn own_holdings() -> Holdings {
    Holdings::of(Path::new("/proc/self"))
}

/// Collective. Rank 1 asks for `bytes`, and every rank's error must name the limit with `words`.
pub fn ask_too_much(job: &Job, bytes: usize, words: &[&str]) -> Result<()> {
    let error = refused!(
        job.allocate::<u8>(if job.rank() == Rank(1) { bytes } else { 1 }),
        ErrorKind::MemoryLimit { .. }
            | ErrorKind::Session(_)
            | ErrorKind::PeerFailed { rank: Rank(1), .. }
    );
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    pass_round(job)
}

#[test]
fn more_memory_than_there_is_is_refused_on_every_rank_and_the_job_goes_on() {
    everywhere(4, |job| {
        ask_too_much(job, 1 << 46, &["cannot allocate 70368744177664 bytes", "raise the limit"])?;
        refused!(job.buffer::<u64>(usize::MAX), ErrorKind::MemoryLimit { .. });
        Ok(())
    });
}

/// One window of each size class and each kind of memory, by turns.
fn make_and_free(job: &Job, nth: usize) -> Result<()> {
    let next = job.neighbour(1);
    let touch = |window: &transom::Window<u8>| window.fence(|e| e.put(next, 0, &1));
    match nth % 100 {
        0 => touch(&job.allocate(1 << 19)?),
        1 => touch(&job.duplicate()?.allocate(1)?),
        odd if odd % 2 == 1 => job.create_in(&mut 0, touch),
        _ => touch(&job.allocate(1000)?),
    }
}

fn churn(job: &Job) -> Result<()> {
    let heap = || status_kib(Path::new("/proc/self"), "RssAnon");
    (0..200).try_for_each(|nth| make_and_free(job, nth))?;
    let before = (own_holdings(), heap());
    for stage in 0..2 {
        tell("between");
        hear();
        match stage {
            0 => (0..short_or_full(1000, 100_000)).try_for_each(|nth| make_and_free(job, nth))?,
            _ => {
                let windows = (0..1000).map(|_| job.allocate::<u32>(1000));
                let windows = windows.collect::<Result<Vec<_>>>()?;
                for (nth, window) in (1..).zip(&windows) {
                    window.lock_all(|e| e.put(job.neighbour(1), 999, &nth))?;
                }
                job.barrier()?;
                assert!(
                    windows.iter().map(|window| window.local().load(999).unwrap()).eq(1..=1000)
                );
            }
        }
        assert_eq!(own_holdings(), before.0);
        assert!(stage > 0 || heap() < before.1 + 1024, "{} KiB became {}", before.1, heap());
    }
    tell("between");
    hear();
    Ok(())
}

#[test]
fn windows_made_and_freed_in_turn_or_a_thousand_at_once_leave_ranks_and_agents_as_they_were() {
    let cluster = Cluster::start(2);
    let job = cluster.job(&[0, 0, 1], churn).start();
    let held = [(); 3].map(|()| {
        job.expect(0..3, "between");
        let held = [0, 1].map(|node| {
            let agent = &cluster.agents[node];
            let mappings = Holdings::of(&agent.proc()).shared_mappings;
            // The heap also counts whatever is queued at that moment.
            let emptied = || (agent.metric(&["resources_held", "heap-bytes"]) < 1024).then_some(());
            assert!(eventually(emptied).is_some(), "the agent still holds windows or groups");
            (mappings, ["pinned", "segments"].map(|of| agent.metric(&["resources_held", of])))
        });
        job.tell(0..3, "go");
        held
    });
    assert_eq!(held, [held[0]; 3]);
    job.finish();
    cluster.settle();
}

#[test]
fn a_hundred_killed_clients_leave_nothing_behind() {
    let cluster = Cluster::start(2);
    for _ in 0..25 {
        let job = cluster.job(&[0, 0, 1, 1], |job| {
            let (window, data) = (job.allocate::<u8>(1 << 19)?, vec![1; 1 << 19]);
            tell("ready");
            loop {
                window.lock_all(|e| e.put(job.neighbour(2), 0, &data))?;
            }
        });
        let job = job.start();
        job.expect(0..4, "ready");
        assert!(cluster.agents[0].metric(&["held", "pinned-bytes"]) >= 1 << 20);
    }
    cluster.settle();
}

#[test]
fn one_agent_serves_256_clients() {
    let cluster = Cluster::start(2);
    let nodes: Vec<_> = (0..257).map(|rank| rank / 256).collect();
    let job = cluster.job(&nodes, |job| {
        let (window, far) = (job.allocate::<u32>(2)?, Rank(256));
        window.fence(|e| {
            e.put(job.neighbour(1), 0, &job.rank().0).and(e.accumulate(far, 1, Op::Sum, &1))
        })?;
        let sum = if job.rank() == far { 257 } else { 0 };
        assert_eq!(window.local().to_vec(), [job.neighbour(-1).0, sum]);
        Ok(())
    });
    job.run();
    cluster.settle();
}

/// `TRANSOM_TEST_SOAK` is its length in seconds.
#[test]
fn a_soak_of_mixed_jobs_leaves_the_agents_memory_and_descriptors_flat() {
    let (mut cluster, start) = (Cluster::start(2), Instant::now());
    let length = Duration::from_secs(setting("TRANSOM_TEST_SOAK").unwrap_or(0));
    let mut heaps = Vec::new();
    while heaps.len() < 4 || start.elapsed() < length {
        let seed = heaps.len() as u64;
        random_job(&cluster, seed, 1, "");
        strike(
            &mut cluster,
            seed,
            [Fault::KillRank, Fault::StopRank, Fault::CutLink][seed as usize % 3],
        );
        cluster.settle();
        heaps.push(
            cluster.agents.iter().map(|agent| status_kib(&agent.proc(), "RssAnon")).sum::<u64>(),
        );
        std::thread::sleep(length / 1000);
    }
    let quarters: Vec<_> =
        heaps.chunks(heaps.len().div_ceil(4)).map(|part| part.iter().min().unwrap()).collect();
    println!("{} jobs; the agents' least heap in each quarter: {quarters:?} KiB", 2 * heaps.len());
    // The first few jobs still touch new pages.
    assert!(*quarters[3] < quarters[1] + if length.is_zero() { 4096 } else { 1024 });
}

/// Collective. The bytes of heap that a window takes here, if it is used with one other rank.
fn heap_for_a_window(group: &Group) -> Result<usize> {
    // SAFETY: it only reads the allocator's totals.
    let heap = || unsafe { libc::mallinfo2() }.uordblks;
    let (before, next) = (heap(), group.neighbour(1));
    let windows = (0..100).map(|_| group.allocate::<u8>(1)).collect::<Result<Vec<_>>>()?;
    windows.iter().try_for_each(|window| window.fence(|e| e.put(next, 0, &1)))?;
    Ok((heap() - before) / windows.len())
}

#[test]
fn a_window_takes_little_for_each_rank_that_is_not_used() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0; 24], |job| {
        let pair = job.split(u64::from(job.rank().0 / 2), 0)?;
        let (few, many) = (heap_for_a_window(&pair)?, heap_for_a_window(job)?);
        assert!(many <= few + 16 * job.size(), "{few} bytes among 2 ranks, and {many} among all");
        Ok(())
    });
    job.run();
    cluster.settle();
}
