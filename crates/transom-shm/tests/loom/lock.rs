use loom::sync::Arc;
use transom_core::Rank;
use transom_shm::LockMode::{Exclusive, Shared};
use transom_shm::{AccumulateLock, Claim, EpochLock, LockMode};

use crate::{Guarded, model, spawn, spin_until};

#[derive(Default)]
struct Target {
    lock: EpochLock,
    accumulate: AccumulateLock,
    cell: Guarded,
}

impl Target {
    /// Waits for the lock, and returns the cell: after adding one, if the lock is exclusive.
    fn visit(&self, mode: LockMode, who: u32, mut claim: Claim) -> u64 {
        spin_until(|| self.lock.advance(mode, Rank(who), &mut claim));
        if mode == Exclusive {
            self.cell.increment();
        }
        let seen = self.cell.get();
        self.lock.unlock(mode);
        seen
    }
}

/// Runs `rival` beside one writer, and checks what the cell holds at the end.
fn beside_a_writer(rival: fn(&Target), total: u64) {
    model(move || {
        let target = Arc::<Target>::default();
        let rival = spawn(&target, rival);
        target.visit(Exclusive, 0, Claim::New);
        rival.join().unwrap();
        assert_eq!((target.cell.get(), target.lock.holders()), (total, (None, 0)));
    });
}

#[test]
fn writers_exclude_each_other() {
    beside_a_writer(|target| _ = target.visit(Exclusive, 1, Claim::New), 2);
}

#[test]
fn a_reader_and_a_writer_exclude_each_other() {
    beside_a_writer(|target| _ = target.visit(Shared, 1, Claim::New), 1);
}

#[test]
fn a_reader_that_overtakes_the_queue_still_excludes_a_writer() {
    let overtake = |target: &Target| {
        let mut claim = Claim::New;
        spin_until(|| target.lock.overtake(&mut claim));
        target.cell.get();
        target.lock.unlock(Shared);
    };
    beside_a_writer(overtake, 1);
}

#[test]
fn a_queued_writer_goes_before_a_later_reader() {
    model(|| {
        let (target, mut claim) = (Arc::<Target>::default(), Claim::New);
        assert!(target.lock.try_lock(Shared, Rank(0)));
        assert!(!target.lock.advance(Exclusive, Rank(1), &mut claim));
        let reader = spawn(&target, |target| target.visit(Shared, 2, Claim::New));
        target.lock.unlock(Shared);
        target.visit(Exclusive, 1, claim);
        assert_eq!(reader.join().unwrap(), 1);
    });
}

#[test]
fn accumulates_exclude_each_other_and_a_refusal_names_the_holder() {
    let accumulate = |target: &Target, who: u32| {
        spin_until(|| {
            let held = target.accumulate.try_lock(Rank(who));
            held.map(|_held| target.cell.increment())
                .inspect_err(|&holder| assert_eq!(holder, Rank(1 - who)))
                .is_ok()
        });
    };
    model(move || {
        let target = Arc::<Target>::default();
        let other = spawn(&target, move |target| accumulate(target, 1));
        accumulate(&target, 0);
        other.join().unwrap();
        assert_eq!((target.cell.get(), target.accumulate.holder()), (2, None));
    });
}
