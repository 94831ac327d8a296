//! Data that is not contiguous, at either end.

use transom::{Datatype, Op, Order, Rank, shaped};

use crate::harness::{Body, each_window, everywhere, scaled};

#[test]
pub fn one_block_indexed_types_keep_their_offsets_in_an_accumulate() {
    everywhere(4, |job| {
        let block = |at| Datatype::of::<f64>().indexed(&[1], &[at]);
        let (from, to, values) = (block(3)?, block(7)?, [9.0, 9.0, 9.0, 1.0, 9.0]);
        each_window::<f64>(job, 10, |w| {
            let at = shaped(w.at(Rank(0), 0), &to);
            w.fence(|e| e.accumulate(Rank(0), at, Op::Sum, shaped(&values, &from)))?;
            let mut expected = [0.0; 10];
            expected[7] = if job.rank() == Rank(0) { 4.0 } else { 0.0 };
            assert_eq!(w.own.to_vec(), expected);
            Ok(())
        })
    });
}

#[test]
pub fn a_strided_get_has_its_data_when_its_request_ends_with_no_flush() {
    everywhere(4, |job| {
        let fourths = Datatype::of::<i32>().vector(4, 1, 4)?;
        each_window::<i32>(job, 16, |w| {
            w.fill(|index| index as i32)?;
            job.ranks().try_for_each(|rank| {
                let mut into = [-1; 4];
                w.lock_all(|e| {
                    let got = e.get(rank, shaped(w.at(rank, 0), &fourths), &mut into)?.wait()?;
                    assert_eq!(*got, [0, 4, 8, 12]);
                    Ok(())
                })
            })
        })
    });
}

#[test]
pub fn an_accumulate_through_irregular_blocks_changes_exactly_their_cells() {
    everywhere(4, |job| {
        [256, 4096, scaled(131_072)].into_iter().try_for_each(|blocks| {
            let mut random = fastrand::Rng::with_seed(blocks as u64);
            let (mut lengths, mut starts, mut expected) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..blocks {
                expected.resize(expected.len() + random.usize(1..3), 0.0);
                starts.push(expected.len() as isize);
                lengths.push(random.usize(1..3));
                expected.resize(expected.len() + lengths.last().unwrap(), 1.0);
            }
            let cells = Datatype::of::<f64>().indexed(&lengths, &starts)?;
            let (ones, next) = (vec![1.0; lengths.iter().sum()], job.neighbour(1));
            each_window::<f64>(job, expected.len(), |w| {
                w.fence(|e| e.accumulate(next, shaped(w.at(next, 0), &cells), Op::Sum, &ones))?;
                assert!(w.own.to_vec() == expected, "{blocks} blocks");
                Ok(())
            })
        })
    });
}

#[test]
pub fn a_section_can_be_put_back_with_a_negative_stride() {
    everywhere(4, |job| {
        let section = |stride| Datatype::of::<i32>().vector(5, 1, stride);
        let (forwards, backwards, next) = (section(2)?, section(-2)?, job.neighbour(1));
        each_window::<i32>(job, 20, |w| {
            w.fill(|index| if index < 10 { index as i32 + 1 } else { 0 })?;
            w.lock_all(|e| {
                let mut odd = [0; 5];
                e.read(next, shaped(w.at(next, 0), &forwards), &mut odd)?;
                e.put(next, shaped(w.at(next, 19), &backwards), &odd)
            })?;
            assert_eq!(w.settled()?[10..], [0, 9, 0, 7, 0, 5, 0, 3, 0, 1]);
            Ok(())
        })
    });
}

#[test]
pub fn a_subarray_in_c_order_lands_in_one_in_fortran_order() {
    everywhere(4, |job| {
        let from = Datatype::of::<u16>().subarray(&[3, 4], &[2, 3], &[1, 1], Order::C)?;
        let to = Datatype::of::<u16>().subarray(&[3, 4], &[2, 3], &[1, 1], Order::Fortran)?;
        let (values, next) = ((0..12).collect::<Vec<u16>>(), job.neighbour(1));
        each_window::<u16>(job, 12, |w| {
            w.fence(|e| e.put(next, shaped(w.at(next, 0), &to), shaped(&values, &from)))?;
            assert_eq!(w.own.to_vec(), [0, 0, 0, 0, 5, 6, 0, 7, 9, 0, 10, 11]);
            Ok(())
        })
    });
}

#[test]
pub fn records_of_mixed_fields_move_without_their_padding() {
    everywhere(4, |job| {
        let (word, byte) = (Datatype::of::<u32>(), Datatype::of::<u8>());
        let record = Datatype::structure(&[(1, 0, &word), (1, 5, &byte)])?;
        let (values, next) = ((1..=16).collect::<Vec<u8>>(), job.neighbour(1));
        each_window::<u8>(job, 16, |w| {
            let at = shaped(w.at(next, 0), &record).times(2);
            w.fence(|e| e.put(next, at, shaped(&values, &record).times(2)))?;
            assert_eq!(w.own.to_vec(), [1, 2, 3, 4, 0, 6, 0, 0, 9, 10, 11, 12, 0, 14, 0, 0]);
            Ok(())
        })
    });
}

#[test]
fn a_fine_grained_put_is_seen_after_the_fence_by_the_target_and_by_any_other_rank() {
    const ROWS: usize = 20_000;
    let body: Body = |job| {
        let column = Datatype::of::<u32>().vector(ROWS, 1, 3)?;
        let (window, mut got) = (job.allocate::<u32>(3 * ROWS)?, vec![0; ROWS]);
        window.fence(|e| {
            (1..=10).try_for_each(|round| {
                e.put(job.neighbour(1), shaped(0, &column), &vec![round; ROWS])?;
                e.fence()?;
                assert!(window.local().to_vec() == [round, 0, 0].repeat(ROWS));
                for rank in job.ranks() {
                    e.read(rank, shaped(0, &column), &mut got)?;
                    assert!(got == vec![round; ROWS], "rank {rank} in round {round}");
                }
                e.fence()
            })
        })
    };
    // Where each rank has a core, the target does the scattering.
    [2, 4].into_iter().for_each(|ranks| everywhere(ranks, body));
}
