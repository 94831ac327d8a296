//! The sizes, units and memory of windows.

use std::sync::Barrier;

use transom::raw::{self, Assert, Flavor, Local, Remote};
use transom::{Datatype, Epoch, ErrorKind, Fence, Op, Rank, shaped};

use crate::harness::{Cluster, each_window, everywhere, scaled};

#[test]
pub fn ranks_may_expose_different_sizes_and_nothing() {
    everywhere(4, |job| {
        let len_of = |rank: Rank| [0, 1, 1000, 0][rank.index()];
        each_window::<u32>(job, len_of(job.rank()), |w| {
            let whole = |rank| vec![1; len_of(rank)];
            w.fence(|e| {
                job.ranks().try_for_each(|r| e.accumulate(r, w.at(r, 0), Op::Sum, &whole(r)))
            })?;
            refused!(
                w.lock_all(|e| e.put(Rank(3), w.at(Rank(3), 0), &1)),
                ErrorKind::OutOfRange { size: 0, .. } | ErrorKind::NotAttached { .. }
            );
            assert_eq!(w.own.to_vec(), vec![4; len_of(job.rank())]);
            Ok(())
        })
    });
}

#[test]
fn a_displacement_counts_the_targets_unit() {
    everywhere(4, |job| {
        let (unit, next) = (job.rank().index() * 3 + 1, job.neighbour(1));
        // SAFETY: the memory is the window's own.
        let window = unsafe { raw::Window::new(job, Flavor::Allocate(32), unit)? };
        let from = Local::bytes(b"ab".as_ptr(), 2);
        window.fence(Assert::NO_PRECEDE)?;
        // SAFETY: the source is a constant.
        unsafe { window.put(from, Remote { rank: next, displacement: 2, layout: from.layout })? };
        window.fence(Assert::NO_SUCCEED)?;
        let mut expected = [0; 32];
        expected[2 * unit..][..2].copy_from_slice(b"ab");
        // SAFETY: the part has 32 bytes, and no epoch is open.
        assert_eq!(unsafe { window.own_part().base.cast::<[u8; 32]>().read() }, expected);
        Ok(())
    });
}

#[test]
fn a_job_of_one_rank_has_a_window_on_one_variable() {
    everywhere(1, |job| {
        let mut variable = 1u32;
        job.create_in(&mut variable, |w| w.fence(|e| e.put(Rank(0), 0, &2)))?;
        assert_eq!(variable, 2);
        Ok(())
    });
}

#[test]
fn puts_land_at_a_base_that_is_four_bytes_past_a_boundary_and_not_around_it() {
    everywhere(4, |job| {
        let mut memory = [0u128; 2];
        let words: &mut [u32] = bytemuck::cast_slice_mut(&mut memory);
        job.create_in(&mut words[1..5], |w| {
            w.fence(|e| e.put(job.neighbour(1), 0, &[1, 2, 3, 4]))
        })?;
        assert_eq!(words, [0, 1, 2, 3, 4, 0, 0, 0]);
        Ok(())
    });
}

#[test]
fn one_window_may_be_registered_on_some_ranks_and_on_the_heap_on_others() {
    everywhere(4, |job| {
        let (len, next) = (1 << 16, job.neighbour(1));
        let put = |w: &transom::Window<u32>| w.fence(|e| e.put(next, 0, &vec![next.0 + 1; len]));
        let memory = if job.rank().0 % 2 == 0 {
            let window = job.create(job.buffer(len)?)?;
            put(&window).and(window.free())?.to_vec()
        } else {
            let window = job.create(vec![0; len])?;
            put(&window).and(window.free())?
        };
        assert!(memory == vec![job.rank().0 + 1; len]);
        Ok(())
    });
}

#[test]
fn registered_buffers_start_zeroed_and_never_overlap() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0], |job| {
        let (mut random, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
        for mark in 1..=1000 {
            let power = random.u32(..18);
            let mut buffer = job.buffer::<u32>(random.usize(..1 << power))?;
            assert!(buffer.iter().all(|&word| word == 0));
            buffer.fill(mark);
            live.push((mark, buffer));
            while live.len() > random.usize(..200) {
                let (mark, buffer) = live.swap_remove(random.usize(..live.len()));
                assert!(buffer.iter().all(|&word| word == mark));
            }
        }
        Ok(())
    });
    job.run();
    cluster.settle();
}

#[test]
pub fn of_many_adjacent_regions_only_those_still_attached_can_be_reached() {
    everywhere(4, |job| {
        let (count, next) = (scaled(10_000), job.neighbour(1));
        let mut memory = vec![[0u8; 24]; count];
        let (window, base) = (job.dynamic_window::<u8>()?, memory.as_mut_ptr().cast::<u8>());
        // SAFETY: every region is inside `memory`, which outlives the window.
        let attach = |at| unsafe { window.raw().attach(Local::bytes(base.wrapping_add(at), 24)) };
        let regions = (0..count).map(|nth| attach(nth * 24)).collect::<Result<Vec<_>, _>>()?;
        regions.into_iter().skip(1).step_by(2).try_for_each(|odd| window.raw().detach(odd))?;
        refused!(attach(25), ErrorKind::Overlap { .. });
        let start = job.gather_values(base.addr())?[next.index()];
        window.lock_all(|e| {
            (0..count).step_by(2).try_for_each(|nth| e.put(next, start + nth * 24, &[1; 24]))?;
            e.flush(next)?;
            for at in (1..count).step_by(22).map(|nth| start + nth * 24) {
                e.put(next, at, &[2; 24])?;
                refused!(e.flush(next), &ErrorKind::NotAttached { address, .. } if address == at as u64);
            }
            Ok(())
        })?;
        window.free()?;
        assert!(memory == [[1; 24], [0; 24]].repeat(count / 2));
        Ok(())
    });
}

#[test]
fn attaching_a_section_exposes_its_elements_and_not_the_gaps() {
    everywhere(4, |job| {
        let (window, next) = (job.dynamic_window::<i32>()?, job.neighbour(1));
        let (odd, mut memory) = (Datatype::of::<i32>().vector(3, 1, 2)?, [0; 5]);
        window.attach_in(shaped(&mut memory, &odd), |address| {
            let at = job.gather_values(address)?[next.index()];
            window.fence(|e| e.put(next, shaped(at, &odd), &[1, 3, 5]))?;
            refused!(window.fence(|e| e.put(next, at, &[9, 9])), ErrorKind::NotAttached { .. });
            Ok(())
        })?;
        assert_eq!(memory, [1, 0, 3, 0, 5]);
        Ok(())
    });
}

#[test]
fn every_rank_knows_every_part_however_the_ranks_are_spread_and_ordered() {
    let cluster = Cluster::start(3);
    let job = cluster.job(&[1, 0, 1, 2, 0, 1, 1], |job| {
        for group in [job.duplicate()?, job.split(0, -i64::from(job.rank().0))?] {
            let me = group.rank().index();
            // SAFETY: the memory is the window's own.
            let make = |unit| unsafe { raw::Window::new(&group, Flavor::Allocate(100 + me), unit) };
            for failing in [[0, 0], [6, 6], [3, 5]] {
                let error = make(usize::from(!failing.contains(&me))).unwrap_err();
                assert!(error.to_string().contains("unit must not be 0"), "{error}");
                let named = |rank: Rank| rank.index() == failing[0];
                let told =
                    matches!(*error.kind(), ErrorKind::PeerFailed { rank, .. } if named(rank));
                assert_eq!(told, !failing.contains(&me), "{error}");
            }
            let window = make(1 + me)?;
            for rank in group.ranks() {
                let part = window.part(rank)?;
                assert_eq!((part.size, part.unit), (100 + rank.index(), 1 + rank.index()));
            }
        }
        Ok(())
    });
    job.run();
    cluster.settle();
}

#[test]
fn a_burst_keeps_its_order_and_loses_only_what_is_refused() {
    everywhere(4, |job| {
        let (window, next) = (job.dynamic_window::<u64>()?, job.neighbour(1));
        let mut memory = [0u64; 500];
        window.attach_in(&mut memory, |address| {
            let at = job.gather_values(address)?[next.index()];
            let outcome = window.fence(|e| {
                for (op, value) in [(Op::Sum, 3), (Op::Product, 5), (Op::Sum, 1)] {
                    (0..250).try_for_each(|nth| e.accumulate(next, at + 8 * nth, op, &value))?;
                }
                let mut cells = (250..400).chain([500]).chain(400..500);
                cells.try_for_each(|nth| e.put(next, at + 8 * nth, &(nth as u64)))
            });
            refused!(outcome, &ErrorKind::NotAttached { address, .. } if address == at as u64 + 4000);
            Ok(())
        })?;
        assert!(memory.into_iter().eq([16; 250].into_iter().chain(250..500)));
        Ok(())
    });
}

#[test]
fn threads_that_first_use_a_rank_at_the_same_time_share_one_epoch_to_it() {
    everywhere(4, |job| {
        // A large part is in a segment of its own, which only the window keeps mapped.
        for len in [1, 1 << 17].repeat(scaled(10)) {
            let (window, start) = (job.allocate::<u64>(len)?, Barrier::new(3));
            let add_to_all = |e: Epoch<'_, '_, u64, Fence>| {
                start.wait();
                job.ranks().try_for_each(|rank| e.accumulate(rank, len - 1, Op::Sum, &1))
            };
            window.fence(|e| {
                std::thread::scope(|scope| {
                    let threads = [(); 3].map(|()| scope.spawn(move || add_to_all(e)));
                    threads.into_iter().try_for_each(|thread| thread.join().unwrap())
                })
            })?;
            assert_eq!(window.local().load(len - 1)?, 12);
        }
        Ok(())
    });
}
