//! A queue of messages from one producer to one consumer, neither trusting the other.
//!
//! A message starts on a cache line, with a word that holds its length. The consumer polls
//! that word, so a small message and the news of it arrive in one line. The producer zeroes
//! the next message's word before it publishes this one, so old bytes never look like news.
//! The word holds the lap as well, so no garbage can have the consumer go round for ever.
//!
//! Each end keeps its position privately. The producer reads the consumer's only when short of room.

use std::ops::Deref;
use std::slice;

use transom_core::wire::Malformed;

use crate::Shared;
use crate::sync::{Acquire, AtomicU64, Relaxed, Release};

/// Words in a cache line.
const LINE: usize = 8;
/// The words before the messages. The first is the consumer's position.
pub(crate) const PREFIX: usize = 2 * LINE;
/// In place of a length: the next message is at the start of the ring.
const WRAP: u64 = u64::MAX;

/// The words that a message of `len` bytes takes.
#[inline]
fn footprint(len: usize) -> usize {
    (1 + len.div_ceil(8)).next_multiple_of(LINE)
}

/// One end's view. `words` is [`PREFIX`] and then a power of two long.
#[derive(Debug)]
struct End<W> {
    words: W,
    /// Words passed since the ring was new.
    position: usize,
}

impl<W: Deref<Target = [AtomicU64]>> End<W> {
    #[inline]
    fn capacity(&self) -> usize {
        self.words.len() - PREFIX
    }

    /// The high half of the word of a message at `position`.
    #[inline]
    fn lap(&self, position: usize) -> u64 {
        ((position >> self.capacity().trailing_zeros()) as u64) << 32
    }

    #[inline]
    fn at(&self, position: usize) -> &[AtomicU64] {
        &self.words[PREFIX + (position & (self.capacity() - 1))..]
    }
}

/// The writing end.
#[derive(Debug)]
pub struct Producer<W = Shared<[AtomicU64]>> {
    end: End<W>,
    consumed: usize,
    /// Where the reserved message starts.
    reserved: usize,
}

impl<W: Deref<Target = [AtomicU64]>> Producer<W> {
    /// The producer of a zeroed ring.
    pub fn new(words: W) -> Self {
        Self { end: End { words, position: 0 }, consumed: 0, reserved: 0 }
    }

    /// The words for a message of up to `len` bytes, under half the ring, if there is room.
    #[inline]
    pub fn reserve_words(&mut self, len: usize) -> Option<&[AtomicU64]> {
        let (words, left) = (footprint(len), self.end.at(self.end.position).len());
        self.reserved = self.end.position + if words > left { left } else { 0 };
        let needed = self.reserved + words + LINE;
        if needed.wrapping_sub(self.consumed) > self.end.capacity()
            && needed.wrapping_sub(self.consumed()) > self.end.capacity()
        {
            return None;
        }
        Some(&self.end.at(self.reserved)[1..words])
    }

    /// The bytes for a message of up to `len` bytes, under half the ring, if there is room.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        let start = self.reserve_words(len)?.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: the words hold `len` bytes and are writable through a shared reference.
        // The consumer has finished with them, and `&mut self` keeps us from reserving twice.
        Some(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    /// Publishes the first `len` reserved bytes.
    #[inline]
    pub fn commit(&mut self, len: usize) {
        let next = self.reserved + footprint(len);
        self.end.at(next)[0].store(0, Relaxed);
        self.end.at(self.reserved)[0]
            .store(self.end.lap(self.reserved) | (len as u64 + 1), Release);
        if self.reserved != self.end.position {
            self.end.at(self.end.position)[0].store(WRAP, Release);
        }
        self.end.position = next;
    }

    /// Publishes a copy of `message`, if there is room.
    #[inline]
    pub fn push(&mut self, message: &[u8]) -> bool {
        let Some(room) = self.reserve(message.len()) else { return false };
        room.copy_from_slice(message);
        self.commit(message.len());
        true
    }

    #[inline]
    fn consumed(&mut self) -> usize {
        self.consumed = self.end.words[0].load(Acquire) as usize;
        self.consumed
    }

    /// Whether messages are waiting and the consumer has taken none since we last looked.
    pub fn is_stuck(&mut self) -> bool {
        let before = self.consumed;
        before != self.end.position && self.consumed() == before
    }

    /// Whether the consumer has taken everything.
    pub fn is_drained(&mut self) -> bool {
        self.consumed == self.end.position || self.consumed() == self.end.position
    }
}

/// A message that is still in its ring.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The words that hold it.
    pub words: &'a [AtomicU64],
    len: usize,
}

impl<'a> Entry<'a> {
    /// Its length in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.len
    }

    /// Fills `room` with the start of the message, or its start with the whole.
    #[inline]
    pub fn copy_into(self, room: &mut [u8]) {
        let len = self.len.min(room.len());
        // SAFETY: both hold `len` bytes, and whatever the producer does they are valid bytes.
        unsafe { crate::kernel::copy_bytes(room.as_mut_ptr(), self.words.as_ptr().cast(), len) };
    }

    /// Starts to fetch the message's first lines together, rather than one by one as it is read.
    /// The line after a short one comes too, as the next peek reads it.
    #[inline]
    pub fn prefetch(self) {
        let lines = (LINE..=self.words.len() + 1).step_by(LINE).take(64);
        lines.for_each(|at| {
            crate::kernel::prefetch::<false>(self.words.as_ptr().wrapping_add(at).cast())
        });
    }

    /// The message in place.
    ///
    /// # Safety
    ///
    /// The producer must be trusted not to change a message that it has published.
    #[inline]
    pub unsafe fn bytes(self) -> &'a [u8] {
        // SAFETY: `words` holds `len` bytes, which the caller says stay still.
        unsafe { slice::from_raw_parts(self.words.as_ptr().cast(), self.len) }
    }
}

/// The reading end.
#[derive(Debug)]
pub struct Consumer<W = Shared<[AtomicU64]>> {
    end: End<W>,
    /// The footprint of the message last peeked at.
    peeked: usize,
}

impl<W: Deref<Target = [AtomicU64]>> Consumer<W> {
    /// The consumer of a zeroed ring.
    pub fn new(words: W) -> Self {
        Self { end: End { words, position: 0 }, peeked: 0 }
    }

    /// The oldest message, which stays until [`Consumer::pop`].
    #[inline]
    pub fn peek(&mut self) -> Result<Option<Entry<'_>>, Malformed> {
        let mut word = self.end.at(self.end.position)[0].load(Acquire);
        if word == WRAP {
            self.end.position += self.end.at(self.end.position).len();
            word = self.end.at(self.end.position)[0].load(Acquire);
        }
        if word == 0 {
            return Ok(None);
        }
        let len = u32::try_from((word ^ self.end.lap(self.end.position)).wrapping_sub(1));
        let len = len.map_err(|_| Malformed("a ring entry from another lap"))? as usize;
        let words = self.end.at(self.end.position).get(1..footprint(len));
        let words = words.ok_or(Malformed("a ring entry that overruns its ring"))?;
        self.peeked = 1 + words.len();
        Ok(Some(Entry { words, len }))
    }

    /// Gives the room of the message last peeked at back to the producer.
    #[inline]
    pub fn pop(&mut self) {
        self.end.position += std::mem::take(&mut self.peeked);
        self.end.words[0].store(self.end.position as u64, Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn words() -> Vec<AtomicU64> {
        (0..PREFIX + 128).map(|_| AtomicU64::new(0)).collect()
    }

    #[test]
    fn a_message_cannot_be_read_again_on_the_next_lap() {
        let words = words();
        let (mut producer, mut consumer) = (Producer::new(&*words), Consumer::new(&*words));
        assert!(producer.push(&[1; 8]));
        words[PREFIX + LINE].store(WRAP, Relaxed);
        assert_eq!(consumer.peek().unwrap().map(Entry::size), Some(8));
        consumer.pop();
        assert_eq!(consumer.peek().err(), Some(Malformed("a ring entry from another lap")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn a_ring_is_a_queue(steps in prop::collection::vec(prop::option::of(0..440usize), 200)) {
            let words = words();
            let (mut producer, mut consumer) = (Producer::new(&*words), Consumer::new(&*words));
            let (mut model, mut got) = (VecDeque::new(), [0; 440]);
            for (fill, step) in steps.into_iter().enumerate() {
                if let Some(len) = step {
                    let message = vec![!fill as u8; len];
                    let taken = producer.push(&message);
                    prop_assert!(taken || !model.is_empty());
                    model.extend(taken.then_some(message));
                } else {
                    let found = consumer.peek()?.inspect(|entry| entry.copy_into(&mut got));
                    prop_assert_eq!(found.map(|entry| got[..entry.size()].to_vec()), model.pop_front());
                    consumer.pop();
                }
            }
        }

        #[test]
        fn garbage_never_leads_either_end_out_of_the_ring(
            garbage in prop::collection::vec(prop_oneof![0..2000u64, Just(WRAP), any::<u64>()], 144),
        ) {
            let words = words();
            words.iter().zip(garbage).for_each(|(word, value)| word.store(value, Relaxed));
            let (mut producer, mut consumer) = (Producer::new(&*words), Consumer::new(&*words));
            for len in 0..20 {
                if let Ok(Some(entry)) = consumer.peek() {
                    prop_assert!(entry.len <= entry.words.len() * 8);
                }
                consumer.pop();
                let room = producer.reserve_words(len * 20).map(<[_]>::len);
                prop_assert!(room.is_none_or(|words| words * 8 >= len * 20));
            }
        }
    }
}
