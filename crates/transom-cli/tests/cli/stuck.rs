//! A program that hangs, or keeps busy, for `status` and `top` to look at.

use std::process::Command;
use std::{env, thread};

use transom::{LockMode, Rank, Result};

/// Appends the program, for four ranks, to a launcher's command. In the `plot`
///
/// - `cycle`: ranks 0 and 3 each hold their own lock and want the other's, rank 1 holds a shared
///   lock, and rank 2 wants it exclusively;
/// - `fence`: rank 2 misses a fence;
/// - `group`: likewise, in a group of ranks 3 and 2, while the others idle;
/// - `post`: ranks 0 and 2 wait for rank 3 to post, and rank 1 for rank 2 to complete;
/// - `busy`: every rank puts to the next for ever.
pub fn program<'a>(command: &'a mut Command, plot: &str) -> &'a mut Command {
    crate::rank::this_binary(command, "stuck::main", plot)
}

fn idle() -> Result<()> {
    loop {
        thread::park();
    }
}

#[test]
#[ignore = "not a test, but the program that other tests start"]
fn main() -> Result<()> {
    let Ok(plot) = env::var("PLOT") else { return Ok(()) };
    let job = transom::join()?;
    let name = if plot == "cycle" { "grid" } else { "grid\u{1b}" };
    let (me, window) = (job.rank(), job.allocate::<u64>(128)?.named(name));
    let seize = |rank| window.lock(Rank(rank), LockMode::Exclusive, |e| e.put(Rank(rank), 0, &1));
    match (&*plot, me.0) {
        ("cycle", 0 | 3) => {
            window.lock(me, LockMode::Exclusive, |_| job.barrier().and_then(|()| seize(3 - me.0)))
        }
        ("cycle", 1) => window.lock(Rank(2), LockMode::Shared, |epoch| {
            epoch.read(Rank(2), 0, &mut 0)?;
            job.barrier().and_then(|()| idle())
        }),
        ("cycle", _) => job.barrier().and_then(|()| seize(2)),
        ("fence", 2) | ("post", 3) => idle(),
        ("fence", _) => window.fence(|_| Ok(())),
        ("group", _) => {
            let half = job.split(u64::from(me.0 / 2), -i64::from(me.0))?;
            let window = half.allocate::<u64>(1)?.named("half");
            if me.0 == 3 { window.fence(|_| Ok(())) } else { idle() }
        }
        ("post", 0 | 2) => window.access(&[Rank(3)], |epoch| epoch.read(Rank(3), 0, &mut 0)),
        ("post", _) => window.expose(&[Rank(2)], |_| Ok(())),
        _ => loop {
            window.fence(|epoch| epoch.put(job.neighbour(1), 0, &[7; 128]))?;
            thread::sleep(std::time::Duration::from_millis(5));
        },
    }
}
