//! Some of the same tests over libfabric, on loopback.

use crate::harness::{Cluster, Fabric, seeds, together};
use crate::{failures, model, rdma};

#[test]
fn operations_give_the_same_results_over_libfabric() {
    let cluster = Cluster::over(Fabric::Ofi, 3);
    together(&cluster, &rdma::NODES, rdma::SELECTION);
    seeds(2).for_each(|seed| model::random_job(&cluster, seed, 6, ""));
}

#[test]
fn losses_are_named_over_libfabric() {
    let cluster = Cluster::over(Fabric::Ofi, 3);
    failures::kill_a_rank(&cluster, &rdma::NODES, failures::outlive_a_rank);
    failures::replace_a_target(&cluster, &[0, 1]);
    cluster.settle();
}
