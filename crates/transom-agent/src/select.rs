//! Chooses the rails that join each pair of nodes.
//!
//! The choice depends on the job's table alone, so both ends of a link reach the same one
//! without talking.

use std::collections::{BTreeSet, HashMap};

use transom_core::NodeId;
use transom_fabric::Kind;
use transom_proto::peer::{Inventory, Rail};
use transom_proto::{Cause, Refusal};

use crate::engine::Route;

/// One node's view of the choice.
pub(crate) struct Selection {
    /// The positions in the node's inventory of the rails that it opens.
    pub open: Vec<usize>,
    /// By node, the routes to it, which count in each end's opened rails.
    pub routes: Vec<Vec<Route>>,
    /// By node, the fabric to it. `None` for the node itself.
    pub kinds: Vec<Option<Kind>>,
}

/// The best fabric that both have, and its matching rails, in an order that is the same
/// from either end.
fn pair(ours: &[Rail], theirs: &[Rail]) -> Option<(Kind, Vec<(usize, usize)>)> {
    let networks: BTreeSet<&str> = ours.iter().map(|rail| &*rail.network).collect();
    Kind::ALL.into_iter().find_map(|kind| {
        let on = |rails: &[Rail], network: &str| -> Vec<usize> {
            let fits = |rail: &Rail| rail.fabric == kind.name() && rail.network == network;
            (0..rails.len()).filter(|&at| fits(&rails[at])).collect()
        };
        let matched =
            networks.iter().flat_map(|net| on(ours, net).into_iter().zip(on(theirs, net)));
        Some((kind, matched.collect::<Vec<_>>())).filter(|(_, matched)| !matched.is_empty())
    })
}

/// What `rails` holds, for people.
pub(crate) fn list(rails: &[Rail]) -> String {
    let each =
        rails.iter().map(|rail| format!("{} {} ({})", rail.fabric, rail.device, rail.network));
    each.collect::<Vec<_>>().join(", ").escape_debug().to_string()
}

pub(crate) fn select(nodes: &[Inventory], me: NodeId) -> Result<Selection, Refusal> {
    // Nodes with like rails choose alike, so the work grows with the nodes and not with
    // their pairs. Two of a class stand for it, in case one is the node that is choosing.
    let mut classes = HashMap::<_, Vec<usize>>::new();
    for (node, inventory) in nodes.iter().enumerate() {
        let class: Vec<_> = inventory.rails.iter().map(|r| (&r.fabric, &r.network)).collect();
        classes.entry(class).or_default().push(node);
    }
    let mut opened = vec![Vec::new(); nodes.len()];
    for class in classes.values() {
        let others = classes.values().filter_map(|other| other.iter().find(|&&n| n != class[0]));
        let pairs = others.filter_map(|&other| pair(&nodes[class[0]].rails, &nodes[other].rails));
        let used: BTreeSet<_> = pairs.flat_map(|(_, rails)| rails).map(|(ours, _)| ours).collect();
        class.iter().for_each(|&node| opened[node] = used.iter().copied().collect());
    }

    let position = |node: usize, rail| opened[node].partition_point(|&open| open < rail);
    let (mut routes, mut kinds) = (Vec::new(), Vec::new());
    let ours = &nodes[me.index()].rails;
    for (node, Inventory { rails: theirs, .. }) in nodes.iter().enumerate() {
        let (kind, rails) = match pair(ours, theirs) {
            _ if node == me.index() => (None, Vec::new()),
            Some((kind, rails)) => (Some(kind), rails),
            None => {
                let (ours, theirs) = (list(ours), list(theirs));
                let reason = format!(
                    "no fabric joins node {me}, which has {ours}, to node {node}, which has \
                     {theirs}; ask for one that both have"
                );
                return Err(Refusal::new(Cause::Fabric, reason));
            }
        };
        let route = |(a, b)| Route { ours: position(me.index(), a), theirs: position(node, b) };
        routes.push(rails.into_iter().map(route).collect());
        kinds.push(kind);
    }
    Ok(Selection { open: opened.swap_remove(me.index()), routes, kinds })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn node() -> impl Strategy<Value = Inventory> {
        let rail = (0..3usize, 0..2u8).prop_map(|(kind, network)| Rail {
            fabric: Kind::ALL[kind].name().into(),
            device: String::new(),
            network: network.to_string(),
        });
        vec(rail, 1..=5).prop_map(|rails| Inventory { rails, ..Inventory::default() })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_ends_choose_the_same_rails_of_the_best_common_fabric(nodes in vec(node(), 2..6)) {
            let all: Vec<_> = (0..nodes.len()).map(|me| select(&nodes, NodeId(me as u32))).collect();
            for (a, ours) in all.iter().enumerate() {
                let best = |b: usize| Kind::ALL.into_iter().find(|kind| {
                    let common = |rail: &Rail| nodes[b].rails.contains(rail);
                    nodes[a].rails.iter().any(|rail| rail.fabric == kind.name() && common(rail))
                });
                prop_assert_eq!(ours.is_ok(), (0..nodes.len()).all(|b| best(b).is_some()));
                let Ok(ours) = ours else { continue };
                let used: BTreeSet<_> = ours.routes.iter().flatten().map(|r| r.ours).collect();
                prop_assert!(used.into_iter().eq(0..ours.open.len()));
                for (b, theirs) in all.iter().enumerate().filter(|(b, _)| *b != a) {
                    prop_assert_eq!(ours.kinds[b], best(b));
                    let Ok(theirs) = theirs else { continue };
                    let back = theirs.routes[a].iter().map(|r| Route { ours: r.theirs, theirs: r.ours });
                    prop_assert!(back.eq(ours.routes[b].iter().copied()));
                    for route in &ours.routes[b] {
                        let rail = &nodes[a].rails[ours.open[route.ours]];
                        prop_assert_eq!(rail, &nodes[b].rails[theirs.open[route.theirs]]);
                    }
                }
            }
        }
    }
}
