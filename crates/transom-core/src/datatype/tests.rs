use fastrand::Rng;

use super::model::{Generator, Model};
use crate::DatatypeError::{self, Overflow};
use crate::{Datatype, Layout, MAX_DATATYPE_BLOCKS, MAX_DATATYPE_DEPTH, Order, Plan, Scalar};

fn samples(count: u64) -> impl Iterator<Item = (u64, Model, usize)> {
    (0..count).map(|seed| {
        let only = (seed % 2 == 0).then_some(Scalar::I16);
        let (model, count) = Generator::new(seed, !seed, only).draw();
        (seed, model, count)
    })
}

fn bytes_of(runs: impl Iterator<Item = (isize, usize)>) -> Vec<isize> {
    runs.flat_map(|(at, len)| at..at + len as isize).collect()
}

fn encoded(plan: &Plan) -> Vec<u8> {
    let mut bytes = Vec::new();
    plan.encode(&mut bytes);
    bytes
}

fn runs(datatype: &Datatype, count: usize) -> Vec<(isize, usize)> {
    datatype.layout(count).unwrap().runs(0).collect()
}

fn byte() -> Datatype {
    Datatype::bytes(1)
}

#[test]
fn size_bounds_and_element_are_the_type_maps() {
    for (seed, model, _) in samples(3000) {
        let datatype = &model.datatype;
        assert_eq!(datatype.size(), model.bytes(1).len(), "seed {seed}");
        assert_eq!((datatype.lower_bound(), datatype.extent()), model.bounds(), "seed {seed}");
        if let Some(&(_, first)) = model.map.first() {
            let uniform = model.map.iter().all(|entry| entry.1 == first);
            assert_eq!(datatype.element(), uniform.then_some(first), "seed {seed}");
            assert!(!uniform || datatype.layout(2).unwrap().is_granular(first.size()));
        }
    }
}

#[test]
fn runs_follow_the_type_map_from_any_byte() {
    for (seed, model, count) in samples(3000) {
        let (layout, bytes) = (model.datatype.layout(count).unwrap(), model.bytes(count));
        let mut rng = Rng::with_seed(seed);
        for skip in [0, bytes.len(), rng.usize(..=bytes.len()), rng.usize(..=bytes.len())] {
            assert!(bytes_of(layout.runs(skip)) == bytes[skip..], "seed {seed}, skip {skip}");
        }
        assert_eq!(layout.runs(usize::MAX).next(), None);
    }
}

#[test]
fn a_layouts_summary_agrees_with_its_runs() {
    for (seed, model, count) in samples(3000) {
        let (layout, bytes) = (model.datatype.layout(count).unwrap(), model.bytes(count));
        let span = *bytes.iter().min().unwrap_or(&0)..bytes.iter().max().map_or(0, |at| at + 1);
        let contiguous = bytes.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        assert_eq!(layout.size(), bytes.len(), "seed {seed}");
        assert_eq!(layout.as_run(), contiguous.then_some(span.start), "seed {seed}");
        assert_eq!(layout.span(), span, "seed {seed}");
        assert_eq!(layout.run_count(), layout.runs(0).count(), "seed {seed}");
        for unit in [1, 2, 3, 4, 8, 12] {
            let whole = layout.runs(0).all(|run| run.1 % unit == 0);
            assert_eq!(layout.is_granular(unit), whole, "seed {seed}, unit {unit}");
        }
    }
}

#[test]
fn first_outside_finds_what_a_scan_finds() {
    for (seed, model, count) in samples(3000) {
        let (layout, mut rng) = (model.datatype.layout(count).unwrap(), Rng::with_seed(seed));
        let span = layout.span();
        let cut = rng.isize(span.start..=span.end);
        for range in [span.start..cut, cut..span.end, span.start..span.end - 1, span] {
            let mut runs = layout.runs(0).enumerate().map(|(nth, (at, len))| (nth, at, len));
            let scanned =
                runs.find(|&(_, at, len)| at < range.start || at + len as isize > range.end);
            assert_eq!(layout.first_outside(range.clone()), scanned, "seed {seed}, {range:?}");
        }
    }
}

#[test]
fn a_decoded_plan_has_the_same_runs_and_a_new_id() {
    for (seed, model, count) in samples(2000) {
        let plan = model.datatype.plan();
        let decoded = Plan::decode(&encoded(plan)).unwrap();
        let (ours, theirs) = (Layout::repeat(plan, count), Layout::repeat(&decoded, count));
        assert!(ours.unwrap().runs(0).eq(theirs.unwrap().runs(0)), "seed {seed}");
        assert!(decoded.id() > plan.id());
        assert_eq!(plan.clone().id(), plan.id());
    }
}

#[test]
fn a_mutated_plan_is_refused_or_stays_within_its_span() {
    let (mut accepted, mut refused) = (0, 0);
    for (seed, model, _) in samples(1500) {
        let (original, mut rng) = (encoded(model.datatype.plan()), Rng::with_seed(seed));
        assert!(Plan::decode(&original[..rng.usize(..original.len())]).is_err(), "seed {seed}");
        assert!(Plan::decode(&[&original[..], &[0]].concat()).is_err(), "seed {seed}");
        for _ in 0..30 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..4) {
                let edges = [rng.i64(-2..7), rng.i64(..), i64::MAX - rng.i64(0..9), i64::MIN];
                let word = rng.usize(..bytes.len() / 8) * 8;
                let value = edges[rng.usize(..4)] >> [0, 0, 1, 31][rng.usize(..4)];
                bytes[word..word + 8].copy_from_slice(&value.to_le_bytes());
            }
            let Ok(plan) = Plan::decode(&bytes) else {
                refused += 1;
                continue;
            };
            let Ok(layout) = Layout::repeat(&plan, rng.usize(1..4)) else { continue };
            accepted += 1;
            let (span, size) = (layout.span(), layout.size());
            assert_eq!(layout.first_outside(span.clone()), None, "seed {seed}");
            for skip in [0, rng.usize(..=size), size.saturating_sub(40)] {
                let (mut left, mut runs) = (size - skip, layout.runs(skip));
                for (at, len) in runs.by_ref().take(50) {
                    assert!(span.start <= at && at + len as isize <= span.end, "seed {seed}");
                    left -= len;
                }
                assert_eq!(runs.next().is_none(), left == 0, "seed {seed}");
            }
        }
    }
    assert!(accepted > 5000 && refused > 5000, "{accepted} accepted, {refused} refused");
}

#[test]
fn huge_counts_cost_nothing_to_build_send_seek_or_search() {
    let cube =
        Datatype::of::<u16>().strided(&[(1 << 20, 1 << 42), (1 << 20, 1 << 22), (1 << 18, 4)]);
    let cube = cube.unwrap();
    let layout = cube.layout(1).unwrap();
    let last = ((1 << 20) - 1) * ((1 << 42) + (1 << 22)) + ((1 << 18) - 1) * 4;
    assert!(encoded(cube.plan()).len() < 200);
    assert_eq!(Vec::from_iter(layout.runs((1 << 59) - 3)), [(last - 3, 1), (last, 2)]);
    assert_eq!(layout.first_outside(0..last + 1), Some(((1 << 58) - 1, last, 2)));
}

#[test]
fn a_child_used_many_times_is_encoded_once() {
    let mut tree = byte().vector(100, 1, 2).unwrap();
    for _ in 0..50 {
        tree = Datatype::structure(&[(1, 0, &tree), (1, tree.extent() + 1, &tree)]).unwrap();
    }
    let bytes = encoded(tree.plan());
    assert!(bytes.len() < 50 * 200, "{} bytes", bytes.len());
    assert_eq!(Plan::decode(&bytes).unwrap().size(), 100 << 50);
}

#[test]
fn an_index_out_of_range_is_named_by_its_place_in_the_list() {
    let columns = Datatype::of::<f64>().indexed_block(6, &[0, 6, 48, 24, 600, 36]).unwrap();
    assert_eq!(columns.layout(1).unwrap().first_outside(0..800), Some((4, 4800, 48)));
}

#[test]
fn descriptions_simplify_as_they_are_built() {
    let int = Datatype::of::<i32>();
    let whole_rows = int.subarray(&[4, 5], &[2, 5], &[1, 0], Order::C).unwrap();
    assert_eq!(runs(&whole_rows, 1), [(20, 40)]);
    let regular = int.indexed_block(1, &Vec::from_iter((0..1000).map(|i| i * 3))).unwrap();
    assert_eq!(encoded(regular.plan()), encoded(int.vector(1000, 1, 3).unwrap().plan()));
    let record = Datatype::structure(&[(1, 0, &int), (4, 4, &byte()), (1, 12, &int)]).unwrap();
    assert_eq!(runs(&record, 1), [(0, 8), (12, 4)]);
}

#[test]
fn nesting_works_up_to_the_limit_and_is_refused_past_it() {
    let deepen = |inner: &Datatype| Datatype::structure(&[(1, 0, &byte()), (1, 2, inner)]);
    let mut nested = byte().vector(100, 1, 2).unwrap();
    for _ in 0..MAX_DATATYPE_DEPTH {
        nested = deepen(&nested).unwrap();
    }
    let every_other = (0..100 + MAX_DATATYPE_DEPTH as isize).map(|nth| (nth * 2, 1));
    assert_eq!(runs(&nested, 1), Vec::from_iter(every_other));
    assert_eq!(Plan::decode(&encoded(nested.plan())).unwrap().size(), nested.size());
    assert_eq!(deepen(&nested).unwrap_err(), DatatypeError::TooDeep);

    // A loop of one byte, then loops that each repeat the one before.
    let mut words = vec![2, 0, 1, 0, 1, 0];
    words.extend((0..MAX_DATATYPE_DEPTH as u64).flat_map(|node| [2, 0, 1, 0, 0, node]));
    assert_eq!(Plan::decode(bytemuck::cast_slice(&words)).unwrap_err(), DatatypeError::TooDeep);
}

#[test]
fn wrappers_that_add_no_loop_add_no_depth() {
    let mut wrapped = byte().vector(2, 1, 2).unwrap();
    for _ in 0..10 * MAX_DATATYPE_DEPTH {
        wrapped = wrapped.hindexed(&[1], &[1]).unwrap().resized(0, 8).unwrap();
    }
    let shift = 10 * MAX_DATATYPE_DEPTH as isize;
    assert_eq!(runs(&wrapped, 1), [(shift, 1), (shift + 2, 1)]);
}

#[test]
fn too_many_blocks_are_refused_unread() {
    let blocks = MAX_DATATYPE_BLOCKS + 1;
    let refusal = DatatypeError::TooManyBlocks { blocks };
    // Zeroed pages that nothing touches take no memory.
    let displacements = vec![0; blocks];
    let lengths = bytemuck::cast_slice(&displacements);
    assert_eq!(byte().indexed_block(1, &displacements).unwrap_err(), refusal);
    assert_eq!(byte().indexed(lengths, &displacements).unwrap_err(), refusal);
    assert_eq!(Plan::decode(bytemuck::cast_slice(&[4, blocks])).unwrap_err(), refusal);
}

#[test]
fn every_constructor_refuses_overflow() {
    let (double, max, min) = (Datatype::of::<f64>(), isize::MAX, isize::MIN);
    let attempts = [
        double.contiguous(1 << 60),
        double.contiguous(usize::MAX),
        double.vector(2, 1, max / 4),
        double.hvector(3, 1, min / 2),
        double.hvector(1 << 61, 1, 0),
        double.indexed(&[1, 2], &[0, max / 8]),
        double.hindexed(&[1, usize::MAX], &[0, 8]),
        double.hindexed(&[1, 2], &[min, max - 16]),
        double.indexed_block(1, &[0, min / 4, 5]),
        double.hindexed_block(1, &[0, max - 7, 8]),
        Datatype::structure(&[(1, -16, &double), (1, max - 8, &double)]),
        double.subarray(&[1 << 31, 1 << 31], &[1, 1], &[0, 0], Order::C),
        double.strided(&[(1 << 32, 24), (1 << 32, 16)]),
        double.resized(1, max),
        double.resized(0, max).unwrap().contiguous(2),
        Datatype::bytes(usize::MAX).contiguous(1),
        Datatype::bytes(usize::MAX).resized(0, 1),
        Datatype::bytes(usize::MAX).hvector(2, 1, -1),
    ];
    for (nth, attempt) in attempts.into_iter().enumerate() {
        assert_eq!(attempt.unwrap_err(), Overflow, "attempt {nth}");
    }
    assert_eq!(double.layout(1 << 60).unwrap_err(), Overflow);
    assert_eq!(Datatype::bytes(usize::MAX).layout(1).unwrap_err(), Overflow);
    assert_eq!(double.layout((1 << 60) - 1).unwrap().span(), 0..max - 7);
}

#[test]
fn mismatched_arguments_are_refused_with_their_numbers() {
    let subarray = |sizes, starts| byte().subarray(sizes, &[2, 3], starts, Order::Fortran);
    assert_eq!(
        byte().indexed(&[1, 2], &[0]).unwrap_err(),
        DatatypeError::BlockLists { lengths: 2, displacements: 1 }
    );
    assert_eq!(
        subarray(&[4], &[0, 0]).unwrap_err(),
        DatatypeError::Dimensions { sizes: 1, subsizes: 2, starts: 2 }
    );
    assert_eq!(
        subarray(&[4, 4], &[2, 2]).unwrap_err(),
        DatatypeError::OutsideArray { dimension: 1, start: 2, subsize: 3, size: 4 }
    );
}
