//! Which thread drives which rail.

use std::io;

use transom_fabric::{Fabric, Threaded};

use super::Route;

/// Gives a thread to each rail that only takes its share of large transfers. A rail that is first
/// to some node carries that link's messages, so it stays with the engine, where latency is least.
pub(super) fn spread(
    fabrics: Vec<Box<dyn Fabric>>,
    routes: &[Vec<Route>],
) -> io::Result<Vec<Box<dyn Fabric>>> {
    let is_first = |rail| routes.iter().filter_map(|to| to.first()).any(|route| route.ours == rail);
    let place = |(rail, fabric)| -> io::Result<Box<dyn Fabric>> {
        Ok(if is_first(rail) { fabric } else { Box::new(Threaded::new(fabric)?) })
    };
    fabrics.into_iter().enumerate().map(place).collect()
}
