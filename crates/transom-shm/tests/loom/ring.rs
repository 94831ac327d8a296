use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::Relaxed;
use transom_shm::{Consumer, Producer};

use crate::{Guarded, model, spawn, spin_until};

/// The consumer's two lines, and four for messages.
const WORDS: usize = 16 + 32;
/// Messages that fill one line and two.
const SHORT: usize = 56;
const LONG: usize = 120;

struct Ring {
    words: Vec<AtomicU64>,
    /// Stands for the plain bytes of the message that starts at each word.
    payloads: Vec<Guarded>,
}

impl Ring {
    fn new() -> Arc<Self> {
        let words = (0..WORDS).map(|_| AtomicU64::new(0)).collect();
        Arc::new(Self { words, payloads: (0..WORDS).map(|_| Guarded::default()).collect() })
    }

    fn payload(&self, message: &[AtomicU64]) -> &Guarded {
        &self.payloads[self.words.iter().position(|word| std::ptr::eq(word, &message[0])).unwrap()]
    }

    /// Fills the first word of each line, which in the second is where a length could lie.
    fn send(&self, producer: &mut Producer<&[AtomicU64]>, len: usize, value: u64) {
        spin_until(|| {
            let Some(words) = producer.reserve_words(len) else { return false };
            self.payload(words).increment();
            words.iter().step_by(7).take(2).for_each(|word| word.store(value, Relaxed));
            true
        });
        producer.commit(len);
    }

    fn receive(&self, consumer: &mut Consumer<&[AtomicU64]>, len: usize, value: u64) {
        spin_until(|| {
            let Some(entry) = consumer.peek().unwrap() else { return false };
            assert!(self.payload(entry.words).get() > 0);
            assert_eq!((entry.words.len() * 8, entry.words[0].load(Relaxed)), (len, value));
            true
        });
        consumer.pop();
    }
}

fn passes_in_order(lengths: &'static [usize]) {
    model(move || {
        let ring = Ring::new();
        let sender = spawn(&ring, move |ring| {
            let mut producer = Producer::new(&ring.words[..]);
            lengths.iter().zip(1..).for_each(|(&len, nth)| ring.send(&mut producer, len, nth));
        });
        let mut consumer = Consumer::new(&ring.words[..]);
        lengths.iter().zip(1..).for_each(|(&len, nth)| ring.receive(&mut consumer, len, nth));
        assert!(consumer.peek().unwrap().is_none());
        sender.join().unwrap();
    });
}

#[test]
fn a_message_that_skips_the_end_of_the_ring_arrives_whole() {
    passes_in_order(&[LONG, SHORT, LONG]);
}

#[test]
fn room_is_reused_only_once_read_and_old_bytes_are_never_news() {
    passes_in_order(&[LONG, SHORT, SHORT, SHORT]);
}
