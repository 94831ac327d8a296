//! Sections of arrays, such as Fortran's `A(1:10:2)`, as the buffers of operations and as the
//! memory of a dynamic window. A section is described, never copied.
//!
//! With the `ndarray` feature it does the same with ndarray's views.
//!
//!     transom run -n 4 target/debug/examples/array_sections

use transom::{Datatype, Destination, ErrorKind, Job, LockMode, Rank, Result, Source, shaped};

const ONE_TO_TEN: [i32; 10] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];

/// `odd` is the section (1:10:2) of [`ONE_TO_TEN`].
fn put_and_get(job: &Job, odd: impl Source<i32>) -> Result<()> {
    let (window, right) = (job.allocate::<i32>(10)?.named("row"), job.neighbour(1));

    // The origin is a section, and the target contiguous.
    window.fence(|epoch| epoch.put(right, 0, odd))?;
    assert_eq!(window.local().to_vec(), [1, 3, 5, 7, 9, 0, 0, 0, 0, 0]);

    // The origin is contiguous, and the target the section (10:2:-2).
    let (backwards, mut five) = (Datatype::of::<i32>().vector(5, 1, -2)?, [0; 5]);
    window.fence(|epoch| epoch.read(right, 0, &mut five))?;
    window.local().store_from(0, &[0; 10])?;
    window.fence(|epoch| epoch.put(right, shaped(9, &backwards), &five))?;
    assert_eq!(window.local().to_vec(), [0, 9, 0, 7, 0, 5, 0, 3, 0, 1]);
    window.free()
}

/// Attaches `odd`, the section (1:10:2) of some array, and has a neighbour fill it with -1.
fn attach(job: &Job, odd: impl Destination<i32>) -> Result<()> {
    let (window, right) = (job.dynamic_window::<i32>()?.named("attached"), job.neighbour(1));
    let every_other = Datatype::of::<i32>().vector(5, 1, 2)?;
    let is_refused = |address: usize| {
        let outcome = window.lock(right, LockMode::Shared, |epoch| epoch.put(right, address, &0));
        outcome.is_err_and(|error| matches!(error.kind(), ErrorKind::NotAttached { .. }))
    };

    let theirs = window.attach_in(odd, |address| {
        let theirs = job.gather_values(address)?[right.index()];
        window.fence(|epoch| epoch.put(right, shaped(theirs, &every_other), &[-1; 5]))?;
        assert!(is_refused(theirs + size_of::<i32>()), "element 2 is not in the section");
        job.barrier()?;
        Ok(theirs)
    })?;
    job.barrier()?;
    assert!(is_refused(theirs), "the section has been detached");
    window.free()
}

/// An ordinary window is one range of memory, so it cannot be made on a section.
fn refuse_window(job: &Job, section: impl Destination<i32>) {
    let error = job.create_in(section, |_| Ok(())).expect_err("a section has gaps");
    assert!(error.to_string().contains("cannot create a window on a section"), "{error}");
    if job.rank() == Rank(0) {
        println!("refused, as it should be: {error}");
    }
}

fn main() -> Result<()> {
    let job = transom::join()?;
    let filled = [-1, 2, -1, 4, -1, 6, -1, 8, -1, 10];

    let (odd, mut array) = (Datatype::of::<i32>().vector(5, 1, 2)?, ONE_TO_TEN);
    put_and_get(&job, shaped(&array, &odd))?;
    attach(&job, shaped(&mut array, &odd))?;
    assert_eq!(array, filled);
    refuse_window(&job, shaped(&mut array, &odd));

    #[cfg(feature = "ndarray")]
    {
        use ndarray::{arr1, s};
        use transom::Section;

        let mut array = arr1(&ONE_TO_TEN);
        put_and_get(&job, Section::of(array.slice(s![..;2]))?)?;
        attach(&job, Section::of_mut(array.slice_mut(s![..;2]))?)?;
        assert_eq!(array, arr1(&filled));
        refuse_window(&job, Section::of_mut(array.slice_mut(s![..;2]))?);
    }

    job.barrier()?;
    if job.rank() == Rank(0) {
        println!("ok: sections move and expose exactly their own elements");
    }
    Ok(())
}
