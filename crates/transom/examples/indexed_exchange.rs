//! Every rank sends scattered columns of its own array to scattered columns of every other
//! rank's, in one post/start/complete/wait epoch with indexed datatypes on both sides.
//!
//! Each rank exposes the Fortran array `Q(6, 2, 100000)`. Plane 1, `Q(:, 1, :)`, is only read, and
//! no two ranks write the same column of plane 2, so the exchange has no race although its sources
//! are in the window. `TRANSOM_CHECK=races` confirms it.
//!
//!     transom run -n 4 target/debug/examples/indexed_exchange

use transom::{Datatype, ErrorKind, Rank, Result, shaped};

const ROWS: usize = 6;
const COLUMNS: usize = 100_000;

/// Where `Q(1, plane + 1, column + 1)` lies.
fn start(plane: usize, column: usize) -> usize {
    (column * 2 + plane) * ROWS
}

/// What an element of a rank's array holds at first.
fn initial(rank: Rank, element: usize) -> f64 {
    (rank.index() * start(0, COLUMNS) + element) as f64
}

/// The columns that `origin` sends to `target`, and the ones that they go to.
fn route(origin: Rank, target: Rank, ranks: usize) -> (Vec<usize>, Vec<usize>) {
    // Multiplying by a number coprime to COLUMNS shuffles them, so distinct slots never collide.
    let slots = (origin.index()..COLUMNS / 5).step_by(ranks);
    slots.map(|slot| ((slot * 7919 + target.index()) % COLUMNS, slot * 3571 % COLUMNS)).unzip()
}

/// Some columns of one plane.
fn columns(plane: usize, columns: &[usize]) -> Result<Datatype> {
    let starts: Vec<_> = columns.iter().map(|&column| start(plane, column) as isize).collect();
    Ok(Datatype::of::<f64>().indexed_block(ROWS, &starts)?)
}

fn main() -> Result<()> {
    let job = transom::join()?;
    let (me, ranks) = (job.rank(), job.size());
    let others: Vec<_> = job.ranks().filter(|&rank| rank != me).collect();
    let mut expected: Vec<_> = (0..start(0, COLUMNS)).map(|at| initial(me, at)).collect();
    let q = job.create(expected.clone())?.named("Q");

    q.exchange(&others, &others, |epoch| {
        others.iter().try_for_each(|&target| {
            let (from, to) = route(me, target, ranks);
            let (from, to) = (columns(0, &from)?, columns(1, &to)?);
            epoch.put(target, shaped(0, &to), shaped(epoch.local(..), &from))
        })
    })?;

    // An index past the end is an error at the origin, and none of that put's columns is written.
    let (from, to) = (columns(0, &[0, 2, 4])?, columns(1, &[5, COLUMNS, 9])?);
    let refused = q.exchange(&[job.neighbour(-1)], &[job.neighbour(1)], |epoch| {
        epoch.put(job.neighbour(1), shaped(0, &to), shaped(epoch.local(..), &from))
    });
    let error = refused.expect_err("column 100000 does not exist");
    assert!(matches!(error.kind(), ErrorKind::OutOfRange { block: Some(1), .. }), "{error}");

    for &origin in &others {
        let (from, to) = route(origin, me, ranks);
        for (from, to) in from.into_iter().zip(to) {
            for row in 0..ROWS {
                expected[start(1, to) + row] = initial(origin, start(0, from) + row);
            }
        }
    }
    let wrong = q.free()?.iter().zip(&expected).position(|(found, wanted)| found != wanted);
    assert_eq!(wrong, None, "an element of rank {me} is wrong");

    job.barrier()?;
    if me == Rank(0) {
        println!("a bad index is refused: {error}");
        println!("ok: plane 2 holds the senders' columns, and nothing else has changed");
    }
    Ok(())
}
