//! A 27-point stencil on a periodic 3-D grid, whose halo comes from 26 neighbours: 6 faces,
//! 12 edges and 8 corners.
//!
//! A neighbour on this node is read in place, through its shared part of the window. Any other
//! is read by a get with subarray datatypes. The result must equal a serial run's, bit for bit.
//!
//!     transom run -n 4 --nodes 2 target/debug/examples/halo_3d

use std::array::from_fn;

use transom::{Datatype, Op, Order, Rank, Result, shaped};

/// A rank's cells along each axis, and the same with the halo.
const EDGE: usize = 8;
const PADDED: usize = EDGE + 2;
const STEPS: usize = 4;

type Point = [usize; 3];

/// The points of a box, with the last coordinate varying fastest.
fn points([nz, ny, nx]: Point) -> impl Iterator<Item = Point> {
    (0..nz).flat_map(move |z| (0..ny).flat_map(move |y| (0..nx).map(move |x| [z, y, x])))
}

fn index([z, y, x]: Point, [_, ny, nx]: Point) -> usize {
    (z * ny + y) * nx + x
}

fn add(a: Point, b: Point) -> Point {
    from_fn(|axis| a[axis] + b[axis])
}

/// The neighbour of `at` in a periodic box. A `direction` of 0 is back, 1 level and 2 forward.
fn wrap(at: Point, direction: Point, size: Point) -> Point {
    from_fn(|axis| (at[axis] + direction[axis] + size[axis] - 1) % size[axis])
}

fn initial([z, y, x]: Point) -> f64 {
    ((z * 73 + y * 31 + x * 7) % 101) as f64
}

/// A mean of the 27 cells around one. The weights differ, so that a misplaced halo shows.
fn stencil(value: impl Fn(Point) -> f64) -> f64 {
    points([3; 3]).zip(1..).map(|(at, weight)| value(at) * f64::from(weight)).sum::<f64>() / 378.0
}

/// A face, edge or corner of the halo, and the neighbour's cells that fill it.
struct Piece {
    neighbour: Rank,
    size: Point,
    /// The first cell at the neighbour, and here.
    starts: [Point; 2],
    /// The same two boxes as datatypes.
    boxes: [Datatype; 2],
}

impl Piece {
    fn new(position: Point, direction: Point, ranks: Point) -> Result<Self> {
        let neighbour = Rank(index(wrap(position, direction, ranks), ranks) as u32);
        let size = direction.map(|side| [1, EDGE, 1][side]);
        let starts =
            [[EDGE, 1, 1], [0, 1, EDGE + 1]].map(|first| direction.map(|side| first[side]));
        let cell = Datatype::of::<f64>();
        let [theirs, ours] = starts.map(|at| cell.subarray(&[PADDED; 3], &size, &at, Order::C));
        Ok(Self { neighbour, size, starts, boxes: [theirs?, ours?] })
    }
}

/// How many ranks lie along each axis: the factors of `count`, dealt out in turn.
fn arrange(mut count: usize) -> Point {
    let mut ranks = [1; 3];
    for axis in (0..3).cycle() {
        let Some(factor) = (2..=count).find(|&n| count.is_multiple_of(n)) else { break };
        ranks[axis] *= factor;
        count /= factor;
    }
    ranks
}

fn serial_run(size: Point) -> Vec<f64> {
    (0..STEPS).fold(points(size).map(initial).collect(), |cells, _| {
        points(size).map(|at| stencil(|to| cells[index(wrap(at, to, size), size)])).collect()
    })
}

fn main() -> Result<()> {
    let job = transom::join()?;
    let ranks = arrange(job.size());
    let position = points(ranks).nth(job.rank().index()).expect("every rank has a place");
    let origin = position.map(|nth| nth * EDGE);
    let directions = points([3; 3]).filter(|&direction| direction != [1; 3]);
    let pieces: Vec<_> =
        directions.map(|to| Piece::new(position, to, ranks)).collect::<Result<_>>()?;

    let window = job.allocate_contiguous::<f64>(PADDED.pow(3))?.named("grid");
    let (local, slot) = (window.local(), |at| index(at, [PADDED; 3]));
    let mut cells: Vec<_> = points([EDGE; 3]).map(|at| initial(add(origin, at))).collect();
    // How many pieces were read in place, and how many by a get.
    let mut reads = [0u64; 2];

    for _ in 0..STEPS {
        for (at, &value) in points([EDGE; 3]).zip(&cells) {
            local.store(slot(add(at, [1; 3])), value)?;
        }
        // The opening fence publishes those stores, and the closing one ends all ranks' reads.
        window.fence(|epoch| {
            for Piece { neighbour, size, starts: [from, to], boxes: [theirs, ours] } in &pieces {
                if let Some(shared) = window.shared(*neighbour)? {
                    for at in points(*size) {
                        local.store(slot(add(*to, at)), shared.load(slot(add(*from, at)))?)?;
                    }
                    reads[0] += 1;
                } else {
                    epoch.get(*neighbour, shaped(0, theirs), shaped(epoch.local(..), ours))?;
                    reads[1] += 1;
                }
            }
            Ok(())
        })?;
        let padded = local.to_vec();
        cells = points([EDGE; 3]).map(|at| stencil(|to| padded[slot(add(at, to))])).collect();
    }
    window.free()?;

    let size = ranks.map(|count| count * EDGE);
    let serial = serial_run(size);
    for (at, value) in points([EDGE; 3]).map(|at| add(origin, at)).zip(cells) {
        assert_eq!(value.to_bits(), serial[index(at, size)].to_bits(), "cell {at:?}");
    }

    job.all_reduce(Op::Sum, &mut reads[..])?;
    if job.rank() == Rank(0) {
        println!("{} pieces of halo were read in place, and {} by a get", reads[0], reads[1]);
        println!("ok: {size:?} cells equal a serial run's after {STEPS} steps");
    }
    Ok(())
}
