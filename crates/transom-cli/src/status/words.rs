//! Says what a job is doing, in sentences. Names are users' text, so each is escaped.

use transom_proto::list_ranks;

use super::Survey;
use super::model::{Job, Lock, State, Wait, Window};

/// The most lines of one kind about one job.
const MAX_LINES: usize = 16;

pub fn survey(survey: &Survey) -> String {
    let mut parts: Vec<_> = survey.jobs.iter().map(|job| describe(job).join("\n  ")).collect();
    if survey.omitted != 0 {
        parts.push(format!("There was no room to tell of {}.", count(survey.omitted, "more job")));
    }
    if parts.is_empty() { NO_JOBS.into() } else { parts.join("\n\n") }
}

pub const NO_JOBS: &str = "No job to show. Ask on a node where the job has ranks, as its user.";

fn describe(job: &Job) -> Vec<String> {
    let Job { name, uid, size, seconds, .. } = job;
    let mut title = format!("job {name:?} of user {uid}: {}", count(*size, "rank"));
    if job.forming.is_none() {
        let share = job.waited_seconds / (f64::from(*size) * seconds);
        title += &format!(" on {}", count(job.nodes.len() as u32, "node"));
        title += &format!(", {} old, {} of it spent waiting", time(*seconds), percent(share));
    }
    let traffic = job.traffic.iter().map(|(path, traffic)| {
        let operations = count(traffic.operations, "operation");
        format!("by {}: {} in {operations}", path.escape_debug(), bytes(traffic.bytes as f64))
    });
    let locks = job.windows.iter().flat_map(|w| w.locks.iter().map(move |lock| held(w, lock)));
    let windows = job.windows.iter().map(|Window { name, ranks, bytes: size, .. }| {
        format!("window {name:?}: {} on {}", bytes(*size as f64), those(ranks))
    });
    [vec![title], findings(job), some(locks), some(windows), traffic.collect()].concat()
}

/// What is wrong, worst first, and then who waits for whom.
pub fn findings(job: &Job) -> Vec<String> {
    let forming = job.forming.iter().map(|forming| match (&forming.missing[..], &forming.root) {
        ([], _) => "every rank has joined, and the agents are opening their fabrics".into(),
        (missing, None) => {
            format!("after {}, not yet joined: {}", time(job.seconds), those(missing))
        }
        (missing, Some(root)) => {
            format!(
                "not yet whole; not on this node: {}; ask at the root, {root:?}",
                those(missing)
            )
        }
    });
    let deadlocks = job.deadlocks.iter().map(|cycle| {
        let mut links = some(cycle[1..].iter().map(|rank| format!("rank {rank}")));
        links.push(format!("rank {}", cycle[0]));
        format!("deadlock: rank {} waits for {}", cycle[0], links.join(", which waits for "))
    });
    let culprits = job.culprits.iter().filter_map(|&rank| {
        let rank = job.ranks.get(rank as usize)?;
        let process = rank.pid.map(|pid| format!("process {pid} ")).unwrap_or_default();
        let node = &job.nodes.get(rank.node as usize)?.name;
        let doing = match rank.state {
            State::Running => "is computing, stopped, or blocked outside transom",
            State::Waiting => "is itself in a wait",
            State::Left => "has left the job",
            State::Lost => "is lost",
            State::Unknown => "is on a node that has not reported",
        };
        Some(format!("culprit: rank {} ({process}on {node:?}) {doing}", rank.rank))
    });
    let lost = job
        .ranks
        .iter()
        .filter_map(|r| Some(format!("lost rank {}: {}", r.rank, r.loss.as_ref()?)));
    let silent = job.nodes.iter().filter(|node| !node.reported);
    let silent = silent.map(|node| format!("no report from node {:?}", node.name));
    let waits = job.waits.iter().map(waiting);
    [some(forming), some(deadlocks), some(culprits), some(lost), some(silent), some(waits)].concat()
}

fn waiting(Wait { ranks, kind, seconds, window, target, waits_for }: &Wait) -> String {
    let target = target.map_or("a rank".into(), |rank| format!("rank {rank}"));
    let (what, others) = match &**kind {
        "fence" => ("at a fence".into(), Some("not yet reached by")),
        "collective" => ("in a collective call".into(), Some("not yet reached by")),
        "lock" => (format!("for the lock on {target}"), Some("held by")),
        "post" | "complete" => (format!("for {target} to {kind}"), None),
        "flush" => (format!("for operations on {target} to finish"), None),
        "signal" => ("for a signal".into(), None),
        "backpressure" => (format!("for room to send to {target}"), None),
        other => (format!("for {other:?}"), None),
    };
    let window = window.as_ref().map(|name| format!(" in window {name:?}")).unwrap_or_default();
    let others = others.filter(|_| !waits_for.is_empty());
    let others = others.map(|verb| format!(", {verb} {}", those(waits_for))).unwrap_or_default();
    let verb = if ranks.len() == 1 { "has" } else { "have" };
    format!("{} {verb} waited {} {what}{window}{others}", those(ranks), time(*seconds))
}

fn held(window: &Window, (target, lock): (&u32, &Lock)) -> String {
    let mode = if lock.exclusive { "exclusive" } else { "shared" };
    let holders = match lock.holders.len() as u32 {
        named if named == lock.count => those(&lock.holders),
        0 => count(lock.count, "rank"),
        _ => format!("{}, among them {}", count(lock.count, "rank"), those(&lock.holders)),
    };
    format!("{mode} lock on rank {target} in window {:?}: held by {holders}", window.name)
}

fn some(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut first: Vec<_> = lines.by_ref().take(MAX_LINES).collect();
    let more = Some(lines.count()).filter(|&more| more != 0);
    first.extend(more.map(|more| format!("{more} more (see --json)")));
    first
}

fn those<'a>(ranks: impl IntoIterator<Item = &'a u32>) -> String {
    let mut ranks = Vec::from_iter(ranks.into_iter().copied());
    ranks.sort();
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, list_ranks(ranks))
}

pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn percent(share: f64) -> String {
    // `max` also turns the share of no time at all into 0.
    format!("{:.0}%", (100.0 * share).max(0.0).round().min(100.0))
}

pub fn bytes(amount: f64) -> String {
    scaled(amount, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"])
}

/// `amount` in the largest of `units` that it fills, each of which is `step` times the last.
pub fn scaled(amount: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| amount >= step.powi(power as i32)).count();
    let digits = usize::from(power != 0);
    format!("{:.digits$}{}", amount / step.powi(power as i32), units[power])
}
