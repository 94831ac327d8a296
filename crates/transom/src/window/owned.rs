//! Windows on memory of the caller's.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::Window;
use crate::raw::{Flavor, Local};
use crate::{Buffer, Destination, Group, Result};

mod sealed {
    pub trait Sealed {}
}

/// Memory that a window can own: a `Vec` or a [`Buffer`].
pub trait Storage<T>: DerefMut<Target = [T]> + Send + 'static + sealed::Sealed {}

impl<T> sealed::Sealed for Vec<T> {}
impl<T> sealed::Sealed for Buffer<T> {}
impl<T: Pod + Send> Storage<T> for Vec<T> {}
impl<T: Pod + Send> Storage<T> for Buffer<T> {}

/// A [`Window`] that owns the memory that it was created on.
#[derive(Debug)]
pub struct OwnedWindow<T: Pod, S: Storage<T>>(Option<(Window<T>, S)>);

impl Group {
    /// Collective. A window on `memory`, which [`OwnedWindow::free`] gives back.
    ///
    /// No other process can map a `Vec`, so operations on it are applied by this one: by any
    /// thread that is waiting in transom, or else by a service thread.
    pub fn create<T: Pod, S: Storage<T>>(&self, mut memory: S) -> Result<OwnedWindow<T, S>> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
        let flavor = Flavor::Create(Local::bytes(bytes.as_mut_ptr(), bytes.len()));
        // SAFETY: the elements do not move with their owner, which is kept until after the free.
        let window = unsafe { Window::new(self, flavor)? };
        Ok(OwnedWindow(Some((window, memory))))
    }

    /// Collective. Runs `body` with a window on borrowed `memory`, which may be on the stack or
    /// static and must be contiguous, and then frees the window.
    pub fn create_in<T: Pod, R>(
        &self,
        mut memory: impl Destination<T>,
        body: impl FnOnce(&Window<T>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the memory is borrowed until the window is freed, here or by unwinding.
        let window = unsafe { Window::new(self, Flavor::Lend(memory.destination(None)?.side))? };
        let (outcome, freed) = (body(&window), window.free());
        outcome.and_then(|value| freed.map(|()| value))
    }
}

impl<T: Pod, S: Storage<T>> OwnedWindow<T, S> {
    /// Gives the window a name, which this rank's errors will use.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.raw.set_name(name);
        self
    }

    /// Collective. As [`Window::free`], and gives the memory back.
    pub fn free(mut self) -> Result<S> {
        release(self.0.take().expect("it is present until the end"))
    }
}

fn release<T: Pod, S: Storage<T>>((window, memory): (Window<T>, S)) -> Result<S> {
    let (runtime, mapped) = (window.group().runtime().clone(), window.raw.is_mapped());
    match window.free() {
        Ok(()) => Ok(memory),
        Err(error) => {
            // Ranks that have mapped the memory may not know that the window is gone.
            runtime.quarantine.lock().extend(mapped.then(|| Box::new(memory) as Box<dyn Send>));
            Err(error)
        }
    }
}

impl<T: Pod, S: Storage<T>> Deref for OwnedWindow<T, S> {
    type Target = Window<T>;

    #[inline]
    fn deref(&self) -> &Window<T> {
        &self.0.as_ref().expect("it is present until the end").0
    }
}

impl<T: Pod, S: Storage<T>> Drop for OwnedWindow<T, S> {
    fn drop(&mut self) {
        // Any other rank that is alive gets the same error.
        let _ = self.0.take().map(release);
    }
}
