//! Sets up a link through the control plane.
//!
//! Each end makes its offers when it first needs the link or first hears from the other, so
//! there is no race when both begin at once. An end that has connected to the other's offers
//! says that it is ready. Any signal may be repeated.

use transom_core::NodeId;
use transom_core::wire::{self, Malformed};
use transom_fabric::{Fabric, FabricError};

use super::{Report, Route};

/// Why a link cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error(transparent)]
    Fabric(#[from] FabricError),
    #[error("the other node sent {0}")]
    Malformed(#[from] Malformed),
    #[error("no fabric joins the two nodes")]
    NoRoute,
}

pub(super) struct Handshake {
    peer: NodeId,
    /// Our offer on each route, after its length. The signal for "ready" is empty.
    offers: Vec<u8>,
    connected: bool,
    peer_connected: bool,
}

impl Handshake {
    pub fn begin(
        peer: NodeId,
        routes: &[Route],
        fabrics: &mut [Box<dyn Fabric>],
        reports: &mut Vec<Report>,
    ) -> Result<Self, LinkError> {
        let mut offers = Vec::new();
        for route in routes {
            let offer = fabrics[route.ours].offer(peer)?;
            offers.extend((offer.len() as u64).to_le_bytes().into_iter().chain(offer));
            offers.resize(wire::padded(offers.len()), 0);
        }
        if offers.is_empty() {
            return Err(LinkError::NoRoute);
        }
        let handshake = Self { peer, offers, connected: false, peer_connected: false };
        handshake.announce(reports);
        Ok(handshake)
    }

    /// Sends every signal that is due so far.
    pub fn announce(&self, reports: &mut Vec<Report>) {
        reports.push(Report::Signal { to: self.peer, bytes: self.offers.clone() });
        reports.extend(self.connected.then(|| self.ready()));
    }

    fn ready(&self) -> Report {
        Report::Signal { to: self.peer, bytes: Vec::new() }
    }

    pub fn hear(
        &mut self,
        mut signal: &[u8],
        routes: &[Route],
        fabrics: &mut [Box<dyn Fabric>],
        reports: &mut Vec<Report>,
    ) -> Result<(), LinkError> {
        if signal.is_empty() {
            self.peer_connected = true;
        } else if !self.connected {
            for route in routes {
                let len = wire::take::<u32>(&mut signal)? as usize;
                fabrics[route.ours].connect(self.peer, wire::take_bytes(&mut signal, len)?)?;
            }
            self.connected = true;
            reports.push(self.ready());
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.connected && self.peer_connected
    }
}
