//! Runs a test's body on every rank of a job.
//!
//! Each test starts its own agents. Ranks are this binary again, told which function to run, so a
//! body captures nothing. A job that fails or hangs fails the test, with every process's output.

mod cluster;
mod launch;
mod links;
mod process;
mod rank;
mod windows;

use std::cell::RefCell;
use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Fabric};
pub use launch::{Launch, Running};
pub use process::{Holdings, status_kib};
pub use rank::{Body, hear, tell};
pub use windows::{Memory, Win, each_window};

/// How long anything may take before it counts as hung.
fn watchdog() -> Duration {
    Duration::from_secs(short_or_full(240, 3600))
}

/// Asserts that a call failed with an error of this kind, and gives the error.
macro_rules! refused {
    ($outcome:expr, $kind:pat $(if $guard:expr)?) => {{
        let error: transom::Error = $outcome.map(drop).expect_err(stringify!($kind));
        assert!(matches!(error.kind(), $kind $(if $guard)?), "not {}: {error}", stringify!($kind));
        error
    }};
}

/// The node of each of `ranks`: all on one, one on each, and split between two.
pub fn placements(ranks: usize) -> Vec<Vec<usize>> {
    let place = |nodes: usize| (0..ranks).map(|rank| rank * nodes / ranks).collect();
    let mut all = vec![place(1), place(ranks.min(2)), place(ranks)];
    all.dedup();
    all
}

thread_local! {
    /// While this is set, [`everywhere`] adds its ranks and body here and runs nothing.
    static GATHERED: RefCell<Option<Vec<(usize, Body)>>> = const { RefCell::new(None) };
}

/// Runs `body` on a job of `ranks` in each of the [`placements`].
pub fn everywhere(ranks: usize, body: Body) {
    if GATHERED.with_borrow_mut(|all| all.as_mut().map(|all| all.push((ranks, body)))).is_none() {
        let cluster = Cluster::start(ranks);
        placements(ranks).iter().for_each(|nodes| _ = cluster.job(nodes, body).run());
        cluster.settle();
    }
}

/// Runs the bodies of `tests`, which call [`everywhere`], in one job on `nodes`.
pub fn together(cluster: &Cluster, nodes: &[usize], tests: &[fn()]) {
    GATHERED.set(Some(Vec::new()));
    tests.iter().for_each(|test| test());
    let (ranks, bodies): (Vec<_>, Vec<_>) = GATHERED.take().unwrap().into_iter().unzip();
    assert_eq!(ranks, vec![nodes.len(); tests.len()], "each test must fit the job");
    Launch::new(cluster, nodes, &bodies).run();
}

/// The value of an environment variable, if it is set.
pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}")))
}

/// `full` under `TRANSOM_TEST_FULL=1`.
pub fn short_or_full<T>(short: T, full: T) -> T {
    if setting::<u8>("TRANSOM_TEST_FULL") == Some(1) { full } else { short }
}

/// The seeds for a random test that tries `rounds` by default.
pub fn seeds(rounds: usize) -> impl Iterator<Item = u64> {
    let first = setting("TRANSOM_TEST_SEED").unwrap_or(0);
    (first..).take(setting("TRANSOM_TEST_ROUNDS").unwrap_or(rounds))
}

/// In a rank: `count`, or less in the emulated guest.
pub fn scaled(count: usize) -> usize {
    if Fabric::of_this_job() == Fabric::Verbs { count.div_ceil(50) } else { count }
}

/// Waits until `probe` has a value, and returns `None` if the watchdog comes first.
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match probe() {
            None if start.elapsed() < watchdog() => {}
            found => return found,
        }
        sleep((start.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}
