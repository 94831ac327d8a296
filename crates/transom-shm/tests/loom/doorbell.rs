use loom::sync::Arc;
use loom::sync::atomic::Ordering::{Relaxed, SeqCst};
use loom::sync::atomic::{AtomicU32, fence};
use transom_core::Rank;
use transom_shm::{Armed, Claim, Doorbell, EpochLock, LockMode, Watchers};

use crate::{model, spawn};

#[derive(Default)]
struct Room {
    bell: Doorbell,
    watchers: Watchers,
    events: AtomicU32,
    lock: EpochLock,
}

impl Room {
    fn publish_and_ring(&self) {
        self.events.fetch_add(1, Relaxed);
        self.bell.ring();
    }

    /// What it would sleep on, if it sees fewer than `events` after arming.
    fn prepare_to_sleep(&self, events: u32) -> Option<Armed> {
        let armed = self.bell.arm();
        (self.events.load(Relaxed) < events).then_some(armed)
    }

    /// Once the ringers have finished, a thread that went to sleep must have been woken.
    fn assert_awake(&self, asleep: Option<Armed>) {
        assert!(asleep.is_none_or(|armed| self.bell.has_rung(armed)), "a wakeup was lost");
    }
}

#[test]
fn a_sleeper_sees_the_events_of_two_ringers_or_is_woken() {
    model(|| {
        let room = Arc::<Room>::default();
        let ringers = [(); 2].map(|()| spawn(&room, Room::publish_and_ring));
        let asleep = room.prepare_to_sleep(2);
        ringers.into_iter().for_each(|ringer| ringer.join().unwrap());
        room.assert_awake(asleep);
    });
}

#[test]
fn one_ring_wakes_both_sleepers_even_if_one_arms_again() {
    model(|| {
        let room = Arc::<Room>::default();
        let sleepers = [(); 2].map(|()| spawn(&room, |room| room.prepare_to_sleep(1)));
        room.publish_and_ring();
        let asleep = sleepers.map(|sleeper| sleeper.join().unwrap());
        room.bell.arm();
        asleep.into_iter().for_each(|asleep| room.assert_awake(asleep));
    });
}

#[test]
fn each_watcher_sees_the_change_or_is_named() {
    model(|| {
        let room = Arc::<Room>::default();
        let watchers = [3, 69].map(|party| {
            spawn(&room, move |room| {
                room.watchers.add(party);
                if room.events.load(Relaxed) == 0 { 1 << (party % 64) } else { 0 }
            })
        });
        room.events.store(1, Relaxed);
        fence(SeqCst);
        let named = room.watchers.take();
        for watcher in watchers {
            assert_eq!(watcher.join().unwrap() & !named, 0, "a watcher was forgotten");
        }
    });
}

#[test]
fn a_watcher_sees_the_unlock_or_is_named() {
    // Under loom, the second turn in a row starts a lease and the third is on it.
    for earlier_turns in 0..3 {
        model(move || {
            let room = Arc::<Room>::default();
            for _ in 0..earlier_turns {
                assert!(room.lock.try_lock(LockMode::Exclusive, Rank(0)));
                room.lock.unlock(LockMode::Exclusive, true);
            }
            assert!(room.lock.try_lock(LockMode::Exclusive, Rank(0)));
            let waiter = spawn(&room, |room| {
                room.watchers.add(1);
                room.lock.try_lock(LockMode::Exclusive, Rank(1))
            });
            room.lock.unlock(LockMode::Exclusive, true);
            let named = room.watchers.take();
            assert!(waiter.join().unwrap() || named == 0b10, "the waiter was forgotten");
        });
    }
}

#[test]
fn the_second_in_a_queue_sees_the_first_go_in_or_is_named() {
    model(|| {
        let (room, mut first, mut second) = (Arc::<Room>::default(), Claim::New, Claim::New);
        assert!(room.lock.try_lock(LockMode::Exclusive, Rank(0)));
        assert!(!room.lock.advance(LockMode::Shared, Rank(1), &mut first));
        assert!(!room.lock.advance(LockMode::Shared, Rank(2), &mut second));
        room.lock.unlock(LockMode::Exclusive, false);
        let waiter = spawn(&room, move |room| {
            room.watchers.add(2);
            room.lock.advance(LockMode::Shared, Rank(2), &mut second)
        });
        assert!(room.lock.advance(LockMode::Shared, Rank(1), &mut first));
        let named = room.watchers.take();
        assert!(waiter.join().unwrap() || named == 0b100, "the waiter was forgotten");
    });
}
