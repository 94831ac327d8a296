//! What agents report of a job, whatever its ranks have written.

use std::os::fd::AsFd;
use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use transom_core::wire::Place;
use transom_core::{Loss, Rank, SegmentId};
use transom_shm::{Segment, Subject, WaitKind, WaitNotice, WindowId, WindowNotice};

use crate::cluster::*;

#[test]
fn nonsense_about_windows_and_locks_is_reported_within_bounds() {
    let [near, far] = agents();
    let [asker, liar] = job([&near, &far]);
    let (segment, fd) = Segment::create("test", 8192).unwrap();
    segment.write(0, &[0x5a; 8192]).unwrap();
    let (shared, _) = liar.session.share(fd.as_fd()).unwrap();

    let offset = prop_oneof![(0..70u64).prop_map(|line| line * 128), any::<u64>()];
    let window = (0..2u32, offset, prop_oneof![0..4u32, any::<u32>()], any::<[u64; 15]>());
    let windows = prop::collection::vec(window, 200);
    let mut runner = TestRunner::deterministic();
    for _ in 0..10 {
        let windows = windows.new_tree(&mut runner).unwrap().current();
        let post = |(wrong, offset, members, noise)| {
            let control = Place { segment: SegmentId(shared.0 + wrong), offset };
            liar.board.notices(0).post_window(WindowNotice {
                control,
                members,
                ..bytemuck::cast(noise)
            })
        };
        let _posted: Vec<_> = windows.into_iter().map(post).collect();
        let job = asker.session.status().unwrap().jobs.remove(0);
        let windows = &job.nodes[1].report.as_ref().unwrap().windows;
        let locks: Vec<_> = windows.iter().flat_map(|window| &window.locks).collect();
        assert_eq!(windows.len(), 128);
        assert!(!locks.is_empty() && locks.iter().all(|lock| lock.sharers.len() <= 2));
    }
}

#[test]
fn a_lost_ranks_wait_is_no_longer_shown_and_its_loss_is_counted() {
    let [near, far] = agents();
    let [survivor, victim] = job([&near, &far]);
    let window = Some(WindowId::default());
    let subject = Subject { kind: WaitKind::Lock, window, peer: Some(Rank(0)), barrier: None };
    let _left_up =
        victim.board.notices(0).post_wait(WaitNotice { subject, time: Duration::from_secs(70) });
    let sleepers = || metric(&far, r#"transom_sleeping_threads{job_name="test",kind="lock"}"#);
    let job = || survivor.session.status().unwrap().jobs.remove(0);
    let processes = || job().nodes.remove(1).report.unwrap().processes;
    assert_eq!((sleepers(), processes()[0].waits[0].peer), (1, Some(0)));

    assert!(processes()[0].waits[0].millis >= 70_000);

    drop(victim);
    assert_eq!(survivor.loss_of(1), Loss::Exited);
    assert_eq!(
        (sleepers(), processes(), job().losses),
        (0, vec![], [(1, Loss::Exited as u32)].into())
    );
    let losses =
        |agent: &_, cause| metric(agent, &format!("transom_losses_total{{cause=\"{cause}\"}}"));
    assert_eq!([&near, &far].map(|agent| losses(agent, "rank_exited")), [0, 1]);
    drop(far);
    eventually(|| losses(&near, "node") == 1);
    assert!(job().nodes[1].report.is_none());
}

#[test]
fn waits_fall_in_their_buckets_and_outlast_the_job() {
    let [agent] = agents();
    let [member] = job([&agent]);
    for micros in [10, 11, 3_000_000] {
        member.board.activity_log(0).waited(WaitKind::Post, Duration::from_micros(micros));
    }
    drop(member);
    assert_releases_everything(&agent);
    let labels = r#"job_name="test",kind="post""#;
    let bucket =
        |le| metric(&agent, &format!("transom_wait_seconds_bucket{{{labels},le=\"{le}\"}}"));
    assert_eq!(["0.000003", "0.00001", "0.00003", "1", "+Inf"].map(bucket), [0, 1, 2, 2, 3]);
    assert!(agent.metrics().contains(&format!("transom_wait_seconds_sum{{{labels}}} 3.000021\n")));
}
