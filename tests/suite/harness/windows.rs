//! Every kind of window, behind one face.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::Mutex;

use transom::{Datatype, Group, Pod, Rank, Result, View, Window, shaped};

/// The most bytes in a window on the stack or in a static.
const ROOM: usize = 16 << 20;

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Allocated,
    Contiguous,
    Registered,
    Heap,
    Stack,
    Static,
    /// On the heap, at an odd address.
    Misaligned,
    Dynamic,
}

/// A zeroed window, named `"cells"`.
pub struct Win<'a, T> {
    window: &'a Window<T>,
    pub memory: Memory,
    /// This rank's elements.
    pub own: View<'a, T>,
    /// For a dynamic window, where each rank's elements start.
    addresses: Vec<usize>,
}

impl<T: Pod> Win<'_, T> {
    /// The displacement of an element of `rank`.
    pub fn at(&self, rank: Rank, index: usize) -> usize {
        self.addresses.get(rank.index()).map_or(index, |start| start + index * size_of::<T>())
    }

    /// Collective. Replaces this rank's elements, while nobody is using the window.
    pub fn fill(&self, value: impl Fn(usize) -> T) -> Result<()> {
        self.group().barrier()?;
        self.own.store_from(0, &(0..self.own.len()).map(value).collect::<Vec<_>>())?;
        self.group().barrier()
    }

    /// Collective. This rank's elements, once every rank has come this far.
    pub fn settled(&self) -> Result<Vec<T>> {
        self.group().barrier()?;
        let values = self.own.to_vec();
        self.group().barrier().map(|()| values)
    }
}

impl<T> Deref for Win<'_, T> {
    type Target = Window<T>;

    fn deref(&self) -> &Window<T> {
        self.window
    }
}

/// Collective. Runs `body` with a window of each kind, of `len` elements on this rank.
pub fn each_window<T: Pod + Send>(
    group: &Group,
    len: usize,
    mut body: impl FnMut(&Win<'_, T>) -> Result<()>,
) -> Result<()> {
    Memory::ALL.into_iter().try_for_each(|memory| memory.window(group, len, &mut body))
}

fn zeroed<T: Pod>(room: &mut [MaybeUninit<u128>], len: usize) -> &mut [T] {
    let bytes = len * size_of::<T>();
    let words = room[..bytes.div_ceil(16)].write_copy_of_slice(&vec![0; bytes.div_ceil(16)]);
    bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(words)[..bytes])
}

#[inline(never)]
fn on_stack<const WORDS: usize, R>(body: impl FnOnce(&mut [MaybeUninit<u128>]) -> R) -> R {
    body(&mut [const { MaybeUninit::uninit() }; WORDS])
}

impl Memory {
    pub const ALL: [Self; 8] = [
        Self::Allocated,
        Self::Contiguous,
        Self::Registered,
        Self::Heap,
        Self::Stack,
        Self::Static,
        Self::Misaligned,
        Self::Dynamic,
    ];

    /// Whether ranks on a node reach each other's parts directly.
    pub fn is_mapped(self) -> bool {
        matches!(self, Self::Allocated | Self::Contiguous | Self::Registered)
    }

    /// Collective. Runs `body` with a window of this kind, and frees it.
    pub fn window<T: Pod + Send>(
        self,
        group: &Group,
        len: usize,
        body: &mut dyn FnMut(&Win<'_, T>) -> Result<()>,
    ) -> Result<()> {
        static STATIC: Mutex<[MaybeUninit<u128>; ROOM / 16]> =
            Mutex::new([MaybeUninit::uninit(); _]);
        println!("{self:?} window of {len} {}", std::any::type_name::<T>());
        let mut run = |window: &Window<T>, own: View<'_, T>, addresses| {
            window.raw().set_name("cells");
            // Freeing the window waits for the other ranks, who may hang for want of this one.
            body(&Win { window, memory: self, own, addresses }).inspect_err(|e| println!("{e}"))
        };
        let mut fixed = |window: &Window<T>| run(window, window.local(), Vec::new());
        let mut borrowed = |room: &mut _| group.create_in(zeroed::<T>(room, len), &mut fixed);
        let (bytes, heap) = (len * size_of::<T>(), |len| vec![T::zeroed(); len]);
        match self {
            Self::Stack if bytes <= 1 << 16 => on_stack::<{ 1 << 12 }, _>(borrowed),
            Self::Stack => on_stack::<{ ROOM / 16 }, _>(borrowed),
            Self::Static => borrowed(&mut *STATIC.lock().unwrap()),
            Self::Allocated => group.allocate(len).and_then(|w| fixed(&w).and(w.free())),
            Self::Contiguous => {
                group.allocate_contiguous(len).and_then(|w| fixed(&w).and(w.free()))
            }
            Self::Registered => {
                group.create(group.buffer(len)?).and_then(|w| fixed(&w).and(w.free().map(drop)))
            }
            Self::Heap => group.create(heap(len)).and_then(|w| fixed(&w).and(w.free().map(drop))),
            Self::Misaligned => {
                let shifted = Datatype::bytes(bytes).hindexed_block(1, &[1])?;
                group.create_in(shaped(&mut heap(len + 1), &shifted), fixed)
            }
            Self::Dynamic => {
                let window = group.dynamic_window()?;
                let part = window.attach(heap(len))?;
                let outcome = run(&window, part.view(), group.gather_values(part.address())?);
                // Others may use the part until they too have finished.
                let finished = group.barrier();
                drop(part);
                outcome.and(finished).and(window.free())
            }
        }
    }
}
