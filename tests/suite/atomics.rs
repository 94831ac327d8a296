//! Atomicity, the order of atomic operations, and what completion means.

use transom::{LockMode, Op, Rank, Signal};

use crate::harness::{Fabric, Memory, each_window, everywhere, scaled, short_or_full};

#[test]
pub fn fetch_adds_from_the_owner_its_node_and_afar_each_get_a_different_value() {
    everywhere(4, |job| {
        each_window::<u32>(job, 1, |w| {
            let whole = w.memory == Memory::Allocated && Fabric::of_this_job() == Fabric::Tcp;
            let each = if whole { 10_000 } else { scaled(short_or_full(200, 10_000)) };
            let add = |_| w.lock_all(|e| e.fetch_and_op(Rank(0), w.at(Rank(0), 0), Op::Sum, 1));
            let ours = (0..each).map(add).collect::<Result<Vec<_>, _>>()?;
            assert!(ours.is_sorted());
            let mut all = vec![0; each * job.size()];
            job.all_gather(&ours, &mut all)?;
            all.sort_unstable();
            assert!(all.iter().copied().eq(0..all.len() as u32));
            Ok(())
        })
    });
}

#[test]
pub fn bulk_accumulates_and_single_atomics_on_the_same_cells_lose_no_update() {
    everywhere(4, |job| {
        const CELLS: usize = 10_000;
        let (ones, rounds) = (vec![1; CELLS], scaled(20));
        each_window::<u64>(job, CELLS, |w| {
            let at = |index| w.at(Rank(0), index);
            w.lock_all(|e| {
                (0..rounds).try_for_each(|_| {
                    e.accumulate(Rank(0), at(0), Op::Sum, &ones)?;
                    let mut seen = e.fetch_and_op(Rank(0), at(CELLS - 1), Op::NoOp, 0)?;
                    while let found = e.compare_and_swap(Rank(0), at(CELLS - 1), seen, seen + 1)?
                        && found != seen
                    {
                        seen = found;
                    }
                    Ok(())
                })
            })?;
            let total = if job.rank() == Rank(0) { (rounds * job.size()) as u64 } else { 0 };
            let cells = w.settled()?;
            assert!(cells[..CELLS - 1].iter().all(|&cell| cell == total));
            assert_eq!(cells[CELLS - 1], 2 * total);
            Ok(())
        })
    });
}

#[test]
pub fn atomic_reads_around_a_replace_see_before_and_after_with_no_flush() {
    everywhere(4, |job| {
        [1, scaled(1 << 17)].into_iter().try_for_each(|len| {
            each_window::<u64>(job, len, |w| {
                let (next, nothing) = (job.neighbour(1), &[0u64; 0]);
                let (at, mut before, mut after) = (w.at(next, 0), vec![0; len], vec![0; len]);
                w.fill(|_| 5)?;
                w.lock(next, LockMode::Shared, |e| {
                    e.get_accumulate(next, at, Op::NoOp, nothing, &mut before)?;
                    e.accumulate(next, at, Op::Replace, &vec![9; len])?;
                    e.get_accumulate(next, at, Op::NoOp, nothing, &mut after).map(drop)
                })?;
                assert!(before == vec![5; len] && after == vec![9; len]);
                Ok(())
            })
        })
    });
}

#[test]
pub fn a_flushed_put_is_seen_whole_by_the_targets_loads_and_a_third_ranks_gets() {
    everywhere(4, |job| {
        let len = scaled(1 << 20);
        each_window::<u8>(job, len, |w| {
            let (next, opposite, mut got) = (job.neighbour(1), job.neighbour(2), vec![0; len]);
            w.lock_all(|e| {
                e.put(next, w.at(next, 0), &vec![next.0 as u8 + 1; len])?;
                e.flush(next)?;
                job.barrier()?;
                assert!(w.own.to_vec() == vec![job.rank().0 as u8 + 1; len]);
                e.read(opposite, w.at(opposite, 0), &mut got)
            })?;
            assert!(got == vec![opposite.0 as u8 + 1; len]);
            Ok(())
        })
    });
}

#[test]
pub fn at_each_signal_the_whole_slot_holds_what_was_put_with_it() {
    everywhere(4, |job| {
        const SLOT: usize = 1 << 16;
        let (next, previous) = (job.neighbour(1), job.neighbour(-1));
        each_window::<u32>(job, SLOT, |w| {
            w.lock_all(|e| {
                (1..=scaled(20) as u64).try_for_each(|n| {
                    e.put_signal(next, w.at(next, 0), &vec![n as u32; SLOT], Signal::set(0, n))?;
                    assert_eq!(w.wait_signal(0, n)?, n);
                    assert!(w.own.to_vec() == vec![n as u32; SLOT], "signal {n}");
                    e.signal(previous, Signal::add(1, 1))?;
                    w.wait_signal(1, n).map(drop)
                })
            })
        })
    });
}

#[test]
pub fn sizes_on_both_sides_of_each_power_of_two_read_back_exactly() {
    everywhere(4, |job| {
        let powers = (0..=scaled(1 << 18).ilog2()).step_by(2).map(|power| 2usize << power);
        let sizes: Vec<_> = powers.flat_map(|size| [size - 1, size, size + 1]).collect();
        let (next, mut random) = (job.neighbour(1), fastrand::Rng::with_seed(1));
        each_window::<u8>(job, sizes.last().unwrap() + 4, |w| {
            w.lock_all(|e| {
                sizes.iter().try_for_each(|&size| {
                    let (mut sent, mut got) = (vec![0; size + 1], vec![1; size + 1]);
                    random.fill(&mut sent[..size]);
                    e.put(next, w.at(next, 3), &sent[..size])?;
                    e.flush(next)?;
                    e.read(next, w.at(next, 3), &mut got)?;
                    assert!(got == sent, "{size} bytes");
                    Ok(())
                })
            })
        })
    });
}

#[test]
fn a_put_past_four_gibibytes_lands_there_and_not_at_the_low_bits() {
    everywhere(2, |job| {
        const FAR: usize = (1 << 32) + 8;
        // The pages that nobody touches are never allocated.
        let window = job.create(vec![0u8; FAR + 8])?;
        let (next, mut got) = (job.neighbour(1), [0; 8]);
        window.fence(|e| e.put(next, FAR, b"far away"))?;
        window.fence(|e| e.read(next, FAR, &mut got))?;
        let memory = window.free()?;
        assert_eq!((&got, &memory[FAR..], &memory[8..16]), (b"far away", &got[..], &[0; 8][..]));
        Ok(())
    });
}
