//! Follows who waits for whom, to the ranks at the ends of the chains and to the cycles.

use std::collections::{BTreeMap, BTreeSet};

use super::model::Wait;

/// Nodes report at different moments, so shorter waits could show a cycle that never was.
pub const LONG_SECONDS: f64 = 1.0;

/// Some cycles, at least one if there is any, and the awaited ranks that wait for nobody.
pub fn assign(waits: &[Wait]) -> (Vec<Vec<u32>>, Vec<u32>) {
    let long = || waits.iter().filter(|w| w.seconds >= LONG_SECONDS && !w.waits_for.is_empty());
    // The ranks at a barrier share one iterator, so the search is linear in the size of `waits`.
    let mut edges: Vec<_> = long().map(|wait| wait.waits_for.iter().copied().peekable()).collect();
    let mut own = BTreeMap::<u32, Vec<usize>>::new();
    for (at, wait) in long().enumerate() {
        wait.ranks.iter().for_each(|&rank| own.entry(rank).or_default().push(at));
    }

    let (mut cycles, mut done) = (Vec::new(), BTreeSet::new());
    for &start in own.keys() {
        let (mut path, mut depths) = (vec![start], BTreeMap::from([(start, 0)]));
        while let Some(&rank) = path.last() {
            let next = own.get(&rank).filter(|_| !done.contains(&rank)).and_then(|waits| {
                waits.iter().find_map(|&at| {
                    while edges[at].next_if(|other| done.contains(other)).is_some() {}
                    edges[at].peek().copied()
                })
            });
            match next.map(|next| (next, depths.get(&next))) {
                Some((_, Some(&depth))) => {
                    cycles.push(path.split_off(depth));
                    done.extend(cycles.last().into_iter().flatten());
                }
                Some((next, None)) => {
                    depths.insert(next, path.len());
                    path.push(next);
                }
                None => done.extend(path.pop()),
            }
        }
    }
    let awaited = long().flat_map(|wait| &wait.waits_for);
    let ends: BTreeSet<_> = awaited.filter(|rank| !own.contains_key(rank)).copied().collect();
    (cycles, ends.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cycle_is_real_and_without_them_none_is_left() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let count = random.usize(..7);
            let mut some = || Vec::from_iter((0..8).filter(|_| random.u8(..6) == 0));
            let mut wait = |at| {
                let (ranks, mut waits_for) = (some(), some());
                waits_for.retain(|rank| !ranks.contains(rank));
                Wait {
                    ranks,
                    waits_for,
                    seconds: if at == 0 { 0.9 } else { 1.0 },
                    ..Wait::default()
                }
            };
            let waits: Vec<_> = (0..count).map(&mut wait).collect();
            let long = || waits.iter().skip(1);
            let edge = |a, b| long().any(|w| w.ranks.contains(&a) && w.waits_for.contains(&b));
            let (cycles, culprits) = assign(&waits);

            for cycle in &cycles {
                assert!(cycle.iter().zip(cycle.iter().cycle().skip(1)).all(|(&a, &b)| edge(a, b)));
            }
            let mut rest = Vec::from_iter((0..8).filter(|rank| !cycles.concat().contains(rank)));
            while let Some(at) = rest.iter().position(|&a| !rest.iter().any(|&b| edge(a, b))) {
                rest.remove(at);
            }
            assert_eq!(rest, [0u32; 0]);
            let ends = (0..8).filter(|&rank| long().any(|wait| wait.waits_for.contains(&rank)));
            assert!(ends.filter(|&a| !(0..8).any(|b| edge(a, b))).eq(culprits));
        }
    }
}
