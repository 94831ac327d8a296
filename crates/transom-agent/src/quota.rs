//! Limits on what one user holds, so that no user can exhaust a shared agent.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use transom_proto::{Cause, Refusal};

/// The most that one user may hold at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quotas {
    /// Bytes registered with fabrics. Jobs of one node register none.
    pub pinned_bytes: u64,
    /// Bytes of the agent's own memory: queues, and what it knows of windows and datatypes.
    pub heap_bytes: u64,
    /// Shared segments, each of which costs the agent a descriptor.
    pub segments: u64,
    /// Connections to the agent's socket: one for each rank.
    pub connections: u64,
    /// Jobs with ranks on this node.
    pub jobs: u64,
}

impl Quotas {
    /// For an agent that has one user.
    pub const UNLIMITED: Self = Self {
        pinned_bytes: u64::MAX,
        heap_bytes: u64::MAX,
        segments: u64::MAX,
        connections: u64::MAX,
        jobs: u64::MAX,
    };
}

impl Default for Quotas {
    fn default() -> Self {
        let system = rustix::system::sysinfo();
        let memory = system.totalram * u64::from(system.mem_unit);
        Self {
            pinned_bytes: memory / 10 * 9,
            heap_bytes: memory / 4,
            segments: 65536,
            connections: 4096,
            jobs: 256,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    PinnedBytes,
    HeapBytes,
    Segments,
    Connections,
    Jobs,
}

impl Resource {
    pub const ALL: [Self; 5] =
        [Self::PinnedBytes, Self::HeapBytes, Self::Segments, Self::Connections, Self::Jobs];

    pub fn name(self) -> &'static str {
        match self {
            Self::PinnedBytes => "pinned-bytes",
            Self::HeapBytes => "heap-bytes",
            Self::Segments => "segments",
            Self::Connections => "connections",
            Self::Jobs => "jobs",
        }
    }
}

/// What each user holds now.
pub(crate) struct Ledger {
    quotas: Quotas,
    held: Mutex<HashMap<(u32, Resource), u64>>,
}

/// A user's hold on a resource, which ends when this is dropped.
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    account: (u32, Resource),
    amount: u64,
}

impl Ledger {
    pub fn new(quotas: Quotas) -> Arc<Self> {
        Arc::new(Self { quotas, held: Mutex::default() })
    }

    pub fn limit(&self, resource: Resource) -> u64 {
        match resource {
            Resource::PinnedBytes => self.quotas.pinned_bytes,
            Resource::HeapBytes => self.quotas.heap_bytes,
            Resource::Segments => self.quotas.segments,
            Resource::Connections => self.quotas.connections,
            Resource::Jobs => self.quotas.jobs,
        }
    }

    /// What each user holds.
    pub fn holdings(&self, resource: Resource) -> Vec<u64> {
        let accounts = self.held.lock();
        accounts.iter().filter(|((_, of), _)| *of == resource).map(|(_, &held)| held).collect()
    }

    pub fn charge(
        self: &Arc<Self>,
        uid: u32,
        resource: Resource,
        amount: u64,
    ) -> Result<Charge, Refusal> {
        let (account, limit, name) = ((uid, resource), self.limit(resource), resource.name());
        let mut accounts = self.held.lock();
        let held = accounts.get(&account).copied().unwrap_or(0);
        if amount > limit - held {
            let reason = format!(
                "user {uid} needs {amount} more of the agent's {name}, holds {held} and may hold \
                 {limit}; free some, or raise max-{name} in the agent's configuration"
            );
            return Err(Refusal::new(Cause::Quota, reason));
        }
        accounts.insert(account, held + amount);
        Ok(Charge { ledger: self.clone(), account, amount })
    }
}

impl Charge {
    /// Makes it a hold on `amount`, or leaves it as it is if the user may not have that.
    pub fn resize(&mut self, amount: u64) -> Result<(), Refusal> {
        let Self { ref ledger, account: account @ (uid, resource), .. } = *self;
        match amount.checked_sub(self.amount) {
            Some(0) => {}
            Some(more) => ledger.charge(uid, resource, more)?.amount = 0,
            None => drop(Self { ledger: ledger.clone(), account, amount: self.amount - amount }),
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut accounts = self.ledger.held.lock();
        if let Some(held) = accounts.remove(&self.account).filter(|&held| held > self.amount) {
            accounts.insert(self.account, held - self.amount);
        }
    }
}
