//! Failures at random moments: nothing hangs, no epoch that succeeds holds a wrong value, and
//! the agents are left as they were found.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use transom::{Error, ErrorKind, Job, LockMode, Op, Rank, Result, SessionError, Signal};

use crate::failures::pass_round;
use crate::harness::{
    Cluster, Fabric, Memory, Win, eventually, hear, scaled, seeds, setting, tell,
};

const RANKS: usize = 4;

/// One epoch of each kind. The window has three areas with a slot of `len` for each rank, then a
/// slot that all lock, and then a count for each rank.
fn round(w: &Win<'_, u32>, len: usize, round: u32) -> Result<()> {
    let (all, me): (Vec<_>, _) = (w.group().ranks().collect(), w.group().rank());
    let stamp = |origin: Rank| vec![round * 10 + origin.0; len];
    let slot = |rank, area: usize| w.at(rank, (area * RANKS + me.index()) * len);
    let check = |area: usize| {
        let mut found = vec![0; RANKS * len];
        w.own.load_into(area * RANKS * len, &mut found).unwrap();
        assert!(
            found == all.iter().map(|&rank| stamp(rank)).collect::<Vec<_>>().concat(),
            "area {area}"
        );
    };
    let ours = stamp(me);

    w.fence(|e| all.iter().try_for_each(|&rank| e.put(rank, slot(rank, 0), &ours)))?;
    check(0);
    w.exchange(&all, &all, |e| all.iter().try_for_each(|&rank| e.put(rank, slot(rank, 1), &ours)))?;
    check(1);

    w.group().barrier()?;
    let (target, mut found) = (all[round as usize % RANKS], vec![0; len]);
    w.lock(target, LockMode::Exclusive, |e| {
        let at = w.at(target, 3 * RANKS * len);
        e.read(target, at, &mut found).and_then(|()| e.put(target, at, &ours))
    })?;
    assert!(found == vec![found[0]; len], "half of a put under an exclusive lock");

    let counts = w.lock_all(|e| {
        let count = |&rank| {
            e.put_signal(rank, slot(rank, 2), &ours, Signal::add(0, 1))?;
            e.fetch_and_op(rank, w.at(rank, (3 * RANKS + 1) * len + me.index()), Op::Sum, 1)
        };
        all.iter().map(count).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(counts, [round - 1; RANKS]);
    w.wait_signal(0, u64::from(round) * RANKS as u64)?;
    check(2);
    Ok(())
}

fn is_loss(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::PeerLost { .. } | ErrorKind::AgentLost => true,
        ErrorKind::Session(SessionError::AgentLost(_)) => true,
        // Another rank was first to learn of it.
        ErrorKind::Freed { .. } | ErrorKind::PeerFailed { .. } => true,
        _ => false,
    }
}

/// Works until rank 0 hears that it may end, or until a loss, and tells which.
pub fn work(job: &Job) -> Result<()> {
    static ENDED: AtomicU8 = AtomicU8::new(0);
    thread::spawn(|| ENDED.store((hear() == "end").into(), Relaxed));
    let seed = setting("SUITE_SEED").unwrap();
    let mut random = Rng::with_seed(seed);
    let mut windows = || loop {
        let len = random.choice([1, 600, scaled(30_000)]).unwrap();
        let (memory, rounds) = (random.choice(Memory::ALL).unwrap(), random.u32(1..8));
        memory.window(job, (3 * RANKS + 1) * len + RANKS, &mut |w| {
            (1..=rounds).try_for_each(|number| round(w, len, number))
        })?;
        let mut ended = ENDED.load(Relaxed);
        job.broadcast(Rank(0), &mut ended)?;
        if ended == 1 {
            return Ok(());
        }
    };
    tell("ready");
    let outcome: Result<()> = windows();
    tell(if outcome.is_ok() { "whole" } else { "loss" });
    if let Err(error) = outcome {
        // A rank that was first to learn of the loss may have detached its memory already.
        let detached = matches!(error.kind(), ErrorKind::NotAttached { .. })
            && eventually(|| job.lost().pop()).is_some();
        assert!(is_loss(&error) || detached, "seed {seed}: {error}");
        // The news of a node's loss may come in parts, and a rank with no agent has no survivors.
        let recovered = job.survivors().and_then(|living| pass_round(&living));
        recovered.inspect_err(|error| assert!(is_loss(error), "{error}")).ok();
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillRank,
    StopRank,
    KillAgent,
    PauseAgent,
    SilenceAgent,
    CutLink,
}

/// Runs a job, and brings `fault` on it at a moment that `seed` picks.
pub fn strike(cluster: &mut Cluster, seed: u64, fault: Fault) {
    let mut random = Rng::with_seed(seed);
    let mut nodes = [(); RANKS].map(|()| random.usize(..cluster.agents.len()));
    if matches!(fault, Fault::SilenceAgent | Fault::CutLink) {
        nodes[1] = (nodes[0] + 1) % cluster.agents.len();
    }
    let (rank, slowness) =
        (random.usize(..RANKS), if cluster.fabric == Fabric::Verbs { 30 } else { 1 });
    let mut pause = || sleep(Duration::from_micros(random.u64(..40_000 * slowness)));
    println!("TRANSOM_TEST_SEED={seed}: {fault:?} at rank {rank} of {nodes:?}");
    let job = cluster.job(&nodes, work).env("SUITE_SEED", seed).start();
    job.expect(0..RANKS, "ready");
    pause();
    let (node, agent) = (nodes[rank], &cluster.agents[nodes[rank]]);
    match fault {
        Fault::KillRank => {
            job.ranks[rank].kill();
            job.expect((0..RANKS).filter(|&other| other != rank), "loss");
        }
        Fault::KillAgent => {
            agent.kill();
            job.expect(0..RANKS, "loss");
            cluster.restart(node);
        }
        Fault::StopRank | Fault::PauseAgent => {
            let process = if fault == Fault::StopRank { &job.ranks[rank] } else { agent };
            process.stop();
            pause();
            process.resume();
            job.tell([0], "end");
            job.expect(0..RANKS, "whole");
        }
        Fault::SilenceAgent => {
            agent.stop();
            job.expect((0..RANKS).filter(|&other| nodes[other] != node), "loss");
            agent.resume();
        }
        Fault::CutLink => {
            // A link that is not up yet cannot be cut, so it is done until the job notices.
            let mut cuts = Vec::new();
            let noticed = eventually(|| {
                cuts.push(cluster.cut(node));
                job.ranks.iter().any(|rank| rank.status().is_some()).then_some(())
            });
            assert!(noticed.is_some(), "the job goes on without its links");
            job.expect(0..RANKS, "loss");
        }
    }
    job.finish();
}

#[test]
fn random_faults_cause_no_hang_no_wrong_value_and_no_leak() {
    use Fault::*;
    let seeds = Mutex::new(seeds(36));
    let next = || seeds.lock().unwrap().next();
    let lane = || {
        let mut cluster = Cluster::with(Fabric::Tcp, 3, |_| {});
        while let Some(seed) = next() {
            let quick = [KillRank, StopRank, KillAgent, KillRank, PauseAgent, CutLink];
            // Silence takes seconds to show.
            strike(
                &mut cluster,
                seed,
                if seed % 25 == 24 { SilenceAgent } else { quick[seed as usize % 6] },
            );
            cluster.settle();
        }
    };
    // A round is mostly waiting.
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(lane)));
}
