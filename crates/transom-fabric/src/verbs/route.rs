//! Choosing a port's address and partition, and agreeing on a path with a peer.

use std::cmp::Reverse;
use std::net::IpAddr;

use ibverbs_sys as ffi;

use super::raw::Context;
use crate::{Gid, GidType, Route, Settings};

/// The bit of a partition key that marks a full member. Limited ones cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;

/// `IBV_QPF_GRH_REQUIRED`: the port, as some virtual functions do, routes only by GID.
const GRH_REQUIRED: u8 = 1;

const MAGIC: &[u8; 8] = b"trverbs1";

/// An active port and the choices made on it.
#[derive(Clone, Copy)]
pub(super) struct Local {
    pub port: u8,
    pub route: Route,
    pub pkey_index: u16,
    pub max_message: usize,
    pub needs_grh: bool,
}

impl Local {
    /// Looks at a port as it is now. The error is the cause and its fix.
    pub fn query(context: &Context, port: u8, settings: &Settings) -> Result<Self, String> {
        let attributes = context.port(port).map_err(|error| error.to_string())?;
        match attributes.state {
            ffi::ibv_port_state::IBV_PORT_ACTIVE => {}
            ffi::ibv_port_state::IBV_PORT_INIT => {
                return Err("the port has no subnet manager; start one, such as opensm".into());
            }
            _ => return Err("the port is down; check its cable and its network interface".into()),
        }
        let slots = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
        let gids: Vec<_> = slots.filter_map(|index| context.gid(port, index)).collect();
        let gid = choose_gid(&gids, settings)?;
        let pkeys = (0..attributes.pkey_tbl_len).map(|index| context.pkey(port, index));
        let pkeys = pkeys.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
        let (pkey_index, pkey) = match gid.kind {
            GidType::InfiniBand => choose_pkey(&pkeys, settings.partition_key)?,
            GidType::RoceV1 | GidType::RoceV2 => (0, u16::MAX),
        };
        Ok(Self {
            port,
            route: Route { gid, lid: attributes.lid, pkey, mtu: 128 << attributes.active_mtu },
            pkey_index,
            max_message: attributes.max_msg_sz as usize,
            needs_grh: attributes.flags & GRH_REQUIRED != 0,
        })
    }
}

/// What two rails must agree on.
pub(super) fn network(gid: Gid) -> &'static str {
    match (gid.kind, gid.address.to_ipv4_mapped()) {
        (GidType::InfiniBand, _) => "infiniband",
        (GidType::RoceV1, _) => "roce-v1",
        (GidType::RoceV2, Some(_)) => "roce-v2-ipv4",
        (GidType::RoceV2, None) => "roce-v2-ipv6",
    }
}

/// Prefers, in this order: routable, RoCE v2, the node's own address, IPv4, a low index.
fn choose_gid(table: &[Gid], settings: &Settings) -> Result<Gid, String> {
    let rank = |gid: &&Gid| {
        let ip = gid.address.to_canonical();
        let link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let v2 = gid.kind == GidType::RoceV2;
        (!link_local, v2, ip == settings.address, ip.is_ipv4(), Reverse(gid.index))
    };
    // An empty slot has no interface id, though InfiniBand gives it the subnet's prefix.
    let mut filled = table.iter().filter(|gid| gid.address.to_bits() as u64 != 0);
    match settings.gid_index {
        Some(index) => filled.find(|gid| gid.index == index).copied().ok_or_else(|| {
            format!("GID {index} is empty; choose one that `ibv_devinfo -v` lists, or none")
        }),
        None => filled.max_by_key(rank).copied().ok_or_else(|| {
            "the port has no GID; give its network interface an IP address".to_owned()
        }),
    }
}

/// The index and value of the key asked for, or of any: the first full membership if there is one.
fn choose_pkey(table: &[u16], wanted: Option<u16>) -> Result<(u16, u16), String> {
    let partition = |pkey: u16| pkey & !FULL_MEMBER;
    (0..=u16::MAX)
        .zip(table.iter().copied())
        .filter(|&(_, pkey)| partition(pkey) != 0)
        .filter(|&(_, pkey)| wanted.is_none_or(|wanted| partition(wanted) == partition(pkey)))
        .min_by_key(|&(_, pkey)| pkey & FULL_MEMBER == 0)
        .ok_or_else(|| {
            let which =
                wanted.map_or("any partition".into(), |key| format!("partition {key:#06x}"));
            format!("the port is not in {which}; add it in the subnet manager")
        })
}

/// One end of a link, as told to the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Offer {
    pub route: Route,
    pub needs_grh: bool,
    pub pair: u32,
    pub first_packet: u32,
    /// How many reads it serves at once.
    pub reads: u8,
}

impl Offer {
    pub fn encode(&self) -> Vec<u8> {
        let Route { gid, lid, pkey, mtu } = self.route;
        let small = [gid.index, gid.kind as u8, self.needs_grh.into(), self.reads];
        let words = [self.pair, self.first_packet, mtu as u32, lid.into(), pkey.into()];
        let words = words.map(u32::to_le_bytes);
        [&MAGIC[..], &gid.address.octets(), &small, words.as_flattened()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&address, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk::<16>()?;
        let (&[[index, kind, needs_grh, reads], ref words @ ..], []) = rest.as_chunks() else {
            return None;
        };
        let words = <[[u8; 4]; 5]>::try_from(words).ok()?;
        let [pair, first_packet, mtu, lid, pkey] = words.map(u32::from_le_bytes);
        let kind = *[GidType::InfiniBand, GidType::RoceV1, GidType::RoceV2].get(kind as usize)?;
        let route = Route {
            gid: Gid { index, kind, address: address.into() },
            lid: lid.try_into().ok()?,
            pkey: pkey.try_into().ok()?,
            mtu: [256, 512, 1024, 2048, 4096].contains(&mtu).then_some(mtu as usize)?,
        };
        Some(Self { route, needs_grh: needs_grh != 0, pair, first_packet, reads })
    }
}

/// The MTU and the address with which `local` reaches `peer`.
pub(super) fn path(
    local: &Local,
    peer: &Offer,
    settings: &Settings,
) -> Result<(ffi::ibv_mtu, ffi::ibv_ah_attr), String> {
    let (here, there) = (local.route, peer.route);
    let networks = [here.gid, there.gid].map(network);
    if let [ours, theirs] = networks
        && ours != theirs
    {
        return Err(format!("this end is on {ours} and the peer on {theirs}; set the GID index"));
    }
    let (ours, theirs) = (here.pkey, there.pkey);
    if (ours ^ theirs) & !FULL_MEMBER != 0 || (ours | theirs) & FULL_MEMBER == 0 {
        return Err(format!(
            "partition keys {ours:#06x} and {theirs:#06x} cannot talk; \
             set a partition in which the nodes are full members"
        ));
    }
    let subnet = |route: Route| route.gid.address.to_bits() >> 64;
    let infiniband = here.gid.kind == GidType::InfiniBand;
    if infiniband && subnet(here) != subnet(there) {
        return Err("the ports are on different InfiniBand subnets; choose other devices".into());
    }
    let address = ffi::ibv_ah_attr {
        grh: ffi::ibv_global_route {
            dgid: ffi::ibv_gid { raw: there.gid.address.octets() },
            flow_label: 0,
            sgid_index: here.gid.index,
            hop_limit: u8::MAX,
            traffic_class: settings.traffic_class,
        },
        dlid: there.lid,
        sl: settings.service_level,
        is_global: (!infiniband || local.needs_grh || peer.needs_grh).into(),
        port_num: local.port,
        ..Default::default()
    };
    Ok(((here.mtu.min(there.mtu) / 128).ilog2(), address))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GidType::{InfiniBand, RoceV1, RoceV2};

    const LINK_LOCAL: &str = "fe80::1";
    const IPV4: &str = "::ffff:10.0.0.1";
    const IPV6: &str = "fd00::1";

    fn chosen(table: &[(&str, GidType)], settings: &Settings) -> Result<u8, String> {
        let gid = |(index, &(ip, kind)): (u8, &(&str, _))| Gid {
            index,
            kind,
            address: ip.parse().unwrap(),
        };
        choose_gid(&(0..).zip(table).map(gid).collect::<Vec<_>>(), settings).map(|gid| gid.index)
    }

    #[test]
    fn the_routable_v2_gid_is_chosen_and_empty_slots_are_skipped() {
        let (v1, v2) = (|ip| (ip, RoceV1), |ip| (ip, RoceV2));
        let chosen = |table: &[_]| chosen(table, &Settings::default());
        assert_eq!(chosen(&[v2(LINK_LOCAL), v2(IPV4)]), Ok(1));
        assert_eq!(chosen(&[v1(LINK_LOCAL), v2(LINK_LOCAL), v1(IPV4), v2(IPV4)]), Ok(3));
        assert_eq!(chosen(&[v1(LINK_LOCAL), v2(LINK_LOCAL), v1(IPV6), v2(IPV6)]), Ok(3));
        assert_eq!(chosen(&[v2("::ffff:169.254.0.1"), v2(IPV6), v2(IPV4)]), Ok(2));
        assert_eq!(chosen(&[v2("::"), v2("fe80::"), v1(LINK_LOCAL), v2("::")]), Ok(2));
        assert_eq!(chosen(&[(LINK_LOCAL, InfiniBand), ("fe80::2", InfiniBand)]), Ok(0));
        assert!(chosen(&[v2("::")]).unwrap_err().contains("no GID"));
    }

    #[test]
    fn the_operators_index_and_then_the_nodes_address_come_first() {
        let table = [(IPV4, RoceV2), ("::ffff:10.0.1.1", RoceV2), ("::", RoceV2)];
        let mut settings = Settings { address: [10, 0, 1, 1].into(), ..Settings::default() };
        assert_eq!(chosen(&table, &settings), Ok(1));
        settings.gid_index = Some(0);
        assert_eq!(chosen(&table, &settings), Ok(0));
        settings.gid_index = Some(2);
        assert!(chosen(&table, &settings).unwrap_err().contains("GID 2 is empty"));
    }

    #[test]
    fn full_membership_of_a_partition_is_preferred() {
        let table = [0x7fff, 0x8000, 0x0002, 0x8001, 0x8002];
        assert_eq!(choose_pkey(&table, None), Ok((3, 0x8001)));
        assert_eq!(choose_pkey(&table, Some(2)), Ok((4, 0x8002)));
        assert_eq!(choose_pkey(&table, Some(0xffff)), Ok((0, 0x7fff)));
        assert!(choose_pkey(&table, Some(9)).unwrap_err().contains("partition 0x0009"));
    }

    fn ends(kind: GidType, address: &str) -> (Local, Offer) {
        let gid = Gid { index: 3, kind, address: address.parse().unwrap() };
        let route = Route { gid, lid: 7, pkey: 0xffff, mtu: 4096 };
        let local = Local { port: 2, route, pkey_index: 0, max_message: 1, needs_grh: false };
        let route = Route { lid: 9, mtu: 1024, ..route };
        (local, Offer { route, needs_grh: false, pair: 5, first_packet: 6, reads: 16 })
    }

    #[test]
    fn infiniband_routes_by_lid_and_roce_by_gid_at_the_lower_mtu() {
        let settings = Settings { service_level: 3, traffic_class: 106, ..Settings::default() };
        let (local, mut peer) = ends(InfiniBand, LINK_LOCAL);
        assert_eq!(Offer::decode(&peer.encode()), Some(peer));
        let (mtu, to) = path(&local, &peer, &settings).unwrap();
        assert_eq!(
            (mtu, to.is_global, to.dlid, to.sl, to.port_num),
            (ffi::IBV_MTU_1024, 0, 9, 3, 2)
        );
        peer.needs_grh = true;
        assert_eq!(path(&local, &peer, &settings).unwrap().1.is_global, 1);

        let (local, peer) = ends(RoceV2, IPV4);
        let (_, to) = path(&local, &peer, &settings).unwrap();
        assert_eq!((to.is_global, to.grh.sgid_index, to.grh.traffic_class), (1, 3, 106));
    }

    #[test]
    fn ends_that_cannot_talk_are_refused_with_the_cause() {
        let refusal = |local, peer| path(&local, &peer, &Settings::default()).err().unwrap();
        assert!(refusal(ends(RoceV2, IPV4).0, ends(RoceV2, IPV6).1).contains("roce-v2-ipv6"));
        let (mut local, mut peer) = ends(InfiniBand, LINK_LOCAL);
        assert!(refusal(local, ends(InfiniBand, "fec0::1").1).contains("subnets"));
        (local.route.pkey, peer.route.pkey) = (0x7fff, 0x7fff);
        assert!(refusal(local, peer).contains("0x7fff and 0x7fff"));
        peer.route.pkey = 0x8001;
        assert!(refusal(local, peer).contains("0x7fff and 0x8001"));
    }
}
