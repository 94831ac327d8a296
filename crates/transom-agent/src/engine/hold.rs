//! Decides when the engine keeps a shared core while it awaits an answer.
//!
//! A rank that has asked for something can only hand the core back, and an answer that comes
//! between those two switches waits for them. But whoever must answer may need this core, or be far
//! away. So each hold that runs out doubles the number of chances that the engine lets pass.

use std::time::Duration;

/// About three round trips over loopback TCP.
const LIMIT: Duration = Duration::from_micros(25);
/// The most chances to let pass in a row.
const SHYEST: u32 = 255;

#[derive(Default)]
pub(super) struct Hold {
    until: Option<Duration>,
    /// How many chances the last failure cost, and how many of those remain.
    penalty: u32,
    owed: u32,
}

impl Hold {
    /// Notes a chance to hold.
    pub fn begin(&mut self, now: Duration) {
        match self.owed.checked_sub(1) {
            Some(owed) => self.owed = owed,
            None => _ = self.until.get_or_insert(now + LIMIT),
        }
    }

    /// Notes that the answer may have come.
    pub fn end(&mut self) {
        if self.until.take().is_some() {
            self.penalty /= 2;
        }
    }

    pub fn lasts(&mut self, now: Duration) -> bool {
        if self.until.take_if(|until| now >= *until).is_some() {
            self.owed = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(SHYEST);
        }
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `chances` it takes, if each answer comes after `delay`.
    fn taken(hold: &mut Hold, chances: u32, delay: Duration) -> usize {
        let take = |_: &u32| {
            hold.begin(Duration::ZERO);
            let held = hold.lasts(Duration::ZERO);
            hold.lasts(delay);
            hold.end();
            held
        };
        (0..chances).filter(take).count()
    }

    #[test]
    fn late_answers_make_holds_rare_until_prompt_ones_return() {
        let mut hold = Hold::default();
        assert_eq!(taken(&mut hold, 1000, LIMIT / 2), 1000);
        assert_eq!(taken(&mut hold, 1000, LIMIT), 11);
        taken(&mut hold, SHYEST, LIMIT / 2);
        assert_eq!(taken(&mut hold, 1000, LIMIT / 2), 1000);
    }
}
