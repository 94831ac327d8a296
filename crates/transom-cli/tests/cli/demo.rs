//! `transom demo`

use crate::process::{Outcome, transom};

const PASSED: &str = "OK: all 57344 cells equal a serial run's, bit for bit\n";
/// What 4 ranks send in 10 steps: each a face of 14 whole rows, and one of 32 rows apart.
const CONTIGUOUS: u64 = 4 * 10 * 14 * 34 * 8;
const STRIDED: u64 = 4 * 10 * 32 * 32 * 8;

/// The output of a run that passes its check.
#[track_caller]
fn passing(arguments: &str, check: &str) -> String {
    let outcome = Outcome::of(transom(arguments).env("TRANSOM_CHECK", check));
    assert!(outcome.code == Some(0) && outcome.out.ends_with(PASSED), "{outcome:#?}");
    outcome.out
}

/// The name and the bytes in each row of the table of paths.
fn carried(output: &str) -> Vec<(&str, u64)> {
    let rows = output.lines().skip_while(|line| !line.starts_with("path "));
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>())
        .filter_map(|words| Some((words[0], words[2].parse().ok()?)))
        .filter(|&(name, _)| name != "OK:")
        .collect()
}

#[test]
fn with_no_arguments_it_shows_progress_and_a_picture_in_plain_lines() {
    let output = passing("demo", "");
    let lines = |start: &str| output.lines().filter(|line| line.starts_with(start)).count();
    assert!(output.contains("4 ranks (2 x 2) on 1 node\n"), "{output}");
    assert_eq!((lines("step "), lines("step 100/100"), lines("|")), (4, 1, 14), "{output}");
    assert!(output.contains('@') && !output.contains(['\r', '\x1b']), "{output}");
    assert_eq!(carried(&output), [("shm", 10 * (CONTIGUOUS + STRIDED))]);
}

#[test]
fn tcp_carries_the_faces_between_nodes() {
    let output = passing("demo -n 4 --nodes 2 --fabric tcp --steps 10", "");
    assert_eq!(carried(&output), [("shm", STRIDED), ("tcp", CONTIGUOUS)]);
}

#[test]
fn uneven_blocks_give_the_same_bits_and_no_race() {
    for layout in ["-n 1", "-n 3", "-n 6 --nodes 2", "-n 9 --nodes 2"] {
        passing(&format!("demo {layout} --fabric tcp --steps 20"), "races");
    }
}

#[test]
fn under_a_launcher_it_joins_that_job() {
    let output = passing("run -n 2 transom demo --steps 5", "");
    assert_eq!(output.matches("2 ranks (2 x 1) on 1 node").count(), 1, "{output}");
}

#[test]
fn one_missing_exchange_fails_the_check() {
    let outcome = Outcome::of(&mut transom("demo --steps 10 --skip-exchange 10"));
    assert!(outcome.code == Some(1) && outcome.out.contains("\nFAILED: "), "{outcome:#?}");
}

mod rdma {
    use super::*;

    #[test]
    #[ignore = "needs RDMA devices: run tests/lab/run"]
    fn rdma_writes_carry_the_contiguous_faces_in_place() {
        let output = passing("demo -n 4 --nodes 2 --fabric verbs", "");
        assert_eq!(carried(&output), [("shm", 10 * STRIDED), ("rdma", 10 * CONTIGUOUS)]);
    }
}
