//! Hands a value from one rank to another on the same node with a plain store and a plain load.
//!
//! `sync` orders a rank's own loads and stores, and the barrier orders the ranks. So store, sync,
//! barrier, sync, load always sees the value, inside a lock-all epoch or with none open.
//!
//!     transom run -n 4 target/debug/examples/load_store

use transom::{Rank, Result, Window};

/// The first rank stores `value` in the last rank's part, and all of them load it from there.
fn hand_over(window: &Window<u64>, value: u64) -> Result<()> {
    let node = window.group();
    let last = Rank(node.size() as u32 - 1);
    let cell = window.shared(last)?.expect("ranks on one node share their parts");

    if node.rank() == Rank(0) {
        cell.store(0, value)?;
    }
    window.sync();
    node.barrier()?;
    window.sync();
    assert_eq!(cell.load(0)?, value);

    // Nobody may store the next value until all have loaded this one.
    node.barrier()
}

fn main() -> Result<()> {
    let job = transom::join()?;
    let window = job.split_by_node()?.allocate_contiguous::<u64>(1)?.named("cell");

    hand_over(&window, 13)?;
    window.lock_all(|_| hand_over(&window, 14))?;
    window.free()?;

    job.barrier()?;
    if job.rank() == Rank(0) {
        println!("ok: every rank loaded 13 with no epoch open, and 14 inside a lock-all epoch");
    }
    Ok(())
}
