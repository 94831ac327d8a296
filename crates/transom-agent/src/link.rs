//! A node's connection to its job's coordinator: a pair of channels, which an encrypted TCP
//! connection extends when the coordinator is elsewhere.
//!
//! A link closes when the other end drops it, breaks the protocol or falls silent. Silence is
//! counted in missed heartbeats rather than read off a clock, so an agent that was itself
//! frozen does not blame its peers when it wakes.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use snow::{HandshakeState, StatelessTransportState};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tracing::{debug, warn};
use transom_proto::Versions;
use transom_proto::frame::malformed;
use transom_proto::peer::envelope::Body;
use transom_proto::peer::{Attach, Envelope, Greeting};

use crate::Key;
use crate::state::{HANDSHAKE_TIMEOUT, State};

const NOISE: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const TAG: usize = 16;
/// The most of an envelope that fits one record.
const PART: usize = u16::MAX as usize - TAG - 1;
/// Room for the table of the largest job.
pub(crate) const MAX_ENVELOPE: usize = 16 << 20;
/// The longest record from a caller that has not yet named its job.
const MAX_GREETING: usize = 512;
/// Heartbeats in one node timeout.
const BEATS: u32 = 8;
const FASTEST_BEAT: Duration = Duration::from_millis(10);

/// One end of a link.
pub(crate) struct Link {
    pub tx: UnboundedSender<Body>,
    pub rx: UnboundedReceiver<Body>,
}

impl Link {
    pub fn pair() -> (Self, Self) {
        let ((a_tx, b_rx), (b_tx, a_rx)) = (unbounded_channel(), unbounded_channel());
        (Self { tx: a_tx, rx: a_rx }, Self { tx: b_tx, rx: b_rx })
    }

    /// A closed link takes no message. Its receiving half is what reports that.
    pub fn send(&self, body: Body) {
        let _ = self.tx.send(body);
    }
}

/// An authenticated connection to another agent.
pub(crate) struct Wire {
    pub stream: TcpStream,
    pub peer: Greeting,
    noise: StatelessTransportState,
    sent: u64,
    received: u64,
}

impl Wire {
    /// Connects to the agent at `address`, on behalf of a job.
    pub async fn dial(
        state: &State,
        address: impl ToSocketAddrs,
        attach: Attach,
    ) -> io::Result<Self> {
        let mut stream = TcpStream::connect(address).await?;
        let mut noise = builder(state.config.key.as_ref())
            .build_initiator()
            .expect("the pattern needs only the key");
        greet(state, &mut stream, &mut noise).await?;
        let peer = hear_greeting(&mut stream, &mut noise).await?;
        let mut wire = Self::new(stream, peer, noise)?;
        let envelope = Envelope { body: Some(Body::Attach(attach)) }.encode_to_vec();
        let record = seal(&wire.noise, &mut wire.sent, &envelope);
        wire.stream.write_all(&record).await?;
        Ok(wire)
    }

    /// Authenticates a caller, and learns which job it calls for. Anyone can replay a first
    /// handshake record, so nothing is believed before the record that follows the handshake.
    pub async fn accept(state: &State, mut stream: TcpStream) -> io::Result<(Self, Attach)> {
        let mut noise = builder(state.config.key.as_ref())
            .build_responder()
            .expect("the pattern needs only the key");
        let peer = hear_greeting(&mut stream, &mut noise).await?;
        greet(state, &mut stream, &mut noise).await?;
        let mut wire = Self::new(stream, peer, noise)?;
        let record = read_record(&mut wire.stream, MAX_GREETING).await?;
        match open(&wire.noise, &mut wire.received, &record, &mut Vec::new())? {
            Some(Body::Attach(attach)) => Ok((wire, attach)),
            _ => Err(malformed("the first message names no job")),
        }
    }

    fn new(stream: TcpStream, peer: Greeting, noise: HandshakeState) -> io::Result<Self> {
        Versions::agree(peer.versions).map_err(malformed)?;
        stream.set_nodelay(true)?;
        let noise = noise.into_stateless_transport_mode().map_err(malformed)?;
        Ok(Self { stream, peer, noise, sent: 0, received: 0 })
    }

    /// Carries `link` until either end closes it.
    pub async fn carry(mut self, state: Arc<State>, link: Link) {
        let _busy = state.work.subscribe();
        let Link { tx, mut rx } = link;
        let address = self.stream.peer_addr().map(|at| at.to_string()).unwrap_or_default();
        let (reader, mut writer) = self.stream.split();
        let patience = state.config.node_timeout;
        let beat = Duration::from_millis(self.peer.heartbeat_millis.into()).max(FASTEST_BEAT);

        let receive = async {
            let (mut reader, mut partial) = (BufReader::new(reader), Vec::new());
            loop {
                let record = patiently(patience, read_record(&mut reader, usize::MAX)).await?;
                if let Some(body) = open(&self.noise, &mut self.received, &record, &mut partial)? {
                    let _ = tx.send(body);
                }
            }
        };
        let send = async {
            loop {
                let envelope = match timeout(beat, rx.recv()).await {
                    Ok(None) => break,
                    Ok(body) => Envelope { body }.encode_to_vec(),
                    Err(_) => Vec::new(),
                };
                let records = seal(&self.noise, &mut self.sent, &envelope);
                patiently(patience, writer.write_all(&records)).await?;
            }
            writer.shutdown().await
        };
        let mut receive = pin!(receive);
        let outcome: io::Result<()> = tokio::select! {
            outcome = &mut receive => outcome,
            // Closing with bytes unread would reset the connection, and lose the last words.
            outcome = send => timeout(HANDSHAKE_TIMEOUT, receive).await.unwrap_or(outcome),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                state.metrics.dropped("peer", &address, &error);
            }
            Err(error) if error.kind() == ErrorKind::TimedOut => warn!("peer {address}: {error}"),
            outcome => debug!("the link to {address} closed: {outcome:?}"),
        }
    }
}

async fn patiently<T>(limit: Duration, io: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let mut io = pin!(io);
    for _ in 0..BEATS {
        if let Ok(outcome) = timeout(limit / BEATS, &mut io).await {
            return outcome;
        }
    }
    Err(io::Error::new(ErrorKind::TimedOut, format!("silent for {limit:?}")))
}

fn builder(key: Option<&Key>) -> snow::Builder<'_> {
    // Agents without a key are on loopback, where only a job's secret keeps others out.
    let key = key.map_or(&[0; 32], |key| &key.0);
    let builder = snow::Builder::new(NOISE.parse().expect("a valid pattern"));
    builder.psk(0, key).expect("the pattern's one key")
}

async fn greet(
    state: &State,
    stream: &mut (impl AsyncWrite + Unpin),
    noise: &mut HandshakeState,
) -> io::Result<()> {
    let heartbeat_millis = (state.config.node_timeout / BEATS).as_millis() as u32;
    let versions = Some(Versions::OURS);
    let greeting = Greeting { versions, instance: state.instance, heartbeat_millis };
    let mut record = [0; MAX_GREETING];
    let len = noise.write_message(&greeting.encode_to_vec(), &mut record).map_err(malformed)?;
    stream.write_all(&[&(len as u16).to_be_bytes(), &record[..len]].concat()).await
}

async fn hear_greeting(stream: &mut TcpStream, noise: &mut HandshakeState) -> io::Result<Greeting> {
    let record = read_record(stream, MAX_GREETING).await?;
    let mut plain = [0; MAX_GREETING];
    let len = noise.read_message(&record, &mut plain);
    let len = len.map_err(|_| malformed("it does not have this agent's key"))?;
    Greeting::decode(&plain[..len]).map_err(malformed)
}

async fn read_record(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let len = usize::from(from.read_u16().await?);
    if len > limit {
        return Err(malformed(format!("a record of {len} bytes is over the limit of {limit}")));
    }
    let mut record = vec![0; len];
    from.read_exact(&mut record).await?;
    Ok(record)
}

/// The records that carry `envelope`, or a heartbeat if it is empty.
fn seal(noise: &StatelessTransportState, nonce: &mut u64, envelope: &[u8]) -> Vec<u8> {
    let count = envelope.len().div_ceil(PART);
    let parts = envelope.chunks(PART).enumerate();
    let parts = parts.map(|(at, part)| [&[u8::from(at + 1 < count)], part].concat());
    let mut records = Vec::new();
    for plain in parts.chain(envelope.is_empty().then(Vec::new)) {
        records.extend(((plain.len() + TAG) as u16).to_be_bytes());
        let start = records.len();
        records.resize(start + plain.len() + TAG, 0);
        noise.write_message(*nonce, &plain, &mut records[start..]).expect("a part fits a record");
        *nonce += 1;
    }
    records
}

/// Adds a record to `partial`, and returns the message if that completes one.
fn open(
    noise: &StatelessTransportState,
    nonce: &mut u64,
    record: &[u8],
    partial: &mut Vec<u8>,
) -> io::Result<Option<Body>> {
    let mut plain = vec![0; record.len()];
    let len = noise.read_message(*nonce, record, &mut plain).map_err(malformed)?;
    *nonce += 1;
    let Some((&more, part)) = plain[..len].split_first() else { return Ok(None) };
    if partial.len() + part.len() > MAX_ENVELOPE {
        return Err(malformed(format!("a message is over the limit of {MAX_ENVELOPE} bytes")));
    }
    partial.extend(part);
    if more != 0 {
        return Ok(None);
    }
    let envelope = Envelope::decode(&*std::mem::take(partial)).map_err(malformed)?;
    envelope.body.ok_or_else(|| malformed("a message of an unknown kind")).map(Some)
}

#[cfg(test)]
mod tests {
    use transom_proto::peer::Signal;

    use super::*;

    fn ends() -> [StatelessTransportState; 2] {
        let mut caller = builder(None).build_initiator().unwrap();
        let mut callee = builder(None).build_responder().unwrap();
        let mut record = [0; MAX_GREETING];
        let len = caller.write_message(&[], &mut record).unwrap();
        callee.read_message(&record[..len], &mut []).unwrap();
        let len = callee.write_message(&[], &mut record).unwrap();
        caller.read_message(&record[..len], &mut []).unwrap();
        [caller, callee].map(|end| end.into_stateless_transport_mode().unwrap())
    }

    async fn round_trip(len: usize, damage: fn(&mut Vec<u8>)) -> io::Result<usize> {
        let ([caller, callee], mut nonce, mut partial) = (ends(), 0, Vec::new());
        let body = Body::Signal(Signal { from: 0, to: 0, bytes: vec![7; len] });
        let mut wire =
            seal(&caller, &mut 0, &Envelope { body: Some(body.clone()) }.encode_to_vec());
        assert!(!wire.windows(16).any(|bytes| bytes == [7; 16]), "it travels in the clear");
        damage(&mut wire);
        let mut wire = &wire[..];
        loop {
            let record = read_record(&mut wire, usize::MAX).await?;
            if let Some(received) = open(&callee, &mut nonce, &record, &mut partial)? {
                assert!(received == body && wire.is_empty());
                return Ok(nonce as usize);
            }
        }
    }

    #[tokio::test]
    async fn a_long_message_spans_records_and_a_changed_or_oversized_one_is_refused() {
        // An envelope adds 8 bytes to a signal of this size.
        for (len, records) in [(0, 1), (PART - 8, 1), (PART - 7, 2), (3 * PART, 4)] {
            assert_eq!(round_trip(len, |_| {}).await.unwrap(), records);
        }
        let changed = round_trip(100, |wire| wire[50] ^= 1).await;
        assert_eq!(changed.unwrap_err().kind(), ErrorKind::InvalidData);
        let oversized = round_trip(MAX_ENVELOPE, |_| {}).await;
        assert!(oversized.unwrap_err().to_string().contains("over the limit"));
    }
}
