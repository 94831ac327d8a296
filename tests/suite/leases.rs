//! A lock that one thread keeps on lease is still a lock, and never outlasts that thread's use.

use std::thread::{self, sleep};
use std::time::Duration;

use transom::{Job, LockMode, Op, Rank, Result, Window};

use crate::harness::{Cluster, hear, tell};

/// Adds one to cell 0 atomically, and to cell 1 under the exclusive lock.
fn add(window: &Window<u64>, times: u64) -> Result<()> {
    (0..times).try_for_each(|_| {
        window.lock(Rank(0), LockMode::Exclusive, |e| {
            let mut count = 0;
            e.read(Rank(0), 1, &mut count)?;
            e.put(Rank(0), 1, &(count + 1)).and(e.accumulate(Rank(0), 0, Op::Sum, &1))
        })
    })
}

/// Enough turns in a row for a lease, and how many that is. The first streak only asks the kernel.
fn earn_leases(window: &Window<u64>) -> Result<u64> {
    add(window, 40_000)?;
    sleep(Duration::from_millis(200));
    add(window, 40_000).map(|()| 80_000)
}

#[test]
fn updates_that_interrupt_long_streaks_are_not_lost() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0, 0, 0], |job| {
        let window = job.allocate::<u64>(2)?;
        let now_and_then = |work: &dyn Fn() -> Result<()>| {
            (0..50).try_for_each(|_| work().map(|()| sleep(Duration::from_millis(8))))
        };
        let mut added = match job.rank().0 {
            0 => earn_leases(&window)? + add(&window, 1_000_000).map(|()| 1_000_000)?,
            _ => now_and_then(&|| add(&window, 1)).map(|()| 50)?,
        };
        job.all_reduce(Op::Sum, &mut added)?;
        // Now the accumulate lock alone, against another thread and other ranks.
        window.lock_all(|e| {
            let one = || e.fetch_and_op(Rank(0), 0, Op::Sum, 1).map(drop);
            thread::scope(|scope| {
                let rival = scope.spawn(move || now_and_then(&one));
                (0..if job.rank() == Rank(0) { 3_000_000 } else { 0 }).try_for_each(|_| one())?;
                rival.join().unwrap()
            })
        })?;
        job.barrier()?;
        assert!(job.rank() != Rank(0) || window.local().to_vec() == [added + 3_000_150, added]);
        Ok(())
    });
    job.run();
}

fn take_over_from_an_idle_lessee(job: &Job) -> Result<()> {
    let window = job.allocate::<u64>(2)?;
    let mut added = if job.rank() == Rank(1) { earn_leases(&window)? } else { 0 };
    job.all_reduce(Op::Sum, &mut added)?;
    tell("ready");
    hear();
    add(&window, 1)?;
    assert!(job.rank() == Rank(1) || window.local().to_vec() == [added + 1; 2]);
    tell("added");
    Ok(())
}

#[test]
fn a_stopped_lessee_holds_nobody_up() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0, 0], take_over_from_an_idle_lessee).start();
    job.expect(0..2, "ready");
    job.ranks[1].stop();
    job.tell([0], "go");
    job.expect([0], "added");
    job.ranks[1].resume();
    job.tell([1], "go");
    job.finish();
}
