//! Times each kind of call through the Rust API, on two ranks. `calls.c` and `calls.f90` do the
//! same work. Each prints "name nanoseconds": the best of three rounds on rank 0.
//!
//!     calls allocate|create

use std::time::Instant;

use transom::{Datatype, Job, LockMode, Op, Result, Signal, Window, shaped};

/// Doubles in the window, in a long transfer, and in a column of the window's rows.
const CELLS: usize = 1 << 20;
const LONG: usize = 50_000;
const ROWS: usize = 1000;

/// Runs `step` on rank 0, or on every rank if `all`.
fn time(job: &Job, name: &str, all: bool, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let (mut steps, mut rounds, mut best) = (1u32, 0, f64::MAX);
    while rounds < 3 {
        let (start, issues) = (Instant::now(), all || job.rank().0 == 0);
        (0..if issues { steps } else { 0 }).try_for_each(|_| step())?;
        let mut seconds = start.elapsed().as_secs_f64();
        job.all_reduce(Op::Max, &mut seconds)?;
        if seconds < 0.01 && rounds == 0 {
            steps *= 4;
        } else {
            (rounds, best) = (rounds + 1, best.min(seconds));
        }
    }
    if job.rank().0 == 0 {
        println!("{name} {:.1}", best * 1e9 / f64::from(steps));
    }
    Ok(())
}

fn operations(job: &Job, window: &Window<f64>) -> Result<()> {
    let (other, mut data, double) = (job.neighbour(1), vec![1.0; CELLS], Datatype::of::<f64>());
    let column = double.vector(ROWS, 1, 100)?;
    window.lock_all(|e| {
        let flushed = |name, step: &mut dyn FnMut() -> Result<()>| {
            time(job, name, false, || step().and_then(|()| e.flush(other)))
        };
        flushed("put_short", &mut || e.put(other, 0, &data[0]))?;
        flushed("put_long", &mut || e.put(other, 0, &data[..LONG]))?;
        flushed("get_short", &mut || e.read(other, 0, &mut data[0]))?;
        flushed("get_long", &mut || e.read(other, 0, &mut data[..LONG]))?;
        flushed("put_column", &mut || e.put(other, 0, shaped(&data, &column)))?;
        flushed("sum_short", &mut || e.accumulate(other, 0, Op::Sum, &data[0]))?;
        flushed("sum_long", &mut || e.accumulate(other, 0, Op::Sum, &data[..LONG]))?;
        flushed("fetch_add", &mut || e.fetch_and_op(other, 0, Op::Sum, 1.0).map(drop))?;
        flushed("type_used_once", &mut || {
            e.put(other, shaped(0, &double.vector(16, 16, 33)?), &data[..256])
        })?;
        time(job, "request", false, || e.put_request(other, 0, &data[0])?.wait())?;
        let mut count = 0;
        time(job, "signal", true, || {
            count += 1;
            e.put_signal(other, 0, &data[0], Signal::add(0, 1))?;
            window.wait_signal(0, count).map(drop)
        })
    })?;
    job.barrier()?;
    time(job, "lock", false, || {
        window.lock(other, LockMode::Exclusive, |e| e.put(other, 0, &1.0))
    })?;
    window
        .fence(|e| time(job, "fence", true, || e.put(other, 0, &1.0).and_then(|()| e.fence())))?;
    time(job, "pscw", true, || window.exchange(&[other], &[other], |e| e.put(other, 0, &1.0)))
}

fn main() -> Result<()> {
    let job = transom::join()?;
    if std::env::args().any(|argument| argument == "create") {
        return operations(&job, &*job.create(vec![0.0; CELLS])?);
    }
    operations(&job, &job.allocate(CELLS)?)?;
    time(&job, "make_window", true, || job.allocate::<f64>(ROWS)?.free())?;
    let (dynamic, mut data) = (job.dynamic_window::<f64>()?, vec![0.0; LONG]);
    time(&job, "attach", false, || dynamic.attach_in(&mut data, |_| Ok(())))?;
    let array = job.global_array::<f64>(CELLS)?;
    time(&job, "array_get_short", false, || array.get(CELLS, &mut data[..1]))?;
    time(&job, "array_sum_long", false, || {
        array.accumulate(CELLS - LONG / 2, Op::Sum, &data).and_then(|()| array.flush())
    })
}
