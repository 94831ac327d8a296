//! Which path carries what, by the ranks' counters, the agents' and the network's.

use transom::{Datatype, Job, Kind, Op, Path, Rank, Result, Tally, shaped};

use crate::harness::{Cluster, Fabric, each_window, everywhere, hear, tell};

/// Asserts that `work` is one operation of `bytes`, on `path`.
#[track_caller]
fn carried(job: &Job, kind: Kind, path: Path, bytes: usize, work: impl FnOnce() -> Result<()>) {
    let before = job.traffic();
    work().unwrap();
    let (mut expected, after) = (before.of(kind, path), job.traffic());
    expected += Tally { operations: 1, bytes: bytes as u64 };
    assert_eq!(after.of(kind, path), expected, "{:?}", Path::ALL.map(|path| after.of(kind, path)));
    assert_eq!(after.total().operations, before.total().operations + 1);
}

#[test]
pub fn each_operation_is_counted_on_the_path_that_its_memory_allows() {
    everywhere(4, |job| {
        const LEN: usize = 1 << 17;
        let (next, mut registered, mut heap) = (job.neighbour(1), job.buffer(LEN)?, vec![0; LEN]);
        let near = job.node_of(next)? == job.node_of(job.rank())?;
        let sparse = Datatype::of::<u8>().vector(64, 1, 2)?;
        each_window::<u8>(job, 2 * LEN, |w| {
            let path = |rdma| match (near, w.memory.is_mapped(), Fabric::of_this_job()) {
                (true, true, _) => Path::Shm,
                (true, false, _) => Path::Inbox,
                (false, _, Fabric::Tcp) => Path::Tcp,
                (false, true, _) => rdma,
                (false, false, _) => Path::RdmaBatch,
            };
            let [direct, staged, batch] = [Path::Rdma, Path::RdmaStaged, Path::RdmaBatch].map(path);
            let at = w.at(next, 0);
            carried(job, Kind::Put, direct, LEN, || w.fence(|e| e.put(next, at, &registered)));
            carried(job, Kind::Get, direct, LEN, || w.fence(|e| e.read(next, at, &mut registered)));
            carried(job, Kind::Put, staged, LEN, || w.lock_all(|e| e.put(next, at, &heap)));
            carried(job, Kind::Get, staged, LEN, || w.fence(|e| e.read(next, at, &mut heap)));
            if w.memory.is_mapped() {
                carried(job, Kind::Put, direct, LEN, || {
                    w.fence(|e| e.put(next, at, e.local(LEN..)))
                });
            }
            let scatter = || w.fence(|e| e.put(next, shaped(at, &sparse), &heap[..64]));
            carried(job, Kind::Put, batch, 64, scatter);
            let add = || w.fence(|e| e.accumulate(next, at, Op::Sum, &registered));
            carried(job, Kind::Accumulate, batch, LEN, add);
            Ok(())
        })
    });
}

#[test]
fn ranks_report_their_traffic_at_exit_and_agents_export_it() {
    let cluster = Cluster::start(2);
    let job = cluster.job(&[0, 0, 1], |job| {
        let window = job.allocate::<u8>(100)?;
        window.fence(|e| e.put(job.neighbour(1), 0, &[1; 100]))
    });
    let output = job.env("TRANSOM_REPORT", 1).run();
    for (rank, (shm, tcp)) in [(100, 0), (0, 100), (0, 100)].into_iter().enumerate() {
        let paths = format!("shm={shm} inbox=0 tcp={tcp} rdma=0 rdma_staged=0 rdma_batch=0");
        assert_eq!(output[rank], format!("transom: rank {rank}: 1 operations, bytes: {paths}\n"));
    }
    let bytes = |node: usize, path| cluster.agents[node].metric(&["bytes_total", "\"put\"", path]);
    assert_eq!(
        [bytes(0, "shm"), bytes(0, "tcp"), bytes(1, "shm"), bytes(1, "tcp")],
        [100, 100, 0, 100]
    );
}

/// Puts a column of 32,768 doubles from node 0 to node 1, and returns how far `gauge` moved.
pub fn cost_of_a_column(cluster: &Cluster, gauge: impl Fn() -> u64) -> u64 {
    let job = cluster.job(&[0, 1], |job| {
        const ROWS: usize = 32_768;
        let (window, column) =
            (job.allocate::<f64>(ROWS * 64)?, Datatype::of::<f64>().vector(ROWS, 1, 64)?);
        tell("ready");
        hear();
        if job.rank() == Rank(0) {
            window.lock_all(|e| e.put(Rank(1), shaped(0, &column), &vec![1.0; ROWS]))?;
        }
        tell("done");
        hear();
        assert!(
            job.rank() == Rank(0)
                || (0..ROWS).all(|row| window.local().load(row * 64).unwrap() == 1.0)
        );
        Ok(())
    });
    let job = job.start();
    job.expect(0..2, "ready");
    let before = gauge();
    job.tell(0..2, "go");
    job.expect(0..2, "done");
    let cost = gauge() - before;
    job.tell(0..2, "look");
    job.finish();
    cost
}

#[test]
fn a_column_costs_the_network_its_bytes_and_nothing_for_each_block() {
    let cluster = Cluster::start(2);
    let bytes = cost_of_a_column(&cluster, || cluster.bytes_received(1));
    assert!((8 * 32_768..9 * 32_768).contains(&bytes), "{bytes}");
}
