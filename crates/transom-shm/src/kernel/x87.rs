//! Arithmetic on C's `long double`, for which Rust has no type.

use std::arch::asm;
use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

/// An x87 number and its six bytes of padding, which a result takes from its left operand.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ComplexLongDouble {
    pub re: LongDouble,
    pub im: LongDouble,
}

impl ComplexLongDouble {
    pub fn new(re: LongDouble, im: LongDouble) -> Self {
        Self { re, im }
    }
}

/// Runs instructions with `$a` on top of the x87 stack and `$b` below it. They pop both.
macro_rules! x87 {
    ($a:expr, $b:expr, [$($instruction:literal),*] $($operands:tt)*) => {
        // SAFETY: only ten bytes of each operand are accessed, and the x87 stack, which the
        // clobbers make empty on entry, is left empty.
        unsafe {
            asm!(
                "fld tbyte ptr [{b}]",
                "fld tbyte ptr [{a}]",
                $($instruction,)*
                a = in(reg) $a,
                b = in(reg) $b,
                $($operands)*
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            )
        }
    };
}

macro_rules! operator {
    ($trait:ident, $method:ident, $in_place:ident, $instruction:literal) => {
        /// Updates the number at `to`. A copy of the result would stall on its ten-byte store.
        ///
        /// # Safety
        ///
        /// Both must point to a number, at any alignment.
        #[inline(always)]
        pub unsafe fn $in_place(to: *mut u8, from: *const u8) {
            x87!(to, from, [$instruction, "fstp tbyte ptr [{a}]"]);
        }

        impl $trait for LongDouble {
            type Output = Self;

            #[inline]
            fn $method(mut self, other: Self) -> Self {
                // SAFETY: both are numbers.
                unsafe { $in_place(self.0.as_mut_ptr(), other.0.as_ptr()) };
                self
            }
        }
    };
}

operator!(Add, add, add_to, "faddp");
operator!(Sub, sub, subtract_from, "fsubrp st(1), st");
operator!(Mul, mul, multiply_by, "fmulp");

impl PartialEq for LongDouble {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let (above, below, unordered): (u8, u8, u8);
        x87!(
            &raw const self.0,
            &raw const other.0,
            ["fucomip st, st(1)", "fstp st(0)", "seta {above}", "setb {below}", "setp {unordered}"]
            above = out(reg_byte) above,
            below = out(reg_byte) below,
            unordered = out(reg_byte) unordered,
        );
        (unordered == 0).then(|| above.cmp(&below))
    }
}
