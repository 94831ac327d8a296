//! One record on its way into a batch.

use transom_core::wire::{self, Code, Record, Shape};
use transom_shm::kernel::{self, Side};

use super::Landing;

/// A record about to be sent.
pub(crate) struct Entry<'a> {
    pub code: Code,
    pub record: Record,
    pub shape: Option<Shape>,
    pub payload: Side<'a>,
    pub landing: Option<Landing>,
}

impl<'a> Entry<'a> {
    /// A record that touches no window memory.
    #[inline]
    pub fn control(code: Code, op: u8, offset: u64, payload: &'a [u8]) -> Self {
        let record = Record { op, ..Record::new(code, offset, payload.len()) };
        let payload = Side::packed(payload.as_ptr(), payload.len());
        Self { code, record, shape: None, payload, landing: None }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        let shape = if self.shape.is_some() { size_of::<Shape>() } else { 0 };
        size_of::<Record>() + shape + wire::padded(self.record.payload(self.code))
    }

    /// # Safety
    ///
    /// The payload must be valid for reads.
    #[inline(always)]
    pub(super) unsafe fn write(&self, mut room: &mut [u8]) {
        wire::put(&mut room, &Record { shaped: self.shape.is_some().into(), ..self.record });
        self.shape.inspect(|shape| wire::put(&mut room, shape));
        let payload = &mut room[..self.record.payload(self.code)];
        // SAFETY: the caller vouches for the source, and the destination is a slice.
        unsafe { kernel::pack(payload.as_mut_ptr(), self.payload, payload.len()) };
    }
}
