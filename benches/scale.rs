//! Prints what one rank, window or block costs, in nanoseconds or KiB, in a job with this many.
//!
//!     scale WINDOWS BLOCKS

use std::time::Instant;

use transom::{Datatype, Job, Op, Result, shaped};

/// Runs `work` on every rank, and prints its time for each of `units`.
fn time<T>(job: &Job, name: &str, units: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    job.barrier()?;
    let start = Instant::now();
    let made = work()?;
    job.barrier()?;
    report(job, name, start.elapsed().as_nanos() as f64 / units as f64);
    Ok(made)
}

fn report(job: &Job, name: &str, value: f64) {
    if job.rank().0 == 0 {
        println!("{name} {value:.1}");
    }
}

/// The ranks' memory in KiB, with each shared page counted once.
fn memory(job: &Job) -> Result<f64> {
    job.barrier()?;
    let usage = std::fs::read_to_string("/proc/self/smaps_rollup").expect("Linux has it");
    let kib = usage.split("Pss:").nth(1).and_then(|rest| rest.split_whitespace().next());
    let mut kib: f64 = kib.and_then(|kib| kib.parse().ok()).expect("it lists Pss");
    job.all_reduce(Op::Sum, &mut kib).map(|()| kib)
}

fn main() -> Result<()> {
    let numbers = std::env::args().skip(1).map(|number| number.parse().ok());
    let Some(&[windows, blocks]) = numbers.collect::<Option<Vec<usize>>>().as_deref() else {
        eprintln!("usage: scale WINDOWS BLOCKS");
        std::process::exit(2);
    };
    let job = transom::join()?;
    let (ranks, next) = (job.size(), job.neighbour(1));

    let window = job.allocate::<f64>(1)?;
    let step = |_| window.fence(|e| e.put(next, 0, &1.0));
    time(&job, "rank/epoch", 200 * ranks, || (0..200).try_for_each(step))?;
    report(&job, "rank/KiB", memory(&job)? / ranks as f64);

    let before = memory(&job)?;
    let make = || (0..windows).map(|_| job.allocate::<f64>(8)).collect::<Result<Vec<_>>>();
    let all = time(&job, "window/make", windows * ranks, make)?;
    let put = |window: &transom::Window<f64>| window.fence(|e| e.put(next, 0, &1.0));
    time(&job, "window/use", windows * ranks, || all.iter().try_for_each(put))?;
    report(&job, "window/KiB", (memory(&job)? - before) / (windows * ranks) as f64);
    time(&job, "window/free", windows * ranks, || all.into_iter().try_for_each(|w| w.free()))?;

    let (window, data) = (job.allocate::<f64>(3 * blocks)?, vec![1.0; blocks]);
    let places: Vec<_> = (0..blocks).map(|block| (3 * block + block % 7 % 2) as isize).collect();
    let build = || Ok(Datatype::of::<f64>().indexed_block(1, &places)?);
    let scattered = time(&job, "block/build", blocks * ranks, build)?;
    let put = |_| window.fence(|e| e.put(next, shaped(0, &scattered), &data));
    time(&job, "block/put", 10 * blocks * ranks, || (0..10).try_for_each(put))
}
