//! Which node and which processors each rank gets.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use rustix::thread::{CpuSet, sched_getaffinity};

pub struct Placement {
    ranks: u32,
    nodes: u32,
    /// What ranks are dealt out to: whole cores while those suffice, else hardware threads.
    /// Empty if ranks are not bound.
    slots: Vec<Vec<usize>>,
}

impl Placement {
    pub fn new(ranks: u32, nodes: u32, bind: bool) -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = BTreeMap::<_, Vec<usize>>::new();
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| bind && allowed.is_set(cpu)) {
            let read = |name| {
                let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}");
                fs::read_to_string(path).ok()?.trim().parse::<usize>().ok()
            };
            let core = (read("physical_package_id"), read("core_id").unwrap_or(cpu));
            cores.entry(core).or_default().push(cpu);
        }
        Ok(Self::on(cores.into_values().collect(), ranks, nodes))
    }

    fn on(cores: Vec<Vec<usize>>, ranks: u32, nodes: u32) -> Self {
        let threads = || cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
        let slots = if ranks as usize > cores.len() { threads() } else { cores };
        Self { ranks, nodes, slots }
    }

    /// Nodes take contiguous blocks of ranks, whose sizes differ by at most one.
    pub fn node(&self, rank: u32) -> u32 {
        rank * self.nodes / self.ranks
    }

    pub fn rank_cpus(&self, rank: u32) -> Option<CpuSet> {
        self.cpus(rank..rank + 1)
    }

    /// The processors of all the node's ranks.
    pub fn node_cpus(&self, node: u32) -> Option<CpuSet> {
        let first = |node: u32| (node * self.ranks).div_ceil(self.nodes);
        self.cpus(first(node)..first(node + 1))
    }

    /// With too few slots, neighbouring ranks share one, so that nodes keep to their own.
    fn cpus(&self, ranks: Range<u32>) -> Option<CpuSet> {
        let (slots, mut set) = (self.slots.len(), CpuSet::new());
        for rank in ranks {
            let slot = rank as usize * slots / slots.max(self.ranks as usize);
            self.slots.get(slot)?.iter().for_each(|&cpu| set.set(cpu));
        }
        Some(set)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(set: Option<CpuSet>) -> Vec<usize> {
        (0..16).filter(|&cpu| set.unwrap().is_set(cpu)).collect()
    }

    fn two_cores_of_two_threads(ranks: u32, nodes: u32) -> Placement {
        Placement::on(vec![vec![0, 2], vec![1, 3]], ranks, nodes)
    }

    #[test]
    fn each_rank_has_a_whole_core_while_cores_suffice() {
        let placement = two_cores_of_two_threads(2, 1);
        assert_eq!([0, 1].map(|rank| list(placement.rank_cpus(rank))), [[0, 2], [1, 3]]);
    }

    #[test]
    fn surplus_ranks_spread_evenly_and_agents_get_their_own_ranks_cores() {
        let placement = two_cores_of_two_threads(8, 2);
        let cpus: Vec<_> = (0..8).flat_map(|rank| list(placement.rank_cpus(rank))).collect();
        assert_eq!(cpus, [0, 0, 2, 2, 1, 1, 3, 3]);
        assert_eq!([0, 1].map(|node| list(placement.node_cpus(node))), [[0, 2], [1, 3]]);
    }

    #[test]
    fn nodes_take_contiguous_blocks_and_none_is_empty() {
        let placement = Placement::on((0..7).map(|cpu| vec![cpu]).collect(), 7, 3);
        assert_eq!(
            (0..7).map(|rank| placement.node(rank)).collect::<Vec<_>>(),
            [0, 0, 0, 1, 1, 2, 2]
        );
        assert_eq!(
            [0, 1, 2].map(|node| list(placement.node_cpus(node))),
            [&[0, 1, 2][..], &[3, 4], &[5, 6]]
        );
    }
}
