//! Whole jobs on many nodes, on several rails and on networks that misbehave.

use transom::{Job, Op, Rank, Result};

use crate::harness::Cluster;

/// Each rank puts to the next, gets from the one after and adds to all, and checks every value.
fn circulate(job: &Job) -> Result<()> {
    const LEN: usize = 20_000;
    let (data, sum) = (job.allocate::<u32>(LEN)?, job.allocate::<u32>(1000)?);
    let cells = |round: u32, rank: Rank| Vec::from_iter((round << 28 | rank.0 << 20..).take(LEN));
    for round in 1..=2 {
        data.fence(|epoch| epoch.put(job.neighbour(1), 0, &cells(round, job.rank())))?;
        assert!(data.local().to_vec() == cells(round, job.neighbour(-1)));
        let mut seen = vec![0; LEN];
        data.fence(|epoch| epoch.read(job.neighbour(2), 0, &mut seen))?;
        assert!(seen == cells(round, job.neighbour(1)));
        let ones = vec![1; 1000];
        sum.lock_all(|e| job.ranks().try_for_each(|to| e.accumulate(to, 0, Op::Sum, &ones)))?;
        job.barrier()?;
        assert!(sum.local().to_vec() == [round * job.size() as u32; 1000]);
    }
    Ok(())
}

#[test]
fn sixteen_agents_run_a_job() {
    let cluster = Cluster::start(16);
    cluster.job(&Vec::from_iter(0..16), circulate).run();
    cluster.settle();
}

mod rdma {
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::time::{Duration, Instant};

    use rustix::process::{Resource, Rlimit, setrlimit};
    use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
    use transom::{ErrorKind, Path};

    use super::*;
    use crate::harness::{Body, Fabric, eventually, hear, tell};

    fn number(file: &str) -> u64 {
        std::fs::read_to_string(file).unwrap().trim().parse().unwrap()
    }

    /// Drops 2% of the packets for each node while it lives.
    struct Lossy;

    impl Lossy {
        fn each_port(verb: &str, rule: &str) {
            let script =
                format!("for n in 0 1 2; do tc qdisc {verb} dev port$n {rule} || exit; done");
            assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        }

        fn new() -> Self {
            Self::each_port("add", "root netem loss 2%");
            Self
        }
    }

    impl Drop for Lossy {
        fn drop(&mut self) {
            Self::each_port("del", "root");
        }
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn three_nodes_give_right_results_under_two_percent_loss() {
        let cluster = Cluster::over(Fabric::Verbs, 3);
        let counter =
            |n| format!("/sys/class/infiniband/rxe{n}/ports/1/hw_counters/completer_retry_err");
        let resent = || (0..3).map(|node| number(&counter(node))).sum::<u64>();
        let (before, _lossy) = (resent(), Lossy::new());
        cluster.job(&[0, 1, 2], circulate).run();
        assert!(resent() > before, "nothing was sent again");
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn a_partition_is_an_error_everywhere_within_five_seconds_and_then_the_agents_run_a_new_job() {
        let cluster = Cluster::over(Fabric::Verbs, 3);
        let job = cluster.job(&[0, 1, 2], |job| {
            let window = job.allocate::<u32>(1)?;
            let step = || window.fence(|epoch| epoch.put(job.neighbour(1), 0, &7));
            step()?;
            tell("running");
            refused!(
                std::iter::repeat_with(step).collect::<Result<()>>(),
                ErrorKind::PeerLost { .. }
            );
            tell("lost");
            hear();
            Ok(())
        });
        let job = job.start();
        job.expect(0..3, "running");
        let (partition, since) = (cluster.cut(1), Instant::now());
        job.expect(0..3, "lost");
        assert!(since.elapsed() < Duration::from_secs(5), "{:?}", since.elapsed());
        job.tell(0..3, "go on");
        job.finish();

        drop(partition);
        cluster.job(&[0, 1, 2], circulate).run();
        cluster.settle();
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn two_rails_each_carry_half_of_one_put_straight_from_the_window() {
        const LEN: usize = 1 << 20;
        // Node 0 has the first two devices.
        let cluster = Cluster::with(Fabric::Verbs, 2, |agent| {
            agent.args(["--node-timeout", "60", "--rails", "2"]);
        });
        let sent = || [0, 1].map(|n| number(&format!("/sys/class/net/eth{n}/statistics/tx_bytes")));
        let before = sent();
        let put = |job: &Job| {
            let window = job.allocate::<u8>(LEN)?;
            let (bytes, sends) =
                (Vec::from_iter((0..251).cycle().take(LEN)), job.rank() == Rank(0));
            window.local().store_from(0, if sends { &bytes } else { &[] })?;
            window.fence(|e| if sends { e.put(Rank(1), 0, e.local(..)) } else { Ok(()) })?;
            assert!(window.local().to_vec() == bytes);
            let (all, in_place) = (job.traffic().total(), job.traffic().on(Path::Rdma));
            assert_eq!((all, all.operations), (in_place, sends.into()));
            Ok(())
        };
        cluster.job(&[0, 1], put).run();
        let sent = [0, 1].map(|rail| sent()[rail] - before[rail]);
        assert!(sent.iter().all(|&bytes| bytes >= LEN as u64 / 2), "{sent:?}");
        cluster.settle();
    }

    /// Lets the agent of node 1, and no other, lock only so many bytes.
    fn confine<const BYTES: u64>(agent: &mut Command) {
        let confine = || {
            setrlimit(Resource::Memlock, Rlimit { current: Some(BYTES), maximum: Some(BYTES) })?;
            Ok(remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK)?)
        };
        if agent.get_args().last().is_some_and(|index| index == "1") {
            // SAFETY: the closure makes two system calls.
            unsafe { agent.pre_exec(confine) };
        }
        agent.args(["--node-timeout", "60"]);
    }

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn every_rank_is_told_one_nodes_locked_memory_limit_the_need_and_the_fix() {
        let small: Body = |job| job.allocate::<u8>(1 << 20).map(drop);
        let large: Body = |job| job.allocate::<u8>(8 << 20).map(drop);
        let cases: [(fn(&mut Command), _, _); 2] =
            [(confine::<65536>, small, 65536), (confine::<4194304>, large, 4194304)];
        for (adjust, body, limit) in cases {
            let cluster = Cluster::with(Fabric::Verbs, 2, adjust);
            let job = cluster.job(&[0, 1], body).start();
            for rank in &job.ranks {
                let (status, said) = (eventually(|| rank.status()).unwrap(), rank.output());
                let words = ["cannot pin ", &format!("may lock {limit} "), "LimitMEMLOCK"];
                assert!(!status.success() && words.iter().all(|it| said.contains(it)), "{said}");
            }
        }
    }
}
