//! The synchronisation calls.

use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use transom::Rank;
use transom::raw::{self, Assert};

use super::Window;
use crate::failure::{Class, required};
use crate::{Handle, Outcome, host};

/// One in this many calls that need not wait drives the host, in case the program is spinning
/// on them while another rank waits for one of its messages.
const POLLS: u32 = 512;

/// How many groups the program has freed. Until it frees one, no handle changes its meaning.
static FREED: AtomicU64 = AtomicU64::new(0);

/// The groups that have been given to post and start, as ranks of the window.
#[derive(Default)]
pub(super) struct Groups {
    freed: u64,
    ranks: FxHashMap<Handle, Vec<Rank>>,
}

/// Notes that the program is freeing a group.
#[inline]
pub fn forget_groups() {
    FREED.fetch_add(1, Relaxed);
}

impl Window {
    #[inline(always)]
    fn assertions(&self, bits: c_int) -> Outcome<Assert> {
        if bits == 0 { Ok(Assert::empty()) } else { self.parse_assertions(bits) }
    }

    fn parse_assertions(&self, bits: c_int) -> Outcome<Assert> {
        let given = self.layer.abi.asserts.iter().filter(|(bit, _)| bits & bit != 0);
        if given.clone().map(|(bit, _)| bit).sum::<c_int>() != bits {
            return Err(
                Class::Assert.because(format_args!("{bits:#x} is no set of MPI_MODE flags"))
            );
        }
        Ok(given.map(|&(_, assert)| assert).collect())
    }

    /// Passes on the outcome of a call that a program may spin on.
    #[inline(always)]
    fn polled<T>(&self, outcome: transom::Result<T>) -> Outcome<T> {
        // Threads may lose each other's counts, which only delays the host.
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        if polls.is_multiple_of(POLLS) {
            self.layer.progress();
        }
        Ok(outcome?)
    }

    #[inline(always)]
    fn on_rank(&self, rank: c_int, call: impl FnOnce(Rank) -> transom::Result<()>) -> Outcome {
        self.rank(rank)?.map_or(Ok(()), |rank| self.polled(call(rank)))
    }

    fn on_group(
        &self,
        group: Handle,
        assert: c_int,
        call: fn(&raw::Window, &[Rank]) -> transom::Result<()>,
    ) -> Outcome {
        self.assertions(assert)?;
        let (mut groups, freed) = (self.groups.lock(), FREED.load(Relaxed));
        if std::mem::replace(&mut groups.freed, freed) != freed {
            groups.ranks.clear();
        }
        let ranks = match groups.ranks.entry(group) {
            Entry::Occupied(known) => known.into_mut(),
            _ if group == self.layer.group_null => {
                return Err(Class::Group.because("the group is MPI_GROUP_NULL"));
            }
            Entry::Vacant(new) => {
                let strangers =
                    || Class::Group.because("the group has ranks that the window lacks");
                new.insert(host::translate(group, self.group)?.ok_or_else(strangers)?)
            }
        };
        Ok(call(&self.raw, ranks)?)
    }

    /// `MPI_Win_fence`.
    #[inline]
    pub fn fence(&self, assert: c_int) -> Outcome {
        Ok(self.raw.fence(self.assertions(assert)?)?)
    }

    /// `MPI_Win_post`.
    pub fn post(&self, group: Handle, assert: c_int) -> Outcome {
        self.on_group(group, assert, raw::Window::post)
    }

    /// `MPI_Win_start`.
    pub fn start(&self, group: Handle, assert: c_int) -> Outcome {
        self.on_group(group, assert, raw::Window::start)
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Outcome {
        Ok(self.raw.complete()?)
    }

    /// `MPI_Win_wait`.
    pub fn wait(&self) -> Outcome {
        Ok(self.raw.wait()?)
    }

    /// `MPI_Win_test`.
    pub fn test(&self, over: Option<&mut c_int>) -> Outcome {
        let over = required(over, "flag")?;
        *over = self.polled(self.raw.test())?.into();
        Ok(())
    }

    /// `MPI_Win_lock`.
    #[inline]
    pub fn lock(&self, kind: c_int, rank: c_int, assert: c_int) -> Outcome {
        let Some(&(_, mode)) = self.layer.abi.locks.iter().find(|lock| lock.0 == kind) else {
            let why = format!("{kind} is neither MPI_LOCK_EXCLUSIVE nor MPI_LOCK_SHARED");
            return Err(Class::LockType.because(why));
        };
        let assert = self.assertions(assert)?;
        self.rank(rank)?.map_or(Ok(()), |rank| Ok(self.raw.lock(rank, mode, assert)?))
    }

    /// `MPI_Win_unlock`.
    #[inline]
    pub fn unlock(&self, rank: c_int) -> Outcome {
        self.on_rank(rank, |rank| self.raw.unlock(rank))
    }

    /// `MPI_Win_lock_all`.
    pub fn lock_all(&self, assert: c_int) -> Outcome {
        Ok(self.raw.lock_all(self.assertions(assert)?)?)
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Outcome {
        self.polled(self.raw.unlock_all())
    }

    /// `MPI_Win_flush`.
    #[inline(always)]
    pub fn flush(&self, rank: c_int) -> Outcome {
        self.on_rank(rank, |rank| self.raw.flush(rank))
    }

    /// `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush_local(&self, rank: c_int) -> Outcome {
        self.on_rank(rank, |rank| self.raw.flush_local(rank))
    }

    /// `MPI_Win_flush_all`.
    pub fn flush_all(&self) -> Outcome {
        self.polled(self.raw.flush_all())
    }

    /// `MPI_Win_flush_local_all`.
    pub fn flush_local_all(&self) -> Outcome {
        self.polled(self.raw.flush_local_all())
    }

    /// `MPI_Win_sync`.
    pub fn sync(&self) -> Outcome {
        self.raw.sync();
        self.polled(Ok(()))
    }
}
