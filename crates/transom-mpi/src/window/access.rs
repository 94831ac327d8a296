//! The operations. Where both sides are the same count of one contiguous type, which is most of
//! the time, they are inlined down to transom's bounds check and copy.

use std::ffi::c_int;

use transom::raw::{Layout, Local, Remote, Ticket};
use transom::{Op, Rank, Scalar};

use super::Window;
use crate::datatypes::{self, Element, Type};
use crate::failure::{Class, required};
use crate::{Handle, Outcome, RawHandle, requests};

/// Nothing can be at an address below this, so a buffer there is a mistake and not `MPI_BOTTOM`.
const FIRST_ADDRESS: isize = 4096;

/// A buffer of the program's: its address, count and datatype.
#[derive(Clone, Copy)]
pub struct Data(pub *mut u8, pub isize, pub Handle);

/// Some of a target's memory: its rank, displacement, count and datatype.
#[derive(Clone, Copy)]
pub struct Target(pub c_int, pub isize, pub isize, pub Handle);

/// Both sides of an operation, and the basic type of both if they have one.
type Sides = (Local<'static>, Remote<'static>, Option<Element>);

/// The sides, if they are plain bytes and nothing about them needs a closer look.
#[inline(always)]
fn plain(Data(base, count, of): Data, Target(rank, at, same_count, same): Target) -> Option<Sides> {
    if of != same || count != same_count || (count | at | rank as isize) < 0 || base.is_null() {
        return None;
    }
    let known = Type::known(of).filter(|known| known.dense_size() != 0)?;
    let layout = Layout::bytes(known.dense_size().checked_mul(count.cast_unsigned())?);
    let remote =
        Remote { rank: Rank(rank.cast_unsigned()), displacement: at.cast_unsigned(), layout };
    Some((Local { base, layout, lasting: true }, remote, known.element))
}

/// The scalar for `op` to work on.
#[inline(always)]
fn operand(op: Op, element: Option<Element>) -> Outcome<Scalar> {
    match element {
        Some(Element { opaque: true, scalar }) if !matches!(op, Op::Replace | Op::NoOp) => {
            let size = scalar.size();
            Err(Class::Op
                .because(format!("transom has no {op} for this basic type of {size} bytes")))
        }
        Some(Element { scalar, .. }) => Ok(scalar),
        None => {
            Err(Class::Type.because("the datatypes must all be made of the same one basic type"))
        }
    }
}

#[inline(always)]
fn check_buffer(base: *const u8, layout: Layout<'_>) -> Outcome {
    if base.is_null() && layout.size() > 0 && layout.span().start < FIRST_ADDRESS {
        return Err(Class::Buffer.because("a buffer is a null pointer"));
    }
    Ok(())
}

impl Window {
    #[inline(always)]
    fn local(
        &self,
        Data(base, count, of): Data,
        reducing: bool,
    ) -> Outcome<(Local<'static>, &Type)> {
        let of = Type::of(self.layer, of)?;
        let layout = of.layout(count, reducing)?;
        check_buffer(base, layout).map(|()| (Local { base, layout, lasting: true }, of))
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn place(&self, rank: c_int, at: isize) -> Outcome<Option<(Rank, usize)>> {
        let negative = |_| Class::Disp.because(format!("the displacement, {at}, is negative"));
        self.rank(rank)?.map(|rank| Ok((rank, at.try_into().map_err(negative)?))).transpose()
    }

    /// `None` if there is nothing to do.
    #[inline(always)]
    fn sides(
        &self,
        data: Data,
        Target(rank, at, count, of): Target,
        reducing: bool,
    ) -> Outcome<Option<Sides>> {
        let Some((rank, displacement)) = self.place(rank, at)? else { return Ok(None) };
        let ((local, ours), theirs) = (self.local(data, reducing)?, Type::of(self.layer, of)?);
        let remote = Remote { rank, displacement, layout: theirs.layout(count, reducing)? };
        let element = match local.layout.size() {
            0 => theirs.element.or(Some(Element { scalar: Scalar::Byte, opaque: true })),
            _ => theirs.element.filter(|_| ours.element == theirs.element),
        };
        Ok(Some((local, remote, element)))
    }

    #[inline(always)]
    fn transfer(
        &self,
        data: Data,
        target: Target,
        reducing: bool,
        issue: impl Fn(Sides) -> Outcome<Ticket>,
    ) -> Outcome<Ticket> {
        #[inline(never)]
        fn apart<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if let Some(sides) = plain(data, target) {
            return issue(sides);
        }
        apart(move || self.sides(data, target, reducing)?.map_or(Ok(Ticket::DONE), issue))
    }

    /// `MPI_Put`.
    ///
    /// # Safety
    ///
    /// As in MPI, for this and the other operations: buffers must be valid, and left alone, until
    /// the operation is complete.
    #[inline(always)]
    pub unsafe fn put(&self, from: Data, to: Target) -> Outcome<Ticket> {
        // SAFETY: the caller's promise.
        self.transfer(
            from,
            to,
            false,
            #[inline(always)]
            |(from, to, _)| Ok(unsafe { self.raw.put(from, to) }?),
        )
    }

    /// `MPI_Get`.
    ///
    /// # Safety
    ///
    /// As for [`Window::put`].
    #[inline(always)]
    pub unsafe fn get(&self, into: Data, from: Target) -> Outcome<Ticket> {
        // SAFETY: the caller's promise.
        self.transfer(
            into,
            from,
            false,
            #[inline(always)]
            |(into, from, _)| Ok(unsafe { self.raw.get(into, from) }?),
        )
    }

    /// `MPI_Accumulate`.
    ///
    /// # Safety
    ///
    /// As for [`Window::put`].
    #[inline(always)]
    pub unsafe fn accumulate(&self, from: Data, to: Target, op: Handle) -> Outcome<Ticket> {
        let op = datatypes::op(op)?;
        if op == Op::NoOp {
            return Err(Class::Op.because("MPI_NO_OP is only for calls that fetch"));
        }
        self.transfer(
            from,
            to,
            true,
            #[inline(always)]
            move |(from, to, element)| {
                // SAFETY: the caller's promise.
                Ok(unsafe { self.raw.accumulate(op, operand(op, element)?, from, to) }?)
            },
        )
    }

    /// `MPI_Get_accumulate`.
    ///
    /// # Safety
    ///
    /// As for [`Window::put`].
    pub unsafe fn get_accumulate(
        &self,
        from: Data,
        into: Data,
        at: Target,
        op: Handle,
    ) -> Outcome<Ticket> {
        let op = datatypes::op(op)?;
        let Some((into, at, element)) = self.sides(into, at, true)? else {
            return Ok(Ticket::DONE);
        };
        let (from, element) = if op == Op::NoOp {
            (into, element)
        } else {
            let (from, of) = self.local(from, true)?;
            (from, element.filter(|_| of.element == element || from.layout.size() == 0))
        };
        // SAFETY: the caller's promise.
        Ok(unsafe { self.raw.get_accumulate(op, operand(op, element)?, from, into, at) }?)
    }

    /// The scalar of a call on one element.
    #[inline(always)]
    fn single(&self, op: Op, of: Handle, buffers: &[*const u8]) -> Outcome<Scalar> {
        let of = Type::of(self.layer, of)?;
        buffers.iter().try_for_each(|&buffer| check_buffer(buffer, Layout::bytes(1)))?;
        let scalar = operand(op, of.element)?;
        if !of.predefined && of.dense_size() != scalar.size() {
            return Err(Class::Type.because("the datatype must be a predefined one"));
        }
        Ok(scalar)
    }

    /// `MPI_Fetch_and_op`.
    ///
    /// # Safety
    ///
    /// As for [`Window::put`].
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        (from, into): (*const u8, *mut u8),
        of: Handle,
        (rank, at): (c_int, isize),
        op: Handle,
    ) -> Outcome<Ticket> {
        let (op, Some(place)) = (datatypes::op(op)?, self.place(rank, at)?) else {
            return Ok(Ticket::DONE);
        };
        let scalar = self.single(op, of, &[if op == Op::NoOp { into } else { from }, into])?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.raw.fetch_and_op(op, scalar, from, into, place) }?)
    }

    /// `MPI_Compare_and_swap`.
    ///
    /// # Safety
    ///
    /// As for [`Window::put`].
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        (new, expected, into): (*const u8, *const u8, *mut u8),
        of: Handle,
        (rank, at): (c_int, isize),
    ) -> Outcome<Ticket> {
        let Some(place) = self.place(rank, at)? else { return Ok(Ticket::DONE) };
        let scalar = self.single(Op::Replace, of, &[new, expected, into])?;
        if Op::LogicalAnd.check(scalar).is_err() {
            let why = format!("only integers, logicals and bytes can be compared, not {scalar}");
            return Err(Class::Type.because(why));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.raw.compare_and_swap(scalar, [expected, new], into, place) }?)
    }

    /// Issues an operation, and gives the program a request for it.
    #[inline(always)]
    pub fn request<H: RawHandle>(
        &'static self,
        request: Option<&mut H>,
        issue: impl FnOnce() -> Outcome<Ticket>,
    ) -> Outcome {
        let request = required(request, "request")?;
        *request = H::narrow(requests::start(self, issue()?)?);
        Ok(())
    }
}
