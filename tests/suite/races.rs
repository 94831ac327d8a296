//! `TRANSOM_CHECK=races` reports conflicting accesses, and nothing else.

use transom::{Datatype, ErrorKind, Job, LockMode, Op, Rank, Result, Signal, shaped};

use crate::harness::{Body, Cluster, Win, each_window, placements};

const TARGET: Rank = Rank(1);
const FIRST: Rank = Rank(0);
const SECOND: Rank = Rank(3);

fn checked(body: Body) {
    let cluster = Cluster::start(4);
    for nodes in placements(4) {
        cluster.job(&nodes, body).env("TRANSOM_CHECK", "races").run();
    }
}

/// Collective. `FIRST` runs `first` and then `SECOND` runs `second`, which must be reported as
/// conflicting on elements 2..4 of the target.
fn clash(
    w: &Win<'_, u32>,
    first: impl FnOnce() -> Result<()>,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (group, start) = (w.group(), w.at(TARGET, 0) as u64);
    (group.rank() == FIRST).then(first).transpose()?;
    group.barrier()?;
    if let Some(outcome) = (group.rank() == SECOND).then(second) {
        let error = refused!(outcome, ErrorKind::Race { origins: [FIRST, SECOND], target: TARGET, bytes }
            if *bytes == (start + 8..start + 16));
        assert_eq!(error.window(), Some("cells"));
    }
    group.barrier()
}

fn overlap<M>(w: &Win<'_, u32>, e: transom::Epoch<'_, '_, u32, M>) -> Result<()> {
    let at = |index| w.at(TARGET, index);
    clash(w, || e.put(TARGET, at(0), &[1; 4]), || e.put(TARGET, at(2), &[2; 4]))?;
    clash(w, || Ok(()), || e.read(TARGET, at(2), &mut [0; 4]))?;
    clash(w, || Ok(()), || e.accumulate(TARGET, at(2), Op::Sum, &[2; 4]))
}

#[test]
fn a_conflict_names_both_ranks_the_window_and_the_bytes_in_every_kind_of_epoch() {
    checked(|job| {
        let all: Vec<_> = job.ranks().collect();
        each_window::<u32>(job, 6, |w| {
            w.fence(|e| overlap(w, e))?;
            w.exchange(&all, &all, |e| overlap(w, e))?;
            job.barrier()?;
            w.lock(TARGET, LockMode::Shared, |e| overlap(w, e))?;
            job.barrier()?;
            w.lock_all(|e| overlap(w, e))?;
            let cells = w.settled()?;
            assert!(job.rank() != TARGET || cells == [1, 1, 1, 1, 0, 0]);
            Ok(())
        })
    });
}

#[test]
fn waiting_for_one_operation_does_not_hide_a_conflict_with_another() {
    checked(|job| {
        each_window::<u32>(job, 6, |w| {
            let at = |index| w.at(TARGET, index);
            w.fence(|e| {
                let first = || e.put(TARGET, at(0), &[1; 4]).and(e.read(TARGET, at(5), &mut 0));
                clash(w, first, || e.put(TARGET, at(2), &[2; 2]))
            })
        })
    });
}

#[test]
fn a_put_into_what_the_target_is_sending_from_its_window_is_a_conflict() {
    checked(|job| {
        let mut window = job.fence_window::<u8>(8)?;
        window.epoch(|e| {
            (job.rank() == TARGET).then(|| e.put(FIRST, 0, e.local(2..6))).transpose()?;
            job.barrier()?;
            if job.rank() == SECOND {
                refused!(e.put(TARGET, 5, &[1; 2]), ErrorKind::Race { origins: [TARGET, SECOND], bytes, .. }
                    if *bytes == (5..6));
            }
            Ok(())
        })
    });
}

/// Each rank puts scattered cells of its first half into its own share of the others' second.
pub fn indexed_exchange(job: &Job) -> Result<()> {
    const HALF: usize = 1200;
    let cells = |half: usize, rank: Rank| {
        let share = (0..HALF).filter(|cell| cell * 7 / 3 % 4 == rank.index());
        let share: Vec<_> = share.map(|cell| (half * HALF + cell) as isize).collect();
        Datatype::of::<u32>().indexed_block(1, &share)
    };
    let (me, window) = (job.rank(), job.allocate::<u32>(2 * HALF)?);
    let others: Vec<_> = job.ranks().filter(|&rank| rank != me).collect();
    let (from, to) = (cells(0, me)?, cells(1, me)?);
    for round in 1..4 {
        window.local().store_from(0, &[round * 10 + me.0; HALF])?;
        window.exchange(&others, &others, |e| {
            others
                .iter()
                .try_for_each(|&rank| e.put(rank, shaped(0, &to), shaped(e.local(..), &from)))
        })?;
        let sender = |cell| (cell * 7 / 3 % 4) as u32;
        let value = |cell| if sender(cell) == me.0 { 0 } else { round * 10 + sender(cell) };
        assert!(window.local().to_vec()[HALF..].iter().copied().eq((0..HALF).map(value)));
    }
    Ok(())
}

#[test]
fn the_indexed_exchange_is_clean() {
    checked(indexed_exchange);
}

#[test]
fn accesses_that_a_lock_a_flush_or_a_signal_orders_are_clean() {
    checked(|job| {
        let (me, next) = (job.rank(), job.neighbour(1));
        each_window::<u32>(job, 2, |w| {
            let (at, mut seen) = (w.at(TARGET, 0), 0);
            w.lock(TARGET, LockMode::Exclusive, |e| {
                e.read(TARGET, at, &mut seen)?;
                e.flush(TARGET)?;
                e.put(TARGET, at, &(seen + 1))
            })?;
            w.fence(|e| e.accumulate(TARGET, at, Op::Sum, &1))?;
            w.lock_all(|e| {
                w.wait_signal(0, me.0.min(1).into())?;
                e.put_signal(TARGET, w.at(TARGET, 1), &me.0, Signal::add(1, 1))?;
                e.flush(TARGET)?;
                e.signal(next, Signal::add(0, 1))
            })?;
            let cells = w.settled()?;
            assert!(me != TARGET || cells == [8, 3]);
            Ok(())
        })
    });
}

#[test]
fn an_access_that_was_waited_for_conflicts_with_nothing_after_it() {
    checked(|job| {
        each_window::<u32>(job, 1, |w| {
            let (next, mut seen) = (job.neighbour(1), 0);
            w.lock(next, LockMode::Exclusive, |e| {
                e.read(next, w.at(next, 0), &mut seen)?;
                e.put(next, w.at(next, 0), &(seen + 1))
            })?;
            assert_eq!(w.settled()?, [1]);
            Ok(())
        })
    });
}
