//! Short puts that go ahead of their target's post, on one node.

use transom::{Op, Rank, Signal};

use crate::harness::{Cluster, Memory, each_window, hear, tell};

#[test]
fn an_origin_runs_epochs_ahead_and_each_lands_only_in_its_own_exposure() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0, 0], |job| {
        Memory::Heap.window::<u32>(job, 2, &mut |w| {
            let epoch = |number| w.access(&[Rank(1)], |e| e.put(Rank(1), 0, &[number; 2]));
            if job.rank() == Rank(0) {
                (1..=5).try_for_each(epoch)?;
            }
            job.barrier()?;
            tell("ahead");
            // The origin makes no call while its puts land.
            hear();
            for number in (1..=5).filter(|_| job.rank() == Rank(1)) {
                assert_eq!(w.own.to_vec(), [number - 1; 2]);
                w.expose(&[Rank(0)], |_| Ok(()))?;
                assert_eq!(w.own.to_vec(), [number; 2]);
            }
            tell("landed");
            Ok(())
        })
    });
    let job = job.start();
    job.expect(0..2, "ahead");
    for rank in [1, 0] {
        job.tell([rank], "go");
        job.expect([rank], "landed");
    }
    job.finish();
}

#[test]
fn ranks_on_one_core_mix_short_puts_with_operations_that_wait_for_the_post() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0; 4], |job| {
        let mut one = rustix::thread::CpuSet::new();
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        one.set((0..).find(|&cpu| allowed.is_set(cpu)).unwrap());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        let (left, right) = (job.neighbour(-1), job.neighbour(1));
        each_window::<u32>(job, 1003, |w| {
            let (mut random, mut expected) = (fastrand::Rng::with_seed(1), vec![0; 1003]);
            for number in 1..200 {
                let (at, choice, mut sum) = (|cell| w.at(right, cell), random.u8(..8), 0);
                w.exchange(&[left], &[right], |e| {
                    e.put(right, at(0), &number)?;
                    match choice {
                        0 => e.put(right, at(3), &[number; 1000]),
                        1 => (3..1003).try_for_each(|cell| e.put(right, at(cell), &number)),
                        2 => e.accumulate(right, at(1), Op::Sum, &1),
                        3 => e.read(right, at(1), &mut sum),
                        4 => e.put_request(right, at(2), &number)?.wait(),
                        5 => e.signal(right, Signal::set(0, number.into())),
                        6 => {
                            e.put_signal(right, at(2), &number, Signal::set(1, number.into()))?;
                            w.wait_signal(1, number.into())?;
                            assert_eq!(w.own.load(2)?, number);
                            Ok(())
                        }
                        _ => Ok(()),
                    }
                })?;
                expected[0] = number;
                match choice {
                    0 | 1 => expected[3..].fill(number),
                    2 => expected[1] += 1,
                    3 => assert_eq!(sum, expected[1]),
                    4 | 6 => expected[2] = number,
                    5 => assert_eq!(w.signal_value(0)?, u64::from(number)),
                    _ => {}
                }
                assert!(w.own.to_vec() == expected, "epoch {number}, choice {choice}");
            }
            Ok(())
        })
    });
    job.run();
}
