//! Operations complete whatever their target is doing.

use std::thread::sleep;
use std::time::Duration;

use transom::{Datatype, Job, LockMode, Op, Rank, Result, Signal, shaped};

use crate::harness::{Cluster, Memory, each_window, everywhere, placements, short_or_full};
use crate::harness::{hear, tell};

/// Rank 0 makes no call until it hears that the others have finished with its window.
fn update_an_absent_target(job: &Job) -> Result<()> {
    let thirds = Datatype::of::<f64>().vector(100, 1, 3)?;
    each_window::<f64>(job, 300, |w| {
        if job.rank() != Rank(0) {
            hear();
            let at = shaped(w.at(Rank(0), 0), &thirds);
            w.lock(Rank(0), LockMode::Exclusive, |e| {
                e.accumulate(Rank(0), at, Op::Sum, &[1.0; 100])
            })?;
            tell("done");
            return Ok(());
        }
        tell("away");
        match &*hear() {
            "compute" => while w.own.load(297)? < 2.0 {},
            _ => _ = hear(),
        }
        // The last element may be seen before the origin's accumulate has ended.
        assert_eq!(hear(), "look");
        assert_eq!(w.own.to_vec(), [2.0, 0.0, 0.0].repeat(100));
        Ok(())
    })
}

pub fn absent_target(cluster: &Cluster, nodes: &[usize], pastime: &str) {
    let job = cluster.job(nodes, update_an_absent_target).start();
    for _ in Memory::ALL {
        job.expect([0], "away");
        job.tell([0], pastime);
        sleep(Duration::from_millis(short_or_full(10, 10_000)));
        job.tell(1..3, "go");
        job.expect(1..3, "done");
        job.tell((pastime == "sleep").then_some(0), "wake");
        job.tell([0], "look");
    }
    job.finish();
}

#[test]
fn a_target_that_computes_is_updated_without_its_help() {
    let cluster = Cluster::start(3);
    placements(3).iter().for_each(|nodes| absent_target(&cluster, nodes, "compute"));
}

#[test]
fn a_target_that_sleeps_is_updated_without_its_help() {
    let cluster = Cluster::start(3);
    placements(3).iter().for_each(|nodes| absent_target(&cluster, nodes, "sleep"));
}

#[test]
pub fn a_signal_arrives_while_the_other_ranks_are_already_freeing() {
    everywhere(4, |job| {
        each_window::<u8>(job, 1, |w| {
            if job.rank() == Rank(3) {
                sleep(Duration::from_millis(20));
                w.lock_all(|e| e.put_signal(Rank(0), w.at(Rank(0), 0), &7, Signal::add(0, 1)))?;
            } else if job.rank() == Rank(0) {
                assert_eq!((w.wait_signal(0, 1)?, w.own.load(0)?), (1, 7));
            }
            Ok(())
        })
    });
}

#[test]
fn agents_that_have_been_idle_carry_puts_that_start_at_the_same_moment() {
    let cluster = Cluster::with(crate::harness::Fabric::Tcp, 2, |_| {});
    let job = cluster.job(&[0, 1], |job| {
        let (window, next) = (job.allocate::<u32>(1 << 16)?, job.neighbour(1));
        tell("idle");
        hear();
        window.lock_all(|e| e.put(next, 0, &vec![next.0 + 1; 1 << 16]))?;
        job.barrier()?;
        assert!(window.local().to_vec() == vec![job.rank().0 + 1; 1 << 16]);
        Ok(())
    });
    let job = job.start();
    job.expect(0..2, "idle");
    // Longer than a node may be silent.
    sleep(Duration::from_secs(short_or_full(5, 30)));
    job.tell(0..2, "go");
    job.finish();
}
