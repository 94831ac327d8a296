//! The agent's Prometheus metrics.
//!
//! Ranks count their own traffic on the job's board, which is summed only when scraped. Jobs
//! with one name share their series. Users' quotas bound the running jobs, and `MAX_FINISHED`
//! the rest.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
use tracing::{info, warn};
use transom_core::{Kind, Path, Traffic};
use transom_proto::Refusal;
use transom_shm::Board;

use crate::quota::{Ledger, Resource};

/// How long a finished job's last values stay to be scraped.
const LINGER: Duration = Duration::from_secs(300);
const MAX_FINISHED: usize = 256;
const VALID: &str = "the names are fixed and valid";

/// The jobs that have run under one name.
struct Series {
    running: Vec<Arc<Board>>,
    finished: Traffic,
    last_end: Instant,
}

pub(crate) struct Metrics {
    jobs: Mutex<BTreeMap<String, Series>>,
    dropped: IntCounterVec,
    refused: IntCounterVec,
}

fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    IntCounterVec::new(Opts::new(name, help), labels).expect(VALID)
}

fn gauges(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    IntGaugeVec::new(Opts::new(name, help), labels).expect(VALID)
}

impl Metrics {
    pub fn new() -> Self {
        let help = "Connections dropped for sending garbage or nothing.";
        let dropped = counters("transom_dropped_connections_total", help, &["from"]);
        for from in ["client", "peer"] {
            dropped.with_label_values(&[from]);
        }
        let refused = counters("transom_refusals_total", "Requests refused.", &["cause"]);
        Self { jobs: Mutex::default(), dropped, refused }
    }

    /// Logs and counts a "client" or a "peer" that broke the protocol.
    pub fn dropped(&self, from: &'static str, who: &str, why: &io::Error) {
        warn!("dropped {from} {who}: {why}");
        self.dropped.with_label_values(&[from]).inc();
    }

    /// Logs and counts a refusal.
    pub fn refused(&self, refusal: &Refusal) {
        let cause = refusal.cause().as_str_name().trim_start_matches("CAUSE_").to_lowercase();
        info!(cause, reason = refusal.reason, "refused a request");
        self.refused.with_label_values(&[cause]).inc();
    }

    pub fn job_started(&self, name: &str, board: &Arc<Board>) {
        let mut jobs = self.jobs.lock();
        let series = jobs.entry(name.into()).or_insert_with(|| Series {
            running: Vec::new(),
            finished: Traffic::default(),
            last_end: Instant::now(),
        });
        series.running.push(board.clone());
    }

    pub fn job_ended(&self, name: &str, board: &Arc<Board>) {
        let mut jobs = self.jobs.lock();
        if let Some(series) = jobs.get_mut(name) {
            series.running.retain(|other| !Arc::ptr_eq(other, board));
            series.finished += &board.traffic();
            series.last_end = Instant::now();
        }
        forget_old(&mut jobs);
    }

    /// Everything, in Prometheus's text format.
    pub fn render(&self, ledger: &Ledger) -> String {
        let labels = ["job", "kind", "path"];
        let help = "Operations issued by this node's ranks.";
        let operations = counters("transom_operations_total", help, &labels);
        let bytes = counters("transom_bytes_total", "Bytes that those operations moved.", &labels);
        let mut jobs = self.jobs.lock();
        forget_old(&mut jobs);
        for (name, series) in jobs.iter() {
            let mut traffic = series.finished.clone();
            series.running.iter().for_each(|board| traffic += &board.traffic());
            for (kind, path) in Kind::ALL.into_iter().flat_map(|k| Path::ALL.map(|p| (k, p))) {
                let (tally, labels) = (traffic.of(kind, path), [name, kind.name(), path.name()]);
                if tally.operations != 0 {
                    operations.with_label_values(&labels).inc_by(tally.operations);
                    bytes.with_label_values(&labels).inc_by(tally.bytes);
                }
            }
        }

        let held = gauges("transom_resources_held", "What all users hold together.", &["resource"]);
        let quota = gauges("transom_resources_quota", "What each user may hold.", &["resource"]);
        for resource in Resource::ALL {
            let values = [(&held, ledger.total(resource)), (&quota, ledger.limit(resource))];
            for (gauge, value) in values {
                gauge.with_label_values(&[resource.name()]).set(value.min(i64::MAX as u64) as i64);
            }
        }
        let build = gauges("transom_build_info", "The agent's version.", &["version"]);
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let data = self.dropped.with_label_values(&["data"]);
        data.inc_by(transom_fabric::dropped_connections() - data.get());

        let registry = Registry::new();
        let register = |metric: Box<dyn Collector>| registry.register(metric).expect(VALID);
        for counter in [operations, bytes, self.dropped.clone(), self.refused.clone()] {
            register(Box::new(counter));
        }
        [held, quota, build].into_iter().for_each(|gauge| register(Box::new(gauge)));
        TextEncoder::new().encode_to_string(&registry.gather()).expect(VALID)
    }
}

fn forget_old(jobs: &mut BTreeMap<String, Series>) {
    jobs.retain(|_, series| !series.running.is_empty() || series.last_end.elapsed() < LINGER);
    let finished = || jobs.iter().filter(|(_, series)| series.running.is_empty());
    if finished().count() > MAX_FINISHED
        && let Some((oldest, _)) = finished().min_by_key(|(_, series)| series.last_end)
    {
        jobs.remove(&oldest.clone());
    }
}
