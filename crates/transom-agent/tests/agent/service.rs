//! Starting, draining and upgrading.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::thread;

use transom_agent::{Agent, Config, StartError};
use transom_core::Loss;
use transom_proto::Cause;
use transom_shm::Segment;

use crate::cluster::*;

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn with_metrics() -> Agent {
    Agent::bind(Config { metrics: Some("127.0.0.1:0".parse().unwrap()), ..config() }).unwrap()
}

#[test]
fn an_agent_without_a_key_stays_on_loopback() {
    let open = Config { listen: Some("0.0.0.0:0".parse().unwrap()), ..config() };
    assert!(matches!(Agent::bind(open), Err(StartError::NoKey(_))));
    assert!(start(config()).address().starts_with("127.0.0.1:"));
}

#[test]
fn only_a_stale_socket_is_replaced_and_none_is_left_behind() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("agent.sock");
    let at_path = || Config { socket: path.to_str().unwrap().into(), ..config() };
    fs::write(&path, "precious").unwrap();
    assert!(matches!(Agent::bind(at_path()), Err(StartError::Listen { .. })));
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");

    fs::remove_file(&path).unwrap();
    drop(UnixListener::bind(&path).unwrap());
    let agent = start(at_path());
    assert!(matches!(Agent::bind(at_path()), Err(StartError::InUse(_))));
    assert_eq!(job([&agent])[0].joined.nodes.len(), 1);
    drop(agent);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_draining_agent_completes_its_jobs_refuses_new_ones_and_ends() {
    let agent = with_metrics();
    let (http, agent) = (agent.metrics_address().unwrap(), agent.spawn().unwrap());
    let status = |path| get(http, path)[9..12].to_owned();
    assert_eq!(["/healthz", "/readyz", "/"].map(status), ["200", "200", "404"]);
    let half_formed = tickets(&[&agent; 2]);
    let members = thread::scope(|scope| {
        let first = scope.spawn(|| Member::join(&half_formed[0]).unwrap());
        eventually(|| held(&agent, "jobs") == 1);
        agent.drain();
        [Member::join(&half_formed[1]).unwrap(), first.join().unwrap()]
    });
    assert_eq!(["/healthz", "/readyz"].map(status), ["200", "503"]);
    assert_all_refused(&tickets(&[&agent]), Cause::Draining, "shutting down");
    members.iter().for_each(|member| member.session.leave().unwrap());
    eventually(|| agent.has_ended());
}

#[test]
fn an_upgrade_takes_every_socket_while_the_old_agent_finishes_its_jobs() {
    let (old, [root, third]) = (with_metrics(), agents());
    let (http, old) = (old.metrics_address().unwrap(), old.spawn().unwrap());
    let [_first, second, victim] = job([&root, &old, &third]);
    let (socket, listen) = (old.socket().into(), old.address().parse().ok());
    let same = Config { socket, listen, metrics: Some(http), ..config() };
    let new = Agent::take_over(same).unwrap().spawn().unwrap();

    assert_eq!(new.address(), old.address());
    let _fresh = [job([&new, &third]), job([&new, &third])];
    assert_eq!((held(&old, "jobs"), held(&new, "jobs")), (1, 2));
    assert!(get(http, "/metrics").contains("transom_resources_held{resource=\"jobs\"} 2"));

    // The old agent still serves its rank, and can still become the coordinator.
    second.session.share(Segment::create("test", 4096).unwrap().1.as_fd()).unwrap();
    drop(root);
    victim.loss_of(0);
    drop(victim);
    assert_eq!(second.loss_of(2), Loss::Exited);
    second.session.leave().unwrap();
    eventually(|| old.has_ended());
    assert_eq!(job([&new])[0].joined.nodes.len(), 1);
}
