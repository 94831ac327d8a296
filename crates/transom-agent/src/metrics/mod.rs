//! The agent's Prometheus metrics.

mod jobs;
mod page;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{info, warn};
use transom_core::Loss;
use transom_proto::{Cause, Refusal};

use self::jobs::Jobs;
pub(crate) use self::jobs::{Source, link_name, moved};
use self::page::{Family, Page};
use crate::quota::{Ledger, Resource};

const DROPPED: Family =
    ("dropped_connections_total", "Connections dropped for sending garbage or nothing.");
const REFUSALS: Family = ("refusals_total", "Requests refused.");
const LOSSES: Family = ("losses_total", "Ranks lost on this node, and nodes lost by its jobs.");
const HELD: Family = ("resources_held", "What all users hold together.");
const MOST_HELD: Family = ("resources_most_held", "The most that any one user holds.");
const QUOTA: Family = ("resources_quota", "What each user may hold.");
const PORT_UP: Family = ("port_up", "Whether an RDMA port is active.");
const PORT_ERRORS: Family = ("port_errors_total", "An RDMA port's errors, drops and retries.");
const BUILD: Family = ("build_info", "The agent's version, and its node's name.");

/// Counts of faults, by family, label and the label's value.
type Faults = BTreeMap<(Family, &'static str, String), u64>;

pub(crate) struct Metrics {
    node: String,
    jobs: Mutex<Jobs>,
    faults: Mutex<Faults>,
}

fn cause_name(cause: Cause) -> String {
    cause.as_str_name().trim_start_matches("CAUSE_").to_lowercase()
}

fn loss_name(loss: Loss) -> &'static str {
    match loss {
        Loss::Exited => "rank_exited",
        Loss::Expelled => "rank_expelled",
        Loss::NodeLost => "node",
        Loss::LinkLost => "link",
    }
}

impl Metrics {
    pub fn new(node: &str) -> Self {
        // Each starts at zero, or Prometheus would miss its first increase.
        let causes = (0..).map_while(|code| Cause::try_from(code).ok());
        let faults = (causes.map(|cause| (REFUSALS, "cause", cause_name(cause))))
            .chain((1..).map_while(Loss::from_u8).map(|l| (LOSSES, "cause", loss_name(l).into())))
            .chain(["client", "peer"].map(|from| (DROPPED, "from", from.into())));
        let faults = Mutex::new(faults.map(|fault| (fault, 0)).collect());
        Self { node: node.into(), jobs: Mutex::default(), faults }
    }

    fn count(&self, family: Family, label: &'static str, value: &str) {
        *self.faults.lock().entry((family, label, value.into())).or_default() += 1;
    }

    /// Logs and counts a "client" or a "peer" that broke the protocol.
    pub fn dropped(&self, from: &'static str, who: &str, why: &io::Error) {
        warn!("dropped {from} {who}: {why}");
        self.count(DROPPED, "from", from);
    }

    /// Logs and counts a refusal.
    pub fn refused(&self, refusal: &Refusal) {
        let cause = cause_name(refusal.cause());
        info!(cause, reason = refusal.reason, "refused a request");
        self.count(REFUSALS, "cause", &cause);
    }

    /// Counts the loss of a rank on this node, or of another node.
    pub fn lost(&self, loss: Loss) {
        self.count(LOSSES, "cause", loss_name(loss));
    }

    pub fn job_started(&self, source: Arc<Source>) {
        self.jobs.lock().start(source);
    }

    pub fn job_ended(&self, source: &Arc<Source>) {
        self.jobs.lock().end(source);
    }

    /// Everything, in Prometheus's text format. It may block: some drivers ask the device for
    /// each of a port's counters.
    pub fn render(&self, ledger: &Ledger) -> String {
        let mut page = Page::default();
        self.jobs.lock().forget_old();
        let jobs = self.jobs.lock().clone();
        jobs.write(&mut page, &self.node);

        for ((family, label, value), &count) in self.faults.lock().iter() {
            page.counter(*family, &[(label, value)], count);
        }
        page.counter(DROPPED, &[("from", "data")], transom_fabric::dropped_connections());
        for resource in Resource::ALL {
            let (labels, held) = ([("resource", resource.name())], ledger.holdings(resource));
            page.gauge(HELD, &labels, held.iter().sum::<u64>() as f64);
            page.gauge(MOST_HELD, &labels, held.into_iter().max().unwrap_or(0) as f64);
            page.gauge(QUOTA, &labels, ledger.limit(resource) as f64);
        }
        for port in transom_fabric::ports() {
            let name = ("port", &*port.to_string());
            page.gauge(PORT_UP, &[name], (port.state == "ACTIVE").into());
            for (counter, count) in BTreeMap::from_iter(port.error_counters()) {
                page.counter(PORT_ERRORS, &[name, ("counter", &counter)], count);
            }
        }
        let build = [("version", env!("CARGO_PKG_VERSION")), ("node_name", &self.node)];
        page.gauge(BUILD, &build, 1.0);
        page.encode()
    }
}
