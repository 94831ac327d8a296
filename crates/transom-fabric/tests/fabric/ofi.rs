//! libfabric's tcp provider on loopback.

use transom_fabric::{Kind, Rail, Settings, discover};

use crate::net::Net;

pub fn rails(provider: &str) -> Result<Vec<Rail>, transom_fabric::FabricError> {
    discover(Kind::Ofi, &Settings { provider: Some(provider.into()), ..Settings::default() })
}

fn loopback(nodes: usize) -> Net {
    Net::on(&rails("tcp").unwrap(), nodes)
}

conformance!(loopback);

#[test]
fn a_socket_provider_does_not_claim_to_be_offloaded() {
    assert!(matches!(&rails("TCP").unwrap()[..], [Rail { offloaded: false, port: None, .. }]));
}

#[test]
fn an_unknown_provider_is_an_error_that_names_it() {
    let error = rails("pigeon").unwrap_err().to_string();
    assert!(error.contains("\"pigeon\"") && error.contains("fi_info"), "{error}");
}

#[test]
fn loading_the_library_leaves_signals_alone() {
    rails("tcp").unwrap();
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        assert_eq!(u64::from_str_radix(caught.trim(), 16).unwrap() & 1 << (signal - 1), 0);
    }
}
