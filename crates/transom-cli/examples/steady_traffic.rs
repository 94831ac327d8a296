//! Moves a known number of bytes at a steady pace, to give the dashboards something to show.
//!
//! In each round, every rank puts 4,096 bytes to the next, gets 512 from the one before, and
//! accumulates 64 into rank 0 under an exclusive lock.
//!
//!     transom run -n 4 target/debug/examples/steady_traffic 1000

use std::time::Duration;

use anyhow::Context;
use transom::{LockMode, Op, Rank};

fn main() -> anyhow::Result<()> {
    let rounds: u64 = std::env::args().nth(1).context("give the number of rounds")?.parse()?;
    let job = transom::join()?;
    let ring = job.allocate::<u64>(1024)?.named("ring");
    let tally = job.allocate::<u64>(8)?.named("tally");
    for round in 0..rounds {
        ring.fence(|epoch| {
            epoch.put(job.neighbour(1), 0, &[round; 512])?;
            epoch.read(job.neighbour(-1), 512, &mut [0; 64])
        })?;
        tally.lock(Rank(0), LockMode::Exclusive, |e| e.accumulate(Rank(0), 0, Op::Sum, &[1; 8]))?;
        std::thread::sleep(Duration::from_millis(20));
    }
    job.barrier()?;
    if job.rank() == Rank(0) {
        anyhow::ensure!(tally.local().load(0)? == rounds * job.size() as u64, "the tally is wrong");
        let node = job.node_of(job.neighbour(-1))?;
        println!("ok: {rounds} rounds, with the last of {} ranks on node {node}", job.size());
    }
    Ok(())
}
