//! Makes and frees windows. Both are collective, and a failure on one rank is a failure on all.

use std::iter::once;
use std::ptr;

use bytemuck::Zeroable;
use transom_core::Rank;
use transom_core::wire::{BindWindow, Tag, Unbind};
use transom_shm::{Control, Exposure, Memory};

use super::Local;
use super::target::{Description, Targets, Traits};
use super::window::{Holdings, Window};
use crate::group::Call;
use crate::memory::Pointer;
use crate::{Error, Group, Result};

/// Where a window's memory comes from. All ranks must choose alike, but for the sizes.
#[derive(Clone, Copy, Debug)]
pub enum Flavor<'a> {
    /// This many new, zeroed bytes, which the other ranks on the node can load and store.
    Allocate(usize),
    /// The same, with the parts of each node's ranks one after another in rank order.
    AllocateContiguous(usize),
    /// The caller's memory, which must be contiguous. Other ranks reach it directly if it is in
    /// a [`Block`](super::Block), and otherwise through this process.
    Create(Local<'a>),
    /// The same, always through this process, so that nothing can reach the memory after even a
    /// failed free.
    Lend(Local<'a>),
    /// None until some is attached.
    Dynamic,
}

/// This rank's memory.
struct Own {
    base: *mut u8,
    len: usize,
    mapped: Option<Pointer>,
}

impl Own {
    fn mapped(start: Pointer, len: usize) -> Self {
        Self { base: start.as_ptr(), len, mapped: Some(start) }
    }

    fn new(group: &Group, flavor: Flavor<'_>, holdings: &mut Holdings) -> Result<Self> {
        let heap = &group.runtime().heap;
        match flavor {
            Flavor::Allocate(len) => {
                holdings.blocks.push(heap.allocate(len)?);
                Ok(Self::mapped(holdings.blocks[0].start.clone(), len))
            }
            Flavor::AllocateContiguous(len) => Self::contiguous(group, len, holdings),
            Flavor::Create(Local { base, layout, .. })
            | Flavor::Lend(Local { base, layout, .. }) => {
                let (len, span) = (layout.size(), layout.span());
                if len > 0 && layout.as_run().is_none() {
                    return Err(Error::invalid(format!(
                        "cannot create a window on a section: its {len} bytes are spread over {}; \
                         create it on the whole array, or attach the section to a dynamic window",
                        span.len()
                    )));
                }
                let base = base.wrapping_offset(span.start);
                let shareable = matches!(flavor, Flavor::Create(_));
                let mapped = heap.find(base, 0..len as isize).filter(|_| shareable);
                Ok(Self { base, len, mapped })
            }
            Flavor::Dynamic => Ok(Self { base: ptr::null_mut(), len: 0, mapped: None }),
        }
    }

    /// The node's first rank allocates for all of them.
    fn contiguous(group: &Group, len: usize, holdings: &mut Holdings) -> Result<Self> {
        let (here, heap) = (group.team().among(group.neighbours()), &group.runtime().heap);
        let lens = here.gather(len)?;
        let sum = |lens: &[usize]| lens.iter().fold(0, |sum, len| len.saturating_add(sum));
        let block = (here.rank == Rank(0)).then(|| heap.allocate(sum(&lens))).transpose();
        let block = group.team().agree(block)?;
        let start = here.follow(block.as_ref().map(|block| block.start.publish()))?;
        holdings.blocks.extend(block);
        let mut start = heap.open(start.expect("the first rank has allocated"))?;
        start.offset += sum(&lens[..here.rank.index()]);
        Ok(Self::mapped(start, len))
    }

    /// Gives the memory a control block, and describes the two.
    fn describe(
        &self,
        group: &Group,
        unit: usize,
        dynamic: bool,
        holdings: &mut Holdings,
    ) -> Result<Description> {
        if unit == 0 {
            return Err(Error::invalid("a window's displacement unit must not be 0"));
        }
        let control = group.runtime().heap.allocate(Control::size(group.size()))?;
        let mut traits = if self.mapped.is_some() { Traits::MAPPED } else { Traits::PRIVATE };
        traits.set(Traits::RECALLS, transom_shm::can_recall_leases());
        let description = Description {
            number: group.runtime().serial(),
            traits,
            len: self.len,
            unit: if dynamic { 1 } else { unit },
            control: control.start.publish(),
            memory: self.mapped.as_ref().map_or(Zeroable::zeroed(), Pointer::publish),
        };
        holdings.blocks.push(control);
        Ok(description)
    }
}

impl Window {
    /// Collective. Makes a window in which displacements at this rank count `unit` bytes.
    ///
    /// # Safety
    ///
    /// Memory of the caller's must be valid for reads and writes of any bytes, from any thread,
    /// until the window has been freed.
    pub unsafe fn new(group: &Group, flavor: Flavor<'_>, unit: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::with_terms(group, flavor, unit, false) }
    }

    /// [`Window::new`], where all ranks must also agree whether it is a
    /// [`FenceWindow`](crate::FenceWindow).
    pub(crate) unsafe fn with_terms(
        group: &Group,
        flavor: Flavor<'_>,
        unit: usize,
        lends_slices: bool,
    ) -> Result<Self> {
        let runtime = group.runtime();
        let dynamic = matches!(flavor, Flavor::Dynamic);
        let contiguous = matches!(flavor, Flavor::AllocateContiguous(_));
        let terms = (dynamic, contiguous, lends_slices, runtime.check_races);
        let turn = group.meet(Call::CreateWindow.tag(terms))?;
        let (mut holdings, index, mut window) =
            (Holdings::default(), group.next_window(&turn), None);
        let prepared = Own::new(group, flavor, &mut holdings)
            .and_then(|own| Ok((own.describe(group, unit, dynamic, &mut holdings)?, own)));
        let description = prepared.as_ref().ok().map(|own| own.0);
        let listed = group.list(&turn, description, Description::shared_with, &mut holdings.blocks);
        let opened = prepared.and_then(|(description, own)| {
            // Without a list some rank has failed, and all are about to hear why.
            let Some(descriptions) = listed? else { return Ok(()) };
            let near = group.neighbours().iter().map(|&rank| descriptions.get(rank));
            let starts = near.flat_map(|part| once(part.control).chain(part.mapped()));
            holdings.mappings = runtime.heap.hold(starts)?;
            let all = descriptions.summary().traits;
            let one_node = group.neighbours().len() == group.size();
            let window = window.insert(Self {
                targets: Targets::new(group.size()),
                counters: runtime.counters.clone(),
                board: runtime.board.clone(),
                runtime: runtime.clone(),
                group: group.clone(),
                paired: all.contains(Traits::MAPPED) && Self::can_pair(group),
                has_own_cores: group.runtime().board.ranks().len() <= transom_shm::cores(),
                leases: one_node && all.contains(Traits::RECALLS),
                odd_fences: (one_node
                    && !(dynamic || runtime.check_races)
                    && all.contains(Traits::PRIVATE))
                .then(|| false.into()),
                me: runtime.rank,
                cut_short: false.into(),
                locked_all: false.into(),
                description,
                descriptions,
                index,
                dynamic,
                lends_slices,
                epochs: Default::default(),
                exposed_to: Default::default(),
                exposed: false.into(),
                probe: Default::default(),
                name: Default::default(),
                notice: Default::default(),
                holdings: None,
            });
            window.make_target(group.rank(), Some(own.base));
            // SAFETY: the caller's promise.
            unsafe { window.expose(&own) }
        });
        if let Err(error) = group.agree(turn, opened) {
            window.iter_mut().for_each(Self::withdraw);
            if error.is_loss() {
                runtime.quarantine.lock().push(Box::new(holdings));
            }
            return Err(error);
        }
        let mut window = window.expect("no rank failed");
        window.holdings = Some(holdings);
        window.post_notice();
        Ok(window)
    }

    /// This rank's number for the window.
    pub(super) fn number(&self) -> u32 {
        self.description.number
    }

    /// Whether other processes reach this rank's part without its help.
    pub(crate) fn is_mapped(&self) -> bool {
        self.description.mapped().is_some()
    }

    fn spans_nodes(&self) -> bool {
        self.group.neighbours().len() < self.group.size()
    }

    /// Lets the agent and the inbox serve this rank's part.
    ///
    /// # Safety
    ///
    /// As for [`Window::new`].
    unsafe fn expose(&self, own: &Own) -> Result<()> {
        let Description { number, control, memory, .. } = self.description;
        let serves = !self.is_mapped() || self.group.neighbours().len() > 1;
        if serves {
            let memory = match self.dynamic {
                true => Memory::Attached(Default::default()),
                false => Memory::Range { base: own.base, len: own.len },
            };
            // SAFETY: the caller vouches for the memory until `withdraw` drops the exposure.
            let exposure = unsafe { Exposure::new(self.own_control().clone(), memory) };
            self.runtime.endpoint.lock().inbox.served.exposures.insert(number, exposure);
        }
        self.forget_claims();
        if serves || self.runtime.check_races {
            self.runtime.start_service()?;
        }
        if !self.spans_nodes() {
            return Ok(());
        }
        self.runtime.bind(bytemuck::bytes_of(&BindWindow {
            tag: Tag::BindWindow as u32,
            window: number,
            members: self.group.size() as u32,
            mapped: self.is_mapped().into(),
            control: control.place,
            memory: memory.place,
            len: own.len as u64,
        }))
    }

    /// Undoes [`Window::expose`], and closes the window's streams.
    fn withdraw(&mut self) {
        let (number, probe) = (self.number(), self.probe.get_mut().take());
        let mut endpoint = self.runtime.endpoint.lock();
        endpoint.inbox.served.exposures.remove(&number);
        endpoint.inbox.served.mailbox.ledgers.remove(&number);
        let streams = self.targets.streams().chain(probe);
        streams.for_each(|(_, stream)| endpoint.outbound.close(stream));
        drop(endpoint);
        if self.spans_nodes() {
            let unbind = Unbind { tag: Tag::UnbindWindow as u64, id: number.into() };
            // Fails only if the agent is gone, and then it serves nothing.
            let _ = self.runtime.bind(bytemuck::bytes_of(&unbind));
        }
    }

    /// Collective. Completes this rank's operations and releases the window, once every rank
    /// has called it. Until then other ranks can still use this rank's part.
    ///
    /// Epochs that are still open are ended first; [`Window::check_idle`] tells if there are any.
    pub fn free(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        let Some(holdings) = self.holdings.take() else { return Ok(()) };
        if std::thread::panicking() {
            // Waiting for ranks that know nothing of the panic could take for ever.
            self.runtime.leave(false);
        }
        let finished = self.end_epochs();
        self.own_control().close();
        self.board.notify(self.own_control().watchers());
        let met = self.group.meet(Call::FreeWindow.on_window(self.index, false)).map(drop);
        self.withdraw();
        if met.is_err() {
            self.runtime.quarantine.lock().push(Box::new(holdings));
        }
        met.map_err(|error| self.fail(error)).and(finished)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // Any other rank that is alive gets the same error.
        let _ = self.release();
    }
}
