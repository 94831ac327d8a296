//! A plan as bytes, in little-endian 64-bit words.
//!
//! ```text
//! plan  = node* (EMPTY | ROOT piece) extent
//! node  = LOOP piece | INDEXED body n offset*n | RAGGED n offset*n length*n | SEQUENCE n piece*n
//! piece = offset count stride body
//! body  = length 0 | 0 number of an earlier node
//! ```
//!
//! A shared node is written once. No size or bound is sent, so none can be forged, and
//! decoding takes time and memory in proportion to the bytes.

use std::collections::HashMap;
use std::sync::Arc;

use super::node::{Body, Kind, Node, Piece};
use super::{DatatypeError, Plan};

const EMPTY: usize = 0;
const ROOT: usize = 1;
const LOOP: usize = 2;
const INDEXED: usize = 3;
const RAGGED: usize = 4;
const SEQUENCE: usize = 5;

const WORD: usize = 8;
const PIECE_WORDS: usize = 5;

impl Plan {
    /// Appends the plan to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut writer = Writer { out, numbers: HashMap::new() };
        if self.piece().is_empty() {
            writer.words(&[EMPTY]);
        } else {
            writer.define(&self.piece().body);
            writer.words(&[ROOT]);
            writer.piece(self.piece());
        }
        writer.words(&[self.extent().cast_unsigned()]);
    }

    /// The plan that [`encode`](Self::encode) wrote as exactly `bytes`, under a new id.
    /// The bytes need not be trusted.
    pub fn decode(bytes: &[u8]) -> Result<Self, DatatypeError> {
        let mut reader = Reader { bytes, at: 0, nodes: Vec::new() };
        let piece = loop {
            match reader.word()? {
                EMPTY => break Piece::run(0, 0),
                ROOT => break reader.piece()?,
                tag => reader.node(tag)?,
            }
        };
        let extent = reader.word()?.cast_signed();
        if reader.at != bytes.len() {
            return Err(reader.malformed("bytes follow its end"));
        }
        Self::new(piece, extent)
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    numbers: HashMap<*const Node, usize>,
}

impl Writer<'_> {
    fn words(&mut self, words: &[usize]) {
        self.out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    fn body(&mut self, body: &Body) {
        match body {
            Body::Run(len) => self.words(&[*len, 0]),
            Body::Node(node) => self.words(&[0, self.numbers[&Arc::as_ptr(node)]]),
        }
    }

    fn piece(&mut self, piece: &Piece) {
        self.words(&[piece.offset.cast_unsigned(), piece.count, piece.stride.cast_unsigned()]);
        self.body(&piece.body);
    }

    /// Writes the nodes of `body` that are not yet written, children first.
    fn define(&mut self, body: &Body) {
        let Body::Node(node) = body else { return };
        if self.numbers.contains_key(&Arc::as_ptr(node)) {
            return;
        }
        match &node.kind {
            Kind::Loop(piece) => {
                self.define(&piece.body);
                self.words(&[LOOP]);
                self.piece(piece);
            }
            Kind::Indexed { offsets, body } => {
                self.define(body);
                self.words(&[INDEXED]);
                self.body(body);
                self.words(&[offsets.len()]);
                self.words(bytemuck::cast_slice(offsets));
            }
            Kind::Ragged { offsets, starts } => {
                self.words(&[RAGGED, offsets.len()]);
                self.words(bytemuck::cast_slice(offsets));
                starts.windows(2).for_each(|run| self.words(&[run[1] - run[0]]));
            }
            Kind::Sequence { pieces, .. } => {
                pieces.iter().for_each(|piece| self.define(&piece.body));
                self.words(&[SEQUENCE, pieces.len()]);
                pieces.iter().for_each(|piece| self.piece(piece));
            }
        }
        self.numbers.insert(Arc::as_ptr(node), self.numbers.len());
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    nodes: Vec<Body>,
}

impl<'a> Reader<'a> {
    fn malformed(&self, reason: &'static str) -> DatatypeError {
        DatatypeError::Malformed { at: self.at, reason }
    }

    fn peek(&self, words: usize) -> Result<&'a [[u8; WORD]], DatatypeError> {
        let rest = self.bytes[self.at..].as_chunks().0;
        rest.get(..words).ok_or_else(|| self.malformed("it is cut short"))
    }

    fn word(&mut self) -> Result<usize, DatatypeError> {
        let word = usize::from_le_bytes(self.peek(1)?[0]);
        self.at += WORD;
        Ok(word)
    }

    fn list<T>(
        &mut self,
        count: usize,
        read: fn([u8; WORD]) -> T,
    ) -> Result<Vec<T>, DatatypeError> {
        let list = self.peek(count)?.iter().copied().map(read).collect();
        self.at += count * WORD;
        Ok(list)
    }

    fn count(&mut self) -> Result<usize, DatatypeError> {
        match self.word()? {
            0 => Err(self.malformed("a count is zero")),
            count => Ok(count),
        }
    }

    /// The length of a list whose entries, of `words` each, are all there.
    fn entries(&mut self, words: usize) -> Result<usize, DatatypeError> {
        let count = self.count()?;
        DatatypeError::check_blocks(count)?;
        self.peek(count * words).map(|_| count)
    }

    fn body(&mut self) -> Result<Body, DatatypeError> {
        let body = match (self.word()?, self.word()?) {
            (0, number) => self.nodes.get(number).cloned(),
            (len, 0) => Some(Body::Run(len)),
            _ => None,
        };
        body.ok_or_else(|| self.malformed("a block is neither a run nor an earlier node"))
    }

    fn piece(&mut self) -> Result<Piece, DatatypeError> {
        let (offset, count) = (self.word()?.cast_signed(), self.count()?);
        Ok(Piece { offset, count, stride: self.word()?.cast_signed(), body: self.body()? })
    }

    fn node(&mut self, tag: usize) -> Result<(), DatatypeError> {
        let node = match tag {
            LOOP => Body::looped(self.piece()?),
            INDEXED => {
                let (body, count) = (self.body()?, self.entries(1)?);
                Body::indexed(self.list(count, isize::from_le_bytes)?, body)
            }
            RAGGED => {
                let count = self.entries(2)?;
                let offsets = self.list(count, isize::from_le_bytes)?;
                let lens = self.list(count, usize::from_le_bytes)?;
                if lens.contains(&0) {
                    return Err(self.malformed("a run is empty"));
                }
                Body::ragged(offsets, &lens)
            }
            SEQUENCE => {
                let count = self.entries(PIECE_WORDS)?;
                Body::sequence((0..count).map(|_| self.piece()).collect::<Result<_, _>>()?)
            }
            _ => Err(self.malformed("a node is of no known kind")),
        };
        self.nodes.push(node?);
        Ok(())
    }
}
