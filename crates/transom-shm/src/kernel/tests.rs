//! The kernels against type maps written out in full, at every level that this CPU has.

#[path = "../../../transom-core/src/datatype/model.rs"]
mod model;
mod operations;

use fastrand::Rng;
use model::Generator;
use transom_core::{Datatype, Layout, Op, Order, Scalar};

use super::{Level, Side, copy, copy_bytes, lanes, moves, reduce};

const GUARD: usize = 130;

fn levels() -> Vec<Level> {
    let mut levels = vec![Level::Baseline];
    #[cfg(target_arch = "x86_64")]
    levels.extend([Level::Avx2, Level::Avx512]);
    levels.retain(|&level| level <= Level::detect());
    levels
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Random memory around a layout, and where in it each packed byte is.
struct Buffer<'a> {
    memory: Vec<u8>,
    origin: isize,
    layout: Layout<'a>,
    places: Vec<usize>,
}

impl<'a> Buffer<'a> {
    fn new(rng: &mut Rng, layout: Layout<'a>, offsets: &[isize]) -> Self {
        let origin = (GUARD + rng.usize(..64)) as isize - layout.span().start;
        let memory = noise(rng, (origin + layout.span().end) as usize + GUARD);
        let places = offsets.iter().map(|offset| (origin + offset) as usize).collect();
        Self { memory, origin, layout, places }
    }

    fn packed(rng: &mut Rng, len: usize) -> Self {
        Self::new(rng, Layout::bytes(len), &Vec::from_iter(0..len as isize))
    }

    fn of(rng: &mut Rng, datatype: &'a Datatype, count: usize) -> Self {
        let layout = datatype.layout(count).unwrap();
        let offsets = layout.runs(0).flat_map(|(at, len)| at..at + len as isize);
        Self::new(rng, layout, &Vec::from_iter(offsets))
    }

    fn side(&mut self, skip: usize) -> Side<'a> {
        let base = self.memory.as_mut_ptr().wrapping_offset(self.origin);
        Side { base, layout: self.layout, skip }
    }
}

/// Runs `kernel` in random chunks of whole `unit`s, perhaps from random skips. It must do to
/// each unit what `combine` does, and touch nothing else.
fn check(
    rng: &mut Rng,
    (mut to, mut from): (Buffer, Buffer),
    unit: usize,
    kernel: impl Fn(&Side, &Side, usize),
    combine: impl Fn(&mut [u8], &[u8]),
) -> Result<(), String> {
    let (to_units, from_units) = (to.places.len() / unit, from.places.len() / unit);
    let skips = [(0, 0), (rng.usize(..=to_units), rng.usize(..=from_units))];
    let (to_skip, from_skip) = skips[usize::from(rng.usize(..4) == 0)];
    let units = (to_units - to_skip).min(from_units - from_skip);

    let (mut expected, source) = (to.memory.clone(), from.memory.clone());
    let mut writes = vec![0u32; expected.len()];
    for nth in 0..units {
        let ours = &to.places[(to_skip + nth) * unit..][..unit];
        let theirs = from.places[(from_skip + nth) * unit];
        combine(&mut expected[ours[0]..][..unit], &source[theirs..][..unit]);
        ours.iter().for_each(|&at| writes[at] += 1);
    }
    let clashes = |value: &&[usize]| value.iter().any(|&at| writes[at] > 1);
    let unspecified = to.places.chunks(unit).filter(clashes).flatten().copied().collect::<Vec<_>>();

    let (mut done, longest) = (0, [units, units, 200, 9][rng.usize(..4)]);
    while done < units {
        let chunk = rng.usize(1..=longest * 2).min(units - done);
        let sides = (to.side((to_skip + done) * unit), from.side((from_skip + done) * unit));
        kernel(&sides.0, &sides.1, chunk * unit);
        done += chunk;
    }
    unspecified.into_iter().for_each(|at| expected[at] = to.memory[at]);
    assert!(from.memory == source, "the source changed");
    match (0..expected.len()).find(|&at| to.memory[at] != expected[at]) {
        Some(at) => Err(format!("offset {} is wrong", at as isize - to.origin)),
        None => Ok(()),
    }
}

fn check_copy(rng: &mut Rng, level: Level, buffers: (Buffer, Buffer)) -> Result<(), String> {
    // SAFETY: each side's span lies within its buffer.
    let kernel = |to: &Side, from: &Side, len| unsafe { moves::copy(level, to, from, len) };
    check(rng, buffers, 1, kernel, <[u8]>::copy_from_slice)
}

/// Checks a sum of `U32`, whose carries show any value cut in two.
fn check_sum(rng: &mut Rng, level: Level, buffers: (Buffer, Buffer)) -> Result<(), String> {
    // SAFETY: each side's span lies within its buffer.
    let kernel = |to: &Side, from: &Side, len| unsafe {
        lanes::reduce(level, Op::Sum, Scalar::U32, to, from, len);
    };
    let value = bytemuck::pod_read_unaligned::<u32>;
    check(rng, buffers, 4, kernel, |to, from| {
        to.copy_from_slice(&value(to).wrapping_add(value(from)).to_ne_bytes());
    })
}

type Check = fn(&mut Rng, Level, (Buffer, Buffer)) -> Result<(), String>;

/// Runs `check` between random datatypes: unrelated, alike but for their spacing, or one packed.
fn check_random_datatypes(only: Option<Scalar>, check: Check) {
    let levels = levels();
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let other_shape = if seed % 4 == 0 { !seed } else { seed };
        let drawn =
            [seed, other_shape].map(|shape| Generator::new(shape, rng.u64(..), only).draw());
        let [mut to, mut from] = drawn.each_ref().map(|(model, count)| {
            Buffer::new(rng, model.datatype.layout(*count).unwrap(), &model.bytes(*count))
        });
        match seed % 4 {
            1 => to = Buffer::packed(rng, from.places.len()),
            2 => from = Buffer::packed(rng, to.places.len()),
            _ => {}
        }
        let level = levels[rng.usize(..levels.len())];
        assert_eq!(check(rng, level, (to, from)), Ok(()), "seed {seed}, {level:?}");
    }
}

#[test]
fn copy_follows_both_type_maps() {
    check_random_datatypes(None, check_copy);
}

#[test]
fn reduce_follows_both_type_maps() {
    check_random_datatypes(Some(Scalar::U32), check_sum);
}

#[test]
fn blocks_of_every_length_move_between_every_kind_of_layout() {
    let rng = &mut Rng::with_seed(1);
    for len in (1..=270).chain([2044, 2048, 4095, 4096, 5004]) {
        let (byte, step) = (Datatype::bytes(1), len as isize + 3);
        let mut scattered = Vec::from_iter((0..20).map(|nth| nth * step));
        rng.shuffle(&mut scattered);
        let lens = Vec::from_iter((0..20).map(|nth| if nth == 7 { len.min(4) } else { len }));
        let kinds = [
            Datatype::bytes(20 * len),
            byte.hvector(20, len, step).unwrap(),
            byte.hindexed_block(len, &scattered).unwrap(),
            byte.hindexed(&lens, &scattered).unwrap(),
        ];
        for level in levels() {
            for (to, from) in (0..16).map(|nth| (&kinds[nth / 4], &kinds[nth % 4])) {
                let buffers = |rng: &mut Rng| (Buffer::of(rng, to, 1), Buffer::of(rng, from, 1));
                let pair = buffers(rng);
                assert_eq!(check_copy(rng, level, pair), Ok(()), "{len} bytes, {level:?}");
                let pair = buffers(rng);
                if pair.0.layout.is_granular(4) && pair.1.layout.is_granular(4) {
                    assert_eq!(check_sum(rng, level, pair), Ok(()), "{len} bytes, {level:?}");
                }
            }
        }
    }
}

#[test]
fn loops_of_unlike_blocks_meet_in_every_phase() {
    let rng = &mut Rng::with_seed(3);
    for (ours, theirs) in (1..=18).flat_map(|ours| (1..=18).map(move |theirs| (ours, theirs))) {
        let [to, from] = [ours, theirs].map(|len| {
            let stride = (len as isize + 1) * if rng.bool() { 1 } else { -1 };
            Datatype::of::<u32>().vector(9000 / len, len, stride).unwrap()
        });
        for check in [check_copy, check_sum] {
            let buffers = (Buffer::of(rng, &to, 1), Buffer::of(rng, &from, 1));
            assert_eq!(check(rng, Level::detect(), buffers), Ok(()), "{ours} and {theirs}");
        }
    }
}

#[test]
fn reduce_stays_inside_runs_that_are_not_whole_scalars() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let (model, count) = Generator::new(seed, !seed, Some(Scalar::Byte)).draw();
        let mut to = Buffer::new(rng, model.datatype.layout(count).unwrap(), &model.bytes(count));
        let (mut before, from) = (to.memory.clone(), noise(rng, to.places.len()));
        let pairs =
            [(Op::Sum, Scalar::U64), (Op::BitXor, Scalar::I128), (Op::Replace, Scalar::LongInt)];
        let (op, scalar) = pairs[rng.usize(..3)];
        // SAFETY: each side's span lies within its buffer.
        unsafe {
            reduce(op, scalar, to.side(0), Side::packed(from.as_ptr(), from.len()), from.len())
        };
        to.places.iter().for_each(|&at| before[at] = to.memory[at]);
        assert!(to.memory == before, "seed {seed}");
    }
}

#[test]
fn a_copy_ends_with_its_shorter_side() {
    let (source, spaced) = ([1, 2, 3, 4, 5, 6], Datatype::bytes(1).vector(3, 1, 2).unwrap());
    for (layout, expected) in
        [(Layout::bytes(3), [1, 2, 3, 0, 0, 0]), (spaced.layout(1).unwrap(), [1, 0, 2, 0, 3, 0])]
    {
        let mut memory = [0u8; 6];
        let to = Side { base: memory.as_mut_ptr(), layout, skip: 0 };
        // SAFETY: both layouts fit in six bytes.
        unsafe { copy(to, Side::packed(source.as_ptr(), 6), 6) };
        assert_eq!(memory, expected);
    }
}

#[test]
fn contiguous_moves_may_overlap() {
    let rng = &mut Rng::with_seed(2);
    for len in (0..140).chain([2047, 2048, 2049, 4096, 600_000, (1 << 20) + 1]) {
        for (to, from) in [(0, 1), (1, 0), (3, 40), (40, 3), (5, 5), (len + 1, 0)] {
            let mut memory = noise(rng, 2 * len + 41);
            let (mut expected, mut as_sides) = (memory.clone(), memory.clone());
            expected.copy_within(from..from + len, to);
            let (base, layout) = (as_sides.as_mut_ptr(), Layout::bytes(as_sides.len()));
            let start = memory.as_mut_ptr();
            // SAFETY: both ranges lie within each buffer.
            unsafe {
                copy_bytes(start.add(to), start.add(from), len);
                copy(Side { base, layout, skip: to }, Side { base, layout, skip: from }, len);
            }
            assert!(memory == expected && as_sides == expected, "{len} bytes, {from} to {to}");
        }
    }
}

#[test]
fn a_long_message_arrives_whole_and_alone_however_it_is_written() {
    let rng = &mut Rng::with_seed(3);
    let ways: &[unsafe fn(*mut u8, *const u8, usize)] = &[
        // SAFETY: the caller vouches for `len` bytes on each side.
        |to, from, len| unsafe { super::pack(to, Side::packed(from, len), len) },
        #[cfg(target_arch = "x86_64")]
        super::streaming::copy,
    ];
    for (way, to) in ways.iter().flat_map(|way| (0..=64).map(move |to| (way, to))) {
        for len in [64, rng.usize(65..200), rng.usize(2000..40_000)] {
            let (from, source, mut memory) =
                (rng.usize(..64), noise(rng, len + 64), noise(rng, len + 128));
            let mut expected = memory.clone();
            expected[to..][..len].copy_from_slice(&source[from..][..len]);
            // SAFETY: both ranges lie within their own buffers.
            unsafe { way(memory.as_mut_ptr().add(to), source.as_ptr().add(from), len) };
            assert!(memory == expected, "{len} bytes, {from} to {to}");
        }
    }
}
