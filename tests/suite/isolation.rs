//! What one job does to its agents, other jobs on them do not notice.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use transom::{Datatype, ErrorKind, Job, Loss, Op, Rank, Result, shaped};

use crate::faults::{Fault, strike};
use crate::harness::{Cluster, Fabric, Running, hear, setting, tell};

/// Repeats `work` until the test says anything.
fn until_told(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    static TOLD: AtomicBool = AtomicBool::new(false);
    work()?;
    tell("working");
    thread::spawn(|| TOLD.store(!hear().is_empty(), Relaxed));
    while !TOLD.load(Relaxed) {
        work()?;
    }
    Ok(())
}

/// Runs `trouble` beside a job on nodes 0 and 1, which must lose no rank and no update.
fn unnoticed(trouble: impl FnOnce(&mut Cluster)) {
    const OPTIONS: [&str; 4] = ["--node-timeout", "60", "--max-heap-bytes", "20000000"];
    let mut cluster = Cluster::with(Fabric::Tcp, 2, |agent| _ = agent.args(OPTIONS));
    let bystander = cluster.job(&[0, 1], |job| {
        let (window, next, mut count) = (job.allocate::<u64>(1 << 12)?, job.neighbour(1), 0);
        until_told(|| {
            assert_eq!(window.lock_all(|e| e.fetch_and_op(next, 0, Op::Sum, 1))?, count);
            count += 1;
            thread::sleep(std::time::Duration::from_millis(1));
            Ok(())
        })?;
        job.barrier()?;
        assert!(job.lost().is_empty() && window.local().to_vec()[1..] == [0; (1 << 12) - 1]);
        Ok(())
    });
    let bystander = bystander.start();
    bystander.expect(0..2, "working");
    trouble(&mut cluster);
    end(bystander);
    cluster.settle();
}

fn end(job: Running) {
    job.tell(0..job.ranks.len(), "end");
    job.finish();
}

#[test]
fn another_job_of_the_same_name_notices_no_killed_or_stopped_rank() {
    unnoticed(|cluster| {
        (0..3).for_each(|seed| {
            [Fault::KillRank, Fault::StopRank]
                .into_iter()
                .for_each(|fault| strike(cluster, seed, fault))
        });
    });
}

/// Overwrites all that this rank shares with its agent. An odd seed writes words that could be
/// the lengths and the tags of messages.
fn scribble(seed: u64) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let board = maps.lines().find(|line| line.contains("transom-board")).unwrap();
    let mut ends = board.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for address in (ends.next().unwrap()..ends.next().unwrap()).step_by(8) {
        let plausible = if random.bool() { random.u64(..12) } else { random.u64(1..20) * 8 + 1 };
        let word = if seed % 2 == 1 { plausible } else { random.u64(..) };
        // SAFETY: it is inside the mapping, whose users allow for any bytes at any time.
        unsafe { std::ptr::with_exposed_provenance_mut::<u64>(address).write_volatile(word) };
    }
}

fn garble(job: &Job) -> Result<()> {
    let window = job.allocate::<u8>(1)?;
    window.fence(|e| e.put(job.neighbour(1), 0, &1))?;
    tell("ready");
    hear();
    if job.rank() == Rank(1) {
        scribble(setting("SUITE_SEED").unwrap());
        panic!("heard {}", hear());
    }
    let read = || window.lock_all(|e| e.read(Rank(1), 0, &mut 0));
    refused!(
        std::iter::repeat_with(read).try_for_each(|outcome| outcome),
        ErrorKind::PeerLost { rank: Rank(1), loss: Loss::Expelled }
    );
    tell("noticed");
    Ok(())
}

#[test]
fn a_client_that_writes_garbage_into_its_rings_is_dropped_logged_and_counted() {
    unnoticed(|cluster| {
        for (count, seed) in (1..).zip(crate::harness::seeds(8)) {
            let job = cluster.job(&[0, 1], garble).env("SUITE_SEED", seed).start();
            job.expect(0..2, "ready");
            job.tell(0..2, "go");
            job.expect([0], "noticed");
            job.ranks[1].kill();
            job.finish();
            let agent = &cluster.agents[1];
            assert_eq!(agent.metric(&["dropped_connections_total", "client"]), count);
            assert_eq!(agent.output().matches("dropped client rank 1").count() as u64, count);
        }
    });
}

/// Has rank 1's agent keep another 1.6 MB of datatype for each window, until it will not.
fn hoard(job: &Job) -> Result<()> {
    let windows = (0..40).map(|_| job.allocate::<u8>(1 << 20)).collect::<Result<Vec<_>>>()?;
    tell("ready");
    if job.rank() == Rank(1) {
        panic!("heard {}", hear());
    }
    let places: Vec<_> = (0..100_000).map(|at| at * 10 + at % 7 % 5).collect();
    let scattered = Datatype::of::<u8>().indexed_block(1, &places)?;
    let put = |window: &transom::Window<u8>| {
        window.lock_all(|e| e.put(Rank(1), shaped(0, &scattered), &[1; 100_000][..]))
    };
    let error = refused!(
        windows.iter().cycle().try_for_each(put),
        ErrorKind::PeerLost { rank: Rank(1), loss: Loss::Expelled }
    );
    assert!(error.to_string().contains("max-heap-bytes"), "{error}");
    tell("noticed");
    Ok(())
}

#[test]
fn a_job_that_fills_the_agents_heap_past_its_quota_is_dropped_with_the_reason() {
    unnoticed(|cluster| {
        let job = cluster.job(&[0, 1], hoard).start();
        job.expect(0..2, "ready");
        job.expect([0], "noticed");
        job.ranks[1].kill();
        job.finish();
        assert!(cluster.agents[1].output().contains("may hold 20000000"));
    });
}

#[test]
fn small_operations_finish_while_another_job_floods_the_same_agents() {
    let cluster = Cluster::start(2);
    let flood = cluster.job(&[0, 0, 1, 1], |job| {
        let (window, data) = (job.allocate::<u8>(4 << 20)?, vec![1; 4 << 20]);
        let opposite = job.neighbour(2);
        window.lock_all(|e| {
            until_told(|| {
                e.put(opposite, 0, &data).and(e.accumulate(opposite, 0, Op::BitOr, &data))
            })
        })
    });
    let flood = flood.start();
    flood.expect(0..4, "working");
    let small = cluster.job(&[0, 1], |job| {
        let window = job.allocate::<u32>(1)?;
        (0..100).try_for_each(|count| {
            assert_eq!(
                window.lock_all(|e| e.fetch_and_op(job.neighbour(1), 0, Op::Sum, 1))?,
                count
            );
            Ok(())
        })
    });
    small.run();
    end(flood);
}
