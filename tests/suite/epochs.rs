//! Requests, locks, threads, and epochs that end badly.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use transom::raw::{Assert, Flavor, Local, Remote, Window};
use transom::{ErrorKind, LockMode, Op, Rank, Result, Signal};

use crate::harness::{Cluster, Memory, each_window, everywhere, scaled};

/// An executor that polls only when woken.
fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Arc::new(Unpark(thread::current())).into(), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
pub fn a_request_completes_whether_it_is_tested_timed_or_awaited() {
    everywhere(4, |job| {
        let (next, long) = (job.neighbour(1), scaled(1 << 18));
        each_window::<u32>(job, long, |w| {
            w.lock_all(|e| {
                for (mark, len) in (1..).zip([1, long, 1, long, 1, long]) {
                    let mut put = e.put_request(next, w.at(next, 0), &vec![mark; len])?;
                    match mark {
                        1 | 2 => {
                            while !put.test()? {
                                thread::yield_now()
                            }
                        }
                        3 | 4 => while !put.wait_timeout(Duration::from_micros(50))? {},
                        _ => block_on(put)?,
                    }
                    let mut got = vec![0; len];
                    e.read(next, w.at(next, 0), &mut got)?;
                    assert!(got == vec![mark; len]);
                }
                Ok(())
            })?;
            let mut got = vec![0; long];
            w.lock_all(|e| {
                block_on(async {
                    e.accumulate_request(next, w.at(next, 0), Op::Sum, &vec![1; long])?.await?;
                    assert!(*e.get(next, w.at(next, 0), &mut got)?.await? == vec![7; long]);
                    Ok(())
                })
            })
        })
    });
}

#[test]
fn an_exposure_is_over_only_once_its_origin_has_completed() {
    everywhere(2, |job| {
        each_window::<u8>(job, 1, |w| {
            if job.rank() == Rank(1) {
                job.barrier()?;
                return w.access(&[Rank(0)], |e| e.put(Rank(0), w.at(Rank(0), 0), &7));
            }
            w.expose(&[Rank(1)], |exposure| {
                assert!(!exposure.test()?);
                job.barrier()?;
                while !exposure.test()? {
                    thread::yield_now();
                }
                assert_eq!(w.own.load(0)?, 7);
                Ok(())
            })
        })
    });
}

#[test]
pub fn a_put_does_not_land_before_its_target_has_posted() {
    everywhere(4, |job| {
        let (len, target) = (1 << 17, Rank(0));
        each_window::<u8>(job, 4 * len, |w| {
            if job.rank() != target {
                let at = w.at(target, job.rank().index() * len);
                return w.access(&[target], |e| e.put(target, at, &vec![1; len]));
            }
            thread::sleep(Duration::from_millis(20));
            assert!(w.own.to_vec() == vec![0; 4 * len]);
            w.expose(&[Rank(1), Rank(2), Rank(3)], |_| Ok(()))?;
            assert!(w.own.to_vec()[len..] == vec![1; 3 * len]);
            Ok(())
        })
    });
}

#[test]
fn a_wait_for_a_signal_times_out_and_a_later_one_sees_it() {
    everywhere(2, |job| {
        let window = job.allocate::<u8>(0)?;
        refused!(window.wait_signal_timeout(0, 1, Duration::from_millis(5)), ErrorKind::TimedOut);
        job.barrier()?;
        window.lock_all(|e| e.signal(job.neighbour(1), Signal::add(0, 3)))?;
        assert_eq!(window.wait_signal_timeout(0, 1, Duration::MAX)?, 3);
        Ok(())
    });
}

#[test]
pub fn an_exclusive_lock_keeps_out_both_writers_and_readers() {
    everywhere(4, |job| {
        let (len, rounds, target) = (scaled(20_000), scaled(25), Rank(1));
        each_window::<u32>(job, len, |w| {
            let (at, mut cells) = (w.at(target, 0), vec![0; len]);
            for _ in 0..rounds {
                w.lock(target, LockMode::Exclusive, |e| {
                    e.read(target, at, &mut cells)?;
                    e.put(target, at, &vec![cells[0] + 1; len])
                })?;
                w.lock_all(|e| e.read(target, at, &mut cells))?;
                assert!(cells == vec![cells[0]; len]);
            }
            assert!(w.settled()? == vec![4 * rounds as u32; len] || job.rank() != target);
            Ok(())
        })
    });
}

#[test]
fn a_stream_of_one_kind_of_lock_does_not_starve_the_other_kind() {
    everywhere(4, |job| {
        let target = Rank(1);
        for (many, one) in
            [(LockMode::Shared, LockMode::Exclusive), (LockMode::Exclusive, LockMode::Shared)]
        {
            for lone in [Rank(0), Rank(3)] {
                let window = job.allocate::<u32>(1)?;
                if job.rank() == lone {
                    window.wait_signal(0, 3)?;
                    window.lock(target, one, |e| e.put(target, 0, &1))?;
                    continue;
                }
                // The others hold the lock nearly always, until the lone rank has had its turn.
                let hold = || {
                    window.lock(target, many, |e| {
                        let seen = e.fetch_and_op(target, 0, Op::NoOp, 0);
                        thread::sleep(Duration::from_millis(5));
                        seen
                    })
                };
                assert_eq!(hold()?, 0);
                window.lock_all(|e| e.signal(lone, Signal::add(0, 1)))?;
                while hold()? == 0 {}
            }
        }
        Ok(())
    });
}

#[test]
pub fn many_threads_share_one_epoch() {
    const THREADS: usize = 4;
    const SLOT: usize = 10_000;
    everywhere(4, |job| {
        let (rounds, next) = (scaled(20) as u32, job.neighbour(1));
        each_window::<u32>(job, 1 + THREADS * SLOT, |w| {
            w.lock_all(|e| {
                let work = |thread: usize, round| -> Result<()> {
                    let (at, mut got) = (w.at(next, 1 + thread * SLOT), vec![0; SLOT >> thread]);
                    e.put(next, at, &vec![round; got.len()])?;
                    e.accumulate(Rank(0), w.at(Rank(0), 0), Op::Sum, &1)?;
                    e.flush(next)?;
                    e.read(next, at, &mut got)?;
                    assert!(got == vec![round; got.len()]);
                    Ok(())
                };
                thread::scope(|scope| {
                    for thread in 0..THREADS {
                        scope.spawn(move || (1..=rounds).for_each(|n| work(thread, n).unwrap()));
                    }
                });
                Ok(())
            })?;
            assert!(w.settled()?[0] == 4 * THREADS as u32 * rounds || job.rank() != Rank(0));
            Ok(())
        })
    });
}

#[test]
fn threads_lock_different_targets_of_one_window_at_once() {
    everywhere(4, |job| {
        [Memory::Allocated, Memory::Heap].into_iter().try_for_each(|memory| {
            memory.window::<u32>(job, 1, &mut |w| {
                let count = |rank| {
                    w.lock(rank, LockMode::Exclusive, |e| {
                        let mut seen = 0;
                        e.read(rank, 0, &mut seen).and_then(|()| e.put(rank, 0, &(seen + 1)))
                    })
                };
                thread::scope(|scope| {
                    for rank in job.ranks() {
                        scope.spawn(move || (0..50).for_each(|_| count(rank).unwrap()));
                    }
                });
                assert_eq!(w.settled()?, [200]);
                Ok(())
            })
        })
    });
}

#[test]
fn an_epoch_that_unwinds_completes_its_operations_and_closes() {
    fn abandon<'e, M>(
        e: transom::Epoch<'e, '_, u8, M>,
        rank: Rank,
        at: usize,
        got: &'e mut [u8],
    ) -> Result<()> {
        e.accumulate(rank, at, Op::Sum, &1)?;
        e.get(rank, at + 1, got)?;
        resume_unwind(Box::new(()))
    }
    everywhere(4, |job| {
        let (next, previous, len) = (job.neighbour(1), job.neighbour(-1), 1 << 18);
        each_window::<u8>(job, 1 + len, |w| {
            w.fill(|_| 5)?;
            for kind in 0..4 {
                let (at, mut got) = (w.at(next, 0), vec![0; len]);
                let unwound = catch_unwind(AssertUnwindSafe(|| match kind {
                    0 => w.fence(|e| abandon(e, next, at, &mut got)),
                    1 => w.exchange(&[previous], &[next], |e| abandon(e, next, at, &mut got)),
                    2 => w.lock(next, LockMode::Exclusive, |e| abandon(e, next, at, &mut got)),
                    _ => w.lock_all(|e| abandon(e, next, at, &mut got)),
                }));
                assert!(unwound.is_err() && got == vec![5; len]);
                assert_eq!(w.settled()?[0], 6 + kind);
            }
            Ok(())
        })
    });
}

/// Each rank's cell is written by one of its neighbours, and then read by the other.
#[test]
fn after_a_fence_a_third_rank_sees_its_puts_through_any_window_on_the_memory() {
    let cluster = Cluster::start(1);
    let job = cluster.job(&[0; 6], |job| {
        let cell = AtomicU64::new(0);
        let own = Local::bytes(cell.as_ptr().cast(), 8);
        // SAFETY: the cell outlives the windows.
        let make = || unsafe { Window::new(job, Flavor::Create(own), 8) };
        let (fenced, other) = (make()?, make()?);
        let at = |steps| Remote { rank: job.neighbour(steps), displacement: 0, layout: own.layout };
        other.lock_all(Assert::empty())?;
        fenced.fence(Assert::empty())?;
        for round in 1..=3000u64 {
            let (mut seen, way) = (0u64, if round % 4 < 2 { 1 } else { -1 });
            // SAFETY: the put has read its source on return, and the get ends before `seen` is read.
            unsafe {
                fenced.put(Local::bytes((&raw const round).cast(), 8), at(way))?;
                fenced.fence(Assert::empty())?;
                assert_eq!(cell.load(Relaxed), round);
                let window = if round % 2 == 0 { &fenced } else { &other };
                window.wait_for(
                    &window.get(Local::bytes((&raw mut seen).cast(), 8), at(-way))?,
                    None,
                )?;
            }
            assert_eq!(seen, round);
            fenced.fence(Assert::empty())?;
        }
        Ok(())
    });
    job.run();
    cluster.settle();
}
