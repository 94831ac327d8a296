//! Results stay right on a network that takes every liberty. `TRANSOM_TEST_FULL=1` runs the long
//! loops in full.

use std::sync::Barrier;
use std::time::Duration;

use fastrand::Rng;
use transom::{ErrorKind, Job, LockMode, Loss, NodeId, Op, Path, Rank, Result, Signal};
use transom_fabric::sim::Profile;

use crate::cluster::assert_releases_everything;
use crate::simulated::Simulation;

const ORIGIN: Rank = Rank(0);
const TARGET: Rank = Rank(1);

fn short_or_full<T>(short: T, full: T) -> T {
    if std::env::var("TRANSOM_TEST_FULL").is_ok_and(|value| value == "1") { full } else { short }
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A rail with room for large transfers, whose writes land from half to all of `landing` late.
fn wide(landing: Duration) -> Profile {
    Profile { landing, max_transfer: 1 << 20, queue: 64, ..Profile::default() }
}

#[test]
fn a_flush_outlasts_writes_that_are_acknowledged_50_ms_before_they_land() {
    let simulation = Simulation::start(1, 3, &[wide(Duration::from_millis(100))]);
    let (bytes, told) = (noise(1, 1 << 20), Barrier::new(3));
    let seen = simulation.run(|job| {
        let window = job.allocate::<u8>(bytes.len())?;
        window.lock_all(|epoch| {
            // Links are made and locks taken first, so that nothing delays the looks.
            let mut seen = vec![0; bytes.len()];
            epoch.read(TARGET, 0, &mut seen[..])?;
            told.wait();
            if job.rank() == ORIGIN {
                epoch.put(TARGET, 0, &bytes[..])?;
                epoch.flush(TARGET)?;
            }
            told.wait();
            if job.rank() == TARGET {
                return Ok(window.local().to_vec());
            }
            epoch.read(TARGET, 0, &mut seen[..]).map(|()| seen)
        })
    });
    assert!(seen.iter().all(|seen| *seen == bytes));
    assert!(simulation.network.counts(NodeId(0)).writes > 0);
}

#[test]
fn at_each_signal_the_whole_slot_has_come_over_two_rails_of_which_one_is_slow() {
    const SLOT: usize = (256 << 10) / 8;
    const SLOTS: u64 = 4;
    let puts = short_or_full(300, 10_000);
    let rails = [wide(Duration::ZERO), wide(Duration::from_millis(2))];
    let simulation = Simulation::start(2, 2, &rails);
    let wrong = simulation.run(|job| {
        let window = job.allocate::<u64>(SLOTS as usize * SLOT)?;
        let (mut slot, mut wrong) = (vec![0; SLOT], 0);
        window.lock_all(|epoch| {
            (1..=puts).try_for_each(|n: u64| {
                let start = (n % SLOTS) as usize * SLOT;
                if job.rank() == ORIGIN {
                    window.wait_signal(0, n.saturating_sub(SLOTS))?;
                    slot.fill(n);
                    return epoch.put_signal(TARGET, start, &slot[..], Signal::set(0, n));
                }
                window.wait_signal(0, n)?;
                window.local().load_into(start, &mut slot)?;
                wrong += slot.iter().filter(|&&word| word != n).count();
                epoch.signal(ORIGIN, Signal::set(0, n))
            })
        })?;
        Ok(wrong)
    });
    assert_eq!(wrong, [0, 0]);
    let counts = simulation.network.counts(NodeId(0));
    assert!(counts.connections == 2 && counts.writes >= 2 * puts, "{counts:?}");
}

#[test]
fn sizes_around_a_fabric_maximum_of_4096_bytes_read_back_exactly() {
    let simulation =
        Simulation::start(3, 2, &[Profile { max_transfer: 4096, ..Profile::default() }]);
    simulation.run(|job| {
        let (window, other) = (job.allocate::<u8>(13_000)?, job.neighbour(1));
        window.lock(other, LockMode::Exclusive, |epoch| {
            [4095, 4096, 4097, 12289].into_iter().try_for_each(|len| {
                let (bytes, mut back) = (noise(len as u64, len), vec![1; len + 2]);
                epoch.read(other, 0, &mut 0)?;
                epoch.put(other, 1, &bytes[..])?;
                epoch.flush(other)?;
                epoch.read(other, 0, &mut back[..])?;
                assert!(back == [&[0], &bytes[..], &[0]].concat(), "{len} bytes");
                Ok(())
            })
        })?;
        // Each went there and back as transfers, which the engine had to cut.
        assert!(job.traffic().on(Path::RdmaStaged).bytes >= 2 * (4095 + 4096 + 4097 + 12289));
        Ok(())
    });
}

/// One to three rails, each with its own delays and cramped limits.
fn random_rails(rng: &mut Rng) -> Vec<Profile> {
    let count = rng.usize(1..=3);
    let mut rail = || Profile {
        latency: Duration::from_micros(1 << rng.u32(..7)),
        landing: Duration::from_micros(1 << rng.u32(..10)),
        max_transfer: rng.usize(2000..30_000),
        queue: 1 << rng.u32(..4),
        stream_room: rng.usize(1000..20_000),
    };
    (0..count).map(|_| rail()).collect()
}

/// Each origin has a part of this many bytes at each target.
const PART: usize = 100_000;

/// Does random epochs on this rank's part at the other ranks, and counts the epochs that ended
/// well with a wrong value. `before` is told each epoch's number.
fn random_epochs(
    job: &Job,
    seed: u64,
    epochs: usize,
    wrong: &mut usize,
    before: impl Fn(usize),
) -> Result<()> {
    let mut rng = Rng::with_seed(seed * 100 + u64::from(job.rank().0));
    let (window, base) = (job.allocate::<u8>(job.size() * PART)?, job.rank().index() * PART);
    let mut models = vec![vec![0; PART]; job.size()];
    for number in 0..epochs {
        before(number);
        let target = job.neighbour(rng.isize(1..job.size() as isize));
        let (model, mode) = (&mut models[target.index()], [LockMode::Shared, LockMode::Exclusive]);
        // Nothing orders operations that overlap, so those of one epoch do not.
        let (mut pieces, mut at) = (Vec::new(), 0);
        while at < PART {
            let len = rng.usize(1..=1 << rng.clone().u32(..17)).min(PART - at);
            pieces.push((rng.u8(..3), at..at + len, noise(rng.u64(..), len)));
            at += len;
        }
        let flush_after = rng.usize(..2 * pieces.len());
        window.lock(target, mode[rng.usize(..2)], |epoch| {
            pieces.iter_mut().enumerate().try_for_each(|(index, (kind, range, bytes))| {
                match kind {
                    0 => epoch.put(target, base + range.start, &bytes[..])?,
                    1 => epoch.accumulate(target, base + range.start, Op::Sum, &bytes[..])?,
                    _ => _ = epoch.get(target, base + range.start, &mut bytes[..])?,
                }
                if index == flush_after { epoch.flush(target) } else { Ok(()) }
            })
        })?;
        for (kind, range, bytes) in pieces {
            let cells = &mut model[range];
            match kind {
                0 => cells.copy_from_slice(&bytes),
                1 => cells.iter_mut().zip(bytes).for_each(|(c, b)| *c = b.wrapping_add(*c)),
                _ => *wrong += usize::from(*cells != bytes),
            }
        }
    }
    window.free()
}

#[test]
fn random_epochs_on_cramped_rails_match_a_model() {
    for seed in 0..short_or_full(6, 200) {
        let simulation = Simulation::start(seed, 3, &random_rails(&mut Rng::with_seed(seed)));
        let wrong = simulation.run(|job| {
            let mut wrong = 0;
            random_epochs(job, seed, 20, &mut wrong, |_| {}).map(|()| wrong)
        });
        assert_eq!(wrong, [0; 3], "seed {seed}");
    }
}

#[test]
fn a_link_lost_at_a_random_moment_ends_every_rank_with_an_error_and_no_wrong_value() {
    for seed in 0..short_or_full(6, 200) {
        let mut rng = Rng::with_seed(seed);
        let simulation = Simulation::start(seed, 3, &random_rails(&mut rng));
        let (moment, ends) = (rng.usize(..10), [NodeId(0), NodeId(rng.u32(1..3))]);
        let outcomes = simulation.run(|job| {
            let mut wrong = 0;
            // The rank that cuts is at neither end, so both are in the middle of something.
            let cuts = |number| number == moment && job.rank().0 == 3 - ends[1].0;
            let cut = |number| _ = cuts(number).then(|| simulation.network.cut(ends[0], ends[1]));
            let error = random_epochs(job, seed, 20, &mut wrong, cut).unwrap_err();
            Ok((wrong, error))
        });
        let count = |is: fn(&ErrorKind) -> bool| {
            outcomes.iter().filter(|(wrong, error)| *wrong == 0 && is(error.kind())).count()
        };
        let lost = count(
            |kind| matches!(kind, ErrorKind::PeerLost { loss, .. } if *loss != Loss::Expelled),
        );
        // Of the two that stay together, one may first hear that the other has given up the window.
        let freed = count(|kind| matches!(kind, ErrorKind::Freed { .. }));
        assert!(lost >= 2 && lost + freed == 3, "seed {seed}: {outcomes:?}");
        simulation.agents.iter().for_each(assert_releases_everything);
    }
}

#[test]
fn a_signal_does_not_pass_the_get_before_it() {
    const LEN: usize = 10_000;
    // A write before the get keeps the get under way for long.
    let simulation = Simulation::start(4, 2, &[wide(Duration::from_millis(1)); 2]);
    let wrong = simulation.run(|job| {
        let (window, mut wrong) = (job.allocate::<u64>(2 * LEN)?, 0);
        window.lock_all(|epoch| epoch.read(TARGET, 0, &mut 0))?;
        for round in 0..short_or_full(50, 2000) {
            let mut seen = vec![0; LEN];
            job.barrier()?;
            if job.rank() == TARGET {
                window.wait_signal(0, round + 1)?;
                window.local().store_from(0, &vec![round + 1; LEN])?;
                continue;
            }
            window.lock(TARGET, LockMode::Shared, |epoch| {
                epoch.put(TARGET, LEN, &seen[..])?;
                _ = epoch.get(TARGET, 0, &mut seen[..])?;
                epoch.signal(TARGET, Signal::add(0, 1))
            })?;
            wrong += seen.iter().filter(|&&word| word != round).count();
        }
        Ok(wrong)
    });
    assert_eq!(wrong, [0, 0]);
}
