//! A node's part in forming a job: it finds the coordinator, announces its ranks and rails,
//! and starts its engine.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::Span;
use transom_core::Rank;
use transom_proto::local::Done;
use transom_proto::peer::envelope::Body;
use transom_proto::peer::{Arrive, Attach, Inventory, Survey};
use transom_proto::{Cause, Refusal, split_root};

use super::{Applicant, Command, Job, Place};
use crate::coordinator::{self, Origin, already_whole, exited_early};
use crate::devices::{self, Port};
use crate::link::{Link, Wire};
use crate::state::{HANDSHAKE_TIMEOUT, State, Tag};

/// How often the root may hang up in the handshake, as one that is just ending does, before
/// that is put down to its key.
const MAX_REBUFFS: u32 = 4;

impl Job {
    /// Forms the job over `uplink`, whose `far` end goes to the coordinator once it is found.
    pub(super) async fn form(
        &mut self,
        mut uplink: Link,
        far: Link,
    ) -> Result<(Place, Link), Refusal> {
        match self.negotiate(&mut uplink, far).await {
            Ok(place) => Ok((place, uplink)),
            Err(refusal) => {
                uplink.send(Body::Abort(refusal.clone()));
                Err(refusal)
            }
        }
    }

    async fn negotiate(&mut self, uplink: &mut Link, far: Link) -> Result<Place, Refusal> {
        let survey = self.gather(uplink, far).await?;
        let ip = self.state.fixed_ip().or(survey.address.parse().ok());
        let ip = ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let ports = self.ports(ip, !survey.address.is_empty()).await?;
        uplink.send(Body::Inventory(Inventory {
            instance: self.state.instance,
            address: SocketAddr::new(ip, self.state.regroup_port).to_string(),
            rails: ports.iter().map(Port::describe).collect(),
            name: self.state.config.node_name.clone(),
        }));

        let Body::Table(table) = self.hear(uplink).await? else { return Err(out_of_turn()) };
        let place = Place::build(self, table, ports).await?;
        uplink.send(Body::Ready(Done {}));
        let Body::Start(_) = self.hear(uplink).await? else { return Err(out_of_turn()) };
        Ok(place)
    }

    /// Announces ranks as they join, until the coordinator has them all.
    async fn gather(&mut self, uplink: &mut Link, far: Link) -> Result<Survey, Refusal> {
        let (state, tag) = (self.state.clone(), self.tag);
        let root = self.terms.root.clone();
        let root_is_here = root.is_empty() || split_root(&root) == split_root(&state.address());
        let (failed, mut dial_failed) = watch::channel(false);
        // On a task of its own, since a handshake that is cut short is logged at the other end.
        let dial = dial_root(state.clone(), root, tag, failed);
        let mut dialling = pin!(async { tokio::spawn(dial).await });
        let mut far = Some(far);
        loop {
            // A node may be unable to reach itself by the name that the others use. But it
            // tries first, in case another node has a rank 0 too.
            let has_rank_0 = *dial_failed.borrow() && self.applicants.contains_key(&Rank(0));
            let has_all = self.applicants.len() >= self.terms.size as usize;
            if (root_is_here || has_rank_0 || has_all)
                && let Some(far) = far.take()
            {
                coordinator::attach(&state, tag, far, Origin::Local);
            }
            tokio::select! {
                biased;
                Some(command) = self.inbox.recv() => match command {
                    Command::Join(applicant) => self.announce(applicant, uplink)?,
                    Command::Status(asker) => self.tell_forming(asker),
                    _ => {}
                },
                body = uplink.rx.recv() => {
                    let Body::Survey(survey) = heard(body)? else { return Err(out_of_turn()) };
                    return Ok(survey);
                }
                rank = death(self.applicants.values_mut()) => return Err(exited_early(rank)),
                Ok(()) = dial_failed.changed() => {}
                wire = &mut dialling, if far.is_some() => {
                    let wire = wire.map_err(|error| Refusal::new(Cause::Resources, error))?;
                    let (wire, far) = (wire?, far.take().expect("checked by the guard"));
                    if wire.peer.instance == state.instance {
                        coordinator::attach(&state, tag, far, Origin::Local);
                    } else {
                        tokio::spawn(wire.carry(state.clone(), far));
                    }
                }
            }
        }
    }

    fn announce(&mut self, applicant: Applicant, uplink: &Link) -> Result<(), Refusal> {
        let (rank, size) = (applicant.join.rank, applicant.join.size);
        uplink.send(Body::Arrive(Arrive { rank, size, fabric: applicant.join.fabric.clone() }));
        let Some(first) = self.applicants.insert(Rank(rank), applicant) else { return Ok(()) };
        let refusal = coordinator::duplicate(rank);
        let _ = first.reply.send(Err(refusal.clone()));
        Err(refusal)
    }

    /// The coordinator's next message, in a job that has all its ranks.
    async fn hear(&mut self, uplink: &mut Link) -> Result<Body, Refusal> {
        loop {
            tokio::select! {
                biased;
                body = uplink.rx.recv() => return heard(body),
                Some(command) = self.inbox.recv() => match command {
                    Command::Join(late) => drop(late.reply.send(Err(already_whole()))),
                    Command::Status(asker) => self.tell_forming(asker),
                    other => self.postponed.push_back(other),
                },
            }
        }
    }

    /// The rails on offer. A job of one node needs none, but a fabric that it names must exist.
    async fn ports(&self, ip: IpAddr, several_nodes: bool) -> Result<Vec<Port>, Refusal> {
        let (devices, asked) = (self.state.config.devices.clone(), self.fabric);
        if !several_nodes && asked.is_none() {
            return Ok(Vec::new());
        }
        let ports = off_thread(move || devices::survey(&*devices, asked, ip)).await;
        ports.map_err(|refusal| self.blame(refusal))
    }

    /// Says on which node a refusal arose, since every rank of the job will read it.
    pub(super) fn blame(&self, refusal: Refusal) -> Refusal {
        let rank = self.applicants.keys().next().copied().unwrap_or_default();
        let reason = format!("on the node of rank {rank}, {}", refusal.reason);
        Refusal { reason, ..refusal }
    }
}

/// Runs work that may block, so that other jobs are served meanwhile.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let span = Span::current();
    let outcome = tokio::task::spawn_blocking(move || span.in_scope(work)).await;
    outcome.map_err(|error| Refusal::new(Cause::Resources, error))?
}

/// The rank of an applicant whose connection has ended.
fn death<'a>(applicants: impl Iterator<Item = &'a mut Applicant>) -> impl Future<Output = u32> {
    let mut applicants: Vec<_> = applicants.collect();
    poll_fn(move |context| {
        let mut all = applicants.iter_mut();
        let dead = all.find_map(|a| a.reply.poll_closed(context).is_ready().then_some(a.join.rank));
        dead.map_or(Poll::Pending, Poll::Ready)
    })
}

fn heard(body: Option<Body>) -> Result<Body, Refusal> {
    match body {
        Some(Body::Abort(refusal)) => Err(refusal),
        Some(body) => Ok(body),
        None => {
            Err(Refusal::new(Cause::Lost, "the agent of rank 0 was lost before the job started"))
        }
    }
}

fn out_of_turn() -> Refusal {
    Refusal::new(Cause::Invalid, "the agent of rank 0 broke the protocol")
}

/// Connects to the job's root, which may not have started yet. A root that names no port
/// listens on the same one as this agent. It stops trying once nobody watches `failed`.
async fn dial_root(
    state: Arc<State>,
    root: String,
    tag: Tag,
    failed: watch::Sender<bool>,
) -> Result<Wire, Refusal> {
    let (host, port) = split_root(&root);
    let address = (host, port.unwrap_or(state.listen.port()));
    let give_up = Instant::now() + state.config.join_timeout;
    let (mut pause, mut rebuffs) = (Duration::from_millis(5), 0);
    let advice = loop {
        let dial = Wire::dial(&state, address, Attach { job: tag.into(), rejoin: None });
        let error = match timeout(HANDSHAKE_TIMEOUT.min(state.config.join_timeout), dial).await {
            Ok(Ok(wire)) => return Ok(wire),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        failed.send_replace(true);
        match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => rebuffs += 1,
            ErrorKind::InvalidData => break error.to_string(),
            _ => {}
        }
        if rebuffs == MAX_REBUFFS {
            break "it does not accept this agent's key; give all system agents the same key-file, \
                   or all ranks of private agents the same TRANSOM_SECRET"
                .into();
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
        if Instant::now() >= give_up || failed.is_closed() {
            let waited = state.config.join_timeout;
            break format!("{error}, for {waited:?}; check that rank 0 started, and TRANSOM_ROOT");
        }
    };
    let (host, port) = address;
    let reason = format!("cannot reach the agent of rank 0 at {host:?}, port {port}: {advice}");
    Err(Refusal::new(Cause::Unreachable, reason))
}
