//! libfabric's verbs provider on the lab's three Soft-RoCE devices.

use transom_fabric::{Kind, Settings, discover};

use crate::net::Net;

fn lab(nodes: usize) -> Net {
    Net::on(&crate::ofi::rails("verbs").unwrap(), nodes)
}

conformance!(
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    lab
);

#[test]
#[ignore = "needs RDMA devices: run tests/lab/run"]
fn devices_come_before_socket_providers() {
    let rails = discover(Kind::Ofi, &Settings::default()).unwrap();
    assert_eq!(rails.iter().map(|rail| &rail.device).collect::<Vec<_>>(), ["rxe0", "rxe1", "rxe2"]);
    assert!(rails.iter().all(|rail| rail.offloaded && rail.port.is_some()));
}
