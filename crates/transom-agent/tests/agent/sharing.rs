//! Segments, quotas and traffic counts.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::thread;

use rustix::process::Uid;
use transom_agent::{Config, Quotas};
use transom_core::{Keys, Kind, Path, SegmentId};
use transom_proto::{Cause, Session, SessionError, Ticket};
use transom_shm::Segment;

use crate::cluster::*;

fn share(member: &Member, len: usize, text: &[u8]) -> Result<(SegmentId, Keys), SessionError> {
    let (segment, fd) = Segment::create("test", len).unwrap();
    segment.write(0, text).unwrap();
    member.session.share(fd.as_fd())
}

#[test]
fn neighbours_fetch_any_number_of_segments_in_order_and_one_node_pins_none() {
    let [agent] = agents();
    let [owner, neighbour] = job([&agent; 2]);
    let ids: Vec<_> = (0..200).map(|byte| share(&owner, 4096, &[byte]).unwrap().0).collect();
    let first_bytes = neighbour.session.fetch(&ids).unwrap().into_iter().map(|fd| {
        let mut byte = [0];
        Segment::map(fd.as_fd()).unwrap().read(0, &mut byte).unwrap();
        byte[0]
    });
    assert!(first_bytes.eq(0..200));
    assert_eq!((held(&agent, "segments"), held(&agent, "pinned-bytes")), (200, 0));
}

#[test]
fn a_released_segment_and_another_jobs_cannot_be_fetched() {
    let [agent] = agents();
    let ([owner], [outsider]) = (job([&agent]), job([&agent]));
    let (id, _) = share(&owner, 4096, b"").unwrap();
    assert_refused(outsider.session.fetch(&[id]), Cause::Invalid, "no segment");
    assert_refused(outsider.session.release(id), Cause::Invalid, "no segment");
    let unjoined = Session::connect(agent.socket()).unwrap();
    assert_refused(unjoined.fetch(&[id]), Cause::Invalid, "not joined");
    owner.session.release(id).unwrap();
    assert_refused(owner.session.fetch(&[id]), Cause::Invalid, "no segment");
    assert_ne!(share(&owner, 4096, b"").unwrap().0, id);
}

#[test]
fn an_unsealed_file_is_refused() {
    let [agent] = agents();
    let [member] = job([&agent]);
    let file = File::open("/dev/zero").unwrap();
    assert_refused(member.session.share(file.as_fd()), Cause::Invalid, "sealed");
    assert_eq!(held(&agent, "segments"), 0);
}

#[test]
fn a_nodes_memory_stays_until_every_nodes_ranks_have_gone() {
    let [a, b] = agents();
    let [stayer, leaver] = job([&a, &b]);
    assert_ne!(share(&leaver, 8192, b"").unwrap().1, Keys::default());
    leaver.session.leave().unwrap();
    eventually(|| held(&b, "connections") == 0);
    assert_eq!(held(&b, "pinned-bytes"), 8192);
    stayer.session.leave().unwrap();
    [a, b].iter().for_each(assert_releases_everything);
}

#[test]
fn each_quota_refuses_with_its_numbers_until_something_is_freed() {
    let quotas =
        Quotas { pinned_bytes: 12288, segments: 2, connections: 2, jobs: 1, ..Quotas::default() };
    let (limited, [other]) = (start(Config { quotas, ..config() }), agents());
    let [member, _peer] = job([&limited, &other]);
    let (big, _) = share(&member, 8192, b"").unwrap();
    let numbers = "needs 8192 more of the agent's pinned-bytes, holds 8192 and may hold 12288";
    assert_refused(share(&member, 8192, b""), Cause::Quota, numbers);
    share(&member, 4096, b"").unwrap();
    assert_refused(share(&member, 1, b""), Cause::Quota, "max-segments");
    member.session.release(big).unwrap();
    share(&member, 8192, b"").unwrap();

    let second = Session::connect(limited.socket()).unwrap();
    assert_refused(second.join(&tickets(&[&limited])[0]), Cause::Quota, "max-jobs");
    assert_refused(Session::connect(limited.socket()), Cause::Quota, "max-connections");
}

#[test]
#[ignore = "needs root"]
fn two_users_share_neither_jobs_nor_quotas_nor_the_right_to_upgrade() {
    fn as_user<T: Send>(uid: u32, work: impl FnOnce() -> T + Send) -> T {
        let switched = || {
            rustix::thread::set_thread_uid(Uid::from_raw(uid)).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(switched).join().unwrap())
    }
    let agent = start(Config { quotas: Quotas { jobs: 1, ..Quotas::default() }, ..config() });
    let ticket = tickets(&[&agent]).remove(0);
    let [alice, bob] = [60_001, 60_002].map(|uid| as_user(uid, || Member::join(&ticket).unwrap()));
    assert_eq!(held(&agent, "jobs"), 2);
    let (id, _) = share(&alice, 4096, b"").unwrap();
    assert_refused(bob.session.fetch(&[id]), Cause::Invalid, "no segment");
    assert_refused(bob.session.take_over(), Cause::Invalid, "user 0");
    let owners = |session: &Session| {
        BTreeSet::from_iter(session.status().unwrap().jobs.iter().map(|job| job.uid))
    };
    assert_eq!(owners(&bob.session), [60_002].into());
    assert_eq!(owners(&Session::connect(agent.socket()).unwrap()), [60_001, 60_002].into());
    let second = Ticket { job: "second".into(), ..ticket };
    assert_refused(as_user(60_001, || Member::join(&second)), Cause::Quota, "user 60001");
}

#[test]
fn traffic_is_summed_by_job_name_escaped_and_kept_after_the_end() {
    let [agent] = agents();
    let labels = r#"{job_name="a\"b\n",kind="put",path="shm"}"#;
    let read = |name: &str| metric(&agent, &format!("transom_{name}_total{labels}"));
    for round in 1..=2 {
        let mut tickets = tickets(&[&agent; 2]);
        tickets.iter_mut().for_each(|ticket| ticket.job = "a\"b\n".into());
        let members: [_; 2] = join(&tickets);
        for (party, member) in members.iter().enumerate() {
            member.board.counters(party).count(Kind::Put, Path::Shm, 100 + party);
        }
        assert_eq!((read("operations"), read("bytes")), (2 * round, 201 * round));
        drop(members);
        assert_releases_everything(&agent);
        assert_eq!((read("operations"), read("bytes")), (2 * round, 201 * round));
    }
}

#[test]
fn only_the_newest_finished_jobs_keep_their_series() {
    let [agent] = agents();
    for number in 0..300 {
        let ticket = Ticket { job: number.to_string(), ..tickets(&[&agent]).remove(0) };
        let member = Member::join(&ticket).unwrap();
        member.board.counters(0).count(Kind::Get, Path::Shm, 8);
    }
    assert_releases_everything(&agent);
    let text = agent.metrics();
    assert_eq!(text.matches("transom_bytes_total{").count(), 256);
    assert!(text.contains(r#"job_name="299""#) && !text.contains(r#"job_name="0""#));
}
