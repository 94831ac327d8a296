//! Allocates from segments that the agent knows, and maps those of other ranks.
//!
//! Small blocks share arenas; a large one has a segment to itself. A segment goes when its last
//! block does, except each rank's first arena, so that making and freeing a small window needs
//! no system call.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use transom_core::wire::Place;
use transom_core::{Keys, SegmentId};
use transom_proto::Session;
use transom_shm::Segment;

use super::FreeList;
use super::headroom::{Headroom, headroom};
use crate::{ErrorKind, Result};

const ARENA: usize = 1 << 20;
/// Memory is allocated this much at a time, with a look at the limits before each step.
const STEP: usize = 8 << 20;

/// A byte of some rank's memory, in the form that goes to other ranks.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Published {
    pub place: Place,
    /// Not 0 if the segment lasts as long as the job.
    lasting: u32,
    /// The segment's first byte, for other nodes.
    pub keys: Keys,
}

/// A segment of this job on this node, mapped here.
pub(crate) struct Mapping {
    pub segment: Arc<Segment>,
    start: Published,
    /// Where this process made it: what is free, and whom to tell when it goes.
    owned: Option<(Mutex<FreeList>, Option<Arc<Session>>)>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some((_, Some(session))) = &self.owned {
            // Fails only once the job is over, and the agent has released everything.
            let _ = session.release(self.start.place.segment);
        }
    }
}

/// A byte of a mapping.
#[derive(Clone)]
pub(crate) struct Pointer {
    pub mapping: Arc<Mapping>,
    pub offset: usize,
}

impl Pointer {
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.segment.as_ptr().wrapping_add(self.offset)
    }

    /// The place `bytes` from here.
    pub fn place(&self, bytes: isize) -> Place {
        Place { offset: self.offset.wrapping_add_signed(bytes) as u64, ..self.mapping.start.place }
    }

    pub fn publish(&self) -> Published {
        Published { place: self.place(0), ..self.mapping.start }
    }
}

/// Zeroed memory, aligned to 128 bytes, that other ranks on the node can map and devices can
/// reach. Made by [`Group::allocate_block`](crate::Group::allocate_block).
pub struct Block {
    pub(crate) start: Pointer,
    len: usize,
}

impl Block {
    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some((free, _)) = &self.start.mapping.owned {
            free.lock().give(self.start.offset, self.len);
        }
    }
}

#[derive(Default)]
struct Tables {
    arenas: Vec<Weak<Mapping>>,
    by_id: FxHashMap<SegmentId, Weak<Mapping>>,
    by_address: BTreeMap<usize, Weak<Mapping>>,
    lasting: Vec<Arc<Mapping>>,
    /// How many segments have been entered, which names them where there is no agent.
    entered: u32,
    /// The size of `by_id` at which to sweep out the dead.
    sweep_at: usize,
}

impl Tables {
    fn enter(&mut self, mapping: Mapping) -> Arc<Mapping> {
        if self.by_id.len() >= self.sweep_at {
            self.arenas.retain(|arena| arena.strong_count() > 0);
            self.by_id.retain(|_, mapping| mapping.strong_count() > 0);
            self.sweep_at = 2 * self.by_id.len() + 16;
        }
        let (mapping, entered) = (Arc::new(mapping), self.entered + 1);
        let start = mapping.segment.as_ptr().addr();
        // Whatever was listed at these addresses has been unmapped.
        self.by_address.extract_if(start..start + mapping.segment.size(), |_, _| true).count();
        self.by_address.insert(start, Arc::downgrade(&mapping));
        self.by_id.insert(mapping.start.place.segment, Arc::downgrade(&mapping));
        self.lasting.extend((mapping.start.lasting != 0).then(|| mapping.clone()));
        self.entered = entered;
        mapping
    }

    fn get(&self, id: SegmentId) -> Option<Arc<Mapping>> {
        self.by_id.get(&id)?.upgrade()
    }
}

/// This process's share of the job's memory on this node.
pub(crate) struct Heap {
    session: Option<Arc<Session>>,
    /// The job's ranks on this node, all of which may be allocating at once.
    locals: usize,
    tables: Mutex<Tables>,
}

impl Heap {
    pub fn new(session: Option<Arc<Session>>, locals: usize) -> Self {
        Self { session, locals, tables: Mutex::default() }
    }

    pub fn allocate(&self, len: usize) -> Result<Block> {
        let take = |mapping: Arc<Mapping>| {
            let offset = mapping.owned.as_ref()?.0.lock().take(len)?;
            Some(Block { start: Pointer { mapping, offset }, len })
        };
        if len > ARENA / 4 {
            return Ok(take(self.grow(len, false)?).expect("a new segment is free"));
        }
        let arenas = self.tables.lock().arenas.clone();
        if let Some(block) = arenas.iter().filter_map(Weak::upgrade).find_map(take) {
            // SAFETY: the block has `len` bytes, and nobody else knows of it yet.
            unsafe { block.as_ptr().write_bytes(0, len) };
            return Ok(block);
        }
        let arena = self.grow(ARENA, arenas.is_empty())?;
        let block = take(arena.clone()).expect("a new arena is free");
        self.tables.lock().arenas.push(Arc::downgrade(&arena));
        Ok(block)
    }

    fn grow(&self, len: usize, lasting: bool) -> Result<Arc<Mapping>> {
        self.check_headroom(len, len)?;
        let (segment, fd) = Segment::create("transom", len)?;
        for done in (0..len).step_by(STEP) {
            if done > 0 {
                self.check_headroom(len, len - done)?;
            }
            segment.populate(done, STEP.min(len - done))?;
        }
        let shared = self.session.as_ref().map(|session| session.share(fd.as_fd())).transpose()?;
        let mut tables = self.tables.lock();
        let (id, keys) = shared.unwrap_or((SegmentId(tables.entered), Keys::default()));
        let place = Place { segment: id, offset: 0 };
        Ok(tables.enter(Mapping {
            segment: Arc::new(segment),
            start: Published { place, lasting: lasting.into(), keys },
            owned: Some((Mutex::new(FreeList::new(len)), self.session.clone())),
        }))
    }

    /// Refuses unless there is room for the `rest` of an allocation, beside a step of every
    /// other rank's.
    fn check_headroom(&self, requested: usize, rest: usize) -> Result<()> {
        let margin = (self.locals * STEP.min(requested)) as u64;
        match headroom(Path::new("/")) {
            Some(Headroom { bytes, limit }) if bytes.saturating_sub(margin) < rest as u64 => {
                let available = bytes.saturating_sub(margin) + (requested - rest) as u64;
                Err(ErrorKind::MemoryLimit { requested: requested as u64, available, limit }.into())
            }
            _ => Ok(()),
        }
    }

    /// Where `base` is, if one mapping holds all of `span` around it.
    pub fn find(&self, base: *const u8, span: Range<isize>) -> Option<Pointer> {
        let low = base.addr().checked_add_signed(span.start)?;
        let mapping = self.tables.lock().by_address.range(..=low).next_back()?.1.upgrade()?;
        let start = mapping.segment.as_ptr().addr();
        mapping.segment.range(low - start, span.len())?;
        Some(Pointer { offset: base.addr().wrapping_sub(start), mapping })
    }

    /// Maps what ranks on this node have published, unless it is mapped already. Returns what must
    /// be kept for it to stay so.
    pub fn hold(
        &self,
        published: impl IntoIterator<Item = Published>,
    ) -> Result<Vec<Arc<Mapping>>> {
        let (mut tables, mut held, mut missing) = (self.tables.lock(), Vec::new(), BTreeMap::new());
        for start in published {
            let id = start.place.segment;
            if start.lasting != 0 && tables.by_id.contains_key(&id) {
                continue;
            }
            match tables.get(id) {
                Some(mapping) => held.push(mapping),
                None => _ = missing.insert(id, start),
            }
        }
        if let Some(session) = self.session.as_ref().filter(|_| !missing.is_empty()) {
            let fds = session.fetch(&missing.keys().copied().collect::<Vec<_>>())?;
            for ((id, start), fd) in missing.into_iter().zip(fds) {
                let segment = Arc::new(Segment::map(fd.as_fd())?);
                let start = Published { place: Place { segment: id, offset: 0 }, ..start };
                held.push(tables.enter(Mapping { segment, start, owned: None }));
            }
        }
        Ok(held)
    }

    /// Where something is that [`Heap::hold`] keeps mapped.
    pub fn held(&self, start: Published) -> Pointer {
        let mapping = self.tables.lock().get(start.place.segment).expect("the caller holds it");
        Pointer { mapping, offset: start.place.offset as usize }
    }

    /// Maps one thing that a rank on this node has published.
    pub fn open(&self, start: Published) -> Result<Pointer> {
        let _held = self.hold([start])?;
        Ok(self.held(start))
    }
}
