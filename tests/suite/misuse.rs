//! Misuse is refused with its cause and its numbers, and changes no memory.

use transom::raw::{Assert, Local, Remote};
use transom::{Datatype, ErrorKind, Group, Job, LockMode, Op, OpError, Rank, Result, Scalar};
use transom::{Error, SIGNALS, Signal, shaped};

use crate::harness::{Cluster, Memory, Win, each_window, everywhere, placements};

/// Runs `body` on windows of 64 bytes, and checks that it changes none of them on any rank.
fn harmless(job: &Job, body: impl Fn(&Win<'_, u8>) -> Result<()>) -> Result<()> {
    each_window::<u8>(job, 64, |w| {
        w.fill(|_| 0xaa)?;
        body(w)?;
        assert_eq!(w.settled()?, [0xaa; 64]);
        Ok(())
    })
}

/// Asserts that `len` bytes from byte `start` of `rank` were refused as outside its 64.
#[track_caller]
fn outside(w: &Win<'_, u8>, outcome: Result<()>, rank: Rank, start: usize, len: usize) -> Error {
    let error = match w.memory {
        Memory::Dynamic => {
            refused!(outcome, &ErrorKind::NotAttached { target, address, len: bytes }
            if (target, address as usize, bytes as usize) == (rank, w.at(rank, start), len))
        }
        _ => refused!(outcome, &ErrorKind::OutOfRange { target, offset, len: bytes, size: 64, .. }
            if (target, offset, bytes) == (rank, start as i128, len)),
    };
    let place = format!("rank {}, window \"cells\": ", w.group().rank());
    assert!(error.to_string().starts_with(&place), "{error}");
    error
}

#[test]
pub fn every_operation_just_or_far_past_the_end_is_refused() {
    everywhere(4, |job| {
        harmless(job, |w| {
            let cases = job.ranks().flat_map(|rank| [(rank, 57), (rank, 64), (rank, 1 << 40)]);
            for (rank, start) in cases {
                let (at, mut got) = (w.at(rank, start), [7; 8]);
                let outcomes = [
                    w.lock_all(|e| e.put(rank, at, &[1; 8])),
                    w.lock_all(|e| e.put_signal(rank, at, &[1; 8], Signal::add(0, 1))),
                    w.lock_all(|e| e.get(rank, at, &mut got).map(drop)),
                    w.lock_all(|e| e.accumulate(rank, at, Op::Sum, &[1; 8])),
                    w.lock_all(|e| e.cast().fetch_and_op(rank, at, Op::Sum, 1u64).map(drop)),
                    w.lock_all(|e| e.cast().compare_and_swap(rank, at, 0u64, 1).map(drop)),
                ];
                outcomes.into_iter().for_each(|outcome| _ = outside(w, outcome, rank, start, 8));
                assert_eq!(got, [7; 8]);
            }
            job.barrier()?;
            assert_eq!(w.signal_value(0)?, 0);
            Ok(())
        })
    });
}

#[test]
pub fn the_last_bytes_can_be_written_and_an_offset_that_wraps_cannot() {
    everywhere(4, |job| {
        each_window::<u8>(job, 64, |w| {
            let next = job.neighbour(1);
            w.fence(|e| e.put(next, w.at(next, 56), &[1; 8]))?;
            refused!(
                w.fence(|e| e.put(next, usize::MAX - 3, &[2; 8])),
                ErrorKind::OutOfRange { offset: 0xffff_ffff_ffff_fffc, .. }
                    | ErrorKind::NotAttached { address: 0xffff_ffff_ffff_fffc, .. }
            );
            assert_eq!(w.own.to_vec(), [&[0; 56][..], &[1; 8]].concat());
            Ok(())
        })
    });
}

#[test]
pub fn an_index_out_of_range_is_named_in_every_kind_of_epoch_and_no_block_is_written() {
    everywhere(4, |job| {
        let blocks = Datatype::of::<u8>().indexed_block(2, &[0, 30, 70, 10])?;
        let (next, previous) = (job.neighbour(1), job.neighbour(-1));
        harmless(job, |w| {
            let at = shaped(w.at(next, 0), &blocks);
            for outcome in [
                w.fence(|e| e.put(next, at, &[1; 8])),
                w.exchange(&[previous], &[next], |e| e.put(next, at, &[1; 8])),
                w.lock(next, LockMode::Exclusive, |e| e.put(next, at, &[1; 8])),
            ] {
                let error = outside(w, outcome, next, 70, 2).to_string();
                assert!(w.memory == Memory::Dynamic || error.contains("block 2"), "{error}");
            }
            Ok(())
        })
    });
}

#[test]
fn a_put_of_many_messages_that_ends_past_the_end_writes_none_of_them() {
    everywhere(4, |job| {
        let (next, len) = (job.neighbour(1), 1 << 20);
        each_window::<u8>(job, len, |w| {
            refused!(
                w.fence(|e| e.put(next, w.at(next, 1), &vec![1; len])),
                ErrorKind::OutOfRange { .. } | ErrorKind::NotAttached { .. }
            );
            assert!(w.own.to_vec() == vec![0; len]);
            Ok(())
        })
    });
}

#[test]
pub fn an_operation_outside_an_epoch_to_its_target_is_refused() {
    everywhere(4, |job| {
        let (next, other) = (job.neighbour(1), job.neighbour(2));
        harmless(job, |w| {
            let from = Local::bytes([1u8; 8].as_ptr(), 8);
            let to = Remote { rank: other, displacement: w.at(other, 0), layout: from.layout };
            // SAFETY: the source is a constant.
            let put = || unsafe { w.raw().put(from, to) }.map(drop);
            for outcome in [
                put(),
                w.fence(|_| Ok(())).and_then(|()| put()),
                w.lock(next, LockMode::Shared, |_| put()),
                w.exchange(&[job.neighbour(-1)], &[next], |_| put()),
                w.lock_all(|e| e.read(other, to.displacement, &mut 0)).and_then(|()| put()),
            ] {
                refused!(outcome, &ErrorKind::NoEpoch { target } if target == other);
            }
            Ok(())
        })
    });
}

#[test]
fn arguments_that_disagree_are_refused_with_their_numbers() {
    everywhere(4, |job| {
        let (next, pairs) = (job.neighbour(1), Datatype::of::<u8>().vector(2, 2, 4)?);
        let (word, nobody) = (Datatype::of::<u32>(), Rank(4));
        harmless(job, |w| {
            let at = w.at(next, 0);
            w.lock_all(|e| {
                let larger = e.put(next, shaped(at, &pairs), &[1; 5]);
                refused!(larger, ErrorKind::SizeMismatch { origin: 5, target: 4 });
                let smaller = e.read(next, shaped(at, &pairs), &mut [1; 3]);
                refused!(smaller, ErrorKind::SizeMismatch { origin: 3, target: 4 });
                let overrun = e.put(next, at, shaped(&[1; 5], &pairs));
                refused!(overrun, ErrorKind::OutOfBuffer { offset: 0, len: 6, size: 5 });
                refused!(e.put(next, at, e.local(60..65)), ErrorKind::OutOfBuffer { len: 5, .. });
                refused!(e.put(nobody, 0, &1), ErrorKind::NoSuchRank { rank: Rank(4), size: 4 });
                refused!(e.flush(nobody), ErrorKind::NoSuchRank { rank: Rank(4), size: 4 });
                refused!(
                    e.accumulate(next, shaped(at, &word), Op::Sum, &[1; 4]),
                    ErrorKind::TypeMismatch { expected: Scalar::U8, found: Some(Scalar::U32) }
                );
                refused!(
                    e.cast().accumulate(next, at, Op::BitOr, &1f32),
                    ErrorKind::Op(OpError::Undefined { op: Op::BitOr, scalar: Scalar::F32 })
                );
                refused!(
                    e.put_signal(next, at, &1, Signal::add(SIGNALS, 1)),
                    ErrorKind::Invalid(_)
                );
                Ok(())
            })?;
            refused!(w.own.store(64, 1), ErrorKind::OutOfBuffer { offset: 64, len: 1, size: 64 });
            Ok(())
        })
    });
}

#[test]
fn synchronisation_that_does_not_fit_the_open_epoch_is_refused_and_leaves_it_open() {
    everywhere(2, |job| {
        let (window, next, none) = (job.allocate::<u8>(1)?, job.neighbour(1), Assert::empty());
        let raw = window.raw();
        let unfit = |outcome: Result<()>, name: &str| {
            refused!(outcome, ErrorKind::Synchronisation { call, .. } if *call == name);
        };
        unfit(raw.unlock(next), "unlock");
        unfit(raw.unlock_all(), "unlock all");
        unfit(raw.flush(next), "flush");
        unfit(raw.complete(), "complete");
        unfit(raw.wait(), "wait");
        window.lock(next, LockMode::Exclusive, |e| {
            unfit(raw.lock(next, LockMode::Shared, none), "lock");
            unfit(raw.lock_all(none), "lock all");
            unfit(raw.start(&[next]), "start");
            unfit(raw.fence(none), "fence");
            unfit(raw.check_idle(), "free the window");
            e.accumulate(next, 0, Op::Sum, &1)
        })?;
        window.fence(|e| {
            e.accumulate(next, 0, Op::Sum, &2)?;
            unfit(raw.fence(Assert::NO_PRECEDE), "fence");
            unfit(raw.lock(next, LockMode::Shared, none), "lock");
            Ok(())
        })?;
        window.exchange(&[next], &[next], |e| {
            unfit(raw.post(&[next]), "post");
            e.accumulate(next, 0, Op::Sum, &4)
        })?;
        assert_eq!(window.local().load(0)?, 7);
        Ok(())
    });
}

#[test]
pub fn a_put_to_detached_memory_is_refused() {
    everywhere(4, |job| {
        let (window, next) = (job.dynamic_window::<u8>()?, job.neighbour(1));
        let part = window.attach(vec![0; 8])?;
        let at = job.gather_values(part.address())?[next.index()];
        window.fence(|e| e.put(next, at, &[1; 8]))?;
        let memory = part.detach();
        refused!(
            window.fence(|e| e.put(next, at, &[2; 8])),
            &ErrorKind::NotAttached { target, address, len: 8 }
                if (target, address) == (next, at as u64)
        );
        assert_eq!(memory, [1; 8]);
        Ok(())
    });
}

#[test]
fn a_window_on_a_section_is_refused_on_every_rank_with_the_reason() {
    everywhere(4, |job| {
        let stride = if job.rank() == Rank(2) { 2 } else { 1 };
        let section = Datatype::of::<u8>().vector(4, 1, stride)?;
        let error = refused!(
            job.create_in::<u8, _>(shaped(&mut [0; 8], &section), |_| Ok(())),
            ErrorKind::Invalid(_) | ErrorKind::PeerFailed { rank: Rank(2), .. }
        );
        assert!(error.to_string().contains("on a section: its 4 bytes are spread over 7"));
        job.barrier()
    });
}

/// Asserts that rank `odd` was found to call `ours`, and some other rank `theirs`.
#[track_caller]
fn mismatched(outcome: Result<()>, odd: Rank, ours: &str, theirs: &str) {
    refused!(outcome, ErrorKind::Mismatch { ranks, calls }
        if (0..2).any(|i| (ranks[i], calls[i], calls[1 - i]) == (odd, ours, theirs)));
}

#[test]
fn a_fence_window_lends_no_slice_while_another_rank_goes_on_to_a_further_epoch() {
    everywhere(4, |job| {
        let mut window = job.duplicate()?.fence_window::<u8>(1)?;
        let outcome = window.epoch(|e| if job.rank() == Rank(1) { e.fence() } else { Ok(()) });
        mismatched(outcome, Rank(1), "fence", "fence");
        refused!(window.as_slice(), ErrorKind::Poisoned);
        job.barrier()
    });
}

#[test]
fn one_rank_fencing_while_the_others_free_is_an_error_on_all() {
    let cluster = Cluster::start(4);
    for nodes in placements(4) {
        let job = cluster.job(&nodes, |job| {
            let window = job.allocate::<u8>(1)?;
            let outcome = match job.rank() {
                Rank(1) => window.fence(|_| Ok(())),
                _ => window.free(),
            };
            mismatched(outcome, Rank(1), "fence", "free");
            Ok(())
        });
        job.run();
    }
    cluster.settle();
}

#[test]
pub fn any_two_different_collectives_are_an_error_on_all_and_other_groups_go_on() {
    type Call = (&'static str, fn(&Group) -> Result<()>);
    const CALLS: [Call; 11] = [
        ("barrier", Group::barrier),
        ("broadcast", |group| group.broadcast(Rank(0), &mut 0u8)),
        ("broadcast", |group| group.broadcast(Rank(1), &mut 0u8)),
        ("broadcast", |group| group.broadcast(Rank(1), &mut 0u16)),
        ("all_gather", |group| group.gather_values(0u8).map(drop)),
        ("all_reduce", |group| group.all_reduce(Op::Sum, &mut 0u32)),
        ("all_reduce", |group| group.all_reduce(Op::Max, &mut 0u32)),
        ("all_reduce", |group| group.all_reduce(Op::Max, &mut 0f32)),
        ("split", |group| group.duplicate().map(drop)),
        ("for a new window", |group| group.allocate::<u8>(1).map(drop)),
        ("for a new window", |group| group.fence_window::<u8>(1).map(drop)),
    ];
    everywhere(4, |job| {
        for (index, pair) in CALLS.windows(2).enumerate() {
            let (group, odd) = (job.duplicate()?, Rank(index as u32 % 4));
            let outcome = pair[usize::from(group.rank() != odd)].1(&group);
            mismatched(outcome, odd, pair[0].0, pair[1].0);
            refused!(group.barrier(), ErrorKind::Mismatch { .. });
        }
        let group = job.duplicate()?;
        let windows = [group.allocate::<u8>(1)?, group.allocate(1)?];
        let outcome = windows[usize::from(job.rank() == Rank(3))].fence(|_| Ok(()));
        mismatched(outcome, Rank(3), "fence", "fence");
        let group = job.duplicate()?;
        if job.rank() != Rank(2) {
            mismatched(group.barrier(), Rank(2), "drop on the group or job", "barrier");
        }
        drop(group);
        job.barrier()
    });
}

#[test]
fn a_wait_for_a_rank_that_is_freeing_the_window_ends_with_an_error() {
    everywhere(2, |job| {
        let (window, peer) = (job.allocate::<u8>(1)?, Rank(1));
        if job.rank() != peer {
            let waits = [
                window.access(&[peer], |e| e.read(peer, 0, &mut 0)),
                window.expose(&[peer], |_| Ok(())),
                window.wait_signal(0, 1).map(drop),
            ];
            waits.into_iter().for_each(|end| _ = refused!(end, ErrorKind::Freed { rank: Rank(1) }));
        }
        Ok(())
    });
}

#[test]
fn a_rank_with_no_agent_no_device_or_a_bad_setting_says_so_and_fails() {
    let cluster = Cluster::with(crate::harness::Fabric::Tcp, 2, |agent| {
        agent.args(["--devices", "absent0"]);
    });
    for (name, value, words) in [
        ("TRANSOM_AGENT", "@transom-test-nobody", "no agent answers at @transom-test-nobody"),
        ("TRANSOM_FABRIC", "verbs", "verbs"),
        ("TRANSOM_FABRIC", "string", "there is no fabric \"string\""),
        ("TRANSOM_CHECK", "racing", "the only check is \"races\""),
    ] {
        let job = cluster.job(&[0, 1], |_| Ok(())).env(name, value).start();
        for rank in &job.ranks {
            let status = crate::harness::eventually(|| rank.status());
            assert_eq!(status.expect("it ends").code(), Some(1));
            assert!(rank.output().contains(words), "{}", rank.output());
        }
    }
}
