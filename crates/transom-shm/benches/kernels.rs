//! The kernels on shared memory, each beside the loop that one would write by hand.
//!
//! `cargo bench -p transom-shm --bench kernels -- FILTER`

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{hint, ptr, slice, thread};

use criterion::Criterion;
use fastrand::Rng;
use transom_core::{Datatype, Op, Order, Scalar};
use transom_shm::Segment;
use transom_shm::kernel::{self, Side};

const BYTES: usize = 32 << 20;

/// How far into a cache line a large buffer from `malloc` starts.
const MALLOC_OFFSET: usize = 16;

/// The doubles in one row of the matrix that patches are cut from.
const PITCH: usize = 1024;

/// Two segments of `BYTES`, which every case stays within.
struct Bench {
    criterion: Criterion,
    to: *mut u8,
    from: *mut u8,
}

/// Where hand-written loops copy from and to, by byte offset.
#[derive(Clone, Copy)]
struct Memory(*mut u8, *const u8);

// SAFETY: the segments outlive the threads, and no result depends on their contents.
unsafe impl Send for Memory {}

impl Memory {
    #[inline(always)]
    fn copy(self, to: usize, from: usize, len: usize) {
        // SAFETY: every case stays within the two segments.
        unsafe { ptr::copy_nonoverlapping(self.1.add(from), self.0.add(to), len) }
    }

    #[inline(always)]
    fn add(self, to: usize, from: usize, count: usize) {
        // SAFETY: as above, and the offsets are multiples of 8.
        let (to, from): (&mut [f64], &[f64]) = unsafe {
            let to = slice::from_raw_parts_mut(self.0.add(to).cast(), count);
            (to, slice::from_raw_parts(self.1.add(from).cast(), count))
        };
        to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
    }
}

impl Bench {
    /// Times a copy, or else a reduction. A side without a datatype is packed.
    fn kernel(
        &mut self,
        name: &str,
        reduction: Option<(Op, Scalar)>,
        types: [Option<&Datatype>; 2],
    ) {
        let len = types[0].or(types[1]).unwrap().size();
        let [to, from] = [(self.to, types[0]), (self.from, types[1])].map(|(base, of)| match of {
            Some(of) => Side { base, layout: of.layout(1).unwrap(), skip: 0 },
            None => Side::packed(base, len),
        });
        assert!(to.layout.span().end.max(from.layout.span().end) < BYTES as isize - 64);
        self.criterion.bench_function(&format!("{name}/kernel"), |bencher| {
            // SAFETY: both spans lie within the segments.
            bencher.iter(|| unsafe {
                let (to, from) = (*black_box(&to), *black_box(&from));
                match reduction {
                    Some((op, scalar)) => kernel::reduce(op, scalar, to, from, len),
                    None => kernel::copy(to, from, len),
                }
            });
        });
    }

    fn by_hand(&mut self, name: &str, run: impl Fn(Memory)) {
        let memory = Memory(self.to, self.from);
        self.criterion.bench_function(&format!("{name}/by_hand"), |bencher| {
            bencher.iter(|| run(*black_box(&memory)));
        });
    }

    fn copy(&mut self, name: &str, types: [Option<&Datatype>; 2], by_hand: impl Fn(Memory)) {
        self.kernel(name, None, types);
        self.by_hand(name, by_hand);
    }

    /// Like `copy`, while a second thread copies the other way in step, as a neighbour would.
    fn exchange(&mut self, name: &str, types: [&Datatype; 2], by_hand: impl Fn(Memory) + Sync) {
        self.copy(name, types.map(Some), &by_hand);
        let by_kernel = |memory: Memory| {
            let [to, from] = [(memory.0, types[0]), (memory.1.cast_mut(), types[1])]
                .map(|(base, of)| Side { base, layout: of.layout(1).unwrap(), skip: 0 });
            // SAFETY: `copy` checked these spans against the segments.
            unsafe { kernel::copy(to, from, to.layout.size()) }
        };
        let (a, b) = (self.to.wrapping_sub(MALLOC_OFFSET), self.from);
        let ways: [(_, &(dyn Fn(Memory) + Sync)); 2] =
            [("kernel", &by_kernel), ("by_hand", &by_hand)];
        for (way, run) in ways {
            self.criterion.bench_function(&format!("{name}/two_cores/{way}"), |bencher| {
                bencher.iter_custom(|steps| in_step(steps, [Memory(a, b), Memory(b, a)], run));
            });
        }
    }

    fn sum(&mut self, name: &str, types: [Option<&Datatype>; 2], by_hand: impl Fn(Memory)) {
        self.kernel(name, Some((Op::Sum, Scalar::F64)), types);
        self.by_hand(name, by_hand);
    }
}

/// The time that two threads take for `steps` runs each, with a barrier before every run.
fn in_step(steps: u64, [ours, theirs]: [Memory; 2], run: &(dyn Fn(Memory) + Sync)) -> Duration {
    let arrivals = &AtomicU64::new(0);
    let work = move |memory| {
        let mut start = None;
        for step in 1..=steps {
            arrivals.fetch_add(1, Ordering::AcqRel);
            while arrivals.load(Ordering::Acquire) < 2 * step {
                hint::spin_loop();
            }
            start.get_or_insert_with(Instant::now);
            run(memory);
        }
        start.map_or(Duration::ZERO, |start| start.elapsed())
    };
    thread::scope(|scope| {
        scope.spawn(move || work(theirs));
        work(ours)
    })
}

fn double() -> Datatype {
    Datatype::of::<f64>()
}

fn contiguous(bench: &mut Bench) {
    for len in [24, 4096, 512 << 10, 1 << 20, 4 << 20] {
        bench.copy(&format!("bulk/{len}"), [Some(&Datatype::bytes(len)), None], |m| {
            m.copy(0, 0, len)
        });
    }
    for count in [1000, 8192, 30_000] {
        let vector = double().contiguous(count).unwrap();
        bench.sum(&format!("acc_vector/{count}"), [Some(&vector), None], |m| m.add(0, 0, count));
    }
}

fn patches(bench: &mut Bench) {
    for edge in [8, 19, 28, 40, 48, 77, 127] {
        let patch = double().vector(edge, edge, PITCH as isize).unwrap();
        bench.copy(&format!("get_patch/{edge}"), [None, Some(&patch)], |m| {
            (0..edge).for_each(|row| m.copy(row * edge * 8, row * PITCH * 8, edge * 8));
        });
        bench.sum(&format!("acc_patch/{edge}"), [Some(&patch), None], |m| {
            (0..edge).for_each(|row| m.add(row * PITCH * 8, row * edge * 8, edge));
        });
    }
}

fn halos(bench: &mut Bench) {
    for (edge, axis) in [24, 64, 143].into_iter().flat_map(|edge| [(edge, 1), (edge, 2)]) {
        let side = edge + 2;
        let [halo, face] = [0, edge].map(|plane| {
            let (mut part, mut starts) = ([edge; 3], [1; 3]);
            (part[axis], starts[axis]) = (1, plane);
            double().subarray(&[side; 3], &part, &starts, Order::C).unwrap()
        });
        bench.exchange(&format!("halo/{edge}/axis{axis}"), [&halo, &face], |m| {
            for plane in (1..=edge).map(|i| i * side * side * 8) {
                if axis == 1 {
                    m.copy(plane + 8, plane + 8 + edge * side * 8, edge * 8);
                } else {
                    let rows = (1..=edge).map(|j| plane + j * side * 8);
                    rows.for_each(|row| m.copy(row, row + edge * 8, 8));
                }
            }
        });
    }
}

/// `count` distinct byte offsets of columns of twelve doubles, in random order.
fn columns(seed: u64, count: usize) -> Vec<isize> {
    let mut all = Vec::from_iter((0..100_000).map(|column| column * 96));
    Rng::with_seed(seed).shuffle(&mut all);
    all[..count].to_vec()
}

fn index_lists(bench: &mut Bench) {
    for count in [2000, 10_000, 32_000] {
        let to = Vec::from_iter(columns(1, count).iter().map(|column| column + 48));
        let from = columns(2, count);
        let [a, b] = [&to, &from].map(|list| double().hindexed_block(6, list).unwrap());
        bench.exchange(&format!("indexed/{count}"), [&a, &b], |m| {
            to.iter().zip(&from).for_each(|(&to, &from)| m.copy(to as usize, from as usize, 48));
        });
        bench.sum(&format!("acc_indexed/{count}"), [Some(&a), None], |m| {
            to.iter().enumerate().for_each(|(nth, &to)| m.add(to as usize, nth * 48, 6));
        });
    }
    for (count, longest) in [(500, 4), (20_000, 4), (20_000, 12)] {
        let (places, mut rng) = (columns(3, count), Rng::with_seed(4));
        let lens = Vec::from_iter(places.iter().map(|_| rng.usize(1..=longest)));
        let ragged = double().hindexed(&lens, &places).unwrap();
        let blocks = || {
            let pack = |packed: &mut usize, (&at, &len): (&isize, &usize)| {
                *packed += len * 8;
                Some((at as usize, *packed - len * 8, len))
            };
            places.iter().zip(&lens).scan(0, pack)
        };
        bench.copy(&format!("ragged/{count}x{longest}"), [None, Some(&ragged)], |m| {
            blocks().for_each(|(at, packed, len)| m.copy(packed, at, len * 8));
        });
        bench.sum(&format!("acc_ragged/{count}x{longest}"), [Some(&ragged), None], |m| {
            blocks().for_each(|(at, packed, len)| m.add(at, packed, len));
        });
    }
}

fn small_blocks(bench: &mut Bench) {
    let (int, count) = (Datatype::of::<i32>(), 4000);
    let fields = [(3, 0, &double()), (1, 32, &int), (1, 40, &double())];
    let records = Datatype::structure(&fields).unwrap().resized(0, 56).unwrap();
    let pack_record = |m: Memory, to, from| {
        m.copy(to, from, 24);
        m.copy(to + 24, from + 32, 4);
        m.copy(to + 28, from + 40, 8);
    };
    bench.copy("records", [None, Some(&records.contiguous(count).unwrap())], |m| {
        (0..count).for_each(|nth| pack_record(m, nth * 36, nth * 56));
    });
    let (corner, cube) = ([30, 30, 4], [34; 3]);
    let corner = double().subarray(&cube, &corner, &[0; 3], Order::C).unwrap();
    bench.copy("short_rows", [None, Some(&corner)], |m| {
        for (i, j) in (0..30).flat_map(|i| (0..30).map(move |j| (i, j))) {
            m.copy((i * 30 + j) * 32, (i * 34 + j) * 34 * 8, 32);
        }
    });
    let (places, mut rng) = (columns(6, 800), Rng::with_seed(7));
    let lens = Vec::from_iter(places.iter().map(|_| rng.usize(1..=6)));
    bench.copy("ragged_records", [None, Some(&records.hindexed(&lens, &places).unwrap())], |m| {
        let each = places
            .iter()
            .zip(&lens)
            .flat_map(|(&at, &len)| (0..len).map(move |nth| at as usize + nth * 56));
        each.enumerate().for_each(|(nth, from)| pack_record(m, nth * 36, from));
    });
    let alternate = double().vector(count, 1, 2).unwrap();
    bench.copy("alternate", [None, Some(&alternate)], |m| {
        (0..count).for_each(|nth| m.copy(nth * 8, nth * 16, 8));
    });
    bench.sum("acc_alternate", [Some(&alternate), None], |m| {
        (0..count).for_each(|nth| m.add(nth * 16, nth * 8, 1));
    });
    let [threes, fives] = [3, 5].map(|len| double().vector(15_000 / len, len, 8).unwrap());
    bench.copy("mismatched", [Some(&threes), Some(&fives)], |m| {
        let staging = Memory(m.0.wrapping_add(1 << 20), m.1);
        (0..3000).for_each(|nth| staging.copy(nth * 40, nth * 64, 40));
        (0..5000).for_each(|nth| Memory(m.0, staging.0).copy(nth * 64, nth * 24, 24));
    });
}

fn operations(bench: &mut Bench) {
    let block = Datatype::bytes(16 << 10);
    for &scalar in Scalar::ALL {
        for &op in Op::ALL.iter().filter(|&&op| op != Op::NoOp && op.check(scalar).is_ok()) {
            bench.kernel(
                &format!("16KiB/{scalar:?}/{op:?}"),
                Some((op, scalar)),
                [Some(&block), None],
            );
        }
    }
}

fn building(criterion: &mut Criterion) {
    let (double, places) = (double(), columns(5, 1000));
    let lens = Vec::from_iter((0..1000).map(|nth| 1 + nth % 5));
    let cases: [(&str, &dyn Fn() -> _); 4] = [
        ("vector", &|| double.vector(black_box(48), 48, 1024)),
        ("subarray", &|| double.subarray(black_box(&[66; 3]), &[9; 3], &[1; 3], Order::C)),
        ("indexed_block/1000", &|| double.hindexed_block(6, &places)),
        ("indexed/1000", &|| double.hindexed(&lens, &places)),
    ];
    for (name, build) in cases {
        criterion.bench_function(&format!("build/{name}"), |bencher| bencher.iter(build));
    }
}

fn main() {
    let criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(200))
        .sample_size(20)
        .nresamples(2000)
        .configure_from_args();
    let segments = ["to", "from"].map(|name| Segment::create(name, BYTES).unwrap().0);
    let (to, from) = (segments[0].as_ptr().wrapping_add(MALLOC_OFFSET), segments[1].as_ptr());
    let mut bench = Bench { criterion, to, from };
    for group in [contiguous, patches, halos, index_lists, small_blocks, operations] {
        group(&mut bench);
    }
    building(&mut bench.criterion);
    bench.criterion.final_summary();
}
