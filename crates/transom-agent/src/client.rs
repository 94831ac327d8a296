//! Serves one connection to the agent's socket.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use prost::Message;
use rustix::process::geteuid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::timeout;
use transom_core::SegmentId;
use transom_proto::frame::{MAX_FDS, Reader, Writer, malformed};
use transom_proto::local::{self, reply, request};
use transom_proto::{Cause, Refusal, Versions};

use crate::coordinator;
use crate::job::{self, Seat};
use crate::quota::Resource;
use crate::state::{HANDSHAKE_TIMEOUT, Stage, State};

const MAX_REQUEST: usize = 16 << 10;

/// A reply, and the descriptors that go with it.
type Answer = (reply::Body, Vec<Arc<OwnedFd>>);

struct Channel {
    stream: UnixStream,
    reader: Reader,
    /// The process behind the socket, once it has told us.
    process: Option<AsyncFd<OwnedFd>>,
}

impl Channel {
    /// The next message. Cancelling this loses nothing.
    async fn read<M: Message + Default>(&mut self) -> io::Result<(M, Vec<OwnedFd>)> {
        let Self { stream, reader, process } = self;
        let exit = async { process.as_ref()?.readable().await.ok() };
        tokio::select! {
            biased;
            message = stream.async_io(Interest::READABLE, || reader.read(&*stream)) => message,
            Some(_) = exit => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    async fn write(&self, message: &impl Message, fds: &[Arc<OwnedFd>]) -> io::Result<()> {
        let fds: Vec<_> = fds.iter().map(|fd| fd.as_fd()).collect();
        let mut writer = Writer::new(message, &fds);
        self.stream.async_io(Interest::WRITABLE, || writer.write(&self.stream)).await
    }
}

struct Client {
    state: Arc<State>,
    uid: u32,
    /// 0 if the process is outside the agent's pid namespace.
    pid: u32,
    seat: Option<Seat>,
}

pub(crate) async fn serve(state: Arc<State>, stream: UnixStream, _open: watch::Receiver<()>) {
    let Ok(credentials) = stream.peer_cred() else { return };
    let mut channel = Channel { stream, reader: Reader::new(MAX_REQUEST, 1), process: None };
    let pid = credentials.pid().unwrap_or(0) as u32;
    let mut client = Client { state, uid: credentials.uid(), pid, seat: None };
    let Err(error) = client.converse(&mut channel).await else { return };
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
        let who = format!("{pid} of user {}", client.uid);
        client.state.metrics.dropped("client", &who, &error);
    }
}

impl Client {
    async fn converse(&mut self, channel: &mut Channel) -> io::Result<()> {
        let admitted = if self.state.private && self.uid != geteuid().as_raw() {
            Err(Refusal::new(Cause::Invalid, "this private agent belongs to another user"))
        } else {
            self.state.ledger.charge(self.uid, Resource::Connections, 1)
        };
        let refusal = admitted.as_ref().err().inspect(|r| self.state.metrics.refused(r)).cloned();
        let versions = Some(Versions::OURS);
        let welcome = local::Welcome { versions, address: self.state.address(), refusal };
        channel.write(&welcome, &[]).await?;
        let Ok(_connection) = admitted else { return Ok(()) };
        let (hello, _) = timeout(HANDSHAKE_TIMEOUT, channel.read::<local::Hello>()).await??;
        Versions::agree(hello.versions).map_err(malformed)?;

        loop {
            let evicted = async {
                self.seat.as_mut()?.evicted().await;
                Some(())
            };
            let (request, mut fds) = tokio::select! {
                request = channel.read::<local::Request>() => request?,
                Some(()) = evicted => return Ok(()),
            };
            // A draining agent stays until this has its reply.
            let _busy = self.state.work.subscribe();
            let body = request.body.ok_or_else(|| malformed("a request of an unknown kind"))?;
            if matches!(body, request::Body::Join(_)) && self.seat.is_none() {
                // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
                let watch = |fd| unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
                channel.process = fds.pop().map(watch).transpose()?;
            }
            // A rank's death must not wait for a slow request of its own.
            let outcome = tokio::select! {
                biased;
                outcome = self.handle(body, fds.pop()) => outcome,
                early = channel.read::<local::Request>() => {
                    return early.and(Err(malformed("a request before the last one's reply")));
                }
            };
            let (body, fds) = outcome.unwrap_or_else(|refusal| {
                self.state.metrics.refused(&refusal);
                (reply::Body::Refusal(refusal), Vec::new())
            });
            channel.write(&local::Reply { body: Some(body) }, &fds).await?;
        }
    }

    async fn handle(
        &mut self,
        body: request::Body,
        fd: Option<OwnedFd>,
    ) -> Result<Answer, Refusal> {
        let done = |fds| Ok((reply::Body::Done(local::Done {}), fds));
        match body {
            request::Body::Join(_) if self.seat.is_some() => {
                Err(invalid("this session has already joined a job"))
            }
            request::Body::Join(join) => {
                let seat =
                    self.seat.insert(job::join(&self.state, self.uid, self.pid, join).await?);
                let place = seat.place();
                Ok((reply::Body::Joined(place.joined.clone()), place.descriptors.to_vec()))
            }
            request::Body::Share(_) => {
                let fd = fd.ok_or_else(|| invalid("no descriptor came with the segment"))?;
                let (segment, keys) = self.seat()?.place().segments.share(fd).await?;
                let keys =
                    keys.iter().map(|at| local::Key { addr: at.addr, key: at.key }).collect();
                Ok((reply::Body::Shared(local::Shared { segment: segment.0, keys }), Vec::new()))
            }
            request::Body::Fetch(fetch) if fetch.segments.len() > MAX_FDS => {
                Err(invalid(format!("one request fetches at most {MAX_FDS} segments")))
            }
            request::Body::Fetch(fetch) => {
                let segments = &self.seat()?.place().segments;
                let fds = fetch.segments.iter().map(|&id| segments.fetch(SegmentId(id)));
                done(fds.collect::<Result<_, _>>()?)
            }
            request::Body::Release(release) => {
                self.seat()?.place().segments.release(SegmentId(release.segment)).await?;
                done(Vec::new())
            }
            request::Body::Leave(leave) => {
                if let Some(ended) = self.seat.take().map(Seat::leave).filter(|_| leave.linger) {
                    let _ = timeout(self.state.config.node_timeout, ended).await;
                }
                done(Vec::new())
            }
            request::Body::Absent(join) => {
                match coordinator::absent(&self.state, self.state.tag(self.uid, &join), join.rank) {
                    Some(rank) => Ok((reply::Body::FirstLost(rank), Vec::new())),
                    None => done(Vec::new()),
                }
            }
            request::Body::Upgrade(_) => done(self.hand_over()?),
            request::Body::Status(_) => {
                Ok((reply::Body::Jobs(job::list(&self.state, self.uid).await), Vec::new()))
            }
        }
    }

    fn seat(&self) -> Result<&Seat, Refusal> {
        self.seat.as_ref().ok_or_else(|| invalid("this session has not joined a job"))
    }

    fn hand_over(&self) -> Result<Vec<Arc<OwnedFd>>, Refusal> {
        let owner = geteuid().as_raw();
        if self.state.private || ![owner, 0].contains(&self.uid) {
            return Err(invalid(format!("only a system agent of user {owner} may take over")));
        }
        let mut sockets = self.state.sockets.lock();
        let fds = sockets.as_ref().ok_or_else(|| self.state.draining())?.duplicate();
        let fds = fds.map_err(|error| Refusal::new(Cause::Resources, error))?;
        *sockets = None;
        self.state.advance(Stage::Replaced);
        self.state.coordinators.abort_forming(&self.state.draining());
        Ok(fds.into_iter().map(Arc::new).collect())
    }
}

fn invalid(reason: impl ToString) -> Refusal {
    Refusal::new(Cause::Invalid, reason)
}
