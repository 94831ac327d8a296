//! Takes the data of collectives, and the race checker's claims.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use transom_core::Rank;
use transom_core::races::{Ledger, Use};
use transom_core::wire::{Code, Fault, FaultCode, Malformed, Records};

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Unread bytes, by group and the sender's rank in the job.
    mail: FxHashMap<(u64, Rank), VecDeque<u8>>,
    /// The race checker's, by window number. They hold ranks of the job.
    pub ledgers: FxHashMap<u32, Ledger>,
}

impl Mailbox {
    /// Moves what has come from `sender` to the front of `room`, and moves `room` past it.
    pub fn read(&mut self, group: u64, sender: Rank, room: &mut &mut [u8]) {
        let Some(unread) = self.mail.get_mut(&(group, sender)) else { return };
        while let Ok(len @ 1..) = std::io::Read::read(unread, room) {
            *room = &mut std::mem::take(room)[len..];
        }
        if unread.is_empty() {
            self.mail.remove(&(group, sender));
        }
    }

    pub(super) fn take(
        &mut self,
        origin: Rank,
        records: &[u8],
    ) -> Result<Option<Fault>, Malformed> {
        let mut records = Records(records);
        while let Some((code, record, _, payload)) = records.read()? {
            if code == Code::Mail {
                self.mail.entry((record.offset, origin)).or_default().extend(payload);
                continue;
            }
            let Some(ledger) = self.ledgers.get_mut(&(record.offset as u32)) else { continue };
            if code == Code::Release {
                ledger.release(origin, record.op != 0);
                continue;
            }
            let bounds: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(payload);
            let ranges: Vec<_> = bounds.into_iter().map(|[start, end]| start..end).collect();
            if let Err((rank, bytes)) = ledger.claim(origin, Use::parse(record.op)?, &ranges) {
                let len = (bytes.end - bytes.start) as usize;
                return Ok(Some(Fault { rank, ..Fault::new(FaultCode::Race, bytes.start, len) }));
            }
        }
        Ok(None)
    }
}
