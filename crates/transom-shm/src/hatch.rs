//! One short request and its reply, which take turns in one cache line.
//!
//! Through rings each would pull a line of its own to the writer's core and then to the reader's.
//! Here the line that brings the request is already where the reply is written.
//!
//! The first word says whose turn it is, and only the party whose turn it is touches the rest.

use std::ops::Deref;

use crate::Shared;
use crate::sync::{Acquire, AtomicU64, Relaxed, Release};

/// The words of a hatch: a pair of cache lines, of which the shortest messages use one.
pub(crate) const WORDS: usize = 16;

/// The first word is one of these, plus the message's length in words.
const REQUEST: u64 = 1 << 8;
const REPLY: u64 = 2 << 8;

/// Room for a message.
pub type Slip = [u64; WORDS - 1];

/// Either party's view. The two trust each other.
#[derive(Debug)]
pub struct Hatch<W = Shared<[AtomicU64]>>(pub W);

impl<W: Deref<Target = [AtomicU64]>> Hatch<W> {
    #[inline]
    fn write(&self, kind: u64, message: &[u64]) {
        self.0[1..].iter().zip(message).for_each(|(word, &value)| word.store(value, Relaxed));
        self.0[0].store(kind + message.len() as u64, Release);
    }

    #[inline]
    fn read<'a>(&self, kind: u64, room: &'a mut Slip) -> Option<&'a [u64]> {
        let message = room.get_mut(..self.0[0].load(Acquire).wrapping_sub(kind) as usize)?;
        message.iter_mut().zip(&self.0[1..]).for_each(|(value, word)| *value = word.load(Relaxed));
        Some(message)
    }

    /// Leaves a request. Any before it must have been answered.
    #[inline]
    pub fn ask(&self, request: &[u64]) {
        self.write(REQUEST, request);
    }

    /// Whether a request is waiting.
    #[inline]
    pub fn is_asked(&self) -> bool {
        self.0[0].load(Acquire) & REQUEST != 0
    }

    /// A copy of the request that is waiting, if any.
    #[inline]
    pub fn request<'a>(&self, room: &'a mut Slip) -> Option<&'a [u64]> {
        self.read(REQUEST, room)
    }

    /// Replaces the request by its reply, or by an empty one if the real one will come another way.
    #[inline]
    pub fn answer(&self, reply: &[u64]) {
        self.write(REPLY, reply);
    }

    /// Whether the last request has been answered.
    #[inline]
    pub fn is_answered(&self) -> bool {
        self.0[0].load(Acquire) & REPLY != 0
    }

    /// A copy of the reply to the last request, if it has come.
    #[inline]
    pub fn reply<'a>(&self, room: &'a mut Slip) -> Option<&'a [u64]> {
        self.read(REPLY, room)
    }
}
