//! Windows whose memory comes and goes.

use std::ops::Deref;

use bytemuck::Pod;

use super::{View, Window};
use crate::raw::{self, Attached, Flavor, Local, Part};
use crate::{Destination, Group, Result};

/// A [`Window`] that starts with no memory. Its displacements are addresses, in bytes, which the
/// owner must tell the origins.
///
/// Only the owner knows what is attached, so an access to anything else fails at the call that
/// completes it, with [`NotAttached`](crate::ErrorKind::NotAttached).
#[derive(Debug)]
pub struct DynamicWindow<T>(Window<T>);

impl Group {
    /// Collective. A [`DynamicWindow`].
    pub fn dynamic_window<T: Pod>(&self) -> Result<DynamicWindow<T>> {
        // SAFETY: there is no memory yet.
        unsafe { Window::new(self, Flavor::Dynamic) }.map(DynamicWindow)
    }
}

/// Detaches when dropped.
#[derive(Debug)]
struct Guard<'w>(&'w raw::Window, Attached);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // Fails only for a window that is not dynamic.
        let _ = self.0.detach(std::mem::take(&mut self.1));
    }
}

/// A `Vec` that is attached to a [`DynamicWindow`] until this is dropped.
#[derive(Debug)]
pub struct Attachment<'w, T> {
    /// Declared first, so that it detaches before the memory is freed.
    _guard: Guard<'w>,
    memory: Vec<T>,
}

impl<T: Pod> DynamicWindow<T> {
    /// Gives the window a name, which this rank's errors will use.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self(self.0.named(name))
    }

    /// Exposes `memory`. It is a local call.
    pub fn attach(&self, mut memory: Vec<T>) -> Result<Attachment<'_, T>> {
        let bytes = Local::bytes(memory.as_mut_ptr().cast(), size_of_val(&memory[..]));
        // SAFETY: the attachment keeps the memory until it has detached; forgetting it leaks both.
        let attached = unsafe { self.raw.attach(bytes)? };
        Ok(Attachment { _guard: Guard(&self.raw, attached), memory })
    }

    /// Exposes exactly the elements of borrowed `memory`, which may be a section, while `body`
    /// runs. `body` is given the address from which its layout counts.
    pub fn attach_in<R>(
        &self,
        mut memory: impl Destination<T>,
        body: impl FnOnce(usize) -> Result<R>,
    ) -> Result<R> {
        let memory = memory.destination(None).map_err(|error| self.raw.fail(error))?.side;
        // SAFETY: the memory is borrowed until the guard has detached it.
        let _guard = Guard(&self.raw, unsafe { self.raw.attach(memory)? });
        body(memory.base.addr())
    }

    /// Collective. As [`Window::free`].
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}

impl<T> Deref for DynamicWindow<T> {
    type Target = Window<T>;

    fn deref(&self) -> &Window<T> {
        &self.0
    }
}

impl<T: Pod> Attachment<'_, T> {
    /// The displacement of the first element.
    pub fn address(&self) -> usize {
        self.memory.as_ptr().addr()
    }

    /// The elements.
    pub fn view(&self) -> View<'_, T> {
        let base = std::ptr::with_exposed_provenance_mut(self.address());
        // SAFETY: `attach` exposed the memory, which lives while `self` is borrowed.
        unsafe { View::of(Part { base, size: self.memory.len() * size_of::<T>(), unit: 1 }) }
    }

    /// Withdraws the memory, and gives it back.
    pub fn detach(self) -> Vec<T> {
        self.memory
    }
}
