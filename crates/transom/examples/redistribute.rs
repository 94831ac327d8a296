//! Ranks own uneven stretches of one array, and each reads an even share of it by global index,
//! without working out who owns what.
//!
//!     transom run -n 4 target/debug/examples/redistribute

use transom::{Rank, Result};

/// How many elements each rank owns. More ranks repeat the pattern.
const OWNED: [usize; 4] = [3, 5, 0, 8];

fn main() -> Result<()> {
    let job = transom::join()?;
    let me = job.rank();
    let array = job.global_array::<usize>(OWNED[me.index() % OWNED.len()])?.named("numbers");

    // Element i holds i. `sync` lets every rank see the owners' stores.
    let owned: Vec<_> = array.range_of(me)?.collect();
    array.local().store_from(0, &owned)?;
    array.sync()?;

    let boundary = |rank: usize| array.len() * rank / job.size();
    let wanted = boundary(me.index())..boundary(me.index() + 1);
    let mut share = vec![0; wanted.len()];
    array.get(wanted.start, &mut share)?;
    assert_eq!(share, Vec::from_iter(wanted));

    for rank in job.ranks() {
        if rank == me {
            println!("rank {me} owns {owned:?} and read {share:?}");
        }
        job.barrier()?;
    }
    if me == Rank(0) {
        println!("ok: every rank read its share of {} elements", array.len());
    }
    array.free()
}
