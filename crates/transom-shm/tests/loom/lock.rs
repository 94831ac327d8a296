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
    leases: bool,
}

impl Target {
    /// Waits for the lock, and returns the cell: after adding one, if the lock is exclusive.
    fn visit(&self, mode: LockMode, who: u32, mut claim: Claim) -> u64 {
        spin_until(|| self.lock.advance(mode, Rank(who), &mut claim));
        if mode == Exclusive {
            self.cell.increment();
        }
        let seen = self.cell.get();
        self.lock.unlock(mode, self.leases);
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
        target.lock.unlock(Shared, false);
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
        target.lock.unlock(Shared, false);
        target.visit(Exclusive, 1, claim);
        assert_eq!(reader.join().unwrap(), 1);
    });
}

impl Target {
    fn accumulate(&self, who: u32) {
        let add = |_held| self.cell.increment();
        spin_until(|| self.accumulate.try_lock(Rank(who), self.leases).map(add).is_some());
    }
}

#[test]
fn accumulates_exclude_each_other() {
    model(|| {
        let target = Arc::<Target>::default();
        let other = spawn(&target, |target| target.accumulate(1));
        target.accumulate(0);
        other.join().unwrap();
        assert_eq!((target.cell.get(), target.accumulate.holder()), (2, None));
    });
}

/// Under loom, the second turn in a row starts a lease.
fn beside_a_lessee(turn: fn(&Target, u32), rival: fn(&Target), total: u64) {
    model(move || {
        let target = Arc::new(Target { leases: true, ..Target::default() });
        (0..2).for_each(|_| turn(&target, 0));
        let rival = spawn(&target, rival);
        (0..2).for_each(|_| turn(&target, 0));
        rival.join().unwrap();
        assert_eq!((target.cell.get(), target.lock.holders()), (total, (None, 0)));
    });
}

#[test]
fn a_lessee_excludes_whoever_recalls_its_lease() {
    let write = |target: &Target, who| _ = target.visit(Exclusive, who, Claim::New);
    beside_a_lessee(Target::accumulate, |target| target.accumulate(1), 5);
    beside_a_lessee(write, |target| _ = target.visit(Exclusive, 1, Claim::New), 5);
    beside_a_lessee(write, |target| _ = target.visit(Shared, 1, Claim::New), 4);
}

#[test]
fn a_lease_begins_after_a_streak_and_ends_without_its_lessee() {
    model(|| {
        let lock = AccumulateLock::default();
        let leased = [0, 0, 0, 1, 0].map(|who| lock.try_lock(Rank(who), true).unwrap().is_leased());
        assert_eq!(leased, [false, false, true, false, false]);
    });
}
