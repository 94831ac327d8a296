use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use transom_shm::{Hatch, Slip};

use crate::{Guarded, model, spawn, spin_until};

#[test]
fn requests_and_replies_arrive_whole_and_after_what_their_writers_did() {
    model(|| {
        let words: Vec<_> = (0..3).map(|_| AtomicU64::new(0)).collect();
        let shared = Arc::new((words, Guarded::default()));
        let server = spawn(&shared, |(words, turns)| {
            let (hatch, slip) = (Hatch(&words[..]), &mut Slip::default());
            for nth in [1, 2] {
                spin_until(|| hatch.is_asked());
                assert_eq!(hatch.request(slip), Some(&[nth, nth + 10][..]));
                turns.increment();
                hatch.answer(&[nth + 20]);
            }
        });
        let (hatch, turns, slip) = (Hatch(&shared.0[..]), &shared.1, &mut Slip::default());
        for nth in [1, 2] {
            turns.increment();
            hatch.ask(&[nth, nth + 10]);
            spin_until(|| hatch.is_answered());
            assert_eq!((hatch.reply(slip), turns.get()), (Some(&[nth + 20][..]), 2 * nth));
        }
        server.join().unwrap();
    });
}
