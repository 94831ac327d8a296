//! Asks the host how a datatype was constructed, and repeats the construction.

use std::ffi::c_int;

use bytemuck::cast_slice;
use smallvec::SmallVec;
use transom::{Datatype, Order};

use super::{Type, darray};
use crate::abi::Combiner;
use crate::failure::Class;
use crate::layer::Layer;
use crate::{Abi, Handle, Outcome, host};

/// A list that is usually short.
pub(super) type Few<T> = SmallVec<T, 8>;

fn zeros<T: Clone + Default>(len: usize) -> Few<T> {
    std::iter::repeat_n(T::default(), len).collect()
}

/// A constructor and its arguments.
pub(super) struct Contents<'a> {
    layer: &'a Layer,
    pub combiner: Combiner,
    /// The arguments that are numbers, in order, whatever their C types.
    pub numbers: Few<isize>,
    /// The arguments that are datatypes. We hold a reference to each that is derived.
    pub parts: Few<Handle>,
}

/// The combiner, and the numbers of integers, addresses, large counts and datatypes.
fn envelope(layer: &Layer, handle: Handle) -> Outcome<(Combiner, [usize; 4])> {
    let (mut code, mut lens) = (0, [0; 4]);
    if layer.datatypes.large_counts {
        let [integers, addresses, counts, types] = &mut lens;
        host::type_get_envelope_c(handle, integers, addresses, counts, types, &mut code)?;
    } else {
        let [mut integers, mut addresses, mut types] = [0; 3];
        host::type_get_envelope(handle, &mut integers, &mut addresses, &mut types, &mut code)?;
        lens = [integers, addresses, 0, types].map(|len| len as usize);
    }
    // What is newer than our list is `MPI_Type_get_value_index`, whose types are predefined.
    Ok((layer.abi.combiner(code).unwrap_or(Combiner::Named), lens))
}

impl Combiner {
    fn is_predefined(self) -> bool {
        matches!(self, Self::Named | Self::F90Real | Self::F90Complex | Self::F90Integer)
    }
}

impl<'a> Contents<'a> {
    pub fn of(layer: &'a Layer, handle: Handle) -> Outcome<Self> {
        let (combiner, [i, a, c, t]) = envelope(layer, handle)?;
        let mut contents = Self { layer, combiner, numbers: Few::new(), parts: Few::new() };
        if combiner == Combiner::Named {
            return Ok(contents);
        }
        let (mut integers, mut types): (Few<c_int>, Few<usize>) = (zeros(i), zeros(t));
        let (mut addresses, mut counts): (Few<isize>, Few<isize>) = (zeros(a), zeros(c));
        let to = (integers.as_mut_ptr(), addresses.as_mut_ptr(), types.as_mut_ptr());
        // SAFETY: each list is as long as is stated.
        unsafe {
            if layer.datatypes.large_counts {
                host::type_get_contents_c(
                    handle,
                    i,
                    a,
                    c,
                    t,
                    to.0,
                    to.1,
                    counts.as_mut_ptr(),
                    to.2,
                )?;
            } else {
                host::type_get_contents(
                    handle, i as c_int, a as c_int, t as c_int, to.0, to.1, to.2,
                )?;
            }
        }
        // SAFETY: the host gave the handles, packed at its own width.
        let part = |nth: usize| unsafe {
            match layer.abi.pointers {
                true => Handle::new(types[nth]),
                false => Handle::new(cast_slice::<_, c_int>(&types)[nth]),
            }
        };
        contents.parts.extend((0..t).map(part));
        let before_counts = match combiner {
            Combiner::Subarray => 1,
            Combiner::Darray => 3,
            _ => 0,
        };
        contents.numbers.reserve(i + a + c);
        contents.numbers.extend(integers.iter().map(|&integer| integer as isize));
        contents.numbers.insert_from_slice_copy(before_counts, &counts);
        contents.numbers.extend(addresses);
        Ok(contents)
    }

    pub fn is_predefined(&self) -> bool {
        self.combiner.is_predefined()
    }

    /// Those of `parts` that bring any data.
    pub fn filled<'p>(&self, parts: &[&'p Type]) -> impl Iterator<Item = &'p Type> {
        let used = |nth: usize| self.combiner != Combiner::Struct || self.numbers[1 + nth] > 0;
        let filled = move |&(nth, part): &(usize, &Type)| used(nth) && part.map.size() > 0;
        parts.iter().copied().enumerate().filter(filled).map(|(_, part)| part)
    }

    /// The derived datatype, where `part` gives each of those that it is made from.
    pub fn build<'p>(&self, abi: &Abi, part: impl Fn(usize) -> &'p Datatype) -> Outcome<Datatype> {
        let (signed, sizes) = (&*self.numbers, cast_slice::<_, usize>(&self.numbers));
        let n = sizes.first().copied().unwrap_or(0);
        let order = |code| if code == abi.order_c { Order::C } else { Order::Fortran };
        Ok(match self.combiner {
            Combiner::Dup => part(0).clone(),
            Combiner::Contiguous => part(0).contiguous(n)?,
            Combiner::Vector => part(0).vector(n, sizes[1], signed[2])?,
            Combiner::Hvector => part(0).hvector(n, sizes[1], signed[2])?,
            Combiner::Indexed => part(0).indexed(&sizes[1..=n], &signed[1 + n..])?,
            Combiner::Hindexed => part(0).hindexed(&sizes[1..=n], &signed[1 + n..])?,
            Combiner::IndexedBlock => part(0).indexed_block(sizes[1], &signed[2..])?,
            Combiner::HindexedBlock => part(0).hindexed_block(sizes[1], &signed[2..])?,
            Combiner::Resized => part(0).resized(signed[0], signed[1])?,
            Combiner::Struct => {
                let field = |nth| (sizes[1 + nth], signed[1 + n + nth], part(nth));
                Datatype::structure(&(0..n).map(field).collect::<Few<_>>())?
            }
            Combiner::Subarray => {
                let list = |nth: usize| &sizes[1 + nth * n..][..n];
                part(0).subarray(list(0), list(1), list(2), order(signed[1 + 3 * n]))?
            }
            Combiner::Darray => {
                let (rank, n) = (sizes[1], sizes[2]);
                let lists = [0, 1, 2, 3].map(|nth| &signed[3 + nth * n..][..n]);
                darray::build(abi, part(0), rank, lists, order(signed[3 + 4 * n]))?
            }
            other => return Err(Class::Type.because(format_args!("{other:?} is not derived"))),
        })
    }
}

impl Drop for Contents<'_> {
    fn drop(&mut self) {
        for part in &mut self.parts {
            let predefined = Type::known(*part).map_or_else(
                || envelope(self.layer, *part).map_or(true, |(made, _)| made.is_predefined()),
                |known| known.predefined,
            );
            if !predefined {
                // The host has raised any error.
                let _ = host::type_free(part);
            }
        }
    }
}
