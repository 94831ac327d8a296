//! Sends each datatype's plan down a stream once, after which records name it by number.

use transom_core::Plan;
use transom_core::wire::{Code, MAX_PLAN_BYTES, MAX_PLANS};

use super::{Haste, Outbound};
use crate::endpoint::{Entry, StreamId};
use crate::{Error, Result};

impl Outbound {
    /// The target's number for `plan`, which is sent ahead if the target lacks it.
    #[inline]
    pub fn plan_number(&mut self, id: StreamId, plan: &Plan) -> Result<u64> {
        match self.stream(id).plans.get(&plan.id()) {
            Some(&number) => Ok(number),
            None => self.send_plan(id, plan),
        }
    }

    fn send_plan(&mut self, id: StreamId, plan: &Plan) -> Result<u64> {
        /// A stream starts afresh rather than have its target keep more than this.
        const KEPT: usize = 16 << 20;
        let mut bytes = Vec::new();
        plan.encode(&mut bytes);
        if bytes.len() > MAX_PLAN_BYTES {
            return Err(Error::invalid(format!(
                "the target datatype takes {} bytes to describe, and the most is {MAX_PLAN_BYTES}",
                bytes.len()
            )));
        }
        let stream = self.stream(id);
        let forget = stream.plans.len() == MAX_PLANS || stream.plan_bytes + bytes.len() > KEPT;
        if forget {
            (stream.plans, stream.plan_bytes) = Default::default();
        }
        let number = stream.plans.len() as u64;
        stream.plans.insert(plan.id(), number);
        stream.plan_bytes += bytes.len();
        let mut left = bytes.len();
        let pieces = bytes.chunks(self.max_payload(id)).map(|piece| {
            left -= piece.len();
            Entry::control(Code::Plan, 0, left as u64, piece)
        });
        for entry in
            forget.then(|| Entry::control(Code::ForgetPlans, 0, 0, &[])).into_iter().chain(pieces)
        {
            // SAFETY: the payload is a slice.
            unsafe { self.push(id, entry, Haste::Prompt) };
        }
        Ok(number)
    }
}
