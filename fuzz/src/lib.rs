//! What the fuzz targets share: messages that are nearly right, and memory between guards.

use std::ops::Range;

use transom_core::Rank;
use transom_core::wire::{Code, Header, Record, Shape, Tag, padded};

/// The fuzzer's bytes, and then zeros for ever.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Up to `len` bytes.
    pub fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    /// Any word, but mostly one that is small or lies at the edge of a range.
    pub fn word(&mut self) -> u64 {
        match self.byte() {
            small @ ..64 => small.into(),
            byte @ 64..128 => u64::from(byte - 64) * 8,
            byte @ 128..192 => u64::from(byte - 128) % 4,
            byte @ 192..224 => !u64::from(byte - 192),
            224..240 => u16::from_le_bytes([self.byte(), self.byte()]).into(),
            byte @ 240..248 => (1u64 << (self.byte() % 64)).wrapping_sub(u64::from(byte - 240)),
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }

    /// The bytes of `count` words.
    pub fn words(&mut self, count: usize) -> Vec<u8> {
        (0..count).flat_map(|_| self.word().to_le_bytes()).collect()
    }

    /// A batch whose lengths add up, until the input spoils one of its bytes.
    pub fn batch(&mut self, origin: Rank, target: Rank) -> Vec<u8> {
        let (mut records, mut fetched) = (Vec::new(), 0);
        for _ in 0..self.byte() % 8 {
            let code = Code::parse(self.byte() % 16).expect("there are 16 codes");
            let words = usize::from(self.byte() % 32);
            let len = if code == Code::Plan { 8 * words } else { self.word() as usize % 4096 };
            let (op, scalar, shaped) = (self.byte() % 32, self.byte() % 32, self.byte() % 2);
            let record = Record { op, scalar, shaped, ..Record::new(code, self.word(), len) };
            records.extend(bytemuck::bytes_of(&record));
            records.extend(self.words(usize::from(shaped) * size_of::<Shape>() / 8));
            let mut payload = self.words(words);
            payload.resize(padded(record.payload(code)), 1);
            records.extend(payload);
            fetched += record.reply(code) as u64;
        }
        let header = Header {
            tag: Tag::Batch as u8,
            gate: self.byte() % 8,
            flags: self.byte().into(),
            origin,
            target,
            window: self.word() as u32,
            stream: self.word() as u32,
            member: Rank(self.word() as u32),
            fetched,
        };
        self.spoil([bytemuck::bytes_of(&header), &records].concat())
    }

    /// Sometimes changes a byte of `message`, or cuts it short.
    pub fn spoil(&mut self, mut message: Vec<u8>) -> Vec<u8> {
        match self.byte() {
            254 if !message.is_empty() => {
                let at = self.word() as usize % message.len();
                message[at] = self.byte();
            }
            255 => message.truncate(self.word() as usize),
            _ => {}
        }
        message
    }
}

/// What memory holds that nothing may read or write.
pub const GUARD: u8 = 0xa5;

/// Memory that may be touched only in some places.
pub struct Guarded {
    bytes: Vec<u8>,
    open: Vec<Range<usize>>,
}

impl Guarded {
    /// `len` bytes, of which those in `open` are zero and the rest are guards.
    pub fn new(len: usize, open: Vec<Range<usize>>) -> Self {
        let mut bytes = vec![GUARD; len];
        open.iter().for_each(|range| bytes[range.clone()].fill(0));
        Self { bytes, open }
    }

    pub fn as_ptr(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr()
    }

    /// Panics if a guard has changed.
    pub fn check(mut self) {
        self.open.iter().for_each(|range| self.bytes[range.clone()].fill(GUARD));
        assert!(self.bytes == vec![GUARD; self.bytes.len()], "a guard byte was overwritten");
    }
}
